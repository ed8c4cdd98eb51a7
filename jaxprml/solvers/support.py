"""Newton steps on the nonzero coefficients, where a penalty with a kink is smooth.

Compiled shapes are fixed but a support is not, so each step is compiled at a few sizes and
runs at the smallest that holds the support.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float, Int

from jaxprml.arrays import epsilon, ratio, when
from jaxprml.penalties import Penalty
from jaxprml.solvers.least_squares import LeastSquares

_SMALLEST_SIZE = 48
_MAX_STEPS = 30


class Support(NamedTuple):
    """A list of coefficients: the first `count` entries of `index`."""

    index: Int[Array, " M"]
    count: Array

    @classmethod
    def of(cls, member: Array) -> "Support":
        """The coefficients for which `member` is true."""
        index = lax.top_k(member.astype(jnp.float32), len(member))[1]
        return cls(index, jnp.sum(member, dtype=jnp.int32))

    def first(self, size: int) -> tuple[Array, Array]:
        """`size` entries, and which of them are on the list."""
        return self.index[:size], jnp.arange(size, dtype=jnp.int32) < self.count


def block_sizes(model: LeastSquares, penalty: Penalty, growth: float) -> tuple[int, ...]:
    """The sizes at which to compile, each about `growth` times the last."""
    count, rows = model.columns.shape
    room = rows + max(8, rows // 8) if penalty.sparse else 2 * rows
    largest = min(count, room)
    steps = max(0, math.floor(math.log(largest / _SMALLEST_SIZE, growth)))
    sizes = [math.ceil(largest / growth**i) for i in range(steps, -1, -1)]
    return (*sizes, count) if count > largest and not penalty.sparse else tuple(sizes)


def at_size[T](sizes: tuple[int, ...], count: Array, update: Callable[[int, T], T], value: T) -> T:
    """`update(size, value)` at the smallest size that holds `count`, or else at the largest."""
    if len(sizes) == 1:
        return update(sizes[0], value)
    chosen = jnp.sum(count > jnp.array(sizes[:-1], jnp.int32))
    for i, size in enumerate(sizes):
        value = when(chosen == i, functools.partial(update, size), value)
    return value


def penalty_derivatives(penalty: Penalty, coef: Array) -> tuple[Array, Array]:
    """The slope and the curvature of each coefficient's penalty."""
    return jax.jvp(jax.grad(penalty.value), (coef,), (jnp.ones_like(coef),))


def solve_block(
    model: LeastSquares, index: Array, member: Array, diagonal: Array, r: Array
) -> tuple[Array, Array]:
    """(Gram matrix of the members + diag(diagonal))⁻¹ r, and its least relative pivot."""
    r, squares = jnp.where(member, r, 0), model.squares[index]
    if len(index) > 2 * len(model.response):
        # Woodbury's identity. It divides by the diagonal, which must therefore not vanish.
        columns = model.columns[index]
        softness = jnp.where(member, 1 / jnp.maximum(diagonal, epsilon(r) ** 0.5 * squares), 0)
        kernel = (columns.T * softness[None]) @ columns
        lower = lax.linalg.cholesky(kernel + jnp.eye(len(kernel), dtype=r.dtype))
        step = softness * (r - columns @ cho_solve((lower, True), (softness * r) @ columns))
        return step, jnp.min(jnp.where(member, diagonal / (diagonal + squares), 1))
    if model.gram is None:
        gram = model.columns[index] @ model.columns[index].T
    else:
        gram = model.gram[index][:, index]
    hessian = jnp.where(member[:, None] & member[None], gram, 0)
    hessian += jnp.diag(jnp.where(member, diagonal, 1))
    lower = lax.linalg.cholesky(hessian, symmetrize_input=False)
    pivots = jnp.where(member, jnp.diagonal(lower) ** 2 / (squares + jnp.abs(diagonal)), 1)
    return cho_solve((lower, True), r), jnp.min(pivots)


def least_damping(like: Array) -> float:
    """A share of the diagonal that lets Cholesky factor a singular support, and costs no digits."""
    return 8 * epsilon(like)


class _Polish(NamedTuple):
    coef: Float[Array, " M"]
    residual: Float[Array, " N"]
    pivot: Array
    damping: Array
    error: Array
    steps: Any
    again: Any


def polish(
    model: LeastSquares,
    penalty: Penalty,
    sizes: tuple[int, ...],
    support: Support,
    coef: Array,
    residual: Array,
    goal: Array,
) -> tuple[Array, Array, Array]:
    """Minimise over the support, dropping coefficients that reach 0.

    Returns the coefficients, the residual, and the least pivot of the last Hessian.
    """
    floor = least_damping(coef)

    def step(size: int, state: _Polish) -> _Polish:
        index, listed = support.first(size)
        w, local = jnp.where(listed, state.coef[index], 0), penalty.at(index)
        member, columns, squares = w != 0, model.columns[index], model.squares[index]
        slope, curvature = penalty_derivatives(local, jnp.where(member, w, 1))
        curvature += state.damping * squares
        pull = columns @ state.residual - slope
        direction, pivot = solve_block(model, index, member, curvature, pull)

        trials = _trial_points(w, direction)
        moves = (trials - w[None]) @ columns
        before = local.each(w)
        changes = jnp.sum(moves * (moves / 2 - state.residual[None]), axis=1)
        changes += jnp.sum(jax.vmap(local.each)(trials) - before[None], axis=1)
        # The first trial, Newton's own, wins unless another is better by more than rounding.
        blur = floor * (jnp.sum(before) + model.magnitude * jnp.sqrt(direction**2 @ squares))
        changes = jnp.where(jnp.isnan(changes), jnp.inf, changes.at[0].add(-blur))
        best = jnp.argmin(changes)
        improved = changes[best] <= 0
        new = jnp.where(improved, trials[best], w)

        # The gradient that a full step leaves: from damping, and from the penalty's bending.
        left = penalty_derivatives(local, jnp.where(new != 0, new, 1))[0] - slope
        left = jnp.where(member, left - curvature * direction, 0)
        error = jnp.sqrt(jnp.sum(ratio(left**2, squares + jnp.abs(curvature))) / pivot)
        full = jnp.all(new == w + direction)
        unfinished = ~full | ((error > goal) & (error < state.error))
        singular = jnp.isnan(pivot + jnp.sum(direction))
        # Starting from the response again keeps rounding from building up along a path.
        afresh = model.response - new @ columns
        moved = jnp.where(improved, state.residual - moves[best], state.residual)
        return _Polish(
            state.coef.at[jnp.where(listed, index, len(state.coef))].set(new, mode="drop"),
            jnp.where(support.count <= size, afresh, moved),
            jnp.where(singular, 0, pivot - 2 * state.damping),
            jnp.where(singular, 30 * state.damping, jnp.maximum(state.damping / 30, floor)),
            jnp.where(full, error, jnp.inf),
            state.steps + 1,
            (singular | (improved & unfinished)) & (state.steps < _MAX_STEPS),
        )

    zero = jnp.zeros((), coef.dtype)
    state = _Polish(coef, residual, zero + 1, zero + floor, zero + jnp.inf, 0, support.count > 0)
    chosen = jnp.sum(support.count > jnp.array(sizes[:-1], jnp.int32))
    for i, size in enumerate(sizes):
        state = lax.while_loop(
            lambda state, i=i: state.again & (chosen == i), functools.partial(step, size), state
        )
    return state.coef, state.residual, state.pivot


def _trial_points(w: Array, direction: Array) -> Float[Array, "5 S"]:
    """Steps along `direction`. All but the second stop coefficients at 0."""
    reach = jnp.where(w * direction < 0, -w / direction, jnp.inf)
    lengths = jnp.array([1, 1, 1, 1 / 4, 1 / 16], w.dtype).at[2].min(jnp.min(reach))[:, None]
    stops = (lengths >= reach[None]) & (jnp.arange(5) != 1)[:, None]
    return jnp.where(stops, 0, w[None] + lengths * direction[None])
