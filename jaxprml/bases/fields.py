"""Checks on the fields of a basis: its static integers, and arrays with an axis per input."""

import operator

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprml.bases.base import Basis
from jaxprml.pytree import is_traced


def set_integer(basis: Basis, field: str, minimum: int) -> None:
    """Store a static field as a Python int, so that every spelling shares one compiled program."""
    name, value = f"{type(basis).__name__}.{field}", getattr(basis, field)
    if is_traced(value):
        raise TypeError(
            f"{name} sets the shape of the design matrix, so it cannot be traced. Loop over its "
            "values in Python, or give them to jp.sweep."
        )
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iu":
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, but it is {value}.")
    object.__setattr__(basis, field, operator.index(value))


def check_per_input(basis: Basis, field: str) -> None:
    """Refuse a field that is not None, a scalar or (D,)."""
    shape = np.shape(getattr(basis, field))
    if len(shape) > 1:
        raise ValueError(
            f"{type(basis).__name__}.{field} must be a scalar or hold one value per input, (D,), "
            f"but its shape is {shape}."
        )


def check_points(basis: Basis, field: str, minimum: int) -> None:
    """Refuse a field that is not (K,) or (K, D) with K at least `minimum`."""
    shape = np.shape(getattr(basis, field))
    if len(shape) not in (1, 2) or shape[0] < minimum:
        raise ValueError(
            f"{type(basis).__name__}.{field} must have shape (K,) or (K, D) with K at least "
            f"{minimum}, but its shape is {shape}. To place them from the data, give count instead."
        )


def per_input(basis: Basis, field: str, x: Float[Array, "N D"]) -> Float[Array, "1 D"]:
    """A scalar or (D,) field, as a row that lines up with `x`."""
    value = jnp.asarray(getattr(basis, field), x.dtype)
    if value.ndim and value.shape != x.shape[1:]:
        raise _mismatch(basis, field, x, f"a scalar or shape ({x.shape[1]},)")
    return jnp.broadcast_to(value, (1, x.shape[1]))


def points(basis: Basis, field: str, x: Float[Array, "N D"]) -> Float[Array, "K D"]:
    """A (K,) or (K, D) field, as rows that line up with `x`. All inputs share a (K,) field."""
    value = jnp.asarray(getattr(basis, field), x.dtype)
    if value.ndim == 1:
        return jnp.broadcast_to(value[:, None], (len(value), x.shape[1]))
    if value.shape[1:] != x.shape[1:]:
        raise _mismatch(basis, field, x, f"shape ({len(value)}, {x.shape[1]})")
    return value


def as_field(value: Float[Array, "... D"]) -> Float[Array, "..."]:
    """A placed value as a user would write it: a single input needs no axis."""
    return value[..., 0] if value.shape[-1] == 1 else value


def _mismatch(basis: Basis, field: str, x: Float[Array, "N D"], wanted: str) -> ValueError:
    return ValueError(
        f"{type(basis).__name__}.{field} has shape {np.shape(getattr(basis, field))}, but x has "
        f"{x.shape[1]} input(s). Give it {wanted}, or None to place it from the data."
    )
