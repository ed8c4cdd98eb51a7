"""A model's `basis`: nothing, one basis, or a tuple of them applied left to right."""

from typing import Any

from jaxtyping import Array, Float

from jaxprml.arrays import finite_where_absent
from jaxprml.bases.base import Basis, Finder, design, require_room_for_design
from jaxprml.inputs import Data, Names, Table, as_matrix, read_table, series_name
from jaxprml.labels import Classes
from jaxprml.levels import Source, Uses

type BasisLike = Basis | tuple[Basis, ...] | None


def stages(basis: BasisLike) -> tuple[Basis, ...]:
    """The bases to apply, in order. A list is taken as a tuple."""
    if basis is None:
        return ()
    chain = tuple(basis) if isinstance(basis, tuple | list) else (basis,)
    for stage in chain:
        if not isinstance(stage, Basis):
            raise TypeError(
                f"basis must be a Basis, a tuple of them or None, but it holds {stage!r}. "
                + _remedy(stage)
            )
    return chain


def as_chain(basis: BasisLike) -> BasisLike:
    """`basis`, checked, with a tuple in place of a list."""
    return _shaped_like(basis, list(stages(basis)))


def _shaped_like(basis: BasisLike, chain: list[Basis]) -> BasisLike:
    if basis is None:
        return None
    return chain[0] if isinstance(basis, Basis) else tuple(chain)


def _remedy(stage: object) -> str:
    if isinstance(stage, type) and issubclass(stage, Basis):
        return f"That is a class: make an instance, {stage.__name__}(...)."
    if isinstance(stage, tuple | list) or stage is None:
        return "Write the stages as one flat tuple, without None."
    if callable(stage):
        return "Wrap a function fn(params, x) as jp.bases.Custom(fn, params)."
    return "Choose one from jp.bases, such as jp.bases.Polynomial(3)."


def place_chain(basis: BasisLike, x: Float[Array, "N D"], weights: Float[Array, " N"]) -> BasisLike:
    """`basis` with each stage placed on the features of the stages before it."""
    chain = list(stages(basis))
    count_features(basis, x)
    applied = 0  # Features are computed only as far as some stage needs them.
    for i, stage in enumerate(chain):
        if stage.is_placed:
            continue
        x, applied = chain_features(tuple(chain[applied:i]), x), i
        chain[i] = stage.place(x, weights)
        if not isinstance(chain[i], Basis):
            raise TypeError(
                f"{type(stage).__name__}.place returned {chain[i]!r}. It must return the placed "
                "basis, as self.updated(field=value) does."
            )
    return _shaped_like(basis, chain)


def chain_features(basis: BasisLike, x: Float[Array, "N D"]) -> Float[Array, "N M"]:
    """The design matrix of a placed `basis`, in the dtype of `x`."""
    for stage in stages(basis):
        x = design(stage, x)
    return x


def training_features(basis: BasisLike, data: Data) -> Float[Array, "N M"]:
    """`chain_features`, which in a row of weight 0 are finite even if the basis overflows."""
    features = chain_features(basis, data.x)
    if basis and data.weights is not None:
        return finite_where_absent(features, data.weights)
    return features


def chain_size(basis: BasisLike, num_inputs: int) -> int:
    """The number of columns of the design matrix."""
    for stage in stages(basis):
        num_inputs = stage.size(num_inputs)
    return num_inputs


def count_features(basis: BasisLike, x: Float[Array, "N D"]) -> int:
    """`chain_size` on x, where the features of every stage must be able to fit in memory."""
    columns = x.shape[1]
    for stage in stages(basis):
        require_room_for_design(x, columns := stage.size(columns))
    return columns


def chain_is_placed(basis: BasisLike) -> bool:
    """Whether the training rows change no feature."""
    return all(stage.is_placed for stage in stages(basis))


def chain_names(basis: BasisLike, inputs: tuple[str, ...]) -> tuple[str, ...]:
    """A name for each column of the design matrix."""
    for stage in stages(basis):
        inputs = stage.names(tuple(inputs))
    return tuple(inputs)


def input_labels(names: Names, count: int) -> tuple[str, ...]:
    """What the names of features call the inputs."""
    return tuple(map(str, names or [f"x{d}" for d in range(count)]))


def reads_columns(basis: BasisLike) -> bool:
    """Whether some stage needs the names or the levels of its inputs."""
    return any(stage.reads_columns for stage in stages(basis))


def chain_with_inputs(basis: BasisLike, count: int, names: Names, find: Finder | None) -> BasisLike:
    """`basis` with each stage told of its inputs. A later one's are the features before it."""
    chain = list(stages(basis))
    for i, stage in enumerate(chain):
        if i == 0:
            chain[i] = stage.with_inputs(count, names, find)
        elif stage.reads_columns:
            features = chain_names(tuple(chain[:i]), input_labels(names, count))
            chain[i] = stage.with_inputs(len(features), features, None)
    return _shaped_like(basis, chain)


def chain_uses(basis: BasisLike, num_inputs: int) -> Uses:
    """How `basis` takes each input."""
    return (*stages(basis), Basis())[0].uses(num_inputs)


def chain_levels(basis: BasisLike, num_inputs: int) -> dict[int, Classes]:
    """The levels of each input that holds their codes."""
    return {d: levels for d, levels in chain_uses(basis, num_inputs) if levels is not None}


def read_for(basis: BasisLike, argument: str, x: Any, columns: Names, present: Any = True) -> Table:
    """x as the numbers that `basis` takes. Of a frame, take `columns` by name if they are given.

    Levels are checked in the rows that are `present`, as in `Source`.
    """
    if isinstance(x, Table) or not (basis and (first := stages(basis)[0]).reads_columns):
        table, name = read_table(argument, x, columns), series_name(argument, x, columns)
        return as_matrix(table)._replace(names=name) if name else table
    source = Source.of(argument, x, columns or first.input_names, present)
    return source.coded(first.uses(len(source.columns)))
