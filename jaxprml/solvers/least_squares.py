"""The local model of a problem with a kink: plain least squares, without its intercept."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon, ratio
from jaxprml.pytree import Record
from jaxprml.solvers.problem import Problem


class LeastSquares(Record):
    """The loss |response - coef @ columns|² / 2, with a free intercept at its best value."""

    columns: Float[Array, "M N"]
    response: Float[Array, " N"]
    #: The curvature along each coefficient.
    squares: Float[Array, " M"]
    #: The size of the response, which tolerances are relative to.
    magnitude: Array
    #: The best intercept is level - means @ coef, and `mass` is the curvature along it.
    level: Array
    means: Float[Array, " M"]
    mass: Array
    #: columns @ columnsᵀ, where many solves will share it.
    gram: Float[Array, "M M"] | None = None

    @classmethod
    def around(cls, problem: Problem, u: Array, damping: Any = 0, reference: Any = 0) -> Any:
        """The second-order model of the problem's loss at u. A quadratic loss is its own."""
        matrix, weights = problem.design.matrix(), problem.weights
        if problem.likelihood.quadratic:
            f, curvature = jnp.zeros_like(weights), problem.constant_curvature()
            slope = problem.row_derivatives(f, problem.t)[0]
        else:
            f = jnp.where(weights > 0, matrix @ u, 0)
            slope, curvature = problem.damped_derivatives(f, problem.t, damping, reference)
        weights = weights * curvature
        target = f - ratio(slope, curvature)

        constant = matrix[:, 0] if problem.free else jnp.zeros_like(weights)
        features, mass = matrix[:, problem.free :], weights @ constant**2
        share = ratio(weights * constant, mass)
        level, means, root = share @ target, share @ features, jnp.sqrt(weights)
        columns = (features.T - jnp.outer(means, constant)) * root[None]
        response = (target - level * constant) * root

        # What centring leaves of a constant column is rounding, which must get no coefficient.
        squares = jnp.sum(columns**2, axis=1)
        levels = problem.design.levels(weights)[problem.free :] + jnp.abs(means) * jnp.sqrt(mass)
        squares = jnp.where(squares > (8 * epsilon(squares) * levels) ** 2, squares, 0)
        return cls(columns, response, squares, jnp.linalg.norm(response), level, means, mass)

    def with_intercept(self, coef: Float[Array, " M"], free: int) -> Float[Array, " P"]:
        """The problem's coordinates u for these coefficients."""
        return jnp.append(self.level - self.means @ coef, coef) if free else coef
