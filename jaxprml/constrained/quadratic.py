"""The step that minimises a convex quadratic model within the linearised constraints."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import dot, epsilon, ratio, take
from jaxprml.constrained.kkt import Candidate
from jaxprml.constrained.program import Program

_PIVOTS_PER_VARIABLE = 10
_MAX_REFINEMENTS = 16


def step(program: Program, now: Candidate, factor: Float[Array, "n n"]) -> tuple[Array, Array]:
    """The move and the new multipliers. `factor` is the Cholesky factor of nearly the Hessian."""
    x, values, slopes = now.point
    gradient, jacobian = slopes[0], slopes[1:]
    # In coordinates where the Hessian is the identity, the step is a projection.
    whiten = solve_triangular(factor, jnp.eye(len(x), dtype=x.dtype), lower=True)
    walls = jacobian @ whiten.T
    shrink = ratio(1, jnp.linalg.norm(walls, axis=1))
    walls *= shrink[:, None]
    across, held = _project(-dot(whiten, gradient), walls, shrink * values[1:], program.is_equality)

    def refine(state: Any) -> Any:
        """Solve the KKT equations of the constraints held, with the true Hessian."""
        move, multipliers, last, count, _ = state
        force = -dot(whiten, gradient + dot(now.hessian, move) + dot(multipliers, jacobian))
        gap = -shrink * (values[1:] + dot(jacobian, move))
        push = dot(gap - dot(walls, force), across)
        change, size = dot(force + push, whiten), jnp.linalg.norm(force + push)
        # Along a nearly flat direction, the margin in `factor` leaves much of the error each time.
        again = jnp.any(jnp.abs(change) > 4 * epsilon(x) * (jnp.abs(x) + jnp.abs(move)))
        again &= (size < 0.99 * last) & (count < _MAX_REFINEMENTS)
        return move + change, multipliers - shrink * dot(across, push), size, count + 1, again

    infinite = jnp.asarray(jnp.inf, x.dtype)
    start = jnp.zeros_like(x), jnp.where(held, now.multipliers, 0), infinite, 1, True
    move, multipliers, *_ = lax.while_loop(lambda state: state[-1], refine, start)
    return move, program.clip(multipliers)


class _Projection(NamedTuple):
    point: Float[Array, " n"]
    multipliers: Float[Array, " m"]
    #: The transposed pseudo-inverse of the walls that are held, with zeros for the rest.
    across: Float[Array, "m n"]
    held: Bool[Array, " m"]
    #: Walls that those held already decide.
    idle: Bool[Array, " m"]
    #: The wall that is being added, or -1 if none is violated.
    entering: Array
    pivots: Array


def _project(
    target: Float[Array, " n"], walls: Float[Array, "m n"], offsets: Array, is_equality: Array
) -> tuple[Float[Array, "m n"], Bool[Array, " m"]]:
    """`across` and `held` at the point nearest `target` with offsets + walls @ point <= 0.

    This is Goldfarb and Idnani's dual method. Each pivot moves towards the most violated wall,
    until that is met or the multiplier of another falls to 0, and costs one rank-one update.
    """
    eps, place = epsilon(target), jnp.arange(len(walls), dtype=jnp.int32)
    rounding = 4 * eps * dot(jnp.abs(walls), jnp.abs(target))

    def most_violated(point: Array, settled: Array) -> Array:
        excess = jnp.where(is_equality, jnp.inf, offsets + dot(walls, point) - rounding)
        excess = jnp.where(settled, 0, excess)
        worst = lax.argmax(excess, 0, jnp.int32)
        return jnp.where(take(excess, worst) > 0, worst, -1)

    def pivot(state: _Projection) -> _Projection:
        point, multipliers, across, held, idle, entering, pivots = state
        wall, here = take(walls, entering), place == entering
        shares = dot(across, wall)
        free = wall - dot(shares, walls)
        size = dot(free, free)
        to_meet = (take(offsets, entering) + dot(wall, point)) / size
        to_meet = jnp.where(size > eps**1.2, to_meet, jnp.inf)
        to_drop = jnp.where(held & ~is_equality & (shares > 0), multipliers / shares, jnp.inf)
        leaving = lax.argmin(to_drop, 0, jnp.int32)
        length = jnp.minimum(to_meet, take(to_drop, leaving))
        adds, drops = (length == to_meet) & (length < jnp.inf), length < to_meet
        length = jnp.where(adds | drops, length, 0)

        row = jnp.where(adds, free, take(across, leaving))
        column = jnp.where(adds, shares - here, jnp.where(drops, dot(across, row), 0))
        held = jnp.where(drops, held & (place != leaving), held | (here & adds))
        idle |= here & ~adds & ~drops
        across -= ratio(column, dot(row, row))[:, None] * row[None]
        point -= length * free
        return _Projection(
            point,
            multipliers - length * (shares - here),
            jnp.where(held[:, None], across, 0),
            held,
            idle,
            jnp.where(drops, entering, most_violated(point, held | idle)),
            pivots + 1,
        )

    def unfinished(state: _Projection) -> Array:
        return (state.entering >= 0) & (state.pivots < _PIVOTS_PER_VARIABLE * len(target))

    none = jnp.zeros_like(is_equality)
    start = _Projection(
        *(target, jnp.zeros_like(offsets), jnp.zeros_like(walls), none, none),
        entering=most_violated(target, none),
        pivots=jnp.int32(0),
    )
    end = lax.while_loop(unfinished, pivot, start)
    return end.across, end.held
