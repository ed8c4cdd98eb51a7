"""Differential entropy and divergence of multivariate Gaussians."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import compiled, epsilon
from jaxprml.information.nats import above_tangent, in_unit, read_unit
from jaxprml.inputs import float_dtype
from jaxprml.pairing import require_same_labels
from jaxprml.probabilities import as_floats, first_place, in_float64, name_entry, read_values
from jaxprml.pytree import REAL, is_traced
from jaxprml.status import ENABLE_X64, nan_unless

# The asymmetry allowed, as a correlation. A computed inverse has some; a Cholesky factor has more.
_ASYMMETRY = 1e-3


def gaussian_entropy(covariance: Any, *, base: Any = math.e) -> Float[Array, "..."]:
    """H = ½ ln|Σ| + D/2 (1 + ln 2π) (PRML 1.110, 2.283), whatever the mean.

    `covariance` has shape (..., D, D), or is one variance.

    >>> print(f"{jp.information.gaussian_entropy(np.eye(2)):.4f}")
    2.8379
    """
    covariance = _read_covariance("covariance", covariance)
    return _entropy(_factor("covariance", covariance, float_dtype(covariance)), read_unit(base))


def gaussian_kl_divergence(
    mean_p: Any, covariance_p: Any, mean_q: Any, covariance_q: Any, *, base: Any = math.e
) -> Float[Array, "..."]:
    """KL(p ‖ q) = ½ (tr(Σq⁻¹ Σp) - D + ln(|Σq| / |Σp|) + δᵀ Σq⁻¹ δ), with δ = μp - μq.

    Means have shape (..., D) and covariances (..., D, D), and the leading axes broadcast. In one
    dimension each may be a number. The result is never negative.

    >>> print(jp.information.gaussian_kl_divergence([3, 4], np.eye(2), [0, 0], np.eye(2)))
    12.5
    """
    centers = {"mean_p": mean_p, "mean_q": mean_q}
    require_same_labels(centers | {"covariance_p": covariance_p, "covariance_q": covariance_q})
    mean_p, mean_q = _read_mean("mean_p", mean_p), _read_mean("mean_q", mean_q)
    p = _read_covariance("covariance_p", covariance_p)
    q = _read_covariance("covariance_q", covariance_q)
    try:
        np.broadcast_shapes(mean_p.shape[:-1], p.shape[:-2], mean_q.shape[:-1], q.shape[:-2])
        matched = len({array.shape[-1] for array in (mean_p, p, mean_q, q)}) == 1
    except ValueError:
        matched = False
    if not matched:
        raise ValueError(
            "mean_p, covariance_p, mean_q and covariance_q must have shapes (..., D) and "
            "(..., D, D) with one D and leading axes that broadcast, but they have shapes "
            f"{mean_p.shape}, {p.shape}, {mean_q.shape} and {q.shape}."
        )
    dtype = float_dtype(mean_p, p, mean_q, q)
    if not is_traced((mean_p, mean_q)):  # A shared offset cancels before float32 can round it.
        mean_p, mean_q = in_float64(mean_p) - in_float64(mean_q), np.zeros(mean_q.shape)
    means = as_floats(dtype, mean_p=mean_p, mean_q=mean_q)
    factors = _factor("covariance_p", p, dtype), _factor("covariance_q", q, dtype)
    return _kl_divergence(means, factors, read_unit(base))


def _read_mean(argument: str, value: Any) -> Any:
    mean = read_values(argument, value, REAL)
    return mean.reshape(mean.shape or (1,))


def _read_covariance(argument: str, value: Any) -> Any:
    matrix = read_values(argument, value, REAL)
    shape = matrix.shape or (1, 1)
    if len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] == 0:
        raise ValueError(
            f"{argument} must have shape (..., D, D) or be one variance, but it has shape "
            f"{shape}. For independent variables, pass np.diag(variances)."
        )
    return matrix.reshape(shape)


def _factor(argument: str, covariance: Any, dtype: Any) -> Array:
    """The Cholesky factor. A matrix that has none is refused, or gives NaN if it is traced."""
    factor, symmetric, definite = _cholesky(*as_floats(dtype, **{argument: covariance}))
    if is_traced(covariance) or is_traced(factor):
        return factor
    if (place := first_place(~np.asarray(symmetric))) is not None:
        raise ValueError(
            f"{argument} must be symmetric, but {name_entry(argument, place)} is not. "
            "If it is a Cholesky factor L, pass L @ L.T."
        )
    if (place := first_place(~np.asarray(definite))) is not None:
        remedy = f" For float64, pass float64 data after {ENABLE_X64}." * (dtype == np.float32)
        raise ValueError(
            f"{argument} must be positive definite, but in {dtype} {name_entry(argument, place)} "
            f"is singular or indefinite. Leave out variables that depend on the others.{remedy}"
        )
    return factor


@compiled
def _cholesky(matrix: Array) -> tuple[Array, Bool[Array, "..."], Bool[Array, "..."]]:
    factor = jnp.linalg.cholesky(matrix)
    std = jnp.sqrt(jnp.abs(_diagonal(matrix)))
    allowed = _ASYMMETRY * std[..., None] * std[..., None, :]
    symmetric = jnp.all(jnp.abs(matrix - matrix.mT) <= allowed, axis=(-2, -1))
    # A pivot is the spread that earlier variables leave unexplained. Under this, it is rounding.
    least = math.sqrt(4 * matrix.shape[-1] * epsilon(matrix))
    definite = jnp.all(_diagonal(factor) > least * std, axis=-1)
    return nan_unless(symmetric & definite, factor), symmetric, definite


def _diagonal(matrix: Array) -> Array:
    return jnp.diagonal(matrix, axis1=-2, axis2=-1)  # type: ignore[no-any-return]


@compiled
def _entropy(factor: Array, unit: Array) -> Array:
    nats = jnp.sum(jnp.log(_diagonal(factor)) + (1 + math.log(2 * math.pi)) / 2, axis=-1)
    return in_unit(nats, unit, ~jnp.isnan(nats))


@compiled
def _kl_divergence(means: list[Array], factors: tuple[Array, Array], unit: Array) -> Array:
    def divergence(shift: Array, p: Array, q: Array) -> Array:
        # In the coordinates that make q standard, every term is at least 0.
        white = solve_triangular(q, jnp.column_stack([p, shift]), lower=True)
        stretch = above_tangent(2 * jnp.log(_diagonal(p) / _diagonal(q)))
        shear = jnp.tril(white[:, :-1], -1)
        return (jnp.sum(stretch) + jnp.sum(shear**2) + jnp.sum(white[:, -1] ** 2)) / 2

    with jax.numpy_rank_promotion("allow"):  # The batch axes are meant to broadcast.
        shift = means[0] - means[1]
        nats = jnp.vectorize(divergence, signature="(d),(d,d),(d,d)->()")(shift, *factors)
        valid = jnp.all(jnp.isfinite(shift), axis=-1) & ~jnp.isnan(nats)
    return in_unit(nats, unit, valid)
