"""One lane of `jp.tune`'s search: given the score at the last trial point, choose the next.

As a state machine it needs the score at a single place in the program, which is then compiled
once, whether the trial is part of the opening scan, a step, or a step back.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon, ratio, select
from jaxprml.solvers.problem import RUNNING
from jaxprml.status import Status, first_status

type Vector = Float[Array, " size"]

# Moves, as the largest change in any free coordinate.
_FIRST_MOVE, _LARGEST_MOVE, _LEAST_MOVE = 0.5, 3.0, 1e-4
# How many steps in a row must gain nothing, for L-BFGS and for an optimiser without line search.
_STALLS, _PATIENCE = 2, 10


def _or_lbfgs(optimizer: Any = None) -> Any:
    import optax  # Here, because it is slow to import and a plain fit does not need it.

    lbfgs = optax.chain(optax.scale_by_lbfgs(memory_size=20), optax.scale(-1.0))
    return optax.with_extra_args_support(optimizer or lbfgs)


class Point(NamedTuple):
    """A trial and its result."""

    x: Vector
    score: Array
    gradient: Vector
    status: Array

    @property
    def ok(self) -> Array:
        """Whether the search can stand here."""
        return (self.score < jnp.inf) & jnp.isfinite(self.gradient).all()


class Lane(NamedTuple):
    """The point that the search stands on, and its next move."""

    here: Point
    best: Point
    move: Vector
    memory: Any
    #: Whether `move` is along the gradient, with nothing yet learnt about the curvature.
    fresh: Array
    #: The unit of the score where the scan ended. The optimiser sees scores divided by it.
    unit: Array
    steps: Array
    stalls: Array
    #: Whether any trial has had a gradient that is not zero.
    sloped: Array
    status: Array


class Search(NamedTuple):
    """The rules of the search. `optimizer=None` is L-BFGS with a backtracking line search."""

    optimizer: Any
    low: Vector
    high: Vector
    max_steps: int
    #: x -> score, for an optimiser that has a line search of its own.
    value_fn: Any = None

    def start(self, x: Vector) -> Lane:
        """A lane before its first trial."""
        zero, still = jnp.int32(0), jnp.zeros_like(x)
        here = Point(x, jnp.full((), jnp.inf, x.dtype), still, zero)
        return Lane(
            here=here,
            best=here,
            move=still,
            memory=_or_lbfgs(self.optimizer).init(x),
            fresh=jnp.asarray(True),
            unit=jnp.ones((), x.dtype),
            steps=zero,
            stalls=zero,
            sloped=jnp.asarray(False),
            status=jnp.int32(RUNNING),
        )

    def scan(self, lane: Lane, trial: Point) -> Lane:
        """Keep the better of the two points. Until one works, keep the first failure's status."""
        better = trial.ok & (trial.score < lane.here.score)
        here = select(better, trial, lane.here)
        unexplained = ~here.ok & (here.status == Status.CONVERGED.value)
        here = here._replace(status=jnp.where(unexplained, trial.status, here.status))
        sloped = lane.sloped | (trial.ok & jnp.any(trial.gradient != 0))
        return lane._replace(here=here, best=here, sloped=sloped)

    def step(self, lane: Lane, trial: Point, unit: Array, first: Array) -> Lane:
        """Take the trial, or step back from it. The `first` call takes the scan's best point."""
        here, eps = lane.here, epsilon(trial.x)
        lane = lane._replace(unit=jnp.where(first & (unit > 0), unit, lane.unit))
        least_gain = max(1e-8, 4 * eps) * unit + 4 * eps * jnp.abs(here.score)
        gain, promised = here.score - trial.score, here.gradient @ (here.x - trial.x)
        enough = (gain >= 1e-4 * promised) & (gain >= 0)  # Armijo's rule.
        moved = first | (trial.ok & (enough | bool(self.optimizer)))

        ahead = self._from(lane, select(first, here, trial), first)._replace(
            stalls=jnp.where(first | (jnp.abs(gain) > least_gain), 0, lane.stalls + 1),
            steps=lane.steps + (~first).astype(jnp.int32),
        )
        back, blocked = self._back(lane, trial, gain, promised, least_gain)
        new = select(moved, ahead, back)
        level = ~jnp.any(self._downhill(new.here) != 0)
        settled = level | (new.stalls >= (_PATIENCE if self.optimizer else _STALLS))
        status = first_status(
            (~here.ok, _cause(here)),
            (~lane.sloped, Status.INVALID_INPUT),
            (~moved & blocked & ~trial.ok, _cause(trial)),
            (jnp.where(moved, settled, blocked), Status.CONVERGED),
            (new.steps >= self.max_steps, Status.MAX_STEPS),
            otherwise=RUNNING,
        )
        best = select(new.here.score < lane.best.score, new.here, lane.best)
        return new._replace(best=best, status=status)

    def _back(
        self, lane: Lane, trial: Point, gain: Array, promised: Array, least_gain: Array
    ) -> tuple[Lane, Array]:
        """The lane with a shorter move, and whether no move is left that is worth trying."""
        # The minimum of the parabola through both scores and the slope.
        share = jnp.clip(ratio(promised, 2 * (promised - gain)), 0.1, 0.5)
        back = lane._replace(move=jnp.where(trial.ok, share, 0.25) * lane.move)
        blocked = jnp.max(jnp.abs(trial.x - lane.here.x)) < _LEAST_MOVE
        blocked |= trial.ok & (jnp.abs(promised) <= least_gain)
        if self.optimizer:
            return back, blocked
        # The memory may be what misleads, so forget it and try once more.
        again = self._restart(lane, lane.here, 100 * _LEAST_MOVE)
        return select(blocked & ~lane.fresh, again, back), blocked & lane.fresh

    def _downhill(self, point: Point, direction: Vector | None = None) -> Vector:
        """`direction`, or minus the gradient, without the coordinates that a bound holds."""
        held = jnp.where(point.gradient > 0, point.x <= self.low, point.x >= self.high)
        return jnp.where(held, 0, -point.gradient if direction is None else direction)

    def _from(self, lane: Lane, point: Point, first: Array) -> Lane:
        """The lane standing on `point`, with the optimiser's next move."""
        gradient = -self._downhill(point) / lane.unit
        move, memory = _or_lbfgs(self.optimizer).update(
            gradient,
            lane.memory,
            point.x,
            value=point.score / lane.unit,
            grad=gradient,
            value_fn=lambda x: self.value_fn(x) / lane.unit,
        )
        ahead = lane._replace(here=point, move=move, memory=memory, fresh=jnp.asarray(False))
        if self.optimizer:
            return ahead
        move, taken = self._downhill(point, move), point.x - lane.here.x
        move *= jnp.minimum(1, ratio(_LARGEST_MOVE, jnp.max(jnp.abs(move))))
        # L-BFGS needs the score to curve upwards. Where it does not, stride on and start afresh.
        convex = ((point.gradient - lane.here.gradient) @ taken > 0) & (move @ gradient < 0)
        stride = jnp.minimum(3 * jnp.max(jnp.abs(taken)), _LARGEST_MOVE)
        afresh = self._restart(lane, point, jnp.where(first, _FIRST_MOVE, stride))
        return select(convex & ~first, ahead._replace(move=move), afresh)

    def _restart(self, lane: Lane, point: Point, stride: Any) -> Lane:
        downhill = self._downhill(point)
        lbfgs = _or_lbfgs()
        _, memory = lbfgs.update(-downhill / lane.unit, lbfgs.init(point.x), point.x)
        move = stride * ratio(downhill, jnp.max(jnp.abs(downhill)))
        return lane._replace(here=point, move=move, memory=memory, fresh=jnp.asarray(True))


def _cause(failed: Point) -> Array:
    """Why a point is not `ok`: a fit failed, or else the score or its gradient is not finite."""
    return first_status(
        (failed.status == Status.CONVERGED.value, Status.DIVERGED), otherwise=failed.status
    )
