"""Kernels: inner products in a feature space that is never built (PRML 6.2).

The formulas and the defaults of `degree` and `coef0` are LIBSVM's.
"""

import numbers
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxprml.arrays import compiled, epsilon, most_of_any_lane
from jaxprml.inputs import read_new_rows
from jaxprml.pytree import POSITIVE, REAL, Module, parameter, static
from jaxprml.sizes import require_room

__all__ = ["RBF", "Kernel", "Linear", "Polynomial", "Sigmoid"]

type Rows = Float[Array, "N D"]

# What a class claims about its own `matrix`, and so cannot hand down to another.
_TIED_TO_MATRIX = (
    "ignores_origin",
    "is_inner_product",
    "knows_rounding",
    "times",
    "magnitude",
    "resolves",
    "rough",
)
# Up to this gamma |z|², expanding the RBF's square costs float32 about one digit.
_NEAR = 16


class Kernel(Module):
    """A symmetric function k(x, z) of two rows.

    A subclass declares its hyperparameters as fields and defines `matrix`. To set a field from
    the training rows, it gives the field the default `None` and defines `place` as well.

    >>> class Cauchy(jp.kernels.Kernel):
    ...     width: float
    ...     def matrix(self, x, z):
    ...         return 1 / (1 + jnp.sum((x[:, None] - z[None]) ** 2, axis=2) / self.width**2)
    >>> print(Cauchy(2.0)([0, 2]))
    [[1.  0.5]
     [0.5 1. ]]
    """

    #: Whether moving all rows by one vector changes at most the intercept of a fit.
    ignores_origin: ClassVar[bool] = False
    #: Whether `magnitude` covers all cancellation, so that a solver may work in float32 and
    #: still tell when that is not enough.
    knows_rounding: ClassVar[bool] = False
    #: Whether `matrix` is x @ z.T, so that its rank is at most the number of inputs.
    is_inner_product: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._drop_claims(Kernel, "matrix", _TIED_TO_MATRIX)

    def matrix(self, x: Float[Array, "N D"], z: Float[Array, "M D"]) -> Float[Array, "N M"]:
        """k(x[n], z[m]) for every n and m."""
        raise NotImplementedError(f"{type(self).__name__} must define matrix(x, z).")

    def place(self, x: Rows, weights: Float[Array, " N"] | None) -> Self:
        """A copy whose fields left `None` are set from the training rows."""
        return self

    @property
    def is_placed(self) -> bool:
        """Whether no field is left to place."""
        return type(self).place is Kernel.place or all(v is not None for v in vars(self).values())

    @property
    def is_definite(self) -> Any:
        """Whether every Gram matrix is positive semidefinite, which makes a fit convex."""
        return True

    def times(self, x: Rows, z: Float[Array, "M D"], a: Float[Array, "M *J"]) -> Array:
        """`matrix(x, z) @ a`. If the kernel `ignores_origin`, z is already centred."""
        return _product(evaluate(self, x, z), a)

    def magnitude(self, x: Rows) -> Float[Array, " N"]:
        """The size of the numbers that go into k(x[n], x[n]), and so of its rounding error."""
        return jnp.abs(jax.vmap(lambda row: evaluate(self, row, row)[0, 0])(x[:, None]))

    def resolves(self, x: Rows) -> Any:
        """For each row, whether its kernel values have enough correct digits for any fit."""
        return True

    def rough(self) -> "Kernel":
        """The same function in its quickest form, which may have a larger `magnitude`."""
        return self

    def __call__(self, x: Any, z: Any = None) -> Float[Array, "N M"]:
        """The matrix between the rows of x and z: arrays, lists or frames. z defaults to x."""
        if not self.is_placed:
            raise ValueError(
                f"{self!r} is not placed. Give every field a value, call place(x, weights), or "
                "use fit.placed_model.kernel."
            )
        x = read_new_rows(x)
        z = x if z is None else read_new_rows(z, None, x.shape[1], x.dtype)
        what = f"A {len(x):,} by {len(z):,} kernel matrix"
        require_room(what, len(x) * len(z) * x.dtype.itemsize, "Take fewer rows at a time.")
        return _evaluate(self, x, z)


def evaluate(kernel: Kernel, x: Rows, z: Float[Array, "M D"]) -> Float[Array, "N M"]:
    """`kernel.matrix(x, z)`, checked and in the dtype of `x`, since it may be a user's code."""
    values = kernel.matrix(x, z)
    if np.shape(values) != (len(x), len(z)):
        raise ValueError(
            f"{type(kernel).__name__}.matrix must return a value for each pair of rows, but for "
            f"x of shape {x.shape} and z of shape {z.shape} it returned shape {np.shape(values)}."
        )
    return jnp.asarray(values, x.dtype)


_evaluate = compiled(evaluate)


def _product(values: Float[Array, "N M"], a: Float[Array, "M *J"]) -> Float[Array, "N *J"]:
    # XLA fuses a sum with the kernel's formula, and a matrix product it does not.
    return jnp.sum(values * a[None], axis=1) if a.ndim == 1 else values @ a


class Linear(Kernel):
    """`x · z`.

    >>> print(jp.kernels.Linear()([[1, 2]], [[3, 4]]))
    [[11.]]
    """

    ignores_origin = knows_rounding = is_inner_product = True

    def matrix(self, x: Rows, z: Rows) -> Array:
        return x @ z.T

    def times(self, x: Rows, z: Rows, a: Array) -> Array:
        return self.matrix(x, jnp.atleast_2d(a.T @ z)).reshape(len(x), *a.shape[1:])


class _Scaled(Kernel):
    """A kernel with a field `gamma`, which is placed at 1 / the mean of `|x - origin|²`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in vars(self).items():
            per_input = isinstance(self, RBF)
            if np.ndim(value) > per_input:
                raise ValueError(
                    f"{type(self).__name__}.{name} must be a scalar{' or (D,)' * per_input}, but "
                    f"it has shape {np.shape(value)}."
                )

    def place(self, x: Rows, weights: Float[Array, " N"] | None) -> Self:
        if self.is_placed:
            return self
        weights = jnp.ones_like(x, shape=len(x)) if weights is None else weights
        if isinstance(self, RBF):  # First to a row, so that a constant input is exactly 0.
            x = x - lax.dynamic_index_in_dim(x, jnp.argmax(weights))
            x = x - jnp.average(x, 0, weights, keepdims=True)
        spread = jnp.average(jnp.sum(x**2, axis=1), weights=weights)
        return self.updated(gamma=1 / jnp.where(spread == 0, 1, spread))


class RBF(_Scaled):
    """`exp(-sum(gamma * (x - z)**2))`, the Gaussian kernel (PRML 6.23).

    Args:
        gamma: a scalar, or (D,) for one per input. `None` places it at 1 / the sum of the
            inputs' variances, which is 1 / D on standardised inputs.

    >>> print(np.round(jp.kernels.RBF(np.log(2))([0], [0, 1, 2]), 6))
    [[1.     0.5    0.0625]]
    """

    gamma: Float[ArrayLike, "..."] | None = parameter(POSITIVE, default=None)

    ignores_origin = knows_rounding = True

    def matrix(self, x: Rows, z: Rows) -> Array:
        origin = lax.stop_gradient(jnp.mean(z, axis=0, keepdims=True))
        return self._then(lambda values: values, x, z, origin)

    def times(self, x: Rows, z: Rows, a: Array) -> Array:
        return self._then(lambda values: _product(values, a), x, z, 0)

    def magnitude(self, x: Rows) -> Float[Array, " N"]:
        norm = self._squared_norm(x)
        return 1 + (norm if self._always_expands(x) else jnp.where(norm <= _NEAR, norm, 0))

    def resolves(self, x: Rows) -> Any:
        return ~(epsilon(x) * self.magnitude(x) > 1e-3)

    def rough(self) -> Kernel:
        return _RoughRBF(self.gamma)

    def _always_expands(self, x: Rows) -> bool:
        return bool(x.dtype == jnp.float64)

    def _then(self, finish: Callable[[Array], Array], x: Rows, z: Rows, origin: Any) -> Array:
        """`finish(matrix)`, which is inside the branches so that it fuses with them."""

        def expanded() -> Array:
            """Expanding the square makes it a matrix product, which far from `origin` cancels."""
            u, v = x - origin, z - origin
            products = u @ (2 * self._per_input(v) * v).T
            squares = self._squared_norm(u)[:, None], self._squared_norm(v)[None]
            return finish(jnp.exp(products - squares[0] - squares[1]))

        @jax.checkpoint
        def direct() -> Array:
            squares = self._per_input(x)[None] * (x[:, None] - z[None]) ** 2
            return finish(jnp.exp(-jnp.sum(squares, axis=2)))

        if self._always_expands(x):
            return expanded()
        far = ~jnp.all(self._squared_norm(z - origin) <= _NEAR)
        return lax.cond(most_of_any_lane(far), direct, expanded)  # type: ignore[no-any-return]

    def _squared_norm(self, x: Rows) -> Float[Array, " N"]:
        return jnp.sum(self._per_input(x) * x * x, axis=1)

    def _per_input(self, x: Rows) -> Float[Array, "1 #D"]:
        gamma = jnp.asarray(self.gamma, x.dtype)
        if gamma.shape not in ((), x.shape[1:]):
            raise ValueError(
                f"RBF.gamma has shape {gamma.shape}, but the kernel sees {x.shape[1]} inputs, "
                "after any basis. Give one gamma, or one per input."
            )
        return gamma.reshape(1, -1)


class _RoughRBF(RBF):
    def _always_expands(self, x: Rows) -> bool:
        return True


class Polynomial(_Scaled):
    """`(gamma * x · z + coef0) ** degree`. It is indefinite if `coef0` is negative.

    `gamma=None` is placed at 1 / the mean of `x · x`, which is 1 / D on standardised inputs.

    >>> print(jp.kernels.Polynomial(2, gamma=1, coef0=1)([[1, 2]], [[3, 4]]))
    [[144.]]
    """

    degree: int = static(default=3)
    gamma: Any = parameter(POSITIVE, default=None)
    coef0: Any = parameter(REAL, default=0.0)

    knows_rounding = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.degree, numbers.Integral) or self.degree < 1:
            raise ValueError(f"degree must be a whole number of at least 1, not {self.degree!r}.")
        object.__setattr__(self, "degree", int(self.degree))

    def matrix(self, x: Rows, z: Rows) -> Array:
        return (x @ (self.gamma * z).T + self.coef0) ** self.degree  # type: ignore[no-any-return]

    def magnitude(self, x: Rows) -> Float[Array, " N"]:
        return Kernel.magnitude(self.updated(coef0=abs(self.coef0)), x)

    @property
    def is_definite(self) -> Any:
        return self.coef0 >= 0


class Sigmoid(_Scaled):
    """`tanh(gamma * x · z + coef0)` (PRML 6.37). It is indefinite, so a fit is a stationary point.

    `gamma=None` is placed as for `Polynomial`.

    >>> print(np.round(jp.kernels.Sigmoid(gamma=0.5, coef0=-1)([2], [1, 2]), 4))
    [[0.     0.7616]]
    """

    gamma: Any = parameter(POSITIVE, default=None)
    coef0: Any = parameter(REAL, default=0.0)

    knows_rounding = True

    def matrix(self, x: Rows, z: Rows) -> Array:
        return jnp.tanh(x @ (self.gamma * z).T + self.coef0)

    def magnitude(self, x: Rows) -> Float[Array, " N"]:
        return self.gamma * jnp.sum(x**2, axis=1) + abs(self.coef0)  # type: ignore[no-any-return]

    @property
    def is_definite(self) -> Any:
        return False
