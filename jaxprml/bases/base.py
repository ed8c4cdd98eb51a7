"""What a basis is."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.pytree import Module


class Basis(Module):
    """A map from D inputs to M basis functions, none of which is the constant.

    A subclass declares its hyperparameters as fields and defines `features`.

    >>> class Waves(jp.bases.Basis):
    ...     frequency: float
    ...     def features(self, x):
    ...         return jnp.hstack([jnp.sin(self.frequency * x), jnp.cos(self.frequency * x)])
    >>> Waves(2.0).size(3)
    6
    """

    def features(self, x: Float[Array, "N D"]) -> Float[Array, "N M"]:
        """The design matrix of a placed basis. Row n may depend on `x[n]` alone."""
        raise NotImplementedError(f"{type(self).__name__} must define features(x).")

    def place(self, x: Float[Array, "N D"], weights: Float[Array, " N"]) -> Self:
        """A copy whose fields left `None` are set from the training rows."""
        return self

    def size(self, num_inputs: int) -> int:
        """M, the number of basis functions on `num_inputs` inputs."""
        x = jax.ShapeDtypeStruct((2, num_inputs), jnp.result_type(float))
        design = jax.eval_shape(lambda x: self.place(x, jnp.ones_like(x[:, 0])).features(x), x)
        return int(design.shape[1])

    def names(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        """A name for each basis function, given the names of the inputs."""
        return tuple(f"{type(self).__name__.lower()}{j}" for j in range(self.size(len(inputs))))
