"""Coupled outputs under a penalty with a kink.

Each Newton step visits the outputs in turn with the working-set solver, which finds the support.
Conjugate gradients on that support then move all outputs together.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon, map_in_turn, ratio
from jaxprml.solvers import working_set
from jaxprml.solvers.conjugate import Linear, conjugate_gradients, loss_hessian
from jaxprml.solvers.coupled import CoupledProblem
from jaxprml.solvers.descent import Step, descend, idle_damping
from jaxprml.solvers.implicit import Inverse
from jaxprml.solvers.least_squares import LeastSquares
from jaxprml.solvers.optimality import next_to_zero
from jaxprml.solvers.problem import Expansion, Limits, Solution
from jaxprml.solvers.support import block_sizes, trial_points
from jaxprml.status import Status, first_status

_MAX_DROPS = 10


def minimise(problem: CoupledProblem, init: Array | None, limits: Limits) -> Solution:
    """The minimiser, with exact zeros."""

    def seen(v: Array) -> Array:
        """Only the penalty sees a shift of all outputs. Damping and rounding must not."""
        return (problem.table(v) @ problem.visible).ravel()

    def propose(u: Array, point: Expansion, damping: Array) -> Step:
        point = point._replace(gradient=seen(point.gradient))
        stiffness = damping * point.reference
        v, solved = _cycle(problem, u, point, stiffness, limits)
        # Even the least damping would make a crawl of a valley along which the penalty is flat.
        damped = loss_hessian(problem, u, jnp.where(damping > idle_damping(u), stiffness, 0))

        def bend(v: Array) -> Array:
            return seen(damped(seen(v)))

        # Rough solves do until damping has long been idle. Then they would only crawl.
        accuracy = jnp.clip(1e7 * damping, 1e-6, 1e-2)
        v = _polish(problem, cheapest_shift(problem, v), u, point, bend, accuracy)
        direction = cheapest_shift(problem, v) - u
        size = jnp.sqrt(jnp.abs(direction @ bend(direction)))
        norms = jnp.sqrt(problem.squares(u))
        noise = 8 * epsilon(u) * (jnp.abs(u) @ norms + point.scale)
        # In such a valley, the gain is the little that the slopes leave as they cancel.
        noise += jnp.sqrt(8 * epsilon(u) * (jnp.abs(direction) @ jnp.abs(point.gradient)))
        return Step(direction, size, noise, solved, norms, first_status(), None)

    start = problem.zeros() if init is None else init
    return descend(problem, Solution.start(start), limits, propose)[0]


def _cycle(
    problem: CoupledProblem, u: Array, point: Expansion, stiffness: Array, limits: Limits
) -> tuple[Array, Array]:
    """Minimise the local model over each output in turn. Also says whether all solves ended."""
    design, free, single = problem.design, problem.free, problem.for_one_output()
    f = jnp.where((problem.weights > 0)[:, None], design.times(problem.table(u)), 0)
    slopes, bend = jax.linearize(lambda f: problem.slopes(f, problem.t), f)
    added = problem.stiffen(slopes, stiffness)

    def solve(slopes: Array, output: Any) -> tuple[Array, Any]:
        axis, penalty, own, before = output
        coupling = bend(jnp.broadcast_to(axis, f.shape)) + jnp.outer(added, axis)
        curvatures = coupling @ axis
        model = LeastSquares.of(single, before - ratio(slopes @ axis, curvatures), curvatures)
        model = model.updated(magnitude=point.scale)
        start = working_set.Iterate.start(model, own[free:])
        sizes = block_sizes(model, penalty, growth=6)
        outcome = working_set.minimise(model, penalty, start, Limits(limits.tol), sizes)
        new = model.with_intercept(outcome.iterate.coef, free)
        return slopes + coupling * design.times(new - own)[:, None], (new, outcome.status)

    axes = jnp.eye(problem.count, dtype=u.dtype)
    outputs = axes, problem.penalties(), problem.table(u).T, f.T
    table, statuses = lax.scan(solve, slopes, outputs)[1]
    return table.T.ravel(), jnp.all(statuses == Status.CONVERGED.value)


def _polish(
    problem: CoupledProblem, v: Array, u: Array, point: Expansion, bend: Linear, accuracy: Array
) -> Array:
    """Minimise the local model at u over the support of v, dropping coefficients that reach 0."""
    diagonal, kinked = problem.squares(u), ~jnp.repeat(problem.unpenalised, problem.count)

    def step(state: tuple[Array, Any, Any]) -> tuple[Array, Any, Any]:
        v, drops, _ = state
        moving, pull = (v != 0) | ~kinked, point.gradient + bend(v - u)
        slope = jax.grad(problem.penalty_value)(v)
        direction = -_solve(problem, v, moving, bend, diagonal, pull + slope, accuracy)
        trials = trial_points(jnp.where(kinked, v, 0), direction) + jnp.where(kinked, 0, v)[None]

        def change(w: Array) -> Array:
            return (w - v) @ (pull + bend(w - v) / 2) + jnp.sum(_each(problem, w) - before)

        # Newton's own step wins unless another is better by more than rounding.
        before = _each(problem, v)
        changes = map_in_turn(change, trials).at[0].add(-8 * epsilon(v) * jnp.sum(before))
        best = jnp.argmin(jnp.where(jnp.isnan(changes), jnp.inf, changes))
        new = jnp.where(changes[best] <= 0, trials[best], v)
        return new, drops + 1, jnp.any((new == 0) & (v != 0)) & (drops < _MAX_DROPS)

    return lax.while_loop(lambda state: state[2], step, (v, 0, True))[0]


def _solve(
    problem: CoupledProblem,
    u: Array,
    moving: Array,
    bend: Linear,
    diagonal: Array,
    r: Array,
    accuracy: Any,
) -> Array:
    """H⁻¹ r on the `moving` coordinates, preconditioned by the diagonal."""
    off_kink = jnp.where(u == 0, next_to_zero(u), u)
    _, curvature = jax.jvp(jax.grad(problem.penalty_value), (off_kink,), (jnp.ones_like(u),))
    curvature = jnp.where(moving, curvature, 0)
    softness = jnp.where(moving, ratio(1, diagonal + jnp.abs(curvature)), 0)
    curved = jnp.all(problem.table(curvature) > 0, axis=1)

    def shift(v: Array) -> Array:
        """The mean of each row whose shift the penalty resists. The diagonal overstates that."""
        return jnp.repeat(jnp.where(curved, jnp.mean(problem.table(v), axis=1), 0), problem.count)

    def multiply(v: Array) -> Array:
        return bend(v) + curvature * v + 8 * epsilon(u) * diagonal * (v - shift(v))

    def precondition(r: Array) -> Array:
        return problem.project(softness * problem.project(r) + ratio(shift(r), shift(curvature)))

    return conjugate_gradients(multiply, precondition, jnp.where(moving, r, 0), accuracy)


def invert(state: Any) -> Inverse:
    """The inverse Hessian on the support, for derivatives."""
    problem, u, moving = state
    bend, diagonal = loss_hessian(problem, u, 0.0), problem.squares(u)

    def inverse(r: Array) -> tuple[Array, Array]:
        step = _solve(problem, u, moving, bend, diagonal, r, accuracy=epsilon(u) ** 0.3)
        return step, jnp.abs(r @ step)

    return inverse


def _each(problem: CoupledProblem, u: Array) -> Float[Array, "M K"]:
    return problem.by_output(lambda penalty, w: penalty.each(w), problem.table(u)[problem.free :])  # type: ignore[no-any-return]


def cheapest_shift(problem: CoupledProblem, u: Array) -> Array:
    """u with each row shifted, which the likelihood cannot see, to where its penalty is least.

    The candidates each zero one coefficient. For the lasso the best is the median, which with an
    even number of outputs is the middle of a range of equals.
    """
    table, present = problem.table(u), (jnp.diagonal(problem.visible) > 0)[None]

    def shifted(shift: Float[Array, " M"]) -> Array:
        return (table - jnp.where(present, jnp.pad(shift, (problem.free, 0))[:, None], 0)).ravel()

    def cost(shift: Float[Array, " M"]) -> Array:
        return lax.stop_gradient(jnp.sum(_each(problem, shifted(shift)), axis=1))

    candidates = table[problem.free :].T
    costs, unshifted = map_in_turn(cost, candidates), cost(jnp.zeros_like(candidates[0]))
    least = jnp.minimum(jnp.min(costs, axis=0), unshifted) * (1 + 8 * epsilon(u))
    low = jnp.min(jnp.where(costs <= least[None], candidates, jnp.inf), axis=0)
    high = jnp.max(jnp.where(costs <= least[None], candidates, -jnp.inf), axis=0)
    middle = jnp.where(low <= high, (low + high) / 2, 0)
    # Under a concave penalty the middle is worse than the ends, so stay put or take one of them.
    shift = jnp.where(cost(middle) <= least, middle, jnp.where(unshifted <= least, 0, low))
    return problem.project(shifted(jnp.where(jnp.isfinite(shift), shift, 0)))
