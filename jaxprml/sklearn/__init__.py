"""Any model as a scikit-learn estimator: NumPy in and out, and always in float64."""

from jaxprml.sklearn.classifier import Classifier
from jaxprml.sklearn.regressor import Regressor

__all__ = ["Classifier", "Regressor"]
