"""Basis functions: the map from inputs to the columns of a design matrix (PRML 3.1)."""

# `name as name` re-exports what the models use without making it public.
from jaxprml.bases.base import Basis
from jaxprml.bases.chain import BasisLike as BasisLike
from jaxprml.bases.chain import as_chain as as_chain
from jaxprml.bases.chain import chain_features as chain_features
from jaxprml.bases.chain import chain_is_placed as chain_is_placed
from jaxprml.bases.chain import chain_levels as chain_levels
from jaxprml.bases.chain import chain_names as chain_names
from jaxprml.bases.chain import chain_size as chain_size
from jaxprml.bases.chain import chain_uses as chain_uses
from jaxprml.bases.chain import chain_with_inputs as chain_with_inputs
from jaxprml.bases.chain import count_features as count_features
from jaxprml.bases.chain import input_labels as input_labels
from jaxprml.bases.chain import place_chain as place_chain
from jaxprml.bases.chain import read_for as read_for
from jaxprml.bases.chain import reads_columns as reads_columns
from jaxprml.bases.chain import stages as stages
from jaxprml.bases.chain import training_features as training_features
from jaxprml.bases.columns import Columns
from jaxprml.bases.custom import Custom
from jaxprml.bases.local import Gaussian, Sigmoid
from jaxprml.bases.onehot import OneHot
from jaxprml.bases.polynomial import Polynomial
from jaxprml.bases.spline import BSpline
from jaxprml.bases.standardize import Standardize

__all__ = [
    "BSpline",
    "Basis",
    "Columns",
    "Custom",
    "Gaussian",
    "OneHot",
    "Polynomial",
    "Sigmoid",
    "Standardize",
]
