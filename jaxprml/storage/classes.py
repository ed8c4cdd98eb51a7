"""The name that each of the library's classes has in a file.

Files outlive releases, so a name here is for good, wherever its class moves and whatever it is
called. So are the class's fields: see "Changing a saved class" in docs/saving.md.
"""

import dataclasses

from jaxprml import bases, kernels, likelihoods, penalties
from jaxprml.models.belief import ClassifierPosterior, Posterior
from jaxprml.models.cells import CellVote, CellVoteFit
from jaxprml.models.evidence import Joint
from jaxprml.models.frame import Extent, Frame
from jaxprml.models.generative import GaussianClassifier
from jaxprml.models.generative_fit import Diagnosis, GaussianClassifierFit
from jaxprml.models.linear import Linear
from jaxprml.models.linear_fit import LinearClassifierFit, LinearFit
from jaxprml.models.reading import Schema
from jaxprml.models.streaming import Stream
from jaxprml.models.streaming.digest import Digest
from jaxprml.models.streaming.forgetting import Forgetting
from jaxprml.models.svm import SVM
from jaxprml.models.svm_fit import SVMFit
from jaxprml.selection.calibrate import CalibratedFit
from jaxprml.selection.fit_grid import FitGrid
from jaxprml.selection.sweep import Sweep
from jaxprml.selection.tune import History, Tuning
from jaxprml.solvers.least_squares import LeastSquares
from jaxprml.solvers.quadratic import Quadratic
from jaxprml.solvers.reduced import Reduced, Sums
from jaxprml.solvers.spread import DenseSpread, DualSpread

CLASSES: dict[str, type] = {
    "Linear": Linear,
    "SVM": SVM,
    "GaussianClassifier": GaussianClassifier,
    "CellVote": CellVote,
    "bases.BSpline": bases.BSpline,
    "bases.Columns": bases.Columns,
    "bases.Custom": bases.Custom,
    "bases.Gaussian": bases.Gaussian,
    "bases.OneHot": bases.OneHot,
    "bases.Polynomial": bases.Polynomial,
    "bases.Sigmoid": bases.Sigmoid,
    "bases.Standardize": bases.Standardize,
    "kernels.Linear": kernels.Linear,
    "kernels.Polynomial": kernels.Polynomial,
    "kernels.RBF": kernels.RBF,
    "kernels.Sigmoid": kernels.Sigmoid,
    "likelihoods.Bernoulli": likelihoods.Bernoulli,
    "likelihoods.Categorical": likelihoods.Categorical,
    "likelihoods.Gaussian": likelihoods.Gaussian,
    "likelihoods.Huber": likelihoods.Huber,
    "likelihoods.Poisson": likelihoods.Poisson,
    "penalties.ElasticNet": penalties.ElasticNet,
    "penalties.Lasso": penalties.Lasso,
    "penalties.Lq": penalties.Lq,
    "penalties.Ridge": penalties.Ridge,
    "LinearFit": LinearFit,
    "LinearClassifierFit": LinearClassifierFit,
    "SVMFit": SVMFit,
    "GaussianClassifierFit": GaussianClassifierFit,
    "CellVoteFit": CellVoteFit,
    "CalibratedFit": CalibratedFit,
    "Posterior": Posterior,
    "ClassifierPosterior": ClassifierPosterior,
    "Stream": Stream,
    "Sweep": Sweep,
    "Tuning": Tuning,
    "DenseSpread": DenseSpread,
    "Diagnosis": Diagnosis,
    "Digest": Digest,
    "DualSpread": DualSpread,
    "Extent": Extent,
    "FitGrid": FitGrid,
    "Forgetting": Forgetting,
    "Frame": Frame,
    "History": History,
    "Joint": Joint,
    "LeastSquares": LeastSquares,
    "Quadratic": Quadratic,
    "Reduced": Reduced,
    "Schema": Schema,
    "Sums": Sums,
}
NAMES = {cls: name for name, cls in CLASSES.items()}


def field_names(cls: type) -> tuple[str, ...] | None:
    """The fields of a record, a dataclass or a named tuple, and `None` for any other class."""
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    return getattr(cls, "_fields", None) if issubclass(cls, tuple) else None
