"""Telling a level minimum from a slope that has only fallen below rounding.

Both look the same from close by, so the test is made on the way back. Away from a minimum the
slope grows as a power of the distance, and each sixteenfold gain takes longer than the last.
Along a tail, such as that of exp(-x) or 1/x, it takes no longer.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon
from jaxprml.constrained.kkt import Candidate
from jaxprml.constrained.program import Function, Program
from jaxprml.constrained.units import Units

_GAIN = 16
# How much longer the second gain takes than the first. It is 1.5 for x^8, and 1/16 for -ln x.
_LEAST_STRETCH, _MOST_STRETCH = 1 / 32, 1.2
# The way back ends at this multiple of the distance from x0.
_FARTHEST = 2
# A longer step along it could pass over all that is steep, as in arctan.
_LONGEST_STEP = 1 / 32
_RELAXATIONS = 8


def is_on_tail(program: Program, found: Candidate, x0: Float[Array, " n"], units: Units) -> Array:
    """Whether the objective falls towards `found` in a way that never reaches a minimum."""
    x, weights = found.point.x, found.weights
    eps, back = epsilon(x), _level_part(program, found, x0 - x, units)
    underflow = float(jnp.finfo(x.dtype).tiny) ** 0.7

    def is_tail(way: Array) -> Any:
        slope = functools.partial(found.slope_along, program, way)

        def climb(state: Any, _: Any) -> Any:
            distance, steepness = _first_steeper(slope, *state)
            return (distance, _GAIN * steepness), distance

        extent = jnp.abs(x) + jnp.abs(way)
        noise = eps**1.5 * jnp.abs(way) @ jnp.abs(found.hessian) @ extent + underflow
        level = 2 * jnp.abs(weights @ found.point.slopes @ way) + noise
        _, (a, b, c) = lax.scan(climb, (0 * level, level), length=3)
        stretch = (c - b) / (b - a)
        resolved = jnp.any((b - a) * jnp.abs(way) > 64 * eps * extent)
        return resolved & (c < _FARTHEST) & (stretch > _LEAST_STRETCH) & (stretch < _MOST_STRETCH)

    # Each variable also goes back alone, or one with a level minimum would hide another's tail.
    return jnp.any(jax.vmap(is_tail)(jnp.vstack([back, jnp.diag(back)])))


def _level_part(program: Program, found: Candidate, move: Array, units: Units) -> Array:
    """The part of `move` that keeps the binding constraints and meets next to no curvature."""
    margin = epsilon(move) ** 0.5
    stiffened = found.hessian + found.stiffening(program.binding(found.multipliers), units)
    rows = margin * (jnp.abs(stiffened) @ units.x + margin * units.objective / units.x) / units.x
    factor = jnp.linalg.cholesky(stiffened + jnp.diag(rows))

    def relax(_: Any, part: Array) -> Array:
        return cho_solve((factor, True), rows * part)

    return lax.fori_loop(0, _RELAXATIONS, relax, move)  # type: ignore[no-any-return]


def _first_steeper(slope: Function, start: Array, level: Array) -> tuple[Array, Array]:
    """The nearest distance beyond `start` at which `slope` exceeds `level`, and the slope there."""
    eps = epsilon(start)

    def trial(state: Any) -> Any:
        distance, step, steepness, bracketed = state
        found = slope(distance + step)
        below = found <= level
        bracketed |= ~below
        return (
            jnp.where(below, distance + step, distance),
            jnp.where(bracketed, step / 2, jnp.minimum(2 * step, _LONGEST_STEP)),
            jnp.where(below, steepness, found),
            bracketed,
        )

    def unfinished(state: Any) -> Any:
        distance, step, *_ = state
        return (step > eps) & (distance < _FARTHEST)

    first = start, jnp.full_like(start, 2**-12), level, False
    distance, _, steepness, _ = lax.while_loop(unfinished, trial, first)
    return distance, steepness
