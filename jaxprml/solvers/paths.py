"""Solutions for many values of `lam` at once. They carry no derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import map_in_chunks, select
from jaxprml.likelihoods import Gaussian, Likelihood
from jaxprml.solvers import kinked, newton, working_set
from jaxprml.solvers.curvature import DualFactor, factoriser, primal_factor
from jaxprml.solvers.design import Design
from jaxprml.solvers.least_squares import LeastSquares
from jaxprml.solvers.problem import Limits, Problem, Solution
from jaxprml.solvers.support import block_sizes
from jaxprml.solvers.working_set import Iterate
from jaxprml.status import Status, first_status

_GROWTH = 2


def can_compress(design: Design, likelihood: Likelihood) -> bool:
    """Whether a square problem can stand in for the rows, and is much smaller."""
    rows, columns = design.shape
    return likelihood.quadratic and rows > 2 * columns


def fold_grams(design: Design, rows: Array, weights: Array) -> Float[Array, "k P P"]:
    """The Gram matrix without each part of the rows in turn, for the cost of one."""
    parts = lax.map(lambda part: design.gram(part[1], rows=part[0]), (rows, weights))
    # Adding up the others, where subtracting one from the total could cancel.
    return jnp.tensordot(1 - jnp.eye(len(parts), dtype=parts.dtype), parts, 1)


def solve_path(problem: Problem, lams: Float[Array, " L"], gram: Any = None) -> Solution:
    """A solution for each of `lams`, which fall. `gram` is the weighted Gram matrix, if known."""
    if not can_compress(problem.design, problem.likelihood):
        return _path(problem, lams, compressed=False)
    # The loss is its minimum plus |root @ (u - best)|²/2, so the rows are needed only once.
    plain, curvature = problem.updated(penalty=None), problem.constant_curvature()
    gram = None if gram is None else curvature * gram
    factor = primal_factor(plain, plain.zeros(), problem.weights * curvature, gram)
    best, _ = newton.minimise(plain, plain.zeros(), Limits(), factor)
    t = factor.root @ best.u
    square = problem.updated(
        design=Design(factor.root), t=t, weights=jnp.ones_like(t), likelihood=Gaussian()
    )
    path = _path(square, lams, compressed=True)
    status = first_status((best.status != Status.CONVERGED, best.status), otherwise=path.status)
    loss, misfit = best.loss + path.misfit / 2, best.misfit + path.misfit
    return path._replace(status=status, loss=loss, misfit=misfit)


def _path(problem: Problem, lams: Array, compressed: bool) -> Solution:
    penalty = problem.penalty
    if penalty is None:  # There is no coefficient to penalise.
        return jax.vmap(lambda _: newton.minimise(problem, problem.zeros(), Limits())[0])(lams)

    def at(lam: Array) -> Problem:
        return problem.updated(penalty=penalty.updated(lam=lam))

    if problem.is_quadratic:
        return _ridge_path(at, lams)
    unimodal = penalty.convex & (problem.likelihood.quadratic or problem.likelihood.log_concave)

    if penalty.has_kink and problem.likelihood.quadratic:
        model = LeastSquares.around(problem, problem.zeros())
        if compressed:
            model = model.updated(gram=model.columns @ model.columns.T)
        cold: Any = Iterate.start(model)
        sizes = block_sizes(model, penalty, _GROWTH)

        def solve(start: Any, lam: Array) -> tuple[Any, Solution]:
            outcome = working_set.minimise(model, penalty.updated(lam=lam), start, Limits(), sizes)
            return outcome.iterate, kinked.least_squares_solution(problem, model, outcome)

    else:
        cold = problem.zeros()

        def solve(start: Any, lam: Array) -> tuple[Any, Solution]:
            if penalty.has_kink:
                solution = kinked.minimise(at(lam), start, Limits())
            else:
                solution, _ = newton.minimise(at(lam), start, Limits())
            return solution.u, solution

    def advance(start: Any, lam: Array) -> tuple[Any, Solution]:
        # With several local minima, a warm start would make each answer depend on the grid.
        end, solution = solve(start, lam)
        return select(unimodal & (solution.status == Status.CONVERGED), end, cold), solution

    return lax.scan(advance, cold, lams)[1]


def _ridge_path(at: Callable[[Array], Problem], lams: Array) -> Solution:
    """One eigendecomposition turns the factor at the least `lam` into the factor at any other."""
    least = lams[-1]
    problem, unit = at(least), at(jnp.ones_like(least))
    zeros = problem.zeros()
    base = factoriser(problem)(zeros, problem.weights * problem.constant_curvature())
    if isinstance(base, DualFactor):
        inner, seen = base.inner, base.span.projection @ base.inner.whitener
    else:
        inner, seen = base, unit.penalised(base.whitener)
    stiffness, axes = jnp.linalg.eigh(seen.T @ seen)
    whitener = inner.whitener @ axes

    def solve(lam: Array) -> Solution:
        shrink = 1 / (1 + (lam - least) * jnp.maximum(stiffness, 0))
        factor: Any = inner.updated(whitener=whitener, shrink=shrink)
        if isinstance(base, DualFactor):
            factor = base.updated(inner=factor, span=base.span.updated(strength=lam))
        return newton.minimise(at(lam), zeros, Limits(), factor)[0]

    return map_in_chunks(solve, lams, 16 * sum(problem.design.shape) * lams.dtype.itemsize)  # type: ignore[no-any-return]
