"""What `fit`, `score` and `sweep` need from a model, and what every fit offers."""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxprml.arrays import compiled, fill_holes, map_in_chunks, map_leaves
from jaxprml.distributions import at_class
from jaxprml.inputs import Data, Inputs, Names, read_new_rows
from jaxprml.labels import Classes, find_classes
from jaxprml.pytree import Module, Record, is_traced, static
from jaxprml.solvers.moments import Parts
from jaxprml.solvers.problem import Limits
from jaxprml.status import Status, nan_unless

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


class Model(Module):
    """The protocol of a model. Its methods are pure, and see data that are already arrays.

    A classifier also has `classes`. Its `data.t` holds their indices, as floats.
    """

    def fit_arrays(self, data: Data, init: Any, limits: Limits) -> "Fit":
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

    def check_prior(self) -> None:
        """Refuse, where the values can be read, a prior that gives no evidence."""

    def fit_leaving_out(self, data: Data, init: Any, limits: Limits) -> "Fit":
        """A fit that predicts each training row as if that row had been left out."""
        raise TypeError(f"LeaveOneOut has no formula for a {type(self).__name__}. Use KFold.")

    def log_evidence(self, data: Data, init: Any, limits: Limits) -> tuple[Array, "Fit"]:
        """ln p(t | x) for each target, and the fit at the mode."""
        raise TypeError(f"A {type(self).__name__} has no prior, and so no evidence. Use KFold.")

    def condensed(self, paths: Collection[str], data: Data) -> tuple[Self, Data]:
        """A model and as few rows as give the same fits and evidence, while only `paths` move."""
        return self, data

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

    def fit(self, model: Any, data: Data) -> "Fit":
        """The fit of a single model to the training data."""
        raise NotImplementedError

    def suggestions(self, model: Any, paths: Collection[str]) -> dict[str, Array]:
        """As `Model.suggestions`."""
        raise NotImplementedError

    def without_rows(self) -> Self:
        """All but the rows to be scored, which are large."""
        raise NotImplementedError


def classes_of(model: Model) -> Classes | None:
    """The classes of a classifier, or `None` for any other model."""
    return getattr(model, "classes", None)


class Classifier(Model):
    """A model whose last field is `classes: Any = static(default=None)`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (classes := classes_of(self)) is not None and not isinstance(classes, Classes):
            object.__setattr__(self, "classes", Classes.of(classes))

    def with_classes(self, t: Any) -> Self:
        return self.updated(classes=find_classes(t, classes_of(self)))

    def row_losses(self, fit: Any, x: Float[Array, "N D"], t: Array) -> Array:
        return -at_class(fit.log_proba(x), t)


class Fit(Record):
    """What every fit has. A batch of fits is a fit whose leaves all start with `status.shape`.

    `optimality` is the relative duality gap, or the relative stationarity residual, that the
    solver stopped on. `placed_model` is the model with every field placed.
    """

    status: Int[Array, "*batch"]
    steps: Int[Array, "*batch"]
    objective: Float[Array, "*batch"]
    optimality: Float[Array, "*batch"]
    placed_model: Any
    num_inputs: int = static(kw_only=True)
    input_names: Names = static(default=None, kw_only=True)

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether the fit converged."""
        return self.status == Status.CONVERGED.value

    def warm_start(self) -> Any:
        """The `init` of `fit_arrays` for a nearby model, if any. All zeros is the cold start."""
        return None

    def explain(self) -> str | None:
        """The cause of a failure and its remedy, if this fit knows more than its status says."""
        return None

    def predict(self, x: Any) -> Any:
        """The prediction for each row of x, shaped like t."""
        raise NotImplementedError

    def nan_if_failed(self, strict: Any = True) -> Self:
        """This fit, with NaN values and derivatives if it failed."""
        numbers = nan_unless(self.ok | jnp.logical_not(strict), self.updated(placed_model=None))
        return numbers.updated(placed_model=self.placed_model)

    def __getitem__(self, index: Any) -> Self:
        """Part of a batch."""
        index = index if isinstance(index, tuple) else (index,)
        if not is_traced(index):
            # JAX clamps an index that is out of bounds, where NumPy raises.
            np.broadcast_to(0, self.status.shape)[tuple(map(_on_host, index))]
        if all(isinstance(i, int | np.integer) for i in index):
            return _pick_whole(self, tuple(map(int, index)))
        return _pick(self, index)

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self.status)))

    def __len__(self) -> int:
        return len(self.status)

    def __bool__(self) -> bool:
        return True

    @property
    def _width(self) -> int:
        """Roughly how many numbers a prediction holds for each row."""
        return self.num_inputs

    def _map(self, method: Callable[..., Any], *args: Any) -> Any:
        """`method(fit, *args)` for each fit of the batch."""
        return _map_over_batch(self.updated(input_names=None), args, method=method)

    def _apply(self, method: Callable[[Any, Array], Any], x: Any) -> Any:
        """`_map` on new rows x, which it reads. Large batches run in chunks."""
        x = read_new_rows(x, self.input_names, self.num_inputs, self.objective.dtype)
        fit, rank = self.updated(input_names=None), self.status.ndim
        if not rank:
            return self._map(method, x)
        # Parts that the whole batch shares, such as its basis, are then evaluated only once.
        parts = {name: part for name, part in vars(fit).items() if isinstance(part, Record)}
        shared = map_leaves(lambda _: None, fit).updated(
            **jax.tree.map(lambda leaf: _shared_value(leaf, rank), parts)
        )
        varying = map_leaves(lambda leaf, same: leaf if same is None else None, fit, shared)
        return _apply_to_batch(shared, varying, x, method=method, width=self._width)


def _pick[F: Fit](fits: F, index: tuple[Any, ...]) -> F:
    rank = fits.status.ndim
    return map_leaves(lambda a: a[(*index, *[slice(None)] * (a.ndim - rank))], fits)


# One program for all leaves and all positions, where eager indexing would compile for each leaf.
_pick_whole = compiled(_pick)


def _on_host(index: Any) -> Any:
    return np.asarray(index) if isinstance(index, jax.Array) else index


def _shared_value(leaf: Any, rank: int) -> Any:
    if is_traced(leaf) or not leaf.size:
        return None
    lanes = np.asarray(leaf).reshape(-1, *leaf.shape[rank:])
    return lanes[0] if rank and (lanes == lanes[0]).all() else None


@compiled
def _map_over_batch(fit: Fit, args: tuple[Any, ...], *, method: Callable[..., Any]) -> Any:
    for _ in fit.status.shape:
        method = jax.vmap(method, (0, *[None] * len(args)))
    return method(fit, *args)


@compiled
def _apply_to_batch(
    shared: Fit, varying: Fit, x: Array, *, method: Callable[[Any, Array], Any], width: int
) -> Any:
    shape = varying.status.shape
    lanes = map_leaves(lambda a: a.reshape(math.prod(shape), *a.shape[len(shape) :]), varying)
    cost = len(x) * width * x.dtype.itemsize
    results = map_in_chunks(lambda own: method(fill_holes(own, shared), x), lanes, cost)
    return map_leaves(lambda a: a.reshape(shape + a.shape[1:]), results)
