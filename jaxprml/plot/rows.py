"""The rows that a fit is drawn over, and the names that come with them."""

from typing import Any, NamedTuple

import numpy as np

from jaxprml.bases import chain_levels
from jaxprml.inputs import Names, raise_unless_finite, read_table, series_name
from jaxprml.models.base import basis_of
from jaxprml.models.classifier import ClassifierFit
from jaxprml.models.fitted import Fit


class Rows(NamedTuple):
    """An (N, D) array on the host, and a name for each column."""

    values: np.ndarray
    names: tuple[Any, ...]


def read_rows(argument: str, value: Any, columns: Names = None) -> Rows:
    """Names come from the frame, the fit's `columns` or the series, and else from `argument`."""
    table = read_table(argument, value, columns)
    if table.values.ndim not in (1, 2) or not table.values.size:
        raise ValueError(f"{argument} must have shape (N,) or (N, D), not {table.values.shape}.")
    raise_unless_finite(table)
    values = np.asarray(table.values, float).reshape(len(table.values), -1)
    numbered = tuple(f"{argument}{d}" for d in range(values.shape[1]))
    unnamed = (series_name(argument, value) or (argument,)) if len(numbered) == 1 else numbered
    return Rows(values, table.names or columns or unnamed)


def read_inputs(caller: str, fit: Fit | None, x: Any, count: int) -> Rows:
    """x, for a picture that has room for `count` inputs."""
    if fit is not None and fit.num_inputs != count:
        raise ValueError(
            f"plot.{caller} draws over {count} input(s), but this fit has {fit.num_inputs}. "
            f"Fit {count} of the columns. plot.fit draws one input, and plot.regions two."
        )
    if fit is not None and chain_levels(basis_of(fit.placed_model), count):
        raise ValueError(f"plot.{caller} draws over numbers, but this fit has a OneHot input.")
    rows = read_rows("x", x, None if fit is None else fit.input_names)
    if rows.values.shape[1] != count:
        raise ValueError(
            f"plot.{caller} draws over {count} input(s), but x has {rows.values.shape[1]}."
        )
    return rows


def read_labels(fit: ClassifierFit, t: Any, rows: Rows) -> np.ndarray:
    """The position in `fit.classes` of each row's label."""
    index: np.ndarray = np.asarray(fit.placed_model.classes.indices_of("t", t))
    require_same_length(rows, index)
    return index


def require_same_length(rows: Rows, t: np.ndarray) -> None:
    """Refuse targets that are not those of these rows."""
    if len(t) != len(rows.values):
        raise ValueError(f"x has {len(rows.values)} rows, but t has {len(t)}.")


def grids(rows: Rows, span: Any, size: int, margin: float = 0.0) -> np.ndarray:
    """(D, size) even steps over `span`, or else over the range of each input and a `margin`."""
    low, high = rows.values.min(axis=0), rows.values.max(axis=0)
    if span is None:
        pad = np.where(high > low, margin * (high - low), np.maximum(np.abs(low), 1) / 2)
        return np.linspace(low - pad, high + pad, size, axis=1)
    ends = np.atleast_2d(np.asarray(span, float))
    if ends.shape not in ((1, 2), (len(low), 2)) or not (
        np.isfinite(ends).all() and (ends[:, 0] < ends[:, 1]).all()
    ):
        raise ValueError(f"span must be (low, high), or one such pair per input, not {span!r}.")
    low, high = np.broadcast_to(ends, (len(low), 2)).T
    return np.linspace(low, high, size, axis=1)
