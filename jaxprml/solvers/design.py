"""The design matrix. Every product with it goes through here."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxprml.arrays import dot, map_leaves, shortcut
from jaxprml.devices import mesh_of
from jaxprml.pytree import Record, static

_BLOCK_ENTRIES = 2**16
_SHARED_ENTRIES = 2**18
_GRAM_ROWS = 1024
_PANEL_COLUMNS = 72
# Short strips are transposed in cache, but each has a Gram matrix of its own to add up.
_STRIPS, _WIDE_STRIPS, _WIDE_COLUMNS = 16, 4, 96


class Design(Record):
    """The N x P matrix [1, features - center], built a block of rows at a time.

    A block stays in cache, and under `vmap` only a block is ever held per lane.
    """

    features: Float[Array, "N M"]
    center: Float[Array, " M"] | None = None
    constant: bool = static(default=False)

    @property
    def shape(self) -> tuple[int, int]:
        """(N, P)."""
        return len(self.features), self.features.shape[1] + self.constant

    def matrix(self, rows: Any = slice(None)) -> Float[Array, "n P"]:
        """The chosen rows, or all of them."""
        block = self.features[rows]
        if self.center is not None:
            block = block - self.center[None]
        return jnp.pad(block, ((0, 0), (1, 0)), constant_values=1) if self.constant else block

    def first_column(self) -> Float[Array, " N"]:
        """What a free intercept multiplies."""
        return (
            jnp.ones_like(self.features, shape=len(self.features))
            if self.constant
            else self.features[:, 0]
        )

    def columns(self, start: int) -> Float[Array, "P-start N"]:
        """The columns from `start` on, as rows. XLA fuses this form into what follows."""
        rows = self.features.T if self.center is None else self.features.T - self.center[:, None]
        if self.constant and not start:
            return jnp.pad(rows, ((1, 0), (0, 0)), constant_values=1)
        return rows[start - self.constant :]

    def times(self, u: Float[Array, "P *K"]) -> Float[Array, "N *K"]:
        """This matrix times u."""
        if self.center is None:  # Then no block needs to be built.
            return self.times_in_place(u)
        count = len(self.features)
        blocks, size = self._blocks(count, _GRAM_ROWS)
        if blocks == 1:
            return _whole_product(self, u)
        fixed, v = lax.stop_gradient((self, u))
        starts = jnp.minimum(jnp.arange(blocks) * size, count - size)
        parts = lax.map(lambda start: dot(fixed.matrix(jax.ds(start, size)), v), starts)
        last = parts[-1, blocks * size - count :]
        value = jnp.concatenate([parts[:-1].reshape(-1, *u.shape[1:]), last])
        # Reverse mode would add each block's cotangent to a whole matrix.
        return shortcut(_whole_product, value, self, u)  # type: ignore[no-any-return]

    def times_in_place(self, u: Float[Array, "P *K"]) -> Float[Array, "N *K"]:
        """`times` with no block built. Centring then cancels, as in `there_and_back`."""
        coef = u[self.constant :]
        f = dot(self.features, coef) + (u[:1] if self.constant else 0)
        return f if self.center is None else f - dot(self.center, coef)[None]

    def there_and_back(
        self,
        losses: Callable[[Array, Array, Array], tuple[Array, Array]],
        u: Float[Array, "P *K"],
        weights: Float[Array, " N"],
        t: Float[Array, " N"],
        in_place: bool = False,
    ) -> tuple[Array, Float[Array, "P *K"]]:
        """A loss and its gradient in u, from `losses(f, weights, t)`: the sum and its slopes in f.

        `in_place` builds no block and is twice as fast, but it centres the products and not the
        features. That loses the digits by which a column's `levels` exceed its norm.
        """

        def term(block: Array, weights: Array, t: Array) -> tuple[Array, Array]:
            loss, slopes = losses(dot(block, u), weights, t)
            return loss, _pulled_back(block, slopes)

        if not in_place:
            return self.sum_rows(term, weights, t, width=u.size // len(u))  # type: ignore[no-any-return]
        loss, slopes = losses(self.times_in_place(u), weights, t)
        total, gradient = jnp.sum(slopes, axis=0), _pulled_back(self.features, slopes)
        if self.center is not None:
            gradient -= jnp.tensordot(self.center, total, 0)
        return loss, jnp.concatenate([total[None], gradient]) if self.constant else gradient

    def _blocks(self, count: int, least_rows: int = 8, width: int = 1) -> tuple[int, int]:
        """How many blocks `count` rows make, and of how many rows."""
        if mesh_of(self.features):  # Each device's rows are its block.
            return 1, count
        width = max(1, width, self.shape[1])
        if count * width <= _SHARED_ENTRIES or count <= least_rows:
            return 1, count
        blocks = -(-count // max(least_rows, _BLOCK_ENTRIES // width))
        size = min(count, _STRIPS * -(-count // (blocks * _STRIPS)))
        return -(-count // size), size

    def shared_rows(self, width: int = 1) -> int:
        """The rows of a block that is worth sharing among cores, at `width` numbers a row."""
        return max(8, _SHARED_ENTRIES // max(width, self.shape[1]))

    def levels(self, weights: Float[Array, " N"]) -> Float[Array, " P"]:
        """The norm that centring took from each column. Rounding is relative to this."""
        center = jnp.zeros_like(self.features[0]) if self.center is None else self.center
        return jnp.pad(jnp.abs(center), (int(self.constant), 0)) * jnp.sqrt(jnp.sum(weights))

    def sum_rows(
        self,
        term: Callable[..., Any],
        weights: Float[Array, " n"],
        *columns: Float[Array, " n"],
        rows: Int[Array, " n"] | None = None,
        least_rows: int = 8,
        width: int = 1,
    ) -> Any:
        """Sum `term(block, weights, *columns)` over blocks. Rows of weight 0 must add nothing.

        `width` is how many numbers the term holds for each row, if more than the design does.
        """
        count, (blocks, size) = len(weights), self._blocks(len(weights), least_rows, width)
        if blocks == 1:
            return term(self.matrix(slice(None) if rows is None else rows), weights, *columns)

        def block_term(i: Any) -> Any:
            # The last block reaches back to stay in bounds, and gives repeated rows no weight.
            start = jnp.minimum(i * size, count - size)
            here = jax.ds(start, size)
            fresh = jnp.where(start + jnp.arange(size) >= i * size, weights[here], 0)
            block = self.matrix(here if rows is None else rows[here])
            return term(block, fresh, *(column[here] for column in columns))

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(block_term, 0))
        return lax.fori_loop(
            0, blocks, lambda i, total: jax.tree.map(jnp.add, total, block_term(i)), zeros
        )

    def gram(self, weights: Float[Array, " N"], frame: Any = None) -> Float[Array, "P P"]:
        """Aᵀ diag(weights) A, where A is this matrix, times `frame` if that is given.

        Only with a `frame` may weights be negative.
        """
        if frame is None:
            return self.gram_and_cross(weights, weights)[0]
        return _products(self, weights, weights, None, frame)[0]

    def gram_and_cross(
        self,
        weights: Float[Array, " n"],
        t: Float[Array, "n *K"],
        rows: Int[Array, " n"] | None = None,
    ) -> tuple[Float[Array, "P P"], Float[Array, "P *K"]]:
        """`gram`, and Aᵀ diag(weights) t from the same pass, in the dtype of `weights`."""
        args = self, weights, t, rows
        if len(weights) <= _GRAM_ROWS or mesh_of(self.features) or not self.features.shape[1]:
            return _products(*args)
        return shortcut(_products, _symmetric_products(*lax.stop_gradient(args)), *args)  # type: ignore[no-any-return]


def _products(
    design: Design, weights: Array, t: Array, rows: Any, frame: Any = None
) -> tuple[Array, Array]:
    def term(block: Array, weights: Array, t: Array) -> tuple[Array, Array]:
        block = (block if frame is None else block @ frame).astype(weights.dtype)
        return (block.T * weights[None]) @ block, _cross(block, weights, t)

    return design.sum_rows(term, weights, t, rows=rows, least_rows=_GRAM_ROWS)  # type: ignore[no-any-return]


def _cross(block: Array, weights: Array, t: Array) -> Array:
    return dot(t.T * weights.reshape((1,) * (t.ndim - 1) + (-1,)), block).T


def _pulled_back(block: Float[Array, "n P"], slopes: Float[Array, "n *K"]) -> Float[Array, "P *K"]:
    """blockᵀ slopes. With K outputs, cores share strips of rows, and only slopes are transposed."""
    if slopes.ndim == 1 or mesh_of(block):
        return dot(slopes.T, block).T
    strips = math.gcd(_STRIPS, len(block))
    left, right = (part.reshape(strips, len(part) // strips, -1) for part in (slopes, block))
    return jnp.sum(lax.optimization_barrier(jnp.einsum("snk,snp->skp", left, right)), axis=0).T


def _symmetric_products(design: Design, weights: Array, t: Array, rows: Any) -> Any:
    """`_products` as BᵀB for B = √weights features, which is twice as fast on many rows.

    XLA has no symmetric product, so panels of columns skip most of what lies above the diagonal.
    Strips of rows let cores share a narrow product. The constant would misalign both.
    """
    size = design.features.shape[1]
    count = min(4, (size + _PANEL_COLUMNS - 1) // _PANEL_COLUMNS)
    most_strips = _STRIPS if size <= _WIDE_COLUMNS else _WIDE_STRIPS
    edges = [size * i // count // 8 * 8 for i in range(count)][1:]

    def term(block: Array, root: Array, t: Array) -> Any:
        block = lax.optimization_barrier(block.astype(root.dtype) * root[:, None])  # Made once.
        strips = block.reshape(math.gcd(most_strips, len(block)), -1, size)
        panels = jnp.split(strips, edges, axis=2)
        tiles = [
            [jnp.einsum("sna,snb->sab", left, right) for right in panels[: i + 1]]
            for i, left in enumerate(panels)
        ]
        return tiles, dot(root, block), _cross(block, root, t)

    tiles, sums, cross = design.updated(constant=False).sum_rows(
        term,
        jnp.sqrt(jnp.maximum(weights, 0)),
        t,
        rows=rows,
        least_rows=max(_GRAM_ROWS, design.shared_rows()),
    )
    tiles = map_leaves(lambda tile: jnp.sum(tile, axis=0), lax.optimization_barrier(tiles))
    gram = jnp.block(
        [[tiles[i][j] if j <= i else tiles[j][i].T for j in range(count)] for i in range(count)]
    )
    if not design.constant:
        return gram, cross
    gram = jnp.block([[jnp.sum(weights), sums], [sums[:, None], gram]])
    return gram, jnp.concatenate([dot(weights, t)[None], cross])


def _whole_product(design: Design, u: Array) -> Array:
    return dot(design.matrix(), u)
