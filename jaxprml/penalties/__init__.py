"""Penalties on the coefficients: minus the log of a prior, up to a constant."""

from jaxprml.penalties.base import Penalty, Scaled
from jaxprml.penalties.lq import Lq
from jaxprml.penalties.standard import ElasticNet, Lasso, Ridge

__all__ = ["ElasticNet", "Lasso", "Lq", "Penalty", "Ridge", "Scaled"]
