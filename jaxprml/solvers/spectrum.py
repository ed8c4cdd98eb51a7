"""Ridge for any `lam` and any number of targets, from one eigendecomposition (PRML 3.87).

Its formulas differentiate in `lam`, and in nothing else.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import dot, epsilon, ratio
from jaxprml.pytree import Record
from jaxprml.solvers.design import Design

type ByTarget = Float[Array, " K"]


class Spectrum(Record):
    """u = origin + axes @ (pull / (lam + values)) minimises |t - design @ u|² + lam |coef|².

    A tall design has the eigenvalues of its centred Gram matrix, and a wide one of its kernel.
    """

    values: Float[Array, " R"]
    axes: Float[Array, "P R"]
    pull: Float[Array, "R K"]
    origin: Float[Array, "P K"]
    #: The sum of squares of each centred target.
    total: ByTarget
    #: The total weight if there is a free intercept, else 0.
    mass: Array
    #: The kernel's eigenvectors, without the intercept's direction. `None` if the design is tall.
    vectors: Float[Array, "N N"] | None
    #: The kernel's made-up eigenvalue, for the intercept and for rows of weight 0, and its count.
    padding: tuple[Array, Array]
    #: The least sum of squares of a centred column that is not constant.
    smallest_column: Array

    @classmethod
    def of(cls, design: Design, t: Float[Array, "N K"], weights: Array, free: int) -> "Spectrum":
        """The spectrum of a design whose first `free` columns, 0 or 1, are an intercept."""
        design, t, weights = lax.stop_gradient((design, t, weights))
        (rows, columns), mass = design.shape, free * jnp.sum(weights)
        level = ratio(free * dot(weights, t), mass)
        t = t - level[None]
        origin = jnp.zeros_like(t, shape=(columns, t.shape[1])).at[0].set(level)
        total, zero = dot(weights, t**2), jnp.zeros_like(mass)
        if columns < rows:
            gram, cross = design.gram_and_cross(weights, t)
            means = ratio(free * gram[0, free:], mass)
            centred = gram[free:, free:] - mass * jnp.outer(means, means)
            values, axes = jnp.linalg.eigh(centred)
            axes = jnp.vstack([-(means @ axes)[None][:free], axes])
            smallest = _smallest(jnp.diagonal(centred), mass * means**2)
            pull = axes.T @ cross
            return cls(values, axes, pull, origin, total, mass, None, (zero, zero), smallest)

        matrix, root = design.matrix()[:, free:], jnp.sqrt(weights)
        means = ratio(free * dot(weights, matrix), mass)
        matrix, unit = (matrix - means[None]) * root[:, None], ratio(free * root, jnp.sqrt(mass))
        size, empty = jnp.sum(matrix**2) / rows, (weights == 0).astype(t.dtype)
        kernel = matrix @ matrix.T + size * (jnp.outer(unit, unit) + jnp.diag(empty))
        values, vectors = jnp.linalg.eigh(kernel)
        vectors = (vectors - jnp.outer(unit, unit @ vectors)) * (1 - empty)[:, None]
        axes = matrix.T @ vectors
        axes = jnp.vstack([-(means @ axes)[None][:free], axes])
        pull = vectors.T @ (root[:, None] * t)
        smallest = _smallest(jnp.sum(matrix**2, axis=0), mass * means**2)
        padding = size, free + jnp.sum(empty)
        return cls(values, axes, pull, origin, total, mass, vectors, padding, smallest)

    def gains(self, lam: ByTarget) -> Float[Array, "R K"]:
        """1 / (lam + values). `lam` may have one entry for all targets."""
        return 1 / (lam[None] + self.values[:, None])

    def solve(self, lam: ByTarget) -> Float[Array, "P K"]:
        """u."""
        return self.origin + self.axes @ (self.pull * self.gains(lam))

    def rounding(self, lam: ByTarget) -> ByTarget:
        """A bound on the relative error of anything computed from `gains`."""
        least = lam + self.values[0]
        return jnp.where(least > 0, epsilon(lam) * (lam + self.values[-1]) / least, jnp.inf)

    def resolves(self, lam: ByTarget, share: Array | float = 1.0) -> Bool[Array, " K"]:
        """Whether half the digits are left in a difference that is this `share` of its terms."""
        return self.rounding(lam) <= epsilon(lam) ** 0.5 * share  # type: ignore[no-any-return]

    def squares(self, lam: ByTarget) -> tuple[ByTarget, ByTarget, Bool[Array, " K"]]:
        """|t - f|² and lam |coef|² at the optimum, and whether they are resolved."""
        gains = self.gains(lam)
        parts = (self.pull * gains) ** 2
        if self.vectors is not None:
            return lam**2 * jnp.sum(parts, 0), lam * (self.values @ parts), self.resolves(lam)
        charge = lam * jnp.sum(parts, axis=0)
        misfit = self.total - jnp.sum(self.pull**2 * gains, axis=0) - charge
        terms = self.total + self.values[-1] * jnp.sum(parts, axis=0)
        exact = epsilon(lam) ** 0.5 * terms <= misfit + (self.total == 0)
        return misfit, charge, self.resolves(lam) & exact

    def log_det(self, lam: ByTarget) -> ByTarget:
        """ln det(I + Gram / lam) for the centred design."""
        size, count = self.padding
        padded = jnp.sum(jnp.log1p(self.values[:, None] / lam[None]), axis=0)
        return padded - count * jnp.log1p(size / lam)

    def left_out_errors(
        self, lam: ByTarget, design: Design, t: Array, weights: Array, rotated: bool
    ) -> tuple[ByTarget, Bool[Array, " K"]]:
        """sum(weights * (t - f_out)²), and whether it is resolved.

        The error of a row that is left out is its residual over 1 - h, for its leverage h.
        `rotated` says that `design` has already been multiplied by `axes`.
        """
        gains = self.gains(lam)
        scaled = self.pull * gains
        if self.vectors is not None:
            errors = ratio(self.vectors @ scaled, self.vectors**2 @ gains)
            return jnp.sum(errors**2, axis=0), self.resolves(lam)

        def sums(block: Array, weights: Array, t: Array) -> tuple[Array, Array]:
            rows, weights = (block if rotated else block @ self.axes), weights[:, None]
            boost = 1 / (1 - weights * (ratio(1, self.mass) + rows**2 @ gains))
            residuals = t - self.origin[:1] - rows @ scaled
            # A sum of high powers stands in for the largest boost, and adds up over blocks.
            return jnp.sum(weights * boost**2 * residuals**2, 0), jnp.sum((boost - 1) ** 4, 0)

        size = design.shared_rows(max(t.shape[1], 128))  # Many penalties may run together.
        errors, boosts = design.sum_rows(sums, weights, t, least_rows=max(256, size))
        return errors, self.resolves(lam, 1 / (1 + boosts**0.25))


def _smallest(squares: Float[Array, " M"], removed: Float[Array, " M"]) -> Array:
    """The least of `squares` that is more than the rounding of what centring `removed`."""
    return jnp.min(jnp.where(squares > 64 * epsilon(squares) * removed, squares, jnp.inf))
