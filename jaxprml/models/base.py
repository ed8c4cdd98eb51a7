"""What `fit`, `score`, `sweep` and `tune` need from a model."""

from collections.abc import Callable, Collection
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.arrays import map_in_turn
from jaxprml.bases import BasisLike
from jaxprml.distributions import at_class
from jaxprml.inputs import Data, Inputs
from jaxprml.labels import Classes, as_classes, find_classes
from jaxprml.models.fitted import Fit
from jaxprml.pytree import Module, Record
from jaxprml.solvers.moments import Parts
from jaxprml.solvers.problem import Limits
from jaxprml.status import Status

type Then = Callable[[Any, Array], Any]
type Scores = tuple[Array, Array]


class Folds(NamedTuple):
    """Several sets of training rows."""

    weights: Float[Array, "k N"]
    #: If fold i trains on every part but the i-th: each part's rows, and their weights.
    #: A last fold beyond the parts trains on all of them.
    parts: Parts | None = None
    #: How many rows each fit will be asked to predict.
    test_rows: int = 0

    def map_groups(
        self, function: Callable[[Data, "Folds", Array], Any], data: Data, together: bool
    ) -> Any:
        """`function(training data, folds, their numbers)`, whose results start with the folds.

        Folds go `together` if they share their features. Otherwise each places its own.
        """
        numbers = jnp.arange(len(self.weights))
        if together:
            return function(data, self, numbers)

        def alone(fold: tuple[Array, Array]) -> Any:
            number, weights = fold
            only = self._replace(weights=weights[None], parts=None)
            results = function(data.updated(weights=weights), only, number[None])
            return jax.tree.map(lambda a: a[0], results)

        return map_in_turn(alone, (numbers, self.weights))


class Model(Module):
    """The protocol of a model. Its methods are pure, and see data that are already arrays.

    A classifier also has `classes`. Its `data.t` holds their indices, as floats.
    """

    #: Whether the fit needs only sums over the rows, so that these can lie on many devices.
    shards_rows: ClassVar[bool] = False

    def fit_arrays(self, data: Data, init: Any, limits: Limits) -> Fit:
        """The last iterate and its status."""
        raise NotImplementedError

    def row_losses(self, fit: Any, x: Float[Array, "N D"], t: Array) -> Array:
        """What criteria measure by default."""
        raise NotImplementedError

    def read_init(self, init: Any, data: Data) -> Any:
        """A user's `init`, checked, as the arrays that `fit_arrays` takes."""
        raise TypeError(f"A {type(self).__name__} is fitted in closed form, so it takes no init.")

    def with_classes(self, t: Any) -> Self:
        """A classifier with its `classes` settled for the labels t. Other models are unchanged."""
        return self

    def placed(self, data: Data) -> Self:
        """This model with every field that was left `None` set from the rows."""
        return self.fit_arrays(data, None, Limits()).placed_model  # type: ignore[no-any-return]

    def footprint(self, data: Data) -> tuple[int, int]:
        """Roughly how many bytes it takes to make one fit, and to keep it."""
        raise NotImplementedError

    @property
    def has_rescue(self) -> bool:
        """Whether `Limits.careful` changes the compiled fit."""
        return False

    def has_fast_path(self, path: str) -> bool:
        """Whether `fit_path` can vary the scalar at `path`."""
        return False

    def fit_path(
        self, path: str, values: Array, data: Data, folds: Folds, then: Then, careful: bool
    ) -> Any:
        """`then(fit, fold)` for each fold and each of `values`, sharing work between the fits.

        It needs no derivatives, and may fail where `fit_arrays` would not, above all if not
        `careful`: the caller then falls back.
        """
        raise NotImplementedError

    def check_targets(self, inputs: Inputs) -> None:
        """After a failure, name any target that this model cannot take."""

    def advice(self, status: Status) -> str | None:
        """The cause of a failure and its remedy, where the general ones do not suit this model."""
        return None

    def check_prior(self) -> None:
        """Refuse, where the values can be read, a prior that gives no evidence."""

    def fit_leaving_out(self, data: Data, init: Any, limits: Limits) -> Fit:
        """A fit that predicts each training row as if that row had been left out."""
        raise TypeError(f"LeaveOneOut has no formula for a {type(self).__name__}. Use KFold.")

    def log_evidence(self, data: Data, init: Any, limits: Limits) -> tuple[Array, Fit]:
        """ln p(t | x) for each target, and the fit at the mode."""
        raise TypeError(f"A {type(self).__name__} has no prior, and so no evidence. Use KFold.")

    def condensed(self, paths: Collection[str], data: Data) -> tuple[Self, Data]:
        """A model and as few rows as give the same fits and evidence, while only `paths` move."""
        return self, data

    def stand_ins(self, paths: Collection[str], data: Data, parts: Parts) -> Data | None:
        """A few rows in place of each of `parts`, the same number for each, or `None`.

        They give the same fits and total `row_losses` while only `paths` move. `data` is not
        traced, and the weights in `parts` multiply its own.
        """
        return None

    def factors(self, paths: Collection[str], data: Data) -> bool:
        """Whether `factored` can serve every value of `paths`."""
        return False

    def factored(self, data: Data, test: Data | None, often: bool) -> "Factored":
        """The work that those values share, ready to score the rows of `test` or else of `data`."""
        raise NotImplementedError

    def suggestions(self, paths: Collection[str], data: Data) -> dict[str, Array]:
        """Values of some of `paths` that suit the data, stacked, for a search to start from."""
        return {}

    def per_target(self, path: str, values: Float[Array, "... K"]) -> Array:
        """The value at `path` that gives each target its own of `values`."""
        raise ValueError(f"A {type(self).__name__} cannot give each target its own {path}.")


class Factored(Record):
    """A model's shared factorisation. It differentiates only in the paths that it serves.

    `models` is a batch of L models. Each result is (L, K) by target, with whether it is resolved.
    """

    def test_errors(self, models: Any) -> Scores:
        """The weighted sum of `row_losses` over the test rows."""
        raise NotImplementedError

    def left_out_errors(self, models: Any) -> Scores:
        """The same over the training rows, each left out in turn."""
        raise NotImplementedError

    def log_evidence(self, models: Any) -> Scores:
        """As `Model.log_evidence`."""
        raise NotImplementedError

    def fit(self, model: Any, data: Data) -> Fit:
        """The fit of a single model to the training data."""
        raise NotImplementedError

    def suggestions(self, model: Any, paths: Collection[str]) -> dict[str, Array]:
        """As `Model.suggestions`."""
        raise NotImplementedError

    def without_rows(self) -> Self:
        """All but the rows to be scored, which are large."""
        raise NotImplementedError


def basis_of(model: Model) -> BasisLike:
    """The basis of a model, or `None` if it has none."""
    return getattr(model, "basis", None)


def classes_of(model: Model) -> Classes | None:
    """The classes of a classifier, or `None` for any other model."""
    return getattr(model, "classes", None)


class Classifier(Model):
    """A model whose last field is `classes: Any = static(default=None)`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "classes", as_classes(classes_of(self)))

    def with_classes(self, t: Any) -> Self:
        return self.updated(classes=find_classes(t, classes_of(self)))

    def row_losses(self, fit: Any, x: Float[Array, "N D"], t: Array) -> Array:
        return -at_class(fit.log_proba(x), t)
