"""The method of multipliers: minimise the augmented Lagrangian, then step up its dual."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import epsilon, select
from jaxprml.constrained import kkt
from jaxprml.constrained.augmented import Augmented, descend
from jaxprml.constrained.kkt import Candidate
from jaxprml.constrained.program import Point, Program
from jaxprml.constrained.units import Units, lengths
from jaxprml.solvers.problem import RUNNING, Limits
from jaxprml.status import Status, first_status

_MAX_STEPS = 2000
_STEPS_PER_ROUND = 200
_FIRST_RHO = 10.0
# An objective that outruns a penalty this strong, near the feasible set, is unbounded.
_CONVINCING_RHO = 1e3


class Outcome(NamedTuple):
    """Where the method ended."""

    candidate: Candidate
    lengths: Float[Array, " n"]
    status: Array
    steps: Array
    residual: Array
    active: Bool[Array, " m"]
    infeasible: Array


class _State(NamedTuple):
    point: Point
    multipliers: Float[Array, " m"]
    units: Units
    rho: Array
    radius: Array
    #: How far the last round was from feasibility and complementarity.
    shortfall: Array
    #: From 0, where only rounding is forgiven, to 1, where the whole tolerance is.
    lenience: Array
    outcome: Outcome
    done: Array


def solve(program: Program, x0: Float[Array, " n"], limits: Limits) -> Outcome:
    """A local minimum. After a failure, one more round asks whether any point is feasible."""
    eps, tol, max_steps = epsilon(x0), limits.tolerance(x0), limits.steps(_MAX_STEPS)
    origin, bends = program.at(x0), program.bends(x0)
    first_lengths = lengths(program, origin, bends)
    one = jnp.ones((), x0.dtype)

    def round_(state: _State) -> _State:
        units, rho, before = state.units, state.rho, state.outcome
        seeking = before.status == RUNNING
        scaled = jnp.where(seeking, state.multipliers / units.multipliers, 0)
        merit = Augmented(program, units, scaled, rho, seeking.astype(x0.dtype))
        allowed = jnp.where(seeking, max_steps - before.steps, _STEPS_PER_ROUND)
        end = descend(merit, state.point.x, state.radius, jnp.minimum(allowed, _STEPS_PER_ROUND))
        settled, ran_off = end.status == Status.CONVERGED, end.status == Status.NO_OPTIMUM
        lost = ran_off | (end.status == Status.DIVERGED)
        point, steps = program.at(end.x), before.steps + end.steps
        multipliers = merit.pulls(point.values) * units.multipliers
        reach = jnp.maximum(first_lengths, jnp.abs(end.x - x0))
        local = Units.at(point, program.bends(end.x), reach, units.objective)

        # Newton's method would as soon find a maximum, so it only counts if it stays close.
        floor = eps ** (1 - state.lenience)
        found = kkt.polish(program, local, end.x, multipliers, floor)
        close = jnp.all(jnp.abs(found.point.x - end.x) <= 1e-2 * reach)
        residual = found.residual(program, local, 1)
        passable = settled & close & (residual <= tol)
        # Units can be far too large, so a pass that relies on them must last several rounds.
        bar = jnp.minimum(8 * eps, tol) ** (1 - state.lenience) * tol**state.lenience
        converged = passable & (found.residual(program, local, floor) <= bar)

        shortfall = jnp.max(jnp.abs(merit.shifts(point.values)), initial=0)
        raised = lost | (settled & ~passable & (shortfall >= state.shortfall / 10))
        exhausted = raised & (rho > eps**-0.75)
        unbounded = ran_off & (rho >= _CONVINCING_RHO) & _is_near(program, point, units, rho)
        status = first_status(
            (converged, Status.CONVERGED),
            (unbounded, Status.NO_OPTIMUM),
            (steps >= max_steps, Status.MAX_STEPS),
            (exhausted & lost, Status.DIVERGED),
            (exhausted, Status.ILL_CONDITIONED),
            otherwise=RUNNING,
        )
        extent = jnp.abs(found.point.x) + floor * reach
        active = program.binding(found.multipliers) | (kkt.misses(found.point, extent) >= -bar)
        last = found._replace(point=point, multipliers=multipliers)
        outcome = Outcome(
            select(converged, found, last),
            reach,
            status,
            steps,
            jnp.where(converged, residual, last.residual(program, local, 1)),
            jnp.where(converged, active, program.binding(multipliers)),
            jnp.asarray(False),
        )
        infeasible = outcome._replace(
            status=first_status(otherwise=Status.NO_OPTIMUM), infeasible=jnp.asarray(True)
        )
        verdict = select(settled & _is_stuck(program, point, units, tol), infeasible, before)

        # Multipliers found in units that have since collapsed are mostly rounding.
        kept = jnp.where(settled, multipliers, state.multipliers)
        kept = jnp.where(local.objective < eps**0.5 * units.objective, 0, kept)
        return _State(
            *select(lost, (state.point, state.multipliers, units), (point, kept, local)),
            rho=jnp.where(raised, 10 * rho, rho),
            radius=jnp.where(lost, state.radius / 4, state.radius),
            shortfall=jnp.where(settled, shortfall, state.shortfall),
            lenience=jnp.minimum(state.lenience + jnp.where(passable, 0.25, 0), 1),
            outcome=select(seeking, outcome, verdict),
            done=converged | ~seeking,
        )

    valid = jnp.isfinite(jnp.concatenate([x0, origin.values, (origin.slopes + bends).ravel()]))
    status = first_status((~valid.all(), Status.INVALID_INPUT), otherwise=RUNNING)
    blank = kkt.blank(program, x0)._replace(point=origin)
    no = jnp.asarray(False)
    start = _State(
        origin,
        blank.multipliers,
        Units.at(origin, bends, first_lengths, one),
        rho=_FIRST_RHO * one,
        radius=one,
        shortfall=jnp.inf * one,
        lenience=0 * one,
        outcome=Outcome(blank, first_lengths, status, jnp.int32(0), one, program.is_equality, no),
        done=status != RUNNING,
    )
    return lax.while_loop(lambda state: ~state.done, round_, start).outcome


def _is_near(program: Program, point: Point, units: Units, rho: Array) -> Array:
    """Whether `point` is about as feasible as a penalty of `rho` can keep it."""
    rounding = epsilon(rho) ** 0.5 * jnp.abs(point.slopes[1:]) @ jnp.abs(point.x)
    room = units.constraints / jnp.sqrt(rho) + rounding
    return jnp.all(jnp.abs(program.clip(point.values[1:])) <= room)


def _is_stuck(program: Program, point: Point, units: Units, tol: Any) -> Array:
    """Farkas's certificate: a mixture of the constraints is violated, and no step changes it."""
    violations = program.clip(point.values[1:]) / units.constraints
    mixture, extent = violations / units.constraints, jnp.abs(point.x) + units.x
    repair = jnp.abs(mixture @ point.slopes[1:]) @ units.x
    rounding = tol * jnp.abs(mixture) @ jnp.abs(point.slopes[1:]) @ extent
    return violations @ violations > 10 * repair + rounding  # type: ignore[no-any-return]
