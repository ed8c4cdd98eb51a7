"""The local model of a problem with a kink: plain least squares, without its intercept."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import dot, epsilon, ratio, square_root
from jaxprml.pytree import Record
from jaxprml.solvers.moments import centred_targets
from jaxprml.solvers.problem import Problem
from jaxprml.solvers.reduced import Reduced, ReducedDesign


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
    #: The square root of each row's weighted curvature.
    roots: Float[Array, " N"]
    #: columns @ columnsᵀ, where many solves will share it.
    gram: Float[Array, "M M"] | None = None

    @classmethod
    def around(cls, problem: Problem, u: Array, damping: Any = 0, reference: Any = 0) -> Any:
        """The second-order model of the problem's loss at u. A quadratic loss is its own."""
        return cls.of(problem, *problem.working_response(u, damping, reference))

    @classmethod
    def of(cls, problem: Problem, target: Array, curvatures: Array) -> "LeastSquares":
        """The model with each row's best output at `target`, and these curvatures about it."""
        design, weights = problem.design, problem.weights * curvatures
        constant = design.first_column() if problem.free else jnp.zeros_like(weights)
        mass, root = weights @ constant**2, square_root(weights)
        share = ratio(weights * constant, mass)
        level = share @ target
        means = design.sum_rows(lambda block, share: dot(share, block), share)[problem.free :]
        columns = (design.columns(problem.free) - jnp.outer(means, constant)) * root[None]
        columns = lax.optimization_barrier(columns)  # Or XLA transposes anew for each use.
        response = (target - level * constant) * root

        # What centring leaves of a constant column is rounding, which must get no coefficient.
        squares = jnp.sum(columns**2, axis=1)
        levels = problem.design.levels(weights)[problem.free :] + jnp.abs(means) * jnp.sqrt(mass)
        squares = jnp.where(squares > (8 * epsilon(squares) * levels) ** 2, squares, 0)
        return cls(columns, response, squares, jnp.linalg.norm(response), level, means, mass, root)

    @classmethod
    def reduced(cls, problem: Problem) -> "LeastSquares":
        """The loss of a quadratic likelihood, on as few rows as have the same one."""
        weights = problem.weights * problem.constant_curvature()
        origin, targets = centred_targets(problem)
        rows = Reduced.of(problem.design, targets[:, None], weights)
        ones = jnp.ones_like(rows.t[:, 0])
        design = ReducedDesign(rows.design, centring=problem.design.levels(weights / len(ones)))
        model = cls.of(problem.updated(design=design, weights=ones), rows.t[:, 0], ones)
        return model.updated(level=model.level + origin[0])

    def with_intercept(self, coef: Float[Array, " M"], free: int) -> Float[Array, " P"]:
        """The problem's coordinates u for these coefficients."""
        return jnp.append(self.level - self.means @ coef, coef) if free else coef
