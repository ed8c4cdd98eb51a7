"""Methods that factor the kernel matrix: for the blocks on which SMO crawls, and a linear kernel.

SMO needs steps in proportion to the condition of the kernel matrix and to C. Once it has found the
free rows, one Cholesky factor finishes. Mehrotra's interior-point method needs about 20,
whatever the start.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Float

from jaxprml.arrays import dot, epsilon, map_leaves, select, when
from jaxprml.solvers.design import Design
from jaxprml.solvers.svm.dual import Box, Mask, Vector, masked_mean, rounding

_MAX_STEPS, _MAX_PIVOTS = 60, 8
# The share of the way to the boundary that a step may go.
_REACH = 0.995


class Whole(NamedTuple):
    """A kernel matrix K, entry by entry."""

    matrix: Float[Array, "q q"]

    def diagonal(self) -> Vector:
        """K[n, n]."""
        return jnp.abs(jnp.diagonal(self.matrix))

    def times(self, d: Vector) -> Vector:
        """Kd."""
        return dot(self.matrix, d)

    def solver(self, barrier: Vector, moves: Mask) -> Callable[[Vector], Vector]:
        """The inverse of K + diag(barrier) on the rows that move."""
        hessian = jnp.where(moves[:, None] & moves[None], self.matrix, 0)
        factor = cho_factor(hessian + jnp.diag(jnp.where(moves, barrier, 1)), lower=True)
        return lambda v: cho_solve(factor, jnp.where(moves, v, 0))


class Thin(NamedTuple):
    """K = x xᵀ for few columns, with the methods of `Whole`. Woodbury's identity inverts it."""

    x: Float[Array, "q D"]

    def diagonal(self) -> Vector:
        return jnp.sum(self.x**2, axis=1)

    def times(self, d: Vector) -> Vector:
        return dot(self.x, dot(d, self.x))

    def solver(self, barrier: Vector, moves: Mask) -> Callable[[Vector], Vector]:
        x, softness = self.x, jnp.where(moves, 1 / barrier, 0)
        inner = Design(x).gram(softness) + jnp.eye(x.shape[1], dtype=x.dtype)
        factor = cho_factor(inner, lower=True)
        return lambda v: softness * (v - dot(x, cho_solve(factor, dot(softness * v, x))))


class _Iterate(NamedTuple):
    """A move strictly inside the box, as its distances from the lower and the upper bounds."""

    room: Float[Array, "2 q"]
    #: The multipliers of those bounds.
    price: Float[Array, "2 q"]
    intercept: Array


#: An iterate, the best move so far with its violation, and the number of steps.
type _State = tuple[_Iterate, tuple[Vector, Array], Array]


def rescue(
    matrix: Whole, r: Vector, box: Box, start: tuple[Vector, Array], tol: Array
) -> tuple[Vector, Array]:
    """The best move found for a `Block` that SMO left at `start`, and the violation it leaves."""
    near = _pivoted(matrix, r, box, start, tol)
    short = _is_short(matrix, near, tol)
    far = when(short, lambda matrix: interior_point(matrix, r, box, tol), matrix, near)
    return select(far[1] < near[1], far, near)


def interior_point(matrix: Whole | Thin, r: Vector, box: Box, tol: Array) -> tuple[Vector, Array]:
    """The best move found from the middle of the box, and its violation: infinite if none was."""
    width, diagonal = box.upper - box.lower, matrix.diagonal()
    moves = width > 0
    width = jnp.where(moves, width, 1)

    def move_at(room: Array) -> Vector:
        # The nearer bound has the more digits.
        d = jnp.where(room[0] < room[1], box.lower + room[0], box.upper - room[1])
        return jnp.where(moves, d, 0)

    def snapped(now: _Iterate) -> tuple[Vector, Array]:
        """The move with each variable on the bound that holds it, if one does."""
        held = now.room * (diagonal + 1 / width)[None] < now.price
        d = move_at(jnp.where(held & (now.room <= now.room[::-1]), 0, now.room))
        return _judged(matrix, r, box, d)

    def step(state: _State) -> _State:
        now, best, count = state
        now = _predict_and_correct(matrix, r, moves, move_at(now.room), now)
        found = snapped(now)
        return now, select(found[1] < best[1], found, best), count + 1

    def unfinished(state: _State) -> Array:
        now, best, count = state
        return _is_short(matrix, best, tol) & (count < _MAX_STEPS) & jnp.isfinite(now.intercept)

    room = jnp.stack([width, width]) / 2
    pull = jnp.max(jnp.where(moves, jnp.abs(r - matrix.times(move_at(room))), 0))
    start = _Iterate(room, jnp.full_like(room, pull + 1), jnp.zeros_like(pull))
    nothing = jnp.zeros_like(r), jnp.full_like(pull, jnp.inf)
    return lax.while_loop(unfinished, step, (start, nothing, jnp.int32(0)))[1]


def _pivoted(
    matrix: Whole, r: Vector, box: Box, start: tuple[Vector, Array], tol: Array
) -> tuple[Vector, Array]:
    """The best move found from one whose free rows are nearly right, and its violation.

    Each step puts the free rows on the margin, holds those that leave the box, and frees those
    that pull inwards. That can cycle, so the steps are few and the best is kept.
    """

    def step(state: Any) -> Any:
        d, free, best, count = state
        solve = matrix.solver(_ridge(matrix, d), free)
        along_sum = solve(jnp.ones_like(d))
        change, intercept = _summing_to_zero(solve(r - matrix.times(d)), along_sum, d)
        wanted = d + change
        pull, d = r - matrix.times(wanted) - intercept, jnp.clip(wanted, *box)
        inwards = jnp.where(pull > 0, d < box.upper, d > box.lower)
        found = _judged(matrix, r, box, d)
        free = jnp.where(free, d == wanted, inwards)
        return d, free, select(found[1] < best[1], found, best), count + 1

    def unfinished(state: Any) -> Array:
        _, free, best, count = state
        return _is_short(matrix, best, tol) & (count < _MAX_PIVOTS) & free.any()  # type: ignore[no-any-return]

    first = start[0], box.is_free(start[0]), start, jnp.int32(0)
    return lax.while_loop(unfinished, step, first)[2]


def _judged(matrix: Whole | Thin, r: Vector, box: Box, d: Vector) -> tuple[Vector, Array]:
    """A move in the box, made to sum to 0, and its violation: infinite if it cannot be."""
    d, noise = box.balanced(d, jnp.sum(d)), 4 * epsilon(d) * jnp.sum(jnp.abs(d))
    # A variable that rounding left just off its bound would count as free, and fix the intercept.
    bound = jnp.where(d - box.lower < box.upper - d, *box)
    d = jnp.where(jnp.abs(d - bound) <= noise / 2, bound, d)
    feasible = jnp.abs(jnp.sum(d)) <= noise
    return d, jnp.where(feasible, box.violation(d, r - matrix.times(d)), jnp.inf)


def _is_short(matrix: Whole | Thin, found: tuple[Vector, Array], tol: Array) -> Array:
    """Whether a move leaves more of a violation than `tol` or rounding explains."""
    return found[1] > jnp.maximum(tol, 4 * rounding(found[0], matrix.diagonal()))


def _ridge(matrix: Whole | Thin, like: Vector) -> Vector:
    """What rounding may have taken from the diagonal of a singular matrix."""
    return 32 * epsilon(like) * matrix.diagonal()


def _summing_to_zero(change: Vector, along_sum: Vector, d: Vector) -> tuple[Vector, Array]:
    """`change` less the multiple of `along_sum` that makes d + change sum to 0, and that."""
    shift = (jnp.sum(change) + jnp.sum(d)) / jnp.sum(along_sum)
    return change - shift * along_sum, shift


def _predict_and_correct(
    matrix: Whole | Thin, r: Vector, moves: Array, d: Vector, now: _Iterate
) -> _Iterate:
    """One Newton step towards the optimality conditions, with `room * price` kept positive."""
    room, price, _ = now
    sides = jnp.asarray([[1], [-1]], d.dtype)
    barrier = jnp.sum(price / room, axis=0) + _ridge(matrix, d)
    solve, gradient = matrix.solver(barrier, moves), r - matrix.times(d) - now.intercept
    along_sum = solve(jnp.ones_like(d))

    def direction(products: Array) -> _Iterate:
        """Towards the point where `room * price` equals `products`."""
        push = gradient + jnp.sum(sides * products / room, axis=0)
        change, shift = _summing_to_zero(solve(push), along_sum, d)
        change = sides * change[None]
        repricing = (products - price * change) / room - price
        return _Iterate(change, jnp.where(moves[None], repricing, 0), shift)

    def advance(change: _Iterate, reach: float) -> _Iterate:
        fastest = jnp.maximum(jnp.max(-change.room / room), jnp.max(-change.price / price))
        size = reach / jnp.maximum(fastest, reach)
        return map_leaves(lambda value, by: value + size * by, now, change)

    def mean_product(point: _Iterate) -> Array:
        return masked_mean(jnp.mean(point.room * point.price, axis=0), moves)

    guess, current = direction(jnp.zeros_like(room)), mean_product(now)
    goal = current * (mean_product(advance(guess, 1)) / current) ** 3
    return advance(direction(goal - guess.room * guess.price), _REACH)
