"""The kernel matrix of the training rows, of which only a tile exists at a time."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxprml.arrays import MEMORY_BUDGET, dot, map_leaves, take
from jaxprml.kernels import Kernel, evaluate
from jaxprml.pytree import Record
from jaxprml.solvers.svm.dual import Mask, Vector
from jaxprml.solvers.svm.tiles import COLUMNS, ROWS, Tiles


class Gram(Record):
    """K[n, m] = kernel(x[n], x[m])."""

    kernel: Kernel
    x: Float[Array, "N D"]
    magnitude: Vector
    #: All of K, if it is small enough and many solves will share it.
    stored: Float[Array, "N N"] | None = None

    @classmethod
    def of(cls, kernel: Kernel, x: Float[Array, "N D"]) -> "Gram":
        """The matrix of a placed kernel."""
        return cls(kernel, x, kernel.magnitude(x))

    def narrowed(self) -> "Gram":
        """The same in float32, which is twice as fast, if the kernel knows what that costs."""
        narrow = self.kernel.knows_rounding
        return map_leaves(lambda a: jnp.asarray(a, jnp.float32), self) if narrow else self

    def cached(self) -> "Gram":
        """The same with every entry computed once, if they fit the memory budget."""
        if len(self.x) ** 2 * self.x.dtype.itemsize > MEMORY_BUDGET:
            return self
        return self.updated(stored=evaluate(self.kernel, self.x, self.x))

    def block(self, rows: Int[Array, " q"]) -> Float[Array, "q q"]:
        """K[rows][:, rows]."""
        x = take(self.x, rows)
        return evaluate(self.kernel, x, x)

    def times(self, a: Vector, rows: Mask) -> Vector:
        """Ka on `rows` and 0 elsewhere, at a cost of those rows times the non-zeros of `a`."""
        kernel, x, narrow = self.kernel, self.x, a.astype(self.x.dtype)
        if len(x) <= ROWS:
            return jnp.where(rows, kernel.times(x, x, narrow), 0).astype(a.dtype)
        left, right = Tiles.of(rows, ROWS), Tiles.of(a != 0, COLUMNS)
        parts = right.pack(narrow)

        def over_columns(term: Callable[[Array, Array], Array], size: int) -> Array:
            def add(j: Array, total: Array) -> Array:
                return total + term(right.index[j], parts[j]).astype(a.dtype)

            return lax.fori_loop(0, right.count, add, jnp.zeros(size, a.dtype))  # type: ignore[no-any-return]

        if (stored := self.stored) is not None:
            product = over_columns(lambda j, a: dot(a, take(stored, j)), len(x))
            return jnp.where(rows, product, 0)

        def fill(i: Array, sums: Array) -> Array:
            z = take(x, left.index[i])
            return sums.at[i].set(over_columns(lambda j, a: kernel.times(z, take(x, j), a), ROWS))

        sums = lax.fori_loop(0, left.count, fill, jnp.zeros(left.index.shape, a.dtype))
        return left.unpack(sums, len(x))
