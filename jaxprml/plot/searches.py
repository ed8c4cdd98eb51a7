"""What a sweep or a search found: coefficient paths, curves of scores, heat maps and histories."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxprml.models.linear_fit import LinearFit
from jaxprml.plot.canvas import (
    BEST,
    GREY,
    INK,
    MOST_NAMED,
    RED,
    Axes,
    axes,
    finish,
    mark_left_out,
    require,
    text,
)
from jaxprml.plot.scales import Scale, is_finite_number, read_scales, value_scale
from jaxprml.selection.sweep import Sweep
from jaxprml.selection.tune import Tuning


def path(
    result: Any,
    over: Mapping[str, Any] | None = None,
    *,
    target: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient along a sweep over one path. The ten that grow largest are named.

    Args:
        result: a sweep that kept its fits, or a batch of linear fits. A best point is marked.
        over: the name and the values of the horizontal axis. By default, each fit's `penalty.lam`.
        target: which column of a 2-D `coef`: a class's label, or a target's position.

    >>> model, over = jp.Linear(penalty=jp.penalties.Ridge(1.0)), {"penalty.lam": [0.1, 1, 10]}
    >>> ax = jp.plot.path(jp.sweep(model, [[0, 1], [1, 1], [2, 0]], [0, 1, 3], over=over))
    >>> ax.get_xlabel(), ax.get_xscale(), sorted(ax.get_legend_handles_labels()[1])
    ('penalty.lam', 'log', ['x0', 'x1'])
    """
    fits = result.fits if isinstance(result, Sweep) else result
    if fits is None:
        raise ValueError("This sweep kept no fits. Run it with keep_fits=True.")
    require(fits, LinearFit, "plot.path takes a batch of linear fits, from a sweep over numbers")
    if fits.status.ndim != 1:
        raise ValueError(
            f"plot.path draws a row of fits, but these have batch shape {fits.status.shape}. "
            "Sweep one path, or pick a row of a grid, as result.fits[0]."
        )
    (scale,) = read_scales(_lams(fits) if over is None else over, fits.status.shape)
    coef = _coefficients(fits, target)[scale.order]
    failed = np.isnan(coef).any(axis=1)
    ranked = np.argsort(-np.abs(coef[~failed]).max(axis=0, initial=0), kind="stable")
    named, names = np.sort(ranked[:MOST_NAMED]), fits.feature_names

    ax = axes(ax)
    scale.apply(ax, "x")
    ax.plot(scale.places, coef[:, ranked[MOST_NAMED:]], color=GREY, lw=0.7)
    for j in named:
        ax.plot(scale.places, coef[:, j], label=text(names[j]))
    mark_left_out(ax, scale.places[failed], "failed")
    if isinstance(result, Sweep) and result.scores is not None and result.scores.ndim == 1:
        best = np.nanargmin(np.asarray(result.scores)[scale.order])
        ax.axvline(scale.places[best], color=INK, ls=":", lw=1.2, label="best")
    return finish(ax, scale.name, "coefficient")


def _lams(fits: LinearFit) -> dict[str, Any]:
    lams = np.asarray(getattr(fits.placed_model.penalty, "lam", None))
    if lams.ndim != 1 or not np.ptp(lams):
        raise ValueError("These fits do not differ in a scalar penalty.lam. Pass their over.")
    return {"penalty.lam": lams}


def _coefficients(fits: LinearFit, target: Any) -> np.ndarray:
    coef = np.asarray(fits.coef)
    if coef.shape[2:] in ((), (1,)) and target is None:
        return coef.reshape(coef.shape[:2])
    if coef.ndim == 2:
        raise ValueError("These fits have one coefficient for each feature. Leave target out.")
    targets = list(fits.placed_model.classes or range(coef.shape[2]))
    if target not in targets:
        raise ValueError(f"coef has a column for each of {targets}. Choose one with target=.")
    return coef[:, :, targets.index(target)]


def sweep(
    result: Sweep, over: Mapping[str, Any], *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """The scores of a sweep against its last path, with a star on the best point.

    With two paths there is a curve for each value of the first, and with `per_target=True` one for
    each target. A point that failed leaves a gap in its curve, and a cross on the axis.

    Args:
        over: the same as in `jp.sweep`.
        label: the curve's name in the legend.

    >>> x, t = jp.datasets.sinusoid(jax.random.key(0), 25)
    >>> model = jp.Linear(jp.bases.Polynomial(9), penalty=jp.penalties.Ridge(1.0))
    >>> over = {"penalty.lam": np.geomspace(1e-9, 1, 10)}
    >>> result = jp.sweep(model, x, t, over=over, criterion=jp.criteria.LeaveOneOut())
    >>> jp.plot.sweep(result, over).get_xscale()
    'log'
    """
    scales, scores, failed = _read_sweep(result, over)
    if scores.ndim > 2:
        raise ValueError(
            f"plot.sweep draws one or two paths, or one with per_target, but the scores have shape "
            f"{scores.shape}. Sweep again with the others fixed at their best_params."
        )
    along, per_target = scales[-1], scores.ndim > len(scales)
    names: list[Any] = [label]
    if scores.ndim == 2:
        scores, failed = (scores.T, failed.T) if per_target else (scores, failed)
        each = [f"{text(scales[0].name)} = {value}" for value in scales[0].labels]
        names = [f"t{k}" for k in range(len(scores))] if per_target else each
        names = [f"{label}: {name}" if label else name for name in names]
    scores, failed = np.atleast_2d(scores, failed)

    ax = axes(ax)
    along.apply(ax, "x")
    finite = np.where(np.isfinite(scores), scores, np.nan)
    line = "" if along.kind == "names" else "-"
    for curve, name in zip(finite, names, strict=True):
        name = name if len(names) <= MOST_NAMED else None
        ax.plot(along.places, curve, marker="o", ms=3 if line else 6, ls=line, label=name)
    least = np.nanmin(finite, axis=1 if per_target else None, keepdims=True)
    rows = np.flatnonzero((finite == least).any(axis=1))[: None if per_target else 1]
    name = None if "best" in ax.get_legend_handles_labels()[1] else "best"
    best = np.nanargmin(finite[rows], axis=1)
    ax.plot(along.places[best], finite[rows, best], label=name, **BEST)
    for why, mask in _left_out(scores, failed):
        mark_left_out(ax, along.places[np.nonzero(mask)[1]], why)
    ax.set_yscale(value_scale(finite))
    return finish(ax, along.name, "score")


def heat_map(result: Sweep, over: Mapping[str, Any], *, ax: Axes | None = None) -> Axes:
    """The scores of a sweep over two paths, the first upwards and the second across.

    The best point has a star. A point that failed is blank, with a cross. The axes are in the units
    of the paths, so that `ax.plot` can add the trail of `jp.tune`.

    >>> x, t = jp.datasets.sinusoid(jax.random.key(0), 25)
    >>> model = jp.Linear(jp.bases.Gaussian(count=9), penalty=jp.penalties.Ridge(1.0))
    >>> over = {"basis.width": [0.003, 0.2, 9], "penalty.lam": [1e-9, 0.01, 100]}
    >>> result = jp.sweep(model, x, t, over=over, criterion=jp.criteria.LeaveOneOut())
    >>> jp.plot.heat_map(result, over).get_ylabel()
    'basis.width'
    """
    scales, scores, failed = _read_sweep(result, over)
    if len(scales) != 2 or scores.ndim != 2:
        raise ValueError(
            f"plot.heat_map draws two paths and one score, but this sweep has {len(scales)} "
            f"path(s) and scores of shape {scores.shape}. plot.sweep draws one path."
        )
    up, across = scales
    ax = axes(ax)
    from matplotlib.colors import PowerNorm

    across.apply(ax, "x")
    up.apply(ax, "y")
    mesh = ax.pcolormesh(
        across.edges(ax, "x"),
        up.edges(ax, "y"),
        np.ma.masked_invalid(scores),
        cmap="YlGnBu_r",
        # Either way, most colours go to the scores near the best.
        norm="log" if value_scale(scores) == "log" else PowerNorm(0.4),
    )
    ax.figure.colorbar(mesh, ax=ax, label="score")
    i, j = np.unravel_index(np.nanargmin(scores), scores.shape)
    ax.plot(across.places[j], up.places[i], label="best", **BEST)
    for why, mask in _left_out(scores, failed):
        rows, columns = np.nonzero(mask)
        if len(rows):
            name = f"{why} ({len(rows)})"
            ax.plot(across.places[columns], up.places[rows], "x", color=RED, label=name)
    return finish(ax, across.name, up.name)


def _read_sweep(result: Sweep, over: Any) -> tuple[list[Scale], np.ndarray, np.ndarray]:
    """The scales, and in their order the scores and which points failed."""
    require(result, Sweep, "A picture of scores takes a result of jp.sweep")
    if result.scores is None or result.best_params is None:
        raise ValueError("This sweep has no scores. Give it a criterion, or draw it by plot.path.")
    scales = read_scales(over, result.scores.shape[: len(result.paths)])
    _require_same_grid(result, over)
    order = np.ix_(*(scale.order for scale in scales))
    failed = np.asarray(result.status)[order] != 0
    return scales, np.where(failed, np.nan, np.asarray(result.scores, float)[order]), failed


def _require_same_grid(result: Sweep, over: Mapping[str, Any]) -> None:
    """Another grid of the same shape would put the scores in the wrong places."""
    if tuple(over) != result.paths:
        raise ValueError(f"This sweep was over {result.paths}, in that order, not {tuple(over)}.")
    scores, params = np.asarray(result.scores), result.best_params or {}
    if scores.ndim > len(over):  # Each target has a best point of its own.
        return
    best = np.unravel_index(np.nanargmin(scores), scores.shape)
    for (name, values), at in zip(over.items(), best, strict=True):
        given, found = list(values)[at], params[name]
        if all(map(is_finite_number, (given, found))) and not np.isclose(given, found, atol=0):
            raise ValueError(
                f"The sweep's best {name} is {found:g}, where over has {given:g}. Pass the same "
                "over that made it."
            )


def _left_out(scores: np.ndarray, failed: np.ndarray) -> list[tuple[str, np.ndarray]]:
    return [("failed", failed), ("infinite score", np.isinf(scores))]


def tuning(result: Tuning, path: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The score after each step of `jp.tune`, or with `path` each entry of the value there.

    >>> x = np.array([-2.0, -1, 1, 2])
    >>> model = jp.Linear(None, jp.likelihoods.Gaussian(1.0), jp.penalties.Ridge(1.0))
    >>> result = jp.tune(model, x, x / 2, over=["penalty.lam"], criterion=jp.criteria.Evidence())
    >>> print(jp.plot.tuning(result, "penalty.lam").lines[0].get_ydata()[-1].round(2))
    6.67
    """
    require(result, Tuning, "plot.tuning takes a result of jp.tune")
    if np.ndim(result.evaluations):
        raise ValueError(
            "plot.tuning draws one search. Pick it from the batch, as "
            "jax.tree.map(lambda a: a[0], result)."
        )
    trail: Any = result.history.scores
    if path is not None:
        if path not in result.best_params:
            raise ValueError(f"The search was over {list(result.best_params)}, not {path!r}.")
        if result.history.params is None:
            raise ValueError("This search was too large to keep its values. Leave path out.")
        trail = result.history.params[path]
    steps = np.arange(np.max(np.asarray(result.steps)) + 1)
    leaves = [np.asarray(leaf)[steps].reshape(len(steps), -1) for leaf in jax.tree.leaves(trail)]
    values = np.hstack(leaves)

    ax = axes(ax)
    for name, curve in zip(_entry_names(result, path, values.shape[1]), values.T, strict=True):
        ax.plot(steps, curve, marker="o", ms=3 if len(steps) <= 50 else 0, label=name)
    ax.locator_params(axis="x", integer=True)
    ax.set_yscale(value_scale(values))
    return finish(ax, "step", path or "score")


def _entry_names(result: Tuning, path: str | None, count: int) -> list[str | None]:
    if not 1 < count <= MOST_NAMED:
        return [None] * count
    if path is None or np.ndim(result.best_score):
        return [f"t{k}" for k in range(count)]
    fit = result.best_fit
    if path == "penalty.lam" and isinstance(fit, LinearFit):
        ungrouped = getattr(fit.placed_model.penalty, "groups", None) is None
        if ungrouped and np.shape(result.best_params[path]) == (len(fit.feature_names),):
            return [text(name) for name in fit.feature_names]
    if path == "kernel.gamma" and fit and fit.input_names and fit.placed_model.basis is None:
        return [text(name) for name in fit.input_names]
    return [f"{text(path)}[{j}]" for j in range(count)]
