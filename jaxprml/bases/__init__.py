"""Basis functions: the map from inputs to the columns of a design matrix (PRML 3.1)."""

# `name as name` re-exports what the models use without making it public.
from jaxprml.bases.base import Basis
from jaxprml.bases.chain import BasisLike as BasisLike
from jaxprml.bases.chain import chain_features as chain_features
from jaxprml.bases.chain import chain_names as chain_names
from jaxprml.bases.chain import chain_size as chain_size
from jaxprml.bases.chain import place_chain as place_chain
from jaxprml.bases.chain import stages as stages
from jaxprml.bases.custom import Custom
from jaxprml.bases.local import Gaussian, Sigmoid
from jaxprml.bases.polynomial import Polynomial
from jaxprml.bases.spline import BSpline
from jaxprml.bases.standardize import Standardize

__all__ = ["BSpline", "Basis", "Custom", "Gaussian", "Polynomial", "Sigmoid", "Standardize"]
