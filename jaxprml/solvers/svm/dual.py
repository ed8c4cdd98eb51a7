"""The dual of a two-class SVM (PRML 7.32 to 7.34), and what follows from a point of it.

With signs y and signed multipliers a = y * alpha, the problem is

    maximise  y·a - a·Ka / 2    subject to  sum(a) = 0  and  0 <= y * a <= cost.

Its gradient r = y - Ka holds, for each row, the intercept that would put it on the margin. A
point is optimal if no row whose a can rise has a larger r than a row whose a can fall.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import epsilon, ratio

type Vector = Float[Array, " N"]
type Mask = Bool[Array, " N"]


class Box(NamedTuple):
    """The bounds on each multiplier. A row whose bounds are both 0 takes no part."""

    lower: Vector
    upper: Vector

    def is_free(self, a: Vector) -> Mask:
        """The rows strictly between their bounds, which lie on the margin."""
        return (self.lower < a) & (a < self.upper)

    def interval(self, a: Vector, r: Vector) -> tuple[Array, Array]:
        """The least and the greatest intercept that the rows allow. They cross until optimal."""
        least = jnp.max(jnp.where(a < self.upper, r, -jnp.inf))
        return least, jnp.min(jnp.where(a > self.lower, r, jnp.inf))

    def violation(self, a: Vector, r: Vector) -> Array:
        """How far the optimality conditions are from holding, in units of the margin."""
        least, greatest = self.interval(a, r)
        return jnp.maximum(least - greatest, 0)

    def intercept(self, a: Vector, r: Vector) -> Array:
        """The mean over the free rows (PRML 7.37), or without any the middle of the interval."""
        ends, free = jnp.stack(self.interval(a, r)), self.is_free(a)
        # A class without rows leaves one end open. The other end then makes it lose.
        return jnp.where(free.any(), masked_mean(r, free), masked_mean(ends, ~jnp.isinf(ends)))

    def only(self, rows: Mask, a: Vector) -> "Box":
        """This box with all other rows held where they are."""
        return Box(jnp.where(rows, self.lower, a), jnp.where(rows, self.upper, a))

    def balanced(self, a: Vector, excess: Array) -> Vector:
        """`a` less the `excess` that rounding left in its sum, from the row with most room."""
        room = jnp.minimum(a - self.lower, self.upper - a)
        roomiest = jnp.argmax(room)
        return a.at[roomiest].add(jnp.where(room[roomiest] > jnp.abs(excess), -excess, 0))


class Point(NamedTuple):
    """Feasible multipliers, and the gradient there."""

    a: Vector
    r: Vector


class Dual(NamedTuple):
    """The problem, apart from its kernel matrix."""

    #: +1 or -1, and 0 for a row of neither class.
    y: Vector
    cost: Vector
    #: A value of the objective that shows a hard margin to be infeasible. Otherwise infinite.
    ceiling: Array

    @classmethod
    def of(cls, y: Vector, weights: Vector, C: Array, sizes: Vector) -> "Dual":
        """The dual with `cost = C * weights`. For a hard margin, as large as `sizes` allow."""
        hard, present = jnp.isinf(C), (weights > 0) & (y != 0)
        largest = lax.stop_gradient(jnp.max(jnp.where(present, sizes, 0)))
        cap = epsilon(y) ** -0.75 / jnp.where(largest > 0, largest, 1)
        cost = jnp.where(hard & present, cap, jnp.where(hard, 0, C) * weights * jnp.abs(y))
        # At an optimum the objective is at least sum(abs(a)) / 2, and so at least any one of them.
        return cls(y, cost, jnp.where(hard, cap / 2, jnp.inf))

    @property
    def box(self) -> Box:
        """The bounds on the signed multipliers."""
        return Box(jnp.where(self.y < 0, -self.cost, 0), jnp.where(self.y > 0, self.cost, 0))

    def squared_norm(self, point: Point) -> Array:
        """|w|², which is a·Ka."""
        return jnp.sum(point.a * (self.y - point.r))

    def objective(self, point: Point) -> Array:
        """The dual objective, a lower bound on the primal one."""
        return jnp.sum(self.y * point.a) - self.squared_norm(point) / 2

    def slack(self, point: Point) -> Vector:
        """How far each row falls short of its margin: the hinge loss."""
        return jnp.maximum(self.y * (point.r - self.box.intercept(*point)), 0)

    def gap(self, point: Point) -> Array:
        """The primal objective less the dual one."""
        slack, half_norm = self.slack(point), self.squared_norm(point) / 2
        paid = half_norm + jnp.sum(self.cost * slack)
        # Where the cost is huge, it is cheaper to stretch w until no slack is left.
        worst = jnp.max(jnp.where(self.cost > 0, slack, 0))
        stretched = jnp.where(worst < 1, half_norm / (1 - worst) ** 2, jnp.inf)
        return jnp.maximum(jnp.minimum(paid, stretched) - self.objective(point), 0)


def masked_mean(values: Array, mask: Array) -> Array:
    """The mean of `values[mask]`, or 0 if there are none."""
    return ratio(jnp.sum(jnp.where(mask, values, 0)), jnp.sum(mask, dtype=values.dtype))


def rounding(a: Vector, magnitude: Vector) -> Array:
    """Roughly the rounding error of Ka, if the kernel is computed in the dtype of `magnitude`."""
    terms = jnp.where(a == 0, 0, a * magnitude.astype(a.dtype))
    return epsilon(magnitude) * jnp.sqrt(jnp.sum(terms**2))
