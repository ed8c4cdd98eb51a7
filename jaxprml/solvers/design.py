"""The design matrix. Every product with it goes through here."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxprml.pytree import Record, static

_BLOCK_ENTRIES = 2**17
_BLOCK_ROWS = 1024
_PANEL_COLUMNS = 128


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

    def times(self, u: Float[Array, "P *K"]) -> Float[Array, "N *K"]:
        """This matrix times u."""
        return self.matrix() @ u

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
    ) -> Any:
        """Sum `term(block, weights, *columns)` over blocks. Rows of weight 0 must add nothing."""
        count = len(weights)
        blocks = -(-count // max(_BLOCK_ROWS, _BLOCK_ENTRIES // self.shape[1]))
        if blocks <= 2:
            return term(self.matrix(slice(None) if rows is None else rows), weights, *columns)
        size = -(-count // blocks)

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

    def gram(
        self,
        weights: Float[Array, " n"],
        frame: Float[Array, "P P"] | None = None,
        rows: Int[Array, " n"] | None = None,
    ) -> Float[Array, "P P"]:
        """Aᵀ diag(weights) A, where A is this matrix, times `frame` if that is given."""
        # XLA has no symmetric product, so panels skip most of what lies above the diagonal.
        size = self.shape[1]
        count = min(4, max(1, round(size / _PANEL_COLUMNS))) if len(weights) > size else 1
        edges = [size * i // count for i in range(count + 1)]

        def panels(block: Array, weights: Array) -> list[Array]:
            block = block if frame is None else block @ frame
            left = block.T * weights[None]
            return [left[start:stop] @ block[:, :stop] for start, stop in itertools.pairwise(edges)]

        parts = self.sum_rows(panels, weights, rows=rows)
        if count == 1:
            return parts[0]  # type: ignore[no-any-return]
        lower = jnp.vstack([jnp.pad(p, ((0, 0), (0, size - p.shape[1]))) for p in parts])
        return jnp.where(jnp.tri(size, dtype=bool), lower, lower.T)
