"""Likelihoods for targets that are numbers."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import digamma, erf, gammaincc, ndtr
from jaxtyping import Array, Float

from jaxprml.distributions import Normal, StudentT, normal_log_density
from jaxprml.information.multiplicity import log_factorial_remainder
from jaxprml.likelihoods.base import Likelihood, Noise
from jaxprml.pytree import NON_NEGATIVE, POSITIVE, parameter

# Taylor coefficients, highest power first: of 2 (exp(u) - 1 - u) / u², and of Temme's c0 and c1.
_BEND = [2 / math.factorial(k) for k in range(17, 1, -1)]
_C0 = [1 / 25515, -139 / 777600, 1 / 2835, 1 / 864, -2 / 135, 1 / 12, -1 / 3]
_C1 = [-77 / 77760, 1 / 378, -1 / 288, -1 / 540]


class _Noisy(Likelihood):
    """A likelihood with a field `beta`, the precision of its noise, which is `None` if unknown."""

    @property
    def precision(self) -> Any:
        """The beta of the objective."""
        return 1.0 if self.beta is None else self.beta  # type: ignore[attr-defined]


class Gaussian(_Noisy):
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
    def has_unknown_noise(self) -> bool:
        return self.beta is None

    def log_prob(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        return normal_log_density(t - f, self.precision)

    def loss(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        return (t - f) ** 2

    def noise_variance(self, mean_misfit: Array) -> Array:
        return mean_misfit if self.beta is None else jnp.ones_like(mean_misfit) / self.beta

    def predictive(self, f: Array, variance: Array | None, noise: Noise) -> Any:
        """PRML 1.64, or with the variance of f, 3.59."""
        if noise.variance is None:  # A subclass has another `log_prob`.
            return super().predictive(f, variance, noise)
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
        return _log_poisson(*_alike(f, t))

    def mean(self, f: Float[Array, "..."]) -> Float[Array, "..."]:
        return jnp.exp(f)

    def variance(self, f: Float[Array, "..."]) -> Float[Array, "..."]:
        return self.mean(f)

    def cdf(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        mean, t = _alike(self.mean(f), t)
        limits = jnp.finfo(mean.dtype)
        switch = float(limits.eps) ** -0.25  # gammaincc loses t ln t roundings, so it stops here.
        small = t < switch
        direct = gammaincc(jnp.where(small & (t > 0), t, 0) + 1, mean)
        large = _large_count_cdf(mean, jnp.where(small, switch, jnp.minimum(t, limits.max)))
        return jnp.where(t < 0, 0, jnp.where(small, direct, large))


def _alike(f: Any, t: Any) -> tuple[Array, ...]:
    """Both in one shape and one floating-point dtype."""
    dtype = jnp.result_type(f, t, float)
    return jnp.broadcast_arrays(jnp.asarray(f, dtype), jnp.asarray(t, dtype))


@jax.custom_jvp
def _log_poisson(f: Array, t: Array) -> Array:
    """t ln(mean / (t + 1)) - (mean - t), less the rest of ln t!: t ln t cancels on paper."""
    excess = jnp.exp(f) - t
    relative = (excess - 1) / (t + 1)
    log_ratio = jnp.where(jnp.abs(relative) < 0.5, jnp.log1p(relative), f - jnp.log1p(t))
    value = t * log_ratio - excess - log_factorial_remainder(t)
    return jnp.where(t < 0, -jnp.inf, jnp.where(t == 0, -excess, value))


def _log_poisson_jvp(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Any]:
    """The slopes of the plain formula, which are exact and cheap."""
    (f, t), (df, dt) = primals, tangents
    along_f = 0 if isinstance(df, SymbolicZero) else (t - jnp.exp(f)) * df
    along_t = 0 if isinstance(dt, SymbolicZero) else (f - digamma(t + 1)) * dt
    return _log_poisson(f, t), along_f + along_t


_log_poisson.defjvp(_log_poisson_jvp, symbolic_zeros=True)


def _large_count_cdf(mean: Array, t: Array) -> Array:
    """gammaincc(a, mean) for a = t + 1, by two terms of Temme's uniform expansion in 1/a."""

    def series(coefficients: list[float], at: Array) -> Array:
        return jnp.polyval(jnp.asarray(coefficients, at.dtype), at)

    a = t + 1
    u = jnp.log1p(jnp.clip((mean - t - 1) / a, -0.95, 4))  # Further out, the tail underflows.
    eta = u * jnp.sqrt(series(_BEND, u))
    z, skew = eta * jnp.sqrt(a), (series(_C0, eta) + series(_C1, eta) / a) / jnp.sqrt(a)
    return ndtr(-z) + skew * jnp.exp(normal_log_density(z, 1.0))


class Huber(_Noisy):
    """p(t | f) = exp(-beta h) / Z, where h is Huber's loss of r = |t - f|.

    h = r²/2 up to `delta`, in the units of t, and delta (r - delta/2) beyond. A row further off
    pulls no harder, so outliers have a bounded effect. `beta` is the precision of the Gaussian
    core. With `beta=None` it is unknown: the objective uses beta = 1, and error bars use Huber's
    estimate, the share of the rows within `delta` over the mean of min(r, delta)².

    >>> model = jp.Linear(jp.bases.Polynomial(0), jp.likelihoods.Huber(1.0))
    >>> print(np.round(jp.fit(model, np.zeros(5), [0, 0, 0, 0, 1000]).intercept, 6))
    0.25
    """

    delta: Any = parameter(POSITIVE)
    beta: Any = parameter(POSITIVE, default=None)

    log_concave = True

    def log_prob(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        # Not through `self`: a subclass with its own `log_prob` has that as its kernel.
        return Huber.log_kernel(self, f, t) - Huber.log_normaliser(self)  # type: ignore[no-any-return]

    def log_kernel(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        r, delta = t - f, self.delta
        loss = jnp.where(jnp.abs(r) <= delta, r**2 / 2, delta * (jnp.abs(r) - delta / 2))
        return -self.precision * loss  # type: ignore[no-any-return]

    def log_normaliser(self) -> Any:
        return jnp.log(2 * (_core(self._knee) + self._tail)) - jnp.log(self.precision) / 2

    @property
    def has_unknown_noise(self) -> bool:
        return self.beta is None

    def noise_variance(self, mean_misfit: Array) -> Array | None:
        return mean_misfit if self.beta is None else None

    def predictive(self, f: Array, variance: Array | None, noise: Noise) -> Any:
        if noise.variance is None:
            return super().predictive(f, variance, noise)
        limits = jnp.finfo(f.dtype)  # An exact fit has no noise but the rounding of f.
        rounding = (32 * limits.eps * jax.lax.stop_gradient(f)) ** 2 + limits.tiny**0.75
        beta = 1 / jnp.maximum(jnp.broadcast_to(noise.variance, f.shape), rounding)
        return Likelihood.predictive(self.updated(beta=beta), f, variance, noise)

    @property
    def _knee(self) -> Any:
        """`delta` in standard deviations of the core, which are also the unit of the areas."""
        return self.delta * jnp.sqrt(self.precision)

    @property
    def _tail(self) -> Any:
        """The area under the kernel beyond `delta`, on one side."""
        return jnp.exp(-(self._knee**2) / 2) / self._knee

    def variance(self, f: Float[Array, "..."]) -> Float[Array, "..."]:
        core, tail = _core(self._knee), self._tail
        standard = (core + 2 * tail * (1 + self._knee**-2)) / (core + tail)
        return jnp.ones_like(f) * standard / self.precision  # type: ignore[no-any-return]

    def cdf(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        z, knee = jnp.where(t < f, f - t, t - f) * jnp.sqrt(self.precision), self._knee
        whole, outside = _core(knee) + self._tail, jnp.exp(self.log_kernel(f, t)) / knee
        beyond = jnp.where(z <= knee, whole - _core(z), outside) / (2 * whole)
        return jnp.where(t < f, beyond, 1 - beyond)


def _core(r: Any) -> Array:
    """The integral of exp(-s²/2) from 0 to r."""
    return math.sqrt(math.pi / 2) * erf(r / math.sqrt(2))
