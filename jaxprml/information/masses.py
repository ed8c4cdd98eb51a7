"""Discrete distributions, from probabilities, counts or logits, in a form that is safe at 0."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.lib.array_utils import normalize_axis_tuple

from jaxprml.inputs import float_dtype
from jaxprml.pairing import require_same_labels
from jaxprml.probabilities import as_floats, first_place, in_float64, read_values
from jaxprml.pytree import NON_NEGATIVE, Domain, Record, is_traced, static

type Axis = int | tuple[int, ...]

LOGIT = Domain("finite or -inf, as logits", lambda v: v < math.inf)


class Mass(NamedTuple):
    """Probabilities and their logarithms, which for logits may lie below what `p` can hold.

    Where an outcome is not `possible`, `log` is that of the smallest float. So 0 ln 0 is 0, and
    its slope is finite, steep and of the right sign.
    """

    p: Float[Array, "*B K"]
    log: Float[Array, "*B K"]
    possible: Bool[Array, "*B K"]


def mass_of(p: Array) -> Mass:
    """The `Mass` of probabilities, taken as they are."""
    possible = p > 0
    return _floored(p, jnp.log(jnp.where(possible, p, 1)), possible)


def _floored(p: Array, log: Array, possible: Array) -> Mass:
    return Mass(p, jnp.where(possible, log, math.log(jnp.finfo(p.dtype).tiny)), possible)


def _softmax(logits: Array) -> Mass:
    possible = logits > -jnp.inf
    top = jnp.argmax(logits, axis=-1, keepdims=True)
    shifted = jnp.where(possible, logits - jnp.take_along_axis(logits, top, axis=-1), 0)
    # Leaving the top's 1 out of the sum keeps the digits of a nearly certain outcome.
    others = possible & (jnp.indices(logits.shape, sparse=True)[-1] != top)
    log = shifted - jnp.log1p(jnp.sum(jnp.exp(shifted), axis=-1, where=others, keepdims=True))
    return _floored(jnp.where(possible, jnp.exp(log), 0), log, possible)


class Distributions(Record):
    """An argument that holds a batch of distributions, whose outcomes lie along `axes`."""

    values: Array
    axes: tuple[int, ...] = static()
    logits: bool = static()

    @property
    def outcomes(self) -> tuple[int, ...]:
        """The shape of one distribution."""
        return tuple(self.values.shape[axis] for axis in self.axes)

    def flat(self) -> Float[Array, "*B K"]:
        """The values, with all the outcomes along one last axis."""
        moved = jnp.moveaxis(self.values, self.axes, range(-len(self.axes), 0))
        return moved.reshape(*moved.shape[: -len(self.axes)], math.prod(self.outcomes))

    def is_valid(self) -> Bool[Array, "*B"]:
        """The checks of `read_distributions`, for values that were traced."""
        values = self.flat()
        domain, nothing = (LOGIT, -jnp.inf) if self.logits else (NON_NEGATIVE, 0)
        return jnp.all(domain.contains(values), axis=-1) & jnp.any(values > nothing, axis=-1)

    def mass(self) -> Mass:
        """The distributions, normalised."""
        values = self.flat()
        if self.logits:
            return _softmax(values)
        return mass_of(values / jnp.sum(values, axis=-1, keepdims=True))


def read_axes(argument: str, shape: tuple[int, ...], axis: Axis) -> tuple[int, ...]:
    """`axis` as a tuple of non-negative axes of `shape`, none of them empty."""
    try:
        axes: tuple[int, ...] = normalize_axis_tuple(axis, len(shape))
    except (TypeError, ValueError):
        axes = ()
    if not axes or any(shape[a] == 0 for a in axes):
        raise ValueError(
            f"{argument} has shape {shape}, so it has no outcomes along axis={axis!r}. "
            "axis must name distinct axes that exist and are not empty."
        )
    return axes


def read_distributions(axis: Axis, **arguments: tuple[Any, bool]) -> list[Distributions]:
    """Check each named (value, whether it holds logits), and bring all to one dtype and rank."""
    arrays = {
        name: read_values(name, value, LOGIT)
        if logits
        else read_values(name, value, NON_NEGATIVE, " If these are logits, pass logits=True.")
        for name, (value, logits) in arguments.items()
    }
    dtype, rank = float_dtype(*arrays.values()), max(a.ndim for a in arrays.values())
    found = []
    for name, values in arrays.items():
        logits = arguments[name][1]
        values = values.reshape((1,) * (rank - values.ndim) + values.shape)
        axes = read_axes(name, values.shape, axis)
        if not is_traced(values):
            values, logits = _within_range(name, values, axes, logits, dtype)
        found.append(Distributions(as_floats(dtype, **{name: values})[0], axes, logits))
    if len(found) == 2:
        for outcomes in found[0].axes:
            require_same_labels(
                {name: given[0] for name, given in arguments.items()}, outcomes - rank
            )
        _refuse_mismatch(found[0], found[1], arrays)
    return found


def _within_range(
    name: str, values: Any, axes: tuple[int, ...], logits: bool, dtype: Any
) -> tuple[Any, bool]:
    """Refuse a distribution without mass, and recast one that `dtype` would round away."""
    host = in_float64(values)
    ends = np.array([host.min(initial=1), host.max(initial=1)])
    if not logits and ends[0] > 0 and not is_out_of_range(ends, dtype):
        return values, False
    top = host.max(axis=axes, keepdims=True)
    if (place := first_place(top == (-np.inf if logits else 0))) is not None:
        index = ", ".join(":" if a in axes else str(i) for a, i in enumerate(place))
        raise ValueError(
            f"{name}[{index}] is all {'-inf' if logits else '0'}, so it is no distribution. "
            "Leave it out, or check axis."
        )
    if not logits and not is_out_of_range(host, dtype):
        return values, False
    with np.errstate(divide="ignore"):
        return (host - top if logits else np.log(host) - np.log(top)), True


def is_out_of_range(host: Any, dtype: Any) -> bool:
    """Whether positive values are so far from 1 that a sum or quotient might leave `dtype`."""
    limit = float(jnp.finfo(dtype).max) ** 0.45
    return bool(np.any((host > limit) | ((host > 0) & (host < 1 / limit))))


def _refuse_mismatch(p: Distributions, q: Distributions, arrays: dict[str, Any]) -> None:
    sizes = zip(p.values.shape, q.values.shape, strict=True)
    if p.outcomes != q.outcomes or any(a != b and 1 not in (a, b) for a, b in sizes):
        shapes = " and ".join(f"{name} has shape {a.shape}" for name, a in arrays.items())
        raise ValueError(
            f"{shapes}. They must have the same number of outcomes along axis, and their other "
            "axes must broadcast."
        )
