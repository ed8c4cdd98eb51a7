"""Large ridge-penalised problems, where a Hessian costs as much as several passes over the rows.

BFGS updates keep an old Hessian useful, so a step is one pass. A fresh one is measured only when
progress slows, and then in float32, since it sets the speed and not the answer. The method gives
up, with `ILL_CONDITIONED`, wherever Newton's own is needed.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon, map_leaves, ratio, select, when
from jaxprml.penalties import Scaled
from jaxprml.solvers.coupled import CoupledProblem
from jaxprml.solvers.design import Design
from jaxprml.solvers.factor import Matrix, factorise
from jaxprml.solvers.problem import RUNNING, Limits, Problem, Solution
from jaxprml.status import Status, first_status

# Below this many operations for a Hessian, Newton's method is as fast and compiles sooner.
_LARGE = 2 * 10**6
_MAX_SIZE, _MAX_PASSES = 1024, 80
# A Hessian is kept for this many passes, and then for as long as each step shrinks this much.
_LEAST_PASSES, _SHRINK = 3, 0.2
# Coupled outputs have so large a Hessian that it is measured on this many rows for each entry of u.
_ROWS_PER_COORDINATE = 12


def applies(problem: Problem, limits: Limits) -> bool:
    """Whether the problem is strictly convex, tall, and large enough to gain."""
    likelihood, rows, size = problem.likelihood, len(problem.t), len(problem.zeros())
    ridge = problem.penalty is not None and problem.penalty.quadratic and problem.is_plain
    large = rows * size**2 >= _LARGE and rows > 4 * size and size <= _MAX_SIZE
    return (
        ridge
        and large
        and likelihood.log_concave
        and not likelihood.quadratic
        and limits.max_steps is None
    )


class Memory(NamedTuple):
    """An estimate of the loss's Hessian, and how many passes ago it was measured."""

    hessian: Matrix
    age: Array
    #: `Expansion.scale` at the time.
    scale: Array

    @classmethod
    def empty(cls, problem: Problem) -> "Memory":
        """The memory before any measurement."""
        return cls(jnp.diag(problem.zeros()), jnp.int32(-1), jnp.zeros((), problem.t.dtype))


class _Point(NamedTuple):
    """The best point so far, and the step to try from it."""

    u: Float[Array, " P"]
    objective: Array
    gradient: Float[Array, " P"]
    step: Float[Array, " P"]
    #: The length of the whole step in the norm of the Hessian.
    size: Array


def rough_copy(problem: Problem) -> Design:
    """The rows that Hessians are measured on."""
    return Design(problem.design.matrix(_sample(problem)).astype(jnp.float32))


def _sample(problem: Problem) -> slice:
    stride = len(problem.t) // (_ROWS_PER_COORDINATE * len(problem.zeros()))
    return slice(None, None, max(1, stride) if problem.likelihood.outputs else 1)


def _measure(problem: Problem, rough: Design, u: Array) -> Matrix:
    rows = _sample(problem)
    share = ratio(jnp.sum(problem.weights), jnp.sum(problem.weights[rows]))
    weights = share * problem.weights[rows]
    small = problem.updated(design=rough, t=problem.t[rows], weights=weights, penalty=None)
    small, u = map_leaves(lambda a: a.astype(jnp.float32), (small, u))
    hessian = small.hessian(u, None).astype(problem.t.dtype)
    if not isinstance(problem, CoupledProblem):
        return hessian
    # Any curvature will do along the shifts that steps leave out.
    unseen = jnp.eye(problem.count, dtype=hessian.dtype) - problem.visible
    typical = jnp.mean(problem.table(jnp.diagonal(hessian)), axis=1)
    stiffness = jnp.where(_sums_to_zero(problem).unpenalised, typical, 0)
    return hessian + jnp.kron(jnp.diag(stiffness), unseen)


def _sums_to_zero[P: Problem](problem: P) -> P:
    """A problem whose `project` covers every row of u that is known to sum to zero.

    A ridge that is the same for all outputs keeps them all so, but its pull could be lost in the
    rounding of the Hessian.
    """
    alike = isinstance(problem.penalty, Scaled) and jnp.ndim(problem.penalty.lam) < 2
    return problem.updated(penalty=None) if alike else problem


def minimise(
    problem: Problem, u: Array, memory: Memory, rough: Design, limits: Limits
) -> tuple[Solution, Memory]:
    """The minimiser, from u and whatever `memory` holds of a nearby problem."""
    tol, eps, project = limits.tolerance(u), epsilon(u), _sums_to_zero(problem).project
    lam = jax.grad(problem.penalty_value)(jnp.ones_like(u))
    # Close to the optimum, the updates know more than a sample of the rows would.
    sampled = len(rough.features) < len(problem.t)
    close, shrink = (3e-3, 2 * _SHRINK) if sampled else (math.sqrt(eps), _SHRINK)

    def direction(hessian: Matrix, gradient: Array) -> Array:
        lower = lax.linalg.cholesky((hessian + jnp.diag(lam)).T, symmetrize_input=False)
        return -project(cho_solve((lower, True), project(gradient)))

    def afresh(point: tuple[Array, Array]) -> tuple[Memory, Array]:
        hessian, scale = _measure(problem, rough, point[0]), problem.expand(point[0]).scale
        return Memory(hessian, jnp.int32(1), scale), direction(hessian, point[1])

    def iterate(state: tuple[_Point, Memory, Array, Array]) -> tuple[_Point, Memory, Array, Array]:
        last, memory, passes, _ = state
        u = last.u + last.step
        loss, gradient = problem.loss_and_gradient(u)
        objective, gradient = loss + problem.penalty_value(u), gradient + lam * u
        # Near the optimum rounding hides the fall in the objective.
        fell = objective <= last.objective + eps**0.7 * (jnp.abs(loss) + memory.scale**2)
        hessian = _bfgs(memory.hessian + jnp.diag(lam), last.step, gradient - last.gradient)
        memory = memory._replace(hessian=jnp.where(fell, hessian - jnp.diag(lam), memory.hessian))
        step = direction(memory.hessian, gradient)
        size = jnp.sqrt(jnp.abs(gradient @ step))

        far = (size > close * memory.scale) | (memory.age >= _MAX_PASSES // 3)
        slow = (size > shrink * last.size) & far & (memory.age >= _LEAST_PASSES)
        older = memory._replace(age=memory.age + 1)
        memory, step = when(fell & ((memory.age < 0) | slow), afresh, (u, gradient), (older, step))
        point = _Point(u, objective, gradient, step, jnp.sqrt(jnp.abs(gradient @ step)))

        extent = jnp.abs(u) @ jnp.sqrt(jnp.abs(jnp.diagonal(memory.hessian))) + memory.scale
        status = first_status(
            (fell & (point.size <= tol * memory.scale + 4 * eps * extent), Status.CONVERGED),
            ((fell & ~jnp.isfinite(point.size)) | (passes >= _MAX_PASSES), Status.ILL_CONDITIONED),
            otherwise=RUNNING,
        )
        return select(fell, point, last._replace(step=last.step / 4)), memory, passes + 1, status

    zeros, unknown = jnp.zeros_like(u), jnp.full((), jnp.inf, u.dtype)
    start = (
        _Point(project(u), unknown, zeros, zeros, unknown),
        memory,
        jnp.int32(0),
        jnp.int32(RUNNING),
    )
    end, memory, passes, status = lax.while_loop(lambda state: state[3] == RUNNING, iterate, start)
    # Without a penalty on every coefficient, there may be no optimum for the steps to shrink to.
    trusted = jnp.all(problem.penalised(lam) > 0)
    trusted &= _is_well_conditioned(memory.hessian + jnp.diag(lam))
    u = end.u + end.step
    solution = Solution(
        u=u,
        status=first_status((trusted, status), otherwise=Status.ILL_CONDITIONED),
        steps=passes,
        optimality=ratio(end.size, memory.scale),
        loss=end.objective - problem.penalty_value(u),
        misfit=problem.expand(u).misfit,
        rank=jnp.int32(problem.design.shape[1]),
    )
    return solution, memory


def _bfgs(hessian: Matrix, step: Array, change: Array) -> Matrix:
    """The nearest matrix that maps `step` to `change`, if the objective curved upwards."""
    image, bend = hessian @ step, step @ change
    update = ratio(jnp.outer(change, change), bend) - ratio(jnp.outer(image, image), step @ image)
    return hessian + jnp.where(bend > 0, update, 0)


def _is_well_conditioned(hessian: Matrix) -> Array:
    return factorise(hessian, lambda frame: frame, careful=False).resolved


def follow(problem: Problem, lams: Float[Array, " L"], rough: Design) -> Solution:
    """The solution at each of `lams`, each from the parabola through the last three."""
    assert problem.penalty is not None
    # The objective is then exact to rounding, and the last step, which costs nothing, adds a digit.
    penalty, limits = (
        problem.penalty,
        Limits(tol=epsilon(lams) ** 0.55 if lams.itemsize > 4 else None),
    )

    def advance(state: Any, lam: Array) -> tuple[Any, Solution]:
        (u, slope, bend), (last, before), memory = state
        y = jnp.log(lam)
        near = (last - y <= 1) & (last - y > 0)
        guess = u + jnp.where(near, (y - last) * (slope + (y - before) * bend), 0)
        own = problem.updated(penalty=penalty.updated(lam=lam))
        solution, memory = minimise(own, guess, memory, rough, limits)
        # Newton's divided differences, which are 0 until there are points enough.
        new_slope = jnp.where(near, (solution.u - u) / (y - last), 0)
        new_bend = jnp.where(near & slope.any(), (new_slope - slope) / (y - before), 0)
        return ((solution.u, new_slope, new_bend), (y, jnp.where(near, last, y)), memory), solution

    zeros, far = problem.zeros(), jnp.full((), jnp.inf, lams.dtype)
    return lax.scan(advance, ((zeros, zeros, zeros), (far, far), Memory.empty(problem)), lams)[1]
