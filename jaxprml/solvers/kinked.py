"""Problems with a kink: the working set's solution, and the stationarity on its support."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxprml.arrays import epsilon, map_leaves, ratio
from jaxprml.penalties import Penalty
from jaxprml.solvers import cyclic, homotopy, screening, working_set
from jaxprml.solvers.coupled import CoupledProblem
from jaxprml.solvers.descent import Step, descend, idle_damping
from jaxprml.solvers.implicit import Inverse, stationary
from jaxprml.solvers.lanes import in_chunks
from jaxprml.solvers.least_squares import LeastSquares
from jaxprml.solvers.optimality import next_to_zero
from jaxprml.solvers.problem import Expansion, Limits, Problem, Solution
from jaxprml.solvers.support import (
    Block,
    Support,
    at_size,
    block_sizes,
    least_damping,
    penalty_derivatives,
)
from jaxprml.solvers.working_set import Iterate, Outcome
from jaxprml.status import Status, first_status

# One solve of a design smaller than this cannot repay the compile time of many block sizes.
_LARGE = 10**6
# With so few columns and so many entries, one Gram matrix costs less than the sweeps over the rows.
_NARROW, _TALL = 128, 10**5


def solve(problem: Problem, init: Array | None, limits: Limits) -> Solution:
    """The minimiser, with exact zeros, differentiable in everything that `problem` holds."""
    fixed, init = lax.stop_gradient((problem, init))
    by_default = init is None and limits.tol is None and limits.max_steps is None
    if homotopy.applies(fixed) and by_default and not limits.careful:
        lams = jnp.stack(jax.tree.leaves(fixed.penalty))
        solution = map_leaves(lambda a: a[0], homotopy.follow(fixed, lams))
    else:
        solution = in_chunks(minimise, fixed, init, limits)
    u = solution.u
    moving = unpinned(fixed, u)
    if isinstance(problem, CoupledProblem):
        u = stationary(_on_support, cyclic.invert, u, (problem, moving), (fixed, u, moving))
        return solution._replace(u=cyclic.cheapest_shift(problem, u))
    u = stationary(_on_support, _invert, u, (problem, moving), (fixed, u, moving))
    return solution._replace(u=u)


def minimise(problem: Problem, init: Array | None, limits: Limits) -> Solution:
    """One working-set solve if the likelihood is quadratic, else one per Newton step."""
    if isinstance(problem, CoupledProblem):
        return cyclic.minimise(problem, init, limits)
    if screening.applies(problem):
        u = problem.zeros() if init is None else init
        columns, pull = problem.design.columns(0), screening.pulls(problem, u)
        return screening.minimise(minimise, problem, columns, u, pull, limits)[0]
    penalty, free = _penalty(problem), problem.free

    def minimise_model(model: LeastSquares, u: Array | None, limits: Limits) -> Outcome:
        start = Iterate.start(model, None if u is None else u[free:])
        sizes = _sizes(model, penalty)
        return working_set.minimise(model, penalty, start, limits, sizes)

    def propose(u: Array, point: Expansion, damping: Array) -> Step:
        # Rows with almost no curvature inflate the model's response, but not its rounding.
        model = LeastSquares.around(problem, u, damping, point.reference)
        model = model.updated(magnitude=point.scale)
        outcome = minimise_model(model, u, Limits(limits.tol))
        direction = model.with_intercept(outcome.iterate.coef, free) - u
        moved = jnp.sum((direction[free:] @ model.columns) ** 2)
        moved += model.mass * (direction[0] + model.means @ direction[free:]) ** 2
        norms = jnp.sqrt(jnp.append(model.mass, model.squares)[1 - free :])
        noise = 8 * epsilon(u) * (jnp.abs(u) @ norms + point.scale)
        # A long step is of use even if its model was not solved to the end.
        size, solved = jnp.sqrt(moved), outcome.status == Status.CONVERGED.value
        status = first_status((size > 30 * noise, Status.CONVERGED), otherwise=outcome.status)
        return Step(direction, size, noise, solved, norms, status, None)

    if problem.likelihood.quadratic:
        rows, width = len(problem.t), problem.design.shape[1] - free
        if width <= _NARROW and rows >= 16 * width and rows * width >= _TALL:
            model = LeastSquares.reduced(problem)
        else:
            model = LeastSquares.around(problem, problem.zeros())
        return least_squares_solution(problem, model, minimise_model(model, init, limits))
    start = Solution.start(problem.zeros() if init is None else init)
    return descend(problem, start, limits, propose)[0]


def least_squares_solution(problem: Problem, model: LeastSquares, outcome: Outcome) -> Solution:
    """The solution of a problem with a quadratic likelihood, from that of its `model`."""
    misfit = outcome.iterate.residual @ outcome.iterate.residual
    u = model.with_intercept(outcome.iterate.coef, problem.free)
    loss = problem.least_loss() + misfit / 2
    return Solution(u, outcome.status, outcome.rounds, outcome.optimality, loss, misfit)


def _sizes(model: LeastSquares, penalty: Penalty) -> tuple[int, ...]:
    return block_sizes(model, penalty, growth=3 if model.columns.size > _LARGE else 6)


def _penalty(problem: Problem) -> Penalty:
    assert problem.penalty is not None
    return problem.penalty


def unpinned(problem: Problem, u: Array) -> Array:
    """Which coordinates can move: those off zero, and those that no kink holds there."""

    def can_move(penalty: Penalty, coef: Array, squares: Array) -> Array:
        nudge = next_to_zero(coef)
        loose = penalty.prox(nudge, ratio(1, squares)) > epsilon(u) * nudge
        return (coef != 0) | (loose & (squares > 0))

    coef, squares = problem.table(u), problem.table(column_curvatures(problem, u, 1.0))
    moving = problem.by_output(can_move, coef[problem.free :], squares[problem.free :]).ravel()
    return jnp.pad(moving, (len(u) - len(moving), 0), constant_values=True)


def column_curvatures(problem: Problem, u: Array, damping: float) -> Array:
    """Roughly the loss's curvature along each coordinate but the intercepts."""
    if isinstance(problem, CoupledProblem):
        return problem.squares(u)
    return jnp.pad(LeastSquares.around(problem, u, damping, 1.0).squares, (problem.free, 0))


def off_kink(coef: Array, free: Array) -> Array:
    """`coef`, moved to where the penalty's derivatives are finite."""
    shift = jnp.where(free, jnp.where(coef == 0, next_to_zero(coef), 0), 1)
    return _masked(coef, free) + shift


def _masked(values: Array, keep: Array) -> Array:
    # A product, because `where` would stop the NaN of a failed fit on its way back to lam.
    # XLA turns a product with a converted boolean into a `where`, unless the barrier hides it.
    return values * lax.optimization_barrier(keep.astype(values.dtype))  # type: ignore[no-any-return]


def _on_support(u: Array, args: tuple[Problem, Array]) -> Array:
    """The objective as a smooth function of the coefficients that can move."""
    problem, moving = args
    return problem.loss(_masked(u, moving)) + problem.penalty_value(off_kink(u, moving))


def _invert(state: Any) -> Inverse:
    problem, u, moving = state
    penalty, first = _penalty(problem), problem.free
    free = moving[first:]
    reference = 0 if problem.likelihood.quadratic else problem.expand(u).reference
    model = LeastSquares.around(problem, u, idle_damping(u), reference)
    support = Support.of(free)
    curvature = penalty_derivatives(penalty, off_kink(u[first:], free))[1]
    diagonal = curvature + least_damping(u) * model.squares

    def inverse(r: Array) -> tuple[Array, Array]:
        pull = r[first:] - first * r[0] * model.means

        def solve_support(index: Array, listed: Array, step: Array) -> Array:
            part, _ = Block.of(model, index).solve(listed, diagonal[index], pull[index])
            return step.at[index].set(part)

        sizes = _sizes(model, penalty)
        step = at_size(sizes, support, solve_support, jnp.zeros_like(pull))
        if first:
            step = jnp.append(ratio(r[0], model.mass) - model.means @ step, step)
        return step, jnp.abs(r @ step)

    return inverse
