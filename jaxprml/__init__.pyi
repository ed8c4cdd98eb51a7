from . import (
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
from .models import sgd, streaming
from .models.belief import Posterior
from .models.budget import fit_budget
from .models.cells import CellVote
from .models.densities import log_likelihood, log_posterior, log_prior
from .models.fitted import Fit
from .models.fitting import fit
from .models.generative import GaussianClassifier
from .models.grid import lambda_grid
from .models.linear import Linear
from .models.linear_fit import LinearFit
from .models.posterior import posterior
from .models.svm import SVM
from .models.svm_fit import SVMFit
from .pytree import parameter, replace, static
from .selection import criteria
from .selection.calibrate import CalibratedFit, calibrate
from .selection.resampling import bias_variance, bootstrap
from .selection.score import score
from .selection.sweep import Sweep, sweep
from .selection.tune import Tuning, tune
from .status import FitError, Status
from .storage import load, save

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
