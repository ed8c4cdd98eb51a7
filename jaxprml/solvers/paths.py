"""Solutions for many values of `lam` at once. They carry no derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import MEMORY_BUDGET, map_in_chunks, map_in_turn, select
from jaxprml.likelihoods import Gaussian
from jaxprml.solvers import homotopy, kinked, newton, quasi_newton, screening, working_set
from jaxprml.solvers.curvature import DualFactor, RowSpan, has_dual, primal_factor
from jaxprml.solvers.design import Design
from jaxprml.solvers.lanes import in_chunks
from jaxprml.solvers.least_squares import LeastSquares
from jaxprml.solvers.moments import Moments, Parts
from jaxprml.solvers.problem import Limits, Problem, Solution
from jaxprml.solvers.support import block_sizes
from jaxprml.solvers.working_set import Iterate
from jaxprml.status import Status, first_status

_GROWTH = 2


def solve_paths(
    problem: Problem,
    lams: Float[Array, " L"],
    weights: Float[Array, "k N"],
    parts: Parts | None,
    careful: bool,
) -> Solution:
    """A solution for each row of `weights` and each of `lams`, which fall.

    If row i of `weights` leaves out the i-th of `parts`, as (rows, weights), they share one pass.
    A last row beyond those leaves out nothing.
    """
    rows, columns = problem.design.shape
    penalty, limits = problem.penalty, Limits(careful=careful)
    quadratic = problem.likelihood.quadratic and penalty is not None
    follow = homotopy.applies(problem) and not careful
    from_moments = homotopy.fits_whole(problem) if follow else quadratic and rows > 2 * columns
    large = quasi_newton.applies(problem, limits, cold=False) and not careful

    def solve(split: tuple[Array, Moments | None]) -> Solution:
        own, moments = problem.updated(weights=split[0]), split[1]
        if own.offset is not None:
            own = own.updated(offset=own.likelihood.infinite_intercept(own.t, own.weights))
        if large:
            return quasi_newton.follow(own, lams)
        if follow:
            return homotopy.follow(own, lams, moments)
        if from_moments:
            return _compressed_path(own, moments or Moments.of(own), lams, limits)
        return in_chunks(_path, own, lams, limits)

    if large:  # The folds then share each pass over the rows.
        return map_in_chunks(solve, (weights, None), 40 * len(problem.zeros()) ** 2 + 2**22)
    shared = None
    if parts and from_moments and 2 * len(weights) * columns**2 * lams.itemsize <= MEMORY_BUDGET:
        shared = Moments.without_each(problem, parts, len(weights))
    return map_in_turn(solve, (weights, shared))


def _compressed_path(problem: Problem, moments: Moments, lams: Array, limits: Limits) -> Solution:
    """The loss is its minimum plus |root @ (u - best)|²/2: so a square problem can stand in."""
    best, factor = newton.minimise_quadratic(problem.updated(penalty=None), moments, limits)
    t = factor.root @ best.u
    square = problem.updated(
        design=Design(factor.root), t=t, weights=jnp.ones_like(t), likelihood=Gaussian()
    )
    path = in_chunks(_path, square, lams, limits)
    status = first_status(
        (best.status != Status.CONVERGED.value, best.status), otherwise=path.status
    )
    loss, misfit = best.loss + path.misfit / 2, best.misfit + path.misfit
    return path._replace(status=status, loss=loss, misfit=misfit)


def _path(problem: Problem, lams: Array, limits: Limits) -> Solution:
    penalty = problem.penalty
    if penalty is None:  # There is no coefficient to penalise.
        return jax.vmap(lambda _: newton.minimise(problem, None, limits)[0])(lams)

    def at(lam: Array) -> Problem:
        return problem.updated(penalty=penalty.updated(lam=lam))

    if problem.is_quadratic:
        return _ridge_path(at, lams, limits)
    unimodal = penalty.convex & (problem.likelihood.quadratic or problem.likelihood.log_concave)

    if penalty.has_kink and problem.likelihood.quadratic:
        model = LeastSquares.around(problem, problem.zeros())
        if len(model.columns) <= len(model.response):
            model = model.updated(gram=model.columns @ model.columns.T)
        cold: Any = Iterate.start(model)
        sizes = block_sizes(model, penalty, _GROWTH)

        def solve(start: Any, lam: Array) -> tuple[Any, Solution]:
            outcome = working_set.minimise(model, penalty.updated(lam=lam), start, limits, sizes)
            return outcome.iterate, kinked.least_squares_solution(problem, model, outcome)

    elif screening.applies(problem):
        cold = problem.zeros(), screening.pulls(problem, problem.zeros())
        columns = problem.design.columns(0)

        def solve(start: Any, lam: Array) -> tuple[Any, Solution]:
            u, pull = start
            solution, pull = screening.minimise(kinked.minimise, at(lam), columns, u, pull, limits)
            return (solution.u, pull), solution

    else:
        cold = problem.zeros()

        def solve(start: Any, lam: Array) -> tuple[Any, Solution]:
            if penalty.has_kink:
                solution = kinked.minimise(at(lam), start, limits)
            else:
                solution, _ = newton.minimise(at(lam), start, limits)
            return solution.u, solution

    def advance(start: Any, lam: Array) -> tuple[Any, Solution]:
        # With several local minima, a warm start would make each answer depend on the grid.
        end, solution = solve(start, lam)
        return select(unimodal & (solution.status == Status.CONVERGED.value), end, cold), solution

    return lax.scan(advance, cold, lams)[1]


def _ridge_path(at: Callable[[Array], Problem], lams: Array, limits: Limits) -> Solution:
    """One eigendecomposition turns the factor at the least `lam` into the factor at any other."""
    least = lams[-1]
    problem = at(least)
    zeros, curvatures = problem.zeros(), problem.weights * problem.constant_curvature()
    base: Any
    if has_dual(problem):
        base = RowSpan.of(problem, limits.careful).factor(curvatures, limits.careful)
        inner, seen = base.inner, base.span.projection @ base.inner.whitener
    else:
        base = primal_factor(problem, zeros, curvatures, limits.careful)
        inner, seen = base, problem.penalised(base.whitener)
    stiffness, axes = jnp.linalg.eigh(seen.T @ seen)
    whitener = inner.whitener @ axes

    def solve(lam: Array) -> Solution:
        shrink = 1 / (1 + (lam - least) * jnp.maximum(stiffness, 0))
        factor: Any = inner.updated(whitener=whitener, shrink=shrink)
        if isinstance(base, DualFactor):
            factor = base.updated(inner=factor, span=base.span.updated(strength=lam))
        return newton.refine(at(lam), zeros, factor, limits)

    return map_in_chunks(solve, lams, 16 * sum(problem.design.shape) * lams.dtype.itemsize)
