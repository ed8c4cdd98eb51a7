"""From a `Linear` model and its data to the solvers' problems, and from their solutions back."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxprml.arrays import when
from jaxprml.bases import Polynomial, place_chain, stages
from jaxprml.inputs import Data
from jaxprml.likelihoods import Likelihood
from jaxprml.models.frame import Frame
from jaxprml.models.linear_fit import LinearFit
from jaxprml.penalties import Penalty, Scaled
from jaxprml.pytree import in_domain
from jaxprml.solvers.design import Design
from jaxprml.solvers.problem import Problem, Solution
from jaxprml.status import Status, first_status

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
    def of(cls, model: "Linear", data: Data, raw: bool = False) -> "Setup":
        """Place the basis and choose the frame. `raw` leaves a polynomial's inputs unmapped."""
        x, weights, penalty = data.x, data.frequencies, model.penalty
        small = model.count_columns(data) <= max(len(x), _SMALL_POLYNOMIAL)
        basis, frame = place_chain(model.basis, x, weights), Frame()
        last = stages(basis)[-1] if basis else None
        # A kink sits on the raw coefficients, and without a constant a shift changes the span.
        mappable = model.intercept and not raw and not (penalty and penalty.has_kink)
        if isinstance(last, Polynomial) and last.degree > 1 and mappable and small:
            lam = jnp.min(penalty.lam) if isinstance(penalty, Scaled) else 0.0
            frame = Frame.for_polynomial(basis, x, weights, lam)
        features = frame.features(basis, x)
        if basis and data.weights is not None:
            features = jnp.where((weights == 0)[:, None] & ~jnp.isfinite(features), 0, features)
        if model.intercept is True:
            frame = frame.centred_on(features, data.weights)
        return cls(model.updated(basis=basis), data, frame, frame.design(features, model.intercept))

    @property
    def free(self) -> int:
        """The number of unpenalised intercepts of each target: 0 or 1."""
        return int(self.model.intercept is True)

    def by_target(self, function: Callable[[Problem, Any], Any], u: Array | None = None) -> Any:
        """`function(problem, u)` for each target, stacked last. `vmap` shares what they share."""
        model, t, weights, free = self.model, self.data.t, self.data.frequencies, self.free
        monomials = self.frame.monomials(model.basis)
        transform = None if monomials is None else monomials[free:, free:]
        likelihood, likelihood_axes = model.likelihood.by_target(t.shape[1:])
        penalty, penalty_axes = None, None
        if model.penalty and (penalised := self.design.shape[1] - free):
            penalty, penalty_axes = model.penalty.by_target((penalised, *t.shape[1:]))

        def run(t: Array, likelihood: Likelihood, penalty: Penalty | None, u: Array | None) -> Any:
            problem = Problem(self.design, t, weights, likelihood, penalty, transform, free)
            return function(problem, u)

        if t.ndim == 1:
            return run(t, likelihood, penalty, u)
        axes = 1, likelihood_axes, penalty_axes, 1
        return jax.vmap(run, axes, out_axes=-1)(t, likelihood, penalty, u)

    def is_valid(self, suspect: Array) -> Bool[Array, ""]:
        """Whether all input is usable. Bad features fail any solve, so only then are they read."""
        valid = self.data.is_valid() & in_domain(self.model)
        if self.model.basis:  # It may map an infinite x to finite features.
            valid &= jnp.isfinite(self.data.x).all()
        features = jax.lax.stop_gradient(self.design.features)
        return valid & when(suspect, lambda a: jnp.isfinite(a).all(), features, jnp.asarray(True))

    def finish(self, solution: Solution) -> LinearFit:
        """The fit whose solver coordinates are `solution.u`."""
        model, data, frame, u = self.model, self.data, self.frame, solution.u
        raw = frame.to_raw(model.basis, u)
        coef, intercept = (raw[1:], raw[0]) if model.intercept else (raw, jnp.zeros_like(raw[0]))
        worst = jnp.max(solution.status)
        status = first_status(
            (~self.is_valid(suspect=worst != Status.CONVERGED.value), Status.INVALID_INPUT),
            (~(data.is_resolved() & frame.holds(model.basis)), Status.ILL_CONDITIONED),
            otherwise=worst,
        )
        mean_misfit = solution.misfit / jnp.sum(data.frequencies)
        return LinearFit(
            status=status,
            steps=jnp.max(solution.steps),
            objective=jnp.sum(solution.loss + self.by_target(Problem.penalty_value, u)),
            optimality=jnp.max(solution.optimality),
            placed_model=model,
            num_inputs=data.x.shape[1],
            coef=coef,
            intercept=intercept,
            rank=None if solution.rank is None else jnp.min(solution.rank) - self.free,
            noise_variance=model.likelihood.noise_variance(mean_misfit),
            frame=frame,
            coordinates=u,
        )
