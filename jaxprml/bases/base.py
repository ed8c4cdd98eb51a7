"""What a basis is."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprml.inputs import Names, read_new_rows
from jaxprml.labels import Classes
from jaxprml.levels import Source, Uses, present_in
from jaxprml.pytree import Module
from jaxprml.sizes import require_room

#: Gives the levels that an input holds, from its position.
type Finder = Callable[[int], Classes]


class Basis(Module):
    """A map from D inputs to M basis functions, none of which is the constant.

    A subclass declares its hyperparameters as fields and defines `features`. To set a field from
    the training rows, it gives the field the default `None` and defines `place` as well.

    >>> class Waves(jp.bases.Basis):
    ...     frequency: float
    ...     def features(self, x):
    ...         return jnp.hstack([jnp.sin(self.frequency * x), jnp.cos(self.frequency * x)])
    >>> Waves(2.0).size(3)
    6
    >>> print(Waves(2.0)([0]))
    [[0. 1.]]
    """

    #: Whether it needs the names or the levels of its inputs, which `with_inputs` gives it.
    reads_columns: ClassVar[bool] = False

    def features(self, x: Float[Array, "N D"]) -> Float[Array, "N M"]:
        """The design matrix of a placed basis. Row n may depend on `x[n]` alone."""
        raise NotImplementedError(f"{type(self).__name__} must define features(x).")

    def place(self, x: Float[Array, "N D"], weights: Float[Array, " N"]) -> Self:
        """A copy whose fields left `None` are set from the training rows."""
        return self

    def size(self, num_inputs: int) -> int:
        """M, the number of basis functions on `num_inputs` inputs."""

        def trial() -> Array:
            x = jnp.ones((2, num_inputs))
            return design(self if self.is_placed else self.place(x, jnp.ones(2)), x)

        return int(jax.eval_shape(trial).shape[1])

    def names(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        """A name for each basis function, given the names of the inputs."""
        return tuple(f"{type(self).__name__.lower()}{j}" for j in range(self.size(len(inputs))))

    @property
    def is_placed(self) -> bool:
        """Whether no field is left to place, so that the training rows change no feature."""
        return not self.unplaced()

    def unplaced(self) -> list[str]:
        """The fields that are left to place."""
        if type(self).place is Basis.place:
            return []  # Nothing would fill a None, so it is a value like any other.
        dynamic = [f.name for f in dataclasses.fields(self) if not f.metadata.get("static")]
        return [name for name in dynamic if _is_unplaced(getattr(self, name))]

    @property
    def input_names(self) -> Names:
        """The columns that it takes from a frame, if it has settled them."""
        return None

    def with_inputs(self, count: int, names: Names, find: Finder | None) -> Self:
        """A copy that knows its inputs. `find` is `None` if they are computed, and not read."""
        return self

    def uses(self, num_inputs: int) -> Uses:
        """How it takes each input."""
        return [(d, None) for d in range(num_inputs)]

    def __call__(self, x: Any) -> Float[Array, "N M"]:
        """The design matrix at `x`, an array, list or frame of shape (N,) or (N, D)."""
        require_placed(self)
        basis, rows = self._read(x) if self.reads_columns else (self, jnp.asarray(read_new_rows(x)))
        require_room_for_design(rows, basis.size(rows.shape[1]))
        return design(basis, rows)

    def _read(self, x: Any, weights: Any = None) -> tuple[Self, Float[Array, "N D"]]:
        """A copy that knows the names and the levels in x, and x as numbers."""
        source = Source.of("x", x, self.input_names, present_in(weights))
        named = self.with_inputs(len(source.columns), source.names, source.levels)
        return named, jnp.asarray(read_new_rows(source.coded(named.uses(len(source.columns)))))


def design(basis: Basis, x: Float[Array, "N D"]) -> Float[Array, "N M"]:
    """`basis.features(x)`, checked and in the dtype of `x`, since it may be a user's code."""
    return as_design(basis, basis.features(x), x)


def as_design(basis: Basis, result: Any, x: Float[Array, "N D"]) -> Float[Array, "N M"]:
    """What `basis` returned for `x`, as a matrix. A vector is one column."""
    is_array = isinstance(result, jax.Array | np.ndarray)
    if not is_array or result.ndim not in (1, 2) or len(result) != len(x):
        found = f"shape {result.shape}" if is_array else f"a {type(result).__name__}"
        raise ValueError(
            f"{type(basis).__name__} must return an array of shape (N, M), but for x of shape "
            f"{x.shape} it returned {found}. Keep one row per row of x, and join the basis "
            "functions with jnp.column_stack."
        )
    if jnp.iscomplexobj(result):
        raise TypeError(
            f"{type(basis).__name__} returned complex features. Return the real and imaginary "
            "parts as separate columns."
        )
    return jnp.asarray(result[:, None] if result.ndim == 1 else result, x.dtype)


def require_room_for_design(x: Float[Array, "N D"], columns: int) -> None:
    """Refuse so many features of x as could not fit in memory."""
    what = f"A design of {len(x):,} rows and {columns:,} columns"
    require_room(what, len(x) * columns * x.dtype.itemsize, "Use a smaller basis, or fewer rows.")


def require_placed(basis: Basis) -> None:
    """Refuse a basis that still has fields to place."""
    if fields := basis.unplaced():
        raise ValueError(
            f"{type(basis).__name__} is not placed: it lacks {' and '.join(fields)}. Give every "
            "field a value, call place(x, weights), or use fit.features(x) of a fitted model."
        )


def _is_unplaced(value: Any) -> bool:
    parts = jax.tree.leaves(value, is_leaf=lambda v: v is None or isinstance(v, Basis))
    return any(part is None or (isinstance(part, Basis) and not part.is_placed) for part in parts)
