"""Curves over one input: a fit and its band, and basis functions."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxprml.bases import Basis, chain_features, chain_names, chain_with_inputs, place_chain
from jaxprml.inputs import read_new_rows
from jaxprml.models.classifier import ClassifierFit
from jaxprml.models.fitted import Fit
from jaxprml.models.linear_fit import LinearFit
from jaxprml.plot.canvas import INK, MOST_NAMED, RED, Axes, axes, finish, require, text
from jaxprml.plot.rows import Rows, grids, read_inputs, read_labels, read_rows, require_same_length
from jaxprml.selection.fit_grid import FitGrid

_POINTS = 400


def fit(
    fit: Any,
    x: Any,
    t: Any = None,
    *,
    level: float | None = 0.95,
    truth: Callable[[np.ndarray], Any] | None = None,
    span: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The prediction of a fit or a posterior over its one input, with its predictive band.

    A batch of fits gets a thin curve each and no band, and a classifier its class probabilities.

    Args:
        x, t: the rows to show. Without t, x gives only the range and the name of the input.
        level: the probability inside the band, or `None` for no band.
        truth: a function of (n,) inputs, drawn dashed.
        span: (low, high), in place of the range of x.
        label: the curve's name in the legend.

    >>> x, t = jp.datasets.sinusoid(jax.random.key(0), 25)
    >>> ax = jp.plot.fit(jp.fit(jp.Linear(), x, t), x, t)
    >>> ax.get_legend_handles_labels()[1]
    ['fit', '95% interval', 'data']
    """
    first = fit.batches[0] if isinstance(fit, FitGrid) else fit
    require(first, Fit, "plot.fit takes a result of jp.fit or jp.posterior, or a batch of fits")
    rows = read_inputs("fit", first, x, 1)
    (grid,) = grids(rows, span, _POINTS)
    if isinstance(first, ClassifierFit):
        ax, ylabel = _probabilities(fit, first, rows, t, grid, label, ax), "probability"
    else:
        ax, ylabel = _regression(fit, first, rows, t, grid, level, label, ax)
    if truth is not None:
        ax.plot(grid, np.asarray(truth(grid)), "--", color=INK, lw=1.2, label="truth")
    return finish(ax, rows.names[0], ylabel)


def _regression(
    fit: Any, first: Fit, rows: Rows, t: Any, grid: np.ndarray, level: Any, label: Any, ax: Any
) -> tuple[Axes, Any]:
    curves = _lanes(fit, fit.predict(grid))
    count, names = curves.shape[2], getattr(first, "target_names", None)
    targets = None if t is None else read_rows("t", t, names)
    if targets is not None:
        require_same_length(rows, targets.values)
        if targets.values.shape[1] != count:
            raise ValueError(f"The fit has {count} target(s), but t has {targets.values.shape[1]}.")
        names = targets.names
    names = names or (["t"] if count == 1 else [f"t{k}" for k in range(count)])
    band = None
    if level is not None and not fit.status.ndim:
        band = np.reshape(np.asarray(fit.predictive(grid).interval(level)), (2, len(grid), count))

    ax = axes(ax)
    plain = [label or ("fits" if fit.status.ndim else "fit")]
    colours = _draw_curves(ax, grid, curves, plain if count == 1 else _prefixed(label, names))
    for k, colour in enumerate(colours):
        if band is not None:
            name = None if k else f"{100 * level:g}% interval"
            _draw_band(ax, grid, band[..., k], colour, name)
        if targets is not None:
            name = None if "data" in ax.get_legend_handles_labels()[1] else "data"
            edge = INK if count == 1 else colour
            points = rows.values[:, 0], targets.values[:, k]
            ax.scatter(*points, s=18, c="white", edgecolors=edge, lw=0.9, zorder=3, label=name)
    return ax, names[0] if count == 1 else "t"


def _probabilities(
    fit: Any,
    first: ClassifierFit,
    rows: Rows,
    t: Any,
    grid: np.ndarray,
    label: Any,
    ax: Axes | None,
) -> Axes:
    curves = _lanes(fit, fit.predict_proba(grid))
    index = None if t is None else read_labels(first, t, rows)
    ax = axes(ax)
    for k, colour in enumerate(_draw_curves(ax, grid, curves, _prefixed(label, first.classes))):
        if index is not None:  # A rug for each class, under the curves.
            own = rows.values[index == k, 0]
            ax.scatter(own, np.full(len(own), -0.05 * (k + 1)), marker="|", color=colour, lw=0.8)
    ax.set_yticks(np.linspace(0, 1, 5))
    return ax


def _prefixed(label: str | None, names: Any) -> list[str]:
    return [f"{label}: {text(name)}" if label else text(name) for name in names]


def _lanes(fit: Fit, values: Any) -> np.ndarray:
    """Predictions as (fits, points, outputs)."""
    curves = np.asarray(values).reshape(fit.status.size, _POINTS, -1)
    if np.isnan(curves).all():
        raise ValueError("The fit failed and predicts only NaN, so there is nothing to draw.")
    return curves


def _draw_curves(ax: Axes, grid: np.ndarray, curves: np.ndarray, names: list[str]) -> list[Any]:
    """Each output in a colour of its own, which is returned."""
    kept = curves[~np.isnan(curves).all(axis=(1, 2))]
    alpha = max(0.1, min(1, 2 / len(kept) ** 0.5))
    style: dict[str, Any] = {"lw": 2} if len(curves) == 1 else {"lw": 0.9, "alpha": alpha}
    colours = []
    for k, name in enumerate(names):
        (first,) = ax.plot(grid, kept[0, :, k], label=name, **style)
        ax.plot(grid, kept[1:, :, k].T, color=first.get_color(), **style)
        colours.append(first.get_color())
    if failed := len(curves) - len(kept):
        ax.plot([], [], "x", color=RED, label=f"failed ({failed})")
    return colours


def _draw_band(ax: Axes, grid: np.ndarray, band: np.ndarray, colour: Any, name: Any) -> None:
    lower, upper = band
    style: dict[str, Any] = {"color": colour, "alpha": 0.18, "lw": 0}
    ax.fill_between(grid, lower, upper, label=name, **style)
    # matplotlib skips infinities, which would show the least certain part as the most certain.
    if (unbounded := np.isinf(upper - lower)).any():
        ax.fill_between(grid, 0, 1, where=unbounded, transform=ax.get_xaxis_transform(), **style)


def basis(basis: Any, x: Any, *, span: Any = None, ax: Axes | None = None) -> Axes:
    """Each basis function over one input.

    Args:
        basis: a basis or a tuple of them, which is placed on x if need be, or a linear fit.
        x: (N,) inputs, which give the range.
        span: (low, high), in place of the range of x.

    >>> len(jp.plot.basis(jp.bases.Gaussian(count=9), [0, 1]).lines)
    9
    """
    require(basis, Basis | tuple | list | LinearFit, "plot.basis takes a basis or a linear fit")
    is_fit = isinstance(basis, LinearFit)
    if is_fit and basis.status.ndim:
        raise ValueError("plot.basis draws one fit. Pick it from the batch, as fits[0].")
    rows = read_inputs("basis", basis if is_fit else None, x, 1)
    (grid,) = grids(rows, span, _POINTS)
    if is_fit:
        features, names = basis.features(grid), basis.feature_names
    else:
        known = jnp.asarray(read_new_rows(rows.values))
        named = chain_with_inputs(basis, 1, rows.names, None)
        placed = place_chain(named, known, jnp.ones(len(known), known.dtype))
        features = chain_features(placed, jnp.asarray(grid[:, None], known.dtype))
        names = chain_names(placed, (str(rows.names[0]),))
    ax = axes(ax)
    for curve, name in zip(np.asarray(features).T, names, strict=True):
        ax.plot(grid, curve, label=text(name) if len(names) <= MOST_NAMED // 2 else None)
    return finish(ax, rows.names[0], "basis function")
