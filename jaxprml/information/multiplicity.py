"""The number of ways to arrange counted objects, from which entropy arises."""

import math
from typing import Any

import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

from jaxprml.arrays import compiled
from jaxprml.information.masses import Axis, Distributions, read_axes
from jaxprml.information.nats import in_unit, not_negative, read_unit
from jaxprml.inputs import float_dtype
from jaxprml.probabilities import as_floats, read_values
from jaxprml.pytree import NON_NEGATIVE


def log_multiplicity(counts: Any, *, base: Any = math.e, axis: Axis = -1) -> Float[Array, "..."]:
    """ln W = ln N! - Σ ln n! (PRML 1.94), for counts n along `axis` that sum to N.

    ln W / N tends to the entropy of n / N as N grows. Counts need not be whole.

    >>> print(np.round(np.exp(jp.information.log_multiplicity([1, 4, 4, 2]))))  # MISSISSIPPI
    34650.0
    """
    counts = read_values("counts", counts, NON_NEGATIVE)
    axes = read_axes("counts", counts.shape, axis)
    (counts,) = as_floats(float_dtype(counts), counts=counts)
    return _log_multiplicity(Distributions(counts, axes, logits=False), read_unit(base))


@compiled
def _log_multiplicity(counts: Distributions, unit: Array) -> Array:
    # The log-factorials can be 1e7 times their difference, so their large parts cancel on paper.
    n = counts.flat()
    total = jnp.sum(n, axis=-1, keepdims=True)
    top = jnp.indices(n.shape, sparse=True)[-1] == jnp.argmax(n, axis=-1, keepdims=True)
    others = jnp.where(top, jnp.sum(n, axis=-1, where=~top, keepdims=True), total - n)
    terms = n * jnp.log1p(others / (n + 1)) - log_factorial_remainder(n)
    nats = not_negative(jnp.sum(terms, axis=-1) + log_factorial_remainder(total[..., 0]))
    return in_unit(nats, unit, jnp.all(NON_NEGATIVE.contains(n), axis=-1))


def log_factorial_remainder(n: Array) -> Array:
    """ln n! - n ln(n + 1) + n: directly for small n, else by Stirling's series."""
    m, log_m = n + 1, jnp.log1p(n)
    series = jnp.polyval(
        jnp.asarray([-1 / 1680, 1 / 1260, -1 / 360, 1 / 12], n.dtype), (1 / m) ** 2
    )
    stirling = (math.log(2 * math.pi) + log_m) / 2 - 1 + series / m
    small = jnp.where(n < 20, n, 0)
    return jnp.where(n < 20, gammaln(small + 1) - small * log_m + small, stirling)
