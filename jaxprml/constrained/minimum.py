"""`minimize`: its checks, its result, and the derivatives of that result."""

import functools
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from jaxprml.arrays import compiled, partial_jvp, precise, under_jit
from jaxprml.constrained import ascent, sequential
from jaxprml.constrained.closures import Code, split
from jaxprml.constrained.outcome import Outcome
from jaxprml.constrained.program import Constraints, Function, Program, flat, join, read_point
from jaxprml.pytree import Record, is_traced
from jaxprml.solvers.implicit import Inverse, stationary
from jaxprml.solvers.problem import RUNNING, Limits, read_limits
from jaxprml.status import FitError, Status, nan_unless

_INFEASIBLE = (
    "the constraints are infeasible: no step from here lessens their violation. Check their "
    "signs (an inequality is h(x) <= 0) or, if they are not convex, try another x0."
)
_ADVICE = {
    Status.NO_OPTIMUM: "the objective is unbounded, or keeps falling as x grows. Add a constraint.",
    Status.MAX_STEPS: (
        "the solver ran out of steps. Raise max_steps, and check that the functions are smooth "
        "and that a minimum exists."
    ),
    Status.DIVERGED: (
        "the functions stopped being finite, or f falls too fast outside the constraints. Start "
        "nearer the minimum, or change variables so that the functions are defined everywhere."
    ),
    Status.ILL_CONDITIONED: (
        "the KKT conditions cannot be met in this precision. Check that a minimum exists, that the "
        "functions are smooth, and that the active constraints have independent gradients."
    ),
}


class Minimum(Record):
    """A stationary point of f + equality_multipliers @ g + inequality_multipliers @ h.

    `active` marks the inequalities with h(x) = 0, and the multipliers of the rest are exactly 0.
    `kkt_residual` is the worst of the KKT equations, relative to the size of its terms.
    `NO_OPTIMUM` means that the constraints are `infeasible` or, if not, that f keeps falling.
    """

    x: Any
    value: Float[Array, "*batch"]
    equality_multipliers: Float[Array, "*batch E"]
    inequality_multipliers: Float[Array, "*batch I"]
    active: Bool[Array, "*batch I"]
    kkt_residual: Float[Array, "*batch"]
    status: Int[Array, "*batch"]
    steps: Int[Array, "*batch"]
    infeasible: Bool[Array, "*batch"]

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether the solver converged."""
        return self.status == Status.CONVERGED.value


def minimize(
    f: Function,
    x0: Any,
    *,
    equalities: Constraints = None,
    inequalities: Constraints = None,
    tol: Any = None,
    max_steps: Any = None,
    strict: bool = True,
) -> Minimum:
    """A local minimum of f(x) with g(x) = 0 and h(x) <= 0, for small smooth problems.

    The result is differentiable in whatever the functions close over.

    Args:
        f: x -> a number.
        x0: where to start: an array of any shape, or a dictionary of them. It need not be
            feasible, and it sets the precision.
        equalities: g, a function of x or a list of them. Their results are flattened and joined.
        inequalities: h, likewise.
        tol: the largest `kkt_residual` to accept. The default is eps^0.75.
        max_steps: a cap on each method's Newton steps, 2,000 by default.
        strict: if true, a failure raises `jp.FitError`, or under `jit` and `vmap` has NaN values
            and derivatives. If false, it returns its last iterate and its `status`.

    >>> best = jp.constrained.minimize(lambda x: x @ x, [0, 0], equalities=lambda x: 1 - sum(x))
    >>> print(np.round(best.x, 6), np.round(best.equality_multipliers, 6))
    [0.5 0.5] [1.]
    """
    functions = join(f, equalities, inequalities)
    x0 = read_point("x0", x0)
    if not any(leaf.size for leaf in jax.tree.leaves(x0)):
        raise ValueError("x0 is empty, so there is nothing to minimise over.")
    code, constants = split(functions, x0)
    args = constants, x0, read_limits(tol, max_steps), strict
    if is_traced(args) or under_jit():
        result = _jitted(code)(*args, methods=(sequential.solve, ascent.solve))
    else:  # The status can be read, so the careful method is compiled only if it is needed.
        result = _executable(code, args, sequential.solve)(*args)
        if int(result.status) == RUNNING:
            result = _executable(code, args, ascent.solve)(*args)
    raise_if_failed(result, strict)
    return result  # type: ignore[no-any-return]


def _jitted(code: Code) -> Any:
    """The solver. Each call brings new functions, and those with the same outline share one."""
    known = _shared(code.outline())
    known[:] = known or [compiled(functools.partial(_minimize, code))]
    return known[0]


def _executable(code: Code, args: tuple[Any, ...], method: Any) -> Any:
    """The solver, compiled now: tracing it later could read an array that has changed since."""
    leaves, structure = jax.tree.flatten(args)
    call = method, structure, *((jax.typeof(a), getattr(a, "sharding", None)) for a in leaves)
    known = _shared((code.outline(), call))
    if not known:
        # Nested functions that are defined anew differ in outline, but may still lower alike.
        # That text leaves out what a callback does, and the values of large constants.
        text = _lowered(code, *args[:2])
        twins = [] if "callback" in text or "jax.const" in text else _shared((text, call))
        solver: Any = compiled(functools.partial(_minimize, code))
        known[:] = twins[:] = twins or [solver.lower(*args, methods=(method,)).compile()]
    return known[0]


@functools.lru_cache(maxsize=64)
def _shared(key: Hashable) -> list[Any]:
    """A place for the solver of `key`."""
    return []


def _lowered(code: Code, constants: list[Any], x0: Any) -> str:
    """The text of the values and their first two derivatives, without the `constants`."""
    program = Program.of(code, constants, x0)

    def expand(program: Program, x: Array, weights: Array) -> Any:
        return program.at(x), program.hessian(x, weights)

    x = flat(x0)
    weights = np.ones(1 + program.num_constraints, x.dtype)
    text = jax.jit(expand, keep_unused=True).lower(program, x, weights).as_text()
    return (
        f"{program.num_equalities} {program.num_inequalities} {jax.tree.map(np.shape, x0)} {text}"
    )


def raise_if_failed(result: Minimum, strict: bool) -> None:
    """Turn a concrete status into an error. Bad input raises even when not `strict`."""
    if is_traced(result.status) or (code := Status(int(result.status))) == Status.CONVERGED:
        return
    if code == Status.INVALID_INPUT:
        raise ValueError(
            "x0, or a function or its first two derivatives at x0, is not finite. Check the data "
            "that the functions use, and start inside their domain."
        )
    if strict:
        advice = _INFEASIBLE if result.infeasible else _ADVICE[code]
        dtype = None if code == Status.NO_OPTIMUM else result.value.dtype
        raise FitError(code, "The minimisation", dtype, advice)


def _minimize(
    code: Code, constants: list[Any], x0: Any, limits: Limits, strict: Any, *, methods: Any
) -> Minimum:
    """Each of the `methods` in turn, until one has ended."""
    program, (x0, unravel) = Program.of(code, constants, x0), ravel_pytree(x0)
    fixed, x0, limits = lax.stop_gradient((program, x0, limits))
    outcome = Outcome.start(fixed, x0)
    for method in methods:
        outcome = method(fixed, outcome, limits)
    candidate, n = outcome.candidate, len(x0)
    equalities = slice(program.num_equalities)
    inequalities = slice(equalities.stop, equalities.stop + program.num_inequalities)
    # Ones and zeros to multiply by. A boolean mask would stop a failure's NaN on its way back.
    held = jnp.maximum(program.is_equality.astype(x0.dtype), jnp.sign(candidate.multipliers))
    u = jnp.append(candidate.point.x, candidate.multipliers)
    u = stationary(_lagrangian, _invert, u, (program, held), (candidate, held, outcome.units))
    result = Minimum(
        x=unravel(u[:n]),
        value=_envelope(candidate.point.values[0], u, (program, held)),
        equality_multipliers=u[n:][equalities],
        inequality_multipliers=u[n:][inequalities],
        active=outcome.active[inequalities],
        kkt_residual=outcome.residual,
        status=outcome.status,
        steps=outcome.steps,
        infeasible=outcome.infeasible,
    )
    return nan_unless(result.ok | jnp.logical_not(strict), result)


def _lagrangian(u: Array, args: tuple[Program, Array]) -> Array:
    """The Lagrangian of the constraints that are held, as a function of (x, multipliers)."""
    program, held = args
    x, multipliers = jnp.split(u, [len(u) - len(held)])
    values = program.values(x)
    return values[0] + multipliers @ (held * values[1:])


def _invert(state: Any) -> Inverse:
    candidate, held, units = state
    return candidate.reduced(held > 0, units).inverse  # type: ignore[no-any-return]


@jax.custom_jvp
def _envelope(value: Array, u: Array, args: tuple[Program, Array]) -> Array:
    """The least value. It moves as the Lagrangian does at a fixed u, even if u is not unique."""
    del u, args
    return value


@precise
def _envelope_jvp(primals: Any, tangents: Any) -> Any:
    _, u, args = primals
    _, slope = partial_jvp(functools.partial(_lagrangian, u), (args,), (tangents[2],))
    return _envelope(*primals), slope


_envelope.defjvp(_envelope_jvp, symbolic_zeros=True)
