"""Mutual information between a target and each column of a table of samples."""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import compiled, map_in_turn
from jaxprml.information.estimators import Groups, estimate, group
from jaxprml.information.nats import in_unit, read_unit
from jaxprml.information.neighbors import Line, TieBreaker, line_up, tie_breaker
from jaxprml.inputs import Table, float_dtype, raise_unless_finite, read_table
from jaxprml.labels import distinct, is_missing, read_labels
from jaxprml.probabilities import in_float64
from jaxprml.pytree import is_traced


def mutual_information_from_samples(
    x: Any,
    t: Any,
    *,
    discrete_x: Any = False,
    discrete_t: bool = False,
    neighbors: int = 3,
    seed: Any = 0,
    base: Any = math.e,
) -> Float[Array, "*D"]:
    """An estimate of I[x, t] for each column of `x`: (D,) for (N, D), and one number for (N,).

    `discrete_x` is True, False, a mask, or the positions or names of the columns that hold labels,
    which may be of any type. `discrete_t` says the same of `t`. Two discrete variables give the
    mutual information of their table of counts. Otherwise the estimate comes from the distance to
    each row's `neighbors`-th nearest neighbour, and `seed`, a number or a key, orders the
    rows that repeat a value.

    Negative estimates become 0. The estimate depends on counts alone, so its gradient is 0.

    >>> x = np.random.default_rng(0).normal(size=(2000, 2))
    >>> t = np.where(x[:, 0] > 0, "high", "low")
    >>> bits = jp.information.mutual_information_from_samples(x, t, discrete_t=True, base=2)
    >>> print(np.round(bits, 1))
    [1. 0.]
    """
    columns, shape = _split("x", x)
    targets, t_shape = _split("t", t)
    if t_shape not in (shape[:1], (shape[0], 1)):
        raise ValueError(
            f"t must have shape ({shape[0]},) to match the rows of x, but it has shape {t_shape}."
        )
    if not isinstance(discrete_t, bool | np.bool_):
        raise TypeError(f"discrete_t must be True or False, not {discrete_t!r}.")
    kinds = [*_read_kinds(discrete_x, columns), bool(discrete_t)]
    tables = [
        _read_labels(table) if discrete else _read_numbers(table)
        for table, discrete in zip(columns + targets, kinds, strict=True)
    ]
    k = _read_neighbors(neighbors, tables, kinds)
    dtype = float_dtype(*(table.values for table in tables))
    *values, target = (
        table.values if discrete else _cast(table.values, dtype)
        for table, discrete in zip(tables, kinds, strict=True)
    )
    # Columns of one kind share a compiled program.
    unit, results, order = read_unit(base), [], []
    for kind in sorted(set(kinds[:-1])):
        chosen = [j for j in range(len(values)) if kinds[j] == kind]
        stack = (jnp if is_traced(values) else np).stack([values[j] for j in chosen])
        discrete = kind, kinds[-1]
        results.append(_estimate(stack, target, seed, unit, discrete=discrete, k=k, dtype=dtype))
        order += chosen
    found = results[0] if len(results) == 1 else jnp.concatenate(results)[np.argsort(order)]
    return found.reshape(shape[1:])


@compiled
def _estimate(
    columns: Array,
    t: Array,
    seed: Any,
    unit: Any,
    *,
    discrete: tuple[bool, bool],
    k: int,
    dtype: Any,
) -> Array:
    is_key = jnp.issubdtype(seed.dtype, jax.dtypes.prng_key) or seed.ndim
    keys = jax.random.split(seed if is_key else jax.random.key(seed))
    ties = [tie_breaker(key, len(t), dtype) for key in keys]

    def prepare(values: Array, labels: bool, ties: TieBreaker) -> Line | Groups:
        values = lax.stop_gradient(jnp.where(jnp.isfinite(values), values, jnp.zeros_like(values)))
        return group(values) if labels else line_up(values, ties)

    target = prepare(t, discrete[1], ties[1])
    nats = map_in_turn(
        lambda column: estimate(prepare(column, discrete[0], ties[0]), target, k, dtype), columns
    )
    valid = jnp.all(jnp.isfinite(columns), axis=1) & jnp.all(jnp.isfinite(t))
    return in_unit(jnp.maximum(nats, 0), unit, valid)


def _split(argument: str, value: Any) -> tuple[list[Table], tuple[int, ...]]:
    """Each column as it came, since one may hold text and the next numbers, and the shape."""
    wrapped = nw.from_native(value, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.Series):
        return [Table(argument, wrapped)], (len(wrapped),)
    if isinstance(wrapped, nw.DataFrame):
        shape: tuple[int, ...] = wrapped.shape
        parts = {name: wrapped.get_column(name) for name in wrapped.columns}
    else:
        try:
            array = read_table(argument, value).values
        except TypeError:
            array = np.asarray(value, dtype=None if isinstance(value, np.ndarray) else object)
            if not array.ndim:  # Not text, but a sparse matrix or the like.
                raise
        array = array if is_traced(array) else np.asarray(array)
        shape = array.shape
        if len(shape) == 1:
            return [Table(argument, array)], shape
        parts = dict(enumerate(array.T)) if len(shape) == 2 else {}  # type: ignore[arg-type]
    if not parts:
        raise ValueError(f"{argument} must have shape (N,) or (N, D), but it has shape {shape}.")
    return [Table(f"{argument} column {name!r}", v, (name,)) for name, v in parts.items()], shape


def _read_kinds(discrete: Any, columns: list[Table]) -> list[bool]:
    if isinstance(discrete, bool | np.bool_):
        return [bool(discrete)] * len(columns)
    items = np.atleast_1d(np.asarray(discrete, object)).tolist()
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != len(columns):
            raise ValueError(
                f"discrete_x has {len(items)} flags, but x has {len(columns)} columns."
            )
        return list(map(bool, items))
    names = [table.names[0] if table.names else 0 for table in columns]
    positions = {j: j % len(names) for j in range(-len(names), len(names))}
    known: dict[Any, int] = positions | {name: j for j, name in enumerate(names)}
    if unknown := [item for item in items if item not in known]:
        raise ValueError(f"discrete_x names {unknown[0]!r}, but the columns of x are {names}.")
    return [j in {known[item] for item in items} for j in range(len(columns))]


def _read_numbers(table: Table) -> Table:
    try:
        numbers = read_table(table.argument, table.values)
    except TypeError as error:
        flag = f"discrete_{table.argument[0]}"
        raise TypeError(f"{error} If it holds labels, say so with {flag}.") from None
    raise_unless_finite(numbers)
    return numbers


def _read_labels(table: Table) -> Table:
    """Labels as whole numbers. Traced ones are grouped as they are."""
    if is_traced(table.values):
        return table
    native = nw.to_native(table.values, pass_through=True)
    found, index = distinct(read_labels(table.argument, native)[0])
    if (missing := np.array([is_missing(label) for label in found], bool)[index]).any():
        raise ValueError(
            f"{table.argument} has no label in row {np.argmax(missing)}. "
            "Drop that row, or give missing values a label of their own."
        )
    return Table(table.argument, index.astype(np.int32))


def _read_neighbors(neighbors: Any, tables: list[Table], kinds: list[bool]) -> int:
    rows = len(tables[0].values)
    if not isinstance(neighbors, int | np.integer) or neighbors < 1:
        raise ValueError(
            f"neighbors must be a whole number of at least 1, static under jit, not {neighbors!r}."
        )
    if rows <= (0 if all(kinds) else neighbors):
        raise ValueError(f"x has {rows} rows, but it needs more than neighbors={neighbors}.")
    for table, discrete in zip(tables, kinds, strict=True):
        meets_numbers = not all(kinds) if table is tables[-1] else not kinds[-1]
        readable = discrete and meets_numbers and not is_traced(table.values)
        if readable and table.values.max() == rows - 1:
            raise ValueError(
                f"No label in {table.argument} occurs twice, so no row has a neighbour in its "
                "group. If it holds measurements, do not mark it as discrete."
            )
    return operator.index(neighbors)


def _cast(values: Any, dtype: Any) -> Any:
    """Numbers in `dtype`. Their units do not matter, so they shed any that it could not hold."""
    if is_traced(values):
        return values.astype(dtype)
    if values.dtype == dtype:
        return values
    levels, index = np.unique(in_float64(values), return_inverse=True)
    levels -= levels[len(levels) // 2]
    levels = np.ldexp(levels, -np.frexp(np.abs(levels).max())[1]).astype(dtype)
    # Levels that rounding has merged move apart again, by one representable number each.
    bits = np.abs(levels).view(f"i{levels.itemsize}")
    ranks = np.arange(len(levels))
    steps = np.maximum.accumulate(np.where(levels < 0, -bits, bits) - ranks) + ranks
    return np.copysign(np.abs(steps).astype(bits.dtype).view(dtype), steps).astype(dtype)[index]
