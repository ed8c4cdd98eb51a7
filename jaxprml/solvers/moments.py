"""All that a quadratic likelihood needs from its rows, gathered in one pass."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxprml.arrays import epsilon
from jaxprml.solvers.problem import Problem
from jaxprml.solvers.reduced import Sums

#: A partition of the rows: the rows of each part, and their weights.
type Parts = tuple[Int[Array, "k n"], Float[Array, "k n"]]


class Moments(NamedTuple):
    """loss(origin + v) = least_loss + (total - 2 cross @ v + v @ gram @ v) / 2.

    `origin` fits a free intercept alone, so that an offset in t cannot cancel in `total`.
    """

    gram: Float[Array, "P P"]
    cross: Float[Array, " P"]
    total: Array
    origin: Float[Array, " P"]

    @classmethod
    def of(cls, problem: Problem) -> "Moments":
        """The moments of all rows."""
        origin, residual = centred_targets(problem)
        gram, cross, total = _sums(problem, residual, problem.weights, None)
        return cls(gram, cross, total, origin)

    @classmethod
    def without_each(cls, problem: Problem, parts: Parts, count: int) -> "Moments":
        """`count` moments from one pass: without each of the k parts in turn, then with all."""
        origin, residual = centred_targets(problem)
        sums = lax.map(lambda part: _sums(problem, residual[part[0]], part[1], part[0]), parts)
        # Adding up the others, because subtracting one part from the whole could cancel.
        others = 1 - jnp.eye(count, len(parts[0]), dtype=origin.dtype)
        gram, cross, total = (jnp.tensordot(others, part, 1) for part in sums)
        return cls(gram, cross, total, jnp.broadcast_to(origin, (count, len(origin))))

    def misfit(self, v: Float[Array, " P"]) -> Array:
        """Twice the loss at origin + v, above the least."""
        return jnp.maximum(Sums(self.gram, self.cross, self.total).squares(v), 0)

    def resolves(self, v: Float[Array, " P"], misfit: Array, tol: Array | float) -> Array:
        """Whether `misfit` at origin + v has kept a relative accuracy of `tol`."""
        terms = self.total + v**2 @ jnp.diagonal(self.gram)
        return epsilon(v) * terms <= tol * misfit  # type: ignore[no-any-return]


def centred_targets(problem: Problem) -> tuple[Array, Array]:
    """The fit of a free intercept alone, and what it leaves of the targets."""
    targets, origin = problem.best_outputs(), problem.zeros()
    if not problem.free:
        return origin, targets
    constant = problem.design.first_column()
    level = (problem.weights * constant) @ targets / (problem.weights @ constant**2)
    return origin.at[0].set(level), targets - level * constant


def _sums(problem: Problem, residual: Array, weights: Array, rows: Any) -> tuple[Array, ...]:
    weights = weights * problem.constant_curvature()
    gram, cross = problem.design.gram_and_cross(weights, residual, rows=rows)
    return gram, cross, weights @ residual**2
