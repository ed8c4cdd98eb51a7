"""The data of an estimator's call: checked by scikit-learn's rules, and widened to float64."""

from typing import Any

import jax
import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_array, validate_data

from jaxprml.bases import reads_columns
from jaxprml.models.base import basis_of


def read_rows(estimator: Any, x: Any, *, reset: bool) -> Any:
    """X as a frame or a matrix. Its width and names are recorded if `reset`, else compared."""
    if _is_frame(x):
        rows = _widened(x) if reset else x  # A fit reads later rows in its own dtype.
    elif reads_columns(basis_of(estimator.model)) and _holds_text(x):
        rows = check_array(np.asarray(x, object), dtype=None, ensure_all_finite=False)
    else:
        rows = _floats(estimator, "X", x, ensure_2d=True)
    validate_data(estimator, rows, y=(), reset=reset, skip_check_array=True)
    return rows


def read_numbers(estimator: Any, name: str, values: Any) -> Any:
    """`values` in float64. A frame stays one, so that errors can name its columns."""
    return _widened(values) if _is_frame(values) else _floats(estimator, name, values)


def read_weights(estimator: Any, weights: Any, rows: int) -> Any:
    """`sample_weight` as an array, or `None`. One number serves all rows."""
    if weights is None:
        return None
    if np.isscalar(weights):
        weights = np.full(rows, weights)
    weights = read_numbers(estimator, "sample_weight", weights)
    if not np.any(weights):
        raise ValueError("Every sample_weight is zero, so there are no rows to fit.")
    return weights


def _is_frame(values: Any) -> bool:
    return not isinstance(values, np.ndarray) and nw.dependencies.is_into_dataframe(values)


def _holds_text(x: Any) -> bool:
    return (array := np.asarray(x)).ndim == 2 and array.dtype.kind in "OUST"


def _widened(native: Any) -> Any:
    """In float64, and without a pandas index: scikit-learn pairs rows by position alone."""
    frame = nw.maybe_reset_index(nw.from_native(native, eager_only=True))
    narrow = [c for c, kind in frame.schema.items() if kind.is_float() and kind != nw.Float64]
    return (frame.with_columns(nw.col(narrow).cast(nw.Float64)) if narrow else frame).to_native()


def _floats(estimator: Any, name: str, values: Any, *, ensure_2d: bool = False) -> Any:
    """The model refuses missing values itself, and says where they are."""
    if np.ma.isMaskedArray(values):  # scikit-learn would drop the mask.
        values = values.astype(np.float64).filled(np.nan)
    is_ready = type(values) is np.ndarray and values.dtype == np.float64 and values.size
    if is_ready and values.ndim in (2, 1 + ensure_2d):
        return values  # Checking it would add a third to the time of a small fit.
    options = {"ensure_2d": ensure_2d, "ensure_all_finite": False, "input_name": name}
    return check_array(values, dtype=np.float64, estimator=estimator, **options)


def on_host[T](tree: T) -> T:
    """`tree` with NumPy arrays for JAX's, which are narrowed if unpickled where x64 is off."""
    if isinstance(tree, dict):  # JAX would sort the keys, and so the axes of a sweep.
        return {key: on_host(value) for key, value in tree.items()}  # type: ignore[return-value]
    return jax.tree.map(lambda a: np.asarray(a) if isinstance(a, jax.Array) else a, tree)  # type: ignore[no-any-return]
