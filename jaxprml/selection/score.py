"""`jp.score`."""

from typing import Any

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jaxprml.arrays import compiled, with_fallback
from jaxprml.inputs import Data, Inputs, Table
from jaxprml.models.base import Factored, Model
from jaxprml.models.fitted import Fit
from jaxprml.models.fitting import (
    fit_data,
    in_dtype,
    quick_then_careful,
    raise_if_failed,
    read_call,
)
from jaxprml.pytree import is_traced
from jaxprml.selection.criteria import Criterion
from jaxprml.selection.judges import Judge, Verdict
from jaxprml.selection.splits import Splits
from jaxprml.solvers.problem import Limits
from jaxprml.status import Status, nan_unless


def score(
    model: Model,
    x: Any,
    t: Any,
    criterion: Criterion,
    *,
    weights: Any = None,
    per_target: bool = False,
    mesh: Mesh | None = None,
) -> Float[Array, "*K"]:
    """The `criterion` of `model` on x (N, D) and t: a scalar with exact derivatives.

    Lower is better. For held-out rows it is `sum(weights * loss(fit, x, t)) / sum(weights)`.
    With `per_target=True` there is a score for each column of t, and these add up to the whole.
    A `mesh` shards the rows, as in `jp.fit`.

    >>> def error(lam):
    ...     model = jp.Linear(penalty=jp.penalties.Ridge(lam), intercept=False)
    ...     return jp.score(model, [1.0], [2.0], jp.criteria.HoldOut([1.0], [0.0]))
    >>> print(np.round(jax.value_and_grad(error)(1.0), 6))  # (2 / (1 + lam))²
    [ 1. -1.]
    """
    model, inputs = read_call(model, x, t, weights, mesh)
    judge = bind(criterion, model, inputs, per_target)
    verdict = quick_then_careful(_score, model, *judge.shortened(model, (), inputs.data))
    if not is_traced(verdict.status) and (worst := np.max(np.asarray(verdict.status))):
        judge.check(model)
        raise_if_failed(
            worst, model, inputs, "A fit inside score", explain=lambda: judge.advice(worst)
        )
    return verdict.score


def bind(criterion: Criterion, model: Model, inputs: Inputs, per_target: bool = False) -> Judge:
    """`criterion`, checked, as arrays that match the data."""
    if not isinstance(criterion, Criterion):
        raise TypeError(f"criterion must be like jp.criteria.KFold(5), not {criterion!r}.")
    if per_target and inputs.data.t.ndim != 2:
        raise ValueError(f"per_target needs t of shape (N, K), not {inputs.data.t.shape}.")
    judge = criterion.bind(inputs).updated(per_target=bool(per_target))
    return _with_checked_targets(judge, model) if isinstance(judge, Splits) else judge


def _with_checked_targets(splits: Splits, model: Model) -> Splits:
    """No fit sees held-out targets, so refuse bad ones here. Traced ones make the score NaN."""
    if (held := splits.held_out) is None:
        return splits
    try:
        model.check_targets(Inputs(held, Table("x", held.x), Table("t", held.t), None))
    except ValueError as error:
        raise ValueError(f"HoldOut {error}") from None
    likelihood = getattr(model, "likelihood", None)
    if likelihood is None or not is_traced(held.t):
        return splits
    valid = likelihood.targets.contains(held.t).all()
    return splits.updated(test=nan_unless(valid, splits.test))


@compiled
def _score(model: Model, data: Data, judge: Judge, *, careful: bool) -> Verdict:
    def plain(model: Model, data: Data, judge: Judge) -> Verdict:
        return judge.score(model, data, None, careful)._replace(warm=None)

    def factored(model: Model, data: Data, judge: Judge) -> Verdict:
        return judge.one_from_factors(judge.factor(model, data, often=False), model, data)

    args = model, data.without_wild_rows(), judge
    if not (judge.per_target and judge.can_factor(model, (), data)):
        return plain(*args)
    if not careful:
        return factored(*args)
    return with_fallback(factored, plain, lambda v: v.status != Status.CONVERGED.value, *args)


def refit(model: Model, inputs: Inputs, factors: Factored | None = None) -> Fit:
    """The fit of a chosen model to all the rows, from their factors if those resolve it."""
    model = in_dtype(model, inputs.data.x.dtype)
    fit = None if factors is None else _fit_from(factors, model, inputs.data)
    if fit is None or int(fit.status) != Status.CONVERGED:
        fit = fit_data(model, inputs.data, None, Limits(), True)
    fit = fit.updated(input_names=inputs.x.names)
    raise_if_failed(fit.status, model, inputs, "The refit at the best point", explain=fit.explain)
    return fit


@compiled
def _fit_from(factors: Factored, model: Model, data: Data) -> Fit:
    return factors.fit(model, data.without_wild_rows())
