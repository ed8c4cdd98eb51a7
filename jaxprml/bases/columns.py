"""A basis for each group of columns."""

import functools
import numbers
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprml.bases import chain
from jaxprml.bases.base import Basis, Finder
from jaxprml.bases.chain import BasisLike
from jaxprml.inputs import Names
from jaxprml.levels import Uses
from jaxprml.printing import brief, listed
from jaxprml.pytree import Container, static


class Columns(Basis, Container):
    """Each basis applied to its own columns, side by side, and then the columns that are left.

    A path names a part by its columns, as in `"basis.age.count"`, `"basis.lat,lon.width"` and
    `"basis.rest.scale"`.

    Args:
        parts: `{column: basis}`. A column is a name or a position, and a tuple of them gives one
            basis several inputs. The basis may be a tuple of stages, or `None` for no change.
        rest: the basis for the columns that no part names. `None` passes them through.

    >>> basis = jp.bases.Columns({0: jp.bases.OneHot(), 2: jp.bases.Polynomial(2)})
    >>> fit = jp.fit(jp.Linear(basis), [["a", 5, 1], ["b", 7, 2], ["a", 6, 3]], [1, 2, 3])
    >>> print(fit.feature_names, fit.features([["b", 9, 4]]))
    ('x0=a', 'x0=b', 'x2', 'x2^2', 'x1') [[ 0.  1.  4. 16.  9.]]
    """

    #: Held as a tuple, since JAX would sort the keys of a dictionary.
    parts: Any
    rest: BasisLike = None
    #: The key of each part.
    columns: tuple[Hashable, ...] = static(default=(), kw_only=True)
    #: The names of all inputs, once they are known.
    inputs: Names = static(default=None, kw_only=True)

    reads_columns: ClassVar[bool] = True

    def __post_init__(self) -> None:
        parts, columns = self.parts, self.columns
        if isinstance(parts, Mapping):
            parts, columns = tuple(parts.values()), tuple(map(_as_key, parts))
        elif not (columns and isinstance(parts, tuple) and len(parts) == len(columns)):
            raise TypeError(
                "Columns takes a dictionary from columns to bases, as in "
                f"Columns({{'city': jp.bases.OneHot()}}), not {parts!r}."
            )
        if not columns or () in columns:
            raise ValueError("Columns needs one or more parts, each with one or more columns.")
        object.__setattr__(self, "columns", columns)
        object.__setattr__(self, "parts", tuple(map(chain.as_chain, parts)))
        object.__setattr__(self, "rest", chain.as_chain(self.rest))

    def features(self, x: Float[Array, "N D"]) -> Float[Array, "N M"]:
        groups = self.groups(x.shape[1])
        return jnp.hstack([chain.chain_features(b, x[:, np.array(own)]) for b, own in groups])

    def place(self, x: Float[Array, "N D"], weights: Float[Array, " N"]) -> Self:
        if not isinstance(x, Array):
            named, rows = self._read(x, weights)
            return named.place(rows, jnp.asarray(weights, rows.dtype))
        groups = self.groups(x.shape[1])
        return self._holding(
            [chain.place_chain(b, x[:, np.array(own)], weights) for b, own in groups]
        )

    def size(self, num_inputs: int) -> int:
        return sum(chain.chain_size(basis, len(own)) for basis, own in self.groups(num_inputs))

    def names(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(
            name
            for basis, own in self.groups(len(inputs))
            for name in chain.chain_names(basis, tuple(inputs[j] for j in own))
        )

    def unplaced(self) -> list[str]:
        return [
            f"{key}.{field}"
            for key, basis in self.entries().items()
            for stage in chain.stages(basis)
            for field in stage.unplaced()
        ]

    @property
    def input_names(self) -> Names:
        return self.inputs

    def with_inputs(self, count: int, names: Names, find: Finder | None) -> Self:
        named = self if names is None else self.updated(inputs=names)

        def settled(basis: BasisLike, own: list[int]) -> BasisLike:
            own_names = named.inputs and tuple(named.inputs[j] for j in own)
            own_find = find and (lambda d: find(own[d]))
            return chain.chain_with_inputs(basis, len(own), own_names, own_find)

        return named._holding([settled(*group) for group in named.groups(count)])

    def uses(self, num_inputs: int) -> Uses:
        return [
            (own[d], levels)
            for basis, own in self.groups(num_inputs)
            for d, levels in chain.chain_uses(basis, len(own))
        ]

    def entries(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, basis in zip((*self.columns, "rest"), (*self.parts, self.rest), strict=True):
            name = ",".join(map(str, _members(key)))
            while name in found:  # A column may itself be called "rest".
                name += "_"
            found[name] = basis
        return found

    def with_entries(self, values: list[Any]) -> Self:
        return type(self)(tuple(values[:-1]), values[-1], columns=self.columns, inputs=self.inputs)

    def __repr__(self) -> str:
        rest = "" if self.rest is None else f", rest={brief(self.rest)}"
        return f"Columns({brief(dict(zip(self.columns, self.parts, strict=True)))}{rest})"

    def _holding(self, bases: list[BasisLike]) -> Self:
        """A copy with a new basis for each of `groups`."""
        count = len(self.parts)
        return self.updated(parts=tuple(bases[:count]), rest=(*bases, None)[count])

    def groups(self, num_inputs: int) -> list[tuple[BasisLike, list[int]]]:
        """Each basis that has inputs, and their positions."""
        if self.inputs is not None and len(self.inputs) != num_inputs:
            raise ValueError(
                f"Columns was placed on the columns {listed(self.inputs)}, but x has {num_inputs}."
            )
        by_name = {name: j for j, name in enumerate(self.inputs or ())}
        position = functools.partial(self._position, by_name, num_inputs)
        chosen = [list(map(position, _members(key))) for key in self.columns]
        left = sorted(set(range(num_inputs)).difference(*chosen))
        return [*zip(self.parts, chosen, strict=True), *([(self.rest, left)] if left else [])]

    def _position(self, by_name: Mapping[Hashable, int], count: int, column: Hashable) -> int:
        if column in by_name:
            return by_name[column]
        # Where names are numbers, a mistaken name must not pass for a position.
        is_position = isinstance(column, int) and not any(isinstance(n, int) for n in by_name)
        if is_position and -count <= column < count:  # type: ignore[operator]
            return column % count  # type: ignore[operator]
        if is_position:
            raise ValueError(f"Columns asks for position {column}, but x has {count} column(s).")
        if self.inputs is None:
            raise ValueError(
                f"Columns asks for {column!r}, but x has no column names. Pass a frame, choose "
                "columns by position, or use the placed_model of a fit to a frame."
            )
        raise ValueError(
            f"Columns asks for {column!r}, which is not among the columns {listed(self.inputs)}."
        )


def _as_key(key: Any) -> Hashable:
    if isinstance(key, tuple | range):
        return tuple(map(_as_key, key))
    if isinstance(key, numbers.Integral):
        return int(key)
    return str(key) if isinstance(key, str) else key


def _members(key: Hashable) -> tuple[Hashable, ...]:
    return key if isinstance(key, tuple) else (key,)
