"""Evaluating a model over a grid of numbers, a chunk at a time."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxprml.arrays import (
    compiled,
    lanes_per_chunk,
    map_in_chunks,
    map_leaves,
    shortcut,
    under_jit,
    when,
)
from jaxprml.inputs import Data
from jaxprml.models.base import Fit, Folds, Model
from jaxprml.pytree import Record, is_traced, replace, static
from jaxprml.selection.splits import Splits
from jaxprml.solvers.problem import Limits
from jaxprml.status import Status

type Values = dict[str, Any]


class Results(NamedTuple):
    """What a grid yields. Each leaf starts with the grid's axes."""

    status: Array
    scores: Array | None
    fits: Fit | None


class Job(Record):
    """Everything that the points of a grid share."""

    model: Model
    data: Data
    splits: Splits | None
    keep_fits: bool = static()

    @property
    def lane_bytes(self) -> int:
        """The memory that one point needs."""
        return self.model.footprint(self.data)[0] * (len(self.splits.test) if self.splits else 1)


def evaluate_grid(job: Job, axes: Values, advance: Callable[[int], Any]) -> Results:
    """Results at every combination of the values in `axes`. `advance` is told of progress."""
    shape = tuple(len(values) for values in axes.values())
    fast = next((p for p, v in axes.items() if v.ndim == 1 and job.model.has_fast_path(p)), None)
    points = np.arange(math.prod(shape)).reshape(shape)
    if fast:
        # A chunk then varies in the fast axis alone.
        lines = np.moveaxis(points, list(axes).index(fast), -1).reshape(-1, len(axes[fast]))
        size = lanes_per_chunk(lines.shape[1], job.model.footprint(job.data)[1])
    else:
        lines = points.reshape(1, -1)
        size = lanes_per_chunk(points.size, job.lane_bytes)
    chunks = np.pad(lines, ((0, 0), (0, -lines.shape[1] % size)), mode="edge").reshape(-1, size)
    places = np.unravel_index(chunks, shape) if shape else ()
    values = {path: axes[path][place] for path, place in zip(axes, places, strict=True)}
    position = np.unique(chunks, return_index=True)[1].reshape(shape)

    if is_traced((job, axes)) or under_jit():
        results = _all_chunks(job, values, fast=fast)
        return map_leaves(lambda a: a.reshape(chunks.size, *a.shape[2:])[position], results)
    if fast and len(chunks) == 1:
        # The folds' work is then nearly all that a fit on all the data needs, so skip the refit.
        job = job.updated(keep_fits=True)
    parts = []
    for i, chunk in enumerate(chunks):
        parts.append(_first_success(fast, job, {path: array[i] for path, array in values.items()}))
        advance(len(np.unique(chunk)))
    if chunks.shape == (1, *shape):
        return parts[0]
    return map_leaves(lambda *arrays: np.concatenate(arrays)[position], *parts)


def _first_success(fast: str | None, job: Job, lanes: Values) -> Results:
    """On the host, a fallback is not even compiled unless it is needed."""
    if fast:
        for careful in (False, True):
            results = _fast_chunk(job, lanes, path=fast, careful=careful)
            if np.all(np.asarray(results.status) == Status.CONVERGED):
                return results
    return _plain_chunk(job, lanes)


@compiled
def _all_chunks(job: Job, values: Values, *, fast: str | None) -> Results:
    def chunk(lanes: Values) -> Results:
        if not fast:
            return _plain_chunk(job, lanes)
        fixed = lax.stop_gradient((job, lanes))
        results = _fast_chunk(*fixed, path=fast, careful=False)
        failed = jnp.any(results.status != Status.CONVERGED.value)
        results = when(failed, lambda args: _plain_chunk(*args), fixed, results)
        return shortcut(_plain_chunk, results, job, lanes)  # type: ignore[no-any-return]

    return lax.scan(  # type: ignore[no-any-return]
        lambda _, lanes: (None, jax.checkpoint(chunk)(lanes)), None, values, None if values else 1
    )[1]


@compiled
def _plain_chunk(job: Job, lanes: Values) -> Results:
    data = job.data.without_wild_rows()

    def point(lane: tuple[Values, Any]) -> Results:
        model, score, statuses, fit = replace(job.model, lane[0]), None, [], None
        if job.splits:
            score, status = job.splits.score(model, data)
            statuses.append(status)
        if job.keep_fits or not job.splits:
            fit = model.fit_arrays(data, None, Limits()).nan_if_failed()
            statuses.append(fit.status)
        return Results(
            functools.reduce(jnp.maximum, statuses), score, fit if job.keep_fits else None
        )

    count = len(next(iter(lanes.values()))) if lanes else 1
    return map_in_chunks(point, (lanes, jnp.arange(count)), job.lane_bytes)


@compiled
def _fast_chunk(job: Job, lanes: Values, *, path: str, careful: bool) -> Results:
    data, splits = job.data.without_wild_rows(), job.splits
    model = replace(job.model, {name: values[0] for name, values in lanes.items()})
    folds = splits.folds(data) if splits else Folds(data.frequencies[None])
    count = len(folds.weights)
    if job.keep_fits and splits and splits.train is not None:
        folds = folds._replace(weights=jnp.vstack([folds.weights, data.frequencies]))

    def then(fit: Fit, fold: Array) -> tuple[Any, Fit | None]:
        verdict = splits.judge(fit, data, jnp.minimum(fold, count - 1)) if splits else fit.status
        return verdict, fit.nan_if_failed() if job.keep_fits else None

    verdicts, fits = model.fit_path(path, lanes[path], data, folds, then, careful)
    fits = fits and fits[-1]
    if not splits:
        return Results(verdicts[0], None, fits)
    scores, status = splits.pool(data, *(part[:count] for part in verdicts))
    return Results(jnp.maximum(status, fits.status) if fits else status, scores, fits)
