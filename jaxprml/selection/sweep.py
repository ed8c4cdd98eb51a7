"""`jp.sweep`: a model at every point of a grid, and the best of them."""

import collections
import itertools
import math
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int
from tqdm import tqdm

from jaxprml.inputs import Inputs
from jaxprml.models.base import Fit, Model
from jaxprml.models.fitting import fit_data, in_dtype, raise_if_failed, read_call
from jaxprml.pytree import Record, is_traced, replace, static
from jaxprml.selection.axes import Axis, read_axes
from jaxprml.selection.criteria import Criterion
from jaxprml.selection.evaluate import Job, evaluate_grid
from jaxprml.selection.fit_grid import FitGrid, merge_axes
from jaxprml.selection.score import bind
from jaxprml.solvers.problem import Limits
from jaxprml.status import Status


class Sweep(Record):
    """A grid's `status`, `scores` and `fits`, with axes in the order of `over`, and its best point.

    `fits` and `best_fit` are fitted on all the data.
    """

    status: Int[Array, "*grid"]
    scores: Float[Array, "*grid"] | None
    fits: Any
    best_score: Float[Array, ""] | None = None
    best_fit: Fit | None = None
    _best_numbers: dict[str, Any] | None = None
    _best_choices: tuple[tuple[str, Any], ...] = static(default=())

    @property
    def best_params(self) -> dict[str, Any] | None:
        """The best value at each path, ready for `jp.replace`."""
        return None if self._best_numbers is None else self._best_numbers | dict(self._best_choices)

    def __repr__(self) -> str:
        best = "" if self.scores is None else f", best_score={self.best_score}, {self.best_params}"
        return f"Sweep(shape={self.status.shape}{best})"


def sweep(
    model: Model,
    x: Any,
    t: Any,
    *,
    over: Mapping[str, Any],
    criterion: Criterion | None = None,
    weights: Any = None,
    keep_fits: bool | None = None,
) -> Sweep:
    """Fit `model`, or score it, at every combination of the values in `over`.

    Args:
        over: values for each path, as in `{"penalty.lam": lams, "basis.degree": [1, 2, 3]}`.
            Numbers share one compiled program. Static fields and whole parts are looped over.
        criterion: from `jp.criteria`. Without one there are no scores and no best point.
        keep_fits: whether to keep `fits`. By default, only without a criterion.

    The best point is chosen among those that converged. One warning tells of the others, and of
    a best point on the grid's edge. If every point fails, the error is raised.

    >>> x = np.linspace(-1, 1, 20)
    >>> t = x**3 + 0.01 * np.cos(40 * x)
    >>> model, over = jp.Linear(jp.bases.Polynomial(1)), {"basis.degree": [1, 3, 9]}
    >>> jp.sweep(model, x, t, over=over, criterion=jp.criteria.KFold(5)).best_params
    {'basis.degree': 3}
    """
    model, inputs = read_call(model, x, t, weights)
    axes = read_axes(model, over, inputs.data.x.dtype)
    splits = None if criterion is None else bind(criterion, inputs)
    job = Job(model, inputs.data, splits, splits is None if keep_fits is None else bool(keep_fits))
    result = _evaluate(job, axes, inputs)
    if not is_traced(result.status) and not np.any(np.asarray(result.status) == Status.CONVERGED):
        raise_if_failed(np.max(np.asarray(result.status)), model, inputs, "Every fit of the sweep")
    notes = _failure_notes(result.status)
    if result.scores is not None:
        result, edges = _with_best(result, model, inputs, axes)
        notes += edges
    if notes:
        warnings.warn(" ".join(notes), stacklevel=2)
    return result if job.keep_fits else result.updated(fits=None)


def _evaluate(job: Job, axes: list[Axis], inputs: Inputs) -> Sweep:
    shape = tuple(len(axis.values) for axis in axes)
    looped = tuple(i for i, axis in enumerate(axes) if axis.looped)
    numbers = {axis.path: axis.values for axis in axes if not axis.looped}
    hidden = False if "ipykernel" in sys.modules else None  # None: unless stderr is a terminal.
    parts = []
    with tqdm(total=math.prod(shape), delay=2, leave=False, disable=hidden) as bar:
        for choice in itertools.product(*(axes[i].values for i in looped)):
            changes = {axes[i].path: value for i, value in zip(looped, choice, strict=True)}
            model = in_dtype(replace(job.model, changes), job.data.x.dtype)
            parts.append(evaluate_grid(job.updated(model=model), numbers, bar.update))

    status, scores = jax.tree.map(
        lambda *a: merge_axes(list(a), shape, looped), *(p[:2] for p in parts)
    )
    fits: Any = None
    if all(part.fits for part in parts):
        batches = tuple(part.fits.updated(input_names=inputs.x.names) for part in parts)  # type: ignore[union-attr]
        fits = FitGrid(batches, shape, looped) if looped else batches[0]
    return jax.device_put(Sweep(status, scores, fits))  # type: ignore[no-any-return]


def _with_best(
    result: Sweep, model: Model, inputs: Inputs, axes: list[Axis]
) -> tuple[Sweep, list[str]]:
    """The result with its best point, and a note for each axis whose edge that lies on."""
    assert result.scores is not None
    scores = lax.stop_gradient(result.scores) if is_traced(result.scores) else result.scores
    traced = is_traced(scores)
    xp: Any = jnp if traced else np
    scores = xp.asarray(scores)
    # A failed point's score is NaN, which argmin would pick. Rank those after infinity.
    ranked = xp.where(xp.isnan(scores), np.inf, xp.minimum(scores, np.finfo(scores.dtype).max))
    best = xp.unravel_index(xp.argmin(ranked), scores.shape)
    chosen = list(zip(axes, best, strict=True))
    score = result.scores[best] if is_traced(result.scores) else jax.device_put(scores[best])
    numbers = {axis.path: axis.at(i) for axis, i in chosen if traced or not axis.looped}
    choices = tuple((axis.path, axis.at(i)) for axis, i in chosen if axis.path not in numbers)
    result = result.updated(best_score=score, _best_numbers=numbers, _best_choices=choices)
    if traced and any(axis.looped for axis in axes):
        return result, []  # The shape of the best fit is not known until the program runs.

    if result.fits is not None and not is_traced(result):
        fit = result.fits[tuple(map(int, best))]
    else:
        best_model = in_dtype(replace(model, numbers | dict(choices)), inputs.data.x.dtype)
        fit = fit_data(best_model, inputs.data, None, Limits(), True)
        raise_if_failed(fit.status, best_model, inputs, "The refit at the sweep's best point")
    edges = [] if traced else [axis.path for axis, i in chosen if axis.ends_at(i)]
    notes = [f"The best {path} is on the edge of the grid: extend the grid." for path in edges]
    return result.updated(best_fit=fit.updated(input_names=inputs.x.names)), notes


def _failure_notes(status: Array) -> list[str]:
    if is_traced(status):
        return []
    codes = np.ravel(np.asarray(status))
    counts = collections.Counter(codes[codes != Status.CONVERGED].tolist())
    causes = ", ".join(f"{count} {Status(code).name}" for code, count in counts.items())
    summary = f"{counts.total()} of {codes.size} points failed ({causes}), and hold NaN."
    return [summary] if counts else []
