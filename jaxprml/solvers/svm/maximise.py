"""The solver of one two-class dual: a quick ascent, and a careful one where that is not enough."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxprml.arrays import epsilon, ratio, select
from jaxprml.solvers.problem import RUNNING, Limits
from jaxprml.solvers.svm.dual import Dual, Point, Vector, rounding
from jaxprml.solvers.svm.gram import Gram
from jaxprml.solvers.svm.interior import Thin, interior_point
from jaxprml.solvers.svm.rounds import SIZE, ascend
from jaxprml.status import Status, first_status

#: The violation that predictions can bear. It is LIBSVM's default too.
LOOSE = 1e-3
# The most that is accepted where rounding allows no better.
_BEARABLE = 1e-2
# `rounding` is pessimistic: the error that it leaves in f is some 30 times smaller.
_MOST_NOISE = 30 * _BEARABLE
# Up to this many columns, an interior-point step on all the rows costs less than a round of SMO.
_THIN = 256
# Up to this many rows, SMO is quick whatever C is.
_FEW = 16


class Ending(NamedTuple):
    """Where the solver ended."""

    point: Point
    status: Array
    steps: Array


def maximise(gram: Gram, rough: Gram, dual: Dual, start: Point, limits: Limits) -> Ending:
    """Solve from `start`. `rough` is the same matrix, in a form that is quicker but less exact."""
    size = len(start.a)
    # With a tiny C, f varies by much less than the margin, and tolerances shrink to match.
    unit = jnp.minimum(jnp.linalg.norm(jnp.where(dual.cost > 0, dual.cost * gram.magnitude, 0)), 1)
    tol = jnp.maximum(unit * jnp.asarray(limits.tol, unit.dtype), 8 * epsilon(unit))
    max_steps = limits.steps(10_000 + size)
    ending = Ending(start, jnp.int32(RUNNING), jnp.int32(0))
    if size > SIZE:
        loose = jnp.maximum(tol, unit * LOOSE)
        quick = ascend(rough, dual, start, ending.steps, loose, max_steps, careful=False)
        noise = rounding(quick.point.a, rough.magnitude)
        violation = dual.box.violation(*quick.point)
        done = (violation <= tol) & (violation + noise <= 2 * tol)
        unfinished = RUNNING if limits.careful else Status.ILL_CONDITIONED
        status = first_status(
            (done, Status.CONVERGED),
            (quick.status == Status.MAX_STEPS.value, Status.MAX_STEPS),
            otherwise=unfinished,
        )
        usable = jnp.isfinite(quick.point.r).all() & (noise < 1)
        a, r = select(usable, quick.point, start)
        ending = Ending(Point(dual.box.balanced(a, jnp.sum(a)), r), status, quick.steps)
        if not limits.careful:
            return ending
    return _refine(gram, dual, ending, tol, max_steps)


def _refine(gram: Gram, dual: Dual, ending: Ending, tol: Array, max_steps: Any) -> Ending:
    """Ascend until a gradient computed afresh confirms the answer, or no longer improves.

    An ascent updates its gradient, which gathers rounding. So each turn computes it afresh and
    ascends again, and the first turn that takes no step is the last.
    """

    def turn(state: tuple[Ending, Array]) -> tuple[Ending, Array]:
        (point, _, steps), to_halve = state
        point = _at(gram, dual, point.a)
        violation = dual.box.violation(*point)
        improving = (violation < to_halve / 2) | (violation <= tol)
        goal = jnp.where(improving, tol, jnp.inf)  # Any point meets an infinite goal at once.
        after = ascend(gram, dual, point, steps, goal, max_steps, careful=True)
        noise = rounding(after.point.a, gram.magnitude)
        status = first_status(
            (after.status == Status.NO_OPTIMUM.value, after.status),
            (after.status == Status.MAX_STEPS.value, after.status),
            (~jnp.isfinite(after.point.r).all(), Status.DIVERGED),
            (after.steps > steps, RUNNING),
            (noise > _MOST_NOISE, Status.ILL_CONDITIONED),
            (violation > jnp.maximum(tol, _BEARABLE), Status.ILL_CONDITIONED),
        )
        # The violation of the start says nothing about rounding, so any other may follow it.
        to_halve = jnp.where(steps == ending.steps, jnp.inf, violation)
        # An ascent that gave up gets no other try.
        to_halve = jnp.where(after.status == Status.CONVERGED.value, to_halve, 0)
        return Ending(after.point, status, after.steps), to_halve

    start = ending, jnp.full_like(tol, jnp.inf)
    return lax.while_loop(lambda state: state[0].status == RUNNING, turn, start)[0]


def _at(gram: Gram, dual: Dual, a: Vector) -> Point:
    return Point(a, dual.y - gram.times(a, dual.y != 0))


def cold_start(dual: Dual) -> Point:
    """All multipliers 0."""
    return Point(jnp.zeros_like(dual.y), dual.y)


def first_start(gram: Gram, dual: Dual, tol: Array) -> Point:
    """`cold_start`, or for a linear kernel on few columns as a rule the solution itself."""
    rows, columns = gram.x.shape
    thin = rows > _FEW and columns <= min(rows // 4, _THIN)
    if not (gram.kernel.is_inner_product and thin):
        return cold_start(dual)
    a, left = interior_point(Thin(gram.x), dual.y, dual.box, jnp.asarray(tol / 2, dual.y.dtype))
    return select(left <= _BEARABLE, Point(a, dual.y - Thin(gram.x).times(a)), cold_start(dual))


def warm_start(gram: Gram, dual: Dual, a: Vector) -> Point:
    """A feasible point like `a`, which may come from other weights, labels or kernels."""
    a = jnp.where((dual.y * a > 0) & (dual.cost > 0), a, 0)
    positive, negative = jnp.sum(jnp.maximum(a, 0)), jnp.sum(jnp.maximum(-a, 0))
    lighter = jnp.minimum(positive, negative)
    balanced = a * ratio(lighter, jnp.where(a > 0, positive, negative))
    a = jnp.where(jnp.abs(positive - negative) <= 8 * epsilon(a) * lighter, a, balanced)
    return rescaled(dual, _at(gram, dual, a))


def rescaled(dual: Dual, point: Point) -> Point:
    """The best feasible multiple of `point`, whose gradient then needs no kernel values."""
    a, r = point
    largest = jnp.min(jnp.where(a != 0, ratio(dual.cost, jnp.abs(a)), jnp.inf))
    peak = ratio(jnp.sum(jnp.abs(a)), jnp.abs(dual.squared_norm(point)))
    factor = jnp.minimum(largest, peak)
    on_bound = jnp.abs(factor * a) >= (1 - 8 * epsilon(a)) * dual.cost
    point = Point(
        jnp.where(on_bound, dual.y * dual.cost, factor * a), dual.y - factor * (dual.y - r)
    )
    return select(jnp.isfinite(point.r).all(), point, cold_start(dual))
