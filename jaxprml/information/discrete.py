"""Entropies and divergences of discrete distributions."""

import math
from collections.abc import Callable
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import compiled
from jaxprml.information.masses import (
    Axis,
    Distributions,
    Mass,
    is_out_of_range,
    mass_of,
    read_distributions,
)
from jaxprml.information.nats import above_tangent, in_unit, read_unit
from jaxprml.inputs import float_dtype
from jaxprml.probabilities import as_floats, in_float64, read_values
from jaxprml.pytree import UNIT_INTERVAL, is_traced

type WhichLogits = bool | Literal["p", "q"]


def information_content(
    p: Any, *, base: Any = math.e, logits: bool = False, axis: int = -1
) -> Float[Array, "..."]:
    """h = -ln p for each probability (PRML 1.92), in the shape of `p`.

    With `logits=True`, the probabilities are the softmax of `p` along `axis`.

    >>> print(jp.information.information_content([0.5, 0.125, 0], base=2))
    [ 1.  3. inf]
    """
    unit = read_unit(base)
    if _flag(logits):
        return _content_of_logits(read_distributions(axis, p=(p, True))[0], unit)
    p = read_values("p", p, UNIT_INTERVAL, " Divide counts by their sum, or pass logits=True.")
    dtype = float_dtype(p)
    if not is_traced(p) and is_out_of_range(in_float64(p), dtype):
        with np.errstate(divide="ignore"):
            nats = jnp.asarray(-np.log(in_float64(p)), dtype)
        return in_unit(nats, jnp.asarray(unit), jnp.asarray(True))
    return _content(as_floats(dtype, p=p)[0], unit)


@compiled
def _content(p: Array, unit: Array) -> Array:
    return in_unit(_surprise(mass_of(p)), unit, UNIT_INTERVAL.contains(p))


@compiled
def _content_of_logits(p: Distributions, unit: Array) -> Array:
    content = in_unit(_surprise(p.mass()), unit, p.is_valid()[..., None])
    content = content.reshape(*content.shape[:-1], *p.outcomes)
    return jnp.moveaxis(content, range(-len(p.axes), 0), p.axes)


def _surprise(p: Mass) -> Array:
    return jnp.where(p.possible, 0 - p.log, jnp.inf)  # A plain minus would print -0.


def entropy(
    p: Any, *, base: Any = math.e, logits: bool = False, axis: Axis = -1
) -> Float[Array, "..."]:
    """H[p] = -Σ p ln p (PRML 1.98), of probabilities, counts or logits along `axis`.

    A tuple of axes gives the entropy of a joint distribution.

    >>> print(jp.information.entropy([[0.5, 0.25, 0.25], [8, 8, 0]], base=2))
    [1.5 1. ]
    """
    arguments = read_distributions(axis, p=(p, _flag(logits)))
    return _measure(arguments, read_unit(base), formula=_entropy)


def cross_entropy(
    p: Any, q: Any, *, base: Any = math.e, logits: WhichLogits = False, axis: Axis = -1
) -> Float[Array, "..."]:
    """-Σ p ln q along `axis`. It is infinite if q rules out an outcome that p allows.

    `logits` says which arguments are logits: `True` for both, or `"p"` or `"q"` for one.

    >>> print(jp.information.cross_entropy([0, 1], [0.0, -800.0], logits="q"))
    800.0
    """
    return _measure(_read_pair(p, q, logits, axis), read_unit(base), formula=_cross_entropy)


def kl_divergence(
    p: Any, q: Any, *, base: Any = math.e, logits: WhichLogits = False, axis: Axis = -1
) -> Float[Array, "..."]:
    """KL(p ‖ q) = Σ p ln(p / q) along `axis` (PRML 1.113), never negative.

    `logits` says which arguments are logits: `True` for both, or `"p"` or `"q"` for one.

    >>> print(f"{jp.information.kl_divergence([0.3, 0.7], [0.3 + 1e-9, 0.7 - 1e-9]):.3g}")
    2.38e-18
    """
    return _measure(_read_pair(p, q, logits, axis), read_unit(base), formula=_kl_divergence)


def conditional_entropy(
    joint: Any, *, base: Any = math.e, logits: bool = False, axis: tuple[int, int] = (-2, -1)
) -> Float[Array, "..."]:
    """H[y | x] = -Σ p(x, y) ln p(y | x) (PRML 1.111), of a table `joint[x, y]`.

    The table holds probabilities, counts or logits. `axis` is that of x, then that of y, so
    `axis=(-1, -2)` gives H[x | y].

    >>> print(jp.information.conditional_entropy([[1, 1], [0, 2]], base=2))
    0.5
    """
    arguments = _read_joint(joint, logits, axis)
    return _measure(arguments, read_unit(base), formula=_conditional_entropy)


def mutual_information(
    joint: Any, *, base: Any = math.e, logits: bool = False, axis: tuple[int, int] = (-2, -1)
) -> Float[Array, "..."]:
    """I[x, y] = KL(p(x, y) ‖ p(x) p(y)) (PRML 1.120), of a table `joint[x, y]`.

    The table holds probabilities, counts or logits, and lies along the two axes in `axis`.

    >>> print(f"{jp.information.mutual_information([[40000, 10000], [10000, 40000]]):.6f}")
    0.192745
    """
    arguments = _read_joint(joint, logits, axis)
    return _measure(arguments, read_unit(base), formula=_mutual_information)


def _flag(logits: Any) -> bool:
    if logits not in (True, False):
        raise ValueError(f"logits must be True or False, not {logits!r}.")
    return bool(logits)


def _read_pair(p: Any, q: Any, logits: WhichLogits, axis: Axis) -> list[Distributions]:
    if logits not in (True, False, "p", "q"):
        raise ValueError(f'logits must be True (both), False, "p" or "q", not {logits!r}.')
    return read_distributions(axis, p=(p, logits in (True, "p")), q=(q, logits in (True, "q")))


def _read_joint(joint: Any, logits: bool, axis: tuple[int, int]) -> list[Distributions]:
    if np.shape(axis) != (2,):
        raise ValueError(f"axis must be the two axes of the table, as in (-2, -1), not {axis!r}.")
    return read_distributions(axis, joint=(joint, _flag(logits)))


@compiled
def _measure(arguments: list[Distributions], unit: Array, *, formula: Callable[..., Any]) -> Array:
    valid = arguments[0].is_valid() & arguments[-1].is_valid()
    return in_unit(formula(*arguments), unit, valid)


def _entropy(p: Distributions) -> Array:
    return _cross_entropy(p, p)


def _cross_entropy(first: Distributions, second: Distributions) -> Array:
    p, q = first.mass(), second.mass()
    return _infinite_if_ruled_out(p, q, 0 - jnp.sum(p.p * q.log, axis=-1))


def _kl_divergence(first: Distributions, second: Distributions) -> Array:
    p, q = first.mass(), second.mass()
    return _infinite_if_ruled_out(p, q, jnp.sum(_divergence_terms(p, q), axis=-1))


def _infinite_if_ruled_out(p: Mass, q: Mass, value: Array) -> Array:
    return jnp.where(jnp.any(p.possible & ~q.possible, axis=-1), jnp.inf, value)


def _divergence_terms(p: Mass, q: Mass) -> Array:
    """p ln(p/q) - p + q. The added parts sum to 0, and leave no term negative."""
    u = lax.optimization_barrier(q.log - p.log)  # Or XLA takes the logarithms anew for each use.
    close = (jnp.abs(u) < 1) & p.possible & q.possible
    return jnp.where(close, p.p * above_tangent(jnp.where(close, u, 0)), q.p - p.p - p.p * u)


def _table(joint: Distributions) -> Array:
    p = joint.mass().p
    return p.reshape(*p.shape[:-1], *joint.outcomes)


def _conditional_entropy(joint: Distributions) -> Array:
    p = _table(joint)
    x = mass_of(jnp.sum(p, axis=-1, keepdims=True))
    return jnp.sum(p * (x.log - mass_of(p).log), axis=(-2, -1))


def _mutual_information(joint: Distributions) -> Array:
    p = _table(joint)
    x, y = (mass_of(jnp.sum(p, axis=axis, keepdims=True)) for axis in (-1, -2))
    independent = Mass(x.p * y.p, x.log + y.log, x.possible & y.possible)
    return jnp.sum(_divergence_terms(mass_of(p), independent), axis=(-2, -1))
