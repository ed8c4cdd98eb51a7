"""How far coefficients are from minimising |residual|²/2 plus a penalty with a kink."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.arrays import ratio
from jaxprml.penalties import Penalty


def next_to_zero(like: Array) -> Array:
    """Positive numbers that are 0 for every purpose, but off the kink and safe to square."""
    return jnp.full_like(like, jnp.finfo(like.dtype).tiny ** 0.5)


def kink_slopes(penalty: Penalty, like: Float[Array, " M"]) -> Float[Array, " M"]:
    """The slope of each coefficient's penalty as it leaves 0."""
    return jax.grad(penalty.value)(next_to_zero(like))  # type: ignore[no-any-return]


def duality_gap(penalty: Penalty, coef: Array, pull: Array, squared_error: Array) -> Array:
    """The relative gap, or NaN if the penalty has none. `pull` is minus the loss's gradient.

    The dual point is the residual, or the residual scaled until no pull exceeds its kink.
    """
    value, kink, work = penalty.value(coef), kink_slopes(penalty, coef), pull @ coef
    shrink = jnp.min(jnp.where(jnp.abs(pull) > kink, kink / jnp.abs(pull), 1))
    gap = (1 - shrink) ** 2 * squared_error / 2 - shrink * work
    if not penalty.piecewise_linear:
        gap = jnp.minimum(gap, jnp.sum(penalty.conjugate(pull)) - work)
    return ratio(jnp.maximum(value + gap, 0), squared_error / 2 + value)
