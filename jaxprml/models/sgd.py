"""Sequential learning, PRML 3.1.3: the objective of `jp.fit`, a batch of rows at a time.

A batch's objective is its loss, summed over its rows, plus its share of the penalty:

    E_batch(w) = -sum_n weights[n] ln p(t[n] | w) + sum(weights) / num_rows * penalty(w)

So `optax.sgd(eta)` on single rows is the LMS rule, w += eta (t - w·φ) φ, PRML 3.23.
"""

import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxprml.arrays import compiled, map_leaves, ratio, select, when
from jaxprml.inputs import Data, Inputs, read_table, readable, to_device
from jaxprml.models.fitting import raise_if_failed, read_call
from jaxprml.models.frame import Frame
from jaxprml.models.linear import Linear, require_linear
from jaxprml.models.linear_fit import LinearFit
from jaxprml.models.reading import Schema, read_part
from jaxprml.models.setup import Setup
from jaxprml.pytree import Record, is_traced, static
from jaxprml.solvers.problem import Problem, Solution
from jaxprml.solvers.stochastic import Walk, require_optimizer
from jaxprml.status import FitError, Status, first_status

__all__ = ["Learner", "init", "run", "update"]

# A loss this many times that of zero weights is no longer noise on the way down.
_BLOWN_UP = 1e4
_ADVICE = (
    "the steps grew without bound. Lower the learning rate, which for plain gradient descent must "
    "be under 2 / (the sum of |features|² over a batch), or start the basis with Standardize()."
)


class Row(NamedTuple):
    """One row of the design, with its target."""

    design: Float[Array, "1 P"]
    t: Float[Array, "1 *K"]


class Learner(Record):
    """Where gradient descent has got to. Under `vmap` it is a batch, as a fit is.

    `status` is `MAX_STEPS` as long as all is well, since nothing here tests for convergence.
    After `run`, `history` holds the objective on all the rows at the end of each epoch.
    """

    walk: Walk
    latest: LinearFit
    num_rows: Float[Array, "*batch"]
    #: The weight of all batches so far, and the largest mean loss of any at zero weights.
    seen: Float[Array, "*batch"]
    baseline: Float[Array, "*batch"]
    #: The row that showed a divergence. Later batches may lack the feature whose weight blew up.
    witness: Row
    history: Float[Array, "*batch epochs"] | None
    optimizer: Any = static()
    schema: Schema = static()

    @property
    def status(self) -> Int[Array, "*batch"]:
        """`MAX_STEPS`, `DIVERGED` or `INVALID_INPUT`. Reading it never raises."""
        return self.latest.status

    @property
    def fit(self) -> LinearFit:
        """The current weights as a fit. If they diverged it raises, or in a batch holds NaN.

        After `update`, its `objective` and `noise_precision` are estimates from recent batches.
        """
        status, fit = readable(self.status), self.latest
        if status is None or status.ndim:
            fit = _fit(fit)
        elif status.item() != Status.MAX_STEPS:
            advice = _ADVICE if status == Status.DIVERGED else None
            raise FitError(Status(int(status)), "Gradient descent", advice=advice)
        return fit.updated(input_names=self.schema.input_names)

    def __repr__(self) -> str:
        if is_traced(self) or self.status.ndim:
            return f"Learner(batch={self.status.shape})"
        name, fit = Status(int(self.status)).name, self.latest
        return f"Learner({name}, steps={fit.steps:,}, objective={fit.objective:.6g})"


def init(
    model: Linear, x: Any, t: Any, optimizer: Any, *, num_rows: Any = None, weights: Any = None
) -> Learner:
    """Place the basis on these rows, and start from zero weights. No step is taken.

    Args:
        model: a `jp.Linear`.
        x: (N,) or (N, D).
        t: (N,) or (N, K). Labels that these rows lack go in the likelihood's `classes`.
        optimizer: any optax optimiser. Its parameters are one array: the intercept, then `coef`.
        num_rows: the total weight of the data set, among which the penalty is shared out.

    >>> import optax
    >>> print(jp.sgd.init(jp.Linear(), [1, 2], [3, 5], optax.sgd(0.1)).fit.coef)
    [0.]
    """
    model, inputs = _read(model, x, t, weights, optimizer)
    if num_rows is None and model.penalty:
        raise ValueError("A penalty needs num_rows, the size of the data set that lam refers to.")
    if num_rows is not None:
        num_rows = to_device(read_table("num_rows", num_rows).values, inputs.data.x.dtype)
        if num_rows.ndim or not (is_traced(num_rows) or 0 < num_rows < np.inf):
            raise ValueError(f"num_rows must be one positive number, not {num_rows}.")
    state = _start(model, inputs.data, num_rows, optimizer=optimizer, schema=Schema.of(inputs))
    return _checked(state, inputs)


def update(state: Learner, x: Any, t: Any, weights: Any = None) -> Learner:
    """One step on the batch x (n, D), t (n,) or (n, K).

    >>> import optax
    >>> state = jp.sgd.init(jp.Linear(intercept=False), [2], [3], optax.sgd(0.1))
    >>> print(jp.sgd.update(state, [2], [3]).fit.coef.round(6))  # eta * error * x
    [0.6]
    """
    if not isinstance(state, Learner):
        raise TypeError(f"state must come from jp.sgd.init or jp.sgd.run, but it is {state!r}.")
    if state.status.ndim:
        raise ValueError("This is a batch of states. Map over it with jax.vmap.")
    inputs = read_part(state.latest.placed_model, state.schema, x, t, weights)
    if not len(inputs.data.x):
        return state
    data = map_leaves(lambda a: to_device(a, state.schema.dtype), inputs.data)
    return _checked(_update(state, data), inputs)


def run(
    model: Linear,
    x: Any,
    t: Any,
    optimizer: Any,
    *,
    batch_size: int,
    epochs: int,
    key: Array | None = None,
    weights: Any = None,
) -> Learner:
    """`init` on all the rows, then `epochs` passes of `update` over them, as one program.

    With a `key` each pass has its own random order, and otherwise the rows keep theirs. The last
    batch of a pass holds the rows that are left.

    >>> import optax
    >>> x = np.linspace(-1, 1, 50)
    >>> state = jp.sgd.run(jp.Linear(), x, 1 + 2 * x, optax.sgd(0.1), batch_size=1, epochs=20)
    >>> print(state.fit.coef.round(4), state.history.shape)
    [2.] (20,)
    """
    model, inputs = _read(model, x, t, weights, optimizer)
    for name, value in ("batch_size", batch_size), ("epochs", epochs):
        if not isinstance(value, int | np.integer) or value < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
    size, schema = min(operator.index(batch_size), len(inputs.data.x)), Schema.of(inputs)
    state = _run(
        model, inputs.data, key, optimizer=optimizer, schema=schema, size=size, epochs=int(epochs)
    )
    return _checked(state, inputs)


def _read(model: Linear, x: Any, t: Any, weights: Any, optimizer: Any) -> tuple[Linear, Inputs]:
    require_linear(model, "jp.sgd")
    require_optimizer(optimizer)
    return read_call(model, x, t, weights)


def _checked(state: Learner, inputs: Inputs) -> Learner:
    status = readable(state.status)
    if status is not None and status.item() in (Status.INVALID_INPUT, Status.ILL_CONDITIONED):
        raise_if_failed(status, state.latest.placed_model, inputs, "Gradient descent")
    return state


@compiled
def _fit(latest: LinearFit) -> LinearFit:
    return latest.nan_if_failed(strict=latest.status != Status.MAX_STEPS.value)


def _set_up(model: Linear, data: Data) -> Setup:
    """Steps depend on the coordinates, so these are the raw ones that users see."""
    return Setup.of(model, data.without_wild_rows(), frame=Frame())


def _standing_for(num_rows: Array, setup: Setup) -> Setup:
    weights = setup.data.frequencies
    scale = jnp.abs(ratio(num_rows, weights.sum()))  # Negative weights must stay invalid.
    return setup._replace(data=setup.data.updated(weights=scale * weights))


def _loss_sizes(model: Linear, f: Float[Array, "N *K"], t: Array) -> Float[Array, " N"]:
    losses = model.likelihood.elementwise("loss", f, t).reshape(len(f), -1)
    return lax.stop_gradient(jnp.sum(jnp.abs(losses), axis=1))


def _mean_loss(setup: Setup, f: Float[Array, "N *K"] | None = None) -> Array:
    """The mean size of the loss at the outputs f, or at zero weights."""
    data, model, weights = setup.data, setup.model, setup.data.frequencies
    f = jnp.zeros((len(data.x), *model.output_shape(data)), data.x.dtype) if f is None else f
    return lax.stop_gradient(ratio(weights @ _loss_sizes(model, f, data.t), jnp.sum(weights)))


def _witness(setup: Setup, u: Float[Array, "P *K"], wanted: Array, otherwise: Row) -> Row:
    """The row with the largest loss, if it is `wanted`: finding it takes a pass over the rows."""
    fixed, u, otherwise = lax.stop_gradient((setup, u, otherwise))

    def worst(u: Array) -> Row:
        sizes = _loss_sizes(fixed.model, fixed.design.times(u), fixed.data.t)
        row = jnp.argmax(jnp.where(fixed.data.frequencies > 0, sizes, -1), keepdims=True)
        return Row(fixed.design.matrix(row), fixed.data.t[row])

    return when(wanted, worst, u, otherwise)


def _assessed(setup: Setup, walk: Walk, baseline: Array) -> LinearFit:
    """The fit at the walk's weights, as these rows judge it."""

    def sums(problem: Problem, f: Array) -> tuple[Array, Array]:
        return problem.weights @ problem.row_loss(f, problem.t), problem.misfit_at(f)

    f = setup.design.times(walk.u)
    if not setup.model.likelihood.quadratic:  # Rows of weight 0 could overflow it.
        f = jnp.where((setup.data.frequencies > 0).reshape(-1, *[1] * (f.ndim - 1)), f, 0)
    loss, misfit = setup.by_target(sums, f)
    u = setup.by_target(lambda problem, u: problem.project(u), _coordinates(setup, walk.u))
    bounded = (_mean_loss(setup, f) <= _BLOWN_UP * baseline) & jnp.isfinite(u).all()
    status = first_status((bounded, Status.CONVERGED), otherwise=Status.DIVERGED)
    fit = setup.finish(Solution(u, status, walk.steps, jnp.full_like(loss, jnp.inf), loss, misfit))
    status = first_status(
        (fit.ok, Status.MAX_STEPS),
        (~bounded & (fit.status != Status.INVALID_INPUT.value), Status.DIVERGED),
        otherwise=fit.status,
    )
    return fit.updated(status=status)


def _coordinates(setup: Setup, u: Array) -> Array:
    return u.ravel() if setup.model.likelihood.outputs else u


def _step(setup: Setup, walk: Walk, num_rows: Array, optimizer: Any) -> Walk:
    model, data = setup.model, setup.data

    def loss(u: Array) -> Array:
        return jnp.sum(setup.by_target(Problem.loss, _coordinates(setup, u)))

    share = jnp.sum(data.frequencies) / num_rows
    moved = walk.step(loss, model.penalty, setup.free, share, optimizer)
    return moved if data.weights is None else select(share != 0, moved, walk)


@compiled
def _start(model: Linear, data: Data, num_rows: Any, *, optimizer: Any, schema: Schema) -> Learner:
    setup, rows = _set_up(model, data), jnp.sum(data.frequencies)
    u = jnp.zeros((setup.design.shape[1], *model.output_shape(data)), data.x.dtype)
    walk, baseline = Walk.start(u, model.penalty, optimizer), _mean_loss(setup)
    num_rows = rows if num_rows is None else jnp.where(num_rows > 0, num_rows, jnp.nan)
    latest = _assessed(_standing_for(num_rows, setup), walk, baseline)
    witness = map_leaves(jnp.zeros_like, Row(setup.design.matrix(slice(1)), data.t[:1]))
    return Learner(walk, latest, num_rows, 0 * rows, baseline, witness, None, optimizer, schema)


@compiled
def _update(state: Learner, data: Data) -> Learner:
    before = state.latest
    setup, rows = _set_up(before.placed_model, data), jnp.sum(data.frequencies)
    walk, seen = _step(setup, state.walk, state.num_rows, state.optimizer), state.seen + rows
    baseline = jnp.maximum(state.baseline, _mean_loss(setup))
    fit = _assessed(_standing_for(state.num_rows, setup), walk, baseline)
    # The estimates follow about the last quarter of the rows, and at most of the data set.
    rate = jnp.minimum(1, 4 * ratio(rows, jnp.minimum(seen, state.num_rows)))
    objective, noise = map_leaves(
        lambda old, new: (1 - rate) * old + rate * new,
        (before.objective, before.noise_variance),
        (fit.objective, fit.noise_variance),
    )
    (shown,) = _loss_sizes(setup.model, state.witness.design @ walk.u, state.witness.t)
    diverged = before.status == Status.DIVERGED.value
    still = diverged & ~(shown <= _BLOWN_UP * baseline)
    status = first_status(
        (~diverged & (before.status != Status.MAX_STEPS.value), before.status),
        (fit.status == Status.INVALID_INPUT.value, fit.status),
        (still | (fit.status == Status.DIVERGED.value), Status.DIVERGED),
        # One batch may well be too narrow for float32, where the whole is not.
        otherwise=Status.MAX_STEPS,
    )
    witness = _witness(setup, walk.u, (status == Status.DIVERGED.value) & ~still, state.witness)
    fit = fit.updated(status=status, objective=objective, noise_variance=noise)
    moved = state.updated(walk=walk, latest=fit, seen=seen, baseline=baseline, witness=witness)
    return select((data.frequencies == 0).all(), state, moved)


@compiled
def _run(
    model: Linear, data: Data, key: Any, *, optimizer: Any, schema: Schema, size: int, epochs: int
) -> Learner:
    state, setup = (
        _start(model, data, None, optimizer=optimizer, schema=schema),
        _set_up(model, data),
    )
    count, (batches, left) = len(data.x), divmod(len(data.x), size)

    def step(walk: Walk, batch: tuple[Array, Data]) -> tuple[Walk, None]:
        part = setup._replace(data=batch[1], design=setup.design.updated(features=batch[0]))
        return _step(part, walk, state.num_rows, optimizer), None

    def epoch(carried: tuple[Walk, LinearFit], key: Any) -> tuple[tuple[Walk, LinearFit], Array]:
        rows = setup.design.features, setup.data
        if key is not None:
            order = jax.random.permutation(key, count)
            rows = map_leaves(lambda a: a[order], rows)
        whole = map_leaves(lambda a: a[: count - left].reshape(batches, size, *a.shape[1:]), rows)
        walk, _ = lax.scan(step, carried[0], whole)
        if left:
            walk, _ = step(walk, map_leaves(lambda a: a[-left:], rows))
        fit = _assessed(setup, walk, state.baseline)
        return (walk, fit), fit.objective

    start = state.walk, map_leaves(jnp.zeros_like, state.latest)
    keys = None if key is None else jax.random.split(key, epochs)
    (walk, fit), history = lax.scan(epoch, start, keys, epochs)
    witness = _witness(setup, walk.u, fit.status == Status.DIVERGED.value, state.witness)
    seen = epochs * state.num_rows
    return state.updated(walk=walk, latest=fit, seen=seen, witness=witness, history=history)
