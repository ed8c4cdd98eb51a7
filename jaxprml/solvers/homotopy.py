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
from jaxprml.solvers.support import rounding
from jaxprml.solvers.tableau import Tableau
from jaxprml.status import Status, first_status

# An event costs the square of the tableau's size.
MAX_SLOTS = 1024
_NEWCOMERS = 32
_MAX_ROUNDS = 4
_MAX_SCREENED_ROUNDS = 200
_LONGEST_STRIDE = 0.8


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
        return rounding(self.magnitude, jnp.sum(jnp.abs(coef)))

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

    @classmethod
    def start(cls, model: LeastSquares, scales: _Scales) -> "_Screened":
        """The top of the path, with the columns that are nearest to entering."""
        pull = dot(model.columns, model.response) * scales.unit
        entry = ratio(jnp.abs(pull), scales.kink)  # The lam at which each would enter alone.
        top = jnp.max(entry)
        slots = _likeliest(ratio(entry, top), _num_slots(len(model.response)))
        columns = _unit_columns(model, scales, slots)
        return cls(
            tableau=Tableau.empty(columns @ columns.T),
            slots=slots,
            columns=columns,
            residual=model.response,
            pull=pull,
            urgency=ratio(entry, top),
            lam=top,
            safe=top,
            stride=jnp.full_like(top, _LONGEST_STRIDE),
            failed=jnp.asarray(False),
        )

    def most_outside(self, urgency: Float[Array, " M"]) -> Array:
        """The greatest `urgency` of any column outside the tableau."""
        return jnp.max(urgency.at[self.slots].set(0))

    def swapped(self, model: LeastSquares, scales: _Scales) -> "_Screened":
        """With the most urgent columns outside in place of the least urgent idle ones."""
        count = min(_NEWCOMERS, len(self.pull) - len(self.slots))
        newcomers = _likeliest(self.urgency.at[self.slots].set(-1), count)
        idleness = jnp.where(self.tableau.sign == 0, -take(self.urgency, self.slots), -jnp.inf)
        freed, new = _likeliest(idleness, count), _unit_columns(model, scales, newcomers)
        columns = self.columns.at[freed].set(new)
        return self._replace(
            tableau=self.tableau.with_columns(freed, columns @ new.T),
            slots=self.slots.at[freed].set(newcomers),
            columns=columns,
            failed=self.failed | jnp.any(self.tableau.sign[freed] != 0),
        )

    def moved_to(self, aim: Array, model: LeastSquares, scales: _Scales) -> tuple[Any, Array]:
        """The tableau's solution at `aim`, and whether it missed a column that wants to enter."""
        kink, slack = take(scales.kink, self.slots), scales.noise(self.tableau.coef)
        own_pull = take(self.pull, self.slots)
        tableau = self.tableau.advance(own_pull, self.lam * kink, aim * kink, slack)
        residual = model.response - dot(tableau.coef, self.columns)
        pull = dot(model.columns, residual) * scales.unit
        urgency = ratio(jnp.abs(pull) - 2 * slack, aim * scales.kink)
        missed = self.most_outside(urgency) > 1
        longer = jnp.maximum(self.stride**1.5, _LONGEST_STRIDE)
        moved = self._replace(
            tableau=tableau,
            residual=residual,
            pull=pull,
            # While backing up, a column that was missed stays urgent.
            urgency=jnp.where((self.lam == self.safe) | (self.urgency <= 1), urgency, self.urgency),
            lam=aim,
            safe=jnp.where(missed, self.safe, aim),
            stride=jnp.where(missed, jnp.sqrt(aim / self.safe), longer),
            failed=self.failed | ~tableau.is_accurate(),
        )
        return moved, missed


def _likeliest(urgency: Array, count: int) -> Array:
    return lax.top_k(urgency.astype(jnp.float32), count)[1]


def _unit_columns(model: LeastSquares, scales: _Scales, index: Array) -> Float[Array, "W N"]:
    return take(model.columns, index) * take(scales.unit, index)[:, None]


def _by_screening(problem: Problem, lams: Float[Array, " L"]) -> Solution:
    """The path of a problem with many columns, of which the tableau holds the likeliest.

    Where a column outside it should have entered, the path backs up and takes shorter strides.
    """
    model = LeastSquares.around(problem, problem.zeros())
    scales = _Scales.of(problem, model.squares, model.magnitude)

    def solve(path: _Screened, lam: Array) -> tuple[_Screened, Solution]:
        def one_round(state: Any) -> Any:
            path, rounds, _ = state
            aim = jnp.maximum(lam, path.safe * path.stride)
            near = path.most_outside(path.urgency) > (aim / path.safe) ** 2
            swap = (path.lam == path.safe) & near
            path = lax.cond(swap, lambda old: old.swapped(model, scales), lambda old: old, path)
            path, missed = path.moved_to(aim, model, scales)
            pull, kink = take(path.pull, path.slots), take(scales.kink, path.slots)
            arrived = scales.is_stationary(path.tableau, pull, aim * kink) & ~missed & (aim == lam)
            failed = path.failed | (rounds >= _MAX_SCREENED_ROUNDS)
            return path._replace(failed=failed), rounds + 1, arrived

        path, rounds, _ = lax.while_loop(
            lambda state: ~(state[2] | state[0].failed), one_round, (path, jnp.int32(0), False)
        )
        unit, misfit = scales.unit, path.residual @ path.residual
        coef = jnp.zeros_like(unit).at[path.slots].set(path.tableau.coef) * unit
        u, pull = model.with_intercept(coef, problem.free), ratio(path.pull, unit)
        return path, _solution(problem, lam, u, pull, misfit, rounds, ~path.failed)

    return lax.scan(solve, _Screened.start(model, scales), lams)[1]


def _solution(
    problem: Problem, lam: Array, u: Array, pull: Array, misfit: Array, rounds: Array, ok: Array
) -> Solution:
    assert problem.penalty is not None
    gap = duality_gap(problem.penalty.updated(lam=lam), u[problem.free :], pull, misfit)
    status = first_status(
        (ok & (gap <= epsilon(u) ** 0.5), Status.CONVERGED), otherwise=Status.ILL_CONDITIONED
    )
    return Solution(u, status, rounds, gap, problem.least_loss() + misfit / 2, misfit)
