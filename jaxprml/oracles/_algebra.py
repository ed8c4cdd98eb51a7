"""The few weighted products that the closed forms are written in."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def floats(values: ArrayLike) -> Array:
    """`values` as an array of floats, of their own width where they have one."""
    array = jnp.asarray(values)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def problem(phi: ArrayLike, t: ArrayLike, weights: ArrayLike | None) -> tuple[Array, Array, Array]:
    """The design, the targets and the weights as floats, with a weight of 1 by default."""
    phi = floats(phi)
    weights = jnp.ones(len(phi)) if weights is None else weights
    return phi, floats(t), jnp.asarray(weights, phi.dtype)


def dot(a: Array, b: Array) -> Array:
    """`a @ b` at full precision, which GPUs do not use unless asked."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def solve(matrix: Array, right: Array) -> Array:
    """`matrix^-1 @ right`."""
    return jnp.asarray(jnp.linalg.solve(matrix, right))


def scale_rows(factors: Array, a: Array) -> Array:
    """`diag(factors) @ a`, for a vector or a matrix `a`."""
    return factors.reshape(-1, *[1] * (a.ndim - 1)) * a


def inner(a: Array, b: Array, weights: Array) -> Array:
    """`a.T @ diag(weights) @ b`."""
    return dot(scale_rows(weights, a).T, b)


def mean(a: Array, weights: Array) -> Array:
    """The weighted mean of the rows of `a`."""
    return dot(weights, a) / jnp.sum(weights)


def each_target(formula: Callable[..., Array], lam: ArrayLike, phi: Array, *data: Array) -> Array:
    """Apply `formula(lam, *data)`, written for one target and an (M,) `lam`, to every target.

    The targets are the columns of the arrays in `data`, and the second axis of the result.
    """
    lam = jnp.asarray(lam, phi.dtype)
    columns = [a.reshape(len(a), -1) for a in data]
    lam = jnp.broadcast_to(
        lam[:, None] if lam.ndim == 1 else lam, (phi.shape[1], columns[0].shape[1])
    )
    result = jax.vmap(formula, in_axes=1, out_axes=1)(lam, *columns)
    return result[:, 0] if data[0].ndim == 1 else result
