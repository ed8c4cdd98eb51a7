"""The Bayesian linear model with known precisions (PRML 3.3 and 3.5).

The prior is `coef ~ N(0, A^-1)` with A = diag(alpha), the noise has precision `beta`, and W is
diag(weights). `alpha` is a scalar or (M,), `beta` is a scalar, and K targets share both.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxprml.oracles._algebra import dot, floats, inner, problem, scale_rows, solve
from jaxprml.oracles.least_squares import center


def posterior(
    phi: ArrayLike,
    t: ArrayLike,
    alpha: ArrayLike,
    beta: ArrayLike,
    *,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """The posterior's mean `beta S phi' W t` and covariance `S = (A + beta phi' W phi)^-1`.

    These are PRML 3.53 and 3.54. The mean is (M,) or (M, K), and the covariance is (M, M). A free
    intercept is a column of ones whose `alpha` is 0.

    >>> print(*jp.oracles.posterior([[1], [1]], [2, 6], alpha=2.0, beta=1.0))
    [2.] [[0.25]]
    """
    phi, t, weights = problem(phi, t, weights)
    alpha, beta = jnp.asarray(alpha, phi.dtype), jnp.asarray(beta, phi.dtype)
    precision = jnp.diag(jnp.broadcast_to(alpha, phi.shape[1:])) + beta * inner(phi, phi, weights)
    return solve(precision, beta * inner(phi, t, weights)), jnp.linalg.inv(precision)


def predictive(
    phi: ArrayLike,
    t: ArrayLike,
    alpha: ArrayLike,
    beta: ArrayLike,
    phi_new: ArrayLike,
    *,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """The mean `m' phi` and variance `1/beta + phi' S phi` of a new target (PRML 3.58 and 3.59).

    `phi_new` (n, M) gives a mean (n,) or (n, K), and a variance (n,) that the targets share.

    >>> print(*jp.oracles.predictive([[1], [1]], [2, 6], alpha=2.0, beta=1.0, phi_new=[[2]]))
    [4.] [2.]
    """
    mean, covariance = posterior(phi, t, alpha, beta, weights=weights)
    new = floats(phi_new)
    noise = 1 / jnp.asarray(beta, mean.dtype)
    return dot(new, mean), noise + jnp.sum(dot(new, covariance) * new, axis=1)


def log_evidence(
    phi: ArrayLike,
    t: ArrayLike,
    alpha: ArrayLike,
    beta: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    intercept: bool = False,
) -> Array:
    """The evidence as the density of `t`: `ln N(t | 0, I/beta + phi A^-1 phi')` (PRML 7.85).

    The result is a scalar, summed over the targets, and `alpha` must be positive. With
    `intercept`, a constant with a flat prior of density 1 is integrated out too.

    >>> print(jp.oracles.log_evidence([[1], [1]], [1, 1], alpha=1.0, beta=1.0).round(7))
    -2.7205165
    """
    phi, t, weights = problem(phi, t, weights)
    alpha, beta = jnp.asarray(alpha, phi.dtype), jnp.asarray(beta, phi.dtype)
    log_peak = jnp.log(beta / (2 * jnp.pi)) / 2
    # A row scaled by the root of its weight has the right exponent, but only one row's normaliser.
    constant = (jnp.sum(weights) - len(phi)) * log_peak
    if intercept:
        phi, t = center(phi, t, weights=weights)
        constant -= log_peak + jnp.log(jnp.sum(weights)) / 2
    root = jnp.sqrt(weights)
    phi, t = scale_rows(root, phi), scale_rows(root, t.reshape(len(t), -1))
    covariance = jnp.eye(len(phi), dtype=phi.dtype) / beta + dot(phi, scale_rows(1 / alpha, phi.T))
    log_density = jax.vmap(jax.scipy.stats.multivariate_normal.logpdf, (1, None, None))
    return jnp.sum(log_density(t, jnp.zeros_like(root), covariance) + constant)


def evidence_update(
    phi: ArrayLike,
    t: ArrayLike,
    alpha: ArrayLike,
    beta: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    intercept: bool = False,
    steps: int = 1,
) -> tuple[Array, Array]:
    """`alpha` and `beta` after `steps` re-estimates, whose fixed points are the evidence's optima.

    With `gamma = sum(1 - alpha * diag(S))`, one step is `alpha = gamma / m'm` (PRML 3.92) and
    `beta = (N - gamma) / sum((t - phi @ m)**2)` (PRML 3.95). An (M,) `alpha` takes each
    coefficient's own terms (PRML 7.87), and that of an irrelevant one grows until it overflows.
    With `intercept`, the free constant of `log_evidence` takes one from N.

    >>> alpha, beta = jp.oracles.evidence_update([[1], [1]], [1, 3], 1.0, 1.0, steps=50)
    >>> print(alpha.round(6), beta.round(6))
    0.333333 0.5
    """
    phi, t, weights = problem(phi, t, weights)
    if intercept:
        phi, t = center(phi, t, weights=weights)
    rows, t = jnp.sum(weights) - int(intercept), t.reshape(len(t), -1)

    def update(_: int, precisions: tuple[Array, Array]) -> tuple[Array, Array]:
        mean, covariance = posterior(phi, t, *precisions, weights=weights)
        # This form of gamma does not cancel where alpha is large.
        gamma = precisions[1] * jnp.sum(covariance * inner(phi, phi, weights), axis=1)
        size = jnp.mean(mean**2, axis=1)
        error = jnp.mean(dot(weights, (t - dot(phi, mean)) ** 2))
        alpha = gamma / size if precisions[0].ndim else jnp.sum(gamma) / jnp.sum(size)
        return alpha, (rows - jnp.sum(gamma)) / error

    start = jnp.asarray(alpha, phi.dtype), jnp.asarray(beta, phi.dtype)
    result: tuple[Array, Array] = jax.lax.fori_loop(0, steps, update, start)
    return result


def conditional_mean(mean: ArrayLike, covariance: ArrayLike, x: ArrayLike) -> Array:
    """`E[t | x] = mean_t + C_tx C_xx^-1 (x - mean_x)` for a joint Gaussian (PRML 2.81).

    `mean` (D + K,) and `covariance` (D + K, D + K) list x first, and `x` (n, D) gives (n, K). No
    prediction has a lower expected squared loss (PRML 1.89).

    >>> print(jp.oracles.conditional_mean([0, 1], [[2, 1], [1, 3]], [[4]]).round(6))
    [[3.]]
    """
    mean, covariance, x = floats(mean), floats(covariance), floats(x)
    split = x.shape[1]
    slopes = solve(covariance[:split, :split], covariance[:split, split:])
    return mean[None, split:] + dot(x - mean[None, :split], slopes)
