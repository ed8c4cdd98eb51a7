"""Likelihoods for targets that are numbers."""

import math
from typing import Any

import jax.numpy as jnp
from jax.scipy.special import erf, gammaincc, gammaln
from jaxtyping import Array, Float

from jaxprml.distributions import Normal, StudentT, normal_log_density
from jaxprml.likelihoods.base import Likelihood, Noise
from jaxprml.pytree import NON_NEGATIVE, POSITIVE, parameter


class Gaussian(Likelihood):
    """ln p(t | f) = ln N(t | f, 1/beta), PRML 1.60. `beta` is a scalar, or (K,) per target.

    With `beta=None` the noise is unknown: the objective uses beta = 1, and the fit's
    `noise_precision` is the maximum-likelihood estimate, PRML 1.63.

    >>> print(np.round(jp.likelihoods.Gaussian(4.0).log_prob(0.0, 0.5), 4))
    -0.7258
    """

    beta: Any = parameter(POSITIVE, default=None)

    quadratic = True
    log_concave = True

    @property
    def precision(self) -> Any:
        """The beta of the objective."""
        return 1.0 if self.beta is None else self.beta

    @property
    def has_unknown_noise(self) -> bool:
        return self.beta is None

    def log_prob(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        return normal_log_density(t - f, self.precision)

    def loss(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        return (t - f) ** 2

    def noise_variance(self, mean_misfit: Array) -> Array:
        return mean_misfit if self.beta is None else jnp.ones_like(mean_misfit) / self.beta

    def predictive(self, f: Array, variance: Array | None, noise: Noise) -> Normal | StudentT:
        """PRML 1.64, or with the variance of f, 3.59."""
        assert noise.variance is not None
        own = jnp.broadcast_to(noise.variance, f.shape)
        scale = jnp.sqrt(own if variance is None else own + variance)
        if noise.dof is None:
            return Normal(f, scale, own, target_axes=f.ndim)
        unit = StudentT(f, scale, own, noise.dof[None], target_axes=f.ndim)
        return unit.updated(noise_variance=unit.updated(scale=jnp.sqrt(own)).std ** 2)


class Poisson(Likelihood):
    """ln p(t | f) = t f - exp(f) - ln t!, for counts t with mean exp(f).

    For rates, pass t = counts / exposure with `weights=exposure`.

    >>> fit = jp.fit(jp.Linear(likelihood=jp.likelihoods.Poisson()), [0, 0, 1, 1], [1, 3, 7, 9])
    >>> print(np.round(fit.predict([0, 1]), 6), *fit.predictive([1]).interval(0.9))
    [2. 8.] [4.] [13.]
    """

    log_concave = True
    discrete = True
    targets = NON_NEGATIVE

    def log_prob(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        return t * f - jnp.exp(f) - gammaln(t + 1)

    def mean(self, f: Float[Array, "..."]) -> Float[Array, "..."]:
        return jnp.exp(f)

    def variance(self, f: Float[Array, "..."]) -> Float[Array, "..."]:
        return self.mean(f)

    def cdf(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        return jnp.where(t < 0, 0, gammaincc(jnp.maximum(t, 0) + 1, self.mean(f)))


class Huber(Likelihood):
    """ln p(t | f) = -r²/2 for r = |t - f| up to `delta`, else -delta (r - delta/2), less ln Z.

    `delta` is in the units of t. A row further off than that pulls no harder, so outliers have a
    bounded effect. Z makes it a density, whose core has variance 1.

    >>> model = jp.Linear(jp.bases.Polynomial(0), jp.likelihoods.Huber(1.0))
    >>> print(np.round(jp.fit(model, np.zeros(5), [0, 0, 0, 0, 1000]).intercept, 6))
    0.25
    """

    delta: Any = parameter(POSITIVE)

    log_concave = True

    def log_prob(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        return self.log_kernel(f, t) - self.log_normaliser()  # type: ignore[no-any-return]

    def log_kernel(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        r, delta = t - f, self.delta
        return -jnp.where(jnp.abs(r) <= delta, r**2 / 2, delta * (jnp.abs(r) - delta / 2))

    def log_normaliser(self) -> Any:
        return jnp.log(2 * (_core(self.delta) + self._tail))

    @property
    def _tail(self) -> Any:
        """The area under the kernel beyond `delta`, on one side."""
        return jnp.exp(-(self.delta**2) / 2) / self.delta

    def variance(self, f: Float[Array, "..."]) -> Float[Array, "..."]:
        core, tail = _core(self.delta), self._tail
        return jnp.ones_like(f) * (core + 2 * tail * (1 + self.delta**-2)) / (core + tail)  # type: ignore[no-any-return]

    def cdf(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        r, whole = jnp.where(t < f, f - t, t - f), _core(self.delta) + self._tail
        outside = jnp.exp(self.log_kernel(f, t)) / self.delta
        beyond = jnp.where(r <= self.delta, whole - _core(r), outside) / (2 * whole)
        return jnp.where(t < f, beyond, 1 - beyond)


def _core(r: Any) -> Array:
    """The integral of exp(-s²/2) from 0 to r."""
    return math.sqrt(math.pi / 2) * erf(r / math.sqrt(2))
