"""The book's pictures of trade-offs: Lq contours, bias against variance, error against rejects."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxprml.decision.assess import RejectCurve
from jaxprml.plot.canvas import BEST, GREY, INK, Axes, axes, finish, mark_left_out, require
from jaxprml.plot.scales import read_scales
from jaxprml.selection.resampling import BiasVariance


def lq_contours(q: float, levels: Any = None, *, ax: Axes | None = None) -> Axes:
    """The curves |w1|^q + |w2|^q = level, PRML figure 3.3.

    By default there are four, which meet the axes at 1/4, 1/2, 3/4 and 1. The level `eta` bounds
    the coefficients that `jp.fit_budget` allows.

    >>> w1, w2 = jp.plot.lq_contours(1, levels=2).lines[0].get_data()
    >>> np.allclose(np.abs(w1) + np.abs(w2), 2)
    True
    """
    if np.ndim(q) or not 0 < q < np.inf:
        raise ValueError(f"q must be one positive number, not {q!r}.")
    q = float(q)
    levels = np.linspace(0.25, 1, 4) ** q if levels is None else np.ravel(levels).astype(float)
    if not np.all((levels > 0) & (levels < np.inf)):
        raise ValueError(f"levels must be positive numbers, not {levels}.")
    # An eighth of the curve, mirrored, so that the corners on the axes are exact.
    low = np.linspace(0, 0.5 ** (1 / q), 100) ** 2 / 0.5 ** (1 / q)
    high = (1 - low**q) ** (1 / q)
    quarter = np.r_[high + 1j * low, (low + 1j * high)[::-1]]
    curve = np.concatenate([quarter * turn for turn in (1, 1j, -1, -1j)])

    ax = axes(ax)
    colour = None
    for number, radius in enumerate(levels ** (1 / q)):
        name = None if number else f"q = {q:g}"
        (line,) = ax.plot(radius * curve.real, radius * curve.imag, color=colour, label=name)
        colour = line.get_color()
    for rule in ax.axhline, ax.axvline:
        rule(0, color=GREY, lw=0.6, zorder=1)
    ax.set_aspect("equal")
    return finish(ax, "w1", "w2")


def bias_variance(parts: Any, over: Mapping[str, Any], *, ax: Axes | None = None) -> Axes:
    """Squared bias, variance, noise and their total against a hyperparameter, PRML figure 3.6.

    Args:
        parts: results of `jp.bias_variance`, as a list or from `jax.vmap`.
        over: the name and the values of the hyperparameter, as `{"lam": lams}`.

    >>> xs, ts = np.zeros((2, 3)), np.array([[1, 1, 1], [3, 3, 3]])
    >>> parts = [jp.bias_variance(jp.Linear(), xs, ts, [0], [truth]) for truth in (0, 2)]
    >>> jp.plot.bias_variance(parts, {"truth": [0, 2]}).get_legend_handles_labels()[1]
    ['squared bias', 'variance', 'total', 'best']
    """
    listed = type(parts) in (list, tuple)
    for part in parts if listed else [parts]:
        require(part, BiasVariance, "plot.bias_variance takes results of jp.bias_variance")
    values = np.array(parts, float).T if listed else np.array(parts, float)
    if values.ndim != 2:
        raise ValueError(
            "plot.bias_variance needs one result for each value of one hyperparameter, but each "
            f"part has shape {values.shape[1:]}."
        )
    (scale,) = read_scales(over, values.shape[1:])
    bias, variance, noise = values[:, scale.order]
    total = bias + variance + noise

    ax = axes(ax)
    scale.apply(ax, "x")
    ax.plot(scale.places, bias, label="squared bias")
    ax.plot(scale.places, variance, label="variance")
    if noise.any():
        ax.plot(scale.places, noise, ":", color="0.45", label="noise")
    ax.plot(scale.places, total, color=INK, lw=2, label="total")
    if not (failed := np.isnan(total)).all():
        ax.plot(scale.places[np.nanargmin(total)], np.nanmin(total), label="best", **BEST)
    mark_left_out(ax, scale.places[failed], "failed")
    return finish(ax, scale.name, "expected squared error")


def reject_curve(curve: RejectCurve, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """The error on the accepted rows against the share rejected, from `jp.decision.reject_curve`.

    The end, where no row is left to have an error, is not drawn.

    >>> curve = jp.decision.reject_curve([[0.9, 0.1], [0.4, 0.6]], [0, 0])
    >>> print(jp.plot.reject_curve(curve).lines[0].get_xydata().tolist())
    [[0.0, 0.5], [0.5, 0.0]]
    """
    require(curve, RejectCurve, "plot.reject_curve takes a result of jp.decision.reject_curve")
    rejected, error = np.asarray(curve.rejected), np.asarray(curve.error)
    if error.ndim != 1:
        raise ValueError(f"plot.reject_curve draws one curve, not a batch of {error.shape[:-1]}.")
    ax = axes(ax)
    kept = rejected < rejected[-1]
    ax.plot(rejected[kept], error[kept], label=label)
    ax.set_xlim(0, 1)
    return finish(ax, "share of rows rejected", "error on the accepted rows")
