"""The compiled loop of `jp.tune`: a scan over scales, and then steps along the gradient."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import MEMORY_BUDGET, compiled, map_in_chunks, map_leaves, select
from jaxprml.inputs import Data
from jaxprml.models.base import Factored, Model
from jaxprml.pytree import Record, replace, static
from jaxprml.selection.judges import Judge, Verdict
from jaxprml.selection.search import Lane, Point, Search
from jaxprml.selection.space import Space, Values
from jaxprml.solvers.problem import RUNNING
from jaxprml.status import Status


class Task(Record):
    """What a user asked `jp.tune` for."""

    model: Model
    data: Data
    judge: Judge
    bounds: Values
    optimizer: Any = static()
    max_steps: int = static()

    @property
    def can_factor(self) -> bool:
        """Whether one factorisation can serve the whole search."""
        return self.judge.can_factor(self.model, self.bounds, self.data)


class Plan(Record):
    """What is worked out once, before the search."""

    space: Space
    #: The opening trials. After the first `absolute` of them, they shift the best point so far.
    probes: Float[Array, "S lanes size"]
    absolute: int = static()
    #: Where each stage of shifts starts.
    stages: tuple[int, ...] = static()
    #: At most one of these, which then stands in for the rows.
    factors: Factored | None = None
    condensed: tuple[Model, Data] | None = None

    def next_trial(self, state: "State") -> tuple[Array, Array]:
        """Each lane's next point, and the point that the scan's current stage shifts."""
        count, here = state.evaluations, state.lanes.here.x
        new_stage = jnp.isin(count, jnp.array(self.stages, jnp.int32))
        anchor = jnp.where(new_stage, here, state.anchor)
        probe = self.probes[count] + jnp.where(count < self.absolute, 0, anchor)
        x = jnp.where(count < len(self.probes), probe, here + state.lanes.move)
        x = jnp.clip(x, self.space.low[None], self.space.high[None])
        return jnp.where((state.lanes.status == RUNNING)[:, None], x, here), anchor


class State(NamedTuple):
    """The search between two trials."""

    lanes: Lane
    evaluations: Array
    #: The point that the current stage of the scan shifts.
    anchor: Float[Array, "lanes size"]
    warm: Any
    #: Each lane's point and score after each step. NaN beyond the last.
    points: Float[Array, "steps lanes size"] | None
    scores: Float[Array, "steps lanes"]
    #: Whether a search that is not careful has met a point that it cannot resolve.
    gave_up: Array


@compiled
def prepare(task: Task, *, careful: bool) -> tuple[Plan, State]:
    """The plan, and the state before the first trial."""
    data, judge, paths = task.data.without_wild_rows(), task.judge, tuple(task.bounds)
    space = Space.of(task.model, data, task.bounds, data.t.shape[1] if judge.per_target else 0)
    start = space.encode(space.model)
    typical = replace(space.at(start), space.decode(space.encode(space.defaults(data))))
    factors = condensed = None
    if task.can_factor and not careful:
        factors = judge.factor(space.model, data, often=True)
        one = factors if judge.fits_once else map_leaves(lambda a: a[0], factors)
        advice = one.suggestions(typical, paths)
    else:
        if not judge.reads_rows and (small := typical.condensed(paths, data))[1] is not data:
            typical, data = condensed = small
        advice = typical.suggestions(paths, data)

    advised = space.encode(typical)[None]
    if advice:
        advised = jax.vmap(lambda values: space.encode(replace(typical, values)))(advice)
    trials = [start[None], jnp.where(jnp.isfinite(advised), advised, start[None])]
    trials += [jnp.broadcast_to(s[:, None], (len(s), *start.shape)) for s in space.shifts(advice)]
    ends = np.cumsum([len(stage) for stage in trials]).tolist()
    plan = Plan(space, jnp.concatenate(trials), ends[1], tuple(ends[1:-1]), factors, condensed)

    lanes = jax.vmap(_search(task, plan).start)(start)
    warm = None
    if factors is None:
        shapes = jax.eval_shape(lambda: _verdict(task, plan, start, None, careful).warm)
        warm = map_leaves(jnp.zeros_like, shapes)
    scores = jnp.full((task.max_steps + 1, len(start)), jnp.nan, start.dtype)
    points = None
    if len(scores) * start.nbytes <= MEMORY_BUDGET:
        points = jnp.full((len(scores), *start.shape), jnp.nan, start.dtype)
    return plan, State(lanes, jnp.int32(0), start, warm, points, scores, jnp.asarray(False))


def _verdict(task: Task, plan: Plan, x: Array, warm: Any, careful: bool) -> Verdict:
    model, data = plan.condensed or (plan.space.model, task.data.without_wild_rows())
    model = replace(model, plan.space.decode(x))
    if plan.factors is None:
        return task.judge.score(model, data, warm, careful)
    return task.judge.one_from_factors(plan.factors, model, data)


def _search(task: Task, plan: Plan, value_fn: Any = None) -> Search:
    return Search(task.optimizer, plan.space.low, plan.space.high, task.max_steps, value_fn)


@compiled
def advance(task: Task, plan: Plan, state: State, until: Any, *, careful: bool) -> State:
    """Search on until all lanes have ended, or there have been `until` evaluations."""
    space, last_probe = plan.space, len(plan.probes) - 1

    def total(x: Array, warm: Any) -> tuple[Array, Verdict]:
        # Each lane's score depends on its own point alone, so one gradient serves them all.
        verdict = _verdict(task, plan, x, warm, careful)
        return jnp.sum(verdict.score), verdict

    def value_fn(x: Array) -> Array:
        if space.targets:
            raise ValueError("per_target cannot use an optimizer's own line search. Leave it None.")
        return total(jnp.clip(x, space.low, space.high)[None], state.warm)[0]

    search = _search(task, plan, value_fn)

    def tick(state: State) -> State:
        count, (x, anchor) = state.evaluations, plan.next_trial(state)
        gradient, verdict = jax.grad(total, has_aux=True)(x, state.warm)

        def update(lane: Lane, trial: Point) -> Lane:
            lane = select(count <= last_probe, search.scan(lane, trial), lane)
            unit = task.judge.unit(lane.here.score)
            stepped = search.step(lane, trial, unit, first=count == last_probe)
            return select((count >= last_probe) & (lane.status == RUNNING), stepped, lane)

        score, status = jnp.ravel(verdict.score), jnp.ravel(verdict.status)
        # Nothing beats an exact fit's evidence, which has no gradient.
        trials = Point(x, score, jnp.where(score[:, None] == -jnp.inf, 0, gradient), status)
        lanes = map_in_chunks(lambda pair: update(*pair), (state.lanes, trials), 0)
        # The line search may overshoot into what cannot be resolved, but the scan must see all.
        seen = jnp.append(jnp.where(count <= last_probe, status, 0), lanes.status)
        place = lanes.steps, jnp.arange(len(x))
        return State(
            lanes=lanes,
            evaluations=count + 1,
            anchor=anchor,
            warm=select(jnp.isfinite(score).all(), verdict.warm, state.warm),
            points=None if state.points is None else state.points.at[place].set(lanes.here.x),
            scores=state.scores.at[place].set(lanes.here.score),
            gave_up=jnp.any(seen == Status.ILL_CONDITIONED.value) & (not careful),
        )

    def unfinished(state: State) -> Array:
        running = jnp.any(state.lanes.status == RUNNING) & ~state.gave_up
        return running & (state.evaluations < until)  # type: ignore[no-any-return]

    return lax.while_loop(unfinished, tick, state)
