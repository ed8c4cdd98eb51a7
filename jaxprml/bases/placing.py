"""Summaries of weighted rows, from which bases are placed.

Each depends only on the distribution that the weights give the rows. So a weight of 2 equals the
row twice, a weight of 0 equals no row, and the order of rows and the scale of weights are lost.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprml.devices import row_of

type Rows = Float[Array, "N D"]
type Weights = Float[Array, " N"]

_matmul = functools.partial(jnp.matmul, precision="highest")

# The share of the way from the quantiles to an even grid that keeps tied quantiles apart.
_TIE_BREAK = 1e-3
_CLUSTER_STEPS = 6


def _distribution(x: Rows, weights: Weights) -> tuple[Rows, Float[Array, "N 1"]]:
    """The rows, with one that counts in place of each that does not, and their probabilities."""
    weights = jnp.asarray(weights, x.dtype)
    stand_in = row_of(x, jnp.argmax(weights))[None]
    return jnp.where(weights[:, None] > 0, x, stand_in), (weights / weights.sum())[:, None]


def extent(x: Rows, weights: Weights) -> tuple[Float[Array, "1 D"], Float[Array, "1 D"]]:
    """The least and the greatest value of each input."""
    counts = weights[:, None] > 0
    low = jnp.where(counts, x, jnp.inf).min(axis=0, keepdims=True)
    return low, jnp.where(counts, x, -jnp.inf).max(axis=0, keepdims=True)


@jax.jit
def moments(x: Rows, weights: Weights) -> tuple[Float[Array, "1 D"], Float[Array, "1 D"]]:
    """The mean and population standard deviation; for a constant input, its exact value and 1."""
    x, p = _distribution(x, weights)
    # Any origin and unit give the same answer, so they need no derivative. These keep the squares
    # in range and make a constant input exactly 0.
    fixed, fixed_p = jax.lax.stop_gradient((x, p))
    low, high = fixed.min(axis=0, keepdims=True), fixed.max(axis=0, keepdims=True)
    origin = jnp.clip(jnp.sum(fixed_p * fixed, axis=0, keepdims=True), low, high)
    unit = jnp.where(high > low, high - low, 1)
    z = (x - origin) / unit
    mean = jnp.sum(p * z, axis=0, keepdims=True)
    variance = jnp.sum(p * (z - mean) ** 2, axis=0, keepdims=True)
    return origin + unit * mean, unit * jnp.sqrt(jnp.where(variance == 0, 1, variance))


def even_grid(x: Rows, weights: Weights, count: int) -> Float[Array, "count D"]:
    """Evenly spaced values from end to end of each input. A single one lies in the middle."""
    low, high = extent(x, weights)
    steps = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
    return low + (high - low) * jnp.asarray(steps[:, None], x.dtype)


@functools.partial(jax.jit, static_argnames="count")
def quantiles(x: Rows, weights: Weights, count: int) -> Float[Array, "count D"]:
    """Each input's two ends and, between them, its quantiles at evenly spaced levels.

    A plain quantile jumps as the weights change. These average the quantile function over a bell
    that reaches half way to the neighbouring levels, which is twice differentiable in the weights.
    """
    x, p = _distribution(x, weights)
    x, p = jax.lax.sort((x.T, jnp.broadcast_to(p.T, x.T.shape)), num_keys=1)
    low, high = x[None, :, 0], x[None, :, -1]
    levels = jnp.asarray(np.linspace(0, 1, count)[1:-1, None], x.dtype)
    below = jnp.cumsum(p, axis=1)[None, :, :-1]
    # The quantile function steps up by each gap between neighbours; `passed` smooths the step.
    u = jnp.clip((levels[..., None] - below) * (count - 1) + 0.5, 0, 1)
    passed = u**3 * (10 + u * (6 * u - 15))
    offsets = jnp.sum(passed * jnp.diff(x)[None], axis=2)
    inner = low + ((1 - _TIE_BREAK) * offsets + _TIE_BREAK * (high - low) * levels)
    return jnp.concatenate([low, inner, high])


@functools.partial(jax.jit, static_argnames="count")
def cluster_means(z: Rows, weights: Weights, count: int) -> Float[Array, "count D"]:
    """Centres among standardised rows: a fixed number of soft k-means steps from a fixed start.

    Soft assignments and the lack of a stopping rule make the centres continuous in the data.
    """
    z, p = _distribution(z, weights)
    num_inputs = z.shape[1]
    # A Latin hypercube of unit variance. NumPy guarantees that RandomState's stream never changes.
    ranks = np.random.RandomState(0).rand(num_inputs, count).argsort().T
    start = jnp.asarray(((ranks + 0.5) / count - 0.5) * 12**0.5, z.dtype)
    lengths = jnp.sum(z**2, axis=1, keepdims=True)

    def step(centers: Float[Array, "count D"], _: None) -> tuple[Float[Array, "count D"], None]:
        # Standardised rows have no offset to cancel, so here the squares may be expanded.
        distances = lengths - 2 * _matmul(z, centers.T) + jnp.sum(centers**2, axis=1)[None]
        # Assignments softer than the clusters are wide would draw centres onto one another.
        variance = jnp.sum(p * distances.min(axis=1, keepdims=True)) / num_inputs
        logits = jax.nn.log_softmax(-distances / (variance + 0.01 / count), axis=1)
        # Scaled per centre, so that one which is nearest to no row still moves to the data.
        shares = p * jnp.exp(logits - jax.lax.stop_gradient(logits).max(axis=0, keepdims=True))
        return _matmul(shares.T, z) / shares.sum(axis=0)[:, None], None

    return jax.lax.scan(jax.checkpoint(step), start, length=_CLUSTER_STEPS)[0]
