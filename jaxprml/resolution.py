"""Whether a dtype can hold the columns of x: their size, and the digits in which they vary."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import epsilon, ratio, when
from jaxprml.devices import mesh_of, row_of
from jaxprml.status import ENABLE_X64

# A float32 column must spread over this many steps of its rounding, unless it is constant.
_FEWEST_STEPS = 32
_SAMPLE_ROWS = 64


def unresolved_columns(x: Float[Array, "N D"], weights: Float[Array, " N"]) -> Bool[Array, " D"]:
    """After rounding: the columns left with few distinct values, or with no room for squares."""
    weights, x = jax.lax.stop_gradient((weights, x))
    share = weights / jnp.sum(weights)
    if len(x) <= 4 * _SAMPLE_ROWS or mesh_of(x):
        return _unresolved((x, share))
    # What a sample of the rows adds to the variance is enough to clear most columns.
    step = len(x) // _SAMPLE_ROWS
    part = jnp.sum(share[::step])
    size, variance = _size_and_variance(x[::step], share[::step] / part)
    clear = (part * variance >= (_FEWEST_STEPS * epsilon(x)) ** 2) & ~_out_of_range(size, x.dtype)
    suspect = ~clear.all() | _out_of_range(jnp.max(jnp.abs(x)), x.dtype)
    return when(suspect, _unresolved, (x, share), ~clear)  # type: ignore[no-any-return]


def _unresolved(rows: tuple[Array, Array]) -> Array:
    size, variance = _size_and_variance(*rows)
    coarse = (variance > 0) & (variance < (_FEWEST_STEPS * epsilon(size)) ** 2)
    return coarse | _out_of_range(size, size.dtype)  # type: ignore[no-any-return]


def _size_and_variance(x: Float[Array, "N D"], share: Float[Array, " N"]) -> tuple[Array, Array]:
    """The typical size of each column, and its variance in units of that."""
    reference = row_of(x, jnp.argmax(share))[None]
    mean = share @ (x - reference)
    size = jnp.abs(reference[0]) + share @ jnp.abs(x - reference)
    return size, share @ ratio(x - reference - mean[None], size[None]) ** 2


def require_resolved(
    values: np.ndarray,
    dtype: Any,
    present: np.ndarray | None,
    coded: Collection[int],
    describe: Callable[[int], str],
) -> None:
    """Before rounding: refuse a column that `dtype` would spoil in the rows that are `present`.

    The `coded` columns hold levels, which need only differ.
    """
    if present is not None and not len(present):
        return
    values = values.reshape(len(values), -1)
    rows = slice(None) if present is None else present
    # A sample clears most columns, so that only the suspects are read in full.
    step = max(1, len(values if present is None else present) // _SAMPLE_ROWS)
    sample = (values[::step] if present is None else values[present[::step]]).astype(float)
    size = np.abs(sample).max(axis=0)
    suspect = _out_of_range(size, dtype)
    if dtype == np.float32 and values.dtype != dtype:
        suspect |= size * 0.99 <= np.maximum(sample.min(axis=0), -sample.max(axis=0))
    if not suspect.any():
        return
    suspect[list(coded)] = False
    remedy = f" For float64, pass float64 data after {ENABLE_X64}." if dtype == np.float32 else ""
    for j in np.flatnonzero(suspect & np.isfinite(size)).tolist():
        column = values[rows, j].astype(float)
        largest = np.abs(column).max()
        if not np.isfinite(largest):
            continue
        if _out_of_range(largest, dtype):
            raise ValueError(
                f"{describe(j)} reaches {largest:.3g}, and {dtype} cannot hold sums of "
                f"squares of that size. Rescale it.{remedy}"
            )
        spread, lost = column.std(), np.abs(column.astype(dtype) - column).max()
        if 1e-13 * largest < spread < 1e3 * lost:
            raise ValueError(
                f"{describe(j)} varies by {spread:.3g} around {column.mean():.6g}, which "
                f"{dtype} cannot resolve. Subtract an offset from it.{remedy}"
            )


def _out_of_range(magnitude: Any, dtype: Any) -> Any:
    """Whether sums of squares of numbers this large would overflow, or this small underflow."""
    limit = float(np.finfo(dtype).max) ** 0.4
    return (magnitude > limit) | ((magnitude > 0) & (magnitude < 1 / limit))
