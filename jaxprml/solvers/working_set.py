"""Penalties with a kink: coordinate descent finds the support, and Newton's method finishes.

Each round adds the worst violators of the optimality conditions to the support, solves on that
working set, and then checks every coefficient again.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import dot, epsilon, ratio, when
from jaxprml.penalties import Penalty
from jaxprml.solvers.least_squares import LeastSquares
from jaxprml.solvers.optimality import duality_gap, kink_slopes, next_to_zero
from jaxprml.solvers.problem import RUNNING, Limits
from jaxprml.solvers.support import Polished, Support, penalty_derivatives, polish, rounding
from jaxprml.status import Status, first_status

MAX_ROUNDS = 1000
_MAX_SWEEPS = 50
_FEWEST_ENTRANTS = 16
# Coefficients that would enter if their pull were this much stronger join the working set too.
_FORESIGHT = 1.25
# How far rounding may shift coefficients among dependent columns, relative to them all.
_TIE_ERROR = 0.02
# If its curvature makes up less of a penalty than this, any solution of the lasso will do.
_LEAST_RIDGE = 1e-6


class Iterate(NamedTuple):
    """Coefficients, and what a solve for the next penalty can reuse."""

    coef: Float[Array, " M"]
    residual: Float[Array, " N"]
    #: columns @ residual: minus the gradient of the loss.
    pull: Float[Array, " M"]
    support: Support
    #: How far the support's columns are from dependence: 0 if they are, or may be, dependent.
    pivot: Array

    @classmethod
    def start(cls, model: LeastSquares, coef: Array | None = None) -> "Iterate":
        """The iterate at `coef`, or at zero."""
        if coef is None:
            coef, residual = jnp.zeros_like(model.squares), model.response
            support = Support(jnp.zeros(len(coef), jnp.int32), jnp.int32(0))
        else:
            coef = jnp.where(model.squares > 0, coef, 0)
            residual, support = model.response - dot(coef, model.columns), Support.of(coef != 0)
        pivot = (support.size == 0).astype(coef.dtype)
        return cls(coef, residual, dot(model.columns, residual), support, pivot)


class Outcome(NamedTuple):
    """The last iterate, and how the solve ended."""

    iterate: Iterate
    status: Array
    rounds: Array
    optimality: Array


class _State(NamedTuple):
    outcome: Outcome
    #: Before the last round: the worst violation, the duality gap and the objective.
    worst: Array
    gap: Array
    objective: Array


def minimise(
    model: LeastSquares, penalty: Penalty, start: Iterate, limits: Limits, sizes: tuple[int, ...]
) -> Outcome:
    """Minimise the least-squares loss plus the penalty."""
    tol, max_rounds = limits.tolerance(start.coef), limits.steps(MAX_ROUNDS)
    eps = epsilon(start.coef)
    lengths, softness = jnp.sqrt(model.squares), ratio(1, model.squares)
    tall = len(model.squares) <= jnp.count_nonzero(model.roots)
    bends = _least_bends(model, penalty)
    # Measured by the length alone, a coefficient that a strong ridge keeps small would count as 0.
    levers = lengths + ratio(bends, lengths)
    unpenalised = (penalty.each(jnp.ones_like(lengths)) == 0) & (lengths > 0)
    faint, near = _is_faint(model, penalty), jnp.maximum(tol, 100 * eps**0.75)

    def check_then_solve(state: _State) -> _State:
        (point, _, rounds, _), last_worst, last_gap, last_objective = state

        def target(pull: Array) -> Array:
            return penalty.prox(point.coef + pull * softness, softness)

        def displacement(pull: Array) -> Array:
            return jnp.abs(target(pull) - point.coef) * levers

        def could_enter(error: Array) -> Array:
            stronger = point.pull + jnp.copysign(error * lengths, point.pull)
            return (target(stronger) != 0) & (point.coef == 0) & (lengths > 0)

        violation = displacement(point.pull)
        worst = jnp.max(violation)
        # No dual point is feasible for an unpenalised coefficient, which stationarity must cover.
        pull = jnp.where(unpenalised | (lengths == 0), 0, point.pull)
        gap = duality_gap(penalty, point.coef, pull, point.residual @ point.residual)
        extent = jnp.abs(point.coef) @ lengths
        noise = rounding(model.magnitude, extent)
        # A weak penalty shows only in the residual, which may be far smaller than the response.
        misfit = jnp.linalg.norm(point.residual)
        goal = jnp.maximum(tol * jnp.minimum(misfit, model.magnitude), noise)
        stationary = (worst <= goal) | ((worst <= 64 * noise) & (worst >= last_worst / 2))
        # However small it is, a start's coefficient that belongs at 0 must go there.
        stationary &= (rounds > 0) | ~jnp.any((point.coef != 0) & (target(point.pull) == 0))
        charge = penalty.value(point.coef)
        objective = misfit**2 / 2 + charge
        # A faint penalty alone shares out dependent columns, so its gap counts against its value.
        small_gap = gap <= near * jnp.where(faint, ratio(charge, objective), 1)
        small_gap |= ~faint & (gap <= eps**0.4) & (objective >= (1 - 8 * eps) * last_objective)
        # Rounding puts a floor under the gap. There, a support can vouch instead, if it is too
        # well conditioned to magnify what is left of the violations.
        floored = (gap >= last_gap / 2) | ((worst <= noise) & (gap <= near))
        firm = point.pivot * near * objective > jnp.maximum(worst - noise, 0) ** 2
        firm &= ~faint | (point.pivot * jnp.sqrt(near) * extent >= eps * misfit)
        clear = ~could_enter(4 * noise).any()
        needs_pivot = unpenalised.any() | (faint & ~clear)
        vouched = firm & (clear | (tall & ~faint))
        vouched |= small_gap & ((point.pivot > 0) | ~needs_pivot)
        if not penalty.piecewise_linear:
            as_lasso = bends @ point.coef**2 < _LEAST_RIDGE * charge
            unsettled = gap * objective > near * charge
            drowned = _ties_are_drowned(model, point, bends, violation, could_enter, unsettled)
            vouched &= faint | as_lasso | ~drowned
        # Nothing is better than an exact fit that costs no penalty.
        exact = (misfit <= tol * model.magnitude) & (charge == 0)
        closed = ((gap <= tol) | floored) & (vouched | exact)
        # A penalty that is not convex has no gap, so there only the support can vouch.
        closed |= jnp.isnan(gap) & ((point.pivot > 0) | ~unpenalised.any() | exact)
        stuck = ~(gap < last_gap) & (objective >= (1 - eps**0.5) * last_objective) & (rounds > 2)
        status = first_status(
            (~jnp.isfinite(worst), Status.DIVERGED),
            (stationary & closed, Status.CONVERGED),
            (stationary & stuck, Status.ILL_CONDITIONED),
            (rounds >= max_rounds, Status.MAX_STEPS),
            otherwise=RUNNING,
        )
        optimality = jnp.where(small_gap, gap, ratio(worst, model.magnitude))

        def solve_round(point: Iterate) -> Iterate:
            eager = ratio(displacement(_FORESIGHT * point.pull), model.magnitude)
            urgency = jnp.where(point.coef == 0, jnp.where(violation > goal, eager + 4, eager), 0)
            working = _working_set(point.support, urgency, sizes[-1])
            point = _solve_on(working, model, penalty, point, sizes, goal, levers)
            return point._replace(pull=dot(model.columns, point.residual))

        running = status == RUNNING
        point = when(running, solve_round, point, point)
        outcome = Outcome(point, status, rounds + running.astype(jnp.int32), optimality)
        return _State(outcome, worst, gap, objective)

    unknown = jnp.full((), jnp.inf, tol.dtype)
    state = _State(Outcome(start, jnp.int32(RUNNING), jnp.int32(0), unknown), *[unknown] * 3)
    return lax.while_loop(lambda s: s.outcome.status == RUNNING, check_then_solve, state).outcome


def _is_faint(model: LeastSquares, penalty: Penalty) -> Array:
    """Whether some coefficient has no kink, and could fit the whole response almost for free."""
    eps, reach = epsilon(model.squares), ratio(model.magnitude, jnp.sqrt(model.squares))
    cost = penalty.each(reach)
    smooth = kink_slopes(penalty, reach) * reach < eps * cost
    return jnp.any(smooth & (cost < eps**0.5 * model.magnitude**2))


def _ties_are_drowned(
    model: LeastSquares,
    point: Iterate,
    bends: Float[Array, " M"],
    violation: Float[Array, " M"],
    could_enter: Callable[[Array], Array],
    unsettled: Array,
) -> Array:
    """Whether rounding outweighs the curvature that decides among columns tied at a kink.

    If the support's pivot is not known, it counts as dependent while the gap is `unsettled`.
    """
    eps, extent = epsilon(bends), jnp.abs(point.coef) @ jnp.sqrt(model.squares)
    blur = eps * jnp.minimum(jnp.linalg.norm(point.residual), model.magnitude)
    stiffness, allowed = ratio(bends, model.squares), _TIE_ERROR * extent
    borne = allowed * stiffness  # The violation that moves a tie by so much.
    outside = could_enter(4 * (blur + jnp.max(violation))) & (jnp.maximum(blur, violation) > borne)
    dependent = jnp.where(point.pivot == 0, unsettled, blur > allowed * point.pivot)
    inside = (point.coef != 0) & (blur > borne) & dependent
    weak = (bends > 0) & (stiffness < eps**0.5) & (extent > blur)
    return jnp.any(weak & (outside | inside))


def _least_bends(model: LeastSquares, penalty: Penalty) -> Float[Array, " M"]:
    """The curvature that each coefficient's penalty has at any size, or 0."""
    lengths = jnp.sqrt(model.squares)
    ends = next_to_zero(lengths), ratio(model.magnitude, lengths)
    bends = jnp.minimum(*(penalty_derivatives(penalty, end)[1] for end in ends))
    return jnp.where((bends > 0) & (ratio(bends, lengths) < jnp.inf), bends, 0)


def _working_set(support: Support, urgency: Array, capacity: int) -> Support:
    """The support, then the most urgent of the other coefficients."""
    most = min(len(urgency), max(_FEWEST_ENTRANTS, capacity // 4))
    urgency, entrants = lax.top_k(urgency.astype(jnp.float32), most)
    room = jnp.minimum(jnp.maximum(support.size, _FEWEST_ENTRANTS), capacity - support.size)
    count = jnp.minimum(jnp.sum(urgency > 0, dtype=jnp.int32), jnp.maximum(room, 1))
    index = lax.dynamic_update_slice(jnp.pad(support.members, (0, most)), entrants, [support.size])
    return Support(index, support.size + count)


def _solve_on(
    working: Support,
    model: LeastSquares,
    penalty: Penalty,
    point: Iterate,
    sizes: tuple[int, ...],
    goal: Array,
    levers: Array,
) -> Iterate:
    """Sweep until the signs settle, polish, and repeat until a sweep leaves the signs alone."""
    patience = 2 + working.size // 32  # About the cost of one Newton step, in sweeps.

    def iterate(state: tuple[Iterate, Any, Any, Any]) -> tuple[Iterate, Any, Any, Any]:
        point, sweeps, since_polish, _ = state
        point, flipped = _sweep(working, model, penalty, point, goal, levers)
        done = ((sweeps > 0) & (since_polish == 0) & ~flipped) | (sweeps >= _MAX_SWEEPS)
        ready = ~done & (~flipped | (since_polish >= patience))
        support = point.support._replace(size=jnp.where(ready, point.support.size, 0))
        start = Polished(point.coef, point.residual, point.pivot)
        point = point._replace(**polish(model, penalty, sizes, support, start, goal)._asdict())
        return point, sweeps + 1, jnp.where(ready, 0, since_polish + 1), done

    zero = jnp.int32(0)
    return lax.while_loop(lambda state: ~state[3], iterate, (point, zero, zero, False))[0]


def _sweep(
    working: Support,
    model: LeastSquares,
    penalty: Penalty,
    point: Iterate,
    goal: Array,
    levers: Array,
) -> tuple[Iterate, Array]:
    """Minimise along each coefficient in turn. Also says whether any changed its sign."""
    negligible = epsilon(goal) * model.magnitude

    def update(i: Array, state: Any) -> Any:
        coef, residual, support, flipped = state
        j = working.members[i]
        column, square, old = model.columns[j], model.squares[j], coef[j]
        new = penalty.at(j).prox(old + dot(column, residual) / square, 1 / square)
        # A move in the last digit is rounding, which would blur the pulls of a weak penalty.
        new = jnp.where(jnp.abs(new - old) <= 4 * epsilon(old) * jnp.abs(old), old, new)
        new = jnp.where(jnp.abs(new) * levers[j] <= negligible, 0, new)
        flipped |= (jnp.sign(new) != jnp.sign(old)) & (jnp.abs(new - old) * levers[j] > goal)
        listed = support.members.at[support.size].set(j)
        support = Support(listed, support.size + (new != 0).astype(jnp.int32))
        return coef.at[j].set(new), residual - (new - old) * column, support, flipped

    state = point.coef, point.residual, point.support._replace(size=jnp.int32(0)), False
    coef, residual, support, flipped = lax.fori_loop(jnp.int32(0), working.size, update, state)
    # The pivot says nothing of a column that has entered since, however slightly.
    pivot = jnp.where(jnp.any((coef != 0) & (point.coef == 0)), 0, point.pivot)
    return point._replace(coef=coef, residual=residual, support=support, pivot=pivot), flipped
