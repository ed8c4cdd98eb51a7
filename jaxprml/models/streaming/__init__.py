"""The exact Gaussian fit from one pass over the rows, in memory that does not grow with them.

>>> x = np.arange(12.0)
>>> state = jp.streaming.init(jp.Linear(), x[:5], 1 + 2 * x[:5])
>>> state = jp.streaming.update(state, x[5:], 1 + 2 * x[5:])
>>> print(np.round(jp.streaming.fit(state).predict([20]), 6))
[41.]
"""

import warnings
from typing import Any

import numpy as np

from jaxprml.arrays import map_leaves, under_jit
from jaxprml.inputs import Inputs, Table, readable, to_device
from jaxprml.likelihoods import Gaussian
from jaxprml.models.belief import Posterior
from jaxprml.models.evidence import require_gaussian_prior
from jaxprml.models.fitting import (
    fit_data,
    in_dtype,
    quick_then_careful,
    raise_if_failed,
    read_call,
)
from jaxprml.models.linear import Linear, require_linear
from jaxprml.models.linear_fit import LinearFit
from jaxprml.models.posterior import infer
from jaxprml.models.reading import Schema, basis_as_in, read_part
from jaxprml.models.streaming import state as _state
from jaxprml.models.streaming.extremes import require_resolved_stream, with_chunk
from jaxprml.models.streaming.forgetting import Forgetting
from jaxprml.models.streaming.state import Stream
from jaxprml.pytree import agrees, is_traced
from jaxprml.solvers.problem import read_limits
from jaxprml.solvers.spread import MAX_DENSE
from jaxprml.status import Status

__all__ = ["Stream", "fit", "init", "merge", "posterior", "update"]


def init(model: Linear, x: Any, t: Any, weights: Any = None, *, forgetting: Any = None) -> Stream:
    """Start a stream with its first rows, which also place the basis for good.

    Args:
        model: a `jp.Linear` with a `Gaussian` likelihood.
        x: (N,) or (N, D).
        t: (N,), or (N, K) for K targets.
        weights: (N,) frequencies.
        forgetting: in (0, 1]. A row that n more have followed counts `forgetting**n` times.

    >>> state = jp.streaming.init(jp.Linear(), [0, 1, 2], [1, 3, 5], forgetting=0.5)
    >>> print(state.count.round(6))
    1.75
    """
    _require_gaussian(model)
    model, inputs = read_call(model, x, t, weights)
    inputs.raise_if_invalid()
    if (columns := model.count_columns(inputs.data)) > MAX_DENSE:
        raise ValueError(
            f"A stream of {columns:,} basis functions would hold matrices of that number squared, "
            f"and the limit is {MAX_DENSE:,}. Use fewer, or jp.sgd."
        )
    schema = Schema.of(inputs)
    memory = in_dtype(None if forgetting is None else Forgetting(forgetting), schema.dtype)
    if memory and np.ndim(memory.factor):
        raise ValueError("forgetting must be one number. To try several, use jax.vmap.")
    return _with_rows(_state.empty_stream(model, memory, inputs.data, schema=schema), inputs)


def update(state: Stream, x: Any, t: Any, weights: Any = None) -> Stream:
    """`state` with another chunk of rows, of any length. Frames are matched by name.

    A chunk with a bad value raises. Under `jit` it is left out, and counted in `state.rejected`.
    The state that was passed in never changes.

    >>> state = jp.streaming.init(jp.Linear(), [0, 1], [1, 3])
    >>> print(jp.streaming.update(state, [2, 3], [5, 7], weights=[1, 4]).count)
    7.0
    """
    _require_stream(state)
    return _with_rows(state, read_part(state.placed_model, state.schema, x, t, weights))


def merge(a: Stream, b: Stream) -> Stream:
    """The stream of the rows of both. With forgetting, those of `b` are the later ones.

    They must share a placed basis, so start the second with `init(a.placed_model, ...)`.

    >>> a = jp.streaming.init(jp.Linear(), [0], [1])
    >>> b = jp.streaming.init(a.placed_model, [1], [3])
    >>> print(np.round(jp.streaming.fit(jp.streaming.merge(a, b)).coef, 6))
    [2.]
    """
    _require_stream(a)
    _require_stream(b)
    for field, ours, theirs in zip(Schema._fields, a.schema, b.schema, strict=True):
        if ours != theirs:
            raise ValueError(f"The streams differ in {field}: {ours} and {theirs}.")
    alike = agrees((a.placed_model.basis, a.forgetting), (b.placed_model.basis, b.forgetting), 0)
    if alike is False:
        raise ValueError(
            "The streams differ in their placed basis or in forgetting. Place the basis once, and "
            "start every other stream with init(first.placed_model, ...)."
        )
    return _state.merged(a, b, alike)


def fit(
    state: Stream,
    model: Linear | None = None,
    *,
    tol: Any = None,
    max_steps: Any = None,
    strict: bool = True,
) -> LinearFit:
    """What `jp.fit` would give on all the rows, with the stream's placed basis.

    `model` may differ from the stream's in its penalty, its `beta` and its kind of intercept.

    >>> state = jp.streaming.init(jp.Linear(), [-1, 1], [-1, 1])
    >>> print(np.round(jp.streaming.fit(state, jp.Linear(penalty=jp.penalties.Lasso(2))).coef, 6))
    [0.5]
    """
    model, inputs = _condensed(state, model)
    result = fit_data(model, inputs.data, None, read_limits(tol, max_steps), strict)
    raise_if_failed(result.status, model, inputs, "The fit", strict)
    return result.updated(input_names=state.schema.input_names)  # type: ignore[return-value]


def posterior(state: Stream, model: Linear | None = None) -> Posterior:
    """What `jp.posterior` would give on all the rows. `model` is as in `fit`.

    >>> model = jp.Linear(None, jp.likelihoods.Gaussian(1.0), jp.penalties.Ridge(1.0), False)
    >>> state = jp.streaming.update(jp.streaming.init(model, [1], [1]), [1], [1])
    >>> print(jp.streaming.posterior(state).log_evidence.round(4))
    -2.7205
    """
    model, inputs = _condensed(state, model)
    require_gaussian_prior(model.penalty)
    result, schema = quick_then_careful(infer, model, inputs.data, None), state.schema
    raise_if_failed(result.status, model, inputs, "The posterior")
    return result.updated(input_names=schema.input_names, target_names=schema.target_names)


def _with_rows(state: Stream, inputs: Inputs) -> Stream:
    data, model, dtype, new = inputs.data, state.placed_model, state.schema.dtype, state
    if not (is_traced((state, data)) or under_jit()):
        width = max(data.x.shape[1], sum(state.recent.rows.t.shape))
        for block in _state.blocks_of(data, dtype, width):
            new = _state.with_block(new, block)
    elif len(data.x):
        new = _state.with_traced_chunk(state, map_leaves(lambda a: to_device(a, dtype), data))
    before, after = readable(state.rejected), readable(new.rejected)
    if after is not None and after != before:
        raise_if_failed(Status.INVALID_INPUT, model, inputs, "The update")
    if new.extremes is None or is_traced(data):
        return new
    return new.updated(extremes=with_chunk(new.extremes, inputs))


def _condensed(state: Stream, model: Linear | None) -> tuple[Linear, Inputs]:
    _require_stream(state)
    own, alike = state.placed_model, True
    if model is not None:
        _require_gaussian(model)
        alike = agrees(basis_as_in(model, own, state.schema), own.basis)
        own = in_dtype(model, state.schema.dtype).updated(basis=own.basis)
        if alike is False:
            raise ValueError(
                "The model's basis differs from the one that the rows were streamed through. Only "
                "the penalty, beta and the intercept can change after the pass."
            )
    require_resolved_stream(state.extremes, own.basis, state.schema)
    if rejected := readable(state.rejected):
        message = f"{rejected} chunk(s) held invalid values, and are not part of this fit."
        warnings.warn(message, stacklevel=3)
    data = _state.condensed(state, own, alike)
    nothing = Table("x", np.zeros((0, 0)))  # No row is left to name as the cause of a failure.
    return own, Inputs(data, nothing, nothing, None)


def _require_gaussian(model: Any) -> None:
    require_linear(model, "A stream")
    if type(model.likelihood).log_prob is not Gaussian.log_prob:  # A subclass may have its own.
        raise TypeError(
            "Only a Gaussian likelihood has an exact fit in one pass, and this model's is "
            f"{type(model.likelihood).__name__}. Use jp.sgd, or jp.posterior with prior=."
        )


def _require_stream(state: Any) -> None:
    if not isinstance(state, Stream):
        raise TypeError(f"state must come from jp.streaming.init, but it is {state!r}.")
    if state.rejected.ndim:
        raise ValueError("This is a batch of streams. Map over it with jax.vmap.")
