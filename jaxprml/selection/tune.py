"""`jp.tune`: hyperparameters by gradient."""

import numbers
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxprml.arrays import compiled, map_leaves, under_jit, when
from jaxprml.inputs import Inputs
from jaxprml.models.base import Model
from jaxprml.models.fitted import Fit
from jaxprml.models.fitting import in_dtype, raise_if_failed, read_call
from jaxprml.printing import brief, statuses
from jaxprml.pytree import Record, is_traced, replace
from jaxprml.selection.criteria import Criterion
from jaxprml.selection.descend import Plan, State, Task, advance, prepare
from jaxprml.selection.judges import Judge
from jaxprml.selection.optimum import differentiable
from jaxprml.selection.progress import progress
from jaxprml.selection.score import bind, refit
from jaxprml.selection.space import Space, Values, read_paths
from jaxprml.solvers.problem import RUNNING
from jaxprml.solvers.stochastic import require_optimizer
from jaxprml.status import Status, nan_unless

_NO_LIMIT = np.int32(2**31 - 1)
_SECONDS_BETWEEN_UPDATES = 0.2


class History(NamedTuple):
    """The score and the values after the opening scan, and after each step.

    Under `jit` and `vmap` it has `max_steps + 1` entries, which are NaN beyond the last step.
    """

    scores: Float[Array, "steps *K"]
    #: `None` if it could take over 256 MB.
    params: Values | None


class Tuning(Record):
    """The best point that `jp.tune` found, and how the search ended.

    With `per_target=True`, `best_score`, `status` and `steps` have an entry for each target.
    """

    best_params: Values
    best_score: Float[Array, "*K"]
    best_fit: Fit | None
    status: Int[Array, "*K"]
    steps: Int[Array, "*K"]
    #: How many times the score and its gradient were computed.
    evaluations: Int[Array, ""]
    history: History

    def __repr__(self) -> str:
        best = f"best_score={brief(self.best_score)}, best_params={brief(self.best_params)}"
        return f"Tuning({statuses(self.status, 'shape')}, steps={brief(self.steps)}, {best})"


def tune(
    model: Model,
    x: Any,
    t: Any,
    *,
    over: Sequence[str],
    criterion: Criterion,
    weights: Any = None,
    optimizer: Any = None,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    max_steps: int | None = None,
    per_target: bool = False,
) -> Tuning:
    """Minimise `jp.score` over the values at some paths, by their exact gradient.

    A short scan over scales comes first, so the model's own values are only a starting guess.

    Args:
        over: paths such as `"penalty.lam"`. An array there is tuned entry by entry. Each moves on
            the scale that its domain declares: log if positive, logit if between 0 and 1.
        criterion: from `jp.criteria`. Its loss must have a gradient.
        optimizer: any optax optimiser. The default is L-BFGS with a line search.
        bounds: (lower, upper) for some of the paths. `None` leaves a side open.
        max_steps: 500 by default. A search that does not converge warns, and keeps its best point.
        per_target: whether each column of t gets its own values.

    >>> x = np.array([-2.0, -1, 1, 2])
    >>> model = jp.Linear(None, jp.likelihoods.Gaussian(1.0), jp.penalties.Ridge(1.0))
    >>> result = jp.tune(model, x, x / 2, over=["penalty.lam"], criterion=jp.criteria.Evidence())
    >>> print(np.round(result.best_params["penalty.lam"], 2))  # 10² / (5² - 10), PRML 7.101
    6.67
    """
    model, inputs = read_call(model, x, t, weights)
    limits = read_paths(model, over, bounds)
    if optimizer is not None:
        require_optimizer(optimizer)
    max_steps = 500 if max_steps is None else max_steps
    if not isinstance(max_steps, numbers.Integral) or max_steps < 0:
        raise ValueError(f"max_steps must be a whole number of at least 0, not {max_steps}.")
    judge = bind(criterion, model, inputs, per_target)
    limits = in_dtype(limits, inputs.data.x.dtype)
    data, judge = judge.shortened(model, limits, inputs.data)
    task = Task(model, data, judge, limits, optimizer, int(max_steps))

    fixed = lax.stop_gradient(task) if is_traced(task) else task
    if is_traced(fixed) or under_jit():
        (space, state), factors = _search_traced(fixed), None
    else:
        plan, state = _search_on_host(fixed)
        _report(state.lanes, model, inputs, judge)
        space, factors = plan.space, plan.factors if judge.fits_once else None
    result = _collect(task, space, state, attach=is_traced(task))
    best_model = replace(model, result.best_params)
    result = result.updated(
        best_fit=refit(best_model, inputs, None if is_traced(task) else factors)
    )
    if is_traced(result.steps):
        return result
    length = int(np.max(np.asarray(result.steps))) + 1
    return result.updated(history=map_leaves(lambda a: np.asarray(a)[:length], result.history))


def _search_on_host(task: Task) -> tuple[Plan, State]:
    """In bursts, between which the bar moves. The rescue compiles only if the search needs it."""
    with progress(None, " scores") as report:
        for careful in (False, True):
            (plan, state), count, burst = prepare(task, careful=careful), 0, 4
            while np.any(np.asarray(state.lanes.status) == RUNNING) and not state.gave_up:
                began = time.perf_counter()
                state = advance(task, plan, state, np.int32(count + burst), careful=careful)
                report(int(state.evaluations) - count)
                count = int(state.evaluations)
                burst *= 4 if time.perf_counter() - began < _SECONDS_BETWEEN_UPDATES else 1
            if not state.gave_up:
                break
    return plan, state


@compiled
def _search_traced(task: Task) -> tuple[Space, State]:
    def search(task: Task, careful: bool) -> tuple[Space, State]:
        plan, state = prepare(task, careful=careful)
        state = advance(task, plan, state, _NO_LIMIT, careful=careful)
        return plan.space, state._replace(warm=None)

    if not task.can_factor:
        return search(task, careful=True)
    quick = search(task, careful=False)
    return when(quick[1].gave_up, lambda task: search(task, careful=True), task, quick)


def _report(lanes: Any, model: Model, inputs: Inputs, judge: Judge) -> None:
    """Raise if no point could be scored, and warn if the search stopped short."""
    score, status, sloped = map(np.asarray, (lanes.best.score, lanes.status, lanes.sloped))
    if (unscored := score == np.inf).any():
        worst = np.max(status[unscored])
        if worst == Status.DIVERGED:
            raise ValueError(
                "No point has a finite score and gradient. A held-out row may have probability 0, "
                "as it does if its class is absent from the training rows."
            )
        raise_if_failed(
            worst, model, inputs, "Every fit of the search", explain=lambda: judge.advice(worst)
        )
    if not sloped.any():
        raise ValueError(
            "The criterion has no gradient in these paths: it was 0 at every point tried. Use a "
            "smooth loss in place of a count of errors, widen any bounds, or use jp.sweep."
        )
    if codes := set(status[sloped].tolist()) - {Status.CONVERGED}:
        names = " and ".join(Status(code).name for code in sorted(codes))
        remedy = "Raise max_steps."
        if codes != {Status.MAX_STEPS}:
            remedy = (
                "The score still fell towards values at which fits fail, so it may have no "
                "minimum. Check best_params, and hold any that ran away with bounds=."
            )
        message = f"The search ended with {names}, and kept its best point so far. {remedy}"
        warnings.warn(message, stacklevel=3)


@compiled
def _collect(task: Task, space: Space, state: State, *, attach: bool) -> Tuning:
    lanes = state.lanes
    shape = (space.targets,) if space.targets else ()
    x, score = lanes.best.x, lanes.best.score.reshape(shape)
    if attach:
        x, score = differentiable(task, space, x, score)
    found = (lanes.best.score < jnp.inf) & lanes.sloped.any()
    # A target that no value affects, such as a constant one, is at its optimum anywhere.
    status = jnp.where(found & ~lanes.sloped, Status.CONVERGED.value, lanes.status)
    trail = None if state.points is None else jax.vmap(space.decode)(state.points)
    return Tuning(
        best_params=space.decode(nan_unless(found, x)),
        best_score=nan_unless(found.reshape(shape), score),
        best_fit=None,
        status=status.reshape(shape),
        steps=lanes.steps.reshape(shape),
        evaluations=state.evaluations,
        history=History(state.scores.reshape(-1, *shape), trail),
    )
