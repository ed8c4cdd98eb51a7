"""The Hessian of a wide problem with a firm ridge, inverted by Woodbury's identity (PRML C.7).

One N x N Cholesky factor serves each step. The identity cancels as the ridge weakens, and then
the factor is not `resolved`: that case is `curvature.RowSpan`'s.
"""

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from jaxprml.arrays import dot, epsilon, ratio
from jaxprml.pytree import Record
from jaxprml.solvers.problem import Problem


class RidgeKernel(Record):
    """K = Φ Λ⁻¹ Φᵀ over the penalised columns, for the penalty's diagonal Hessian Λ."""

    design: Float[Array, "N P"]
    #: Λ⁻¹, with 0 for a free intercept.
    softness: Float[Array, " P"]
    matrix: Float[Array, "N N"]
    #: What a free intercept multiplies, or else zeros.
    constant: Float[Array, " N"]

    @classmethod
    def of(cls, problem: Problem) -> "RidgeKernel":
        """The kernel of a problem whose penalty is quadratic."""
        design, free = problem.design.matrix(), problem.free
        softness = jnp.pad(1 / problem.ridge_strengths()[free:], (free, 0))
        scaled = design * jnp.sqrt(softness)[None]
        return cls(design, softness, scaled @ scaled.T, free * problem.design.first_column())

    def factor(self, curvatures: Float[Array, " N"]) -> "WoodburyFactor":
        """The factored Hessian, given each row's weighted curvature."""
        roots = jnp.sqrt(curvatures)
        inner = jnp.outer(roots, roots) * self.matrix + jnp.eye(len(roots), dtype=roots.dtype)
        # No eigenvalue is under 1, or over the largest sum of a row's sizes.
        bound = 1 + jnp.max(roots * dot(jnp.abs(self.matrix), roots))
        lower = lax.linalg.cholesky(inner.T, symmetrize_input=False)
        norms = jnp.sqrt(dot(curvatures, self.design**2))
        return WoodburyFactor(self, roots, lower, norms, jnp.sqrt(bound))


class WoodburyFactor(Record):
    """`Factor`'s methods, from the factor of I + S K S for the roots S of the curvatures."""

    kernel: RidgeKernel
    roots: Float[Array, " N"]
    lower: Float[Array, "N N"]
    norms: Float[Array, " P"]
    condition: Array

    def solve(self, r: Float[Array, " P"]) -> Float[Array, " P"]:
        """H⁻¹ r. It finds the change in S f first, and from that the coefficients."""
        design, softness = self.kernel.design, self.kernel.softness
        constant = self.roots * self.kernel.constant
        change = cho_solve((self.lower, True), self.roots * dot(design, softness * r))
        per_intercept = cho_solve((self.lower, True), constant)
        intercept = ratio(r[0] - constant @ change, constant @ per_intercept)
        change += intercept * per_intercept
        return (softness * (r - dot(self.roots * change, design))).at[0].add(intercept)

    def solve_null(self, r: Float[Array, " P"]) -> Float[Array, " P"]:
        """Zeros, since nothing is null."""
        return jnp.zeros_like(r)

    def denoise(self, gradient: Float[Array, " P"]) -> Float[Array, " P"]:
        """The gradient as it is."""
        return gradient

    @property
    def rank(self) -> Array:
        """P."""
        return jnp.int32(len(self.norms))

    @property
    def resolved(self) -> Array:
        """Whether half the digits are left, and some row curves."""
        return (self.condition**2 <= epsilon(self.roots) ** -0.5) & self.roots.any()  # type: ignore[no-any-return]
