"""Synthetic data sets from the book."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray


def sinusoid(
    key: PRNGKeyArray, n: int = 10, noise: ArrayLike = 0.3
) -> tuple[Float[Array, "n"], Float[Array, "n"]]:
    """Draw `n` points of the curve-fitting example (PRML 1.1 and Appendix A).

    `x` is uniform on [0, 1), and `t` is `sin(2 pi x)` plus Gaussian noise whose standard deviation
    is `noise`. Map over keys for many data sets.

    >>> x, t = jp.datasets.sinusoid(jax.random.key(0), 25, noise=0.0)
    >>> x.shape, bool(jnp.allclose(t, jnp.sin(2 * jnp.pi * x)))
    ((25,), True)
    """
    input_key, noise_key = jax.random.split(key)
    x = jax.random.uniform(input_key, (n,))
    return x, jnp.sin(2 * jnp.pi * x) + jax.random.normal(noise_key, (n,)) * noise
