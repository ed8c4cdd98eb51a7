"""Sequential minimal optimisation on a block of the dual that is small enough to hold."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon
from jaxprml.solvers.svm.dual import Box, Vector
from jaxprml.solvers.svm.tiles import pick


class Block(NamedTuple):
    """Maximise r·d - d·Kd / 2 over moves d that stay in `box` and sum to 0."""

    matrix: Float[Array, "q q"]
    r: Vector
    box: Box


def smo(block: Block, tol: Array, max_steps: Array) -> tuple[Vector, Array]:
    """The move, and the violation that it leaves.

    Each step moves two multipliers by opposite amounts. The first is the worst violator, and the
    second is the partner that gains most (Fan, Chen and Lin, 2005).
    """
    matrix, r, (lower, upper) = block
    diagonal, position = jnp.diagonal(matrix), jnp.arange(len(r), dtype=jnp.int32)
    # Along a flat or an indefinite direction, this sends the step to a bound.
    flat = epsilon(r) * jnp.abs(diagonal) + jnp.finfo(r.dtype).tiny
    small = 0.99 * tol  # The choice of i is not exact to the last bit.

    def step(state: Any) -> Any:
        d, r, _, steps = state
        i = _argmax(jnp.where(d < upper, r, -jnp.inf))
        slope = pick(r, i) - r
        curvature = jnp.maximum(pick(diagonal, i) + diagonal - 2 * pick(matrix, i), flat)
        j = _argmax(jnp.where((d > lower) & (slope > small), slope * slope / curvature, -1))
        room_i, room_j = pick(upper, i) - pick(d, i), pick(d, j) - pick(lower, j)
        size = jnp.minimum(pick(slope, j) / pick(curvature, j), jnp.minimum(room_i, room_j))
        size = jnp.where(pick(slope, j) > small, size, 0)
        d = jnp.where(position == i, jnp.where(size == room_i, upper, d + size), d)
        d = jnp.where(position == j, jnp.where(size == room_j, lower, d - size), d)
        # Only differences of r matter. Measured from r[i], it keeps its digits as they shrink.
        return d, -slope - size * (pick(matrix, i) - pick(matrix, j)), size > 0, steps + 1

    start = jnp.zeros_like(r), r, jnp.asarray(True), jnp.int32(0)
    d, r, _, _ = lax.while_loop(lambda state: state[2] & (state[3] < max_steps), step, start)
    return d, block.box.violation(d, r)


def _argmax(scores: Array) -> Array:
    """Where the largest score is, to within its last few bits.

    As integers, with the position in the lowest bits, the search is a plain maximum, which XLA
    vectorises. That makes a step 5 times faster than with `jnp.argmax`.
    """
    bits = scores.view(f"int{8 * scores.dtype.itemsize}")
    bits = jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)  # Now in the same order.
    low = (1 << (len(scores) - 1).bit_length()) - 1
    tagged = (bits & ~low) | jnp.arange(len(scores), dtype=bits.dtype)
    return (jnp.max(tagged) & low).astype(jnp.int32)
