"""The Lagrangian and its dual function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxprml.arrays import precise
from jaxprml.constrained.minimum import minimize, raise_if_failed
from jaxprml.constrained.program import Constraints, Function, flat, join, read_point
from jaxprml.pytree import is_traced
from jaxprml.status import Status, nan_unless


def lagrangian(
    f: Function, *, equalities: Constraints = None, inequalities: Constraints = None
) -> Callable[..., Array]:
    """The function L(x, equality_multipliers, inequality_multipliers) = f + λ @ g + μ @ h.

    The multipliers are vectors, as `minimize` returns them. Leave out a kind that is not there.

    >>> L = jp.constrained.lagrangian(lambda x: x**2, inequalities=lambda x: 1 - x)
    >>> print(L(3.0, inequality_multipliers=[2.0]))
    5.0
    """
    functions = join(f, equalities, inequalities)

    @precise
    def value(x: Any, equality_multipliers: Any = (), inequality_multipliers: Any = ()) -> Array:
        objective, g, h = map(flat, functions(read_point("x", x)))
        return (
            objective[0]
            + _weighted("equality_multipliers", equality_multipliers, g)
            + _weighted("inequality_multipliers", inequality_multipliers, h)
        )

    return value


def _weighted(argument: str, multipliers: Any, constraints: Array) -> Array | int:
    weights = jnp.ravel(read_point(argument, () if multipliers is None else multipliers))
    if weights.size != constraints.size:
        raise ValueError(
            f"{argument} must have one entry for each of the {constraints.size} constraints of "
            f"that kind, but it has {weights.size}."
        )
    if not constraints.size:
        return 0
    # An infinite bound with a multiplier of 0 adds nothing.
    return weights @ jnp.where((constraints == -jnp.inf) & (weights == 0), 0, constraints)


def dual_function(
    f: Function, x0: Any, *, equalities: Constraints = None, inequalities: Constraints = None
) -> Callable[..., Array]:
    """The function q(equality_multipliers, inequality_multipliers) = min over x of the Lagrangian.

    For μ >= 0 it is at most the constrained minimum, and it is -inf where the Lagrangian is
    unbounded. An infimum that is finite but never reached is a failure, as in `minimize`.
    The search is local and starts at `x0`, so the bound is certain only if the Lagrangian is
    convex in x. The gradient of q is (g, h) at the minimiser.

    >>> q = jp.constrained.dual_function(lambda x: x**2, 0.0, inequalities=lambda x: 1 - x)
    >>> print(np.round(q(inequality_multipliers=[1.0]), 6))
    0.75
    """
    function = lagrangian(f, equalities=equalities, inequalities=inequalities)

    def value(equality_multipliers: Any = (), inequality_multipliers: Any = ()) -> Array:
        def at(x: Any) -> Array:
            return function(x, equality_multipliers, inequality_multipliers)

        least = minimize(at, x0, strict=False)
        unbounded = least.status == Status.NO_OPTIMUM.value
        if is_traced(unbounded) or unbounded:
            unbounded &= _keeps_pace(at, read_point("x0", x0), least.x)
        if not is_traced(unbounded):
            raise_if_failed(least, strict=not unbounded)
        # The product keeps NaN for the derivatives of -inf.
        return jnp.where(unbounded, -jnp.inf, nan_unless(least.ok, least.value))

    return value


def _keeps_pace(function: Function, start: Any, end: Any) -> Array:
    """Whether each doubling of the distance gains as much as the last, as for -ln x but not 1/x."""
    end, unravel = ravel_pytree(end)
    way = end - flat(start).astype(end.dtype)

    def along(way: Array) -> Any:
        def gain(share: float) -> Any:
            point = end - (1 - share) * way
            return -jax.jvp(lambda x: function(unravel(x)), (point,), (share * way,))[1]

        return (gain(1) > 0) & (gain(1) >= 0.99 * gain(1 / 4))

    # Moving a variable that has settled would hide a slow fall, so those are also tried at rest.
    running = jnp.abs(way) > jnp.max(jnp.abs(way)) / 100
    return jnp.any(jax.vmap(along)(jnp.stack([way, jnp.where(running, way, 0)])))
