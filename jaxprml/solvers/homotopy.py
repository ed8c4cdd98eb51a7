"""The fast lasso path: a tableau follows the solution, and each grid point is checked afresh.

It gives up, with `ILL_CONDITIONED`, on a support that is too large or too nearly dependent.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxprml.arrays import dot, epsilon, ratio, take
from jaxprml.penalties import Scaled
from jaxprml.solvers.lanes import in_chunks
from jaxprml.solvers.least_squares import LeastSquares
from jaxprml.solvers.moments import Moments
from jaxprml.solvers.optimality import duality_gap, kink_slopes
from jaxprml.solvers.problem import Limits, Problem, Solution
from jaxprml.solvers.tableau import Tableau
from jaxprml.status import Status, first_status

# An event costs the square of the tableau's size.
MAX_SLOTS = 1024
_NEWCOMERS = 32
_MAX_ROUNDS = 4
_MAX_SCREENED_ROUNDS = 200


def applies(problem: Problem) -> bool:
    """Whether the solution is piecewise linear in a scalar `lam`."""
    penalty = problem.penalty
    linear = isinstance(penalty, Scaled) and penalty.piecewise_linear and not jnp.ndim(penalty.lam)
    return linear and problem.likelihood.quadratic


def follow(problem: Problem, lams: Float[Array, " L"], moments: Moments | None = None) -> Solution:
    """The solution at each of `lams`. `moments` are used if the problem `fits_whole`."""
    if fits_whole(problem):
        return in_chunks(_from_moments, problem, moments or Moments.of(problem), lams)
    return in_chunks(_by_screening, problem, lams)


def fits_whole(problem: Problem) -> bool:
    """Whether the tableau can hold every column."""
    rows, columns = problem.design.shape
    return columns - problem.free <= _num_slots(rows)


def _num_slots(rows: int) -> int:
    return min(rows + 2 * _NEWCOMERS, MAX_SLOTS)


class _Scales(NamedTuple):
    """What relates a problem to its tableau, whose columns have unit norm."""

    unit: Float[Array, " M"]
    #: The bound on each pull, per unit of lam.
    kink: Float[Array, " M"]
    magnitude: Array
    tol: Array

    @classmethod
    def of(cls, problem: Problem, squares: Array, magnitude: Array) -> "_Scales":
        assert problem.penalty is not None
        unit, one = ratio(1, jnp.sqrt(squares)), jnp.ones_like(magnitude)
        kink = kink_slopes(problem.penalty.updated(lam=one), squares) * unit
        return cls(unit, kink, magnitude, Limits().tolerance(magnitude))

    def noise(self, coef: Array) -> Array:
        return 2 * epsilon(coef) * (self.magnitude + jnp.sum(jnp.abs(coef)))

    def is_stationary(self, tableau: Tableau, pull: Array, bound: Array) -> Array:
        off = jnp.where(
            tableau.sign == 0, jnp.abs(pull) - bound, jnp.abs(pull - tableau.sign * bound)
        )
        return jnp.max(off) <= jnp.maximum(self.tol * self.magnitude, self.noise(tableau.coef))


def _from_moments(problem: Problem, moments: Moments, lams: Float[Array, " L"]) -> Solution:
    """The path of a problem that `fits_whole`, without a look at its rows."""
    free, (gram, cross, total, origin) = problem.free, moments
    means, level = jnp.zeros_like(cross[free:]), jnp.zeros_like(total)
    if free:  # The best intercept for each coef leaves the Schur complement.
        means, level = gram[0, 1:] / gram[0, 0], cross[0] / gram[0, 0]
        gram, total = gram[1:, 1:] - jnp.outer(gram[0, 1:], means), total - level * cross[0]
        cross = cross[1:] - cross[0] * means
    # A column that is constant on these rows is left with rounding alone.
    eps, squares = epsilon(total), jnp.diagonal(gram)
    levels = problem.design.levels(problem.weights * problem.constant_curvature())[free:]
    floor = 64 * eps * (jnp.diagonal(moments.gram)[free:] + eps * levels**2)
    scales = _Scales.of(problem, jnp.where(squares > floor, squares, 0), jnp.sqrt(jnp.abs(total)))
    unit, kink = scales.unit, scales.kink
    gram, cross = gram * unit[:, None] * unit[None], cross * unit
    # Nor can moments tell a constant column from one that varies only on rows of little weight.
    lossless = jnp.all((squares > floor / 64 / eps**0.5) | (squares <= floor))

    def solve(state: Any, lam: Array) -> tuple[Any, Solution]:
        def one_round(state: Any) -> Any:
            (tableau, pull, at), rounds, _ = state
            tableau = tableau.advance(pull, at * kink, lam * kink, scales.noise(tableau.coef))
            pull = cross - dot(gram, tableau.coef)
            return (tableau, pull, lam), rounds + 1, scales.is_stationary(tableau, pull, lam * kink)

        state, rounds, ok = lax.while_loop(
            lambda s: ~s[2] & (s[1] < _MAX_ROUNDS), one_round, (state, jnp.int32(0), False)
        )
        tableau, pull, _ = state
        misfit, coef = jnp.maximum(total - tableau.coef @ (cross + pull), 0), tableau.coef * unit
        v = jnp.append(level - means @ coef, coef) if free else coef
        ok &= tableau.is_accurate() & lossless & moments.resolves(v, misfit, eps**0.5)
        return state, _solution(problem, lam, origin + v, ratio(pull, unit), misfit, rounds, ok)

    return lax.scan(
        solve, (Tableau.empty(gram), cross, jnp.max(ratio(jnp.abs(cross), kink))), lams
    )[1]


class _Screened(NamedTuple):
    """A tableau on some of the columns, and how far along the path it is known to hold."""

    tableau: Tableau
    #: The column in each slot of the tableau.
    slots: Int[Array, " W"]
    columns: Float[Array, "W N"]
    residual: Float[Array, " N"]
    pull: Float[Array, " M"]
    #: How near each column has come to entering.
    urgency: Float[Array, " M"]
    lam: Array
    #: The last lam at which no column outside the tableau wanted to enter.
    safe: Array
    #: The factor by which lam may fall in one round.
    stride: Array
    failed: Array


def _by_screening(problem: Problem, lams: Float[Array, " L"]) -> Solution:
    """The path of a problem with many columns, of which the tableau holds the likeliest.

    Where a column outside it should have entered, the path backs up and takes shorter strides.
    """
    model = LeastSquares.around(problem, problem.zeros())
    scales = _Scales.of(problem, model.squares, model.magnitude)
    unit, kink, size = scales.unit, scales.kink, _num_slots(len(model.response))

    def gather(index: Array) -> Array:
        return take(model.columns, index) * take(unit, index)[:, None]

    def likeliest(urgency: Array, count: int) -> Array:
        return lax.top_k(urgency.astype(jnp.float32), count)[1]

    def swap(s: _Screened) -> _Screened:
        newcomers = likeliest(s.urgency.at[s.slots].set(-1), min(_NEWCOMERS, len(unit) - size))
        idle = jnp.where(s.tableau.sign == 0, -take(s.urgency, s.slots), -jnp.inf)
        freed = likeliest(idle, len(newcomers))
        columns = s.columns.at[freed].set(gather(newcomers))
        return s._replace(
            tableau=s.tableau.with_columns(freed, columns @ gather(newcomers).T),
            slots=s.slots.at[freed].set(newcomers),
            columns=columns,
            failed=s.failed | jnp.any(s.tableau.sign[freed] != 0),
        )

    def solve(s: _Screened, lam: Array) -> tuple[_Screened, Solution]:
        def one_round(state: Any) -> Any:
            s, rounds, _ = state
            was_safe = s.lam == s.safe
            aim = jnp.maximum(lam, s.safe * s.stride)
            near = jnp.max(s.urgency.at[s.slots].set(0)) > (aim / s.safe) ** 2
            s = lax.cond(was_safe & near, swap, lambda s: s, s)
            own = take(kink, s.slots)
            slack = scales.noise(s.tableau.coef)
            tableau = s.tableau.advance(take(s.pull, s.slots), s.lam * own, aim * own, slack)
            residual = model.response - dot(tableau.coef, s.columns)
            pull = (dot(model.columns, residual)) * unit
            urgency = ratio(jnp.abs(pull) - 2 * slack, aim * kink)
            missed = jnp.max(urgency.at[s.slots].set(0)) > 1
            stationary = scales.is_stationary(tableau, take(pull, s.slots), aim * own)
            s = s._replace(
                tableau=tableau,
                residual=residual,
                pull=pull,
                urgency=jnp.where(was_safe | (s.urgency <= 1), urgency, s.urgency),
                lam=aim,
                safe=jnp.where(missed, s.safe, aim),
                stride=jnp.where(missed, jnp.sqrt(aim / s.safe), jnp.maximum(s.stride**1.5, 0.8)),
                failed=s.failed | (rounds >= _MAX_SCREENED_ROUNDS) | ~tableau.is_accurate(),
            )
            return s, rounds + 1, stationary & ~missed & (aim == lam)

        s, rounds, _ = lax.while_loop(
            lambda state: ~(state[2] | state[0].failed), one_round, (s, jnp.int32(0), False)
        )
        coef = jnp.zeros_like(unit).at[s.slots].set(s.tableau.coef) * unit
        u, misfit = model.with_intercept(coef, problem.free), s.residual @ s.residual
        return s, _solution(problem, lam, u, ratio(s.pull, unit), misfit, rounds, ~s.failed)

    pull = (dot(model.columns, model.response)) * unit
    urgency = ratio(jnp.abs(pull), kink)
    top, index = jnp.max(urgency), likeliest(ratio(urgency, jnp.max(urgency)), size)
    tableau, stride = Tableau.empty(gather(index) @ gather(index).T), jnp.full_like(top, 0.8)
    start = _Screened(
        tableau, index, gather(index), model.response, pull, ratio(urgency, top), top, top, stride,
        jnp.asarray(False),
    )  # fmt: skip
    return lax.scan(solve, start, lams)[1]


def _solution(
    problem: Problem, lam: Array, u: Array, pull: Array, misfit: Array, rounds: Array, ok: Array
) -> Solution:
    assert problem.penalty is not None
    gap = duality_gap(problem.penalty.updated(lam=lam), u[problem.free :], pull, misfit)
    status = first_status(
        (ok & (gap <= epsilon(u) ** 0.5), Status.CONVERGED), otherwise=Status.ILL_CONDITIONED
    )
    return Solution(u, status, rounds, gap, problem.least_loss() + misfit / 2, misfit)
