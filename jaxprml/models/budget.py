"""Regularisation as a constraint on the coefficients, PRML 3.30."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxprml.arrays import (
    compiled,
    epsilon,
    fill_holes,
    map_leaves,
    moving_leaves,
    precise,
    ratio,
    select,
)
from jaxprml.inputs import Data, read_table
from jaxprml.models.fitted import Fit
from jaxprml.models.fitting import in_dtype, raise_if_failed, read_call
from jaxprml.models.linear import Linear
from jaxprml.penalties import Lasso, Lq, Ridge
from jaxprml.pytree import is_traced
from jaxprml.solvers.problem import RUNNING, Limits
from jaxprml.status import Status, first_status, nan_unless

_MANY_ENTRIES = 10**4
_MAX_FITS = 200


def fit_budget(model: Linear, x: Any, t: Any, eta: Any, *, weights: Any = None) -> Any:
    """The fit of greatest likelihood with sum(|coef|^q) <= eta.

    The model's penalty gives q: `Lasso`, `Ridge`, or `Lq` with q >= 1. The result is the fit that
    `jp.fit` gives at `placed_model.penalty.lam`, which is twice the constraint's multiplier, and
    0 if the budget is slack. The model's own `lam` is only a first guess. Several targets share
    the one budget, and so does a "penalized" intercept.

    >>> x = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    >>> fit = jp.fit_budget(jp.Linear(penalty=jp.penalties.Lasso(1.0)), x, x @ [1, 0.1], 0.75)
    >>> print(np.round(fit.coef, 6), np.round(fit.placed_model.penalty.lam, 6))
    [0.75 0.  ] 2.0
    """
    model, inputs = read_call(model, x, t, weights)
    eta = _read_budget(model, eta)
    result = _fit_budget(model, inputs.data, in_dtype(eta, inputs.data.x.dtype))
    result = result.updated(input_names=inputs.x.names)
    if not is_traced(result.status):
        if result.status == Status.INVALID_INPUT:  # Under `grad`, only now can they be read.
            _read_budget(*lax.stop_gradient((model, eta)))
        raise_if_failed(result.status, model, inputs, "The fit", True, lambda: _explain(result))
    return result


def _explain(fit: Fit) -> str | None:
    if fit.status == Status.MAX_STEPS:
        return "the solver ran out of steps. Lower eta, which strengthens the penalty."
    return fit.explain()


def _read_budget(model: Linear, eta: Any) -> Any:
    penalty = getattr(model, "penalty", None)
    if not isinstance(penalty, Lasso | Ridge | Lq):
        raise TypeError(
            "fit_budget takes q from the model's penalty, which must be a Lasso, a Ridge or an "
            f"Lq, not {penalty!r}."
        )
    if jnp.ndim(penalty.lam):
        raise ValueError("One budget gives one lam, so penalty.lam must be a scalar, such as 1.0.")
    eta, q = read_table("eta", eta).values, _exponent(model)
    if eta.ndim:
        raise ValueError(f"eta must be a scalar, not of shape {eta.shape}. For several, use vmap.")
    if not is_traced(q) and np.any(np.asarray(q) < 1):
        raise ValueError(
            f"penalty.q must be at least 1, not {q}: a budget that is not convex has no "
            "equivalent lam. Use jp.fit."
        )
    if not is_traced((eta, q)) and not _is_affordable(np.asarray(eta), np.asarray(q)):
        raise ValueError(
            f"eta must be positive, but it is {eta}. Only for q = 1 does a finite lam meet a "
            "budget of 0."
        )
    return eta


def _exponent(model: Any) -> Any:
    penalty = model.penalty
    return penalty.q if isinstance(penalty, Lq) else 1.0 if isinstance(penalty, Lasso) else 2.0


def _is_affordable(eta: Any, q: Any) -> Any:
    return (q >= 1).all() & ((eta > 0) | ((eta == 0) & (q == 1).all()))


def _spent(fit: Any) -> Array:
    """sum(|coef|^q), which is the penalty at lam = 2."""
    model, coef = fit.placed_model, fit.coef
    if model.intercept == "penalized":
        coef = jnp.concatenate([fit.intercept[None], coef])
    q = _exponent(model)
    penalty = model.with_lam(jnp.asarray(2, coef.dtype)).penalty
    if jnp.ndim(q):  # One for each row of `coef`.
        penalty = penalty.updated(q=q.reshape(-1, *[1] * (coef.ndim - 1)))
    return penalty.value(coef)  # type: ignore[no-any-return]


@compiled
def _fit_budget(model: Linear, data: Data, eta: Array) -> Any:
    data = data.without_wild_rows()
    # A kink is solved in the same frame at every lam, so all trials can share condensed rows.
    if model.penalty and model.penalty.has_kink and data.x.size >= _MANY_ENTRIES:
        model, data = model.condensed((), data)
    fit = _within(model, data, eta).nan_if_failed()
    lam = nan_unless(fit.ok, fit.placed_model.penalty.lam)
    return fit.updated(placed_model=fit.placed_model.with_lam(lam))


class _Search(NamedTuple):
    """A search for the lam that spends the budget. Spending falls as lam rises."""

    lam: Array
    #: lam lies between these. `failure` is the status of the fit at `low`.
    low: Array
    high: Array
    failure: Array
    #: The last two trials that spent anything, as rows of (lam, spending).
    trials: Array
    #: The factor to move by while the bracket is open at one end.
    stride: Array
    #: The last fit within the budget.
    fit: Any
    #: Usually zeros. A warm start that is within tolerance would not move, and so hide the slope.
    init: Array
    steps: Array
    status: Array


@jax.custom_jvp
def _within(model: Any, data: Data, eta: Array) -> Any:
    """The fit, by a secant search that is kept to a bracket. Its first trial is lam = 0."""
    eps, tol, info = epsilon(eta), Limits().tolerance(eta), jnp.finfo(eta.dtype)
    q = jnp.asarray(_exponent(model), eta.dtype)
    # This power of the spending is about linear in lam.
    power = jnp.where(jnp.min(q) == 1, 1, 1 / jnp.mean(q) - 1)
    guess = jnp.where(model.penalty.lam > 0, model.penalty.lam, 1)

    def trial(state: _Search) -> _Search:
        lam = state.lam
        fit = model.with_lam(lam).fit_arrays(data, state.init, Limits())
        spent = _spent(fit)
        # A fit fails for want of a penalty, so a failure counts as overspending.
        under = fit.ok & (spent <= eta)
        met = (under & (lam == 0)) | (fit.ok & (jnp.abs(spent - eta) < tol * eta))
        low = jnp.where(under, state.low, jnp.maximum(lam, state.low))
        high = jnp.where(under, lam, state.high)
        failure = jnp.where(under, state.failure, fit.status)

        telling = fit.ok & (spent > 0)
        trials = select(
            telling, jnp.stack([state.trials[1], jnp.stack([lam, spent])]), state.trials
        )
        (older, newer), (before, after) = trials[:, 0], trials[:, 1] ** power - eta**power
        secant = newer - after * (newer - older) / (after - before)
        gaining = telling & (jnp.abs(after) <= jnp.abs(before) / 2)
        inside = (secant > low * (1 - tol)) & (secant < high * (1 + tol))
        trusted = inside & (gaining | (state.steps % 2 == 1))
        middle = jnp.where(low > 0, jnp.sqrt(low) * jnp.sqrt(high), high / state.stride)
        middle = jnp.where(high < jnp.inf, middle, jnp.where(low > 0, low * state.stride, guess))
        within = jnp.clip(secant, low * (1 + 2 * eps), high * (1 - 2 * eps))
        following = jnp.clip(jnp.where(trusted, within, middle), info.tiny, info.max)
        # With many exact fits, the first trial may have missed those within the budget. If no
        # lam seems to spend it all, 0 is tried again from here.
        levelled = under & telling & (secant < 0) & ((low == 0) == (failure == Status.CONVERGED))

        closed = (high - low <= 8 * eps * low) | (high <= info.tiny) | (low >= info.max)
        status = first_status(
            (fit.status == Status.INVALID_INPUT, Status.INVALID_INPUT),
            (met, Status.CONVERGED),
            ((closed | (eta == jnp.inf)) & (failure != Status.CONVERGED), failure),
            (closed & (low > 0) & (high < jnp.inf), Status.CONVERGED),
            (closed, Status.ILL_CONDITIONED),
            (state.steps >= _MAX_FITS, Status.MAX_STEPS),
            otherwise=RUNNING,
        )
        return _Search(
            jnp.where(levelled, 0, following),
            low,
            high,
            failure,
            trials,
            jnp.where(trusted, state.stride, jnp.minimum(state.stride**2, eps**-0.25)),
            select(under | met | (high == jnp.inf), fit, state.fit),
            jnp.where(levelled, model.read_init(fit, data), 0),
            state.steps + 1,
            status,
        )

    zero = jnp.zeros_like(eta)
    shapes = jax.eval_shape(lambda: model.with_lam(zero).fit_arrays(data, None, Limits()))
    blank = map_leaves(jnp.zeros_like, shapes)
    start = _Search(
        lam=zero,
        low=zero,
        high=zero + jnp.inf,
        failure=first_status(),
        trials=jnp.full((2, 2), jnp.nan, eta.dtype),
        stride=zero + 2,
        fit=blank,
        init=model.read_init(blank, data),
        steps=jnp.int32(0),
        status=first_status((~_is_affordable(eta, q), Status.INVALID_INPUT), otherwise=RUNNING),
    )
    end = lax.while_loop(lambda state: state.status == RUNNING, trial, start)
    return end.fit.updated(status=end.status, steps=end.steps)


@precise
def _within_jvp(primals: Any, tangents: Any) -> Any:
    """The fit's own derivatives, with lam moving so that a binding budget stays spent."""
    model, data, _ = primals
    fit = _within(*primals)
    lam, init = fit.placed_model.penalty.lam, lax.stop_gradient(model.read_init(fit, data))
    moving, dots = moving_leaves(primals, tangents)

    def refit(lam: Array, moved: Any) -> tuple[Array, Any]:
        model, data, eta = fill_holes(moved, tuple(primals))
        fit = model.with_lam(lam).fit_arrays(data, init, Limits())
        return _spent(fit) - eta, fit

    _, linear = jax.linearize(refit, lam, moving)
    slope, _ = linear(jnp.ones_like(lam), map_leaves(jnp.zeros_like, moving))
    excess, _ = linear(jnp.zeros_like(lam), dots)
    return fit, linear(-excess * ratio(1, jnp.where(lam > 0, slope, 0)), dots)[1]


_within.defjvp(_within_jvp, symbolic_zeros=True)
