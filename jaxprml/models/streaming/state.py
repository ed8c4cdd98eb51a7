"""The state of a stream, and how a chunk of rows enters it."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxprml.arrays import MEMORY_BUDGET, compiled, map_leaves, select
from jaxprml.devices import on_host
from jaxprml.inputs import Data, to_device
from jaxprml.models.condensed import Condensed
from jaxprml.models.linear import Linear
from jaxprml.models.reading import Schema, blank_row
from jaxprml.models.streaming.digest import Digest
from jaxprml.models.streaming.extremes import Extremes, no_extremes, widest
from jaxprml.models.streaming.forgetting import Forgetting
from jaxprml.pytree import Record, in_domain, is_traced, static

# Chunks are cut and padded to these numbers of rows, so that no other size compiles.
_BLOCK_ROWS = 64, 512, 4096, 16384


class Stream(Record):
    """What a stream has seen. Its size grows with the square of the features, not with the rows.

    `placed_model` has the basis that all rows share, and `count` is their total weight.
    `rejected` counts the chunks that were left out under `jit`, where they cannot raise.
    """

    placed_model: Linear
    forgetting: Forgetting | None
    #: New rows gather in `recent` first, so that a row is rounded √n times in n updates, not n.
    older: Digest
    recent: Digest
    rejected: Int[Array, ""]
    extremes: Extremes | None
    schema: Schema = static()

    @property
    def count(self) -> Float[Array, ""]:
        """The total weight of the rows, less what has been forgotten."""
        kept = self.forgetting.after(self.recent.elapsed) if self.forgetting else 1
        return kept * self.older.count + self.recent.count

    def join(self, first: Digest, later: Digest) -> Digest:
        """One digest of two."""
        return first.followed_by(later, self.placed_model.basis, self.forgetting)

    def __repr__(self) -> str:
        if is_traced(self) or self.rejected.ndim:
            return f"Stream(batch={self.rejected.shape})"
        lost = f", rejected={self.rejected}" if self.rejected else ""
        return f"Stream(count={self.count:,.10g}{lost}, {self.placed_model!r})"


def blocks_of(data: Data, dtype: Any, width: int) -> Iterator[Data]:
    """The rows that have weight, in order, in blocks of a standard size that is light in memory."""
    x, t = on_host(data.x), on_host(data.t)
    weights = np.broadcast_to(1.0, len(x)) if data.weights is None else on_host(data.weights)
    if not weights.all():
        x, t, weights = (part[weights != 0] for part in (x, t, weights))
    light = [n for n in _BLOCK_ROWS if n <= 512 or 32 * n * width <= MEMORY_BUDGET]
    size = next((n for n in light if len(x) <= 4 * n), light[-1])
    frozen = isinstance(data.x, jax.Array) and x.dtype == dtype  # So it needs no private copy.
    for start in range(0, len(x), size):
        block = [part[start : start + size] for part in (x, t, weights)]
        if short := size - len(block[0]):
            index = np.minimum(np.arange(size), size - short - 1)
            block = [block[0][index], block[1][index], np.pad(block[2], (0, short))]
        rows: Any = block[0] if frozen else to_device(block[0], dtype)
        yield Data(rows, *(to_device(part, dtype) for part in block[1:]))


@compiled
def empty_stream(
    model: Linear, forgetting: Forgetting | None, data: Data, *, schema: Any
) -> Stream:
    """A stream without rows, whose basis is placed on `data`."""
    model = model.placed(data.without_wild_rows())
    like = jax.eval_shape(Digest.of, model.basis, data, forgetting)
    nothing = map_leaves(jnp.zeros_like, like)
    if nothing.extent:
        nothing = nothing.updated(frame=nothing.frame.updated(scale=nothing.extent.mapping()[1]))
    return Stream(model, forgetting, nothing, nothing, jnp.int32(0), no_extremes(schema), schema)


@compiled
def with_block(state: Stream, data: Data) -> Stream:
    """`state` with these rows, or as it was if they are not all valid."""
    part = Digest.of(state.placed_model.basis, data, state.forgetting)
    settle = state.recent.depth > state.older.depth
    joined = state.join(*select(settle, (state.older, state.recent), (state.recent, part)))
    valid = joined.is_finite & part.is_finite & (data.frequencies >= 0).all()
    valid &= in_domain(state.forgetting)
    digests = select(settle, (joined, part), (state.older, joined))
    older, recent = select(valid, digests, (state.older, state.recent))
    return state.updated(older=older, recent=recent, rejected=state.rejected + ~valid)


@compiled
def with_traced_chunk(state: Stream, data: Data) -> Stream:
    """`with_block`. Bad rows are taken out first, or their NaN would reach the derivatives."""
    data = data.without_wild_rows().updated(weights=data.frequencies)
    valid = data.is_valid() & jnp.isfinite(data.x).all()
    x = jnp.full_like(data.x, blank_row(state.placed_model, data.x.shape[1])[None])
    blank = map_leaves(jnp.zeros_like, data).updated(x=x)
    state = with_block(state, select(valid, data, blank))
    return state.updated(rejected=state.rejected + (~valid & (data.frequencies != 0).any()))


@compiled
def merged(a: Stream, b: Stream, alike: Any) -> Stream:
    """The rows of `a`, then those of `b`. Streams that are not `alike` give no valid fit."""
    older = a.join(a.join(a.older, a.recent), b.older)
    older = older.updated(
        count=older.count * jnp.where(alike, 1, jnp.nan).astype(older.count.dtype)
    )
    extremes = map_leaves(widest, a.extremes, b.extremes)
    return a.updated(
        older=older, recent=b.recent, rejected=a.rejected + b.rejected, extremes=extremes
    )


@compiled
def condensed(state: Stream, model: Linear, alike: Any) -> Condensed:
    """The few rows that stand for the whole stream, in the frame that suits `model`."""
    data = state.join(state.older, state.recent).condensed(model, not state.schema.target_shape)
    return data.updated(weights=jnp.where(alike, data.frequencies, jnp.nan))
