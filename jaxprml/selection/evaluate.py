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
    under_jit,
    with_fallback,
)
from jaxprml.devices import padded, spread_lanes
from jaxprml.inputs import Data
from jaxprml.models.base import Factored, Folds, Model
from jaxprml.models.fitted import Fit
from jaxprml.pytree import Record, is_traced, replace, static
from jaxprml.selection.judges import Judge
from jaxprml.selection.space import Values
from jaxprml.selection.splits import Splits
from jaxprml.solvers.problem import Limits
from jaxprml.status import Status


class Results(NamedTuple):
    """What a grid yields. Each leaf starts with the grid's axes."""

    status: Array
    scores: Array | None
    fits: Fit | None
    #: The factorisation of all the rows, if the scores came from one.
    factors: Factored | None = None


class Job(Record):
    """Everything that the points of a grid share."""

    model: Model
    data: Data
    judge: Judge | None
    keep_fits: bool = static()
    mesh: Any = static(default=None)

    @property
    def devices(self) -> int:
        """How many chunks run at once."""
        return 1 if self.mesh is None else int(self.mesh.size)

    @property
    def lane_bytes(self) -> int:
        """The memory that one point needs."""
        if self.judge is None:
            return self.model.footprint(self.data)[0]
        return self.judge.lane_bytes(self.model, self.data)


def evaluate_grid(job: Job, axes: Values, advance: Callable[[int], Any]) -> Results:
    """Results at every combination of the values in `axes`. `advance` is told of progress."""
    shape, judge = tuple(len(values) for values in axes.values()), job.judge
    by_path = judge is None or isinstance(judge, Splits)
    scalars = [path for path, values in axes.items() if values.ndim == 1]
    if judge and axes and len(scalars) == len(axes) and not job.keep_fits:
        shares = judge.per_target or not by_path  # Paths share more across folds than factors do.
        if shares and judge.can_factor(job.model, axes, job.data):
            return _factored_grid(job, axes, advance)

    fast = next((path for path in scalars if by_path and job.model.has_fast_path(path)), None)
    chunks = _chunks(job, shape, list(axes).index(fast) if fast else None)
    values = _values_at(axes, chunks)
    position = np.unique(chunks, return_index=True)[1].reshape(shape)
    if is_traced((job, axes)) or under_jit():
        results = _all_chunks(job, values, fast=fast)
        return map_leaves(lambda a: a.reshape(chunks.size, *a.shape[2:])[position], results)
    if fast and len(chunks) == 1 and not (judge and judge.per_target):
        # The folds' work is then nearly all that a fit on all the data needs, so skip the refit.
        job = job.updated(keep_fits=True)
    parts = []
    for i, chunk in enumerate(chunks):
        parts.append(_first_success(fast, job, {path: array[i] for path, array in values.items()}))
        advance(len(np.unique(chunk)))
    if chunks.shape == (1, *shape):
        return parts[0]
    return map_leaves(lambda *arrays: np.concatenate(arrays)[position], *parts)


def _chunks(job: Job, shape: tuple[int, ...], along: int | None) -> np.ndarray:
    """The grid's points by number, in rows of one length. A row varies only `along` a fast axis."""
    points = np.arange(math.prod(shape)).reshape(shape)
    if along is None:
        return _in_rows(points.reshape(1, -1), job.lane_bytes, job.devices)
    lines = np.moveaxis(points, along, -1).reshape(-1, shape[along])
    return _in_rows(lines, job.model.footprint(job.data)[1], job.devices)


def _in_rows(lines: np.ndarray, lane_bytes: int, devices: int) -> np.ndarray:
    """Each row holds a piece of a line for each device. The last point fills any gap."""
    count, length = lines.shape
    size = lanes_per_chunk(-(-length // -(-devices // count)), lane_bytes)
    pieces = np.pad(lines, ((0, 0), (0, -length % size)), mode="edge").reshape(-1, size)
    pieces = padded(pieces, devices, "edge")
    return pieces.reshape(-1, devices * size)


def _spread(function: Callable[..., Results]) -> Callable[..., Results]:
    """The compiled `function(job, lanes)`, with the lanes shared among the job's devices."""

    @functools.wraps(function)
    def wrapper(job: Job, lanes: Values, **options: Any) -> Results:
        return spread_lanes(functools.partial(function, **options), job, lanes, job.mesh)

    return compiled(wrapper)


def _values_at(axes: Values, points: np.ndarray) -> Values:
    places = np.unravel_index(points, [len(values) for values in axes.values()]) if axes else ()
    return {path: axes[path][place] for path, place in zip(axes, places, strict=True)}


def _factored_grid(job: Job, axes: Values, advance: Callable[[int], Any]) -> Results:
    """Every point from one factorisation, and on their own those that it cannot resolve."""
    shape = tuple(len(values) for values in axes.values())
    lanes = _values_at(axes, np.arange(math.prod(shape)))
    if is_traced((job, axes)) or under_jit():
        results = _factored_or_plain(job, lanes)
    else:
        results = _factored_chunk(job, lanes)
        status, scores = np.array(results.status), np.array(results.scores)
        failed = np.flatnonzero(status.reshape(len(status), -1).any(axis=1))
        advance(len(status) - len(failed))
        for chunk in _in_rows(failed[None], job.lane_bytes, job.devices) if len(failed) else ():
            status[chunk], scores[chunk], *_ = _plain_chunk(job, _values_at(axes, chunk))
            advance(len(np.unique(chunk)))
        results = results._replace(status=status, scores=scores)  # type: ignore[arg-type]
    status, scores = map_leaves(lambda a: a.reshape(shape + a.shape[1:]), results[:2])  # type: ignore[assignment]
    return results._replace(status=status, scores=scores)  # type: ignore[arg-type]


@_spread
def _factored_chunk(job: Job, lanes: Values) -> Results:
    assert job.judge is not None
    data = job.data.without_wild_rows()
    models = jax.vmap(lambda values: replace(job.model, values))(lanes)
    factors = job.judge.factor(job.model, data, often=job.judge.per_target)
    scores, status, _ = job.judge.from_factors(factors, models, data)
    reusable = job.judge.fits_once and job.mesh is None
    return Results(status, scores, None, factors.without_rows() if reusable else None)


@compiled
def _factored_or_plain(job: Job, lanes: Values) -> Results:
    def factored(job: Job, lanes: Values) -> Results:
        return _factored_chunk(job, lanes)._replace(factors=None)

    return with_fallback(factored, _plain_chunk, _failed, job, lanes)


def _failed(results: Results) -> Array:
    return results.status != Status.CONVERGED.value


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
        quick = functools.partial(_fast_chunk, path=fast, careful=False)
        return with_fallback(quick, _plain_chunk, _failed, job, lanes)

    return lax.scan(  # type: ignore[no-any-return]
        lambda _, lanes: (None, jax.checkpoint(chunk)(lanes)), None, values, None if values else 1
    )[1]


@_spread
def _plain_chunk(job: Job, lanes: Values) -> Results:
    data = job.data.without_wild_rows()

    def point(lane: tuple[Values, Any]) -> Results:
        model, score, statuses, fit = replace(job.model, lane[0]), None, [], None
        if job.judge:
            score, status, _ = job.judge.score(model, data)
            statuses.append(status)
        if job.keep_fits or not job.judge:
            fit = model.fit_arrays(data, None, Limits()).nan_if_failed()
            statuses.append(fit.status)
        return Results(
            functools.reduce(jnp.maximum, statuses), score, fit if job.keep_fits else None
        )

    count = len(next(iter(lanes.values()))) if lanes else 1
    return map_in_chunks(point, (lanes, jnp.arange(count)), job.lane_bytes)


@_spread
def _fast_chunk(job: Job, lanes: Values, *, path: str, careful: bool) -> Results:
    data, splits = job.data.without_wild_rows(), job.judge
    assert isinstance(splits, Splits | None)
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
    scores, status, _ = splits.pool(data, *(part[:count] for part in verdicts))
    if fits:
        status = jnp.maximum(status, fits.status.reshape(-1, *[1] * (status.ndim - 1)))
    return Results(status, scores, fits)
