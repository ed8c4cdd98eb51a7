"""What every measure shares: its unit, and the care that keeps a divergence from going negative."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxprml.probabilities import read_scalar
from jaxprml.pytree import Domain, is_traced
from jaxprml.status import nan_unless

BASE = Domain("finite and above 1, such as 2 for bits", lambda v: (v > 1) & (v < math.inf))


def read_unit(base: Any) -> Any:
    """The nats in one unit of information: ln(base)."""
    base = read_scalar("base", base, BASE)
    return jnp.log(base) if is_traced(base) else math.log(base)


def in_unit(nats: Array, unit: Array, valid: Array) -> Array:
    """The result in its unit, with NaN where the input or the base is not valid."""
    valid = jnp.broadcast_to(valid & (unit > 0) & (unit < jnp.inf), nats.shape)
    return nan_unless(valid, nats / unit.astype(nats.dtype))


def not_negative(value: Array) -> Array:
    """`value`, less any rounding below 0. Unlike `maximum`, it keeps the curvature at 0."""
    return value - lax.stop_gradient(jnp.minimum(value, 0))


def above_tangent(u: Array) -> Array:
    """exp(u) - 1 - u. A divergence is a sum of these, so no large terms cancel in it."""
    return not_negative(jnp.expm1(u) - u)
