"""The Lq penalty for any q > 0. Since q may be traced, nothing here branches on it in Python."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon
from jaxprml.penalties.base import Scaled
from jaxprml.pytree import POSITIVE, parameter


class Lq(Scaled):
    """lam/2 * sum(|w|^q), PRML 3.29. `lam` has the shapes that `Ridge` takes.

    For q <= 1 some coefficients are exactly 0. For q < 1 the objective has many local minima,
    and a fit is the coordinate-wise minimum reached from zero, or from `init`.

    >>> print(jp.penalties.Lq(2.0, q=0.5).value(jnp.array([9.0, -4.0])))
    5.0
    """

    #: `jp.tune` keeps it above 1, where the fit is a smooth function of it.
    q: Any = parameter(POSITIVE._replace(lower=1))

    separable = True

    def value(self, coef: Float[Array, "M *K"]) -> Float[Array, ""]:
        return jnp.sum(self.lam_for(coef.shape) / 2 * _power(coef, self.q))

    def prox(self, z: Float[Array, "M *K"], step: Any) -> Float[Array, "M *K"]:
        q, weight = self.q, jnp.broadcast_to(step * self.lam_for(z.shape) / 2, z.shape)
        trivial = (z == 0) | (weight == 0)
        # With w = share * z, a stationary point has share + pull * share^(q-1) = 1.
        log_pull = jnp.log(jnp.where(trivial, 1, q * weight))
        log_pull += (q - 2) * jnp.log(jnp.abs(jnp.where(trivial, 1, z)))
        # Below q = 1, zero is the better minimum once the share would fall under `probe`.
        least = jnp.where(q < 1, self.probe(), 0.5)
        vanishes = (q < 1) & (log_pull >= jnp.log1p(-least) + (1 - q) * jnp.log(least))
        idle = vanishes | (q == 1)
        share = _largest_root(jnp.where(idle, 0, log_pull), jnp.where(idle, 1, q - 1))
        shrunk = jnp.where(trivial, z, jnp.where(vanishes, 0, share * z))
        return jnp.where(q == 1, soft_threshold(z, weight), shrunk)

    def conjugate(self, v: Float[Array, " M"]) -> Float[Array, " M"]:
        q, size = self.q, jnp.abs(v)
        best = (2 * size / (self.lam * q)) ** (1 / (q - 1))
        above_one = jnp.where(size == 0, 0, size * best * (1 - 1 / q))
        at_one = jnp.where(size <= self.lam / 2, jnp.zeros_like(v), jnp.inf)
        return jnp.where(q > 1, above_one, jnp.where(q == 1, at_one, jnp.nan))

    def log_normaliser(self, coef: Float[Array, "M *K"]) -> Float[Array, ""]:
        return lq_log_normaliser(self.lam_for(coef.shape), self.q, coef)

    def probe(self) -> Any:
        q = jnp.minimum(self.q, 1)
        return 2 * (1 - q) / (2 - q)

    @property
    def convex(self) -> Any:
        return jnp.all(self.q >= 1)


def soft_threshold(z: Array, threshold: Any) -> Array:
    """z moved towards 0 by `threshold`, stopping there."""
    return z - jnp.clip(z, -threshold, threshold)


def lq_log_normaliser(lam: Any, q: Any, coef: Array) -> Array:
    """Minus the log of the constant in PRML 3.56. Where lam is 0 the prior is flat, density 1."""
    lam = jnp.broadcast_to(lam, coef.shape)
    each = gammaln(1 / q) - jnp.log(q / 2) - jnp.log(jnp.where(lam == 0, 1, lam / 2)) / q
    return jnp.sum(jnp.where(lam == 0, 0, each))


def _power(w: Array, q: Any) -> Array:
    """|w|^q. At 0 its derivatives are 0, except for the curvature of q = 2."""
    at_zero = jnp.where(q == 2, w**2, 0)
    return jnp.where(w == 0, at_zero, jnp.abs(jnp.where(w == 0, 1, w)) ** q)


def _largest_root(log_pull: Array, exponent: Array) -> Array:
    """The largest s with s + exp(log_pull) s^exponent = 1.

    The log of the left side is convex in ln s, so Newton's method from above cannot overshoot.
    """

    def newton(y: Array, log_pull: Array, exponent: Array) -> Array:
        value, slope = jax.jvp(
            lambda y: jnp.logaddexp(y, log_pull + exponent * y), (y,), (jnp.ones_like(y),)
        )
        return y - value / slope  # type: ignore[no-any-return]

    def unsettled(state: tuple[Any, Array, Array]) -> Array:
        count, y, previous = state
        return (count < 50) & jnp.any(previous - y > epsilon(y) ** 0.5 * (1 - y))  # type: ignore[no-any-return]

    constants = lax.stop_gradient((log_pull, exponent))
    start = jnp.zeros_like(log_pull)
    _, y, _ = lax.while_loop(
        unsettled, lambda s: (s[0] + 1, newton(s[1], *constants), s[1]), (0, start, start + 1)
    )
    # Two steps from the root carry its exact first and second derivatives.
    return jnp.exp(newton(newton(y, log_pull, exponent), log_pull, exponent))
