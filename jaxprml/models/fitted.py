"""What every fit offers, alone or in a batch."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxprml.arrays import compiled, fill_holes, map_in_chunks, map_leaves
from jaxprml.bases import BasisLike, chain_names, input_labels, read_for
from jaxprml.inputs import Names, read_new_rows
from jaxprml.printing import statuses
from jaxprml.pytree import Record, is_traced, static
from jaxprml.sizes import require_room
from jaxprml.status import Status, nan_unless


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

    @property
    def feature_names(self) -> tuple[str, ...]:
        """A name for each basis function, and so for each row of any `coef`."""
        basis = jax.tree.map(lambda a: a[(0,) * self.status.ndim], self._basis)
        return chain_names(basis, input_labels(self.input_names, self.num_inputs))

    def warm_start(self) -> Any:
        """The `init` of `fit_arrays` for a nearby model, if any. All zeros is the cold start."""
        return None

    def explain(self) -> str | None:
        """The cause of a failure and its remedy, if this fit knows more than its status says."""
        return None

    def predict(self, x: Any) -> Any:
        """The prediction for each row of x, shaped like t."""
        raise NotImplementedError

    def encode(self, x: Any) -> Float[Array, "N D"]:
        """x as an array that every method takes in its place, and that `jit` and `grad` take too.

        Its columns are in the order of the training rows. Text is its position among the levels.
        """
        return jnp.asarray(self._read(x))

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

    def __repr__(self) -> str:
        return f"{type(self).__name__}({statuses(self.status)}, {self._details()})"

    def _details(self) -> str:
        """What a `repr` gives after the status."""
        return f"model={self.placed_model}"

    @property
    def _basis(self) -> BasisLike:
        return getattr(self.placed_model, "basis", None)

    @property
    def _width(self) -> int:
        """Roughly how many numbers a prediction holds for each row."""
        return self.num_inputs

    def _read(self, x: Any) -> Any:
        table = read_for(self._basis, "x", x, self.input_names)
        return read_new_rows(table, None, self.num_inputs, self.objective.dtype)

    def _map(self, method: Callable[..., Any], *args: Any) -> Any:
        """`method(fit, *args)` for each fit of the batch."""
        return _map_over_batch(self.updated(input_names=None), args, method=method)

    def _apply(self, method: Callable[[Any, Array], Any], x: Any) -> Any:
        """`_map` on new rows x, which it reads. Large batches run in chunks."""
        x = self._read(x)
        fit, rank = self.updated(input_names=None), self.status.ndim
        if not rank:
            return self._map(method, x)
        count, remedy = self.status.size, "Take fewer fits or rows at a time."
        what = f"The results of {count:,} fits at {len(x):,} rows"
        require_room(what, count * len(x) * x.dtype.itemsize, remedy)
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
