"""Sequential minimal optimisation on a block of the dual that is small enough to hold."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon
from jaxprml.solvers.svm.dual import Box, Vector


class Block(NamedTuple):
    """Maximise r·d - d·Kd / 2 over moves d that stay in `box` and sum to 0."""

    matrix: Float[Array, "q q"]
    r: Vector
    box: Box


def smo(block: Block, tol: Array, max_steps: int) -> tuple[Vector, Array]:
    """The move, and the violation that it leaves.

    Each step moves two multipliers by opposite amounts. The first is the worst violator, and the
    second is the partner that gains most (Fan, Chen and Lin, 2005).
    """
    matrix, r, (lower, upper) = block
    diagonal, position = jnp.diagonal(matrix), jnp.arange(len(r), dtype=jnp.int32)
    # Along a flat or an indefinite direction, this sends the step to a bound.
    flat = epsilon(r) * jnp.abs(diagonal) + jnp.finfo(r.dtype).tiny

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        d, r, _, steps = state
        least = jnp.min(jnp.where(d > lower, r, jnp.inf))
        i = _argmax(jnp.where(d < upper, r - least, 0))
        slope = _at(r, i) - r
        curvature = jnp.maximum(_at(diagonal, i) + diagonal - 2 * _at(matrix, i), flat)
        j = _argmax(jnp.where((d > lower) & (slope > 0), slope * slope / curvature, 0))
        room_i, room_j = _at(upper, i) - _at(d, i), _at(d, j) - _at(lower, j)
        size = jnp.clip(_at(slope, j) / _at(curvature, j), 0, jnp.minimum(room_i, room_j))
        d = jnp.where(position == i, jnp.where(size == room_i, upper, d + size), d)
        d = jnp.where(position == j, jnp.where(size == room_j, lower, d - size), d)
        left = jnp.where(size > 0, _at(r, i) - least, 0)
        return d, r - size * (_at(matrix, i) - _at(matrix, j)), left, steps + 1

    start = jnp.zeros_like(r), r, jnp.asarray(jnp.inf, r.dtype), jnp.int32(0)
    d, _, left, _ = lax.while_loop(lambda s: (s[2] > tol) & (s[3] < max_steps), step, start)
    return d, left


def _at(array: Array, i: Array) -> Array:
    return lax.dynamic_index_in_dim(array, i, keepdims=False, allow_negative_indices=False)


def _argmax(scores: Array) -> Array:
    """Where the largest positive score is, to within its last few bits.

    Positive floats sort as their bits do. With the position in the lowest bits, the search is a
    plain maximum, which XLA vectorises. That makes a step 5 times faster than with `jnp.argmax`.
    """
    bits = scores.view(f"int{8 * scores.dtype.itemsize}")
    low = (1 << (len(scores) - 1).bit_length()) - 1
    tagged = (bits & ~low) | jnp.arange(len(scores), dtype=bits.dtype)
    return (jnp.max(tagged) & low).astype(jnp.int32)
