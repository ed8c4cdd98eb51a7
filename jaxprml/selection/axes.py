"""The axes of a sweep, read from its `over` argument."""

import math
from collections.abc import Iterable, Mapping, Sized
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxprml.models.base import Model
from jaxprml.pytree import Domain, is_traced, lookup, replace
from jaxprml.sizes import require_few_points


class Axis(NamedTuple):
    """The values to try at one path: an array of numbers, or a list to loop over."""

    path: str
    values: Any
    domain: Domain | None

    @property
    def looped(self) -> bool:
        """Whether each value needs its own compiled program."""
        return isinstance(self.values, list)

    def at(self, i: Any) -> Any:
        """The i-th value. With a traced i, only numbers can be picked."""
        if not is_traced(i):
            return self.values[i]
        return jnp.asarray(self.values)[i] if _are_numbers(self.values) else None

    def ends_at(self, i: Any) -> bool:
        """Whether the i-th value is the least or the largest, and the grid could go further.

        With an i for each target, most must be: a target of pure noise always wants more penalty.
        """
        if is_traced(self.values) or not _are_numbers(self.values) or np.ndim(self.values) != 1:
            return False
        values = np.asarray(self.values, float)
        value, limited = values[i], self.domain is not None and self.domain.upper == 1
        at_limit = (value == 0) | ((value == 1) & limited)
        on_edge = ((value == values.min()) | (value == values.max())) & ~at_limit
        return len(set(values)) > 2 and bool(np.mean(on_edge) > 0.5)


def read_axes(model: Model, over: Mapping[str, Any], dtype: Any) -> list[Axis]:
    """Check every path and value before any work is done."""
    if not isinstance(over, Mapping) or not over:
        raise TypeError("over must map paths to values, as in {'penalty.lam': [0.1, 1.0, 10.0]}.")
    listed = {path: _as_sequence(path, values) for path, values in over.items()}
    require_few_points(math.prod(map(len, listed.values())), "Try fewer values, or use jp.tune.")
    return [_read_axis(model, path, values, dtype) for path, values in listed.items()]


def _as_sequence(path: str, values: Any) -> Any:
    if (
        isinstance(values, str)
        or not isinstance(values, Iterable)
        or getattr(values, "ndim", 1) < 1
    ):
        raise TypeError(f"over[{path!r}] must be a sequence of values to try, not {values!r}.")
    return values if isinstance(values, Sized) else list(values)


def _read_axis(model: Model, path: str, values: Any, dtype: Any) -> Axis:
    _, metadata = lookup(model, path)
    values = values if hasattr(values, "dtype") else list(values)
    if not len(values):
        raise ValueError(f"over[{path!r}] is empty.")
    domain = metadata.get("domain")
    if metadata.get("static") or not _are_numbers(values):
        if is_traced(values) and metadata.get("static"):
            raise TypeError(f"{path} shapes the compiled program, so its values must be concrete.")
        values = np.asarray(values).tolist() if hasattr(values, "dtype") else values
        for value in values:
            replace(model, {path: value})
        return Axis(path, values, domain)
    if is_traced(values):
        return Axis(path, jnp.asarray(values, dtype), domain)
    values = np.asarray(values, dtype)
    if domain and not np.all(inside := domain.contains(values)):
        raise ValueError(f"{path} must be {domain.description}, but over has {values[~inside][0]}.")
    return Axis(path, values, domain)


def _are_numbers(values: Any) -> bool:
    """Whether the values stack into one numeric array."""
    if is_traced(values):
        return hasattr(values, "dtype") or all(
            jnp.isscalar(v) or hasattr(v, "dtype") for v in values
        )
    try:
        return np.asarray(values).dtype.kind in "biuf"
    except ValueError:
        return False
