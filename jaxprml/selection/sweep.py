"""`jp.sweep`: a model at every point of a grid, and the best of them."""

import itertools
import math
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jaxprml.arrays import compiled, map_leaves, shortcut
from jaxprml.devices import require_mesh
from jaxprml.inputs import Data, Inputs
from jaxprml.models.base import Factored, Model, classes_of
from jaxprml.models.fitted import Fit
from jaxprml.models.fitting import in_dtype, raise_if_failed, read_call
from jaxprml.models.reading import with_inputs_of
from jaxprml.printing import brief, statuses
from jaxprml.pytree import Record, is_traced, replace, static
from jaxprml.selection.axes import Axis, read_axes
from jaxprml.selection.criteria import Criterion
from jaxprml.selection.evaluate import Job, evaluate_grid
from jaxprml.selection.fit_grid import FitGrid, merge_axes
from jaxprml.selection.judges import Judge, plain_score
from jaxprml.selection.progress import failure_notes, progress
from jaxprml.selection.score import bind, refit
from jaxprml.sizes import require_room


class Sweep(Record):
    """A grid's `status`, `scores` and `fits`, with axes in the order of `over`, and its best point.

    `fits` and `best_fit` are fitted on all the data. With `per_target=True`, `status`, `scores`
    and `best_score` have a last axis for the targets.
    """

    status: Int[Array, "*grid"]
    scores: Float[Array, "*grid"] | None
    fits: Any
    best_score: Float[Array, ""] | None = None
    best_fit: Fit | None = None
    #: The path of each axis.
    paths: tuple[str, ...] = static(default=())
    _best_numbers: dict[str, Any] | None = None
    _best_choices: tuple[tuple[str, Any], ...] = static(default=())

    @property
    def best_params(self) -> dict[str, Any] | None:
        """The best value at each path, ready for `jp.replace`."""
        return None if self._best_numbers is None else self._best_numbers | dict(self._best_choices)

    def __repr__(self) -> str:
        best = f", best_score={brief(self.best_score)}, best_params={brief(self.best_params)}"
        return f"Sweep({statuses(self.status, 'shape')}{'' if self.scores is None else best})"


def sweep(
    model: Model,
    x: Any,
    t: Any,
    *,
    over: Mapping[str, Any],
    criterion: Criterion | None = None,
    weights: Any = None,
    keep_fits: bool | None = None,
    per_target: bool = False,
    mesh: Mesh | None = None,
) -> Sweep:
    """Fit `model`, or score it, at every combination of the values in `over`.

    Args:
        over: values for each path, as in `{"penalty.lam": lams, "basis.degree": [1, 2, 3]}`.
            Numbers share one compiled program. Static fields and whole parts are looped over.
        criterion: from `jp.criteria`. Without one there are no scores and no best point.
        keep_fits: whether to keep `fits`. By default, only without a criterion.
        per_target: whether each column of t gets its own best point.
        mesh: devices to share the points among. Each holds all the rows.

    The best point is chosen among those that converged. One warning tells of the others, and of
    a best point on the grid's edge. If every point fails, the error is raised.

    >>> x = np.linspace(-1, 1, 20)
    >>> t = x**3 + 0.01 * np.cos(40 * x)
    >>> model, over = jp.Linear(jp.bases.Polynomial(1)), {"basis.degree": [1, 3, 9]}
    >>> jp.sweep(model, x, t, over=over, criterion=jp.criteria.KFold(5)).best_params
    {'basis.degree': 3}
    """
    require_mesh(mesh)
    model, inputs = read_call(model, x, t, weights)
    axes = read_axes(model, over, inputs.data.x.dtype)
    judge = None if criterion is None else bind(criterion, model, inputs, per_target)
    if per_target:
        _require_separable(model, axes, judge)
    keep_fits = judge is None if keep_fits is None else bool(keep_fits)
    data = inputs.data
    if judge is not None and mesh is None:
        data, judge = judge.shortened(model, [axis.path for axis in axes], data)
    job = Job(model, data, judge, keep_fits, mesh)
    result, factors = _evaluate(job, axes, inputs)
    notes = failure_notes(result.status, "points")
    if notes:
        status = np.asarray(result.status).reshape(-1, *result.status.shape[len(axes) :])
        advice = judge.advice(status) if judge else None
        if status.all(axis=0).any():
            subject = "Every fit of the sweep"
            raise_if_failed(status.max(), model, inputs, subject, explain=lambda: advice)
        notes += [f"There, {advice}"] if advice else []
    if judge is not None:
        result, edges = _with_best(result, job, inputs, axes, factors)
        notes += edges
    if notes:
        warnings.warn(" ".join(notes), stacklevel=2)
    return result if job.keep_fits else result.updated(fits=None)


def _require_separable(model: Model, axes: list[Axis], judge: Judge | None) -> None:
    if judge is None:
        raise ValueError("per_target needs a criterion, to choose each target's best point.")
    for axis in axes:
        model.per_target(axis.path, np.zeros(1))  # type: ignore[arg-type]
        if axis.looped:
            raise ValueError(f"With per_target, the values of {axis.path} must be numbers.")


def _evaluate(job: Job, axes: list[Axis], inputs: Inputs) -> tuple[Sweep, Factored | None]:
    shape, paths = tuple(len(axis.values) for axis in axes), tuple(axis.path for axis in axes)
    looped = tuple(i for i, axis in enumerate(axes) if axis.looped)
    numbers = {axis.path: axis.values for axis in axes if not axis.looped}
    choices = itertools.product(*(axes[i].values for i in looped))
    changes = ({axes[i].path: v for i, v in zip(looped, choice, strict=True)} for choice in choices)
    models, points = [_changed(job.model, own, inputs) for own in changes], math.prod(shape)
    if job.keep_fits:
        size = points // len(models) * sum(model.footprint(job.data)[1] for model in models)
        require_room(f"Keeping {points:,} fits", size, "Pass a criterion, and no keep_fits.")
    with progress(points, " points") as advance:
        parts = [evaluate_grid(job.updated(model=model), numbers, advance) for model in models]

    status, scores = jax.tree.map(
        lambda *a: merge_axes(list(a), shape, looped), *(p[:2] for p in parts)
    )
    fits: Any = None
    if all(part.fits for part in parts):
        batches = tuple(part.fits.updated(input_names=inputs.x.names) for part in parts)  # type: ignore[union-attr]
        fits = FitGrid(batches, shape, looped) if looped else batches[0]
    result = Sweep(status, scores, fits, paths=paths)
    return _on_device(result), None if looped else parts[0].factors


def _on_device[T](tree: T) -> T:
    return map_leaves(lambda a: a if isinstance(a, jax.Array) else jax.device_put(a), tree)


def _changed(model: Model, changes: Mapping[str, Any], inputs: Inputs) -> Model:
    """`replace`, for a model that has been read. A new likelihood needs the classes too."""
    model = with_inputs_of(replace(model, changes), inputs)
    if inputs.classes and any(path.split(".")[-1] in ("likelihood", "classes") for path in changes):
        model = model.with_classes(inputs.classes.labels_at(np.arange(len(inputs.classes))))
    if classes_of(model) != inputs.classes:
        raise ValueError("The points of a sweep must share their classes, or all have none.")
    return in_dtype(model, inputs.data.x.dtype)


def _with_best(
    result: Sweep, job: Job, inputs: Inputs, axes: list[Axis], factors: Factored | None
) -> tuple[Sweep, list[str]]:
    """The result with its best point, and a note for each axis whose edge that lies on."""
    scores = result.scores
    assert scores is not None
    assert job.judge is not None
    best, score = _least(scores, len(axes))
    chosen, traced = list(zip(axes, best, strict=True)), is_traced(score)
    numbers = {axis.path: axis.at(i) for axis, i in chosen if traced or not axis.looped}
    choices = tuple((axis.path, axis.at(i)) for axis, i in chosen if axis.path not in numbers)
    if job.judge.per_target:
        by_target = {
            p: (jnp if is_traced(v) else np).moveaxis(v, 0, -1) for p, v in numbers.items()
        }
        numbers = {path: job.model.per_target(path, values) for path, values in by_target.items()}
    result = result.updated(_best_numbers=numbers, _best_choices=choices)
    if traced and any(axis.looped for axis in axes):
        # The shape of the best fit is not known until the program runs.
        return result.updated(best_score=scores[best]), []

    model = _changed(job.model, numbers | dict(choices), inputs)
    if is_traced(scores):  # Only the best point is differentiated, so no other can fail it.
        score = _scored_as(score, model, job.data, job.judge)
    if result.fits is not None and not is_traced(result) and not job.judge.per_target:
        fit = result.fits[tuple(map(int, best))]
    else:
        fit = refit(model, inputs, factors)
    edges = [axis.path for axis, i in chosen if not traced and axis.ends_at(i)]
    notes = [f"The best {path} is on the edge of the grid: extend the grid." for path in edges]
    return result.updated(best_score=_on_device(score), best_fit=fit), notes


def _least(scores: Array, rank: int) -> tuple[tuple[Any, ...], Any]:
    """The place of the least score on the grid's `rank` axes, and that score as a constant."""
    scores = lax.stop_gradient(scores) if is_traced(scores) else scores
    xp: Any = jnp if is_traced(scores) else np
    flat = xp.asarray(scores).reshape(-1, *scores.shape[rank:])
    # A failed point's score is NaN, which argmin would pick. Rank those after infinity.
    best = xp.argmin(
        xp.where(xp.isnan(flat), np.inf, xp.minimum(flat, np.finfo(flat.dtype).max)), 0
    )
    least = xp.take_along_axis(flat, xp.asarray(best)[None], axis=0)[0]
    if xp is np and np.any(least == np.inf):
        raise ValueError(
            "Every score is infinite, so none is best. A held-out row has probability 0, as it "
            "does if its class is absent from the training rows. Merge or drop rare classes."
        )
    return xp.unravel_index(best, scores.shape[:rank]), least


@compiled
def _scored_as(score: Array, model: Model, data: Data, judge: Judge) -> Array:
    return shortcut(plain_score, score, model, data, judge)  # type: ignore[no-any-return]
