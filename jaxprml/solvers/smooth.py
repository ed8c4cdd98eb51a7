"""Smooth problems: Newton's solution, and the stationarity that differentiates it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxprml.arrays import ratio
from jaxprml.solvers import newton
from jaxprml.solvers.curvature import Curvature
from jaxprml.solvers.implicit import Inverse, stationary
from jaxprml.solvers.lanes import in_chunks
from jaxprml.solvers.problem import Limits, Problem, Solution


def solve(problem: Problem, init: Array | None, limits: Limits) -> Solution:
    """The minimiser of least norm, differentiable in everything that `problem` holds."""
    fixed, init = lax.stop_gradient((problem, init))
    solution, factor = in_chunks(newton.minimise, fixed, init, limits)
    # A singular problem minimises the norm subject to a zero gradient. Its derivatives must
    # follow the null space as it turns, so the point that is stationary is (u, multipliers).
    pull = jax.grad(fixed.norm)(solution.u)
    multipliers = -factor.solve(pull)
    weight = _norm_weight(fixed, factor)
    point = jnp.stack([solution.u, weight * multipliers])
    point = stationary(_lagrangian, _invert, point, (problem, weight), (fixed, factor, weight))
    return solution._replace(u=point[0])


def _norm_weight(problem: Problem, factor: Curvature) -> Array:
    """Gives the multipliers the units of u. It is 0 if nothing is null, and then they drop out."""
    probe = jnp.cos(jnp.arange(len(factor.norms), dtype=factor.norms.dtype) ** 2)
    pull = jax.grad(problem.norm)(probe)
    singular = jnp.any(factor.solve_null(pull) != 0)
    return jnp.where(singular, ratio(pull @ probe, pull @ factor.solve(pull)), 0)


def _lagrangian(point: Array, args: tuple[Problem, Array]) -> Array:
    (u, multipliers), (problem, weight) = point, args
    _, slope = jax.jvp(lambda u: problem.loss(u) + problem.penalty_value(u), (u,), (multipliers,))
    return weight * problem.norm(u) + slope  # type: ignore[no-any-return]


def _invert(state: Any) -> Inverse:
    problem, factor, weight = state

    def inverse(r: Array) -> tuple[Array, Array]:
        """Solve [[weight S, H], [H, 0]] x = r, where S is the Hessian of the norm."""
        in_range, in_null = factor.solve(r[1]), ratio(factor.solve_null(r[0]), weight)
        rest = r[0] - weight * jax.grad(problem.norm)(in_range)
        multipliers = factor.solve(rest)
        size = jnp.abs(r[1] @ in_range) + jnp.abs(r[0] @ in_null) + jnp.abs(rest @ multipliers)
        return jnp.stack([in_range + in_null, multipliers]), size

    return inverse
