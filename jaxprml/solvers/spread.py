"""The inverse Hessian at an optimum and its determinant, with exact derivatives.

A factor that is a constant to autodiff whitens the Hessian first. What is left is nearly the
identity, so its Cholesky factor is both accurate and safe to differentiate.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import epsilon, ratio, shortcut, when
from jaxprml.pytree import Record
from jaxprml.sizes import in_bytes
from jaxprml.solvers.coupled import CoupledProblem
from jaxprml.solvers.curvature import primal_factor
from jaxprml.solvers.factor import Factor, Matrix, factorise
from jaxprml.solvers.least_squares import LeastSquares
from jaxprml.solvers.problem import Limits, Problem
from jaxprml.solvers.quadratic import Quadratic

MAX_DENSE = 2**14


class Spread(Record):
    """H⁺ = root rootᵀ, where `whiten` multiplies by the root."""

    #: H itself.
    precision: Quadratic
    #: Over the `rank` directions that H determines.
    log_det: Array
    rank: Array
    #: Whether there are no others, apart from those that only relabel coupled outputs.
    proper: Bool[Array, ""]
    #: The trace of the hat matrix.
    effective_dof: Array
    resolved: Bool[Array, ""]

    def whiten(self, rows: Float[Array, "n Q"]) -> Float[Array, "n R"]:
        """rows @ root."""
        raise NotImplementedError

    def determines(self, rows: Float[Array, "n P"], sizes: Array) -> Bool[Array, " n"]:
        """Which rows have a finite variance. Their rounding is relative to `sizes`."""
        return jnp.ones(len(rows), bool)

    def variances(self, rows: Float[Array, "n P"]) -> Float[Array, "n *KK"]:
        """The variance of each row's output, or the covariance of its K outputs."""
        return jnp.sum(self.whiten(rows) ** 2, axis=1)


class DenseSpread(Spread):
    """The root as a matrix."""

    root: Float[Array, "P *K Q"]
    null: Matrix

    @classmethod
    def of(cls, problem: Problem, u: Array, careful: bool) -> "DenseSpread":
        """The spread of a smooth problem at u."""
        if len(u) > MAX_DENSE:
            raise ValueError(
                f"This needs the covariance of {len(u):,} coefficients, of "
                f"{in_bytes(len(u) * u.nbytes)} a copy, and the limit is {MAX_DENSE:,}. Use fewer "
                "basis functions, or KFold as the criterion."
            )
        factor = _rough_factor(*lax.stop_gradient((problem, u)), careful)
        frame, count = factor.whitener, math.prod(problem.likelihood.outputs)
        inner = _whitened_hessian(problem, u, factor)
        # Directions that nothing determines get a made-up curvature, which is taken out again.
        null = jnp.repeat(jnp.any(factor.null != 0, axis=0), count)
        padding, hidden, log_padding = _relabelling(problem, factor)
        padding += jnp.diag(null).astype(u.dtype)
        turn, log_det = _inverse_root(inner + padding)
        root = (frame @ turn.reshape(len(frame), -1)).reshape(len(u), len(u))
        root = jax.vmap(problem.project, 1, 1)(root)
        log_det -= 2 * count * jnp.linalg.slogdet(frame + factor.null)[1] + log_padding
        rank = len(u) - jnp.sum(null).astype(u.dtype) - hidden
        # The share of each direction's precision that the penalty gives, PRML 3.91.
        shares = jax.vmap(problem.updated(prior=None).penalty_value, 1)(root)
        return cls(
            precision=Quadratic(u, None, factor.root, inner),
            log_det=log_det,
            rank=rank,
            proper=~null.any(),
            effective_dof=rank - 2 * jnp.sum(shares),
            resolved=factor.resolved & jnp.isfinite(log_det),
            root=root.reshape(len(frame), *problem.likelihood.outputs, len(u)),
            null=factor.null,
        )

    def whiten(self, rows: Float[Array, "n Q"]) -> Float[Array, "n R"]:
        return rows @ self.root.reshape(rows.shape[1], -1)

    def determines(self, rows: Float[Array, "n P"], sizes: Array) -> Bool[Array, " n"]:
        rounding = epsilon(rows) ** 0.5 * jnp.sum(sizes @ jnp.abs(self.null), axis=1)
        return ~(jnp.sum(jnp.abs(rows @ self.null), axis=1) > rounding)  # type: ignore[no-any-return]

    def variances(self, rows: Float[Array, "n P"]) -> Float[Array, "n *KK"]:
        if self.root.ndim == 2:
            return super().variances(rows)
        covariance = jnp.einsum("akr,blr->abkl", self.root, self.root)
        return jnp.einsum("nb,nbkl->nkl", rows, jnp.tensordot(rows, covariance, 1))


def _relabelling(problem: Problem, factor: Factor) -> tuple[Any, Any, Any]:
    """A whitened curvature for the shifts that coupled outputs cannot see: it, its rank, ln det."""
    if not isinstance(problem, CoupledProblem):
        return 0, 0, 0
    frame, stiffness = factor.whitener, jnp.where(problem.unpenalised, factor.norms**2, 0)
    unseen = jnp.eye(problem.count, dtype=frame.dtype) - problem.visible
    return (
        jnp.kron((frame.T * stiffness[None]) @ frame, unseen),
        jnp.trace(unseen) * jnp.sum(stiffness > 0).astype(frame.dtype),
        jnp.trace(unseen) * jnp.sum(jnp.log(jnp.where(stiffness > 0, stiffness, 1))),
    )


def _rough_factor(problem: Problem, u: Array, careful: bool) -> Factor:
    curvatures = problem.weights * problem.damped_curvatures(u, 0)
    return primal_factor(problem.for_one_output(), problem.first_output(u), curvatures, careful)


def _whitened_hessian(problem: Problem, u: Array, factor: Factor) -> Matrix:
    """The Hessian in the frame of its `factor`: the identity, if that is exact to the tolerance."""
    hessian, args = type(problem).hessian, (problem, u, factor.whitener)
    if isinstance(problem, CoupledProblem) or not problem.likelihood.log_concave:
        return hessian(*args)
    exact = factor.is_within(Limits().tolerance(u)) & (factor.rank == len(u))
    identity = jnp.eye(len(u), dtype=u.dtype)
    value = when(~exact, lambda args: hessian(*args), lax.stop_gradient(args), identity)
    return shortcut(hessian, value, *args)  # type: ignore[no-any-return]


def _inverse_root(matrix: Matrix) -> tuple[Matrix, Array]:
    """W with W Wᵀ = matrix⁻¹, and ln det(matrix)."""
    lower = jnp.linalg.cholesky(matrix)
    inverse = solve_triangular(lower, jnp.eye(len(lower), dtype=lower.dtype), lower=True)
    return inverse.T, 2 * jnp.sum(jnp.log(jnp.diagonal(lower)))


def is_wide(problem: Problem) -> bool:
    """Whether `DualSpread` applies: the penalty is diagonal, and the rows can be fitted exactly."""
    rows, columns = problem.design.shape
    scalar = problem.likelihood.log_concave and not problem.likelihood.outputs
    return columns >= rows and columns > problem.free and scalar and problem.transform is None


class DualSpread(Spread):
    """The spread of a wide problem from N x N matrices, by Woodbury's identity.

    B holds the centred, weighted columns, stretched until each has the penalty `strength`, and
    G = strength I + B Bᵀ is the covariance of the targets under the prior, PRML 6.62.
    """

    model: LeastSquares
    stretch: Float[Array, " M"]
    strength: Array
    #: What the intercept multiplies, times the size of a column of B. It pads B, to keep G regular.
    constant: Float[Array, " N"]
    #: G = lower lowerᵀ.
    lower: Float[Array, "N N"]
    #: I minus the hat matrix is strength * residuals residualsᵀ, with no cancellation.
    residuals: Float[Array, "N N"]

    @classmethod
    def of(cls, problem: Problem, u: Array, careful: bool) -> "DualSpread":
        """The spread at u, for a problem that `is_wide`."""
        free, curvatures = problem.free, problem.curvatures(u)
        model = LeastSquares.of(problem, problem.t, ratio(curvatures, problem.weights))
        lam = jax.jvp(jax.grad(problem.penalty_value), (u,), (jnp.ones_like(u),))[1][free:]
        stretch, strength = _equalise(lam, model.squares)
        columns, mass = model.columns * stretch[:, None], jnp.sum(curvatures)
        size = lax.stop_gradient(jnp.sum(columns**2) / len(curvatures) + strength)
        unit = free * problem.design.first_column() * model.roots
        unit = ratio(unit, jnp.sqrt(jnp.where(model.mass > 0, model.mass, 1)))
        ridge = strength + jnp.where((curvatures == 0) & (strength == 0), size, 0)

        def measure(frame: Matrix, parts: Any = (columns, unit, ridge)) -> Matrix:
            seen, along = parts[0] @ frame, parts[1] @ frame
            return (  # type: ignore[no-any-return]
                seen.T @ seen + size * jnp.outer(along, along) + (frame.T * parts[2][None]) @ frame
            )

        fixed = lax.stop_gradient((columns, unit, ridge))
        rough = fixed[0].T @ fixed[0] + size * jnp.outer(fixed[1], fixed[1]) + jnp.diag(fixed[2])
        factor = factorise(rough, lambda frame: measure(frame, fixed), careful)
        turn, _ = _inverse_root(measure(factor.whitener))
        upper = jnp.linalg.qr(solve_triangular(turn, factor.root), mode="r")
        lower = upper.T * jnp.sign(jnp.diagonal(upper))[None]
        whitener = factor.whitener @ turn
        residuals = whitener - jnp.outer(unit, unit @ whitener)

        log_det = jnp.sum(jnp.log(jnp.diagonal(lower) ** 2 / strength))
        log_det += jnp.sum(jnp.log(strength / stretch**2))
        if free:
            log_det += jnp.log(model.mass) - jnp.log1p(size / strength)
        diagonal = jnp.pad(lam, (free, 0))
        return cls(
            precision=Quadratic(u, diagonal, model.roots[:, None] * problem.design.matrix()),
            log_det=log_det,
            rank=jnp.full_like(mass, len(u)),
            proper=jnp.sum(diagonal == 0) <= jnp.sum(curvatures > 0),
            effective_dof=len(curvatures) - jnp.sum(ridge @ residuals**2),
            resolved=factor.resolved & (factor.rank == len(curvatures)),
            model=model,
            stretch=stretch,
            strength=strength,
            constant=jnp.sqrt(size) * unit,
            lower=lower,
            residuals=residuals,
        )

    def whiten(self, rows: Float[Array, "n Q"]) -> Float[Array, "n R"]:
        """With L Lᵀ = I + A Aᵀ, a root of (I + AᵀA)⁻¹ is I - Aᵀ L⁻ᵀ (L + I)⁻¹ A (Andrews, 1968)."""
        model, free = self.model, rows.shape[1] - len(self.stretch)
        level = jnp.sum(rows[:, :free], axis=1, keepdims=True)
        own = (rows[:, free:] - level * model.means[None]) * self.stretch[None]
        padded = jnp.vstack([model.columns * self.stretch[:, None], self.constant])
        own, root = jnp.pad(own, ((0, 0), (0, 1))), jnp.sqrt(self.strength)
        shifted = self.lower + root * jnp.eye(len(self.lower), dtype=root.dtype)
        seen = solve_triangular(self.lower, (own @ padded).T, lower=True)
        seen = solve_triangular(shifted, seen, lower=True, trans="T")
        spread = (own - seen.T @ padded.T) / root
        return jnp.hstack([spread, level / jnp.sqrt(model.mass)]) if free else spread


def _equalise(lam: Array, squares: Array) -> tuple[Array, Array]:
    """The stretch of each column that makes all penalties equal, and that penalty."""
    # An unpenalised column borrows a penalty that is too weak to matter.
    weakest = jnp.min(jnp.where(lam > 0, lam / jnp.where(squares > 0, squares, 1), 1), initial=1)
    borrowed = lax.stop_gradient(epsilon(lam) ** 0.5 * weakest * jnp.where(squares > 0, squares, 1))
    filled, flat = jnp.where(lam > 0, lam, borrowed), jnp.all(lam == 0)
    least = lax.stop_gradient(jnp.min(filled))
    return jnp.where(flat, 1, jnp.sqrt(least / filled)), jnp.where(flat, jnp.mean(lam), least)
