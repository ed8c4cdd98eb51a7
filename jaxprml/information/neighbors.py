"""Exact nearest neighbours on a line and in the plane, by walking along sorted values."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxprml.arrays import epsilon, take

# A block of rows walks this many steps each way at a time. The distances stay in the cache.
_ROWS, _STEPS = 256, 32
# Standardised values within this many roundings of each other count as repeats.
_BLUR = 16


class Line(NamedTuple):
    """A continuous variable in rising order."""

    values: Float[Array, " N"]
    rows: Int[Array, " N"]  # The row at each place.
    places: Int[Array, " N"]  # The place of each row.
    varies: Bool[Array, ""]


class TieBreaker(NamedTuple):
    """A random order for rows that hold the same value, and random gaps to put between them."""

    order: Int[Array, " N"]
    gaps: Float[Array, " N"]


def tie_breaker(key: Array, count: int, dtype: Any) -> TieBreaker:
    """The same draws in either precision."""
    first, second = jax.random.split(key)
    gaps = jax.random.exponential(second, (count,), jnp.float32).astype(dtype) / count
    return TieBreaker(jax.random.permutation(first, row_numbers(count)), gaps)


def row_numbers(count: int) -> Int[Array, " N"]:
    """0, 1, ..., in the narrow type that sorts and gathers fastest."""
    return jnp.arange(count, dtype=jnp.int32)


def line_up(column: Float[Array, " N"], ties: TieBreaker) -> Line:
    """Sort and standardise a variable, and spread each repeated value over an interval of its own.

    The spreading is independent of everything else and can be undone, so it leaves the mutual
    information as it is. A variable without repeats is not touched.
    """
    values, rows = lax.sort((take(column, ties.order), ties.order), num_keys=1)
    varies = values[-1] > values[0]
    values = (values - values[len(values) // 2]) / jnp.where(varies, values[-1] - values[0], 1)
    values /= jnp.where(varies, jnp.std(values), 1)
    # Values that rounding hardly tells apart count as repeats, but they keep their true order.
    blur = _BLUR * epsilon(values) * (1 + jnp.abs(values[1:]))
    repeats = jnp.append(False, jnp.diff(values) <= blur)
    values += jnp.cumsum(jnp.where(repeats, ties.gaps, 0))
    places = jnp.zeros_like(rows).at[rows].set(row_numbers(len(rows)), unique_indices=True)
    # Distances are compared exactly, so every use must see the same rounding of these values.
    return Line(lax.optimization_barrier(values), rows, places, varies)


def keep_nearest(nearest: Float[Array, "k N"], distances: Float[Array, "M N"]) -> Array:
    """Insert `distances` into each row's rising list of its k smallest."""

    def insert(nearest: Array, distance: Array) -> tuple[Array, None]:
        before = jnp.concatenate([jnp.zeros_like(nearest[:1]), nearest[:-1]])
        return jnp.minimum(nearest, jnp.maximum(before, distance[None])), None

    return lax.scan(insert, nearest, distances)[0]


def both_ways(steps: int, walked: Any = 0) -> Int[Array, "M 1"]:
    """The offsets of the next `steps` places on either side."""
    ahead = walked + 1 + row_numbers(steps)
    return jnp.concatenate([-ahead, ahead])[:, None]


def places_within(values: Float[Array, " N"], radius: Float[Array, " N"]) -> tuple[Array, Array]:
    """For each place of sorted values, the first and last places nearer to it than its radius.

    It bisects on the distance itself. A search for `value + radius` would round, and the
    neighbour that set the radius lies exactly on the boundary.
    """
    count = len(values)
    side = jnp.asarray([[-1], [1]], jnp.int32)

    def stride(turn: Array, ends: Array) -> Array:
        trial = jnp.clip(ends + side * (1 << (count.bit_length() - 1 - turn)), 0, count - 1)
        return jnp.where(jnp.abs(take(values, trial) - values[None]) < radius[None], trial, ends)

    start = jnp.broadcast_to(row_numbers(count), (2, count))
    ends = lax.fori_loop(jnp.int32(0), jnp.int32(count.bit_length()), stride, start)
    return ends[0], ends[1]


def plane_radius(x: Line, y: Line, k: int) -> Float[Array, " N"]:
    """Each row's distance to its kth nearest neighbour, in the maximum norm.

    A row walks outwards along whichever variable is sparser around it, until that variable alone
    puts all further rows beyond its kth nearest. That takes about √(kN) steps, even in a tail.
    """
    count = len(x.values)
    wall = jnp.full(1, jnp.inf, x.values.dtype)
    # Both orders in one table, between walls at which a walk stays.
    along = jnp.concatenate([wall, x.values, wall, y.values, wall])
    others = take(y.values, take(y.places, x.rows)), take(x.values, take(x.places, y.rows))
    across = jnp.concatenate([wall, others[0], wall, others[1], wall])

    def moved(start: Array, offset: Any) -> Array:
        low = jnp.where(start > count, jnp.int32(count + 1), 0)
        return jnp.clip(start + offset, low, low + count + 1)

    def gap(table: Array, start: Array, offset: Any) -> Array:
        return jnp.abs(take(table, moved(start, offset)) - take(table, start))

    def cleared(start: Array, steps: Any) -> Array:
        return jnp.minimum(gap(along, start, -steps - 1), gap(along, start, steps + 1))

    in_x, in_y = x.places + 1, y.places + count + 2
    start = jnp.where(cleared(in_x, _STEPS) >= cleared(in_y, _STEPS), in_x, in_y)
    size = min(_ROWS, count)

    def walk(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        nearest, walked, waiting = state
        queue = jnp.nonzero(waiting, size=count + size, fill_value=count)[0]

        def block(index: Array, nearest: Array) -> Array:
            rows = lax.dynamic_slice_in_dim(queue, index * size, size)
            here, offsets = start.at[rows].get(mode="clip")[None], both_ways(_STEPS, walked)
            distances = jnp.maximum(gap(along, here, offsets), gap(across, here, offsets))
            found = keep_nearest(nearest.at[rows].get(mode="clip").T, distances)
            return nearest.at[rows].set(found.T, mode="drop")

        nearest = lax.fori_loop(0, -(-jnp.sum(waiting) // size), block, nearest)
        walked += _STEPS
        return nearest, walked, cleared(start, walked) < nearest[:, -1]

    state = jnp.full((count, k), jnp.inf, wall.dtype), jnp.int32(0), jnp.ones(count, bool)
    return lax.while_loop(lambda state: jnp.any(state[2]), walk, state)[0][:, -1]
