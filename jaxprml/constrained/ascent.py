"""The method of multipliers: minimise the augmented Lagrangian, then step up its dual."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import epsilon, select, when
from jaxprml.constrained import kkt
from jaxprml.constrained.augmented import Augmented, descend
from jaxprml.constrained.kkt import Candidate
from jaxprml.constrained.outcome import Outcome, is_swamped, is_unbalanced
from jaxprml.constrained.program import Point, Program
from jaxprml.constrained.tails import is_on_tail
from jaxprml.constrained.units import Units
from jaxprml.constrained.valleys import is_unresolved
from jaxprml.solvers.problem import RUNNING, Limits
from jaxprml.status import Status, first_status

_MAX_STEPS = 2000
_STEPS_PER_ROUND = 200
_MAX_SETBACKS = 20
# An objective that outruns a penalty this strong, near the feasible set, is unbounded.
_CONVINCING_RHO = 1e3


class _State(NamedTuple):
    point: Point
    multipliers: Float[Array, " m"]
    units: Units
    #: Rounds that fell short. Each makes the penalty ten times stronger, as far as rounding allows.
    setbacks: Array
    radius: Array
    #: How far the last round was from feasibility and complementarity.
    shortfall: Array
    #: From 0, where only rounding is forgiven, to 1, where the whole tolerance is.
    lenience: Array
    outcome: Outcome
    done: Array


def solve(program: Program, start: Outcome, limits: Limits) -> Outcome:
    """A local minimum, from a `start` that is still running.

    After a failure, one more round asks whether any point is feasible.
    """
    origin, first_units = start.candidate.point, start.units
    x0, first_lengths = origin.x, first_units.x
    eps, tol, max_steps = epsilon(x0), limits.tolerance(x0), limits.steps(_MAX_STEPS)

    def examine(
        found: Candidate, units: Units, residual: Array, reach: Array, lenience: Array
    ) -> tuple[Array, Array, Bool[Array, " m"]]:
        """Of a point within `tol`: whether it is sure, or swamped by rounding, and what binds."""
        floor = eps ** (1 - lenience)
        unbalanced = is_unbalanced(found, origin, first_units, tol)
        swamped = is_swamped(program, found, origin, first_units, residual)
        swamped |= unbalanced & (lenience >= 1)
        # Units can be far too large, so a pass that relies on them must last several rounds.
        bar = jnp.minimum(8 * eps, tol) ** (1 - lenience) * tol**lenience
        sure = ~swamped & ~unbalanced & (found.residual(program, units, floor) <= bar)
        touching = kkt.misses(found.point, jnp.abs(found.point.x) + floor * reach) >= -bar
        return sure, swamped, program.binding(found.multipliers) | touching

    def round_(state: _State) -> _State:
        """Descend at fixed multipliers, step them up, polish, and judge the result."""
        units, before = state.units, state.outcome
        rho = jnp.minimum(kkt.RHO * 10**state.setbacks, eps**-0.6)
        seeking = before.status == RUNNING  # A minimum, or else any feasible point.
        scaled = jnp.where(seeking, state.multipliers / units.multipliers, 0)
        merit = Augmented(program, units, scaled, rho, seeking.astype(x0.dtype))
        allowed = jnp.where(seeking, max_steps - before.steps, _STEPS_PER_ROUND)
        end = descend(merit, state.point.x, state.radius, jnp.minimum(allowed, _STEPS_PER_ROUND))
        settled, ran_off = end.status == Status.CONVERGED, end.status == Status.NO_OPTIMUM
        lost = ran_off | (end.status == Status.DIVERGED)
        point, steps = program.at(end.x), before.steps + end.steps
        multipliers = merit.pulls(point.values) * units.multipliers
        reach = jnp.maximum(first_lengths, jnp.abs(end.x - x0))
        local = first_units.moved(point, program.bends(end.x), reach, units.objective)

        found, conflict = kkt.polish(
            program, local, end.x, multipliers, eps ** (1 - state.lenience)
        )
        # Newton's method would as soon find a maximum, so it only counts if it stays close.
        close = jnp.all(jnp.abs(found.point.x - end.x) <= 1e-2 * reach)
        residual = found.residual(program, local, 1)
        # Rounding alone leaves little conflict, and that is measured against generous units.
        agreed = conflict <= jnp.maximum(tol / 16, 2 * eps)
        passable = settled & close & agreed & (residual <= tol)
        converged, swamped, active = examine(found, local, residual, reach, state.lenience)
        converged, swamped = passable & converged, passable & swamped

        shortfall = jnp.max(jnp.abs(merit.shifts(point.values)), initial=0)
        raised = lost | (settled & ~passable & (shortfall >= state.shortfall / 10))
        exhausted = raised & (state.setbacks >= _MAX_SETBACKS)
        unbounded = ran_off & (rho >= _CONVINCING_RHO) & _is_near(program, point, units, rho)
        status = first_status(
            (swamped, Status.ILL_CONDITIONED),
            (converged, Status.CONVERGED),
            (unbounded, Status.NO_OPTIMUM),
            (steps >= max_steps, Status.MAX_STEPS),
            (exhausted & lost, Status.DIVERGED),
            (exhausted, Status.ILL_CONDITIONED),
            otherwise=RUNNING,
        )
        last = found._replace(point=point, multipliers=multipliers)
        outcome = Outcome(
            candidate=select(converged, found, last),
            units=local,
            status=status,
            steps=steps,
            residual=jnp.where(converged, residual, last.residual(program, local, 1)),
            active=jnp.where(converged, active, program.binding(multipliers)),
            infeasible=jnp.asarray(False),
        )
        # The round after a failure keeps that outcome, unless it proves that nothing is feasible.
        infeasible = outcome._replace(
            status=first_status(otherwise=Status.NO_OPTIMUM), infeasible=jnp.asarray(True)
        )
        verdict = select(settled & _is_stuck(program, point, units, tol), infeasible, before)

        # Multipliers found in units that have since collapsed are mostly rounding.
        kept = jnp.where(settled, multipliers, state.multipliers)
        kept = jnp.where(local.objective < eps**0.5 * units.objective, 0, kept)
        return _State(
            *select(lost, (state.point, state.multipliers, units), (point, kept, local)),
            setbacks=state.setbacks + raised,
            radius=jnp.where(lost, jnp.maximum(state.radius / 4, eps**0.25), state.radius),
            shortfall=jnp.where(settled, shortfall, state.shortfall),
            lenience=jnp.minimum(state.lenience + jnp.where(passable, 0.25, 0), 1),
            outcome=select(seeking, outcome, verdict),
            done=converged | ~seeking,
        )

    one = jnp.ones((), x0.dtype)
    first = _State(
        origin,
        start.candidate.multipliers,
        first_units,
        setbacks=0 * one,
        radius=one,
        shortfall=jnp.inf * one,
        lenience=0 * one,
        outcome=start,
        done=start.status != RUNNING,
    )
    end = lax.while_loop(lambda state: ~state.done, round_, first).outcome

    def second_look(end: Outcome) -> Array:
        return first_status(
            (is_on_tail(program, end.candidate, x0, first_units), Status.NO_OPTIMUM),
            (is_unresolved(program, end), Status.ILL_CONDITIONED),
            otherwise=end.status,
        )

    doubtful = ~first.done & (end.status == Status.CONVERGED)
    return end._replace(status=when(doubtful, second_look, end, end.status))


def _is_near(program: Program, point: Point, units: Units, rho: Array) -> Array:
    """Whether `point` is about as feasible as a penalty of `rho` can keep it."""
    rounding = epsilon(rho) ** 0.5 * jnp.abs(point.slopes[1:]) @ jnp.abs(point.x)
    room = units.constraints / jnp.sqrt(rho) + rounding
    return jnp.all(jnp.abs(program.clip(point.values[1:])) <= room)


def _is_stuck(program: Program, point: Point, units: Units, tol: Any) -> Array:
    """Farkas's certificate: a mixture of the constraints is violated, and no step changes it."""
    violations = program.clip(point.values[1:]) / units.constraints
    slopes = jnp.where(violations[:, None] != 0, point.slopes[1:] / units.constraints[:, None], 0)
    sizes = jnp.abs(slopes) @ (jnp.abs(point.x) + units.x)
    pull = jnp.abs(violations @ slopes) - epsilon(sizes) * sizes @ jnp.abs(slopes)
    repair = jnp.maximum(pull, 0) @ units.x
    return violations @ violations > 10 * repair + tol * jnp.abs(violations) @ sizes  # type: ignore[no-any-return]
