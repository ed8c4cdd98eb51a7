"""Where a method starts and ends, and the doubts that rounding casts on a small residual."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import epsilon
from jaxprml.constrained import kkt
from jaxprml.constrained.kkt import Candidate
from jaxprml.constrained.program import Point, Program
from jaxprml.constrained.units import Units, lengths
from jaxprml.solvers.problem import RUNNING
from jaxprml.status import Status, first_status

# The share of the forces that may stay unbalanced where rounding allows no better.
_BEARABLE = 3e-3


class Outcome(NamedTuple):
    """Where a method ended."""

    candidate: Candidate
    units: Units
    status: Array
    steps: Array
    residual: Array
    active: Bool[Array, " m"]
    infeasible: Array

    @classmethod
    def start(cls, program: Program, x0: Float[Array, " n"]) -> "Outcome":
        """The point x0 and its units. It is running, unless something is not finite."""
        origin, bends, one = program.at(x0), program.bends(x0), jnp.ones((), x0.dtype)
        valid = jnp.isfinite(jnp.concatenate([x0, origin.values, (origin.slopes + bends).ravel()]))
        return cls(
            candidate=kkt.blank(program, x0)._replace(point=origin),
            units=Units.at(origin, bends, lengths(program, origin, bends), one),
            status=first_status((~valid.all(), Status.INVALID_INPUT), otherwise=RUNNING),
            steps=jnp.int32(0),
            residual=one,
            active=program.is_equality,
            infeasible=jnp.asarray(False),
        )


def is_swamped(
    program: Program, found: Candidate, origin: Point, units: Units, residual: Array
) -> Array:
    """Whether x has gone so far that the errors in the KKT equations rival their terms at x0."""
    x, slopes = found.point.x, found.point.slopes
    error = 10 * jnp.maximum(residual, 4 * epsilon(x)) * jnp.minimum(abs(x), abs(x - origin.x))
    pulls = jnp.abs(found.multipliers) @ jnp.abs(slopes[1:])
    forces = units.objective + jnp.max(pulls * units.x)
    blurred = jnp.abs(slopes[1:]) @ error > units.constraints + jnp.abs(origin.values[1:])
    blurred &= program.binding(found.multipliers)
    return jnp.any(blurred) | jnp.any(units.x * (jnp.abs(found.hessian) @ error) > forces)


def is_unbalanced(found: Candidate, origin: Point, units: Units, tol: Any) -> Array:
    """Whether the Lagrangian's gradient is small only beside terms of Hx that cancel."""
    x, slopes, share = found.point.x, found.point.slopes, jnp.maximum(tol, _BEARABLE)
    error = units.x * jnp.abs(slopes[0] + found.multipliers @ slopes[1:])
    pulls = units.x * (jnp.abs(found.multipliers) @ jnp.abs(slopes[1:]))
    gross = units.x * (jnp.abs(found.hessian) @ jnp.abs(x))
    net = units.x * jnp.abs(found.hessian @ x) + pulls
    first = units.x * jnp.abs(origin.slopes[0]) + pulls
    # A variable that feels no force is judged by a little of what the others typically feel.
    net, first = net + 0.1 * _typical(net), first + 0.1 * _typical(first, units.objective)
    travelled = units.x * (jnp.abs(found.hessian) @ jnp.abs(x - origin.x))
    by_start = jnp.minimum(error, tol * travelled) > share * first
    # The forces at a far x0 would excuse anything, so those at x count too, up to rounding.
    by_end = error > share * net + epsilon(x) * gross
    # Where constraints pull, rounding that rivals their force leaves the answer open.
    by_end |= pulls.any() & (epsilon(x) * gross > 10 * share * net)
    return jnp.any((tol * gross > share * net) & (by_start | by_end))


def _typical(forces: Array, fallback: Any = 0) -> Array:
    """The median of the forces that are more than rounding. One long unit would rule a mean."""
    felt = forces > epsilon(forces) ** 0.75 * jnp.max(forces)
    return jnp.where(felt.any(), jnp.nanmedian(jnp.where(felt, forces, jnp.nan)), fallback)
