"""The models of Bishop's PRML in JAX: fits that jit, vmap and differentiate."""

from jaxprml import (
    bases,
    constrained,
    datasets,
    decision,
    distributions,
    information,
    kernels,
    likelihoods,
    oracles,
    penalties,
    plot,
)
from jaxprml.models import sgd, streaming
from jaxprml.models.belief import Posterior
from jaxprml.models.budget import fit_budget
from jaxprml.models.cells import CellVote
from jaxprml.models.densities import log_likelihood, log_posterior, log_prior
from jaxprml.models.fitted import Fit
from jaxprml.models.fitting import fit
from jaxprml.models.generative import GaussianClassifier
from jaxprml.models.grid import lambda_grid
from jaxprml.models.linear import Linear
from jaxprml.models.linear_fit import LinearFit
from jaxprml.models.posterior import posterior
from jaxprml.models.svm import SVM
from jaxprml.models.svm_fit import SVMFit
from jaxprml.pytree import parameter, replace, static
from jaxprml.selection import criteria
from jaxprml.selection.calibrate import CalibratedFit, calibrate
from jaxprml.selection.resampling import bias_variance, bootstrap
from jaxprml.selection.score import score
from jaxprml.selection.sweep import Sweep, sweep
from jaxprml.selection.tune import Tuning, tune
from jaxprml.status import FitError, Status
from jaxprml.storage import load, save

__all__ = [
    "SVM",
    "CalibratedFit",
    "CellVote",
    "Fit",
    "FitError",
    "GaussianClassifier",
    "Linear",
    "LinearFit",
    "Posterior",
    "SVMFit",
    "Status",
    "Sweep",
    "Tuning",
    "bases",
    "bias_variance",
    "bootstrap",
    "calibrate",
    "constrained",
    "criteria",
    "datasets",
    "decision",
    "distributions",
    "fit",
    "fit_budget",
    "information",
    "kernels",
    "lambda_grid",
    "likelihoods",
    "load",
    "log_likelihood",
    "log_posterior",
    "log_prior",
    "oracles",
    "parameter",
    "penalties",
    "plot",
    "posterior",
    "replace",
    "save",
    "score",
    "sgd",
    "static",
    "streaming",
    "sweep",
    "tune",
]
