"""Telling a flat valley, where any point will do, from one whose bottom rounding has hidden.

The KKT residual forgives errors of the size of eps |H| |x|. Along a direction with next to no
curvature, that leaves x open.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon, map_in_turn
from jaxprml.constrained.kkt import Candidate
from jaxprml.constrained.outcome import Outcome
from jaxprml.constrained.program import Program

# Curvatures under _FLAT eps count as 0, but only if the next one is _GAP times larger.
_FLAT, _GAP = 32, 1e3
# Where slopes are taken, as shares of the size of x.
_NEAREST, _FARTHEST, _LOOKS = 2e-3, 4e-3, 8


def is_unresolved(program: Program, end: Outcome) -> Array:
    """Whether curvatures fade into rounding with no gap, or some direction is still falling."""
    reduced = end.candidate.reduced(end.active, end.units)
    free = jnp.sum(reduced.axes**2, axis=0) > 0.5
    curvatures = jnp.where(free, jnp.abs(reduced.curvatures), jnp.inf)
    flat = curvatures < _FLAT * epsilon(curvatures)
    least = jnp.min(jnp.where(flat, jnp.inf, curvatures))
    fading = least < _GAP * jnp.max(jnp.where(flat, curvatures, 0))
    extent = jnp.abs(end.candidate.point.x) + end.units.x
    ways = reduced.axes.T * reduced.scale[None] * jnp.max(extent / reduced.scale)
    falling = jax.vmap(lambda way: _is_falling(program, end.candidate, way, extent))(ways)
    return fading | jnp.any(free & falling)


def _is_falling(program: Program, found: Candidate, way: Float[Array, " n"], extent: Array) -> Any:
    """Whether the Lagrangian's slope along `way` is steady, where rounding would scatter it."""
    (x, values, slopes), _, hessian = found
    weights, eps = found.weights, epsilon(x)
    way *= -jnp.sign(weights @ slopes @ way)
    slope = functools.partial(found.slope_along, program, way)
    ahead = map_in_turn(slope, jnp.linspace(_NEAREST, _FARTHEST, _LOOKS, dtype=x.dtype))
    # Rounding the data tilts a flat valley too, but by no more than this.
    tilt = 8 * jnp.abs(weights) @ jnp.abs(slopes) @ jnp.abs(way) + 128 * jnp.abs(values[0])
    tilt += eps**0.5 * jnp.abs(way) @ jnp.abs(hessian) @ extent
    return jnp.max(ahead) + 2 * jnp.ptp(ahead) + eps * tilt < 0
