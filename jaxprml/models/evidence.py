"""The evidence p(t), in the terms that add up over batches of rows."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array

from jaxprml.likelihoods import Likelihood
from jaxprml.penalties import Penalty, Ridge
from jaxprml.solvers.problem import Problem, Solution
from jaxprml.solvers.spread import DenseSpread, DualSpread, Spread, is_wide

IMPROPER = (
    "The evidence is undefined without a proper prior. Give every coefficient a Ridge penalty "
    "with lam above 0, and a free intercept at least one row."
)


class Joint(NamedTuple):
    """ln p(t, coef) = constant - energy at the mode, for one target.

    If the noise has an unknown variance s², `energy` is divided by it, and `constant` falls by
    ln s for each of its `terms`: the rows and the penalised coefficients.
    """

    constant: Array
    energy: Array
    terms: Array
    #: Whether every coefficient has a proper prior.
    proper: Array

    @classmethod
    def of_prior(cls, problem: Problem) -> "Joint":
        """The terms before any row."""
        coef = problem.penalised(problem.zeros())
        zero = jnp.zeros((), coef.dtype)
        if problem.penalty is None:
            return cls(zero, zero, zero, jnp.asarray(not coef.size))

        def prior(penalty: Penalty, coef: Array) -> tuple[Array, Array]:
            return penalty.log_normaliser(coef), jax.grad(penalty.value)(coef + 1) > 0

        table = coef.reshape(-1, *problem.likelihood.outputs)
        normaliser, penalised = problem.by_output(prior, table)
        return cls(
            -jnp.sum(normaliser), zero, jnp.sum(penalised, dtype=zero.dtype), penalised.all()
        )

    def with_rows(self, problem: Problem, solution: Solution) -> "Joint":
        """The terms after the rows of `problem`."""
        rows, energy = jnp.sum(problem.weights), solution.loss
        constant = self.constant - rows * problem.likelihood.log_normaliser()
        if problem.likelihood.quadratic:
            constant, energy = constant - problem.least_loss(), solution.misfit / 2
        elif problem.likelihood.has_unknown_noise:  # This gives Huber's standard errors.
            energy = solution.misfit / 2
        energy += self.energy + problem.penalty_value(solution.u)
        return Joint(constant, energy, self.terms + rows, self.proper)

    def log_evidence(self, log_det: Array, rank: Any, unknown_noise: bool) -> Array:
        """Laplace's integral over the coefficients, PRML 4.137, and then over ln s² if unknown."""
        volume = self.constant + (rank * math.log(2 * math.pi) - log_det) / 2
        if not unknown_noise:
            return volume - self.energy  # type: ignore[no-any-return]
        half_dof = (self.terms - rank) / 2
        return volume + gammaln(half_dof) - half_dof * jnp.log(self.energy)  # type: ignore[no-any-return]


def spread_of(problem: Problem, u: Array, careful: bool, dense_up_to: int = 0) -> Spread:
    """The spread at u, with its determinant in the coefficients that users see."""
    if is_wide(problem) and problem.is_plain and problem.penalty and len(u) > dense_up_to:
        return DualSpread.of(problem, u, careful)
    spread = DenseSpread.of(problem, u, careful)
    if problem.transform is None:
        return spread
    jacobian = math.prod(problem.likelihood.outputs) * jnp.log(jnp.diagonal(problem.transform))
    return spread.updated(log_det=spread.log_det - 2 * jnp.sum(jacobian))


def require_evidence(likelihood: Likelihood) -> None:
    """Refuse an unknown noise that cannot be integrated out."""
    if likelihood.has_unknown_noise and not likelihood.quadratic:
        raise ValueError(
            f"The evidence of a {type(likelihood).__name__} needs its beta. Give it one, such as "
            "a fit's noise_precision, or add 'likelihood.beta' to over."
        )


def require_gaussian_prior(penalty: Penalty | None) -> None:
    """Refuse a penalty under which the posterior is far from Gaussian."""
    if not isinstance(penalty, Ridge | None):
        raise ValueError(
            f"A posterior or an evidence needs a Gaussian prior, which {type(penalty).__name__} "
            "is not. Use Ridge, or else jp.bootstrap for error bars and KFold for selection."
        )
