"""Columns of categories: their levels, and the numbers that stand for those in compiled code."""

import collections
import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np

from jaxprml import inputs, labels
from jaxprml.inputs import Names, Table, readable
from jaxprml.labels import Classes
from jaxprml.printing import listed
from jaxprml.pytree import is_traced
from jaxprml.sizes import in_bytes

#: Each use that a basis makes of an input: its position, and its levels or `None` for a number.
type Uses = Sequence[tuple[int, Classes | None]]

# A column with more levels than the first, or half its rows if that lies between the two, holds
# identifiers or measurements.
_MOST_LEVELS, _ALWAYS_FEW = 1000, 100


def codes_of(levels: Classes) -> np.ndarray:
    """What stands for each level: a number for itself, and anything else its position.

    Numbers that float32 would merge get fractions, which no such number can be mistaken for.
    """
    if stand_for_themselves(levels):
        return levels.array.astype(float)
    return np.arange(len(levels)) + 0.5 * (levels.array.dtype.kind in "biuf")


def stand_for_themselves(levels: Classes) -> bool:
    """Whether coding leaves the values of a column alone."""
    return levels.held_in(np.float32) is not None


def recoding(levels: Classes | None) -> Classes | None:
    """`levels` if coding changes the values of a column, and otherwise `None`."""
    return None if levels is None or stand_for_themselves(levels) else levels


def present_in(weights: Any) -> Any:
    """Which rows have weight: a mask, `True` for all, or `None` if that is traced."""
    if weights is None:
        return True
    values = inputs.readable(inputs.read_table("weights", weights).values)
    return None if values is None else values != 0


def as_levels(given: Any) -> Classes:
    """The checked form of a user's list of levels."""
    if is_traced(given) or isinstance(given, str) or np.ndim(given) != 1:
        raise TypeError(f"levels must be a concrete list, or one for each input, not {given!r}.")
    values = list(np.asarray(given) if hasattr(given, "dtype") else given)
    levels = Classes(map(_as_level, values))
    if any(map(labels.is_missing, values)) or len(set(levels)) < max(1, len(levels)):
        raise ValueError(f"levels must hold one or more values, each once, not {listed(values)}.")
    return levels


def _as_level(label: Any) -> Any:
    """A plain value that is the same whichever library or dtype the label came in."""
    label = labels.plain(label)
    if isinstance(label, float):
        return int(label) if label.is_integer() else label
    if isinstance(label, dt.date) and getattr(label, "tzinfo", None) is None:
        label = np.datetime64(label)
    if isinstance(label, np.datetime64):
        return np.datetime64(np.datetime_as_string(label, "auto"))
    return label if type(label) in (bool, int, bytes, np.timedelta64) else str(label)


class Source(NamedTuple):
    """The columns of x as they were brought, whatever they hold."""

    argument: str
    #: Series of a frame, or (N,) arrays.
    columns: list[Any]
    names: Names
    #: As `present_in` gives it.
    present: Any = True
    #: x itself, if it is a JAX array. It cannot hold text, so it may hold codes.
    array: jax.Array | None = None

    @classmethod
    def of(cls, argument: str, value: Any, names: Names = None, present: Any = True) -> "Source":
        """`value`, split up. Of a frame, take the columns of these `names` if they are given."""
        found = inputs.unwrap(argument, value)
        if np.shape(present) not in ((), found.shape[:1]) or not np.any(present):
            present = None  # Such weights are refused later, for what they are.
        if isinstance(found, nw.DataFrame):
            named = inputs.frame_columns(argument, found, names)
            return cls(argument, list(named.values()), tuple(named), present)
        columns: list[Any] = [found]
        if not isinstance(found, nw.Series):
            if np.ma.isMaskedArray(found):
                found = np.array(found.tolist(), object)
            elif found.dtype.kind in "US" and not isinstance(value, np.ndarray):
                found = np.array(value, object)  # Or the numbers among words would turn into words.
            found = inputs.as_matrix(Table(argument, found)).values
            host = readable(found)
            columns = [None] * found.shape[1] if host is None else list(host.T)
        own = inputs.series_name(argument, value, names)
        names = names or own
        inputs.require_width(argument, len(columns), len(names or ()))
        array = found if isinstance(found, jax.Array) else None
        return cls(argument, columns, names, present, array)

    def describe(self, column: int) -> str:
        """How an error message refers to a column."""
        return f"{self.argument} column {column if self.names is None else self.names[column]!r}"

    def levels(self, column: int) -> Classes:
        """The values in the rows that have weight: sorted, or in the order of the categories."""
        values, place = self.columns[column], self.describe(column)
        if values is None:
            raise ValueError(
                f"{place} is traced, so its levels cannot be read. List them in OneHot(levels=), "
                "or use the placed_model of an earlier fit."
            )
        if np.ndim(self.present):
            values = values[np.flatnonzero(self.present)]
        found, rows = _factor(place, values)[0], len(values)
        if len(found) > min(_MOST_LEVELS, max(_ALWAYS_FEW, rows // 2)):
            size = in_bytes(rows * len(found) * inputs.float_dtype().itemsize)
            raise ValueError(
                f"{place} holds {len(found):,} different values in {rows:,} rows, which look like "
                f"identifiers or measurements. Their indicators would take {size}. Leave it out or "
                "group its values. If each does need a feature, list them in OneHot(levels=)."
            )
        levels = list(dict.fromkeys(_as_level(v) for v in found if not labels.is_missing(v)))
        if not levels:
            raise ValueError(f"{place} holds no value, so it has no levels.")
        if not (isinstance(values, nw.Series) and values.dtype in (nw.Categorical, nw.Enum)):
            levels.sort(key=lambda v: ("" if isinstance(v, int | float) else type(v).__name__, v))
        return Classes(levels)

    def coded(self, uses: Uses) -> Table:
        """These columns as numbers. A bad level is NaN in a row that may have no weight."""
        levels = self._levels_by_column(uses)
        codes = {j: self._codes(j, own) for j, own in levels.items() if self.columns[j] is not None}
        if self.array is not None:
            return Table(self.argument, _recoded(self.array, levels), self.names, levels)
        numbers = {j: self._numbers(j) for j in range(len(self.columns)) if j not in levels}
        # Codes do not choose the precision, unless they are the floats that were brought.
        floats = [self.columns[j] for j in levels if _holds_floats(self.columns[j])]
        others = [*numbers.values(), *(np.asarray(column[:0]) for column in floats)]
        dtype = np.result_type(inputs.float_dtype(*others), *others)
        ordered = [column for _, column in sorted((codes | numbers).items())]
        return Table(self.argument, np.stack(ordered, dtype=dtype).T, self.names, levels)

    def _levels_by_column(self, uses: Uses) -> dict[int, Classes]:
        found = {j: levels for j, levels in uses if levels is not None}
        for j, levels in uses:
            if j in found and recoding(levels) != recoding(found[j]):
                raise ValueError(
                    f"{self.describe(j)} has the levels {listed(found[j])}, but the basis also "
                    "takes it as a number, or with other levels. Give each use its own column."
                )
        return found

    def _numbers(self, column: int) -> np.ndarray:
        values, place = self.columns[column], self.describe(column)
        if isinstance(values, nw.Series):
            return inputs.series_values(place, values)  # type: ignore[no-any-return]
        if values.dtype.kind not in "UST":
            return inputs.numeric(Table(place, values)).values  # type: ignore[no-any-return]
        try:  # In an array of text, numbers are text too.
            return values.astype(float)  # type: ignore[no-any-return]
        except ValueError:
            raise TypeError(f"{place} holds text, not numbers. {inputs.ENCODE}") from None

    def _codes(self, column: int, levels: Classes) -> np.ndarray:
        place, codes = self.describe(column), codes_of(levels).tolist()
        found, locate = _factor(place, self.columns[column])
        known = dict(zip(levels, codes, strict=True))
        if self.array is not None:
            known = {code: code for code in codes} | known
        code_of, index = _coder(known), locate()
        result: np.ndarray = np.array([*map(code_of, found), np.nan])[index]
        if self.present is None or not (bad := np.isnan(result) & self.present).any():
            return result
        row = int(bad.argmax())
        if labels.is_missing(value := [*found, None][index[row]]):
            raise ValueError(
                f"{place} has a missing value in row {row}. Drop the row, or fill in a level "
                "such as 'unknown'."
            )
        raise ValueError(
            f"{place} holds {_as_level(value)!r} in row {row}, which is not among its levels "
            f"{listed(levels)}. To allow for it, list every level in OneHot(levels=) and fit again."
        )


def _coder(known: Mapping[Any, float]) -> Callable[[Any], float]:
    """The code of a value, or NaN. 0.1 and float32(0.1) stand for each other, if for no other."""
    fractions = {level: code for level, code in known.items() if isinstance(level, float)}
    shared = collections.Counter(map(_narrowed, fractions))
    aliases = {_narrowed(v): code for v, code in fractions.items() if shared[_narrowed(v)] == 1}

    def code_of(value: Any) -> float:
        if labels.is_missing(value):
            return np.nan
        if (level := _as_level(value)) in known or not isinstance(level, float):
            return known.get(level, np.nan)
        return aliases.get(level, fractions.get(_narrowed(level), np.nan))

    return code_of


def _narrowed(fraction: float) -> float:
    return float(np.float32(fraction))


def _holds_floats(column: Any) -> bool:
    is_series = isinstance(column, nw.Series)
    return bool(column.dtype.is_float() if is_series else column.dtype.kind == "f")


def _factor(place: str, column: Any) -> tuple[Sequence[Any], Callable[[], np.ndarray]]:
    """The different values, and a function that gives which each row holds, or -1 for none."""
    try:
        if isinstance(column, nw.Series) and column.dtype in (nw.String, nw.Categorical, nw.Enum):
            unique = column.unique().drop_nulls()
            found = (unique if column.dtype == nw.String else unique.sort()).to_list()
            return found, lambda: column.replace_strict(
                found, list(range(len(found))), default=-1, return_dtype=nw.Int32
            ).to_numpy()
        native = column.to_native() if isinstance(column, nw.Series) else column
        found, index = labels.distinct(labels.read_labels(place, native)[0])
    except TypeError as error:
        raise TypeError(f"{place} holds values, such as lists, that cannot be levels.") from error
    return found, lambda: index


def _recoded(x: jax.Array, levels: Mapping[int, Classes]) -> jax.Array:
    """A JAX array, with codes for the numbers that do not stand for themselves."""
    result = x
    for j, own in levels.items():
        if not stand_for_themselves(own) and (held := own.held_in(x.dtype)) is not None:
            result = result.astype(inputs.float_dtype(x))
            match, codes = x[:, j, None] == held[None], jnp.asarray(codes_of(own), result.dtype)
            column = jnp.where(match.any(axis=1), codes[match.argmax(axis=1)], result[:, j])
            result = result.at[:, j].set(column)
    return result
