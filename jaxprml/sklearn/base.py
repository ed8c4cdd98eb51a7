"""What the regressor and the classifier share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from jaxprml.models.base import Model
from jaxprml.models.fitting import fit, require_model
from jaxprml.models.posterior import posterior
from jaxprml.pytree import Record, replace, walk
from jaxprml.selection.criteria import Criterion, KFold
from jaxprml.selection.sweep import sweep
from jaxprml.selection.tune import tune
from jaxprml.sklearn.data import on_host, read_rows, read_weights

# The arguments whose own fields are parameters too, such as `model__penalty__lam`.
_NESTED = "model", "criterion"


class Estimator(BaseEstimator):  # type: ignore[misc]
    """A model, the way to fit it and, after `fit`, the result."""

    def __init__(
        self,
        model: Model,
        tune: Sequence[str] | Mapping[str, Any] | None = None,
        criterion: Criterion | None = None,
        *,
        posterior: bool = False,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.tune = tune
        self.criterion = criterion
        self.posterior = posterior
        self.options = options

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X (N, D) to y, after any search. `sample_weight` (N,) holds frequencies."""
        # If this fit fails, an earlier one must not answer under the new columns' names.
        self.__dict__.pop("fit_", None)
        require_model(self.model)
        if self.tune is None and self.criterion is not None:
            raise ValueError("A criterion needs tune= too, such as tune=['penalty.lam'].")
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        x, t = read_rows(self, X, reset=True), self._read_targets(y)
        weights = read_weights(self, sample_weight, len(x))
        with jax.enable_x64(True):
            self.fit_, self.search_ = on_host(self._solve(x, t, weights))
        return self

    def _read_targets(self, y: Any) -> Any:
        """y, checked, and refused if it is not the model's kind of target."""
        raise NotImplementedError

    def _solve(self, x: Any, t: Any, weights: Any) -> tuple[Any, Any]:
        """The fit, and the search that chose it."""
        options: Any = self.options or {}
        if self.tune is None:
            solve: Any = posterior if self.posterior else fit
            return solve(self.model, x, t, weights=weights, **options), None
        verb: Any = sweep if isinstance(self.tune, Mapping) else tune
        criterion = KFold() if self.criterion is None else self.criterion
        search = verb(
            self.model, x, t, over=self.tune, criterion=criterion, weights=weights, **options
        )
        if not self.posterior:
            return search.best_fit, search
        return posterior(search.best_fit.placed_model, x, t, weights=weights), search

    @property
    def best_params_(self) -> dict[str, Any]:
        """The value that `tune` chose at each path."""
        check_is_fitted(self)
        if self.search_ is None:
            raise AttributeError("best_params_ needs a fit with tune=.")
        return {path: _plain(value) for path, value in self.search_.best_params.items()}

    def _evaluate(self, method: Callable[[Any, Any], Any], x: Any) -> Any:
        """`method(fit_, x)` in float64, as NumPy arrays that the caller may write to."""
        check_is_fitted(self)
        x = read_rows(self, x, reset=False)
        with jax.enable_x64(True):
            return jax.tree.map(np.array, method(self.fit_, x))

    def _linear_part(self) -> tuple[np.ndarray, np.ndarray]:
        """The fit's `coef` and `intercept`, or an `AttributeError` if it has none."""
        check_is_fitted(self)
        with jax.enable_x64(True):
            return np.array(self.fit_.coef), np.array(self.fit_.intercept)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments and, if `deep`, every path into them, as in `model__basis__1__width`."""
        params: dict[str, Any] = super().get_params(deep=False)
        return params | {name: value for name, _, value in self._paths()} if deep else params

    def set_params(self, **params: Any) -> Self:
        """Set arguments, or values at paths into them. The model is replaced, never changed."""
        nested = {name: v for name, v in params.items() if name.partition("__")[0] != name}
        super().set_params(**{name: v for name, v in params.items() if name not in nested})
        known = {name: path for name, path, _ in self._paths()}  # A column may have __ in its name.
        changes = {known.get(name, name.replace("__", ".")): v for name, v in nested.items()}
        self.__dict__.update(replace(self._nested_arguments(), changes))
        return self

    def _nested_arguments(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in _NESTED if isinstance(vars(self)[name], Record)}

    def _paths(self) -> list[tuple[str, str, Any]]:
        """Each parameter's name for scikit-learn, its path, and its value."""
        return [(p.replace(".", "__"), p, value) for p, value, _ in walk(self._nested_arguments())]

    @property
    def _target_part(self) -> Any:
        """The part of the model that says what its targets are."""
        return getattr(self.model, "likelihood", self.model)

    def __sklearn_clone__(self) -> Self:
        # Models are immutable, and a copy of a callable inside one would compile anew.
        twin: Self = super().__sklearn_clone__()
        twin.__dict__.update(self._nested_arguments())
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return "fit_" in vars(self)

    def __getstate__(self) -> Any:
        return on_host(super().__getstate__())


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray | np.generic) and not value.ndim else value
