"""Newton's method for smooth objectives. A quadratic one needs a single step."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxprml.arrays import epsilon, ratio
from jaxprml.solvers import quasi_newton
from jaxprml.solvers.conjugate import Iterative
from jaxprml.solvers.coupled import CoupledProblem
from jaxprml.solvers.curvature import Curvature, factoriser, has_dual, primal_factor
from jaxprml.solvers.descent import Step, descend
from jaxprml.solvers.factor import Factor
from jaxprml.solvers.moments import Moments
from jaxprml.solvers.problem import RUNNING, Expansion, Limits, Problem, Solution
from jaxprml.status import Status, first_status


def minimise(problem: Problem, init: Array | None, limits: Limits) -> tuple[Solution, Any]:
    """The minimiser of least norm, and the factored Hessian there."""
    if problem.is_quadratic and not has_dual(problem):
        return minimise_quadratic(problem, Moments.of(problem), limits)
    if problem.is_quadratic:
        u = problem.zeros()
        factor = factoriser(problem, limits.careful)(u, problem.curvatures(u))
        return refine(problem, u, factor, limits), factor
    return _iterate(problem, init, limits)


def _iterate(problem: Problem, init: Array | None, limits: Limits) -> tuple[Solution, Any]:
    u = problem.zeros() if init is None else problem.summing_to_zero().project(init)
    factor_at = factoriser(problem.for_one_output(), limits.careful)

    def factor(u: Array, stiffness: Any) -> Curvature:
        curvatures = problem.weights * problem.damped_curvatures(u, stiffness)
        return factor_at(problem.first_output(u), curvatures)

    def for_all_outputs(u: Array, one: Curvature) -> Curvature | Iterative:
        return Iterative(problem, u, one) if isinstance(problem, CoupledProblem) else one

    def propose(u: Array, point: Expansion, damping: Array) -> Step:
        one = factor(u, damping * point.reference)
        whole = for_all_outputs(u, one)
        if isinstance(whole, Iterative):
            whole = whole.for_step(point, damping)
        return _step(problem, whole, u, point)._replace(extra=one)

    if quasi_newton.applies(problem, limits, cold=init is None):
        quick, _ = quasi_newton.minimise(problem, u, quasi_newton.Memory.empty(problem), limits)
        if not limits.careful:  # Only a derivative needs the factor, so XLA otherwise drops it.
            return quick, for_all_outputs(quick.u, factor(quick.u, 0))
        u = jnp.where(quick.status == Status.CONVERGED.value, quick.u, u)
    solution, last = descend(problem, Solution.start(u), limits, propose)
    return solution._replace(rank=last.rank), for_all_outputs(solution.u, last)


def minimise_quadratic(
    problem: Problem, moments: Moments, limits: Limits
) -> tuple[Solution, Factor]:
    """Solve the normal equations, and go back to the rows only if rounding could show."""
    curvatures, origin = problem.weights * problem.constant_curvature(), moments.origin
    factor = primal_factor(problem, origin, curvatures, limits.careful, moments.gram)
    v = factor.solve(moments.cross)
    misfit, tol = moments.misfit(v), limits.tolerance(v)
    gradient = moments.gram @ v - moments.cross + jax.grad(problem.penalty_value)(v)
    optimality = jnp.sqrt(ratio(jnp.abs(gradient @ factor.solve(gradient)), moments.total))
    exact = factor.is_within(tol) & moments.resolves(v, misfit, tol)
    # The way back to raw monomials cancels, so it needs every digit that refinement can give.
    exact &= factor.resolved & (optimality <= tol) & (problem.transform is None)
    status = first_status((exact, Status.CONVERGED), otherwise=RUNNING)
    loss = problem.least_loss() + misfit / 2
    start = Solution(origin + v, status, exact.astype(jnp.int32), optimality, loss, misfit)
    return _refine_from(problem, start, factor, limits), factor


def refine(problem: Problem, u: Array, factor: Curvature, limits: Limits) -> Solution:
    """Newton steps from u with one factor, each on a gradient fresh from the rows."""
    return _refine_from(problem, Solution.start(u), factor, limits)


def _refine_from(problem: Problem, start: Solution, factor: Curvature, limits: Limits) -> Solution:
    solution, _ = descend(
        problem, start, limits, lambda u, point, _: _step(problem, factor, u, point)
    )
    return solution._replace(rank=factor.rank)


def _step(problem: Problem, factor: Curvature | Iterative, u: Array, point: Expansion) -> Step:
    gradient = factor.denoise(point.gradient) + jax.grad(problem.penalty_value)(u)
    direction = -factor.solve(gradient)
    size = jnp.sqrt(jnp.abs(gradient @ direction))
    eps, extent = epsilon(u), jnp.abs(u) @ factor.norms
    noise = 4 * eps * (extent + jnp.sqrt(point.misfit) * factor.condition)
    # The gradient too must vanish, in case the factor has dropped a direction that matters.
    motion = jnp.abs(direction) * factor.norms + ratio(jnp.abs(gradient), factor.norms)
    settled = jnp.max(motion) <= eps**0.25 * (extent + point.scale)
    direction -= factor.solve_null(jax.grad(problem.norm)(u))
    status = first_status((~factor.resolved, Status.ILL_CONDITIONED))
    return Step(direction, size, noise, settled, factor.norms, status, None)
