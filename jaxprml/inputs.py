"""From what users bring (arrays, lists, frames) to checked floating-point arrays."""

import math
from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
from jax.dtypes import canonicalize_dtype
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import map_leaves
from jaxprml.devices import mesh_of, on_host, row_of, shard_rows
from jaxprml.labels import Classes, is_missing, series_array
from jaxprml.printing import listed
from jaxprml.pytree import Record, is_traced
from jaxprml.resolution import require_resolved, unresolved_columns
from jaxprml.sizes import require_room
from jaxprml.status import ENABLE_X64

type Names = tuple[Hashable, ...] | None

# An array this small is passed to a compiled function faster than it is put on the device.
_SMALL_BYTES = 2**16

ENCODE = "Encode it, or leave it out. In x, Columns({column: OneHot()}) of jp.bases encodes it."


class Data(Record):
    """Rows of inputs, targets and frequencies, all of one dtype."""

    x: Float[Array, "N D"]
    t: Float[Array, "N *K"]
    weights: Float[Array, " N"] | None

    @property
    def frequencies(self) -> Float[Array, " N"]:
        """The weights, or ones."""
        return jnp.ones(len(self.x), self.x.dtype) if self.weights is None else self.weights

    def without_wild_rows(self) -> "Data":
        """Wild rows of weight 0 overwritten by a real one, so that nothing can overflow.

        Tame ones stay, because the derivative in their weight depends on them. In that of a wild
        row it is NaN. A row that is not finite could take no weight, so its 0 is a constant.
        """
        if self.weights is None:
            return self
        keep = present = self.weights != 0
        sizes = [jnp.abs(part.reshape(len(part), -1)) for part in (self.x, self.t)]
        limits = [jnp.max(jnp.where(present[:, None], s, 1), axis=0, keepdims=True) for s in sizes]
        keep |= jnp.all(sizes[0] <= 1e3 * limits[0], 1) & jnp.all(sizes[1] <= 1e3 * limits[1], 1)
        x, t = (
            jnp.where(
                keep.reshape(-1, *[1] * (part.ndim - 1)),
                part,
                row_of(part, jnp.argmax(self.weights))[None],
            )
            for part in (self.x, self.t)
        )
        finite = jnp.all(jnp.isfinite(sizes[0]), 1) & jnp.all(jnp.isfinite(sizes[1]), 1)
        return Data(
            x, t, _without_derivative(jnp.where(keep | finite, self.weights, 0), finite & ~keep)
        )

    def is_valid(self) -> Bool[Array, ""]:
        """Whether targets and weights are usable. Models check x as they pass over it."""
        weights = self.frequencies
        total = jnp.sum(weights)
        return jnp.isfinite(self.t).all() & (weights >= 0).all() & (total > 0) & (total < jnp.inf)

    def is_resolved(self, coded: Collection[int] = ()) -> Bool[Array, ""]:
        """False if float32 has left a column of x few distinct values, or no room for squares.

        The `coded` columns hold levels, which need only differ.
        """
        if self.x.dtype != jnp.float32:
            return jnp.asarray(True)
        measured = ~np.isin(np.arange(self.x.shape[1]), list(coded))
        return ~jnp.any(measured & unresolved_columns(self.x, self.frequencies))


@jax.custom_jvp
def _without_derivative(weights: Float[Array, " N"], unknown: Bool[Array, " N"]) -> Array:
    """`weights`, with NaN for every derivative in those that are `unknown`, and in no others."""
    del unknown
    return weights


@_without_derivative.defjvp
def _without_derivative_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # A factor of NaN would also spoil the directions that leave those weights alone. A linear
    # solve is the one map whose forward and reverse rules can be given apart.
    unknown = primals[1]
    return _without_derivative(*primals), jax.lax.custom_linear_solve(
        lambda change: change,
        tangents[0],
        solve=lambda _, change: jnp.where(unknown & (change != 0), jnp.nan, change),
        transpose_solve=lambda _, slope: jnp.where(unknown, jnp.nan, slope),
    )


class Table(NamedTuple):
    """One argument as a numeric array, with its column names if it had any."""

    argument: str
    values: Any
    names: Names = None
    #: The levels of each column that holds their codes.
    levels: Mapping[int, Classes] = {}

    def describe(self, column: int) -> str:
        """How an error message refers to a column."""
        if self.names is not None:
            return f"{self.argument} column {self.names[column]!r}"
        return f"{self.argument} column {column}" if self.values.ndim == 2 else self.argument


def read_table(argument: str, value: Any, columns: Names = None) -> Table:
    """`value` as numbers. Of a frame, take `columns` by name if they are given."""
    if isinstance(value, Table):
        return value
    found = unwrap(argument, value)
    if isinstance(found, nw.Series):
        return Table(argument, series_values(argument, found))
    if isinstance(found, nw.DataFrame):
        if columns in (None, tuple(found.columns)) and set(found.schema.dtypes()) == {nw.Float64}:
            return Table(argument, np.asarray(found.to_numpy(), float), tuple(found.columns))
        named = frame_columns(argument, found, columns)
        series = [series_values(f"{argument} column {name!r}", s) for name, s in named.items()]
        dtype = np.result_type(float_dtype(*series), *series)
        return Table(argument, np.stack(series, dtype=dtype).T, tuple(named))
    if np.ma.isMaskedArray(found):
        found = found.astype(float).filled(np.nan)
    return numeric(Table(argument, found))


def series_name(argument: str, value: Any, columns: Names = None) -> Names:
    """The name of a series as that of its only column. It must be the one of `columns`, if any."""
    name = getattr(value, "name", None)
    if not (isinstance(name, str) and name):
        return None
    if columns and len(columns) == 1 and columns != (name,):
        raise ValueError(
            f"{argument} is a series named {name!r}, but the fit was given {columns[0]!r}. If it "
            f"is the same quantity, rename it or pass {argument}.to_numpy()."
        )
    return (name,)


def unwrap(argument: str, value: Any) -> Any:
    """`value` as a narwhals frame or series, or else as an array of any dtype."""
    if isinstance(value, jax.Array) or np.ma.isMaskedArray(value):
        return value
    if isinstance(value, np.ndarray | float | int):
        return np.asarray(value)
    if hasattr(value, "toarray") or hasattr(value, "todense"):
        raise TypeError(f"{argument} is a sparse matrix. Pass a dense array, e.g. by .toarray().")
    if isinstance(value, Mapping):
        raise TypeError(f"{argument} is a mapping. Make a pandas or polars frame of it first.")
    try:
        wrapped = nw.from_native(value, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{argument} repeats a column name. Give each its own.") from error
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy frame. Call .collect() on it first.")
    if isinstance(wrapped, nw.Series | nw.DataFrame):
        return wrapped
    try:
        return jnp.asarray(value) if is_traced(value) else np.asarray(value)
    except ValueError as error:
        raise ValueError(f"The rows of {argument} must all have the same length.") from error


def frame_columns(argument: str, frame: nw.DataFrame[Any], columns: Names) -> dict[Any, Any]:
    """The series with these names, or all of them."""
    names = frame.columns if columns is None else columns
    if missing := set(names) - set(frame.columns):
        raise ValueError(
            f"{argument} lacks the columns {listed(sorted(missing, key=str))}, which the fit was "
            "given. Frame columns are matched by name."
        )
    if not names:
        raise ValueError(f"{argument} has no columns.")
    return {name: frame.get_column(name) for name in names}  # type: ignore[arg-type]


def series_values(label: str, series: nw.Series[Any]) -> Any:
    """A series of numbers as an array, with NaN for what is missing."""
    dtype = series.dtype
    # Sparse columns, and those of nothing but nulls, are unknown to narwhals.
    if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)):
        raise TypeError(f"{label} holds {dtype} values, not numbers. {ENCODE}")
    if (dtype.is_integer() or dtype in (nw.Boolean, nw.Decimal)) and series.null_count():
        series = series.cast(nw.Float64)
    return numeric(Table(label, series_array(series))).values


def numeric(table: Table) -> Table:
    """`table`, refused unless it holds real numbers."""
    values = table.values
    if values.dtype.kind in "biu" or jnp.issubdtype(values.dtype, jnp.floating):
        return table
    if values.dtype != object:
        kind = "text" if values.dtype.kind in "UST" else f"{values.dtype} values"
        remedy = ENCODE if table.argument == "x" else "Encode it as numbers."
        raise TypeError(f"{table.argument} holds {kind}, not real numbers. {remedy}")
    if set(map(type, values.flat)) <= {bool, int, float}:
        return table._replace(values=values.astype(float))
    numbers = np.empty(values.shape)
    for index, item in np.ndenumerate(values):
        is_number = hasattr(item, "__float__") and not isinstance(item, str | bytes)
        if not (is_number or (np.ndim(item) == 0 and is_missing(item))):
            place = table.describe(index[-1]) if values.ndim == 2 else table.argument
            raise TypeError(f"{place} holds {item!r}, not a number. {ENCODE}")
        numbers[index] = item if is_number else np.nan
    return table._replace(values=numbers)


def float_dtype(*arrays: Any) -> np.dtype[Any]:
    """float32 if all floating-point arrays are that narrow, else JAX's default float."""
    widths = [a.dtype.itemsize for a in arrays if jnp.issubdtype(a.dtype, jnp.floating)]
    return np.dtype(np.float32 if widths and max(widths) <= 4 else canonicalize_dtype(float))


class Inputs(NamedTuple):
    """The data of a call, and the tables they came from, which name a bad value."""

    data: Data
    x: Table
    t: Table
    weights: Table | None
    #: If t held labels, `data.t` holds their indices in these.
    classes: Classes | None = None
    #: The model that they were read for, which says how to read more.
    model: Any = None

    def on_device(self, dtype: Any = None, mesh: Any = None) -> "Inputs":
        """With `data` in one dtype, ready for compiled code. A `mesh` gets a part on each device.

        Rows of weight 0 then fill the parts to one size.
        """
        given = self.data
        x, t, weights = given.x, given.t, given.weights
        if not len(x):
            raise ValueError(f"{self.x.argument} and t have no rows.")
        if dtype is None:
            dtype = float_dtype(x) if self.classes else float_dtype(x, t)
        # Sharded rows have their dtype already, and stay where they are.
        if tables := [table for table in (self.x, self.t) if not mesh_of(table.values)]:
            known = None if weights is None else readable(weights)
            for table in tables:
                _refuse_what_dtype_loses(
                    table, dtype, None if known is None else known.nonzero()[0]
                )
        if mesh is None:
            return self._replace(data=map_leaves(lambda a: to_device(a, dtype), given))
        if weights is None and len(x) % mesh.size:
            weights = np.ones(len(x))  # type: ignore[assignment]
        x, t = (shard_rows(part, dtype, mesh, "edge") for part in (x, t))
        weights = None if weights is None else shard_rows(weights, dtype, mesh, "constant")
        return self._replace(data=Data(x, t, weights))

    def raise_if_invalid(self) -> None:
        """Name the first bad value. Only called after a failure: it costs a pass over the rows."""
        present: Any = True
        if self.weights is not None:
            if (weights := readable(self.weights.values)) is None:
                return  # Which rows count is not known.
            raise_unless_finite(self.weights)
            if (weights < 0).any():
                row = np.argmax(weights < 0)
                raise ValueError(f"weights are frequencies, but row {row} has {weights[row]}.")
            if not weights.any():
                raise ValueError("All weights are 0, so there are no rows to fit.")
            present = weights > 0
        raise_unless_finite(self.x, present)
        raise_unless_finite(self.t, present)


def read_rows(
    x: Any,
    t: Any,
    weights: Any = None,
    *,
    target_columns: Names = None,
    classes: Classes | None = None,
    prefix: str = "",
) -> Inputs:
    """Check the shapes and types of x, t and weights. Their values stay as and where they are."""
    x = as_matrix(read_table(f"{prefix}x", x))
    t = t if classes is None else classes.indices_of(f"{prefix}t", t)
    t = read_table(f"{prefix}t", t, target_columns)
    rows = len(x.values)
    if classes:
        require_room(
            f"Scores for {len(classes):,} classes of {rows:,} rows",
            rows * len(classes) * float_dtype(x.values).itemsize,
            "Check that t holds labels, and not identifiers or measurements.",
        )
    if t.values.ndim not in (1, 2) or len(t.values) != rows or 0 in t.values.shape[1:]:
        raise ValueError(
            f"{t.argument} must have shape ({rows},) or ({rows}, K) to match the {rows} rows of x, "
            f"but it has shape {t.values.shape}."
        )
    if weights is not None:
        weights = read_table("weights", weights)
        if weights.values.shape != (rows,):
            raise ValueError(
                f"weights must have shape ({rows},), one per row of x, "
                f"but they have shape {weights.values.shape}."
            )
    data = Data(x.values, t.values, None if weights is None else weights.values)
    return Inputs(data, x, t, weights, classes)


def read_new_rows(x: Any, columns: Names = None, num_inputs: int = 0, dtype: Any = None) -> Any:
    """Rows to evaluate as an (N, D) array, matched to the columns that a fit was given, if any."""
    table = as_matrix(read_table("x", x, columns))
    require_width("x", table.values.shape[1], num_inputs)
    raise_unless_finite(table)
    if dtype is None:
        dtype = float_dtype(table.values)
        _refuse_what_dtype_loses(table, dtype, np.arange(len(table.values)))
    return to_device(table.values, dtype)


def require_width(argument: str, found: int, expected: int) -> None:
    """Refuse rows with another number of columns than `expected`, unless that is 0."""
    if expected and found != expected:
        raise ValueError(
            f"{argument} must have shape (N, {expected}), like the training rows, but it has "
            f"{found} column(s). Write a single row as x[None, :]."
        )


def as_matrix(table: Table) -> Table:
    """`table` with (N, D) values."""
    shape = table.values.shape
    if len(shape) not in (1, 2) or 0 in shape[1:]:
        raise ValueError(f"x must have shape (N,) or (N, D) with D >= 1, but it has shape {shape}.")
    return table._replace(values=table.values[:, None]) if len(shape) == 1 else table


def readable(values: Any) -> Any:
    """`values` on the host, or `None` under `jit` or `vmap`. `grad` alone hides nothing."""
    values = jax.lax.stop_gradient(values) if is_traced(values) else values
    return None if is_traced(values) else on_host(values)


def raise_unless_finite(table: Table, present: Any = True) -> None:
    """Refuse NaN and infinity in the rows that are `present`, if the values can be read."""
    if (values := readable(table.values)) is None:
        return
    finite = np.isfinite(values)
    if finite.all():
        return
    bad = np.argwhere((~finite.T & present).T)
    if len(bad):
        raise ValueError(
            f"{table.describe(int(bad[0][-1]))} holds {values[tuple(bad[0])]} in row {bad[0][0]}. "
            "Drop or fill missing and infinite values first."
        )


def _refuse_what_dtype_loses(table: Table, dtype: Any, present: Any) -> None:
    if not is_traced(table.values):
        require_resolved(np.asarray(table.values), dtype, present, table.levels, table.describe)


def to_device(values: Any, dtype: Any) -> Any:
    """A private copy of `values` in `dtype`, ready to pass to a compiled function."""
    if canonicalize_dtype(dtype) != dtype:
        raise ValueError(
            "This result was computed in float64, and with x64 off JAX would narrow it. Use it "
            f"under `with jax.enable_x64(True):`, or first run {ENABLE_X64}."
        )
    if isinstance(values, jax.Array):
        return values if values.dtype == dtype else values.astype(dtype)
    if values.dtype == dtype and values.nbytes <= _SMALL_BYTES:
        return values.copy()
    # On CPU, each call adopts a 64-byte aligned buffer as it is. JAX's copy is four times slower.
    size = math.prod(values.shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    copy = buffer[start : start + size].view(dtype).reshape(values.shape)
    with np.errstate(over="ignore"):  # Rows of weight 0 may hold anything.
        copy[...] = values
    return copy if size <= _SMALL_BYTES or jax.default_backend() == "cpu" else jax.device_put(copy)
