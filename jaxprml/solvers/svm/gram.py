"""The kernel matrix of the training rows, of which only a tile exists at a time."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxprml.arrays import MEMORY_BUDGET, dot, epsilon, map_leaves, take
from jaxprml.kernels import Kernel, evaluate
from jaxprml.pytree import Record
from jaxprml.solvers.svm.dual import Mask, Vector
from jaxprml.solvers.svm.tiles import COLUMNS, ROWS, Tiles, pick

# How many rows of a stored matrix are added up at a time.
_LINES = 8


class Gram(Record):
    """K[n, m] = kernel(x[n], x[m])."""

    kernel: Kernel
    x: Float[Array, "N D"]
    magnitude: Vector
    #: All of K, if it is small enough and will be used many times.
    stored: Float[Array, "N N"] | None = None

    @classmethod
    def of(cls, kernel: Kernel, x: Float[Array, "N D"]) -> "Gram":
        """The matrix of a placed kernel."""
        return cls(kernel, x, kernel.magnitude(x))

    def sizes(self) -> Vector:
        """What a margin is narrow against: K's diagonal, or its rounding if that matters first."""
        diagonal = Kernel.magnitude(self.kernel, self.x)
        return jnp.maximum(diagonal, 30 * epsilon(self.x) ** 0.25 * self.magnitude)

    def narrowed(self) -> "Gram":
        """The same in float32, which is twice as fast, if the kernel knows what that costs."""
        if not self.kernel.knows_rounding:
            return self
        rough = Gram.of(self.kernel.rough(), self.x)
        return map_leaves(lambda a: jnp.asarray(a, jnp.float32), rough)

    def cached(self) -> "Gram":
        """The same with every entry computed once, if they fit the memory budget."""
        if len(self.x) ** 2 * self.x.dtype.itemsize > MEMORY_BUDGET:
            return self
        return self.updated(stored=evaluate(self.kernel, self.x, self.x))

    def block(self, rows: Int[Array, " q"]) -> Float[Array, "q q"]:
        """K[rows][:, rows]."""
        if self.stored is not None and len(rows) == len(self.x):  # They are then in order.
            return self.stored
        x = take(self.x, rows)
        return evaluate(self.kernel, x, x)

    def times(self, a: Vector, rows: Mask) -> Vector:
        """Ka on `rows`, and 0 elsewhere. It costs those rows times the non-zeros of `a`."""
        kernel, x = self.kernel, self.x
        if self.stored is not None and len(x) <= ROWS:
            return jnp.where(rows, dot(self.stored, a.astype(x.dtype)), 0).astype(a.dtype)
        if len(x) <= ROWS:
            return jnp.where(rows, kernel.times(x, x, a.astype(x.dtype)), 0).astype(a.dtype)
        if (stored := self.stored) is not None:

            def lines(index: Array, part: Array) -> Any:
                # Written out, they fuse into one pass. A gather would copy them first.
                return sum(part[k] * pick(stored, index[k]) for k in range(_LINES))

            return jnp.where(rows, self._by_tiles(a, _LINES)(lines, len(x)), 0)

        left, add_up = Tiles.of(rows, ROWS), self._by_tiles(a, COLUMNS)

        def fill(i: Array, sums: Array) -> Array:
            z = take(x, left.index[i])
            return sums.at[i].set(add_up(lambda j, part: kernel.times(z, take(x, j), part), ROWS))

        sums = lax.fori_loop(0, left.count, fill, jnp.zeros(left.index.shape, a.dtype))
        return left.unpack(sums, len(x))

    def _by_tiles(self, a: Vector, size: int) -> Callable[..., Array]:
        """A function that adds up `term(index, a[index])` over tiles of the non-zeros of `a`."""
        tiles = Tiles.of(a != 0, size)
        parts = tiles.pack(a.astype(self.x.dtype))

        def add_up(term: Callable[[Array, Array], Array], length: int) -> Any:
            def add(j: Array, total: Array) -> Array:
                return total + term(tiles.index[j], parts[j]).astype(a.dtype)

            return lax.fori_loop(0, tiles.count, add, jnp.zeros(length, a.dtype))

        return add_up
