"""Ascent on the dual by rounds, each of which solves for a working set of rows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxprml.arrays import dot, epsilon, select, take, when
from jaxprml.solvers.problem import RUNNING
from jaxprml.solvers.svm.dual import Box, Dual, Mask, Point, Vector, rounding
from jaxprml.solvers.svm.gram import Gram
from jaxprml.solvers.svm.interior import Whole, rescue
from jaxprml.solvers.svm.smo import Block, smo
from jaxprml.status import Status, first_status

#: Up to this many rows are solved whole, and no working set is larger.
SIZE = 512
# A round cuts the violation within its working set by this factor.
_CUT = 0.1
# SMO is crawling if that takes it more steps than this for each row. It gets a third of them
# where it need only find the free rows of a whole problem.
_SMO_STEPS = 20

type Rows = Int[Array, " q"]


class Progress(NamedTuple):
    """How far an ascent has come."""

    point: Point
    status: Array
    steps: Array
    working_set: Rows
    #: Rounds that left their own working set unsolved.
    failures: Array
    #: Rounds that began with a violation that rounding errors could explain.
    noisy: Array


def ascend(
    gram: Gram, dual: Dual, point: Point, steps: Array, tol: Array, max_steps: Array, careful: bool
) -> Progress:
    """Go on from `point`, which took `steps` rounds, until its violation is within `tol`.

    It gives up with `ILL_CONDITIONED` once working sets go unsolved or rounding hides all
    progress. If it is not `careful` it has only SMO, and gives up sooner.
    """
    size = len(point.a)
    most_failures, most_noisy = (12, 2 + 8 * (size // SIZE)) if careful else (2, 2)
    everyone = jnp.ones(size, bool)

    def judged(now: Progress, box: Box) -> Progress:
        violation = box.violation(*now.point)
        hopeless = ~(rounding(now.point.a, gram.magnitude) < 1) | ~jnp.isfinite(violation)
        status = first_status(
            (dual.objective(now.point) > dual.ceiling, Status.NO_OPTIMUM),
            (violation <= tol, Status.CONVERGED),
            (hopeless, Status.ILL_CONDITIONED),
            ((now.failures > most_failures) | (now.noisy > most_noisy), Status.ILL_CONDITIONED),
            (now.steps >= max_steps, Status.MAX_STEPS),
            otherwise=RUNNING,
        )
        return now._replace(status=status)

    def one_round(now: Progress, active: Mask = everyone) -> Progress:
        (a, r), box = now.point, dual.box.only(active, now.point.a)
        rows = _renewed(now.working_set, box, now.point) if size > SIZE else now.working_set
        moved, failed = _solve_block(gram, box, now.point, rows, tol, careful)
        point = Point(moved, r - gram.times(moved - a, active))
        if size <= SIZE:  # Such a round solves for every row, so only rounding can undo it.
            failed |= gram.kernel.is_definite & (box.violation(*point) >= box.violation(a, r))
        noisy = rounding(moved, gram.magnitude) > box.violation(a, r)
        counts = now.failures + jnp.int32(failed), now.noisy + jnp.int32(noisy)
        return judged(Progress(point, now.status, now.steps + 1, rows, *counts), box)

    def screened_round(state: tuple[Progress, Mask]) -> tuple[Progress, Mask]:
        now, active = state
        active &= _in_play(dual.box.only(active, now.point.a), now.point)
        return one_round(now, active), active

    def screen_then_check(start: Progress) -> Progress:
        """Solve for ever fewer rows, and then bring the gradient of the others up to date."""
        end, active = lax.while_loop(lambda s: _running(s[0]), screened_round, (start, everyone))
        a, r = end.point
        r = jnp.where(active, r, start.point.r - gram.times(a - start.point.a, ~active))
        return judged(end._replace(point=Point(a, r)), dual.box)

    rows, zero = jnp.arange(_working_size(size, careful), dtype=jnp.int32), jnp.int32(0)
    start = judged(Progress(point, jnp.int32(RUNNING), steps, rows, zero, zero), dual.box)
    return lax.while_loop(_running, screen_then_check if size > SIZE else one_round, start)


def _working_size(rows: int, careful: bool) -> int:
    """On few rows and an easy problem, a large set costs more than the rounds that it saves."""
    return SIZE // 2 if SIZE < rows <= 5 * SIZE and not careful else min(rows, SIZE)


def _running(progress: Progress) -> Array:
    return progress.status == RUNNING


def _in_play(box: Box, point: Point) -> Mask:
    """The rows that are free, or that some other row could be paired with for a gain."""
    (a, r), (least, greatest) = point, box.interval(*point)
    return ((a < box.upper) & (r >= greatest)) | ((a > box.lower) & (r <= least))


def _renewed(working_set: Rows, box: Box, point: Point) -> Rows:
    """The worst violators each way, then half of `working_set`: free rows, newest first."""
    a, r = point
    free = take(box.is_free(a), working_set).astype(jnp.float32)
    kept = take(working_set, lax.top_k(free, len(working_set) // 2)[1])
    # `top_k` is quick only in float32, so the offset goes first.
    r = (r - box.interval(a, r)[0]).astype(jnp.float32)

    def worst(scores: Array, able: Mask, taken: Rows) -> Rows:
        scores = jnp.where(able, scores, jnp.finfo(jnp.float32).min).at[taken].set(-jnp.inf)
        return lax.top_k(scores, len(kept) // 2)[1]

    rising = worst(r, a < box.upper, kept)
    falling = worst(-r, a > box.lower, jnp.concatenate([rising, kept]))
    return jnp.concatenate([rising, falling, kept])


def _solve_block(
    gram: Gram, box: Box, point: Point, rows: Rows, tol: Array, careful: bool
) -> tuple[Vector, Array]:
    """The multipliers after those of `rows` have moved, and whether that left them unsolved."""
    a, r, lower, upper = (take(part, rows) for part in (*point, *box))
    matrix, own = gram.block(rows), Box(lower, upper)
    least, greatest = own.interval(a, r)
    # The block is measured from the current point and intercept, so float32 loses little.
    r, down, up = (part.astype(matrix.dtype) for part in (r - greatest, lower - a, upper - a))
    block, whole = Block(matrix, r, Box(down, up)), len(rows) == len(point.a)
    enough = jnp.maximum(tol / 2, _CUT * (least - greatest)).astype(r.dtype)
    goal = (tol / 2).astype(r.dtype) if whole else enough
    convex = gram.kernel.is_definite
    steps = jnp.where(convex & careful & whole, _SMO_STEPS // 3, _SMO_STEPS)
    d, left = smo(block, goal, steps * len(rows))
    if careful:

        def by_factors(block: Block) -> tuple[Vector, Array]:
            return rescue(Whole(block.matrix), block.r, block.box, (d, left), goal)

        other, rest = when(convex & (left > goal), by_factors, block, (d, left))
        gains = other @ (r - dot(matrix, other) / 2) > 0
        d, left = select((rest < left) & gains, (other, rest), (d, left))
    # Rounding must not leave a variable just off its bound, where it would count as free.
    near = jnp.minimum(d - down, up - d) <= 8 * epsilon(d) * jnp.max(jnp.abs(d))
    bound = jnp.where(d - down < up - d, lower, upper)
    moved = jnp.where(near, bound, jnp.clip(a + d.astype(a.dtype), lower, upper))
    moved = own.balanced(moved, jnp.sum(moved - a))
    return point.a.at[rows].set(moved), convex & (left > enough)
