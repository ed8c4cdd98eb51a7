"""Inverting a symmetric matrix that may be singular, or too ill-conditioned to form."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import dot, epsilon, ratio, when
from jaxprml.pytree import Record

type Matrix = Float[Array, "P P"]

# Singular values under _NULL eps are null, but only if the next one is _GAP times larger.
# No threshold alone tells exact dependence from ill-conditioning in float32.
_NULL, _GAP = 128, 1e4


class Factor(Record):
    """H = rootᵀ root, and its pseudo-inverse H⁺ = whitener diag(shrink) whitenerᵀ.

    Both `null` and the least-norm choice that H⁺ makes are in the metric given to `factorise`.
    """

    root: Matrix
    whitener: Matrix
    #: An orthonormal basis of the null space, padded with zero columns.
    null: Matrix
    #: The norm of each column of the design.
    norms: Float[Array, " P"]
    rank: Array
    resolved: Bool[Array, ""]
    #: 1, except along a ridge path, whose penalties share one whitener.
    shrink: Any = 1.0
    #: Directions that a weak penalty sees but the design does not, orthonormal in `norms`.
    blind: Matrix | None = None

    def solve(self, r: Float[Array, " P"]) -> Float[Array, " P"]:
        """H⁺ r."""
        return dot(self.whitener, self.shrink * dot(r, self.whitener))

    def solve_null(self, r: Float[Array, " P"]) -> Float[Array, " P"]:
        """The inverse of the metric within the null space, times r."""
        return dot(self.null, dot(r, self.null))

    def denoise(self, gradient: Float[Array, " P"]) -> Float[Array, " P"]:
        """The loss's gradient without its rounding along `blind`, which H⁺ would magnify."""
        if self.blind is None:
            return gradient
        return gradient - self.norms**2 * dot(self.blind, dot(gradient, self.blind))

    @property
    def is_well_conditioned(self) -> Array:
        """Whether Cholesky's factor of H keeps half the digits."""
        return self.condition**2 <= 4 / epsilon(self.norms) ** 0.5  # type: ignore[no-any-return]

    def is_within(self, tol: Array) -> Array:
        """Whether one solve, without refinement, has a relative error of at most `tol`."""
        return epsilon(self.norms) * self.condition**2 <= tol

    @property
    def condition(self) -> Array:
        """An upper bound on 1 / (least nonzero singular value) of the equilibrated design."""
        return jnp.sqrt(self.trace(self.norms))

    def trace(self, scales: Array) -> Array:
        """The trace of H⁺ in coordinates multiplied by `scales`."""
        return jnp.sum(self.shrink * (scales**2 @ self.whitener**2))


def factorise(
    matrix: Matrix,
    measure: Callable[[Matrix], Matrix],
    careful: bool,
    levels: Any = 0,
    metric: Callable[[Matrix], Array] = lambda columns: columns,
) -> Factor:
    """Factor the Gram matrix H of some design, as accurately as a QR of the design would.

    `measure(W)` gives Wᵀ H W from the design itself. It runs only if `careful`, and if Cholesky's
    factor of `matrix` is too ill-conditioned to trust. `levels` are the norms that centring
    removed, and `metric` maps columns to the coefficients whose norm is to be least.
    """
    size = len(matrix)
    # Centring hides lost digits, so a column is never judged against less than its level allows.
    norms = jnp.maximum(jnp.sqrt(jnp.abs(jnp.diagonal(matrix))), levels / 16)
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
    identity = jnp.eye(size, dtype=matrix.dtype)
    whitener = solve_triangular(lower, identity, lower=True).T
    plain = Factor(
        lower.T, whitener, jnp.zeros_like(matrix), norms, jnp.int32(size), jnp.asarray(True)
    )
    trusted = plain.is_well_conditioned
    if not careful:
        return plain.updated(resolved=trusted)
    doubtful = ~trusted & jnp.isfinite(norms).all()
    return when(doubtful, lambda norms: _reveal_rank(matrix, norms, measure, metric), norms, plain)


def with_blind_directions(
    factor: Factor, gram: Matrix, measure: Callable[[Matrix], Matrix]
) -> Factor:
    """The factor of `gram` plus a penalty, with the null space of `gram` if that could matter."""

    def null_space(norms: Array) -> Matrix:
        alone = _reveal_rank(gram, norms, measure, lambda columns: norms[:, None] * columns)
        return jnp.where(alone.resolved, alone.null, 0)

    doubtful = ~factor.is_well_conditioned & jnp.isfinite(factor.condition)
    return factor.updated(blind=when(doubtful, null_space, factor.norms, jnp.zeros_like(gram)))


def _reveal_rank(
    matrix: Matrix,
    norms: Array,
    measure: Callable[[Matrix], Matrix],
    metric: Callable[[Matrix], Array],
) -> Factor:
    eps, size = epsilon(matrix), len(matrix)
    unit = jnp.where(norms > 0, norms, 1)[:, None]
    # Forming H lost half the digits. Whitening by what is left, then measuring again, restores
    # them. Negative curvature counts by its size, so that steps still descend.
    values, axes = jnp.linalg.eigh(matrix / unit / unit.T)
    rough = jnp.sqrt(jnp.maximum(jnp.abs(values), eps))
    values, turn = jnp.linalg.eigh(measure(axes / rough[None] / unit))
    root = (turn * jnp.sqrt(jnp.abs(values))[None]).T @ (axes * rough[None]).T
    _, singular, right = jnp.linalg.svd(root)
    singular, right = singular[::-1], right[::-1].T  # Null directions come first.

    largest = jnp.maximum(singular[-1], 1)
    is_null = singular <= _NULL * eps * largest
    least = jnp.min(jnp.where(is_null, jnp.inf, singular))
    resolved = least >= _GAP * jnp.max(jnp.where(is_null, singular, 0))
    whitener = right * jnp.where(is_null, 0, ratio(1, singular))[None] / unit

    # A column that only rounding ties to the null space would pass its huge coefficient on.
    null = jnp.where(is_null[None], right, 0)
    involved = jnp.linalg.norm(null, axis=1, keepdims=True) > 16 * eps * largest / least
    cleaned = jnp.where(involved, null, 0)
    still_null = jnp.linalg.norm(root @ cleaned, axis=0, keepdims=True) <= _NULL * eps * largest
    null = jnp.where(still_null, cleaned, null) / unit
    measured = metric(null)
    triangle = jnp.linalg.qr(jnp.pad(measured, ((0, size - len(measured)), (0, 0))), mode="r")
    triangle += jnp.diag(jnp.diagonal(triangle) == 0).astype(triangle.dtype)
    null = solve_triangular(triangle, null.T, trans="T").T
    whitener -= null @ (metric(null).T @ metric(whitener))

    root = jnp.where(is_null, 0, singular)[:, None] * (right * unit).T
    return Factor(root, whitener, null, norms, jnp.sum(~is_null, dtype=jnp.int32), resolved)
