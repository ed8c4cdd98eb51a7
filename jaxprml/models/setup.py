"""From a `Linear` model and its data to the solvers' problems, and from their solutions back."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxprml import solvers
from jaxprml.arrays import finite_where_absent, when
from jaxprml.bases import chain_levels, place_chain, placing
from jaxprml.inputs import Data
from jaxprml.likelihoods import Likelihood
from jaxprml.models.base import classes_of
from jaxprml.models.condensed import Condensed
from jaxprml.models.frame import Extent, Frame, Tail, lost_powers
from jaxprml.models.linear_fit import LinearClassifierFit, LinearFit
from jaxprml.penalties import Scaled
from jaxprml.pytree import in_domain
from jaxprml.solvers.coupled import CoupledProblem
from jaxprml.solvers.design import Design
from jaxprml.solvers.problem import Limits, Problem, Solution
from jaxprml.solvers.reduced import Reduced, ReducedProblem, Sums
from jaxprml.status import Status, first_status, nan_unless

if TYPE_CHECKING:
    from jaxprml.models.linear import Linear

# Up to this many columns a wide polynomial is still solved on mapped inputs, not in the dual.
_SMALL_POLYNOMIAL = 64


class Setup(NamedTuple):
    """A placed model on its data, with the coordinates to solve it in."""

    model: "Linear"
    data: Data
    frame: Frame
    design: Design

    @classmethod
    def of(cls, model: "Linear", data: Data, raw: bool = False, frame: Any = None) -> "Setup":
        """Place the basis and choose the frame. `raw` leaves a polynomial's inputs unmapped."""
        if isinstance(data, Condensed):
            return cls(model, data, data.frame, data.design)
        x, weights, earlier = data.x, data.frequencies, frame
        mapped = model.count_columns(data) <= max(len(x), _SMALL_POLYNOMIAL) and not raw
        basis = place_chain(model.basis, x, weights)
        if not earlier:
            extent = Extent.of(basis, x, weights) if mapped else None
            frame = polynomial_frame(model.updated(basis=basis), extent, jnp.sum(weights))
        features = frame.features(basis, x)
        if basis and data.weights is not None:
            features = finite_where_absent(features, weights)
        if model.intercept is True and not earlier:
            frame = frame.centred_on(features, data.weights, not model.likelihood.quadratic)
        setup = cls(
            model.updated(basis=basis), data, frame, frame.design(features, model.intercept)
        )
        setup = setup.reweighted(data.weights)
        if earlier and earlier.offset is None:
            return setup._replace(frame=earlier)
        if earlier:  # A class is absent only if it always was.
            offset = jnp.where(setup.frame.offset == earlier.offset, earlier.offset, 0)
            return setup._replace(frame=frame.updated(offset=offset))
        return setup

    def reweighted(self, weights: Array | None) -> "Setup":
        """The same design, with other weights on its rows."""
        data, offset = self.data.updated(weights=weights), None
        if self.free:
            offset = self.model.likelihood.infinite_intercept(data.t, data.frequencies)
        return self._replace(data=data, frame=self.frame.updated(offset=offset))

    def condensed(self) -> Condensed:
        """As few rows as give a Gaussian likelihood the same value."""
        data = self.data
        rows = Reduced.of(self.design, data.t.reshape(len(data.t), -1), data.frequencies)
        count = nan_unless(data.is_valid(), jnp.sum(data.frequencies))
        bounds = jnp.vstack(placing.extent(jax.lax.stop_gradient(data.x), data.frequencies))
        return Condensed.of(rows, self.frame, count, bounds, data.t.ndim == 1)

    @property
    def has_one_hessian(self) -> bool:
        """Whether the curvature is the same for all targets."""
        model, targets = self.model, self.data.t.shape[1:]
        axes = [model.likelihood.by_target(targets)[1]]
        if model.penalty and (penalised := self.design.shape[1] - self.free):
            axes.append(model.penalty.by_target((penalised, *targets))[1])
        return model.likelihood.quadratic and not jax.tree.leaves(axes)

    @property
    def free(self) -> int:
        """The number of unpenalised intercepts of each target: 0 or 1."""
        return int(self.model.intercept is True)

    def by_target(self, function: Callable[[Problem, Any], Any], u: Any = None) -> Any:
        """`function(problem, u)` for each target, stacked last. `vmap` shares what they share."""
        model, t, weights, free = self.model, self.data.t, self.data.frequencies, self.free
        monomials = self.frame.monomials(model.basis)
        transform = None if monomials is None else monomials[free:, free:]
        likelihood, likelihood_axes = model.likelihood.by_target(t.shape[1:])
        penalised, kind = self.design.shape[1] - free, Problem
        penalty, penalty_axes = model.penalty if penalised else None, None
        if likelihood.outputs:
            kind = CoupledProblem
        elif penalty:
            penalty, penalty_axes = penalty.by_target((penalised, *t.shape[1:]))

        def run(t: Array, likelihood: Likelihood, penalty: Any, drift: Any, u: Any) -> Any:
            parts = self.design, t, weights, likelihood, penalty, transform, free, self.frame.offset
            return function(ReducedProblem(*parts, drift=drift) if drift else kind(*parts), u)

        drift = self.data.drift if isinstance(self.data, Condensed) else None
        if t.ndim == 1:
            return run(t, likelihood, penalty, drift, u)
        axes = 1, likelihood_axes, penalty_axes, drift and Sums(None, 1, 0), -1  # type: ignore[arg-type]
        return jax.vmap(run, axes, out_axes=-1)(t, likelihood, penalty, drift, u)

    def solve(self, init: Array | None, limits: Limits) -> Solution:
        """Every target's solution, starting from the intercept and coefficients in `init`."""
        start = None if init is None else self.frame.from_raw(self.model.basis, init)
        if start is not None and self.model.likelihood.outputs:
            start = start.ravel()
        return self.by_target(lambda problem, u: solvers.solve(problem, u, limits), start)  # type: ignore[no-any-return]

    def is_valid(self, suspect: Array) -> Bool[Array, ""]:
        """Whether all input is usable. Bad features fail any solve, so only then are they read."""
        valid = self.data.is_valid() & in_domain(self.model)
        if not isinstance(self.data, Condensed):
            valid &= self.model.likelihood.targets.contains(self.data.t).all()
        if self.model.basis:  # It may map an infinite x to finite features.
            valid &= jnp.isfinite(self.data.x).all()
        features = jax.lax.stop_gradient(self.design.features)
        return valid & when(suspect, lambda a: jnp.isfinite(a).all(), features, jnp.asarray(True))

    def is_resolved(self) -> Bool[Array, ""]:
        """Whether the dtype can hold the inputs that are measurements."""
        return self.data.is_resolved(chain_levels(self.model.basis, self.data.x.shape[1]))

    def drops_powers(self, rank: Array | None) -> Any:
        """Whether a design of this `rank` may look singular only because its monomials round."""
        basis, tail = self.model.basis, Tail.of(self.model.basis)
        if rank is None or basis is None:
            return False
        unmapped = tail.before if tail and self.frame.origin is not None else basis
        lost = list(lost_powers(unmapped, self.data.x, self.data.frequencies))
        return bool(lost) and jnp.stack(lost).any() & (jnp.min(rank) < self.design.shape[1])

    def finish(self, solution: Solution) -> LinearFit:
        """The fit whose solver coordinates are `solution.u`."""
        model, data, frame, u = self.model, self.data, self.frame, solution.u
        worst = jnp.max(solution.status)
        status = first_status(
            (~self.is_valid(suspect=worst != Status.CONVERGED.value), Status.INVALID_INPUT),
            (~(self.is_resolved() & frame.holds(model.basis)), Status.ILL_CONDITIONED),
            (self.drops_powers(solution.rank), Status.ILL_CONDITIONED),
            otherwise=worst,
        )
        rows = jnp.sum(data.frequencies)
        constants = self.by_target(lambda problem, _: rows * problem.likelihood.log_normaliser())
        fit = (LinearClassifierFit if classes_of(model) else LinearFit)(
            status=status,
            steps=jnp.max(solution.steps),
            objective=jnp.sum(solution.loss + constants + self.by_target(Problem.penalty_value, u)),
            optimality=jnp.max(solution.optimality),
            placed_model=model,
            num_inputs=data.x.shape[1],
            coef=u,
            intercept=u,
            rank=None if solution.rank is None else jnp.min(solution.rank) - self.free,
            noise_variance=model.likelihood.noise_variance(solution.misfit / rows),
            frame=frame,
            coordinates=u,
        )
        return fit.at(u.reshape(-1, *model.likelihood.outputs) if model.likelihood.outputs else u)


def polynomial_frame(model: "Linear", extent: Extent | None, count: Array) -> Frame:
    """The map to solve a placed model in, if it ends in a polynomial of inputs with this extent."""
    penalty = model.penalty
    lam = penalty.lam if isinstance(penalty, Scaled) else 0.0
    # Without a constant, a shift changes the span. A kink sits on the raw coefficients, and so
    # does the rule that some of a softmax's rows sum to zero.
    on_raw = (penalty and penalty.has_kink) or (model.likelihood.outputs and jnp.ndim(lam))
    if on_raw or not model.intercept or extent is None:
        return Frame()
    return Frame.for_polynomial(model.basis, extent, jnp.min(lam) / count)
