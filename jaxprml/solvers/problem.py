"""The objective that every solver minimises, for one target, and what a solver returns."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import dot, epsilon, ratio
from jaxprml.likelihoods import Likelihood
from jaxprml.penalties import Penalty, Scaled
from jaxprml.pytree import Record, is_traced, static
from jaxprml.solvers.design import Design
from jaxprml.solvers.quadratic import Quadratic

#: The status of a solver that has not ended.
RUNNING = -1
# A logit whose probability is exactly 0 in any precision.
_REMOTE = 1e4


class Limits(Record):
    """When a solver stops. `None` takes the default.

    A solver that is not `careful` compiles no rescue for singular and ill-conditioned problems,
    and ends them with `ILL_CONDITIONED`.
    """

    tol: Any = None
    max_steps: Any = None
    careful: bool = static(default=True)

    def tolerance(self, like: Array) -> Array:
        """`tol`, or the one that suits the dtype of `like`."""
        return jnp.asarray(epsilon(like) ** 0.75 if self.tol is None else self.tol, like.dtype)

    def steps(self, default: int) -> Any:
        """`max_steps`, or the solver's default."""
        return default if self.max_steps is None else self.max_steps


def read_limits(tol: Any, max_steps: Any) -> Limits:
    """A user's `tol` and `max_steps`, checked."""
    if tol is not None and not is_traced(tol):
        if not 0 <= tol < 1:
            raise ValueError(f"tol is relative, so it must be at least 0 and under 1, not {tol}.")
        tol = float(tol)
    if max_steps is not None and not is_traced(max_steps):
        if not (0 <= max_steps < 2**31 and max_steps == int(max_steps)):
            raise ValueError(f"max_steps must be a whole number of at least 0, not {max_steps}.")
        max_steps = np.int32(max_steps)
    return Limits(tol, max_steps)


class Solution(NamedTuple):
    """Where a solver ended."""

    u: Float[Array, " P"]
    status: Array
    steps: Array
    optimality: Array
    loss: Array
    misfit: Array
    rank: Array | None = None

    @classmethod
    def start(cls, u: Array) -> "Solution":
        """A solve that is about to begin. Its first pass over the rows is not yet a step."""
        zero = jnp.zeros((), u.dtype)
        return cls(u, jnp.int32(RUNNING), jnp.int32(-1), zero, zero, zero)


class Expansion(NamedTuple):
    """Weighted sums over the rows, at one point."""

    loss: Array
    gradient: Float[Array, " P"]
    #: Sum of slope², over the mean curvature: for a Gaussian, beta times the sum of squares.
    misfit: Array
    #: The size of the residuals and the fitted variation together, in the norm of the Hessian.
    scale: Array
    #: A curvature with the right units, for rows that have none of their own.
    reference: Array
    absolute_loss: Array


class Problem(Record):
    """objective(u) = -sum(weights * log_prob(design @ u, t)) + penalty(transform @ u[free:]).

    The coordinates u are chosen for their conditioning. The first `free` (0 or 1) of them is
    an unpenalised intercept, and `transform` takes the rest to the coefficients that users see.
    """

    design: Design
    t: Float[Array, " N"]
    weights: Float[Array, " N"]
    likelihood: Likelihood
    penalty: Penalty | None
    transform: Float[Array, "M M"] | None = None
    free: int = static(default=0)
    #: Added to every row's outputs: 0, or infinite for a class that no row has.
    offset: Float[Array, "*K"] | None = None
    #: What earlier rows and the penalty together imply. It takes the place of the penalty.
    prior: Quadratic | None = None

    @property
    def is_quadratic(self) -> bool:
        """Whether this is least squares or ridge."""
        ridge = self.penalty is None or self.penalty.quadratic
        return self.likelihood.quadratic and ridge and self.prior is None

    @property
    def is_plain(self) -> bool:
        """Whether the penalty, and nothing else, acts on the coordinates as they are."""
        return self.transform is None and self.prior is None

    def zeros(self) -> Float[Array, " P"]:
        """The cold start."""
        return jnp.zeros(self.design.shape[1] * math.prod(self.likelihood.outputs), self.t.dtype)

    def table(self, u: Float[Array, " P"]) -> Float[Array, "P *K"]:
        """u with a column for each output, if a target has several."""
        return u.reshape(self.design.shape[1], *self.likelihood.outputs)

    def first_output(self, u: Float[Array, " P"]) -> Float[Array, " P"]:
        """The first column of `table`."""
        return u.reshape(self.design.shape[1], -1)[:, 0]

    def project(self, u: Float[Array, " P"]) -> Float[Array, " P"]:
        """u without any part that only tells coupled outputs apart from their equivalents."""
        return u

    def summing_to_zero(self) -> Self:
        """A problem whose `project` covers every row of u that is known to sum to zero.

        A ridge that is the same for all outputs keeps them all so, but a weak one's pull is lost
        in rounding.
        """
        ridge = isinstance(self.penalty, Scaled) and self.penalty.quadratic and self.prior is None
        return self.updated(penalty=None) if ridge and jnp.ndim(self.penalty.lam) < 2 else self  # type: ignore[union-attr]

    def penalised(self, u: Float[Array, "P *K"]) -> Float[Array, "M *K"]:
        """The coefficients that the penalty sees."""
        return u[self.free :] if self.transform is None else self.transform @ u[self.free :]

    def by_output(self, function: Callable[..., Any], *tables: Float[Array, "M *K"]) -> Any:
        """`function(penalty, *columns)` for each output, stacked last if a target has several."""
        return function(self.penalty, *tables)

    def norm(self, u: Float[Array, " P"]) -> Array:
        """|coef|²/2, which picks one solution when there are many."""
        return jnp.sum(self.penalised(u) ** 2) / 2

    def penalty_value(self, u: Float[Array, " P"]) -> Array:
        """The penalty's share of the objective."""
        if self.prior is not None:
            return self.prior.value(u)
        if self.penalty is None:
            return jnp.zeros((), u.dtype)
        return jnp.asarray(self._charge(self.penalised(u)), u.dtype)

    def _charge(self, coef: Float[Array, " M"]) -> Array:
        assert self.penalty is not None
        return self.penalty.value(coef)

    def ridge_strengths(self) -> Float[Array, " P"]:
        """The diagonal of the Hessian of a plain quadratic penalty, which is all of it."""
        return jax.grad(self.penalty_value)(self.zeros() + 1)  # type: ignore[no-any-return]

    def penalty_hessian(self, u: Float[Array, " P"], frame: Any = None) -> Any:
        """The penalty's Hessian at u, in coordinates that `frame` maps to those of u."""
        if self.penalty is None and self.prior is None:
            return 0

        def moved(v: Array) -> Array:
            return self.penalty_value(u + (v if frame is None else (frame @ self.table(v)).ravel()))

        return jax.hessian(moved)(self.zeros())

    def hessian(self, u: Float[Array, " P"], frame: Float[Array, "P P"] | None) -> Array:
        """The objective's Hessian, in the coordinates of `penalty_hessian`."""
        return self.design.gram(self.curvatures(u), frame) + self.penalty_hessian(u, frame)  # type: ignore[no-any-return]

    def curvatures(self, u: Float[Array, " P"]) -> Float[Array, " N"]:
        """Each row's weighted curvature."""
        if self.likelihood.quadratic:
            return self.weights * self.constant_curvature()
        return self.weights * self.row_derivatives(self.outputs(u), self.t)[1]

    def damped_curvatures(self, u: Float[Array, " P"], stiffness: Any) -> Float[Array, " N"]:
        """Each row's curvature, made positive and raised by `stiffness`."""
        return self.working_response(u, stiffness, 1)[1]

    def for_one_output(self) -> "Problem":
        """The problem whose Hessian Newton's method factors."""
        return self

    def shifted(self, f: Float[Array, "n *K"]) -> Float[Array, "n *K"]:
        """f plus `offset`, made finite so that its derivatives are."""
        return f if self.offset is None else f + jnp.clip(self.offset, -_REMOTE, _REMOTE)[None]

    def row_loss(self, f: Float[Array, " n"], t: Float[Array, " n"]) -> Float[Array, " n"]:
        """-ln p(t | f), up to a constant. Mapping over rows keeps them independent."""
        return -jnp.asarray(jax.vmap(self.likelihood.log_kernel)(self.shifted(f), t), f.dtype)

    def row_derivatives(self, f: Array, t: Array) -> tuple[Array, Array]:
        """The slope and the curvature of each row's loss in f."""
        slope = jax.grad(lambda f: jnp.sum(self.row_loss(f, t)))
        return jax.jvp(slope, (f,), (jnp.ones_like(f),))

    def constant_curvature(self) -> Array:
        """The curvature that all rows of a quadratic likelihood share."""
        origin = jnp.zeros(1, self.t.dtype)
        return self.row_derivatives(origin, origin)[1][0]

    def best_outputs(self) -> Float[Array, " N"]:
        """The f that each row of a quadratic likelihood favours: for a Gaussian, t."""
        slope, _ = self.row_derivatives(jnp.zeros_like(self.t), self.t)
        return -slope / self.constant_curvature()

    def least_loss(self) -> Array:
        """The loss of a quadratic likelihood if every row were fitted exactly."""
        return self.weights @ self.row_loss(self.best_outputs(), self.t)

    def shares(self, pulls: Float[Array, " N"]) -> Float[Array, " N"]:
        """How much damping each row gets, from the size of its slope: about 1 for a typical one.

        A row that is classified with confidence gets none, or a large x would swamp the Hessian.
        """
        pulls = ratio(pulls, jnp.max(jnp.where(self.weights > 0, pulls, 0)))
        return pulls * ratio(self.weights @ pulls, self.weights @ pulls**2)

    def may_be_unbounded(self, u: Float[Array, " P"], direction: Array) -> Array:
        """Whether a step from u could be on its way to infinity."""
        if not isinstance(self.penalty, Scaled):
            return jnp.asarray(True)
        # If only the intercept can run away, the coefficients shrink as it does.
        shrinks = self.penalty_value(u + direction) <= self.penalty_value(u)
        return jnp.any(self.penalty.lam == 0) | (shrinks & (self.free > 0 and self.offset is None))

    def working_response(self, u: Array, damping: Any, reference: Any) -> tuple[Array, Array]:
        """Each row's best next f, and its curvature made positive by Levenberg's damping."""
        if self.likelihood.quadratic:
            return self.best_outputs(), jnp.full_like(self.t, self.constant_curvature())
        f = jnp.where(self.weights > 0, self.design.times(u), 0)
        slope, curvature = self.row_derivatives(f, self.t)
        curvature = jnp.maximum(curvature, 0) + damping * reference * self.shares(jnp.abs(slope))
        return f - ratio(slope, curvature), curvature

    def loss(self, u: Float[Array, " P"]) -> Array:
        """The likelihood's share of the objective, in the form that autodiff handles best."""
        return self.weights @ self.row_loss(self.outputs(u), self.t)

    def misfit(self, u: Float[Array, " P"]) -> Array:
        """`Expansion.misfit`, in the form that autodiff handles best."""
        return self.misfit_at(self.outputs(u))

    def misfit_at(self, f: Float[Array, "N *K"]) -> Array:
        """The same, from the outputs."""
        slope, curvature = self.row_derivatives(f, self.t)
        return ratio(self.weights @ slope**2 * jnp.sum(self.weights), self.weights @ curvature)

    def outputs(self, u: Float[Array, " P"]) -> Float[Array, "N *K"]:
        """f, in the form that autodiff handles best."""
        f = dot(self.design.matrix(), self.table(u))
        if self.likelihood.quadratic:
            return f
        # Rows of weight 0 stay, for the derivative in their weight, unless they would overflow.
        overflows = ~jnp.isfinite(lax.stop_gradient(self.row_loss(f, self.t)))
        return _zero_where(overflows & (self.weights == 0), f)

    def loss_and_gradient(self, u: Float[Array, " P"], in_place: bool = False) -> Any:
        """One pass over the rows, with nothing else to compute. See `Design.there_and_back`."""

        def losses(f: Array, weights: Array, t: Array) -> tuple[Array, Array]:
            terms, slopes = self.losses_and_slopes(_zero_where(~(weights > 0), f), t)
            return dot(terms, weights), slopes * weights.reshape(-1, *[1] * (f.ndim - 1))

        design, table = self.design, self.table(u)
        loss, gradient = design.there_and_back(losses, table, self.weights, self.t, in_place)
        return loss, gradient.ravel()

    def losses_and_slopes(self, f: Float[Array, "n *K"], t: Array) -> tuple[Array, Array]:
        """Each row's loss, and its gradient in f."""
        losses, pull_back = jax.vjp(lambda f: self.row_loss(f, t), f)
        return losses, pull_back(jnp.ones_like(losses))[0]

    def objective_along(self, u: Float[Array, " P"], direction: Array) -> tuple[Array, Array]:
        """The objective at u, and its slope along `direction`."""
        loss, gradient = self.loss_and_gradient(u)
        charge, slope = jax.jvp(self.penalty_value, (u,), (direction,))
        return loss + charge, gradient @ direction + slope

    def expand(self, u: Float[Array, " P"]) -> Expansion:
        """One pass over the rows."""

        def sums(block: Array, weights: Array, t: Array) -> tuple[Array, Array]:
            slopes, totals = self._totals(u, dot(block, u), block[:, 0], weights, t)
            return dot(weights * slopes, block), totals

        return self._expansion(*self.design.sum_rows(sums, self.weights, self.t))

    def scales_at(self, u: Float[Array, " P"], f: Float[Array, " N"]) -> Expansion:
        """`expand` from the outputs at u, with no pass over the rows and so no gradient."""
        totals = self._totals(u, f, self.design.first_column(), self.weights, self.t)[1]
        return self._expansion(jnp.zeros_like(u), totals)

    def _totals(self, u: Array, f: Array, first: Array, weights: Array, t: Array) -> Any:
        f = jnp.where(weights > 0, f, 0)
        loss, (slope, curvature) = self.row_loss(f, t), self.row_derivatives(f, t)
        curvature, varying = jnp.abs(curvature), f - u[0] * first if self.free else f
        terms = [loss, jnp.abs(loss), slope**2, curvature, curvature * varying**2, curvature * f**2]
        return slope, dot(jnp.stack(terms), weights)

    def _expansion(self, gradient: Array, totals: Array) -> Expansion:
        loss, absolute_loss, slopes, curvature, about_level, about_zero = totals
        # With collinear columns, the output at a centre of medians can be far from any row's.
        variation = jnp.minimum(about_level, about_zero)
        reference = ratio(slopes, absolute_loss)
        curvature = curvature / jnp.sum(self.weights)
        if not self.likelihood.quadratic:
            curvature = jnp.maximum(curvature, 1e-3 * reference)
        misfit = ratio(slopes, curvature)
        scale = jnp.sqrt(misfit + variation)
        return Expansion(loss, gradient, misfit, scale, reference, absolute_loss)


def _zero_where(rows: Array, f: Float[Array, "n *K"]) -> Float[Array, "n *K"]:
    return jnp.where(rows.reshape(-1, *[1] * (f.ndim - 1)), 0, f)
