"""A Gaussian belief about the coordinates, as the term that it adds to an objective."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.pytree import Record


class Quadratic(Record):
    """value(u) = (diagonal @ v² + z @ inner @ z) / 2, for v = u - mean and z = rows @ v.

    `rows` acts on each of the K outputs' P coordinates. A part that is `None` is left out, and
    `inner=None` is the identity.
    """

    mean: Float[Array, " P*K"]
    diagonal: Float[Array, " P*K"] | None = None
    rows: Float[Array, "R P"] | None = None
    inner: Float[Array, "R*K R*K"] | None = None

    def value(self, u: Float[Array, " P*K"]) -> Array:
        """Minus the log-density, up to a constant."""
        v, total = u - self.mean, jnp.zeros((), u.dtype)
        if self.diagonal is not None:
            total += self.diagonal @ v**2
        if self.rows is not None:
            z = (self.rows @ v.reshape(self.rows.shape[1], -1)).ravel()
            total += z @ (z if self.inner is None else self.inner @ z)
        return total / 2

    def for_one_output(self, count: int) -> "Quadratic":
        """The mean curvature within each of `count` outputs."""
        diagonal, inner = self.diagonal, self.inner
        if diagonal is not None:
            diagonal = diagonal.reshape(-1, count).mean(axis=1)
        if inner is not None:
            size = len(inner) // count
            inner = jnp.einsum("akbk->ab", inner.reshape(size, count, size, count)) / count
        return Quadratic(self.mean[::count], diagonal, self.rows, inner)
