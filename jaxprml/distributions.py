"""Predictive distributions."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Float

from jaxprml.inputs import read_table
from jaxprml.pytree import Record, is_traced, static


def normal_log_density(residual: Array, precision: Any) -> Array:
    """ln N(residual | 0, 1/precision), PRML 1.46."""
    return (jnp.log(precision / (2 * math.pi)) - precision * residual**2) / 2  # type: ignore[no-any-return]


class Normal(Record):
    """Independent Gaussians, one per prediction: N(t | mean, std²).

    `mean` and `std` have the shape of the predictions.

    >>> fit = jp.fit(jp.Linear(), [0, 0, 1, 1], [-1, 1, 1, 3])
    >>> lower, upper = fit.predictive([1.0]).interval(0.95)
    >>> print(np.round(lower, 2), np.round(upper, 2))
    [0.04] [3.96]
    """

    mean: Float[Array, "..."]
    std: Float[Array, "..."]
    target_axes: int = static(default=1)

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The (lower, upper) ends of the central interval that holds probability `level`."""
        if not is_traced(level) and not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, as in 0.95, but it is {level}.")
        half_width = -ndtri(jnp.asarray((1 - level) / 2, self.std.dtype)) * self.std
        return self.mean - half_width, self.mean + half_width

    def log_prob(self, t: Any) -> Float[Array, "..."]:
        """The log-density of each target."""
        t = jnp.asarray(read_table("t", t).values, self.mean.dtype)
        expected = self.mean.shape[self.mean.ndim - self.target_axes :]
        if t.ndim and t.shape[-self.target_axes :] != expected:
            raise ValueError(f"t must have the shape {expected} of a prediction, not {t.shape}.")
        t, mean = jnp.broadcast_arrays(t, self.mean)
        certain = jnp.broadcast_to(self.std == 0, t.shape)
        density = normal_log_density(t - mean, jnp.where(certain, 1, self.std) ** -2)
        return jnp.where(certain, jnp.where(t == mean, jnp.inf, -jnp.inf), density)

    def sample(self, key: Array) -> Float[Array, "..."]:
        """One draw of every target."""
        return self.mean + self.std * jax.random.normal(key, self.mean.shape, self.mean.dtype)
