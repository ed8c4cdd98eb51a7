"""Many classes, one against one.

Pairs (i, j) with i < j are in LIBSVM's order, and j is the positive class. A row takes part in
K - 1 of them, so what belongs to rows is (N, K - 1): a column for each other class, in order.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxprml.arrays import map_leaves
from jaxprml.pytree import Record

# The rows of a pair are gathered if there are at most this many times as many as on average.
_HEADROOM = 1.1


def pairs(num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and the second class of each pair."""
    return np.triu_indices(num_classes, 1)


class Pair(Record):
    """Rows that include all those of two classes."""

    #: `None` is every row.
    rows: Int[Array, " n"] | None
    #: +1 and -1 for the two classes, and 0 for the others.
    y: Float[Array, " n"]
    column: Int[Array, " n"]

    def of_rows(self, values: Array) -> Array:
        """(N, ...) values at this pair's rows."""
        return values if self.rows is None else values[self.rows]

    def of_columns(self, values: Float[Array, "N J"]) -> Float[Array, " n"]:
        """This pair's entries of an (N, K - 1) array."""
        own = jnp.take_along_axis(self.of_rows(values), self.column[:, None], axis=1)[:, 0]
        return jnp.where(self.y != 0, own, 0)

    def add_to(self, total: Float[Array, "... N J"], own: Float[Array, "... n"]) -> Array:
        """The reverse of `of_columns`."""
        size = total.shape[-2]
        rows = jnp.where(self.y != 0, self.of_rows(jnp.arange(size)), size)
        return total.at[..., rows, self.column].add(own, mode="drop")


def each_pair[R, P](
    function: Callable[[Pair], tuple[R, P]], t: Float[Array, " N"], num_classes: int
) -> tuple[R, P]:
    """`function(pair)` for each pair. It gives results by row, (..., n), and for the whole pair.

    They come back as (..., N, K - 1), and with the pairs on a last axis.
    """
    size = len(t)

    def pair_of(i: Any, j: Any, rows: Array | None = None) -> Pair:
        labels = t if rows is None else t[rows]
        y = (labels == j).astype(t.dtype) - (labels == i).astype(t.dtype)
        return Pair(rows, y, jnp.where(y < 0, j - 1, i).astype(jnp.int32))

    if num_classes == 2:
        return map_leaves(lambda a: a[..., None], function(pair_of(0, 1)))

    capacity = int(_HEADROOM * 2 * size / num_classes) + 16

    def run(totals: Any, classes: Any) -> Any:
        i, j = classes
        members = (t == i) | (t == j)

        def on(rows: Array | None, totals: Any) -> Any:
            pair = pair_of(i, j, rows)
            by_row, whole = jax.checkpoint(function)(pair)
            return map_leaves(pair.add_to, totals, by_row), whole

        if 2 * capacity > size:
            return on(None, totals)
        # Padding repeats a row of neither class.
        rows = jnp.nonzero(members, size=capacity, fill_value=jnp.argmin(members))[0]
        fits = jnp.sum(members) <= capacity
        return lax.cond(fits, lambda s: on(rows, s), lambda s: on(None, s), totals)

    shapes = jax.eval_shape(lambda: function(pair_of(0, 1))[0])
    zeros = map_leaves(lambda a: jnp.zeros((*a.shape, num_classes - 1), a.dtype), shapes)
    totals, wholes = lax.scan(run, zeros, np.column_stack(pairs(num_classes)).astype(t.dtype))
    return totals, map_leaves(lambda a: jnp.moveaxis(a, 0, -1), wholes)
