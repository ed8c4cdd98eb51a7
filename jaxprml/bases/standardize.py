"""Inputs in standard units."""

from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxprml.bases import fields, placing
from jaxprml.bases.base import Basis, require_placed
from jaxprml.pytree import POSITIVE, REAL, parameter


class Standardize(Basis):
    """`(x - mean) / scale`, input by input: (N, D) to (N, D).

    Args:
        mean: a scalar or (D,). `None` places it at the weighted mean.
        scale: a scalar or (D,). `None` places it at the weighted population standard deviation,
            whatever `mean` is. A constant input gets 1, so that it comes out as exactly 0.

    >>> x = jnp.array([[1.0, 0.1], [5.0, 0.1]])
    >>> print(jp.bases.Standardize().place(x, jnp.ones(2))(x))
    [[-1.  0.]
     [ 1.  0.]]
    """

    mean: Float[ArrayLike, "..."] | None = parameter(REAL, default=None)
    scale: Float[ArrayLike, "..."] | None = parameter(POSITIVE, default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        fields.check_per_input(self, "mean")
        fields.check_per_input(self, "scale")

    def features(self, x: Float[Array, "N D"]) -> Float[Array, "N D"]:
        require_placed(self)
        return (x - fields.per_input(self, "mean", x)) / fields.per_input(self, "scale", x)

    def place(self, x: Float[Array, "N D"], weights: Float[Array, " N"]) -> Self:
        if self.is_placed:
            return self
        mean, scale = placing.moments(x, weights)
        return self.updated(
            mean=mean[0] if self.mean is None else self.mean,
            scale=scale[0] if self.scale is None else self.scale,
        )

    def standard_coefficients(self, raw: Float[Array, "D+1 K"]) -> Float[Array, "D+1 K"]:
        """The same functions on the standardised inputs, from their intercept and raw slopes."""
        mean, scale = (fields.per_input(self, name, raw[1:].T) for name in ("mean", "scale"))
        return jnp.vstack([raw[:1] + mean @ raw[1:], scale.T * raw[1:]])

    def raw_coefficients(self, standard: Float[Array, "D+1 *K"]) -> Float[Array, "D+1 *K"]:
        """The inverse of `standard_coefficients`."""
        table = standard.reshape(len(standard), -1)
        mean, scale = (fields.per_input(self, name, table[1:].T) for name in ("mean", "scale"))
        slopes = table[1:] / scale.T
        return jnp.vstack([table[:1] - mean @ slopes, slopes]).reshape(standard.shape)

    def size(self, num_inputs: int) -> int:
        return num_inputs

    def names(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        return inputs
