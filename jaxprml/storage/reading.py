"""From a file's tree and arrays back to the object. Only tables and the caller supply classes."""

import enum
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxprml.storage.classes import CLASSES, field_names
from jaxprml.storage.values import KINDS


class Reader(NamedTuple):
    """The arrays of a file by name, and the user's classes and functions."""

    array: Callable[[str], np.ndarray]
    custom: Mapping[str, Any]

    def value(self, node: Any) -> Any:
        """The object for a tree."""
        if isinstance(node, list):
            return tuple(map(self.value, node))
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "array":
                return self._array(node)
            case "record":
                return self._record(node)
            case "dict":
                items = dict(self.value(node["items"]))
                return self._class(node, Mapping)(items) if "custom" in node else items
            case "enum":
                return self._class(node, enum.Enum)(self.value(node["value"]))
            case "function":
                if not callable(function := self.custom[node["custom"]]):
                    raise ValueError(f"{node['custom']!r} must be a function, not {function!r}.")
                return function
            case tag:
                return _look_up(KINDS, tag).join(*self.value(node["parts"]))

    def _class(self, node: Any, base: type = object) -> Any:
        cls = self.custom[node["custom"]]
        if not (isinstance(cls, type) and issubclass(cls, base)):
            raise ValueError(f"{node['custom']!r} must be the class that was saved, not {cls!r}.")
        return cls

    def _record(self, node: Any) -> Any:
        cls = self._class(node) if "custom" in node else _look_up(CLASSES, node["class"])
        names = field_names(cls)
        if names is None or set(names) != set(node["fields"]):
            raise ValueError(
                f"it holds a {node.get('custom') or node['class']} with the fields "
                f"{list(node['fields'])}, but {cls.__name__} has {list(names or ())}."
            )
        fields = {name: self.value(node["fields"][name]) for name in names}
        if issubclass(cls, tuple):
            return tuple.__new__(cls, fields.values())
        # A constructor would refuse a batch of models, and turn float32 into float64.
        record = object.__new__(cls)
        for name, value in fields.items():
            object.__setattr__(record, name, value)
        return record

    def _array(self, node: Any) -> Any:
        array = self.array(node["name"])
        if "kept" in node:
            array = _with_all_rows(array, self.array(node["kept"]))
        if node.get("bfloat16"):
            array = array.astype(jnp.bfloat16)
        return _look_up(_CONVERSIONS, node["as"])(array)


def _with_all_rows(rows: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The rows in their places, and each fit's first kept row in the gaps.

    The gaps have no weight in any sum, but a kernel may not be finite at a made-up row.
    """
    full = np.zeros(kept.shape + rows.shape[1:], rows.dtype)
    full[kept] = rows
    source = np.where(kept, np.arange(kept.shape[-1]), np.argmax(kept, axis=-1, keepdims=True))
    source = source.reshape(kept.shape + (1,) * (rows.ndim - 1))
    return np.take_along_axis(full, source, axis=kept.ndim - 1)


def _weakly_typed(array: np.ndarray) -> Any:
    """An array that yields to its partner's dtype, as the Python number that it came from would."""
    if not array.ndim:
        return jnp.asarray(array.item())
    return jnp.full(array.shape, array.dtype.type(0).item()).at[...].set(array)


_CONVERSIONS: dict[str, Callable[[np.ndarray], Any]] = {
    "jax": jnp.asarray,
    "weak": _weakly_typed,
    "numpy": np.asarray,
    "scalar": lambda array: array[()],
}


def _look_up[T](table: Mapping[str, T], name: str) -> T:
    if name not in table:
        raise ValueError(
            f"it holds a {name!r}, which this release does not know. Upgrade jaxprml to read it."
        )
    return table[name]
