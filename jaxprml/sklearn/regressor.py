"""`Regressor`: a model of numbers as a scikit-learn estimator."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from jaxprml.pytree import REAL
from jaxprml.sklearn.base import Estimator
from jaxprml.sklearn.data import read_numbers


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """A model of numbers as a scikit-learn estimator, in float64 whatever JAX's flag says.

    Args:
        model: a `jp.Linear`. Its fields are parameters, such as `model__penalty__lam`.
        tune: a list of paths for `jp.tune`, or a dictionary of paths and grids for `jp.sweep`.
        criterion: what `tune` minimises. The default is `jp.criteria.KFold(5)`.
        posterior: whether `fit_` is `jp.posterior`'s result, in place of `jp.fit`'s.
        options: further arguments for `jp.fit` or, with `tune`, for `jp.tune` or `jp.sweep`.

    y is (N,), or (N, K) for K targets. `fit_` is the model's fit, and `search_` is the
    `jp.Tuning` or `jp.Sweep` that chose it, or `None`.

    >>> from jaxprml.sklearn import Regressor
    >>> ridge = Regressor(jp.Linear(penalty=jp.penalties.Ridge(1.0)))
    >>> ridge = ridge.set_params(model__penalty__lam=2.0).fit([[-1], [1]], [1, 5])
    >>> print(ridge.coef_.round(6), ridge.predict([[2]]).round(6))
    [1.] [5.]
    """

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean of y at each row of X and, if `return_std`, its standard deviation.

        That counts the uncertainty of the coefficients only with `posterior=True`.
        """
        return self._evaluate(_mean_and_std if return_std else lambda fit, x: fit.predict(x), X)

    @property
    def coef_(self) -> np.ndarray:
        """(M,), or (K, M) for K targets, with an entry for each of `fit_.feature_names`."""
        return self._linear_part()[0].T

    @property
    def intercept_(self) -> Any:
        """A number, or (K,) for K targets."""
        return self._linear_part()[1][()]

    def _read_targets(self, y: Any) -> Any:
        if hasattr(self._target_part, "classes"):
            name = type(self._target_part).__name__
            raise TypeError(f"{name} predicts labels. Wrap this model in Classifier.")
        return read_numbers(self, "y", y)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = getattr(self._target_part, "targets", REAL).lower >= 0
        return tags


def _mean_and_std(fit: Any, x: Any) -> tuple[Any, Any]:
    predictive = fit.predictive(x)
    return predictive.mean, predictive.std
