"""The rows of a call, read as a model's basis and classes need them."""

import contextlib
from typing import Any, NamedTuple, Self

import numpy as np

from jaxprml import bases
from jaxprml.inputs import Inputs, Names, Table, read_rows
from jaxprml.levels import Source, codes_of, present_in, recoding
from jaxprml.models.base import Model, basis_of, classes_of
from jaxprml.pairing import refuse_reordered_rows


class Schema(NamedTuple):
    """What more rows must share with the first ones. It is hashable, so it may be `static`."""

    input_names: Names
    target_names: Names
    num_inputs: int
    #: That of one row of t. It is () for labels.
    target_shape: tuple[int, ...]
    dtype: Any

    @classmethod
    def of(cls, inputs: Inputs) -> Self:
        """That of rows that have been read."""
        x, t = inputs.data.x, inputs.data.t
        return cls(inputs.x.names, inputs.t.names, x.shape[1], t.shape[1:], x.dtype)


def settled[M: Model](model: M, x: Any, t: Any, weights: Any = None) -> tuple[M, Table]:
    """`model` with the classes, the column names and the levels of these rows, and x as numbers."""
    refuse_reordered_rows({"x": x, "t": t, "weights": weights})
    model, present = model.with_classes(t), present_in(weights)
    if bases.reads_columns(basis := basis_of(model)):
        source = Source.of("x", x, bases.stages(basis)[0].input_names, present)
        basis = bases.chain_with_inputs(basis, len(source.columns), source.names, source.levels)
        model = model.updated(basis=basis)
    return model, bases.read_for(basis, "x", x, None, present)


def read_more(
    model: Model, schema: Schema, x: Any, t: Any, weights: Any = None, *, prefix: str = ""
) -> Inputs:
    """`read_part`, on the device."""
    return read_part(model, schema, x, t, weights, prefix=prefix).on_device(schema.dtype)


def read_part(
    model: Model, schema: Schema, x: Any, t: Any, weights: Any = None, *, prefix: str = ""
) -> Inputs:
    """More rows for a model that `read_call` or a fit has settled. Frames are matched by name.

    Shapes, labels and levels are checked here, and NaN by `raise_if_invalid` of the result.
    `prefix` starts the name of each argument in an error message.
    """
    refuse_reordered_rows({"x": x, "t": t, "weights": weights})
    table = bases.read_for(
        basis_of(model), f"{prefix}x", x, schema.input_names, present_in(weights)
    )
    names, classes = schema.target_names, classes_of(model)
    inputs = read_rows(table, t, weights, target_columns=names, classes=classes, prefix=prefix)
    shapes = {"x": (schema.num_inputs,), "t": schema.target_shape}
    for name, shape in shapes.items():
        if (found := getattr(inputs.data, name).shape)[1:] != shape:
            raise ValueError(
                f"{prefix}{name} has shape {found}, but the training rows have {schema.num_inputs} "
                f"input(s) and targets of shape {schema.target_shape}. Give it the same columns."
            )
    return inputs._replace(model=model)


def with_inputs_of[M: Model](model: M, inputs: Inputs) -> M:
    """A variant of `inputs.model`, with the names and levels that let it take the same rows."""
    table, basis = inputs.x, basis_of(model)
    if not (bases.reads_columns(basis) or table.levels):
        return model
    source = Source.of("x", table.values, table.names, present_in(inputs.weights))
    count = len(source.columns)
    basis = bases.chain_with_inputs(
        basis, count, table.names, lambda j: table.levels.get(j) or source.levels(j)
    )
    for j, levels in bases.chain_uses(basis, count):
        if recoding(levels) != recoding(table.levels.get(j)):
            raise ValueError(
                f"Every point must give {table.describe(j)} the levels that the model gives it. "
                "To compare models that read it differently, call jp.score on each."
            )
    return model.updated(basis=basis)


def basis_as_in(model: Model, earlier: Model, schema: Schema) -> bases.BasisLike:
    """The basis of `model` with the names and levels of a settled one, so that the two compare."""
    count, basis = schema.num_inputs, basis_of(model)
    levels = bases.chain_levels(basis_of(earlier), count)
    with contextlib.suppress(ValueError, KeyError):  # Then they differ anyway.
        basis = bases.chain_with_inputs(basis, count, schema.input_names, levels.__getitem__)
    return basis


def blank_row(model: Model, num_inputs: int) -> np.ndarray:
    """A row of x that the basis can take: zeros, and the first of any levels."""
    row = np.zeros(num_inputs)
    for j, levels in bases.chain_levels(basis_of(model), num_inputs).items():
        row[j] = codes_of(levels)[0]
    return row
