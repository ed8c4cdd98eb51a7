"""The data of an estimator's call: checked by scikit-learn's rules, and widened to float64."""

from typing import Any

import jax
import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_array, validate_data


def read_rows(estimator: Any, x: Any, *, reset: bool) -> Any:
    """X as a frame or a matrix. Its width and names are recorded if `reset`, else compared."""
    rows = read_numbers(estimator, "X", x, ensure_2d=True)
    validate_data(estimator, rows, y=(), reset=reset, skip_check_array=True)
    return rows


def read_numbers(estimator: Any, name: str, values: Any, *, ensure_2d: bool = False) -> Any:
    """`values` in float64. A frame stays one, so that the model sees its names and its text."""
    if nw.dependencies.is_into_dataframe(values):
        frame = nw.from_native(values, eager_only=True)
        narrow = [c for c, kind in frame.schema.items() if kind.is_float() and kind != nw.Float64]
        return frame.with_columns(nw.col(narrow).cast(nw.Float64)).to_native() if narrow else values
    return check_array(
        values, dtype=np.float64, ensure_2d=ensure_2d, input_name=name, estimator=estimator
    )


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


def on_host[T](tree: T) -> T:
    """`tree` with NumPy arrays for JAX's, which are narrowed if unpickled where x64 is off."""
    if isinstance(tree, dict):  # JAX would sort the keys, and so the axes of a sweep.
        return {key: on_host(value) for key, value in tree.items()}  # type: ignore[return-value]
    return jax.tree.map(lambda a: np.asarray(a) if isinstance(a, jax.Array) else a, tree)  # type: ignore[no-any-return]
