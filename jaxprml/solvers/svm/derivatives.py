"""Derivatives of a solution of the dual, by the implicit rule on its free multipliers.

Near a solution, rows on a bound move with the bound, and the free rows maximise the objective
subject only to sum(a) = 0. That is an unconstrained problem in a vector u whose mean is ignored.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_factor, cho_solve
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon, ratio
from jaxprml.kernels import Kernel
from jaxprml.solvers import implicit
from jaxprml.solvers.svm.dual import Dual, Mask, Point, Vector, masked_mean
from jaxprml.solvers.svm.expansion import kernel_times
from jaxprml.solvers.svm.gram import Gram
from jaxprml.solvers.svm.lanes import lane_by_lane

# This many free rows are factored. Conjugate gradients see to any more.
_FACTORED = 1024


class _Face(NamedTuple):
    """The problem with every row that is not free held on its bound."""

    kernel: Kernel
    x: Float[Array, "N D"]
    y: Vector
    held: Vector
    free: Mask
    support: Mask

    def multipliers(self, u: Vector) -> Vector:
        share = ratio(jnp.sum(self.held), jnp.sum(self.free, dtype=u.dtype))
        return self.held + _centred(u, self.free) - jnp.where(self.free, share, 0)


def attach(gram: Gram, dual: Dual, solution: Point) -> Point:
    """`solution`, with derivatives in the kernel, the rows and the costs.

    The gradient r has them on the rows where it matters: those that have slack or set the
    intercept.
    """
    fixed = lax.stop_gradient(dual)
    (a, r), free = solution, fixed.box.is_free(solution.a)
    # A row of weight 0 that has slack is on its upper bound, as soon as its weight grows.
    at_cost = ~free & ((a != 0) | ((fixed.cost == 0) & (fixed.slack(solution) > 0)))
    held = jnp.where(at_cost, dual.y * dual.cost, 0)
    face = _Face(gram.kernel, gram.x, dual.y, held, free, free | at_cost)
    u = implicit.stationary(_objective, _invert, jnp.where(free, a, 0), face, (gram, free))

    moving = face.multipliers(u)
    least, greatest = fixed.box.interval(a, r)
    rows = face.support | (r == least) | (r == greatest)
    gradient = -kernel_times(gram.kernel, gram.x, moving, rows, face.support)
    return Point(_with_slope(a, moving), _with_slope(r, gradient))


def _with_slope(value: Array, formula: Array) -> Array:
    """Exactly `value`, so that rows stay on their bounds, with the derivatives of `formula`."""
    return value + (formula - lax.stop_gradient(formula))


def _objective(u: Vector, face: _Face) -> Array:
    """Minus the dual objective, less the terms that hold no free row."""
    own = face.multipliers(u) - face.held
    pull = kernel_times(face.kernel, face.x, face.held + own / 2, face.free, face.support)
    return jnp.sum(own * (pull - face.y))


def _centred(v: Vector, mask: Mask) -> Vector:
    return jnp.where(mask, v - masked_mean(v, mask), 0)


def _invert(state: tuple[Gram, Mask]) -> implicit.Inverse:
    """Roughly the inverse of the Hessian, which is K on the free rows, centred.

    Repeated rows and linear kernels make it singular. Refinement removes the ridge's bias, and
    finds the change of least norm.
    """
    gram, free = state
    count = jnp.sum(free, dtype=gram.x.dtype)
    scale = masked_mean(gram.magnitude, free)
    scale = jnp.where(scale > 0, scale, 1)
    ridge = 16 * epsilon(scale) * jnp.sqrt(count + 1) * scale

    rows = jnp.argsort(~free)[:_FACTORED]
    inside = free[rows]
    centre = jax.vmap(_centred, (0, None), 1)
    matrix = centre(centre(gram.block(rows), inside), inside)
    # Centring leaves the constant vector without curvature. Any will do, since none is asked for.
    ones = inside.astype(scale.dtype)
    matrix += jnp.outer(ones, ones) * ratio(scale, jnp.sum(ones))
    factor, _ = cho_factor(matrix + jnp.diag(jnp.where(inside, ridge, scale)), lower=True)
    return lambda b: lane_by_lane(_solve, gram, free, rows, factor, scale, ridge, b)


def _solve(
    gram: Gram, free: Mask, rows: Array, factor: Array, scale: Array, ridge: Array, b: Vector
) -> tuple[Vector, Array]:
    def precondition(v: Vector) -> Vector:
        return _centred((v / scale).at[rows].set(cho_solve((factor, True), v[rows])), free)

    def multiply(v: Vector) -> Vector:
        return _centred(gram.times(v, free), free) + ridge * v

    b = _centred(b, free)
    if len(b) <= _FACTORED:
        return precondition(b), b @ b
    return cg(multiply, b, tol=1e-3, maxiter=2000, M=precondition)[0], b @ b
