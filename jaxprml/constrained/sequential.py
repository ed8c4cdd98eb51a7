"""Sequential quadratic programming: a few large steps, for problems that are convex on the way."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import dot, epsilon, select, when
from jaxprml.constrained import kkt, quadratic
from jaxprml.constrained.augmented import Augmented
from jaxprml.constrained.kkt import Candidate
from jaxprml.constrained.outcome import Outcome, is_swamped, is_unbalanced
from jaxprml.constrained.program import Program
from jaxprml.constrained.units import Units
from jaxprml.solvers.problem import RUNNING, Limits
from jaxprml.status import Status, first_status

_MAX_STEPS = 25


class _State(NamedTuple):
    #: The next point to evaluate.
    x: Float[Array, " n"]
    multipliers: Float[Array, " m"]
    #: The last one evaluated, and how the step to it changed the Hessian.
    last: Candidate
    drift: Float[Array, "n n"]
    residual: Array
    steps: Array
    going: Array


def solve(program: Program, start: Outcome, limits: Limits) -> Outcome:
    """An isolated minimum that is exact to rounding, or else `start`, which is still running."""
    origin, units = start.candidate.point, start.units
    eps, tol = epsilon(origin.x), limits.tolerance(origin.x)
    bar, max_steps = jnp.minimum(8 * eps, tol), jnp.minimum(limits.steps(_MAX_STEPS), _MAX_STEPS)

    def advance(now: Candidate) -> tuple[Array, Array, Array]:
        factor = _factor(now, now.hessian, units, program.is_equality, eps**0.5)
        return _search(program, units, now, *quadratic.step(program, now, factor))

    def iterate(state: _State) -> _State:
        now, steps = Candidate.at(program, state.x, state.multipliers), state.steps + 1
        residual = now.residual(program, units, eps)
        # A residual that creeps under the bar hides an error along a nearly flat direction.
        creeping = (
            (residual > 2 * eps) & (1.5 * residual < state.residual) & (state.residual < eps**0.5)
        )
        going = ((residual > bar) | creeping) & (steps < max_steps)
        x, multipliers, going = when(
            going, advance, now, (state.x, state.multipliers, jnp.asarray(False))
        )
        drift = jnp.where(steps > 0, now.hessian - state.last.hessian, 0)
        return _State(x, multipliers, now, drift, residual, steps, going)

    first = _State(
        *(origin.x, start.candidate.multipliers, start.candidate, start.candidate.hessian),
        residual=start.residual,
        steps=jnp.int32(-1),
        going=start.status == RUNNING,
    )
    *_, found, drift, residual, steps, _ = lax.while_loop(lambda s: s.going, iterate, first)

    # On the way to an inflection or to a level infinity, the curvature is about to vanish.
    binding = program.binding(found.multipliers)
    isolated = jnp.isfinite(_factor(found, found.hessian + 2 * drift, units, binding, -(eps**0.5)))
    doubtful = is_unbalanced(found, origin, units, tol)
    doubtful |= is_swamped(program, found, origin, units, residual)
    touching = kkt.misses(found.point, jnp.abs(found.point.x) + eps * units.x) >= -bar
    minimum = start._replace(
        candidate=found,
        status=first_status(otherwise=Status.CONVERGED),
        steps=steps,
        residual=residual,
        active=binding | touching,
    )
    return select((residual <= bar) & isolated.all() & ~doubtful, minimum, start)


def _factor(
    now: Candidate, hessian: Array, units: Units, held: Bool[Array, " m"], margin: float
) -> Float[Array, "n n"]:
    """Cholesky's factor of the Hessian, stiffened across the constraints that are `held`.

    Its diagonal is raised by `margin` of each row. It is NaN if some direction still curves down.
    """
    rows = dot(jnp.abs(hessian), units.x)
    rows = jnp.where(rows > 0, rows, units.objective / units.x) / units.x
    stiffened = hessian + now.stiffening(held, units) + jnp.diag(margin * rows)
    return lax.linalg.cholesky(stiffened, symmetrize_input=False)


def _search(
    program: Program, units: Units, now: Candidate, move: Array, multipliers: Array
) -> tuple[Array, Array, Array]:
    """The point after as much of `move` as lowers the augmented Lagrangian, if any does."""
    (x, values, slopes), eps = now.point, epsilon(move)
    one = jnp.ones((), x.dtype)
    merit = Augmented(program, units, multipliers / units.multipliers, kkt.RHO * one, one)
    slope = dot(slopes[0] + dot(multipliers, slopes[1:]), move) / units.objective
    before = merit.combine(values)
    ceiling = before + 16 * eps * jnp.abs(before) + eps**0.75

    def trial(state: Any) -> Any:
        length, *_ = state
        new = x + length * move
        # A bound at 0 has no size of its own, so only an exact 0 meets it.
        new = jnp.where(jnp.abs(new) <= eps * units.x, 0, new)
        return length / 3, new, merit.value(new) <= ceiling + length * jnp.minimum(slope, 0) / 10

    def unfinished(state: Any) -> Any:
        length, _, accepted = state
        return ~accepted & (length > eps**0.75) & jnp.isfinite(slope)

    _, new, accepted = lax.while_loop(unfinished, trial, (one, x, jnp.asarray(False)))
    return new, multipliers, accepted
