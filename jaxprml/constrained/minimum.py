"""`minimize`: its checks, its result, and the derivatives of that result."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from jaxprml.arrays import compiled, partial_jvp, precise, under_jit
from jaxprml.constrained import ascent
from jaxprml.constrained.program import Constraints, Function, Program, join, read_point
from jaxprml.pytree import Record, is_traced
from jaxprml.solvers.implicit import Inverse, stationary
from jaxprml.solvers.problem import Limits, read_limits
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
    `NO_OPTIMUM` means that the constraints are `infeasible` or, if not, that f is unbounded.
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
        max_steps: a cap on Newton steps, 2,000 by default.
        strict: if true, a failure raises `jp.FitError`, or under `jit` and `vmap` has NaN values
            and derivatives. If false, it returns its last iterate and its `status`.

    >>> best = jp.constrained.minimize(lambda x: x @ x, [0, 0], equalities=lambda x: 1 - sum(x))
    >>> print(np.round(best.x, 6), np.round(best.equality_multipliers, 6))
    [0.5 0.5] [1.]
    """
    functions = join(f, equalities, inequalities)
    start, unravel = ravel_pytree(read_point("x0", x0))
    if not start.size:
        raise ValueError("x0 is empty, so there is nothing to minimise over.")
    program = Program.of(lambda x: functions(unravel(x)), start)
    limits = read_limits(tol, max_steps)
    shared = not (is_traced((program, start, limits)) or under_jit())
    # What a callback does is not part of the code.
    shared = shared and "callback" not in (code := program.fingerprint(start))
    first = _first_with(code) if shared else {}
    run = first.setdefault("run", compiled(functools.partial(_minimize)))
    program = program.updated(evaluate=first.setdefault("evaluate", program.evaluate))
    result: Minimum = run(program, start, limits, strict)
    raise_if_failed(result, strict)
    return result.updated(x=unravel(result.x))


@functools.lru_cache(maxsize=16)
def _first_with(code: str) -> dict[str, Any]:
    """Each call brings new functions. Those with the same code share the first one's program."""
    return {}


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


def _minimize(program: Program, x0: Array, limits: Limits, strict: Any) -> Minimum:
    outcome = ascent.solve(*lax.stop_gradient((program, x0, limits)))
    candidate, n, split = outcome.candidate, len(x0), program.num_equalities
    # Ones and zeros to multiply by. A boolean mask would stop a failure's NaN on its way back.
    held = jnp.maximum(program.is_equality.astype(x0.dtype), jnp.sign(candidate.multipliers))
    u = jnp.append(candidate.point.x, candidate.multipliers)
    u = stationary(_lagrangian, _invert, u, (program, held), (candidate, held, outcome.units))
    result = Minimum(
        x=u[:n],
        value=_envelope(candidate.point.values[0], u, (program, held)),
        equality_multipliers=u[n : n + split],
        inequality_multipliers=u[n + split :],
        active=outcome.active[split:],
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
    return candidate.inverse(held > 0, units)  # type: ignore[no-any-return]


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
