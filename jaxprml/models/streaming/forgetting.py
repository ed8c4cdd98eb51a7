"""Exponential forgetting of a stream's older rows."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.pytree import Domain, Module, parameter


class Forgetting(Module):
    """Each row multiplies the weight of all earlier ones by `factor`."""

    factor: Any = parameter(Domain("above 0 and at most 1", lambda v: (v > 0) & (v <= 1), 0, 1))

    def after(self, rows: Array) -> Array:
        """What is left of a weight after so many more rows."""
        return jnp.exp(rows * jnp.log(self.factor))

    def applied(self, weights: Float[Array, " N"]) -> Float[Array, " N"]:
        """What is left of each weight at the end. A weight of w is w rows in a run."""
        later = jnp.cumsum(jnp.pad(weights[1:], (0, 1))[::-1])[::-1]
        rate = jnp.log(self.factor)
        # 1 + factor + ... + factor^(w - 1), in a form that holds at factor 1.
        return self.after(later) * weights * _growth(weights * rate) / _growth(rate)


def _growth(y: Array) -> Array:
    """(exp(y) - 1) / y."""
    small = jnp.abs(y) < 1e-3
    series = 1 + y / 2 * (1 + y / 3 * (1 + y / 4 * (1 + y / 5)))
    return jnp.where(small, series, jnp.expm1(y) / jnp.where(small, 1, y))
