"""Derivatives of a solution, from the condition that it satisfies and never from its solver.

At a stationary point of objective(u, args), the implicit function theorem gives

    du = -H⁻¹ d(gradient)/d(args) · dargs,      H = d(gradient)/du.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxprml.arrays import epsilon, partial_jvp, precise
from jaxprml.status import nan_unless

#: r -> (roughly H⁻¹ r, the squared size of r). It is a pytree, so that its arrays are explicit.
type Inverse = Callable[[Array], tuple[Array, Array]]

_MAX_REFINEMENTS = 200


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def stationary(
    objective: Callable[[Array, Any], Array],
    invert: Callable[[Any], Inverse],
    u: Array,
    args: Any,
    state: Any,
) -> Array:
    """The stationary point `u` of `objective(u, args)`, with exact derivatives in `args`.

    `invert(state)` approximates H⁻¹. It runs only when a derivative is asked for, and its errors
    cost time, not accuracy.
    """
    del objective, invert, args, state
    return u


@precise
def _stationary_jvp(objective: Any, invert: Any, primals: Any, tangents: Any) -> Any:
    _, args, state = primals
    # Calling the rule's own function is what makes higher derivatives exact.
    u = stationary(objective, invert, *primals)
    gradient = jax.grad(objective)
    _, shift = partial_jvp(functools.partial(gradient, u), (args,), (tangents[1],))

    def hessian_times(v: Array) -> Array:
        return jax.jvp(lambda u: gradient(u, args), (u,), (v,))[1]  # type: ignore[no-any-return]

    solve = functools.partial(_refine, invert(lax.stop_gradient(state)))
    return u, lax.custom_linear_solve(hessian_times, -shift, solve, symmetric=True)


stationary.defjvp(_stationary_jvp, symbolic_zeros=True)


def _refine(inverse: Inverse, multiply: Callable[[Array], Array], b: Array) -> Array:
    """Solve multiply(x) = b by iterative refinement. NaN if the residual stays large."""
    eps = epsilon(b)

    def improve(state: Any) -> Any:
        x, count, first, last, _ = state
        step, size = inverse(b - multiply(x))
        first = jnp.where(count == 0, size, first)
        return jnp.where(size < last, x + step, x), count + 1, first, size, size < last

    def unfinished(state: Any) -> Any:
        _, count, first, size, shrinking = state
        return shrinking & (size > eps**1.5 * first) & (count < _MAX_REFINEMENTS)

    zero = jnp.zeros((), b.dtype)
    start = jnp.zeros_like(b), 0, zero, zero + jnp.inf, True
    x, _, first, size, _ = lax.while_loop(unfinished, improve, start)
    return nan_unless(size <= eps**0.6 * first, x)
