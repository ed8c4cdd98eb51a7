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

from jaxprml.arrays import lanes_per_chunk, map_in_chunks, precise, shortcut, when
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

    if is_traced((job, axes)):
        results = _all_chunks(fast, job, values)
        return jax.tree.map(lambda a: a.reshape(chunks.size, *a.shape[2:])[position], results)  # type: ignore[no-any-return]
    parts = []
    for i, chunk in enumerate(chunks):
        lanes = {path: array[i] for path, array in values.items()}
        part = jax.device_get(_fast_chunk(fast, job, lanes)) if fast else None
        # On the host, the fallback is not even compiled unless it is needed.
        if part is None or np.any(part.status != Status.CONVERGED):
            part = jax.device_get(_plain_chunk(job, lanes))
        parts.append(part)
        advance(len(np.unique(chunk)))
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[position], *parts)  # type: ignore[no-any-return]


@functools.partial(jax.jit, static_argnums=0)
def _all_chunks(fast: str | None, job: Job, values: Values) -> Results:
    def chunk(lanes: Values) -> Results:
        if not fast:
            return _plain_chunk(job, lanes)  # type: ignore[no-any-return]
        fixed = lax.stop_gradient((job, lanes))
        results = _fast_chunk(fast, *fixed)
        failed = jnp.any(results.status != Status.CONVERGED.value)
        results = when(failed, lambda _: _plain_chunk(*fixed), results)
        return shortcut(_plain_chunk, results, job, lanes)  # type: ignore[no-any-return]

    return lax.map(jax.checkpoint(chunk), values, length=None if values else 1)


@jax.jit
@precise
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
    return map_in_chunks(point, (lanes, jnp.arange(count)), job.lane_bytes)  # type: ignore[no-any-return]


@functools.partial(jax.jit, static_argnums=0)
@precise
def _fast_chunk(path: str, job: Job, lanes: Values) -> Results:
    data, splits = job.data.without_wild_rows(), job.splits
    model = replace(job.model, {name: values[0] for name, values in lanes.items()})
    along = functools.partial(model.fit_path, path, lanes[path], data)
    scores, statuses, fits = None, [], None
    if splits:
        judged = along(splits.folds(data), lambda fit, split: splits.judge(fit, data, split))
        scores, status = splits.pool(data, *judged)
        statuses.append(status)
    if job.keep_fits or not splits:
        fits = along(Folds(data.frequencies[None]), lambda fit, _: fit.nan_if_failed())[0]
        statuses.append(fits.status)
    return Results(functools.reduce(jnp.maximum, statuses), scores, fits if job.keep_fits else None)
