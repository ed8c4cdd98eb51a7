"""Pieces of text for summaries and error messages. Each is one short line whatever it is given."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprml.status import Status

_MOST_LISTED = 8


def listed(items: Sequence[Any], show: Callable[[Any], str] = repr, ends: str = "[]") -> str:
    """The first few of `items`, and how many others there are."""
    shown = [show(item) for item in items[:_MOST_LISTED]]
    more = [f"... {len(items) - len(shown):,} more"] if len(items) > len(shown) else []
    return ends[0] + ", ".join(shown + more) + ends[1]


def brief(value: Any) -> str:
    """A few numbers to four digits. Many numbers, or traced ones, by their dtype and shape."""
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, Mapping):
        return listed(list(value.items()), lambda kv: f"{kv[0]!r}: {brief(kv[1])}", "{}")
    if isinstance(value, tuple | list):
        return listed(value, brief, "()" if isinstance(value, tuple) else "[]")
    if isinstance(value, str) or dataclasses.is_dataclass(value):
        return repr(value)
    if is_concrete(value) and value.size <= _MOST_LISTED:
        return brief(value.tolist())
    if isinstance(shape := getattr(value, "shape", None), tuple):
        kind = getattr(value, "dtype", type(value).__name__)
        return f"{'traced ' * isinstance(value, jax.core.Tracer)}{kind}{list(shape)}"
    return getattr(value, "__name__", None) or repr(value)


def statuses(status: Any, axes: str = "batch") -> str:
    """The name of one status. Of many, their shape, which is called `axes`, and a tally."""
    parts = [f"{axes}={shape}"] if (shape := getattr(status, "shape", ())) else []
    if isinstance(status, jax.core.Tracer):
        parts.append("traced")
    elif is_concrete(status) and status.dtype.kind == "i":  # A gradient's status is no integer.
        counts = {code.name: np.sum(np.asarray(status) == code.value) for code in Status}
        parts += [f"{n:,} {name}" if shape else name for name, n in counts.items() if n]
    return ", ".join(parts) or "no status"


def is_concrete(value: Any) -> bool:
    """Whether `value` is an array whose entries can be shown."""
    if isinstance(value, jax.Array):
        is_key = jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
        return not (is_key or isinstance(value, jax.core.Tracer))
    return isinstance(value, np.ndarray | np.generic)
