"""A traced function, split into its code and the values that it closes over."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, Var

from jaxprml.arrays import precise


class Code(NamedTuple):
    """A function without its constants."""

    jaxpr: Jaxpr
    #: The shapes and dtypes of its result.
    result: Any

    def __call__(self, constants: list[Any], x: Any) -> Any:
        """The function's result at x."""
        leaves = jax.core.eval_jaxpr(self.jaxpr, [], *constants, *jax.tree.leaves(x))
        return jax.tree.unflatten(jax.tree.structure(self.result), leaves)

    def outline(self) -> Hashable:
        """A key that is equal only for the same operations on the same types.

        Nested functions and rules of differentiation are compared by identity, as JAX does.
        """
        jaxpr = self.jaxpr
        variables = [*jaxpr.invars, *(v for eqn in jaxpr.eqns for v in eqn.outvars)]
        places = {v: place for place, v in enumerate(variables)}

        def name(atom: Any) -> Hashable:
            if isinstance(atom, Literal):
                return atom.aval, np.asarray(atom.val).tobytes()
            return places[atom]

        steps = (
            (e.primitive, (*map(name, e.invars),), e.ctx, *e.params.items()) for e in jaxpr.eqns
        )
        types = tuple(v.aval for v in variables)
        return jax.tree.structure(self.result), types, (*map(name, jaxpr.outvars),), *steps


def split(function: Callable[[Any], Any], x: Any) -> tuple[Code, list[Any]]:
    """The code of `function`, and the arrays and real numbers that it uses at present."""
    # `jax.closure_convert` would leave traced integers behind, and would cache stale values.
    traced, result = jax.make_jaxpr(precise(function), return_shape=True)(x)
    jaxpr = traced.jaxpr
    constants = dict(zip(jaxpr.constvars, traced.consts, strict=True))

    def lifted(atom: Any) -> Any:
        aval = atom.aval
        if not (isinstance(atom, Literal) and jnp.issubdtype(aval.dtype, jnp.floating)):
            return atom
        constants[variable := Var(aval)] = atom.val
        return variable

    eqns = [eqn.replace(invars=[*map(lifted, eqn.invars)]) for eqn in jaxpr.eqns]
    outvars = [*map(lifted, jaxpr.outvars)]
    jaxpr = jaxpr.replace(
        constvars=[], invars=[*constants, *jaxpr.invars], eqns=eqns, outvars=outvars
    )
    return Code(jaxpr, result), list(constants.values())
