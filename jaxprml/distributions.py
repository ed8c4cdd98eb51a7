"""Predictive distributions."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Float

from jaxprml import student
from jaxprml.arrays import compiled
from jaxprml.inputs import read_table
from jaxprml.labels import Classes
from jaxprml.pytree import Record, is_traced, static

__all__ = ["ClassProbabilities", "Distribution", "Normal", "StudentT"]


def normal_log_density(residual: Array, precision: Any) -> Array:
    """ln N(residual | 0, 1/precision), PRML 1.46."""
    return (jnp.log(precision / (2 * math.pi)) - precision * residual**2) / 2  # type: ignore[no-any-return]


class Distribution(Record):
    """The distribution of each target on its own.

    `mean`, `std` and `noise_variance` have the shape of the predictions. `noise_variance` is the
    part of `std**2` that would remain if the coefficients were certain.
    """

    #: How many trailing axes belong to one fit's predictions, and not to a batch of fits.
    target_axes: int = static(default=1, kw_only=True)
    #: Whether the density is symmetric about `mean`, and falls away from it.
    symmetric: ClassVar[bool] = False

    def quantile(self, p: Any) -> Float[Array, "..."]:
        """The least value that a target stays at or under with probability `p`."""
        raise NotImplementedError

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The (lower, upper) ends of the central interval that holds probability `level`."""
        if not is_traced(level) and not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, as in 0.95, but it is {level}.")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def _read_targets(self, t: Any, like: Array) -> Array:
        t = jnp.asarray(read_table("t", t).values, like.dtype)
        expected = like.shape[like.ndim - self.target_axes :]
        if t.ndim and t.shape[-self.target_axes :] != expected:
            raise ValueError(f"t must have the shape {expected} of a prediction, not {t.shape}.")
        return _broadcast(t, shape=jnp.broadcast_shapes(t.shape, like.shape))


@compiled
def _broadcast(t: Array, *, shape: tuple[int, ...]) -> Array:
    """Compiled, so that sharded targets end up whole on each device, as predictions do."""
    return jnp.broadcast_to(t, shape)


class _LocationScale(Distribution):
    """t = mean + scale * z, for a standard variable z."""

    mean: Float[Array, "..."]
    scale: Float[Array, "..."]
    noise_variance: Float[Array, "..."]

    symmetric = True

    def _log_density(self, z: Array) -> Array:
        raise NotImplementedError

    def log_prob(self, t: Any) -> Float[Array, "..."]:
        """The log-density of each target."""
        t, mean, scale = jnp.broadcast_arrays(
            self._read_targets(t, self.mean), self.mean, self.scale
        )
        width = jnp.where(scale == 0, 1, scale)
        density = self._log_density((t - mean) / width) - jnp.log(width)
        return jnp.where(scale == 0, jnp.where(t == mean, jnp.inf, -jnp.inf), density)

    def _at(self, z: Array) -> Array:
        # The median stays finite under an infinite scale.
        return self.mean + jnp.where(jnp.isinf(self.scale) & (z == 0), 0, self.scale) * z


class Normal(_LocationScale):
    """Independent Gaussians, one per prediction: N(t | mean, std²).

    >>> fit = jp.fit(jp.Linear(), [0, 0, 1, 1], [-1, 1, 1, 3])
    >>> lower, upper = fit.predictive([1.0]).interval(0.95)
    >>> print(np.round(lower, 2), np.round(upper, 2))
    [0.04] [3.96]
    """

    dof = math.inf  # It is the limit of Student's t.

    @property
    def std(self) -> Float[Array, "..."]:
        """The standard deviation."""
        return self.scale

    def _log_density(self, z: Array) -> Array:
        return normal_log_density(z, 1.0)

    def tail(self, z: Array) -> Array:
        """The probability of lying more than |z| scales from the mean, on either side."""
        return 2 * ndtr(-jnp.abs(z))

    def quantile(self, p: Any) -> Float[Array, "..."]:
        return self._at(ndtri(jnp.asarray(p, self.mean.dtype)))

    def sample(self, key: Array) -> Float[Array, "..."]:
        """One draw of every target."""
        return self._at(jax.random.normal(key, self.mean.shape, self.mean.dtype))


class StudentT(_LocationScale):
    """Student's t with `dof` degrees of freedom, moved to `mean` and stretched by `scale`.

    It is a Gaussian whose precision has been integrated out, PRML 2.159.

    >>> predictive = jp.posterior(jp.Linear(), [0, 0, 1, 1], [-1, 1, 1, 3]).predictive([1.0])
    >>> print(predictive.dof, np.round(predictive.interval(0.95), 2).ravel())
    [2.] [-5.45  9.45]
    """

    #: It has an axis of length 1 for the rows, and so broadcasts against `mean`.
    dof: Float[Array, "..."]

    @property
    def std(self) -> Float[Array, "..."]:
        """The standard deviation, which is infinite up to 2 degrees of freedom."""
        return self.scale * jnp.sqrt(student.variance(self.dof))

    def _log_density(self, z: Array) -> Array:
        return student.log_density(z, self.dof[(None,) * (z.ndim - self.dof.ndim)])

    def tail(self, z: Array) -> Array:
        """The probability of lying more than |z| scales from the mean, on either side."""
        return 2 * jnp.exp(student.log_tail(jnp.abs(z), self.dof))

    def quantile(self, p: Any) -> Float[Array, "..."]:
        return self._at(student.quantile(jnp.asarray(p, self.mean.dtype), self.dof))

    def sample(self, key: Array) -> Float[Array, "..."]:
        """One draw of every target."""
        dof = jnp.broadcast_to(self.dof, self.mean.shape)
        return self._at(jax.random.t(key, dof, self.mean.shape, self.mean.dtype))


class ClassProbabilities(Distribution):
    """The probability `proba` (N, K) of each class.

    `mean`, `std` and `interval` describe the indicator of each class, or for a `binary` model
    that of `classes[1]` alone. `log_prob` takes labels, and `sample` returns them.
    """

    log_proba: Float[Array, "*batch N K"]
    classes: Classes = static()
    binary: bool = static()

    @property
    def proba(self) -> Float[Array, "*batch N K"]:
        """The probability of each class."""
        return jnp.exp(self.log_proba)

    @property
    def mean(self) -> Float[Array, "..."]:
        """The mean of the indicator."""
        return self.proba[..., 1] if self.binary else self.proba

    @property
    def std(self) -> Float[Array, "..."]:
        """The standard deviation of the indicator."""
        return jnp.sqrt(self.mean * (1 - self.mean))

    def quantile(self, p: Any) -> Float[Array, "..."]:
        return jnp.heaviside(p - (1 - self.mean), jnp.zeros((), self.log_proba.dtype))

    def log_prob(self, t: Any) -> Float[Array, "*batch N"]:
        """The log-probability of each row's label."""
        index = self._read_targets(self.classes.indices_of("t", t), self.log_proba[..., 0])
        return at_class(self.log_proba, index)

    def sample(self, key: Array) -> Any:
        """One label for every row."""
        index = jax.random.categorical(key, self.log_proba)
        failed = jnp.isnan(self.log_proba).any(axis=-1)
        return self.classes.labels_at(jnp.where(failed, -1, index))


def at_class(values: Float[Array, "... K"], index: Float[Array, "..."]) -> Float[Array, "..."]:
    """`values[..., index]` for class indices held as floats. A NaN index gives NaN."""
    numbers = np.arange(values.shape[-1], dtype=index.dtype)[(None,) * index.ndim]
    return jnp.sum(jnp.where(index[..., None] == numbers, values, 0), axis=-1) + 0 * index
