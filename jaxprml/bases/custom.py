"""A basis from a plain function."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprml.bases.base import Basis, as_design
from jaxprml.pytree import static, takes_arguments


class Custom(Basis):
    """`fn(params, x)` on a batch of rows: (N, D) to (N, M), or to (N,) for one column.

    Args:
        fn: a JAX function, such as a Flax module's `apply`. Row n of its result may depend on
            `x[n]` alone. Each new function object compiles anew, so define it once.
        params: any pytree of numbers. They are hyperparameters, and reach `fn` as floats in the
            dtype of x. Integers that set a shape or an index belong inside `fn`.

    >>> def waves(params, x):
    ...     return jnp.cos(params["frequency"] * x)
    >>> print(jp.bases.Custom(waves, {"frequency": np.pi})([0, 1]))
    [[ 1.]
     [-1.]]
    """

    fn: Callable[[Any, Float[Array, "N D"]], Float[Array, "N ..."]] = static()
    params: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not takes_arguments(self.fn, 2):
            raise TypeError(
                f"Custom.fn must be a function fn(params, x), not {self.fn!r}. Wrap a function "
                "of x alone as lambda params, x: f(x)."
            )
        if not isinstance(self.fn, Hashable):
            raise TypeError(
                "Custom.fn must be hashable. Wrap it as lambda params, x: fn(params, x)."
            )
        object.__setattr__(self, "params", jax.tree.map(_as_float, self.params))

    def features(self, x: Float[Array, "N D"]) -> Float[Array, "N M"]:
        params = jax.tree.map(lambda leaf: jnp.asarray(leaf, x.dtype), self.params)
        return as_design(self, self.fn(params, x), x)


def _as_float(leaf: Any) -> Any:
    dtype = leaf.dtype if isinstance(leaf, jax.Array) else np.asarray(leaf).dtype
    if jnp.issubdtype(dtype, jnp.floating):
        return leaf
    if not (jnp.issubdtype(dtype, jnp.integer) or dtype == np.bool_):
        raise TypeError(
            f"Custom.params must hold real numbers, but it holds {leaf!r}. Keep anything else "
            "inside fn, with a closure or functools.partial."
        )
    return leaf.astype(float) if isinstance(leaf, jax.Array | np.ndarray) else float(leaf)
