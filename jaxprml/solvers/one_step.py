"""Whether one Newton step can stand for each refit of leave-one-out.

High leverage alone does no harm, since a step is right while the objective stays quadratic. So
the longest steps are compared with the fall in the objective that they promise, and any doubt is
settled by refitting those rows. The limits were set against refits of all rows.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxprml.arrays import epsilon, map_in_turn, ratio, when
from jaxprml.devices import row_of
from jaxprml.solvers import solve
from jaxprml.solvers.problem import Limits, Problem
from jaxprml.solvers.spread import DenseSpread, Spread
from jaxprml.status import Status

_CHECKED_ROWS = 8
# As shares of the score: the error that calls for refits, by an estimate, and the error allowed.
_DOUBTFUL, _BEARABLE = 2e-3, 0.1


class Steps(NamedTuple):
    """The step from the full fit u towards the fit without each row."""

    problem: Problem
    spread: Spread
    u: Array
    #: What each step does to its own row's outputs.
    moves: Float[Array, "N *K"]
    #: The step is H⁻¹ φ pull.
    pulls: Float[Array, "N *K"]
    #: One minus the leverage.
    room: Float[Array, " N"]

    def hold(self, careful: bool) -> Bool[Array, ""]:
        """False if much of the score rests on steps that go astray."""
        problem, f = self.problem, self.problem.outputs(self.u)
        slopes, losses = problem.row_derivatives(f, problem.t)[0], problem.row_loss(f, problem.t)
        falls = self._by_row(slopes * self.moves) / 2
        promised, rows = jax.lax.top_k(falls, min(_CHECKED_ROWS, len(f)))
        size = problem.penalty_value(self.u) + jnp.sum(self._by_row(jnp.abs(slopes * f)))
        errors = jnp.abs(jax.vmap(lambda row: self._change(f, row))(rows) + promised)
        miss = ratio(jnp.sum(errors - 16 * epsilon(f) * size), jnp.sum(promised))

        rises = self._rises(f, self.moves)
        # The training loss, free of any constant. That of a class has none.
        of_classes = getattr(problem.likelihood, "classes", None) is not None
        training = jnp.sum(self._by_row(losses)) if of_classes else problem.misfit_at(f) / 2
        score = training + jnp.sum(rises)
        leverage = ratio(rises, score) @ (1 - self.room)
        # Across kinks, or under a squared loss, an error grows with 1 / room.
        magnified = problem.likelihood.quadratic or (problem.penalty and problem.penalty.has_kink)
        sound = jnp.fmin(miss, 20) * leverage <= 2 * (1 - leverage if magnified else 1)

        # Without one row the classes may be separable, which shows only far from u.
        def agrees(rows: Int[Array, " R"]) -> Array:
            exact = map_in_turn(lambda row: self._refitted_rise(f, row, careful), rows)
            return jnp.abs(jnp.sum(exact - row_of(rises, rows))) <= _BEARABLE * score

        doubtful = miss * jnp.sum(row_of(rises, rows)) > _DOUBTFUL * score
        return when(sound & doubtful, agrees, rows, sound)

    def _by_row(self, values: Array) -> Float[Array, " N"]:
        weights = self.problem.weights
        return jnp.where(weights > 0, weights * values.reshape(len(weights), -1).sum(axis=1), 0)

    def _rises(self, f: Array, moves: Array) -> Float[Array, " N"]:
        """In each row's weighted loss, if its outputs move."""
        loss, t = self.problem.row_loss, self.problem.t
        return self._by_row(loss(f + moves, t) - loss(f, t))

    def _change(self, f: Array, row: Array) -> Array:
        """In the objective without this row, over its step."""
        features, charge = self.problem.design.matrix(), self.problem.penalty_value
        step = _solve(self.spread, row_of(features, row), row_of(self.pulls, row))
        others = jnp.sum(self._rises(f, features @ step), where=jnp.arange(len(f)) != row)
        return others + charge(self.u + step.ravel()) - charge(self.u)

    def _refitted_rise(self, f: Array, row: Array, careful: bool) -> Any:
        """In this row's loss, under the true fit without it. NaN if there is none."""
        problem = self.problem
        without = problem.updated(weights=jnp.where(jnp.arange(len(f)) == row, 0, problem.weights))
        refit = solve(without, self.u, Limits(careful=careful))
        rise = row_of(self._rises(f, problem.outputs(refit.u) - f), row)
        return jnp.where(refit.status == Status.CONVERGED.value, rise, jnp.nan)


def _solve(spread: Spread, features: Float[Array, " P"], pull: Array) -> Float[Array, "P *K"]:
    """H⁻¹ φ pull: the step in the coordinates."""
    whitened, pull_back = jax.vjp(lambda row: spread.whiten(row[None])[0], features)
    if not pull.ndim:
        return pull_back(pull * whitened)[0]  # type: ignore[no-any-return]
    assert isinstance(spread, DenseSpread)
    return spread.root @ (pull @ whitened.reshape(len(pull), -1))
