"""The standard Student's t distribution, differentiable in its degrees of freedom too.

`jax.scipy` has no quantile for it, and its incomplete beta function has no derivative in `dof`.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln, ndtri

from jaxprml.arrays import compiled

_NODES = 64
_NEWTON_STEPS = 12


def variance(dof: Array) -> Array:
    """dof / (dof - 2), which is infinite up to 2 degrees of freedom."""
    return jnp.where(dof > 2, dof / jnp.where(dof > 2, dof - 2, 1), jnp.inf)


def log_density(z: Array, dof: Array) -> Array:
    """PRML 2.159, with mean 0 and precision 1."""
    return _log_peak(dof) - (dof + 1) / 2 * jnp.log1p(z**2 / dof)


def _log_peak(dof: Array) -> Array:
    # The two log-gammas cancel as dof grows, so Stirling's series takes over.
    small, y = jnp.minimum(dof, 41), 1 / jnp.maximum(dof, 39)
    exact = gammaln((small + 1) / 2) - gammaln(small / 2) - jnp.log(small / 2) / 2
    series = y * (-1 / 4 + y**2 * (1 / 24 + y**2 * (-1 / 20 + y**2 * 17 / 112)))
    return jnp.where(dof < 40, exact, series) - math.log(2 * math.pi) / 2


def _log_tail_beyond(y: Array, dof: Array) -> Array:
    """ln P(Y > y) for Y = sqrt(dof ln(1 + z²/dof)), whose density is nearly Gaussian."""
    nodes, weights = (
        jnp.asarray(part, y.dtype)[(None,) * y.ndim]
        for part in np.polynomial.legendre.leggauss(_NODES)
    )
    reach = 80 / (jnp.sqrt(y**2 + 80) + y)  # The density falls by e^-40 over it.
    step = reach[..., None] * (nodes + 1) / 2
    ratio = (y[..., None] + step) ** 2 / dof[..., None]
    terms = jnp.exp(-step * (y[..., None] + step / 2)) * jnp.sqrt(ratio / -jnp.expm1(-ratio))
    return _log_peak(dof) - y**2 / 2 + jnp.log(reach / 2 * jnp.sum(weights * terms, axis=-1))


@compiled
def log_tail(z: Array, dof: Array) -> Array:
    """ln P(Z > z), for z >= 0."""
    z, dof = jnp.broadcast_arrays(z, dof)
    tail = _log_tail_beyond(jnp.sqrt(dof * jnp.log1p(z**2 / dof)), dof)
    return jnp.where(jnp.isinf(z**2), -jnp.inf, tail)


@compiled
def quantile(p: Array, dof: Array) -> Array:
    """The z with P(Z <= z) = p."""
    p, dof = jnp.broadcast_arrays(p, dof)
    tail = jnp.where(p < 0.5, p, 1 - p)

    def newton(_: Array, y: Array) -> Array:
        value, slope = jax.jvp(lambda y: _log_tail_beyond(y, dof), (y,), (jnp.ones_like(y),))
        return y - (value - jnp.log(tail)) / slope  # type: ignore[no-any-return]

    y = lax.fori_loop(0, _NEWTON_STEPS, newton, -ndtri(tail))
    ratio = jnp.maximum(y**2 / dof, jnp.finfo(p.dtype).tiny ** 0.25)
    z = jnp.where(tail == 0, jnp.inf, y * jnp.sqrt(jnp.expm1(ratio) / ratio))
    return jnp.where(p == 0.5, z - lax.stop_gradient(z), jnp.where(p < 0.5, -z, z))
