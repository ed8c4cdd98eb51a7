"""Many rows of a least-squares problem, reduced to a few that give the same sum of squares.

With design = Q R,  |t - design @ u|² = |Qᵀt - R u|² + |t - Q Qᵀt|²:  P rows, and one more.
Unlike the sums ΦᵀΦ and Φᵀt, they keep the digits of an ill-conditioned design.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import dot, epsilon, map_leaves, shortcut, when
from jaxprml.pytree import Record
from jaxprml.solvers.design import Design
from jaxprml.solvers.factor import factorise
from jaxprml.solvers.problem import Problem


class Sums(NamedTuple):
    """ΦᵀWΦ, ΦᵀWt and tᵀWt."""

    gram: Float[Array, "P P"]
    cross: Float[Array, "P *K"]
    total: Float[Array, "*K"]

    @classmethod
    def of(cls, design: Design, t: Float[Array, "N K"], weights: Float[Array, " N"]) -> "Sums":
        """The sums over these rows."""
        return cls(*design.gram_and_cross(weights, t), weights @ t**2)

    def squares(self, u: Float[Array, " P"]) -> Array:
        """The weighted sum of (t - Φ u)², for one target."""
        return self.total - u @ (2 * self.cross - self.gram @ u)


class Reduced(Record):
    """The rows [R, Qᵀt] and [0, |t - Q Qᵀt|].

    They are constants to autodiff, since R has no derivative where the design is singular.
    `drift` is 0 in value, and carries every derivative of the sums in their place.
    """

    design: Float[Array, "P+1 P"]
    t: Float[Array, "P+1 K"]
    drift: Sums

    @classmethod
    def of(cls, design: Design, t: Float[Array, "N K"], weights: Float[Array, " N"]) -> "Reduced":
        """The reduction of these weighted rows."""
        fixed, size = lax.stop_gradient((design, t, weights)), design.shape[1]
        if len(t) <= 4 * size or len(t) <= 64:
            rows = _by_reflections(fixed)
        else:
            quick, accurate = by_cholesky(*fixed)
            # Flat, or XLA would transpose the features for LAPACK even where QR does not run.
            flat = map_leaves(jnp.ravel, fixed)
            rows = when(~accurate, lambda flat: _by_reflections(_shaped(flat, fixed)), flat, quick)
        shapes = (size, size), (size, t.shape[1]), t.shape[1:]
        zeros = Sums(*(jnp.zeros(shape, t.dtype) for shape in shapes))
        return cls(*rows, shortcut(Sums.of, zeros, design, t, weights))

    def joined(self, other: "Reduced") -> "Reduced":
        """The reduction of both sets of rows."""
        rows = _triangle(jnp.vstack([self.design, other.design]), jnp.vstack([self.t, other.t]))
        return Reduced(*rows, map_leaves(jnp.add, self.drift, other.drift))

    def weighted(self, factor: Array) -> "Reduced":
        """With the weight of every row multiplied by `factor`."""
        fixed = lax.stop_gradient(factor)
        sums = Sums.of(Design(self.design), self.t, jnp.ones_like(self.t[:, 0]))
        drift = map_leaves(lambda d, s: factor * d + (factor - fixed) * s, self.drift, sums)
        return Reduced(jnp.sqrt(fixed) * self.design, jnp.sqrt(fixed) * self.t, drift)

    def times(self, matrix: Float[Array, "P Q"]) -> "Reduced":
        """With design @ matrix as the design. `matrix` is a constant to autodiff."""
        gram, cross, total = self.drift
        drift = Sums(matrix.T @ gram @ matrix, matrix.T @ cross, total)
        return Reduced(self.design @ matrix, self.t, drift)

    def shifted(self, columns: Float[Array, " P"], targets: Float[Array, " K"]) -> "Reduced":
        """With these multiples of the first column added to each column and each target."""
        first, (gram, cross, total) = self.design[:, 0], self.drift
        total += targets * (2 * cross[0] + targets * gram[0, 0])
        cross += jnp.outer(gram[0], targets)
        cross += jnp.outer(columns, cross[0])
        gram += jnp.outer(gram[0], columns)
        gram += jnp.outer(columns, gram[0])
        design, t = self.design + jnp.outer(first, columns), self.t + jnp.outer(first, targets)
        return Reduced(design, t, Sums(gram, cross, total))

    def without_rounding(self, operations: Any) -> Self:
        """With 0 for the entries that so many `joined` may have made out of nothing.

        Columns that were dependent are then dependent again, and the rank is as clear as it was.
        """
        rounding = 4 * epsilon(self.t) * jnp.sqrt(jnp.asarray(operations, self.t.dtype))
        limit = rounding * jnp.linalg.norm(self.design, axis=0, keepdims=True)
        return self.updated(design=jnp.where(jnp.abs(self.design) < limit, 0, self.design))


def _shaped[T](flat: T, like: T) -> T:
    return map_leaves(lambda a, b: a.reshape(b.shape), flat, like)


def _triangle(design: Array, t: Array) -> tuple[Array, Array]:
    short = max(0, design.shape[1] - len(design))
    design, t = (jnp.pad(a, ((0, short), (0, 0))) for a in (design, t))
    q, r = jnp.linalg.qr(design)
    inside = q.T @ t
    return _with_last_row(r, inside, jnp.sum((t - q @ inside) ** 2, axis=0))


def _with_last_row(r: Array, inside: Array, squares: Array) -> tuple[Array, Array]:
    return jnp.pad(r, ((0, 1), (0, 0))), jnp.vstack([inside, jnp.sqrt(squares)])


def _by_reflections(rows: tuple[Design, Array, Array]) -> tuple[Array, Array]:
    design, t, weights = rows
    root = jnp.sqrt(weights)[:, None]
    return _triangle(root * design.matrix(), root * t)


def by_cholesky(design: Design, t: Array, weights: Array) -> tuple[tuple[Array, Array], Array]:
    """The reduced rows, nine times faster than by QR, and whether the design allows that."""
    gram, cross = design.gram_and_cross(weights, t)
    factor = factorise(gram, lambda frame: frame, careful=False)
    inside = factor.whitener.T @ cross
    # From the residuals, since tᵀt - |Qᵀt|² cancels where the fit is close.
    residuals = t - design.times(factor.whitener @ inside)
    rows = _with_last_row(factor.root, inside, dot(weights, residuals**2))
    inflation = factor.norms**2 * jnp.sum(factor.whitener**2, axis=1)
    return rows, jnp.all(inflation <= epsilon(t) ** -0.25)


class ReducedDesign(Design):
    """The rows of a `Reduced` as a design. It remembers what centring took from each column."""

    centring: Float[Array, " P"] | None = None

    def levels(self, weights: Float[Array, " N"]) -> Float[Array, " P"]:
        assert self.centring is not None
        return jnp.abs(self.centring) * jnp.sqrt(jnp.sum(weights))


class ReducedProblem(Problem):
    """A Gaussian problem on reduced rows, whose derivatives in the data come from `drift`."""

    drift: Sums | None = None

    def loss(self, u: Float[Array, " P"]) -> Array:
        return super().loss(u) + self._moved.squares(u) / 2

    def misfit(self, u: Float[Array, " P"]) -> Array:
        return super().misfit(u) + self._moved.squares(u)

    def hessian(self, u: Float[Array, " P"], frame: Any) -> Array:
        return super().hessian(u, frame) + frame.T @ self._moved.gram @ frame  # type: ignore[no-any-return]

    @property
    def _moved(self) -> Sums:
        assert self.drift is not None
        return map_leaves(lambda a: self.constant_curvature() * a, self.drift)
