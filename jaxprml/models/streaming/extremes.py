"""The range of a float32 stream's columns before rounding, which no single chunk can show.

It is the least value of each column of [x, t, -x, -t], as a float32 and what rounding took from it.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxprml.arrays import compiled
from jaxprml.bases import BasisLike, chain_levels
from jaxprml.devices import on_host
from jaxprml.inputs import Inputs, Table, readable
from jaxprml.models.reading import Schema
from jaxprml.resolution import require_resolved

type Extremes = Float[Any, "2 columns"]

_SAMPLE_ROWS = 64


def no_extremes(schema: Schema) -> Extremes | None:
    """Those of no rows. A float64 stream rounds nothing, and keeps none."""
    columns = 2 * (schema.num_inputs + math.prod(schema.target_shape))
    return jnp.full((2, columns), jnp.inf, schema.dtype) if schema.dtype == np.float32 else None


def with_chunk(extremes: Extremes, inputs: Inputs) -> Extremes:
    """`extremes`, widened by a sample of these rows."""
    x, t = on_host(inputs.x.values), on_host(inputs.t.values)
    rows = np.flatnonzero(on_host(inputs.weights.values)) if inputs.weights else np.arange(len(x))
    if not len(rows):
        return extremes
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE_ROWS)).astype(int)]
    sample = np.column_stack([x[rows].astype(float), t[rows].astype(float)])
    least = np.concatenate([sample.min(axis=0), -sample.max(axis=0)])
    if not (np.abs(least) <= np.finfo(np.float32).max).all():  # The chunk was rejected.
        return extremes
    rounded = least.astype(np.float32)
    return widest(extremes, np.stack([rounded, (least - rounded).astype(np.float32)]))


@compiled
def widest(a: Extremes, b: Extremes) -> Extremes:
    """Those of both sets of rows."""
    return jnp.where(jnp.where(a[0] == b[0], a[1] <= b[1], a[0] < b[0])[None], a, b)


def require_resolved_stream(extremes: Extremes | None, basis: BasisLike, schema: Schema) -> None:
    """Refuse a column that float32 has spoilt, as `jp.fit` would on all the rows."""
    if extremes is None or (known := readable(extremes)) is None or np.isinf(known).any():
        return
    ends = known.sum(axis=0, dtype=float).reshape(2, -1) * [[1], [-1]]
    x, t = np.split(ends, [schema.num_inputs], axis=1)
    for table in (
        Table("x", x, schema.input_names, chain_levels(basis, schema.num_inputs)),
        Table("t", t.reshape(2, *schema.target_shape), schema.target_names),
    ):
        require_resolved(table.values, schema.dtype, None, table.levels, table.describe)
