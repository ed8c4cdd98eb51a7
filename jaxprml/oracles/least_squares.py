"""Maximum likelihood for a linear model with Gaussian noise (PRML 3.1). W is diag(weights)."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxprml.oracles._algebra import dot, floats, inner, mean, problem, scale_rows, solve


def normal_equations(phi: ArrayLike, t: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """Least squares for independent columns: `(phi' W phi)^-1 phi' W t` (PRML 3.15).

    `phi` (N, M) and `t` (N,) or (N, K) give `coef` (M,) or (M, K).

    >>> print(jp.oracles.normal_equations([[1, 0], [1, 1], [1, 2]], [1, 3, 5]).round(6))
    [1. 2.]
    """
    phi, t, weights = problem(phi, t, weights)
    return solve(inner(phi, phi, weights), inner(phi, t, weights))


def pseudo_inverse(phi: ArrayLike, *, rtol: float | None = None) -> Array:
    """The Moore-Penrose inverse (PRML 3.17) of any rank: `V S^+ U'`, where `phi = U S V'`.

    `phi` (N, M) gives (M, N). Singular values up to `rtol` times the largest count as zero; the
    default is `max(N, M)` times the dtype's epsilon.

    >>> print(jp.oracles.pseudo_inverse([[1, 1], [1, 1]]).round(6))
    [[0.25 0.25]
     [0.25 0.25]]
    """
    phi = floats(phi)
    if rtol is None:
        rtol = max(phi.shape) * float(np.finfo(phi.dtype).eps)
    u, singular, vt = jnp.linalg.svd(phi, full_matrices=False)
    inverted = 1 / jnp.where(singular > rtol * singular[0], singular, jnp.inf)
    return dot(vt.T, scale_rows(inverted, u.T))


def minimum_norm(
    phi: ArrayLike, t: ArrayLike, *, weights: ArrayLike | None = None, rtol: float | None = None
) -> Array:
    """The shortest least-squares solution: `(W^1/2 phi)^+ W^1/2 t` (PRML 3.15 with 3.17).

    `phi` (N, M), of any rank, and `t` (N,) or (N, K) give `coef` (M,) or (M, K).

    >>> print(jp.oracles.minimum_norm([[1, 1], [2, 2]], [2, 4]).round(6))
    [1. 1.]
    """
    phi, t, weights = problem(phi, t, weights)
    root = jnp.sqrt(weights)
    return dot(pseudo_inverse(scale_rows(root, phi), rtol=rtol), scale_rows(root, t))


def multi_output_least_squares(
    phi: ArrayLike, t: ArrayLike, *, weights: ArrayLike | None = None
) -> Array:
    """Least squares for K targets as K separate problems: `coef[:, k] = phi^+ t[:, k]` (PRML 3.35).

    `phi` (N, M) and `t` (N, K) give `coef` (M, K).

    >>> print(jp.oracles.multi_output_least_squares([[1], [2]], [[1, -3], [2, -6]]).round(6))
    [[ 1. -3.]]
    """
    return jnp.stack([minimum_norm(phi, column, weights=weights) for column in floats(t).T], axis=1)


def projection(phi: ArrayLike, t: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """The nearest point to `t` in the span of the basis: `phi phi^+ t` (PRML 3.1.2 and 3.103).

    The result has the shape of `t`. With the identity for `t` it is the (N, N) hat matrix.

    >>> print(jp.oracles.projection([[1], [1], [1]], [1, 2, 6]).round(6))
    [3. 3. 3.]
    """
    return dot(floats(phi), minimum_norm(phi, t, weights=weights))


def center(
    phi: ArrayLike, t: ArrayLike, *, weights: ArrayLike | None = None
) -> tuple[Array, Array]:
    """`phi` and `t` less their weighted means (PRML 3.20), which removes a free intercept.

    >>> print(*jp.oracles.center([[1], [3]], [10, 20]))
    [[-1.]
     [ 1.]] [-5.  5.]
    """
    phi, t, weights = problem(phi, t, weights)
    return phi - mean(phi, weights)[None], t - mean(t, weights)[None]


def intercept_from_means(
    phi: ArrayLike, t: ArrayLike, coef: ArrayLike, *, weights: ArrayLike | None = None
) -> Array:
    """The best unpenalised intercept for `coef`: `mean(t) - mean(phi) @ coef` (PRML 3.19).

    `phi` and `t` are not centred. The result is a scalar, or (K,) for `t` (N, K).

    >>> print(jp.oracles.intercept_from_means([[1], [3]], [10, 20], [5]))
    5.0
    """
    phi, t, weights = problem(phi, t, weights)
    return mean(t, weights) - dot(mean(phi, weights), floats(coef))


def noise_precision(
    phi: ArrayLike, t: ArrayLike, coef: ArrayLike, *, weights: ArrayLike | None = None
) -> Array:
    """The maximum-likelihood `beta`: `1 / mean((t - phi @ coef)**2)` (PRML 1.63 and 3.21).

    The result is a scalar, or (K,) for `t` (N, K). One precision shared by all K targets is the
    harmonic mean of these.

    >>> print(jp.oracles.noise_precision([[1], [1]], [1.5, 2.5], [2]))
    4.0
    """
    phi, t, weights = problem(phi, t, weights)
    return 1 / mean((t - dot(phi, floats(coef))) ** 2, weights)
