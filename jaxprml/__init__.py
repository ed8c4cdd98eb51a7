"""The models of Bishop's PRML in JAX: fits that jit, vmap and differentiate."""

from jaxprml import (
    bases,
    constrained,
    datasets,
    decision,
    information,
    likelihoods,
    oracles,
    penalties,
)
from jaxprml.models.base import Fit
from jaxprml.models.cells import CellVote
from jaxprml.models.densities import log_likelihood, log_posterior, log_prior
from jaxprml.models.fitting import fit
from jaxprml.models.generative import GaussianClassifier
from jaxprml.models.grid import lambda_grid
from jaxprml.models.linear import Linear
from jaxprml.models.linear_fit import LinearFit
from jaxprml.pytree import parameter, replace, static
from jaxprml.selection import criteria
from jaxprml.selection.score import score
from jaxprml.selection.sweep import Sweep, sweep
from jaxprml.status import FitError, Status

__all__ = [
    "CellVote",
    "Fit",
    "FitError",
    "GaussianClassifier",
    "Linear",
    "LinearFit",
    "Status",
    "Sweep",
    "bases",
    "constrained",
    "criteria",
    "datasets",
    "decision",
    "fit",
    "information",
    "lambda_grid",
    "likelihoods",
    "log_likelihood",
    "log_posterior",
    "log_prior",
    "oracles",
    "parameter",
    "penalties",
    "replace",
    "score",
    "static",
    "sweep",
]
