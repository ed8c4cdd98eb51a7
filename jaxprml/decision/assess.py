"""How decisions fared against the true classes."""

import numbers
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprml.arrays import compiled, ratio
from jaxprml.decision.choose import Decision, confidence, decide_rows, read_problem
from jaxprml.inputs import float_dtype, read_table
from jaxprml.labels import Classes
from jaxprml.probabilities import as_floats, first_place, name_entry, read_values
from jaxprml.pytree import NON_NEGATIVE, Domain, Record, is_traced
from jaxprml.status import nan_unless

INDEX = Domain("indices, whole and at least 0", lambda v: (v >= 0) & (v < 2**31) & (v == v.round()))


class RejectCurve(Record):
    """The `error` on the accepted rows against the share `rejected`, at each `threshold`."""

    threshold: Float[Array, " N+1"]
    rejected: Float[Array, " N+1"]
    error: Float[Array, " N+1"]


def confusion(
    t: Any,
    decided: Any,
    *,
    classes: Any = None,
    num_actions: int | None = None,
    weights: Any = None,
) -> Float[Array, "K A"]:
    """The number of rows of each true class that got each action: `counts[true, decided]`.

    It is laid out like a loss matrix, so the total loss is `(counts * loss).sum()`. `t` and
    `decided` hold (N,) indices, or labels if `classes` lists them in order. `classes` may also be
    their number, which traced indices need. `decided` may be a `Decision`, whose rejected rows are
    left out. It holds indices too if `num_actions` is given, or if it is numbers and no label is.

    >>> t, predicted = ["no", "no", "yes"], ["no", "yes", "yes"]
    >>> print(jp.decision.confusion(t, predicted, classes=["no", "yes"]))
    [[1. 1.]
     [0. 1.]]
    """
    decision = decided if isinstance(decided, Decision) else None
    count = _count(classes, decision.num_classes if decision else None)
    t = _read_classes(t, classes, count)
    if decision is not None:
        decided, num_actions = decision.choice, num_actions or decision.num_actions
    if num_actions is None and _may_be_labels(decided, classes):
        try:
            decided = _read_labels("decided", decided, classes)
        except ValueError as error:
            raise ValueError(f"{error} If decided holds indices, pass num_actions.") from None
    else:
        decided = _read_indices("decided", decided, num_actions or count, "num_actions")
    if decided.ndim != 1 or t.shape != decided.shape:
        raise ValueError(
            f"t and decided must both have shape (N,), but they have shapes {t.shape} and "
            f"{decided.shape}. Turn probabilities into decisions with jp.decision.decide."
        )
    if count is None:
        if is_traced((t, decided)):
            raise ValueError("Traced indices do not tell how many classes there are. Pass classes.")
        seen = [t] if num_actions else [t, decided]
        count = 1 + max(int(np.asarray(indices).max(initial=0)) for indices in seen)
    weights = _read_weights(weights, len(t))
    (weights,) = as_floats(float_dtype(*[] if weights is None else [weights]), weights=weights)
    rejected: Any = decision.rejected if decision else np.zeros(len(t), bool)
    return _confusion(t, decided, rejected, weights, shape=(count, num_actions or count))


@compiled
def _confusion(
    t: Array, decided: Array, rejected: Array, weights: Array | None, *, shape: tuple[int, int]
) -> Array:
    # Rows are counted in integers, since float32 stops counting at 2**24.
    each = jnp.ones(len(t), int) if weights is None else weights
    counts = jnp.zeros(shape, each.dtype)
    counts = counts.at[t.astype(int), decided.astype(int)].add(jnp.where(rejected, 0, each))
    valid = _are_indices(t, shape[0]) & _are_indices(decided, shape[1])
    if weights is None:
        return nan_unless(valid, counts.astype(float))
    return nan_unless(valid & jnp.all(NON_NEGATIVE.contains(weights)), counts)


def reject_curve(
    proba: Any, t: Any = None, loss: Any = None, *, classes: Any = None, weights: Any = None
) -> RejectCurve:
    """The error that is left as more and more of the least certain rows are rejected (PRML 1.5.3).

    `proba` has shape (N, K), and the curve has N + 1 points, from none rejected to all. Each is
    the outcome of `decide(proba, threshold=threshold)`, so tied rows go together and repeat a
    point. With a `loss` it is that of `decide(proba, loss, reject_cost=threshold)`, and `error` is
    the mean loss. Without `t` it is the error that the probabilities themselves expect. With no
    row left, it is 0. `t` and `classes` are as in `confusion`.

    >>> curve = jp.decision.reject_curve([[0.9, 0.1], [0.4, 0.6]], [0, 0])
    >>> print(curve.threshold, curve.rejected, curve.error)
    [0.  0.6 0.9] [0.  0.5 1. ] [0.5 0.  0. ]
    """
    proba, loss = read_problem(proba, loss, Classes.of(classes) if _lists_labels(classes) else None)
    if proba.ndim != 2 or not len(proba):
        raise ValueError(f"proba must have shape (N, K) with N >= 1, not {proba.shape}.")
    if t is not None:
        t = _read_classes(t, classes, _count(classes, proba.shape[1]))
        if t.shape != proba.shape[:1]:
            raise ValueError(
                f"t must have shape ({len(proba)},), one class per row of proba, not {t.shape}."
            )
    weights = _read_weights(weights, len(proba))
    if weights is not None and not is_traced(weights) and not np.any(np.asarray(weights)):
        raise ValueError("All weights are 0, so there are no rows to reject.")
    return _reject_curve(proba, t, loss, *as_floats(proba.dtype, weights=weights))


@compiled
def _reject_curve(
    proba: Array, t: Array | None, loss: Array | None, weights: Array | None
) -> RejectCurve:
    decision = decide_rows(proba, loss)
    weights = jnp.ones_like(decision.risk) if weights is None else weights
    valid = jnp.all((decision.choice >= 0) & NON_NEGATIVE.contains(weights)) & jnp.any(weights > 0)
    errors = decision.risk
    if t is not None:
        valid &= _are_indices(t, proba.shape[1])
        t = t.astype(int)
        errors = (t != decision.choice) if loss is None else loss[t, decision.choice]

    certainty = confidence(proba) if loss is None else -decision.risk
    order = jnp.argsort(certainty)
    cuts = jnp.append(0 if loss is None else -jnp.inf, certainty[order])
    first_accepted = jnp.searchsorted(certainty[order], cuts, side="right")

    def accepted(values: Array) -> Array:
        return jnp.append(jnp.cumsum(values[order][::-1])[::-1], 0)[first_accepted]

    kept = accepted(weights)
    error = ratio(accepted(weights * errors.astype(weights.dtype)), kept)
    curve = RejectCurve(cuts if loss is None else -cuts, (kept[0] - kept) / kept[0], error)
    return nan_unless(valid, curve)


def _count(classes: Any, known: int | None) -> int | None:
    """The number of classes, if `classes` or the probabilities tell it."""
    if classes is None:
        return known
    count = int(classes) if isinstance(classes, int | np.integer) else len(classes)
    if known is not None and count != known:
        raise ValueError(f"classes names {count} classes, but the probabilities have {known}.")
    return count


def _read_classes(t: Any, classes: Any, count: int | None) -> Any:
    if _lists_labels(classes):
        return _read_labels("t", t, classes)
    return _read_indices("t", t, count, "classes")


def _lists_labels(classes: Any) -> bool:
    return not isinstance(classes, int | np.integer | None)


def _may_be_labels(decided: Any, classes: Any) -> bool:
    """False if no labels are listed, or if `decided` is numbers and none of them is."""
    if not _lists_labels(classes):
        return False
    try:
        read_table("decided", decided)
    except TypeError:
        return True
    return any(isinstance(label, numbers.Number) for label in Classes.of(classes))


def _read_labels(argument: str, labels: Any, classes: Any) -> Any:
    """The index of each row's class. A traced label that is not in `classes` gets NaN."""
    indices = Classes.of(classes).indices_of(argument, labels)
    if not is_traced(indices) and (row := first_place(np.isnan(indices))) is not None:
        raise ValueError(f"{argument} has no label in row {row[0]}. Drop that row.")
    return indices


def _read_indices(argument: str, value: Any, count: int | None, option: str) -> Any:
    remedy = " If it holds labels, list them in classes"
    remedy += "." if argument == "t" else ", and leave out num_actions."
    try:
        indices = read_values(argument, value, INDEX, remedy)
    except TypeError as error:
        raise TypeError(f"{error}{remedy}") from None
    indices = indices[:, 0] if indices.shape[1:] == (1,) else indices
    if is_traced(indices):
        return indices.astype(int) if indices.dtype == bool else indices
    indices = np.asarray(indices).astype(np.int32)
    if count is not None and (place := first_place(indices >= count)) is not None:
        raise ValueError(
            f"{argument} must hold indices below {count}, but {name_entry(argument, place)} is "
            f"{indices[place]}. Check it, or pass {option} to match."
        )
    return indices


def _are_indices(values: Array, count: int) -> Array:
    whole = values.astype(int)
    return jnp.all((whole >= 0) & (whole < count) & (whole.astype(values.dtype) == values))


def _read_weights(weights: Any, rows: int) -> Any:
    if weights is None:
        return None
    weights = read_values("weights", weights, NON_NEGATIVE)
    if weights.shape != (rows,):
        raise ValueError(f"weights must have shape ({rows},), one per row, not {weights.shape}.")
    return weights
