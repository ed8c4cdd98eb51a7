"""`jp.posterior`: the Bayesian treatment of a `Linear` model, PRML 3.3 and 4.5."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxprml import solvers
from jaxprml.arrays import compiled, map_leaves, select
from jaxprml.inputs import Data, Inputs, Table, as_matrix, float_dtype
from jaxprml.models.base import classes_of
from jaxprml.models.belief import ClassifierPosterior, Posterior
from jaxprml.models.condensed import Condensed
from jaxprml.models.evidence import Joint, require_gaussian_prior, spread_of
from jaxprml.models.fitting import (
    in_dtype,
    quick_then_careful,
    raise_if_failed,
    read_call,
)
from jaxprml.models.linear import Linear, require_linear
from jaxprml.models.reading import Schema, basis_as_in, blank_row, read_more, settled
from jaxprml.models.setup import Setup
from jaxprml.pytree import agrees
from jaxprml.solvers.problem import Limits, Problem, Solution
from jaxprml.solvers.spread import Spread

# Up to this many coefficients a wide posterior is held as a matrix, which shows its null space.
_DENSE = 1024


def posterior(
    model: Linear, x: Any, t: Any, *, weights: Any = None, prior: Posterior | None = None
) -> Posterior:
    """p(coef, intercept | x, t) for a model with `Ridge` or no penalty.

    It is exact for a `Gaussian` likelihood (PRML 3.49), and otherwise Laplace's approximation
    N(mode, H⁻¹) (PRML 4.144). Whatever has no penalty has a flat prior. With `Gaussian()` the
    noise is integrated out, which without a penalty gives the classical standard errors.

    Args:
        model: a `jp.Linear`.
        x: (N,) or (N, D). With no rows, the result is the prior.
        t: (N,), or (N, K) for K targets.
        weights: (N,) frequencies.
        prior: an earlier posterior of this model, to which these rows are added.

    >>> model = jp.Linear(None, jp.likelihoods.Gaussian(1.0), jp.penalties.Ridge(1.0), False)
    >>> belief = jp.posterior(model, [1, 1], [1, 1])
    >>> print(belief.coef.round(4), belief.covariance.round(4), belief.log_evidence.round(4))
    [0.6667] [[0.3333]] -2.7205
    """
    require_linear(model, "posterior")
    require_gaussian_prior(model.penalty)
    if prior is not None:
        model = _continuing(model, prior)
    model, inputs = _read_rows(model, x, t, weights, prior)
    earlier = prior and prior.updated(input_names=None, target_names=None)
    result = quick_then_careful(infer, model, inputs.data, earlier)
    raise_if_failed(result.status, model, inputs, "The posterior")
    return result.updated(
        input_names=prior.input_names if prior else inputs.x.names,
        target_names=prior.target_names if prior else inputs.t.names,
    )


def _continuing(model: Linear, prior: Any) -> Linear:
    """`model` with the prior's basis, penalty and classes, from which it may not differ."""
    if not isinstance(prior, Posterior) or prior.status.ndim:
        raise TypeError(f"prior must be a single result of jp.posterior, not {prior!r}.")
    earlier = prior.placed_model
    given = basis_as_in(model, earlier, prior.schema), model.penalty
    if (
        type(model.likelihood) is not type(earlier.likelihood)
        or model.likelihood.has_unknown_noise != earlier.likelihood.has_unknown_noise
        or model.intercept != earlier.intercept
        or agrees(given, (earlier.basis, earlier.penalty)) is False
    ):
        raise ValueError(
            "The model differs from that of the prior, which settles the basis, the penalty and "
            "the kind of likelihood. Pass the same model for each batch, or prior.placed_model."
        )
    likelihood = earlier.likelihood if classes_of(earlier) else model.likelihood
    return earlier.updated(likelihood=likelihood)  # type: ignore[no-any-return]


def _read_rows(
    model: Linear, x: Any, t: Any, weights: Any, prior: Posterior | None
) -> tuple[Linear, Inputs]:
    schema = prior.schema if prior else None
    if np.shape(t)[:1] == (0,) and np.shape(x)[:1] == (0,):
        if not model.is_placed:
            raise ValueError("No rows can place the basis. Give each of its fields a value.")
        if schema is None:
            model, table = settled(model, x, t)
            count, dtype = as_matrix(table).values.shape[1], float_dtype(table.values)
            schema = Schema(
                table.names, None, count, () if model.classes else np.shape(t)[1:], dtype
            )
        # One row of weight 0 stands in, so that no array is empty.
        x = Table("x", blank_row(model, schema.num_inputs)[None], schema.input_names)
        t, weights = (
            [model.classes[0]] if model.classes else np.zeros((1, *schema.target_shape)),
            [0],
        )
    if schema is None:
        return read_call(model, x, t, weights)
    return in_dtype(model, schema.dtype), read_more(model, schema, x, t, weights)


@compiled
def infer(model: Linear, data: Data, prior: Posterior | None, *, careful: bool) -> Posterior:
    """`posterior` on arrays, without its errors."""
    setup, weights, empty = _set_up(model, data, prior)

    def infer_one(problem: Problem, earlier: Any) -> tuple[Solution, Joint, Spread]:
        joint, belief = earlier or (Joint.of_prior(problem), None)
        problem, start = problem.updated(prior=belief), belief.mean if belief else None
        solution = solvers.solve(problem, start, Limits(careful=careful))
        blank = map_leaves(jnp.zeros_like, solution)
        solution = select(empty, blank._replace(u=belief.mean) if belief else blank, solution)
        problem = problem.updated(weights=weights)
        spread = spread_of(problem, solution.u, careful, _DENSE)
        return solution, joint.with_rows(problem, solution), spread

    solution, joint, spread = setup.by_target(
        infer_one, prior and (prior.joint, prior.precisions())
    )
    fit = setup.finish(solution).unless_unresolved(spread.resolved)
    if prior is not None:
        fit = fit.updated(status=jnp.where(prior.ok, fit.status, prior.status))
    # Targets that differ only in t have one spread between them.
    shared = data.t.ndim == 1 or (setup.has_one_hessian and (prior is None or prior.shared))
    if shared and data.t.ndim > 1:
        spread = map_leaves(lambda a: a[..., 0], spread)
    kind = ClassifierPosterior if classes_of(model) else Posterior
    return kind(**vars(fit), joint=joint, spread=spread, shared=shared).with_noise().nan_if_failed()


def _set_up(model: Linear, data: Data, prior: Posterior | None) -> tuple[Setup, Array, Array]:
    """The set-up, the weights, and whether they are all 0.

    If so, the solver gets blank rows to work on, and its answer is to be set aside.
    """
    weights, empty = data.frequencies, jnp.all(data.frequencies == 0) & model.is_placed
    if data.weights is not None and not isinstance(data, Condensed):
        x = jnp.full_like(data.x, blank_row(model, data.x.shape[1])[None])
        stand_in = Data(x, jnp.zeros_like(data.t), jnp.ones_like(weights))
        data = select(empty, stand_in, data.without_wild_rows())
    setup = Setup.of(model, data, frame=prior and prior.frame)
    if (offset := setup.frame.offset) is not None:
        before: Any = prior.frame.offset if prior else 0
        setup = setup._replace(frame=setup.frame.updated(offset=jnp.where(empty, before, offset)))
    return setup, weights, empty
