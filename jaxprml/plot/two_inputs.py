"""A classifier's decisions over the plane of two inputs."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxprml import decision
from jaxprml.bases import chain_features
from jaxprml.models.classifier import ClassifierFit
from jaxprml.models.svm_fit import SVMFit
from jaxprml.plot.canvas import GREY, INK, Axes, axes, finish, require, text
from jaxprml.plot.rows import grids, read_inputs, read_labels

_POINTS = 300
_MARKERS = "o^sDvP<"
_TINT = 0.2


def regions(
    fit: Any,
    x: Any,
    t: Any = None,
    *,
    loss: Any = None,
    threshold: Any = None,
    reject_cost: Any = None,
    actions: Sequence[str] | None = None,
    span: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Where a classifier of two inputs makes each decision, and where it rejects.

    An SVM also gets its margins, dashed, and a ring round each row of x that is a support vector.

    Args:
        x, t: the rows to show. Without t, x gives only the range and the names of the inputs.
        loss, threshold, reject_cost: as in `jp.decision.decide`. They need probabilities.
        actions: a name for each column of `loss`, if its columns are not the classes.
        span: (low, high), or such a pair for each input, in place of the range of x.

    >>> x, t = np.array([[0, 0], [0, 1], [2, 0], [2, 1]]), ["cat", "cat", "dog", "dog"]
    >>> ax = jp.plot.regions(jp.fit(jp.CellVote(2), x, t), x, t)
    >>> ax.get_legend_handles_labels()[1]
    ['cat', 'dog']
    """
    require(fit, ClassifierFit, "plot.regions takes the fit of a classifier")
    if fit.status.ndim:
        raise ValueError("plot.regions draws one fit. Pick it from the batch, as fits[0].")
    rows = read_inputs("regions", fit, x, 2)
    index = None if t is None else read_labels(fit, t, rows)
    across, up = grids(rows, span, _POINTS, margin=0.08)
    plane = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    choice, rejected, scores = _decide(fit, plane, loss, threshold, reject_cost)
    count = len(fit.classes)
    names = _action_names(actions, scores.shape[1], count)

    ax = axes(ax)
    # Actions that are not the classes get colours of their own.
    colours = [f"C{j + (count if names else 0)}" for j in range(scores.shape[1])]
    _draw_regions(ax, across, up, choice, rejected, scores, colours)
    for name, colour in zip(names, colours, strict=False):
        ax.fill([], [], color=colour, alpha=_TINT, lw=0, label=text(name))
    for k, label in enumerate(fit.classes):
        own = rows.values[:0] if index is None else rows.values[index == k]
        style: dict[str, Any] = {"marker": _MARKERS[k % len(_MARKERS)], "s": 22, "lw": 0.4}
        ax.scatter(*own.T, color=f"C{k}", ec="white", zorder=3, label=text(label), **style)
    if rejected.any():
        _contour(ax.contourf, across, up, rejected, [0.5, 1.5], colors=[GREY])
        ax.fill([], [], color=GREY, lw=0, label="rejected")
    if isinstance(machine := getattr(fit, "base", fit), SVMFit):
        margins = scores if machine is fit else _by_class(machine.decision_function(plane))
        for own in margins.T:
            _contour(ax.contour, across, up, own, [1], colors=INK, linestyles="--", linewidths=0.8)
        ax.plot([], [], "--", color=INK, lw=0.8, label="margin")
        if index is not None and len(rings := rows.values[_are_support(machine, rows.values)]):
            style = {"s": 60, "facecolors": "none", "edgecolors": INK, "lw": 0.7}
            ax.scatter(*rings.T, zorder=3, label="support vector", **style)
    ax.set(xlim=across[[0, -1]], ylim=up[[0, -1]])
    return finish(ax, *rows.names)


def _decide(
    fit: ClassifierFit, plane: np.ndarray, loss: Any, threshold: Any, reject_cost: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each point's action, whether it is rejected, and a score for every action."""
    if loss is None and threshold is None and reject_cost is None:
        choice = np.asarray(fit.predict_index(plane))
        if (choice < 0).all():
            raise ValueError("The fit failed and predicts no class, so there is nothing to draw.")
        return choice, np.zeros(len(plane), bool), _by_class(fit.decision_function(plane))
    proba = fit.predict_proba(plane)
    made = decision.decide(proba, loss, threshold=threshold, reject_cost=reject_cost)
    risks = np.asarray(decision.expected_loss(proba, loss), float)
    return np.asarray(made.choice), np.asarray(made.rejected), -risks


def _by_class(values: Any) -> np.ndarray:
    f = np.clip(np.asarray(values, float), -1e30, 1e30)
    return np.column_stack([-f, f]) if f.ndim == 1 else f


def _action_names(actions: Sequence[str] | None, count: int, classes: int) -> list[str]:
    """Empty if the actions are the classes."""
    if actions is None:
        return [] if count == classes else [f"action {j}" for j in range(count)]
    if isinstance(actions, str) or len(actions) != count:
        raise ValueError(f"actions must name each of the {count} columns of loss, not {actions!r}.")
    return list(actions)


def _draw_regions(
    ax: Axes,
    across: np.ndarray,
    up: np.ndarray,
    choice: np.ndarray,
    rejected: np.ndarray,
    scores: np.ndarray,
    colours: list[str],
) -> None:
    # The winner's lead falls to 0 at a boundary, which places it between the points of the grid.
    lead = np.ptp(np.sort(scores, axis=1)[:, -2:], axis=1) + 1e-100
    for j, colour in enumerate(colours):
        inside = np.where(choice == j, lead, -lead)
        _contour(ax.contourf, across, up, inside, [0, np.inf], colors=[colour], alpha=_TINT)
        edge = np.ma.array(inside, mask=rejected)
        _contour(ax.contour, across, up, edge, [0], colors=INK, linewidths=1.1)


def _contour(
    draw: Any, across: np.ndarray, up: np.ndarray, values: Any, levels: Any, **style: Any
) -> None:
    draw(across, up, 1.0 * values.reshape(len(up), len(across)), levels=levels, **style)


def _are_support(fit: SVMFit, x: np.ndarray) -> np.ndarray:
    """By value and not by position, since x need not be the training rows."""
    features = np.asarray(chain_features(fit.placed_model.basis, jnp.asarray(x, fit.rows.dtype)))
    vectors = (np.asarray(fit.rows) + np.asarray(fit.origin))[np.asarray(fit.support)]
    tolerance = 16 * np.finfo(features.dtype).eps * np.abs(features).max(axis=0)
    found = np.zeros(len(x), bool)
    for vector in vectors:
        found |= (np.abs(features - vector) <= tolerance).all(axis=1)
    return found
