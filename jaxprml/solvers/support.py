"""Newton steps on the nonzero coefficients, where a penalty with a kink is smooth.

Compiled shapes are fixed but a support is not, so each step is compiled at a few sizes and
runs at the smallest that holds the support.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float, Int

from jaxprml.arrays import dot, epsilon, ratio, take, when
from jaxprml.penalties import Penalty
from jaxprml.solvers.least_squares import LeastSquares

_SMALLEST_SIZE = 48
_MAX_STEPS = 30


class Support(NamedTuple):
    """A list of coefficients: the first `size` entries of `members`."""

    members: Int[Array, " M"]
    size: Array

    @classmethod
    def of(cls, member: Array) -> "Support":
        """The coefficients for which `member` is true."""
        index = lax.top_k(member.astype(jnp.float32), len(member))[1]
        return cls(index, jnp.sum(member, dtype=jnp.int32))


def block_sizes(model: LeastSquares, penalty: Penalty, growth: float) -> tuple[int, ...]:
    """The sizes at which to compile, each about `growth` times the last."""
    count, rows = model.columns.shape
    room = rows + max(8, rows // 8) if penalty.piecewise_linear else 2 * rows
    largest = min(count, room)
    steps = max(0, math.floor(math.log(largest / _SMALLEST_SIZE, growth)))
    sizes = [math.ceil(largest / growth**i) for i in range(steps, -1, -1)]
    return (*sizes, count) if count > largest and not penalty.piecewise_linear else tuple(sizes)


def at_size[T](
    sizes: tuple[int, ...], support: Support, update: Callable[[Array, Array, T], T], value: T
) -> T:
    """`update(index, listed, value)` at the smallest size that holds the support.

    A larger support gets the largest size, and so only its first members are updated.
    """
    for least, size in itertools.pairwise((0, *sizes)):
        fits = (support.size > least) & ((support.size <= size) | (size == sizes[-1]))
        listed = jnp.arange(size, dtype=jnp.int32) < support.size
        value = when(
            fits, lambda args: update(*args), (support.members[:size], listed, value), value
        )
    return value


def penalty_derivatives(penalty: Penalty, coef: Array) -> tuple[Array, Array]:
    """The slope and the curvature of each coefficient's penalty."""
    return jax.jvp(jax.grad(penalty.value), (coef,), (jnp.ones_like(coef),))


class Block(NamedTuple):
    """A few columns of a model, gathered once for several solves."""

    columns: Float[Array, "S N"]
    squares: Float[Array, " S"]
    #: `None` if there are so many columns that solving in the dual is cheaper.
    gram: Float[Array, "S S"] | None

    @classmethod
    def of(cls, model: LeastSquares, index: Array) -> "Block":
        """The block of the coefficients `index`."""
        columns, gram = take(model.columns, index), None
        if model.gram is not None:
            gram = take(take(model.gram, index).T, index)
        elif len(index) <= 2 * len(model.response):
            gram = columns @ columns.T
        return cls(columns, take(model.squares, index), gram)

    def solve(self, member: Array, diagonal: Array, r: Array) -> tuple[Array, Array]:
        """(Gram matrix of the members + diag(diagonal))⁻¹ r, and its least relative curvature."""
        (columns, squares, gram), r = self, jnp.where(member, r, 0)
        if gram is None:
            # Woodbury's identity. It divides by the diagonal, which must therefore not vanish.
            softness = jnp.where(member, 1 / jnp.maximum(diagonal, epsilon(r) ** 0.5 * squares), 0)
            kernel = (columns.T * softness[None]) @ columns
            lower = lax.linalg.cholesky(kernel + jnp.eye(len(kernel), dtype=r.dtype))
            step = softness * (r - columns @ cho_solve((lower, True), (softness * r) @ columns))
            return step, jnp.min(jnp.where(member, diagonal / (diagonal + squares), 1))
        hessian = jnp.where(member[:, None] & member[None], gram, 0)
        hessian += jnp.eye(len(r), dtype=r.dtype) * jnp.where(member, diagonal, 1)[None]
        # The transpose is the same matrix, in the order that LAPACK reads.
        lower = lax.linalg.cholesky(hessian.T, symmetrize_input=False)
        pivots = jnp.where(member, jnp.diagonal(lower) ** 2 / (squares + jnp.abs(diagonal)), 1)
        # Pivots can miss a dependence among many columns, which a step of inverse iteration finds.
        norms = jnp.where(member, jnp.sqrt(squares + jnp.abs(diagonal)), 0)
        probe = jnp.cos(jnp.arange(len(r), dtype=r.dtype) ** 2)
        step, image = cho_solve((lower, True), jnp.stack([r, norms * probe], axis=1)).T
        bend = jnp.sum(dot(image, columns) ** 2) + jnp.where(member, diagonal, 0) @ image**2
        least = jnp.where(member.any(), ratio(bend, norms**2 @ image**2), 1)
        return step, jnp.minimum(jnp.min(pivots), least)


def least_damping(like: Array) -> float:
    """A share of the diagonal that lets Cholesky factor a singular support, and costs no digits."""
    return 8 * epsilon(like)


def rounding(magnitude: Array, extent: Array) -> Array:
    """The error in a residual, if the lengths of the terms taken from it add up to `extent`."""
    return 2 * epsilon(extent) * (magnitude + extent)


class Polished(NamedTuple):
    """Coefficients, their residual, and the least pivot of the last Hessian."""

    coef: Array
    residual: Float[Array, " N"]
    pivot: Array


def polish(
    model: LeastSquares,
    penalty: Penalty,
    sizes: tuple[int, ...],
    support: Support,
    point: Polished,
    goal: Array,
) -> Polished:
    """Minimise over the support, dropping coefficients that reach 0."""

    def on_block(index: Array, listed: Array, point: Polished) -> Polished:
        block, start = Block.of(model, index), jnp.where(listed, take(point.coef, index), 0)
        end = _newton(block, penalty.at(index), point._replace(coef=start), model.magnitude, goal)
        # Starting from the response again keeps rounding from building up along a path. But it
        # blurs the pulls of a weak penalty, so Newton's residual stays while it is as true.
        afresh = model.response - dot(end.coef, block.columns)
        noise = rounding(model.magnitude, jnp.abs(end.coef) @ jnp.sqrt(block.squares))
        drifted = (support.size <= len(index)) & ~(jnp.linalg.norm(afresh - end.residual) <= noise)
        residual = jnp.where(drifted, afresh, end.residual)
        coef = point.coef.at[jnp.where(listed, index, len(point.coef))].set(end.coef, mode="drop")
        return Polished(coef, residual, end.pivot)

    return at_size(sizes, support, on_block, point)


def _newton(
    block: Block, penalty: Penalty, start: Polished, magnitude: Array, goal: Array
) -> Polished:
    columns, squares, _ = block
    floor = least_damping(squares)

    def step(state: Any) -> Any:
        (w, residual, _), damping, last_error, steps, _ = state
        member = w != 0
        slope, undamped = penalty_derivatives(penalty, jnp.where(member, w, 1))
        curvature = undamped + damping * squares
        descent = dot(columns, residual) - slope
        direction, pivot = block.solve(member, curvature, descent)

        # Even the least damping makes a crawl of a valley, unless a trial goes to its bottom.
        bend = jnp.sum(dot(direction, columns) ** 2) + undamped @ direction**2
        trials = trial_points(w, direction, jnp.maximum(ratio(descent @ direction, bend), 1))
        # The residual takes all of a step, even the part that is below a coefficient's last digit.
        moves = jnp.where(trials == (w + direction)[None], direction[None], trials - w[None])
        moves = moves @ columns
        before = penalty.each(w)
        # The first trial, Newton's own, wins unless another is better by more than rounding.
        blur = floor * (before + magnitude * jnp.abs(direction) * jnp.sqrt(squares))
        before = before[None] + jnp.where(jnp.arange(len(trials))[:, None] == 0, blur[None], 0)
        changes = jnp.sum(moves * (moves / 2 - residual[None]), axis=1)
        changes += jnp.sum(jax.vmap(penalty.each)(trials) - before, axis=1)
        best = jnp.argmin(jnp.where(jnp.isnan(changes), jnp.inf, changes))
        improved = changes[best] <= 0
        new = jnp.where(improved, trials[best], w)
        residual = jnp.where(improved, residual - moves[best], residual)

        # The gradient that a full step leaves: from damping, and from the penalty's bending.
        left = penalty_derivatives(penalty, jnp.where(new != 0, new, 1))[0] - slope
        left = ratio(
            jnp.where(member, left - curvature * direction, 0) ** 2, squares + jnp.abs(curvature)
        )
        error = jnp.sum(jnp.where(new == w + direction, left, jnp.inf)) / pivot
        unfinished = (error == jnp.inf) | ((error > goal**2) & (error < last_error))
        # Damping adds many times itself to a pivot, but only once to the curvature along a step.
        length = (squares + jnp.abs(curvature)) @ direction**2
        along = jnp.where(length > 0, ratio(descent @ direction, length), 1)
        pivot = jnp.minimum(pivot, along) - 2 * damping
        pivot = jnp.where(improved & (steps < _MAX_STEPS), pivot, 0)  # Or it vouches for nothing.
        # A step fails if the Hessian is singular, or if the penalty steepens far beyond it.
        damping = jnp.where(improved, jnp.maximum(damping / 30, floor), 30 * damping)
        again = (~improved | unfinished) & (steps < _MAX_STEPS)
        return (
            Polished(new, residual, pivot),
            damping,
            jnp.where(improved, error, jnp.inf),
            steps + 1,
            again,
        )

    zero = jnp.zeros_like(goal)
    return lax.while_loop(
        lambda state: state[-1], step, (start, zero + floor, zero + jnp.inf, 0, True)
    )[0]


def trial_points(w: Array, direction: Array, longest: Any = 1) -> Float[Array, "5 S"]:
    """Steps along `direction`. All but the second stop coefficients at 0."""
    reach = jnp.where(w * direction < 0, -w / direction, jnp.inf)
    to_first_zero = jnp.minimum(jnp.min(reach), longest)
    lengths = jnp.array([1, 1, to_first_zero, 1 / 4, 1 / 16], w.dtype)[:, None]
    stops = (lengths >= reach[None]) & (jnp.arange(5) != 1)[:, None]
    return jnp.where(stops, 0, w[None] + lengths * direction[None])
