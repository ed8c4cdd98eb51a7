"""A user's objective and constraints as one function of one vector, and its derivatives."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from jaxprml.constrained.closures import Code
from jaxprml.inputs import read_table
from jaxprml.pytree import Record, static

type Function = Callable[[Any], Any]
type Constraints = Function | Sequence[Function] | None


def read_point(argument: str, x: Any) -> Any:
    """Numbers, or a dictionary of them, as floating-point arrays."""
    if isinstance(x, Mapping):
        return {key: read_point(f"{argument}[{key!r}]", part) for key, part in x.items()}
    array = jnp.asarray(read_table(argument, x).values)
    floating = jnp.issubdtype(array.dtype, jnp.floating)
    return array.astype(jnp.promote_types(array.dtype, jnp.float32) if floating else float)


def join(
    f: Function, equalities: Constraints, inequalities: Constraints
) -> Callable[[Any], tuple[list[Any], list[Any], list[Any]]]:
    """x -> (f, g, h), checked, each as a list of arrays."""
    if not callable(f):
        raise TypeError(f"f must be a function of x, not {f!r}.")
    g, h = _listed("equalities", equalities), _listed("inequalities", inequalities)

    def evaluate(x: Any) -> tuple[list[Any], list[Any], list[Any]]:
        value = _numbers("f", f(x))
        if (size := sum(map(np.size, value))) != 1:
            raise ValueError(f"f must return one number, but it returns {size}. Sum them.")
        return value, g(x), h(x)

    return evaluate


def flat(arrays: Any) -> Array:
    """All the numbers, as one vector."""
    return jnp.asarray(ravel_pytree(arrays)[0])


def _listed(argument: str, constraints: Constraints) -> Callable[[Any], list[Any]]:
    functions: Any = [constraints] if callable(constraints) else constraints
    functions = () if functions is None else functions
    if not isinstance(functions, list | tuple) or not all(map(callable, functions)):
        raise TypeError(
            f"{argument} must be a function of x, or a list of them, not {constraints!r}."
        )
    return lambda x: _numbers(argument, [function(x) for function in functions])


def _numbers(argument: str, result: Any) -> list[Any]:
    leaves = jax.tree.leaves(result, is_leaf=lambda part: part is None)
    if any(leaf is None or jnp.result_type(leaf).kind in "bc" for leaf in leaves):
        raise TypeError(
            f"{argument} must return real numbers, not None, complex numbers or a comparison. "
            "Write a constraint a <= b, or a == b, as a - b."
        )
    return leaves


class Point(NamedTuple):
    """The objective and the constraints near x, in that order, to first order."""

    x: Float[Array, " n"]
    values: Float[Array, " 1+m"]
    slopes: Float[Array, "1+m n"]


class Program(Record):
    """Minimise values(x)[0], with the next `num_equalities` values 0 and the rest at most 0.

    Its leaves are the values that the functions close over, which is how derivatives reach them.
    """

    constants: list[Any]
    evaluate: Callable[[list[Any], Array], list[Array]] = static()
    num_equalities: int = static()
    num_inequalities: int = static()

    @classmethod
    def of(cls, code: Code, constants: list[Any], x0: Any) -> "Program":
        """The program of `code`, which gives (f, g, h), in the flattened entries of `x0`."""
        _, unravel = ravel_pytree(x0)
        _, g, h = (sum(array.size for array in part) for part in code.result)

        def evaluate(constants: list[Any], x: Array) -> list[Array]:
            return [flat(part).astype(x.dtype) for part in code(constants, unravel(x))]

        return cls(constants, evaluate, g, h)

    @property
    def num_constraints(self) -> int:
        """At least 1, since jaxlib 0.12.2 fails to compile the solver's loops on empty arrays."""
        return max(self.num_equalities + self.num_inequalities, 1)

    @property
    def is_equality(self) -> Bool[Array, " m"]:
        """Which constraints are equalities."""
        return jnp.arange(self.num_constraints) < self.num_equalities

    def values(self, x: Float[Array, " n"]) -> Float[Array, " 1+m"]:
        """f, g and h. An infinite bound becomes a constant that always holds."""
        f, g, h = self.evaluate(self.constants, x)
        idle = jnp.full(self.num_constraints - g.size - h.size, -1, x.dtype)
        return jnp.concatenate([f, g, jnp.where(h == -jnp.inf, -1, h), idle])

    def at(self, x: Float[Array, " n"]) -> Point:
        """The values and their Jacobian."""
        slopes, values = jax.jacfwd(lambda x: (self.values(x),) * 2, has_aux=True)(x)
        return Point(x, values, slopes)

    def hessian(self, x: Float[Array, " n"], weights: Float[Array, " 1+m"]) -> Float[Array, "n n"]:
        """The Hessian of a weighted sum of the values."""
        return jax.hessian(lambda x: weights @ self.values(x))(x)  # type: ignore[no-any-return]

    def bends(self, x: Float[Array, " n"]) -> Float[Array, "1+m n"]:
        """The size of each value's second derivative along each axis."""

        def along(axis: Array) -> Any:
            return jax.jvp(lambda x: jax.jvp(self.values, (x,), (axis,))[1], (x,), (axis,))[1]

        return jnp.abs(jax.vmap(along, out_axes=1)(jnp.eye(len(x), dtype=x.dtype)))

    def clip(self, vector: Float[Array, " m"]) -> Float[Array, " m"]:
        """Without the negative entries of inequalities: valid multipliers, or violations."""
        return jnp.where(self.is_equality, vector, jnp.maximum(vector, 0))

    def binding(self, multipliers: Float[Array, " m"]) -> Bool[Array, " m"]:
        """The constraints that must hold with equality."""
        return self.is_equality | (multipliers > 0)
