"""The sum over support vectors (PRML 7.13), in a form that differentiates."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxprml.arrays import shortcut, take
from jaxprml.kernels import Kernel
from jaxprml.pytree import Record, static
from jaxprml.solvers.svm.dual import Mask, Vector
from jaxprml.solvers.svm.tiles import COLUMNS, ROWS, Tiles


class Expansion(Record):
    """z -> the sum of `a[n] * kernel(z, x[n])` over the rows of each group."""

    kernel: Kernel
    x: Float[Array, "T size D"]
    a: Float[Array, "T size *J"]
    tiles: Tiles
    groups: int = static()

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        x: Float[Array, "N D"],
        a: Float[Array, "N *J"],
        used: Mask,
        labels: Int[Array, " N"] | None = None,
        groups: int = 1,
    ) -> "Expansion":
        """The sums for an `a` that is 0, with its derivatives, on the rows that are not `used`."""
        tiles = Tiles.of(used, COLUMNS, labels, groups)
        return cls(kernel, take(x, tiles.index), tiles.pack(a), tiles, groups)

    def __call__(self, z: Float[Array, "n D"]) -> Float[Array, "groups n *J"]:
        """The sums at a block of rows. The value costs only the tiles in use."""
        fixed, fixed_z = lax.stop_gradient((self, z))

        def add(i: Array, total: Array) -> Array:
            term = fixed.kernel.times(fixed_z, fixed.x[i], fixed.a[i])
            return total.at[fixed.tiles.group[i]].add(term)

        value = lax.fori_loop(0, self.tiles.count, add, self._zeros(z))
        return shortcut(Expansion.formula, value, self, z)  # type: ignore[no-any-return]

    def formula(self, z: Float[Array, "n D"]) -> Float[Array, "groups n *J"]:
        """The same sums, by a loop that can run in reverse."""
        lanes, count, group = (self.x, self.a), self.tiles.count, self.tiles.group
        return _add_terms(lambda v: self.kernel.times(z, *v), lanes, count, self._zeros(z), group)

    def _zeros(self, z: Array) -> Array:
        return jnp.zeros((self.groups, len(z), *self.a.shape[2:]), z.dtype)


def kernel_times(kernel: Kernel, x: Array, a: Vector, rows: Mask, columns: Mask) -> Vector:
    """`K[rows, columns] @ a[columns]`, and 0 on other rows."""
    if len(x) <= ROWS:
        return jnp.where(rows, kernel.times(x, x, jnp.where(columns, a, 0)), 0)
    expansion, left = Expansion.of(kernel, x, a, columns), Tiles.of(rows, ROWS)
    total, places = jnp.zeros(left.index.shape, a.dtype), jnp.arange(len(left.index))
    sums = _add_terms(
        lambda z: expansion.formula(z)[0], take(x, left.index), left.count, total, places
    )
    return left.unpack(sums, len(x))


def _add_terms(
    term: Callable[[Any], Array], lanes: Any, count: Array, total: Array, places: Array
) -> Array:
    """`total[places[i]] += term(lanes[i])` for each i under `count`.

    Reverse mode needs a loop of fixed length, so this one visits every lane and skips the rest.
    The backward pass computes each term anew, or it would keep the whole kernel matrix.
    """

    @jax.checkpoint
    def term_or_zero(wanted: Array, lane: Any) -> Any:
        return lax.cond(wanted, term, lambda _: jnp.zeros(total.shape[1:], total.dtype), lane)

    def visit(total: Array, step: tuple[Array, Array, Any]) -> tuple[Array, None]:
        return total.at[step[0]].add(term_or_zero(*step[1:])), None

    return lax.scan(visit, total, (places, jnp.arange(len(places)) < count, lanes))[0]
