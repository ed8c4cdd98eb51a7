"""The predictive distribution of any likelihood, by quadrature over its output."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import compiled, map_in_chunks, square_root
from jaxprml.distributions import Distribution, normal_log_density

# The trapezoid rule, over this many standard deviations of the output each way.
_NODES, _REACH = 321, 10


class Marginal(Distribution):
    """p(t) = the integral of p(t | f) N(f | output, output_variance) df, PRML 4.145.

    `std` needs the likelihood to define `variance`, and `interval` and `sample` need its `cdf`.
    """

    #: Its fields are broadcast to the shape of `output`.
    likelihood: Any
    output: Float[Array, "..."]
    #: `None` if the coefficients are taken as certain.
    output_variance: Float[Array, "..."] | None

    @property
    def mean(self) -> Float[Array, "..."]:
        """E[t]."""
        return _each(self, method=_mean)

    @property
    def noise_variance(self) -> Float[Array, "..."]:
        """E[var(t | f)]."""
        return _each(self, method=_noise_variance)

    @property
    def std(self) -> Float[Array, "..."]:
        """The square root of E[var(t | f)] + var(E[t | f])."""
        return jnp.sqrt(self.noise_variance + _each(self, method=_variance_of_mean))

    def log_prob(self, t: Any) -> Float[Array, "..."]:
        """The log-probability of each target."""
        return _each(self, self._read_targets(t, self.output), method=_log_prob)

    def quantile(self, p: Any) -> Float[Array, "..."]:
        return _each(self, jnp.asarray(p, self.output.dtype), method=_quantile)

    def sample(self, key: Array) -> Float[Array, "..."]:
        """One draw of every target."""
        dtype = self.output.dtype
        least = jnp.finfo(dtype).eps
        return self.quantile(jax.random.uniform(key, self.output.shape, dtype, minval=least))

    def _nodes(self, t: Array | None = None) -> tuple[Array, Array]:
        """For a single target: outputs to sum over, and the log of each one's weight.

        They crowd around the outputs that explain t, since its likelihood may be far the narrower.
        """
        dtype = self.output.dtype
        if self.output_variance is None:
            return self.output[None], jnp.zeros(1, dtype)
        peak, width = (0, 1) if t is None else _peak(*lax.stop_gradient((self, t)))
        end = jnp.arcsinh((_REACH + jnp.abs(peak)) / width).astype(dtype)
        y = end * jnp.linspace(-1, 1, _NODES, dtype=dtype)
        z, spacing = peak + width * jnp.sinh(y), width * jnp.cosh(y) * 2 * end / (_NODES - 1)
        outputs = self.output + square_root(self.output_variance) * z
        return outputs, normal_log_density(z, 1.0) + jnp.log(spacing)

    def _average(self, function: Callable[[Array], Array], t: Array | None = None) -> Array:
        outputs, log_weights = self._nodes(t)
        return jax.vmap(function)(outputs) @ jax.nn.softmax(log_weights)


def _peak(one: Marginal, t: Array) -> tuple[Array, Array]:
    """The mode and the width of p(f | t), in standard deviations of the output."""
    assert one.output_variance is not None
    deviation = jnp.sqrt(one.output_variance)
    slope = jax.grad(lambda z: one.likelihood.log_prob(one.output + deviation * z, t) - z**2 / 2)

    def halve(turn: Array, z: Array) -> Array:
        return z + jnp.where(slope(z) > 0, 2, -2) * _REACH * 0.5 ** turn.astype(z.dtype)

    z = lax.scan(lambda z, turn: (halve(turn, z), None), jnp.zeros_like(t), jnp.arange(30))[0]
    return z, jnp.fmax(jnp.minimum(-jax.grad(slope)(z), 1e16), 1) ** -0.5


@compiled
def _each(marginal: Marginal, *arrays: Array, method: Callable[..., Array]) -> Array:
    """`method` on each target alone."""
    shape = jnp.broadcast_shapes(marginal.output.shape, *(array.shape for array in arrays))
    lanes = jax.tree.map(lambda a: jnp.broadcast_to(a, shape).ravel(), (marginal, *arrays))
    return map_in_chunks(lambda lane: method(*lane), lanes, 128 * _NODES).reshape(shape)


def _mean(one: Marginal) -> Array:
    return one._average(one.likelihood.mean)


def _noise_variance(one: Marginal) -> Array:
    return one._average(one.likelihood.variance)


def _variance_of_mean(one: Marginal) -> Array:
    mean = _mean(one)
    return one._average(lambda f: (one.likelihood.mean(f) - mean) ** 2)


def _log_prob(one: Marginal, t: Array) -> Array:
    outputs, log_weights = one._nodes(t)
    return jax.nn.logsumexp(jax.vmap(one.likelihood.log_prob, (0, None))(outputs, t) + log_weights)


def _quantile(one: Marginal, p: Array) -> Array:
    def excess(one: Marginal, p: Array, t: Array) -> Array:
        t = jnp.floor(t) if one.likelihood.discrete else t
        # p goes inside the average, whose weights may add up to a little under it.
        return one._average(lambda f: one.likelihood.cdf(f, t) - p, t)

    fixed = lax.stop_gradient((one, p))
    start = fixed[0].likelihood.mean(fixed[0].output)
    t = _bisect(functools.partial(excess, *fixed), start, one.likelihood.discrete)
    if one.likelihood.discrete:
        return jnp.floor(t)
    for _ in range(2):  # Two Newton steps from the root carry its first and second derivatives.
        t -= excess(one, p, t) / jnp.exp(_log_prob(one, t))
    return t


def _bisect(rising: Callable[[Array], Array], start: Array, whole: bool) -> Array:
    """The least t with rising(t) >= 0."""
    reach = lax.while_loop(
        lambda r: ((rising(start - r) >= 0) | (rising(start + r) < 0)) & jnp.isfinite(r),
        lambda r: 16 * r,
        jnp.abs(start) + (1 if whole else float(jnp.finfo(start.dtype).tiny) ** 0.5),
    )

    def halve(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        above = rising(middle) >= 0
        return jnp.where(above, ends[0], middle), jnp.where(above, middle, ends[1])

    def is_wide(ends: tuple[Array, Array]) -> Array:
        rounding = 4 * jnp.finfo(start.dtype).eps * (jnp.abs(start) + reach)
        return ends[1] - ends[0] > jnp.maximum(rounding, 0.5 * whole)

    return lax.while_loop(is_wide, halve, (start - reach, start + reach))[1]
