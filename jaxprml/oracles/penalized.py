"""Regularised least squares (PRML 3.1.4). W is diag(weights) and L is diag(lam)."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxprml.oracles._algebra import dot, each_target, floats, inner, problem, scale_rows, solve


def ridge(
    phi: ArrayLike, t: ArrayLike, lam: ArrayLike, *, weights: ArrayLike | None = None
) -> Array:
    """Ridge regression: `(L + phi' W phi)^-1 phi' W t` (PRML 3.28).

    `phi` (N, M) and `t` (N,) or (N, K) give `coef` (M,) or (M, K).

    >>> print(jp.oracles.ridge([[1], [1]], [2, 4], lam=1.0).round(6))
    [2.]
    """
    phi, t, weights = problem(phi, t, weights)

    def coef_of(lam: Array, t: Array) -> Array:
        return solve(jnp.diag(lam) + inner(phi, phi, weights), inner(phi, t, weights))

    return each_target(coef_of, lam, phi, t)


def ridge_dual(
    phi: ArrayLike, t: ArrayLike, lam: ArrayLike, *, weights: ArrayLike | None = None
) -> Array:
    """Ridge regression by an N x N system: `L^-1 phi' (W phi L^-1 phi' + I)^-1 W t`.

    This is PRML 6.3 with 6.8. The shapes are those of `ridge`, and `lam` must be positive.

    >>> print(jp.oracles.ridge_dual([[1, 2]], [6], lam=1.0).round(6))
    [1. 2.]
    """
    phi, t, weights = problem(phi, t, weights)

    def coef_of(lam: Array, t: Array) -> Array:
        to_coef = scale_rows(1 / lam, phi.T)
        system = scale_rows(weights, dot(phi, to_coef)) + jnp.eye(len(phi), dtype=phi.dtype)
        return dot(to_coef, solve(system, weights * t))

    return each_target(coef_of, lam, phi, t)


def soft_threshold(
    phi: ArrayLike,
    t: ArrayLike,
    lam: ArrayLike,
    *,
    l1_ratio: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
) -> Array:
    """The lasso (PRML 3.29 with q = 1), or the elastic net, where `phi' W phi` is diagonal.

    With `c = phi' W t`, `a = diag(phi' W phi)` and `r = l1_ratio`, the `coef`, (M,) or (M, K), is
    `sign(c) * max(abs(c) - r * lam / 2, 0) / (a + (1 - r) * lam)`.

    >>> print(jp.oracles.soft_threshold(jnp.eye(3), [3.0, 0.5, -2.0], lam=2.0))
    [ 2.  0. -1.]
    """
    phi, t, weights = problem(phi, t, weights)
    ratio = jnp.asarray(l1_ratio, phi.dtype)

    def shrink(lam: Array, t: Array) -> Array:
        correlation = inner(phi, t, weights)
        kept = jnp.maximum(jnp.abs(correlation) - ratio * lam / 2, 0)
        return jnp.sign(correlation) * kept / (dot(weights, phi**2) + (1 - ratio) * lam)

    return each_target(shrink, lam, phi, t)


def ridge_derivative(
    phi: ArrayLike,
    t: ArrayLike,
    lam: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    per_coefficient: bool = False,
) -> Array:
    """The derivative of PRML 3.28 in `lam`: `-(L + phi' W phi)^-1 coef`.

    The result has the shape of `coef`. With `per_coefficient` it gains a last axis of length M,
    for the derivative in each basis function's own `lam`.

    >>> print(jp.oracles.ridge_derivative([[1], [1]], [2, 6], lam=2.0).round(6))
    [-0.5]
    """
    phi, t, weights = problem(phi, t, weights)

    def differentiate(lam: Array, coef: Array) -> Array:
        curvature = jnp.diag(lam) + inner(phi, phi, weights)
        return -solve(curvature, jnp.diag(coef) if per_coefficient else coef)

    return each_target(differentiate, lam, phi, ridge(phi, t, lam, weights=weights))


def lasso_derivative(
    phi: ArrayLike,
    coef: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    per_coefficient: bool = False,
) -> Array:
    """The derivative in `lam` of a lasso solution `coef` (PRML 3.29 with q = 1), between knots.

    It is `-(phi_S' W phi_S)^-1 sign(coef_S) / 2` on the support S and 0 off it, so it needs
    neither `t` nor `lam`. The shapes are those of `ridge_derivative`.

    >>> print(jp.oracles.lasso_derivative(jnp.eye(2), [-2.0, 0.0]) + 0)
    [0.5 0. ]
    """
    phi, coef, weights = problem(phi, coef, weights)

    def differentiate(_: Array, coef: Array) -> Array:
        active = coef != 0
        # Identity rows stand in for the zero coefficients, so that the shapes stay fixed.
        curvature = jnp.where(
            jnp.outer(active, active), inner(phi, phi, weights), jnp.eye(len(coef), dtype=phi.dtype)
        )
        slope = jnp.sign(coef) / 2
        return -solve(curvature, jnp.diag(slope) if per_coefficient else slope)

    return each_target(differentiate, 0.0, phi, coef)


def kkt_violation(
    phi: ArrayLike,
    t: ArrayLike,
    coef: ArrayLike,
    lam: ArrayLike,
    q: ArrayLike,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """How far `coef` is from optimal under the Lq penalty (PRML 3.29): a scalar, 0 at a solution.

    With `c = phi' W (t - phi @ coef)` and `a = diag(phi' W phi)`, the conditions are:

    - where `coef != 0`, `c = lam * q / 2 * sign(coef) * abs(coef)**(q - 1)`;
    - where `coef == 0`, `abs(c)` is at most 0 for q > 1, `lam / 2` for q = 1, and for q < 1
      `(1 - q/2) * (lam * (a / (1 - q))**(1 - q))**(1 / (2 - q))`;
    - for q < 1, a non-zero `abs(coef)` is at least `(lam * (1 - q) / a)**(1 / (2 - q))`.

    For q < 1 zero is always a local minimum, so these say more: that no change to one coefficient
    lowers the objective. The result is the worst breach, each divided by the weighted norms of its
    column and its target, so that it has no units.

    >>> print(jp.oracles.kkt_violation(jnp.eye(2), [4.0, 3.0], [3.0, 2.0], lam=2.0, q=1))
    0.0
    >>> print(jp.oracles.kkt_violation(jnp.eye(2), [4.0, 3.0], [3.0, 0.0], lam=2.0, q=1))
    0.4
    """
    phi, t, weights = problem(phi, t, weights)
    power = jnp.asarray(q, phi.dtype)
    curvature = dot(weights, phi**2)
    # Both bounds are written for q <= 1, and at q = 1 they become the lasso's.
    p = jnp.minimum(power, 1)

    def breaches(lam: Array, t: Array, coef: Array) -> Array:
        correlation = inner(phi, t - dot(phi, coef), weights)
        size = jnp.abs(coef)
        slope = lam * power / 2 * jnp.sign(coef) * size ** (power - 1)
        threshold = (1 - p / 2) * (lam * (curvature / (1 - p)) ** (1 - p)) ** (1 / (2 - p))
        smallest = jnp.where(p < 1, (lam * (1 - p) / curvature) ** (1 / (2 - p)), 0)
        at_zero = jnp.maximum(jnp.abs(correlation) - jnp.where(power > 1, 0, threshold), 0)
        elsewhere = jnp.maximum(jnp.abs(correlation - slope), curvature * (smallest - size))
        breach = jnp.where(coef == 0, at_zero, elsewhere)
        return jnp.where(breach == 0, 0, breach / jnp.sqrt(curvature * dot(weights, t**2)))

    return jnp.max(each_target(breaches, lam, phi, t, floats(coef)))
