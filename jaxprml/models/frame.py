"""The coordinates that a linear model is solved and evaluated in.

Features are centred, and a final `Polynomial` sees its inputs mapped to about [-1, 1]. Neither
changes the model, but each saves digits: NIST's Filip goes from 7 to 14. A frame is a constant
to autodiff, since any frame gives the same answer.
"""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import dot, epsilon
from jaxprml.bases import BasisLike, Polynomial, chain_features, stages
from jaxprml.pytree import Record
from jaxprml.solvers.design import Design

_SAMPLE_ROWS = 2048


class Frame(Record):
    """f = u[0] + (features((z - origin) / scale) - center) @ u[1:], for inputs z."""

    center: Float[Array, " M"] | None = None
    origin: Float[Array, " D"] | None = None
    scale: Float[Array, " D"] | None = None

    @classmethod
    def for_polynomial(cls, basis: BasisLike, x: Array, weights: Array, lam: Any) -> "Frame":
        """The map for the inputs of the last stage. `lam` is the weakest ridge on its monomials."""
        *before, polynomial = stages(basis)
        assert isinstance(polynomial, Polynomial)
        z, weights, lam = lax.stop_gradient((chain_features(tuple(before), x), weights, lam))
        share = weights / jnp.sum(weights)
        mean = share @ z
        spread = share @ jnp.abs(z - mean[None])
        # Powers of two, and an origin with few bits, map whole numbers without rounding.
        varies = spread > 8 * epsilon(z) * jnp.abs(mean)
        scale = jnp.ldexp(jnp.ones_like(mean), jnp.frexp(jnp.where(varies, 2 * spread, 1))[1])
        origin = jnp.where(varies, jnp.round(32 * mean / scale) * scale / 32, z[jnp.argmax(share)])
        # The map moves ill-conditioning from the design to the penalty, so a strong penalty
        # is better off without it.
        raw_growth = jnp.max(jnp.abs(origin) + scale, initial=1)
        mapped_growth = jnp.max((1 + jnp.abs(origin)) / scale, initial=1)
        strong = jnp.log(lam / jnp.sum(weights)) > polynomial.degree * jnp.log(
            raw_growth / mapped_growth
        )
        return cls(None, jnp.where(strong, 0, origin), jnp.where(strong, 1, scale))

    def centred_on(self, features: Float[Array, "N M"], weights: Array | None) -> "Frame":
        """This frame with a centre. In a tall design a rough one does as well as the mean."""
        features, weights = lax.stop_gradient((features, weights))
        if weights is None:
            sample = features[:: max(1, len(features) // max(_SAMPLE_ROWS, 2 * features.shape[1]))]
            center = jnp.mean(sample, axis=0)
        else:
            center = dot(weights / jnp.sum(weights), features)
        if self.origin is not None and self.scale is not None:
            # Mapped monomials are centred well enough, and subtracting would only round them.
            center = jnp.where(jnp.all((self.origin == 0) & (self.scale == 1)), center, 0)
        return self.updated(center=center)

    def features(self, basis: BasisLike, x: Float[Array, "N D"]) -> Float[Array, "N M"]:
        """The design matrix before centring."""
        if self.origin is None or self.scale is None:
            return chain_features(basis, x)
        *before, polynomial = stages(basis)
        z = chain_features(tuple(before), x)
        return polynomial.features((z - self.origin[None]) / self.scale[None])

    def design(self, features: Float[Array, "N M"], intercept: Any) -> Design:
        """The solver's design."""
        return Design(features, self.center, bool(intercept))

    def monomials(self, basis: BasisLike) -> Float[Array, "P P"] | None:
        """The map to the coefficients of the raw monomials, constant first, if there is one."""
        if self.origin is None or self.scale is None:
            return None
        polynomial = stages(basis)[-1]
        assert isinstance(polynomial, Polynomial)
        return polynomial.change_of_variables(self.origin, self.scale)

    def holds(self, basis: BasisLike) -> Bool[Array, ""]:
        """Whether the raw coefficients are within the range of the dtype."""
        matrix = self.monomials(basis)
        if matrix is None:
            return jnp.asarray(True)
        return jnp.isfinite(matrix).all() & (jnp.diagonal(matrix) > 0).all()  # type: ignore[no-any-return]

    def to_raw(self, basis: BasisLike, u: Float[Array, "P *K"]) -> Float[Array, "P *K"]:
        """The intercept, if any, and then the coefficients that users see."""
        if self.center is not None:
            u = u.at[0].add(-self.center @ u[1:])
        matrix = self.monomials(basis)
        return u if matrix is None else matrix @ u

    def from_raw(self, basis: BasisLike, raw: Float[Array, "P *K"]) -> Float[Array, "P *K"]:
        """The inverse of `to_raw`."""
        matrix = self.monomials(basis)
        u = raw if matrix is None else solve_triangular(matrix, raw)
        return u if self.center is None else u.at[0].add(self.center @ u[1:])
