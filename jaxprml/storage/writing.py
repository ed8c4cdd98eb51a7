"""From an object to a tree that JSON can hold, and the arrays that the tree refers to."""

import enum
import itertools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprml.models.sgd import Learner
from jaxprml.models.svm_fit import SVMFit
from jaxprml.pytree import Module, is_traced
from jaxprml.storage.classes import NAMES, field_names
from jaxprml.storage.values import KINDS, package_of, tag_of

type Path = tuple[Any, ...]


def name_of(custom: Any) -> str:
    """What a file calls a user's class or function."""
    return getattr(custom, "__name__", type(custom).__name__)


class Writer:
    """One pass over an object."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        #: Where each of the user's classes and functions first appears.
        self.uses: dict[str, str] = {}
        self.needs_x64 = False
        self._custom: dict[str, Any] = {}

    def node(self, value: Any, path: Path = (), in_record: bool = False) -> Any:
        """The tree for `value`. Only a record, such as a basis, may refer to a function."""
        cls = type(value)

        def below(child: Any, *keys: Any) -> Any:
            return self.node(child, path + keys, in_record)

        if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
            return value
        if cls is tuple:
            return [below(item, i) for i, item in enumerate(value)]
        if isinstance(value, jax.Array | np.ndarray | np.generic):
            return self._array(value, path)
        if tag := tag_of(cls):
            return {"type": tag, "parts": below(KINDS[tag].split(value))}
        if isinstance(value, enum.Enum):
            return {"type": "enum", "custom": self._refer(cls, path), "value": below(value.value)}
        if isinstance(value, Mapping):
            _require_rebuildable(value, path)
            items = [[below(key), below(item, key)] for key, item in value.items()]
            custom = {} if cls is dict else {"custom": self._refer(cls, path)}
            return {"type": "dict", **custom, "items": items}
        if isinstance(value, Learner):
            raise TypeError(
                f"Cannot save {_place(path)}, which is a state of jp.sgd and so holds an "
                "optimiser's code. Save its .fit, which has the weights and predicts."
            )
        names = field_names(cls)
        if _is_function(value):
            if not in_record:
                raise _unsavable("a function, a method or a class", path)
            return {"type": "function", "custom": self._refer(value, path)}
        if names is None or (cls not in NAMES and package_of(cls) == "jaxprml"):
            raise _unsavable(f"a {cls.__name__}", path)
        return self._record(value, names, path)

    def _record(self, record: Any, names: tuple[str, ...], path: Path) -> Any:
        cls, values = type(record), {name: getattr(record, name) for name in names}
        head = {"class": NAMES[cls]} if cls in NAMES else {"custom": self._refer(cls, path)}
        if cls in NAMES and not isinstance(record, Module):
            # A model's NumPy arrays suit either precision. A result's, as after device_get, do not.
            self.needs_x64 |= any(map(_is_float64, values.values()))
        kept = _rows_in_use(record) if isinstance(record, SVMFit) and not is_traced(record) else {}
        fields = {
            name: self._array(value, (*path, name), kept[name])
            if name in kept
            else self.node(value, (*path, name), in_record=True)
            for name, value in values.items()
        }
        return {"type": "record", **head, "fields": fields}

    def _array(self, value: Any, path: Path, kept: np.ndarray | None = None) -> Any:
        if isinstance(value, jax.core.Tracer):
            raise TypeError(
                f"{_place(path)} is traced, so it has no value to save. Return it from jit, vmap "
                "or grad, and save it outside."
            )
        if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            raise _unsavable("a random key, where jax.random.key_data(key) would do", path)
        if value.dtype.hasobject or np.ma.isMaskedArray(value):
            raise _unsavable("a masked array or an array of objects", path)
        array = np.asarray(value)
        node: dict[str, Any] = {"type": "array", "as": "numpy"}
        if isinstance(value, jax.Array):
            node["as"] = "weak" if value.weak_type else "jax"
            self.needs_x64 |= _is_float64(array) or _overflows_32_bits(array)
        elif isinstance(value, np.generic):
            node["as"] = "scalar"
        if array.dtype == jnp.bfloat16:  # The .npy format has no name for it.
            array, node["bfloat16"] = array.astype(np.float32), True
        elif array.dtype.kind == "V":
            raise _unsavable(f"an array of {array.dtype}", path)
        if kept is not None:
            array, node["kept"] = array[kept], self._store(kept)
        return node | {"name": self._store(array)}

    def _store(self, array: np.ndarray) -> str:
        name = str(len(self.arrays))
        self.arrays[name] = array
        return name

    def _refer(self, custom: Any, path: Path) -> str:
        """The name that `load` will ask for. Namesakes, such as two lambdas, are numbered."""
        plain = name_of(custom)
        names = itertools.chain([plain], (f"{plain}#{i}" for i in itertools.count(2)))
        name = next(name for name in names if self._custom.setdefault(name, custom) == custom)
        self.uses.setdefault(name, _place(path))
        return name


def _is_function(value: Any) -> bool:
    """Whether `value` is code alone. A callable pytree holds numbers, which a name would lose."""
    if not callable(value):
        return False
    is_record = field_names(type(value)) is not None
    return jax.tree_util.all_leaves([value]) or not (is_record or jax.tree.leaves(value))


def _require_rebuildable(mapping: Any, path: Path) -> None:
    """Refuse now what `load` could not put together."""
    try:
        type(mapping)(dict(mapping))
    except TypeError as error:
        raise _unsavable(f"a {type(mapping).__name__}, where a dict would do", path) from error


def _rows_in_use(fit: SVMFit) -> dict[str, np.ndarray]:
    """The (*batch, N) masks of the `rows` and the `labels` that predictions depend on."""
    others = tuple(range(fit.labels.ndim, fit.dual_coef.ndim))
    support = np.any(np.asarray(fit.dual_coef) != 0, axis=others)
    # A row of weight 0 with slack takes a place in its class's sum, and so affects the rounding.
    has_slack = np.any(np.asarray(fit.slack) > 0, axis=others)
    return {"rows": support, "labels": support | has_slack}


def _is_float64(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.float64


def _overflows_32_bits(array: np.ndarray) -> bool:
    kind = array.dtype.kind
    return kind in "iu" and not np.array_equal(array.astype(f"{kind}4"), array)


def _place(path: Path) -> str:
    return ".".join(map(str, path)) or "the object"


def _unsavable(what: str, path: Path) -> TypeError:
    return TypeError(
        f"Cannot save {_place(path)}, which is {what}. A file holds models, fits, posteriors, "
        "stream states, sweeps and tuning results, with their arrays, labels and containers."
    )
