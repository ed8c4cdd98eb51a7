"""The Hessian of a smooth problem, factored in the primal or, for wide designs, in the dual."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import dot, epsilon, ratio, when
from jaxprml.pytree import Record
from jaxprml.sizes import require_room
from jaxprml.solvers.design import Design
from jaxprml.solvers.factor import Factor, Matrix, factorise, with_blind_directions
from jaxprml.solvers.problem import Problem
from jaxprml.solvers.woodbury import RidgeKernel, WoodburyFactor
from jaxprml.status import nan_unless

type Curvature = Factor | DualFactor | WoodburyFactor


def has_dual(problem: Problem) -> bool:
    """Whether the problem is wide, and its solution lies in the span of its rows."""
    rows, columns = problem.design.shape
    ridge = problem.penalty is None or problem.penalty.quadratic
    return columns > rows + problem.free and ridge and problem.is_plain


def factoriser(problem: Problem, careful: bool) -> Callable[[Array, Array], Curvature]:
    """A function from the point u and each row's weighted curvature to the factored Hessian."""
    if not has_dual(problem):
        return lambda u, curvatures: primal_factor(problem, u, curvatures, careful)
    # In float32, an ordinary ridge is already too weak for Woodbury's identity.
    if problem.penalty and not careful and problem.t.itemsize > 4:
        kernel = RidgeKernel.of(problem)
        return lambda _, curvatures: kernel.factor(curvatures)
    span = RowSpan.of(problem, careful)
    return lambda _, curvatures: span.factor(curvatures, careful)


def primal_factor(
    problem: Problem, u: Array, curvatures: Array, careful: bool, gram: Any = None
) -> Factor:
    """Factor Φᵀ diag(curvatures) Φ + the penalty's Hessian. `gram` is the first term, if known."""
    design = problem.design
    require_room(f"The Hessian of {len(u):,} coefficients", len(u) * u.nbytes, "Use fewer.")
    gram = design.gram(curvatures) if gram is None else gram
    factor = factorise(
        gram + problem.penalty_hessian(u),
        lambda frame: design.gram(curvatures, frame) + problem.penalty_hessian(u, frame),
        careful,
        design.levels(curvatures),
        problem.penalised,
    )
    if problem.penalty is None or problem.prior is not None or not careful:
        return factor
    return with_blind_directions(factor, gram, lambda frame: design.gram(curvatures, frame))


class RowSpan(Record):
    """The span of the rows, in coordinates u / stretch where the penalty is strength/2 |.|².

    With B = Φ diag(stretch) and the kernel matrix B Bᵀ = L Lᵀ, the columns of Bᵀ L⁻ᵀ are an
    orthonormal basis of the span, and L is the design in that basis (PRML 6.1). Φ is centred on
    its `means`, which puts the direction of a free intercept in the span.
    """

    matrix: Float[Array, "N P"]
    means: Float[Array, " P"]
    #: The rows that are left out. Each has a made-up direction, which keeps L regular.
    absent: Bool[Array, " N"]
    stretch: Float[Array, " P"]
    kernel: Factor
    strength: Array
    #: Whether all coefficients share one `lam`.
    uniform: Array
    #: Removes the direction of a free intercept, which the penalty does not see.
    projection: Float[Array, "N N"]
    #: How many combinations of the columns with a `lam` of 0 vanish on every row.
    nullity: Array

    @classmethod
    def of(cls, problem: Problem, careful: bool) -> "RowSpan":
        """The span for a problem that `has_dual`."""
        matrix, free = problem.design.matrix(), problem.free
        # Rows of weight 0 let folds share a span, and do no harm while it is well conditioned.
        absent = problem.weights == 0 if careful else jnp.zeros(len(matrix), bool)
        matrix = jnp.where(absent[:, None], 0, matrix)
        first = free * matrix[:, 0]
        means = ratio(dot(first, matrix), first @ first).at[0].set(0)
        matrix -= jnp.outer(first, means)
        squares = jnp.mean(matrix**2, axis=0)[free:]
        lam = problem.ridge_strengths()[free:]
        strength = jnp.max(lam)
        # Unpenalised columns borrow a penalty too small to slow the refinement that corrects it.
        # They all borrow the same, so that the refinement ends at the least norm.
        least = jnp.min(jnp.where(lam > 0, lam / squares, jnp.inf), initial=1)
        least *= jnp.min(jnp.where((lam == 0) & (squares > 0), squares, jnp.max(squares)))
        relative = ratio(jnp.where(lam > 0, lam, epsilon(lam) ** 0.5 * least), strength)
        stretch = jnp.where(relative > 0, relative, 1) ** -0.5
        if free:
            typical = jnp.sqrt(squares @ stretch**2 / len(matrix))
            stretch = jnp.append(jnp.where(typical > 0, typical, 1), stretch)

        def products(rows: Array) -> Array:
            return (rows * stretch[None] ** 2) @ rows.T

        gram = products(matrix)
        padding = jnp.where(absent, jnp.max(gram), 0)
        kernel = factorise(
            gram + jnp.diag(padding),
            lambda frame: products(frame.T @ matrix) + (frame.T * padding[None]) @ frame,
            careful,
        )
        if not careful:  # A penalty forgives an unclear rank, but not an inaccurate factor.
            kernel = nan_unless(kernel.resolved, kernel)
        intercept = free * stretch[0] * matrix[:, 0] @ kernel.whitener
        projection = jnp.eye(len(matrix), dtype=lam.dtype)
        projection -= ratio(jnp.outer(intercept, intercept), intercept @ intercept)

        def count_null(whitener: Matrix) -> Array:
            # Such columns dominate the span, so their leverages add up to their rank.
            leverages = jnp.sum((projection @ whitener.T @ matrix) ** 2, axis=0) * stretch**2
            return jnp.sum(jnp.where(lam == 0, 1 - leverages[free:], 0)).round().astype(jnp.int32)

        uniform = jnp.min(lam) == strength
        nullity = when(~uniform & jnp.any(lam == 0), count_null, kernel.whitener, jnp.int32(0))
        return cls(matrix, means, absent, stretch, kernel, strength, uniform, projection, nullity)

    def factor(self, curvatures: Float[Array, " N"], careful: bool) -> "DualFactor":
        """The factored Hessian, given each row's weighted curvature."""
        design = Design(self.kernel.root.T)
        curvatures = jnp.where(self.absent, jnp.max(curvatures), curvatures)

        def measure(frame: Matrix) -> Matrix:
            seen = self.projection @ frame
            return design.gram(curvatures, frame) + self.strength * seen.T @ seen

        within = design.gram(curvatures) + self.strength * self.projection
        inner = factorise(
            within, measure, careful, metric=lambda columns: self.projection @ columns
        )
        return DualFactor(self, inner, jnp.sqrt(curvatures @ self.matrix**2))

    def uncentred(self, solve: Callable[[Array], Array], r: Float[Array, " P"]) -> Array:
        """`solve(r)` in the problem's coordinates, for a `solve` that works in the centred ones."""
        step = solve(r - r[0] * self.means)
        return step.at[0].add(-self.means @ step)

    def reduce(self, r: Float[Array, " P"]) -> Float[Array, " N"]:
        """A gradient's coordinates in the span."""
        return (dot(self.matrix, (self.stretch**2 * r))) @ self.kernel.whitener

    def expand(self, v: Float[Array, " N"]) -> Float[Array, " P"]:
        """The point u with coordinates v in the span."""
        return self.stretch**2 * dot(self.kernel.whitener @ v, self.matrix)

    def beyond(self, r: Float[Array, " P"]) -> Float[Array, " P"]:
        """The step across the span that a gradient asks for, at unit strength."""
        step = self.stretch**2 * r
        for _ in range(2):  # The second projection removes the rounding of the first.
            step -= self.expand((dot(self.matrix, step)) @ self.kernel.whitener)
        return step


class DualFactor(Record):
    """`Factor`'s methods for a wide design, from N x N matrices alone."""

    span: RowSpan
    inner: Factor
    norms: Float[Array, " P"]

    @property
    def _flat(self) -> Array:
        """Whether the penalty is too weak to register across the span, which is then null."""
        spanned = jnp.any(self.span.kernel.whitener != 0, axis=0).astype(self.norms.dtype)
        weakness = self.span.strength * self.inner.trace(spanned)
        return self.span.uniform & (weakness <= epsilon(weakness) ** 0.5)  # type: ignore[no-any-return]

    def solve(self, r: Float[Array, " P"]) -> Float[Array, " P"]:
        """H⁺ r."""
        span = self.span
        softness = jnp.where(self._flat, 0, ratio(1, span.strength))
        return span.uncentred(
            lambda r: span.expand(self.inner.solve(span.reduce(r))) + softness * span.beyond(r), r
        )

    def solve_null(self, r: Float[Array, " P"]) -> Float[Array, " P"]:
        """The inverse of the metric within the null space, times r."""
        span = self.span

        def centred(r: Array) -> Array:
            within = span.expand(self.inner.solve_null(span.reduce(r)))
            return within + jnp.where(self._flat, span.beyond(r), 0)

        return span.uncentred(centred, r)

    def denoise(self, gradient: Float[Array, " P"]) -> Float[Array, " P"]:
        """The gradient as it is: `_flat` keeps its rounding from being magnified."""
        return gradient

    @property
    def rank(self) -> Array:
        """The number of directions that the objective determines."""
        penalised = jnp.int32(len(self.norms)) - self.span.nullity
        unpenalised = self.inner.rank - jnp.sum(self.span.absent, dtype=jnp.int32)
        return jnp.where(self.span.strength > 0, penalised, unpenalised)

    @property
    def resolved(self) -> Array:
        """Whether the rank was clear wherever it matters."""
        return self.inner.resolved & (self.span.kernel.resolved | (self.span.strength > 0))

    @property
    def condition(self) -> Array:
        """As `Factor.condition`."""
        return jnp.maximum(self.inner.condition, self.span.kernel.condition * self._flat)
