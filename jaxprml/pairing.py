"""Arguments that are paired by position, whose own labels must not say otherwise."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np


def refuse_keyed(argument: str, value: Any) -> None:
    """Refuse a mapping or a series, whose own order would be taken for that of the classes."""
    if hasattr(value, "keys"):
        raise TypeError(
            f"{argument} must be a list in the order of classes, which are sorted unless given. "
            f"From a mapping or a series, pass [{argument}[label] for label in classes]."
        )


def require_same_labels(arguments: Mapping[str, Any], axis: int = -1) -> None:
    """Refuse series and frames that are paired by position, if they label an `axis` < 0 apart."""
    found = {name: axis_labels(value, axis) for name, value in arguments.items()}
    labelled = [(name, labels) for name, labels in found.items() if labels is not None]
    for (first, ours), (second, theirs) in itertools.pairwise(labelled):
        for place, (a, b) in enumerate(zip(ours, theirs, strict=False)):
            if repr(a) != repr(b) and (a == b) is not True:  # Two missing labels agree.
                raise ValueError(
                    f"{first} and {second} are paired by position, but at position {place} their "
                    f"labels are {a!r} and {b!r}. Give them the same labels in the same order, "
                    "as pandas' align does, or pass arrays."
                )


def refuse_reordered_rows(arguments: Mapping[str, Any]) -> None:
    """Refuse pandas indexes that hold the same labels in two orders, as after sorting only one.

    Indexes that differ otherwise, as after resetting one, say nothing about the pairing.
    """
    indexes = [(name, value.axes[0]) for name, value in arguments.items() if hasattr(value, "axes")]
    for (first, ours), (second, theirs) in itertools.combinations(indexes, 2):
        if len(ours) == len(theirs) and not ours.equals(theirs) and set(ours) == set(theirs):
            raise ValueError(
                f"The indexes of {first} and {second} hold the same labels in different orders. To "
                f"pair their rows by label, pass {second}.loc[{first}.index], and to pair them by "
                f"position, {second}.to_numpy()."
            )


def axis_labels(value: Any, axis: int) -> list[Any] | None:
    """The labels of an `axis` < 0. pandas labels every axis, and other frames only the last."""
    axes = getattr(value, "axes", None) or [getattr(value, "columns", None)]
    labels = axes[axis] if -axis <= len(axes) else None
    return None if labels is None else np.asarray(labels, object).tolist()
