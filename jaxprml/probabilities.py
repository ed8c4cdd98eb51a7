"""Reading and checking probabilities, and the numbers that go with them.

Values that can be read are refused by name. Traced ones are judged by the same `Domain` inside the
compiled function, which marks its result with NaN.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxprml.inputs import read_table, to_device
from jaxprml.pytree import NON_NEGATIVE, Domain, is_traced
from jaxprml.status import ENABLE_X64

# Room for probabilities that were printed with few digits, or computed in half precision.
SUM_TOLERANCE = 0.01


def read_values(argument: str, value: Any, domain: Domain, remedy: str = "") -> Any:
    """`value` as an array of numbers, each of which lies in `domain` unless it is traced."""
    values = read_table(argument, value).values
    if not is_traced(values):
        host = in_float64(values)
        if (place := first_place(~domain.contains(host))) is not None:
            raise ValueError(
                f"{argument} must be {domain.description}, but "
                f"{name_entry(argument, place)} is {host[place]:.6g}.{remedy}"
            )
    return values


def read_scalar(argument: str, value: Any, domain: Domain) -> Any:
    """One number in `domain`, as a Python float unless it is traced."""
    values = read_values(argument, value, domain)
    if values.ndim:
        raise ValueError(
            f"{argument} must be one number, but it has shape {values.shape}. "
            "Use jax.vmap to try several."
        )
    return values if is_traced(values) else float(values)


def read_probabilities(argument: str, value: Any) -> Any:
    """Class probabilities of shape (..., K), which sum to 1 along the last axis."""
    remedy = " If these are logits, apply jax.nn.softmax first."
    values = read_values(argument, value, NON_NEGATIVE, remedy)
    two_classes = "Give the probability p of the second of two classes as np.stack([1 - p, p], -1)."
    if values.ndim == 0 or values.shape[-1] == 0:
        raise ValueError(
            f"{argument} must have shape (..., K), with a column for each class, but it has "
            f"shape {values.shape}. {two_classes}"
        )
    if not is_traced(values):
        totals = in_float64(values).sum(axis=-1)
        if (place := first_place(~_is_one(totals))) is not None:
            raise ValueError(
                f"{argument} must sum to 1 over the classes, along its last axis, but "
                f"{name_entry(argument, place)} sums to {totals[place]:.6g}. "
                f"Divide it by its sum. {two_classes}"
            )
    return values


def is_distribution(proba: Float[Array, "*N K"]) -> Bool[Array, "*N"]:
    """The check of `read_probabilities`, for each row of values that were traced."""
    return jnp.all(proba >= 0, axis=-1) & _is_one(jnp.sum(proba, axis=-1))  # type: ignore[no-any-return]


def _is_one(total: Any) -> Any:
    return abs(total - 1) <= SUM_TOLERANCE * 1.001  # So that [0.33, 0.33, 0.33] passes.


def as_floats(dtype: Any, /, **arrays: Any) -> list[Any]:
    """The named arrays in `dtype`, which must be able to hold them. `None` stays `None`."""
    for argument, values in arrays.items():
        if isinstance(values, np.ndarray) and values.dtype.itemsize > np.dtype(dtype).itemsize:
            largest = np.abs(values[np.isfinite(values)]).max(initial=0)
            if largest > jnp.finfo(dtype).max:
                raise ValueError(
                    f"{argument} reaches {largest:.3g}, which {dtype} cannot hold. Rescale it, "
                    f"or pass float64 data after {ENABLE_X64}."
                )
    return [None if values is None else to_device(values, dtype) for values in arrays.values()]


def in_float64(values: Any) -> Any:
    """Values that are not traced, as a NumPy array of float64."""
    return np.asarray(values, np.float64)


def first_place(bad: Any) -> tuple[int, ...] | None:
    """The index of the first true entry. `None` if there is none, or if `bad` is traced."""
    if is_traced(bad) or not (bad := np.asarray(bad)).any():
        return None
    return tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))


def name_entry(argument: str, place: tuple[int, ...]) -> str:
    """How an error message refers to one entry or row."""
    return f"{argument}[{', '.join(map(str, place))}]" if place else "it"
