"""Immutable records that JAX can transform, and paths into them."""

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jaxprml.printing import brief


class Domain(NamedTuple):
    """The values that a hyperparameter may take. `jp.tune` stays between `lower` and `upper`."""

    description: str
    contains: Callable[[Any], Any]
    lower: float = -np.inf
    upper: float = np.inf

    def interior(self, value: Any) -> Any:
        """`value`, or one a little inside if it is on or beyond an end."""
        value = jnp.where(value <= self.lower, self.lower + 0.1, value)
        return jnp.where(value >= self.upper, self.upper - 0.1 if self.upper < np.inf else 1, value)


REAL = Domain("finite", lambda v: abs(v) < np.inf)
POSITIVE = Domain("finite and positive", lambda v: (v > 0) & (v < np.inf), lower=0)
NON_NEGATIVE = Domain("finite and at least 0", lambda v: (v >= 0) & (v < np.inf), lower=0)
UNIT_INTERVAL = Domain("between 0 and 1", lambda v: (v >= 0) & (v <= 1), lower=0, upper=1)


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """Declare a hashable field that shapes the program, so that a new value compiles anew."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})


def parameter(domain: Domain = REAL, *, default: Any = dataclasses.MISSING) -> Any:
    """Declare a numeric field whose values must lie in `domain`."""
    return dataclasses.field(
        default=default, metadata={"domain": domain, "placed": default is None}
    )


def is_traced(tree: Any) -> bool:
    """Whether any leaf belongs to a JAX transformation, so that its value cannot be read."""
    if isinstance(tree, np.ndarray):  # Most calls, and a small fit makes a dozen.
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def takes_arguments(function: Any, count: int) -> bool:
    """Whether `function` can be called with `count` positional arguments."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:
        pass  # Some built-in functions publish no signature.
    return True


@dataclass_transform(frozen_default=True, field_specifiers=(static, parameter, dataclasses.field))
class Record:
    """Every subclass is a frozen dataclass and a pytree. Fields are leaves unless `static`."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, eq=False, repr=False)
        fields = dataclasses.fields(cls)
        dynamic = [f.name for f in fields if not f.metadata.get("static")]
        fixed = [f.name for f in fields if f.metadata.get("static")]

        def flatten(record: Record) -> tuple[list[Any], tuple[Any, ...]]:
            state = record.__dict__
            return [state[name] for name in dynamic], tuple([state[name] for name in fixed])

        def flatten_with_keys(record: Record) -> tuple[list[Any], tuple[Any, ...]]:
            children, constants = flatten(record)
            keys = map(jax.tree_util.GetAttrKey, dynamic)
            return list(zip(keys, children, strict=True)), constants

        def unflatten(constants: tuple[Any, ...], children: Any) -> Record:
            # Bypass the constructor: cotangents and axis specifications are not valid values.
            record = object.__new__(cls)
            record.__dict__.update(zip(dynamic + fixed, (*children, *constants), strict=True))
            return record

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def updated(self, **fields: Any) -> Self:
        """A copy with `fields` swapped in, unchecked. `jp.replace` is the checked way."""
        record = object.__new__(type(self))
        record.__dict__.update(vars(self), **fields)
        return record

    def __repr__(self) -> str:
        texts = ((field, brief(getattr(self, field.name))) for field in dataclasses.fields(self))
        shown = [f"{field.name}={text}" for field, text in texts if text != brief(field.default)]
        return f"{type(self).__name__}({', '.join(shown)})"


class Module(Record):
    """A model or a part of one: a record whose leaves are floating-point hyperparameters.

    The constructor turns numbers into floats, so that `Lasso(1)` and `Lasso(1.0)` share one
    compiled program and both have a gradient, and refuses values outside their domain.
    """

    @classmethod
    def _drop_claims(cls, base: type, formula: str, claims: tuple[str, ...]) -> None:
        """Take from `base` those `claims` that a parent made about a `formula` since overridden."""

        def depth(name: str) -> int:
            return next(i for i, parent in enumerate(cls.__mro__) if name in vars(parent))

        for name in claims:
            if depth(name) > depth(formula):
                setattr(cls, name, vars(base)[name])

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.metadata.get("static"):
                continue
            value, domain = getattr(self, field.name), field.metadata.get("domain")
            if value is None and field.default is None:
                continue
            if domain or isinstance(value, int | float | np.number | np.ndarray | jax.Array):
                name = f"{type(self).__name__}.{field.name}"
                object.__setattr__(self, field.name, _as_parameter(name, value, domain))


class Container(Record):
    """A record whose paths go by its own keys, and not by its fields."""

    def entries(self) -> dict[str, Any]:
        """What lies at each key."""
        raise NotImplementedError

    def with_entries(self, values: list[Any]) -> Self:
        """A checked copy with new values, in the order of `entries`."""
        raise NotImplementedError


def _as_parameter(name: str, value: Any, domain: Domain | None) -> Any:
    if type(value) is float and (domain is None or domain.contains(value)):
        return value
    if is_traced(value):
        value = jnp.asarray(value)
        return value if jnp.issubdtype(value.dtype, jnp.floating) else value.astype(float)
    array = np.asarray(value)
    if not (array.dtype.kind in "biu" or jnp.issubdtype(array.dtype, jnp.floating)):
        raise TypeError(f"{name} must be a real number or an array of them, not {value!r}.")
    array = array.astype(float)
    if domain and not np.all(domain.contains(array)):
        shown = np.array2string(array, precision=4, threshold=8, separator=", ")
        raise ValueError(f"{name} must be {domain.description}, but it is {shown}.")
    return array if array.ndim else float(array)


def walk(node: Any, prefix: str = "") -> Iterator[tuple[str, Any, Mapping[str, Any]]]:
    """Everything under `node`, as (path, value, the metadata of its field)."""
    for key, child in _children(node).items():
        is_field = isinstance(node, Record) and not isinstance(node, Container)
        metadata = node.__dataclass_fields__[key].metadata if is_field else {}
        yield prefix + key, child, metadata
        if not metadata.get("static"):
            yield from walk(child, f"{prefix}{key}.")


def _children(node: Any) -> dict[str, Any]:
    if isinstance(node, Container):
        return node.entries()
    if isinstance(node, Record):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    if isinstance(node, Mapping):
        return {str(key): child for key, child in node.items()}
    if isinstance(node, tuple | list):
        return dict(zip(getattr(node, "_fields", map(str, range(len(node)))), node, strict=True))
    return {}


def lookup(model: Any, path: str) -> tuple[Any, Mapping[str, Any]]:
    """The value at `path` and the metadata of its field."""
    found = {name: (value, metadata) for name, value, metadata in walk(model)}
    if path not in found:
        raise _no_such_path(model, path)
    return found[path]


def _no_such_path(model: Any, path: str) -> ValueError:
    paths = ", ".join(name for name, _, _ in walk(model))
    return ValueError(f"{path!r} is not a path of this model. Its paths: {paths}.")


def in_domain(model: Any) -> jax.Array:
    """Whether every hyperparameter is valid: the check for values that were traced."""
    checks = [
        jnp.all(metadata["domain"].contains(value))
        for _, value, metadata in walk(model)
        if "domain" in metadata and value is not None
    ]
    return functools.reduce(jnp.logical_and, checks, jnp.asarray(True))


def agrees(given: Any, kept: Any, tolerance: float = 1e-6) -> Any:
    """Whether `given` is `kept`, but for fields that it leaves to be placed. It may be traced."""
    outlines = (jax.tree.structure(tree, is_leaf=lambda a: a is None) for tree in (given, kept))
    values, agreed = dict(jax.tree.leaves_with_path(kept)), []
    if operator.ne(*outlines):
        return False
    for path, value in jax.tree.leaves_with_path(given):
        if path not in values or np.shape(value) != np.shape(values[path]):
            return False
        a, b = (jax.lax.stop_gradient(v) if is_traced(v) else v for v in (value, values[path]))
        if is_traced((a, b)):
            agreed.append(jnp.allclose(a, b, tolerance, 0))
        elif not np.allclose(a, b, tolerance, 0):
            return False
    return functools.reduce(operator.and_, agreed, True)


def replace[T](model: T, changes: Mapping[str, Any]) -> T:
    """A copy of `model` with the value at each path changed, and checked as in a constructor.

    A path joins field names with dots. Tuples are indexed by position and dictionaries by key,
    as in `"basis.1.width"`, and a `Columns` by column, as in `"basis.age.count"`.

    >>> model = jp.Linear(penalty=jp.penalties.Lasso(1.0))
    >>> jp.replace(model, {"penalty.lam": 0.5}).penalty.lam
    0.5
    """
    if not isinstance(changes, Mapping):
        raise TypeError("changes must map paths to values, as in {'penalty.lam': 0.1}.")
    if not changes:
        return model
    return _replaced(model, changes, root=model, prefix="")  # type: ignore[no-any-return]


def _replaced(node: Any, changes: Mapping[str, Any], root: Any, prefix: str) -> Any:
    # Each node is rebuilt once, so that fields which must agree can change together.
    children = _children(node)
    below: dict[str, dict[str, Any]] = {}
    for path, value in changes.items():
        # The longest key that fits, since the name of a column may hold dots.
        key = max((k for k in children if f"{path}.".startswith(f"{k}.")), key=len, default=None)
        if key is None:
            raise _no_such_path(root, f"{prefix}{path}")
        if rest := str(path)[len(key) + 1 :]:
            below.setdefault(key, {})[rest] = value
        else:
            children[key] = value
    for key, deeper in below.items():
        children[key] = _replaced(children[key], deeper, root, f"{prefix}{key}.")
    if isinstance(node, Container):
        return node.with_entries(list(children.values()))
    if isinstance(node, Record) or hasattr(node, "_fields"):
        return type(node)(**children)
    if isinstance(node, Mapping):
        return type(node)(dict(zip(node, children.values(), strict=True)))  # type: ignore[call-arg]
    return type(node)(children.values())
