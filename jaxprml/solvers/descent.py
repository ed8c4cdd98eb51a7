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
# Newton converges in a few steps once the objective is flat, unless the optimum is at infinity.
# Then it still falls, or is level, this many steps further on.
_FLAT_STEPS, _FAR = 4, 100


class Step(NamedTuple):
    """The move to the minimum of a local model."""

    direction: Float[Array, " P"]
    #: Its length in the norm of the Hessian, Newton's decrement, and how much may be rounding.
    size: Array
    noise: Array
    #: Whether the coefficients, and not only the outputs, have stopped moving.
    settled: Array
    #: `CONVERGED`, or why the local model could not be minimised.
    status: Array
    extra: Any


class _State(NamedTuple):
    solution: Solution
    damping: Array
    size: Array
    first_size: Array
    flat_steps: Array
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
    eps = epsilon(u)
    propose = jax.jit(propose)  # Traced once, though its shapes are needed first.

    def iterate(state: _State) -> _State:
        u, steps = state.solution.u, state.solution.steps + 1
        point = problem.expand(u)
        step = propose(u, point, state.damping)
        size = step.size * jnp.sqrt(1 + state.damping)
        goal = tol * point.scale + step.noise
        # Rounding can exceed its estimate. A small step that has stopped shrinking is its sign.
        stalled = size >= state.size
        slack = eps**0.4 * point.scale if problem.is_quadratic else 30 * goal
        converged = (size <= goal) | (stalled & (size <= slack))
        converged &= step.settled | (tol > eps**0.25)
        first_size = jnp.where(state.size == jnp.inf, size, state.first_size)
        # A penalty that still grows along the step will put an end to the run.
        charge, then = problem.penalty_value(u), problem.penalty_value(u + step.direction)
        flat = (size <= eps**0.25 * first_size) & (jnp.abs(then - charge) <= eps**0.25 * charge)
        flat_steps = jnp.where(flat, state.flat_steps + 1, 0)
        endless = not problem.likelihood.quadratic and _runs_away(problem, u, step, flat_steps)
        status = first_status(
            (step.status != Status.CONVERGED.value, step.status),
            (~jnp.isfinite(size + point.loss), Status.DIVERGED),
            (converged, Status.CONVERGED),
            (stalled & (steps > 3) & problem.is_quadratic, Status.ILL_CONDITIONED),
            (endless, Status.NO_OPTIMUM),
            (steps >= max_steps, Status.MAX_STEPS),
            otherwise=RUNNING,
        )
        length, damping = jnp.ones_like(size), state.damping
        if not problem.is_quadratic:
            length = _step_length(problem, u, point, step, status == RUNNING)
            raised = jnp.minimum(jnp.maximum(damping, 1e-3) / jnp.maximum(length, 1e-2), 1e6)
            damping = jnp.where(length == 1, jnp.maximum(damping / 30, 1e3 * eps), raised)
        moves = (status == RUNNING) | (status == Status.CONVERGED.value)
        u = jnp.where(moves, u + length * step.direction, u)
        optimality = ratio(step.size, point.scale)
        solution = Solution(u, status, steps, optimality, point.loss, point.misfit)
        return _State(solution, damping, size, first_size, flat_steps, step.extra)

    zero, before = jnp.zeros((), u.dtype), jnp.int32(-1)
    damping = zero if problem.likelihood.quadratic else zero + 1e-2
    shapes = jax.eval_shape(lambda: propose(u, problem.expand(u), damping).extra)
    state = _State(
        start, damping, zero + jnp.inf, zero, before, jax.tree.map(jnp.zeros_like, shapes)
    )
    state = lax.while_loop(lambda state: state.solution.status == RUNNING, iterate, state)
    return state.solution, state.extra


def _runs_away(problem: Problem, u: Array, step: Step, flat_steps: Array) -> Array:
    def is_level(u: Array) -> Array:
        far = u + _FAR * step.direction
        return problem.objective_along(far, step.direction)[1] <= step.size**2 / 2

    return when(flat_steps > _FLAT_STEPS, is_level, u, jnp.asarray(False))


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
