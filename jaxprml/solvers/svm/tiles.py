"""Work in proportion to a set of rows whose size is not known when the program is compiled."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxprml.arrays import most_of_any_lane
from jaxprml.pytree import Record

# A tile of the kernel matrix has at most this many rows and columns, so that it stays in cache.
ROWS, COLUMNS = 512, 64


class Tiles(Record):
    """Chosen rows, packed into the first `count` of T tiles. Padding repeats a chosen row."""

    index: Int[Array, "T size"]
    real: Bool[Array, "T size"]
    #: The group that all rows of a tile belong to.
    group: Int[Array, " T"]
    count: Int[Array, ""]

    @classmethod
    def of(cls, chosen: Array, size: int, labels: Array | None = None, groups: int = 1) -> "Tiles":
        """Pack the rows that are `chosen`, keeping apart those whose `labels` differ."""
        rows = len(chosen)
        size = min(size, rows)
        if labels is None:
            order, sizes = jnp.nonzero(chosen, size=rows)[0], jnp.sum(chosen)[None]
        else:
            keys = jnp.where(chosen, labels, groups)
            order, sizes = jnp.argsort(keys), jnp.bincount(keys, length=groups)
        needed = -(-sizes // size)
        tile = jnp.arange(-(-rows // size) + groups - 1)
        group = jnp.sum(tile[:, None] >= jnp.cumsum(needed)[None, :-1], axis=1)
        first_tile, first_row = jnp.cumsum(needed) - needed, jnp.cumsum(sizes) - sizes
        rank = size * (tile - first_tile[group])[:, None] + jnp.arange(size)[None]
        real = rank < sizes[group, None]
        index = order[first_row[group, None] + jnp.where(real, rank, 0)]
        # Under `vmap` all lanes share one count, or else a skipped tile would still be computed.
        return cls(index, real, group, most_of_any_lane(jnp.sum(needed)))

    def pack(self, values: Array) -> Array:
        """(N, ...) values as (T, size, ...), with 0 for padding."""
        real = self.real.reshape(self.real.shape + (1,) * (values.ndim - 1))
        return jnp.where(real, values[self.index], 0)

    def unpack(self, values: Array, rows: int) -> Array:
        """(T, size) values as (N,), with 0 for the rows that were not chosen."""
        index = jnp.where(self.real, self.index, rows)
        return jnp.zeros(rows, values.dtype).at[index].add(values, mode="drop")


def pick(array: Array, i: Array) -> Array:
    """`array[i]` for one i that is not negative, as a slice, which fuses with what follows."""
    return lax.dynamic_index_in_dim(array, i, keepdims=False, allow_negative_indices=False)  # type: ignore[no-any-return]
