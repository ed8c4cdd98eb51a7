"""Large smooth problems, where a Hessian costs as much as several passes over the rows.

BFGS updates keep an old Hessian useful, so a step is one pass. A fresh one is measured only when
progress slows, and then in float32, since it sets the speed and not the answer. The method gives
up, with `ILL_CONDITIONED`, wherever Newton's own is needed.
"""

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from jaxprml.arrays import dot, epsilon, map_leaves, most_of_any_lane, ratio, select, when
from jaxprml.devices import mesh_of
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
# The last step may be this many times longer in the first Hessian's norm than in the latest's.
_FADING = 30
# A pass in place must leave its rounding this many times under the default tolerance.
_MARGIN = 16


def applies(problem: Problem, limits: Limits, cold: bool) -> bool:
    """Whether the problem is convex, tall, and large enough to gain.

    Without a penalty, it takes a `cold` start and float64 to show that there is an optimum.
    """
    likelihood, rows, size = problem.likelihood, len(problem.t), len(problem.zeros())
    provable = problem.penalty.quadratic if problem.penalty else cold and problem.t.itemsize > 4
    large = rows * size**2 >= _LARGE and rows > 4 * size and size <= _MAX_SIZE
    convex = likelihood.log_concave and not likelihood.quadratic
    return provable and large and convex and problem.is_plain and limits.max_steps is None


class Memory(NamedTuple):
    """An estimate of the loss's Hessian, and how many passes ago it was measured."""

    hessian: Matrix
    age: Array
    #: `Expansion.scale` at the time.
    scale: Array
    #: The first measurement, which still sees the directions whose curvature has faded since.
    first: Matrix

    @classmethod
    def empty(cls, problem: Problem) -> "Memory":
        """The memory before any measurement."""
        blank = jnp.diag(problem.zeros())
        return cls(blank, jnp.int32(-1), jnp.zeros((), blank.dtype), blank)

    def is_weak(self, problem: Problem, lam: Float[Array, " P"]) -> Array:
        """Whether some penalty is too weak to make up for an error in the Hessian."""
        least = epsilon(lam) ** 0.5 * jnp.diagonal(self.first)
        return jnp.any(problem.penalised(lam - least) <= 0)


class _Point(NamedTuple):
    """The best point so far, and the step to try from it."""

    u: Float[Array, " P"]
    objective: Array
    gradient: Float[Array, " P"]
    step: Float[Array, " P"]
    #: The length of the whole step in the norm of the Hessian.
    size: Array


def _stride(problem: Problem) -> int:
    """A Hessian is measured on one row in this many."""
    stride = len(problem.t) // (_ROWS_PER_COORDINATE * len(problem.zeros()))
    return max(1, stride) if problem.likelihood.outputs else 1


def _measure(problem: Problem, u: Array) -> tuple[Matrix, Array]:
    """The loss's Hessian, and `Expansion.scale`."""
    if isinstance(problem, CoupledProblem):
        return _measure_coupled(problem, u), problem.expand(u).scale
    f = jnp.where(problem.weights > 0, problem.design.times_in_place(u), 0)
    curvatures, point = problem.row_derivatives(f, problem.t)[1], problem.scales_at(u, f)
    # A cold start may be far from any row that curves, as for Huber's loss.
    lack = point.reference / 2 - jnp.average(curvatures, weights=problem.weights)
    curvatures += jnp.where(u.any(), 0, jnp.maximum(lack, 0))
    hessian = problem.design.gram((problem.weights * curvatures).astype(jnp.float32))
    return hessian.astype(u.dtype), point.scale


def _measure_coupled(problem: CoupledProblem, u: Array) -> Matrix:
    rows = slice(None, None, _stride(problem))
    share = ratio(jnp.sum(problem.weights), jnp.sum(problem.weights[rows]))
    design, weights = Design(problem.design.matrix(rows)), share * problem.weights[rows]
    small = problem.updated(design=design, t=problem.t[rows], weights=weights, penalty=None)
    small, rough = map_leaves(lambda a: a.astype(jnp.float32), (small, u))
    hessian = small.hessian(rough, None).astype(u.dtype)
    # Any curvature will do along the shifts that steps leave out.
    unseen = jnp.eye(problem.count, dtype=hessian.dtype) - problem.visible
    typical = jnp.mean(problem.table(jnp.diagonal(hessian)), axis=1)
    stiffness = jnp.where(problem.summing_to_zero().unpenalised, typical, 0)
    return hessian + jnp.kron(jnp.diag(stiffness), unseen)


def _loss_and_gradient(problem: Problem, u: Array, memory: Memory, lam: Array) -> Any:
    """In place, once the Hessian shows that no column lies far from 0 for its spread."""
    design = problem.design
    if design.center is None or mesh_of(design.features):
        return problem.loss_and_gradient(u, in_place=design.center is None)
    squares = (jnp.diagonal(memory.hessian) + lam).reshape(design.shape[1], -1)
    levels = jnp.outer(design.center**2, squares[0])
    near = (memory.age >= 0) & jnp.all(_MARGIN**2 * levels <= squares[1:] / epsilon(u) ** 0.5)
    ways = (functools.partial(problem.loss_and_gradient, in_place=flag) for flag in (False, True))
    return lax.cond(most_of_any_lane(~near), *ways, u)


def minimise(problem: Problem, u: Array, memory: Memory, limits: Limits) -> tuple[Solution, Memory]:
    """The minimiser, from u and whatever `memory` holds of a nearby problem."""
    tol, eps, project = limits.tolerance(u), epsilon(u), problem.summing_to_zero().project
    lam = problem.ridge_strengths()
    # Close to the optimum, the updates know more than a sample of the rows would.
    close, shrink = (3e-3, 2 * _SHRINK) if _stride(problem) > 1 else (math.sqrt(eps), _SHRINK)

    def direction(hessian: Matrix, gradient: Array) -> Array:
        lower = lax.linalg.cholesky((hessian + jnp.diag(lam)).T, symmetrize_input=False)
        return -project(cho_solve((lower, True), project(gradient)))

    def afresh(point: tuple[Array, Array, Memory]) -> tuple[Memory, Array]:
        u, gradient, old = point
        hessian, scale = _measure(problem, u)
        first = jnp.where(old.age < 0, hessian, old.first)
        return Memory(hessian, jnp.int32(1), scale, first), direction(hessian, gradient)

    def has_arrived(u: Array, step: Array, size: Array, memory: Memory) -> Array:
        extent = jnp.abs(u) @ jnp.sqrt(jnp.abs(jnp.diagonal(memory.hessian))) + memory.scale
        goal = tol * memory.scale + 4 * eps * extent
        # On the way to infinity, steps shrink only because the curvature does.
        return (size <= goal) & (step @ dot(memory.first, step) <= (_FADING * goal) ** 2)

    def iterate(state: tuple[_Point, Memory, Array, Array]) -> tuple[_Point, Memory, Array, Array]:
        last, memory, passes, _ = state
        u = last.u + last.step
        loss, gradient = _loss_and_gradient(problem, u, memory, lam)
        objective, gradient = loss + problem.penalty_value(u), gradient + lam * u
        # Near the optimum rounding hides the fall in the objective.
        fell = objective <= last.objective + eps**0.7 * (jnp.abs(loss) + memory.scale**2)
        hessian = _bfgs(memory.hessian + jnp.diag(lam), last.step, gradient - last.gradient)
        memory = memory._replace(hessian=jnp.where(fell, hessian - jnp.diag(lam), memory.hessian))
        step = direction(memory.hessian, gradient)
        size = jnp.sqrt(jnp.abs(gradient @ step))

        far = (size > close * memory.scale) | (memory.age >= _MAX_PASSES // 3)
        slow = (size > shrink * last.size) & far & (memory.age >= _LEAST_PASSES)
        doubtful = has_arrived(u, step, size, memory) & memory.is_weak(problem, lam)
        stale, older = (memory.age < 0) | slow | doubtful, memory._replace(age=memory.age + 1)
        memory, step = when(fell & stale, afresh, (u, gradient, memory), (older, step))
        point = _Point(u, objective, gradient, step, jnp.sqrt(jnp.abs(gradient @ step)))

        status = first_status(
            (fell & has_arrived(u, step, point.size, memory), Status.CONVERGED),
            ((fell & ~jnp.isfinite(point.size)) | (passes >= _MAX_PASSES), Status.ILL_CONDITIONED),
            otherwise=RUNNING,
        )
        return select(fell, point, last._replace(step=last.step / 4)), memory, passes + 1, status

    zeros, unknown = jnp.zeros_like(u), jnp.full((), jnp.inf, u.dtype)
    point = _Point(project(u), unknown, zeros, zeros, unknown)
    start = point, memory, jnp.int32(0), jnp.int32(RUNNING)
    end, memory, passes, status = lax.while_loop(lambda state: state[3] == RUNNING, iterate, start)
    trusted = _is_determined(problem, memory, lam)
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


def _is_determined(problem: Problem, memory: Memory, lam: Array) -> Array:
    """Whether small steps mean that the one optimum is near, and not that the loss is level."""
    factor = factorise(memory.hessian + jnp.diag(lam), lambda frame: frame, careful=False)
    # Rounding gives a float32 Hessian some curvature in every direction, even one with none.
    measured = factor.condition**2 <= 1e-2 / float(jnp.finfo(jnp.float32).eps)
    # A lam of 0 was not known when the method was chosen. Nor were rows too light to show a creep.
    heavy = (problem.weights == 0) | (problem.weights > epsilon(lam) * jnp.sum(problem.weights))
    foreseen = jnp.all(heavy if problem.penalty is None else problem.penalised(lam) > 0)
    return factor.resolved & foreseen & (measured | ~memory.is_weak(problem, lam))


def follow(problem: Problem, lams: Float[Array, " L"]) -> Solution:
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
        solution, memory = minimise(own, guess, memory, limits)
        # Newton's divided differences, which are 0 until there are points enough.
        new_slope = jnp.where(near, (solution.u - u) / (y - last), 0)
        new_bend = jnp.where(near & slope.any(), (new_slope - slope) / (y - before), 0)
        return ((solution.u, new_slope, new_bend), (y, jnp.where(near, last, y)), memory), solution

    zeros, far = problem.zeros(), jnp.full((), jnp.inf, lams.dtype)
    return lax.scan(advance, ((zeros, zeros, zeros), (far, far), Memory.empty(problem)), lams)[1]
