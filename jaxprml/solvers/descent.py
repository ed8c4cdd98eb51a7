"""The outer loop of Newton's method: damping, line search, and when to stop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon, ratio, when
from jaxprml.solvers.problem import RUNNING, Expansion, Limits, Problem, Solution
from jaxprml.status import Status, first_status

MAX_STEPS = 200
# Near an optimum, each of Newton's steps is under this share of the last. A run of longer ones
# is a creep, which ends either at infinity or once some far-off row has stopped mattering.
_FAST, _STALLED, _CREEP_STEPS = 0.3, 0.9, 4
# How many steps ahead to look, to tell a creep from an arrival.
_FAR = 100


class Step(NamedTuple):
    """The move to the minimum of a local model."""

    direction: Float[Array, " P"]
    #: Its length in the norm of the Hessian, Newton's decrement, and how much may be rounding.
    size: Array
    noise: Array
    #: Whether the coefficients, and not only the outputs, have stopped moving.
    settled: Array
    #: The square root of the curvature along each coordinate.
    norms: Float[Array, " P"]
    #: `CONVERGED`, or why the local model could not be minimised.
    status: Array
    extra: Any


class _State(NamedTuple):
    solution: Solution
    damping: Array
    #: Of the last step, and of the first.
    size: Array
    first_size: Array
    creep_steps: Array
    norms: Array
    extra: Any


def descend(
    problem: Problem,
    start: Solution,
    limits: Limits,
    propose: Callable[[Array, Expansion, Array], Step],
) -> tuple[Solution, Any]:
    """Follow the steps of `propose(u, expansion, damping)`. Returns the last step's `extra` too."""
    u = start.u
    tol, max_steps = limits.tolerance(u), limits.steps(MAX_STEPS)
    propose = jax.jit(propose)  # Traced once, though its shapes are needed first.

    def iterate(last: _State) -> _State:
        u, steps = last.solution.u, last.solution.steps + 1
        point = problem.expand(u)
        step = propose(u, point, last.damping)
        size = step.size * jnp.sqrt(1 + last.damping)
        creeps = (size > _FAST * last.size) & (size < _STALLED * last.size)
        state = last._replace(
            size=size,
            first_size=jnp.where(last.size == jnp.inf, size + point.scale, last.first_size),
            creep_steps=jnp.where(creeps, last.creep_steps + 1, 0),
            norms=step.norms,
        )
        # A creep along one coordinate can be too faint to show in the size of the whole step.
        moving = jnp.abs(step.direction) > epsilon(u) ** 0.25 * jnp.abs(u)
        fades = jnp.any(moving & (step.norms < _STALLED * last.norms))
        step = step._replace(settled=step.settled & ~fades)
        converged = _is_small(problem, point, step, size, last.size, tol)
        ending = first_status((converged, Status.CONVERGED), otherwise=RUNNING)
        if not problem.likelihood.quadratic:
            ending = _look_ahead(problem, step, state, last.size, converged, tol)
        status = first_status(
            (step.status != Status.CONVERGED.value, step.status),
            (~jnp.isfinite(size + point.loss), Status.DIVERGED),
            (ending != RUNNING, ending),
            ((size >= last.size) & (steps > 3) & problem.is_quadratic, Status.ILL_CONDITIONED),
            (steps >= max_steps, Status.MAX_STEPS),
            otherwise=RUNNING,
        )
        length, damping = jnp.ones_like(size), last.damping
        if not problem.is_quadratic:
            length = _step_length(problem, u, point, step, status == RUNNING)
            damping = _next_damping(damping, length, size > _STALLED * last.size)
        moves = (status == RUNNING) | (status == Status.CONVERGED.value)
        u = jnp.where(moves, u + length * step.direction, u)
        optimality = ratio(step.size, point.scale)
        solution = Solution(u, status, steps, optimality, point.loss, point.misfit)
        return state._replace(solution=solution, damping=damping, extra=step.extra)

    zero = jnp.zeros((), u.dtype)
    damping = zero if problem.likelihood.quadratic else zero + 1e-2
    shapes = jax.eval_shape(lambda: propose(u, problem.expand(u), damping).extra)
    extra = jax.tree.map(jnp.zeros_like, shapes)
    state = _State(start, damping, zero + jnp.inf, zero, jnp.int32(0), jnp.zeros_like(u), extra)
    state = lax.while_loop(lambda state: state.solution.status == RUNNING, iterate, state)
    return state.solution, state.extra


def _is_small(
    problem: Problem, point: Expansion, step: Step, size: Array, last_size: Array, tol: Array
) -> Array:
    """Whether the step is within the tolerance, or is rounding."""
    goal = tol * point.scale + step.noise
    # Rounding can exceed its estimate. A small step that has stopped shrinking is its sign.
    slack = epsilon(size) ** 0.4 * point.scale
    if not problem.is_quadratic:
        slack = jnp.minimum(30 * goal, epsilon(size) ** 0.25 * point.scale)
    small: Array = (size <= goal) | ((size >= last_size) & (size <= slack))
    return small & (step.settled | _is_loose(tol))


def _is_loose(tol: Array) -> Array:
    """Whether the user asked for a rough answer, which is then not examined further."""
    return tol > epsilon(tol) ** 0.25  # type: ignore[no-any-return]


def _look_ahead(
    problem: Problem, step: Step, state: _State, last_size: Array, small: Array, tol: Array
) -> Array:
    """The status: whether a `small` step is an arrival, or the optimum is at infinity.

    Past an optimum the objective rises steeply. Towards infinity it has levelled out, and if it
    is still falling there is further to go.
    """
    size, eps = state.size, epsilon(tol)
    slow = (size > _FAST * last_size) & (size > step.noise / _FAR) & ~_is_loose(tol)
    # As curvature fades rounding grows, and it must not break the creep before that is judged.
    faint = jnp.clip(ratio(10 * _FAR * step.noise, state.first_size), eps**0.5, eps**0.4)
    creeping = state.creep_steps > _CREEP_STEPS
    creeping &= problem.may_be_unbounded(state.solution.u, step.direction)
    fading = creeping & (size <= faint * state.first_size)

    def slope_ahead(u: Array) -> Array:
        return problem.objective_along(u + _FAR * step.direction, step.direction)[1]

    unknown = jnp.full_like(size, jnp.inf)
    slope = when((small & slow) | fading, slope_ahead, state.solution.u, unknown)
    level = size**2 / 2
    onward = slope <= jnp.where(state.creep_steps > 0, level, 0)
    endless = fading & ((jnp.abs(slope) <= level) | (size <= eps * state.first_size))
    # Rounding in a step rises ahead as well, and then hides where the creep would have ended.
    drowned = creeping & (size <= step.noise) & (slope <= _FAR * size**2)
    return first_status(
        (endless, Status.NO_OPTIMUM),
        (~small | onward, RUNNING),
        (drowned, Status.ILL_CONDITIONED),
    )


def idle_damping(like: Array) -> float:
    """The damping that is left after a run of full steps."""
    return 1e3 * epsilon(like)


def _next_damping(damping: Array, length: Array, stalled: Array) -> Array:
    """Levenberg's rule: less after a full step, and more the shorter the line search cut it."""
    # Full steps that hardly shrink are held back by the damping, even at its idle level.
    least = jnp.where(stalled, epsilon(damping), jnp.minimum(damping, idle_damping(damping)))
    lowered = jnp.maximum(damping / 30, least)
    raised = jnp.minimum(jnp.maximum(damping, 1e-3) / jnp.maximum(length, 1e-2), 1e6)
    return jnp.where(length == 1, lowered, raised)


def _step_length(problem: Problem, u: Array, point: Expansion, step: Step, search: Array) -> Array:
    """Backtrack from a full step until the objective falls."""
    penalty = problem.penalty_value(u)
    start, blur = point.loss + penalty, epsilon(u) ** 0.5 * (point.absolute_loss + penalty)

    def shorten(state: tuple[Array, Array]) -> tuple[Array, Array]:
        length = state[0] / 4
        value, slope = problem.objective_along(u + length * step.direction, step.direction)
        falls = value <= start - 1e-4 * length * step.size**2
        # Near the optimum rounding hides the fall, but the slope still shows it (Hager and Zhang).
        levels_out = (value <= start + blur) & (slope <= 0.8 * step.size**2)
        return length, ~(falls | levels_out) & (length > 1e-30)

    first = jnp.full((), 4, u.dtype)
    return jnp.minimum(lax.while_loop(lambda state: state[1], shorten, (first, search))[0], 1)
