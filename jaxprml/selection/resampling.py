"""How a fit varies with its data: the bootstrap, and the bias-variance decomposition."""

import functools
import operator
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jaxprml.arrays import compiled, map_in_chunks, unshared
from jaxprml.bases import read_for
from jaxprml.devices import require_mesh, spread_lanes
from jaxprml.inputs import (
    Data,
    raise_unless_finite,
    read_new_rows,
    read_table,
    readable,
    to_device,
    unwrap,
)
from jaxprml.models.base import Model, basis_of, classes_of
from jaxprml.models.fitted import Fit
from jaxprml.models.fitting import quick_then_careful, raise_if_failed, read_call
from jaxprml.pytree import is_traced
from jaxprml.selection.progress import failure_notes, progress
from jaxprml.sizes import require_room
from jaxprml.solvers.problem import Limits
from jaxprml.status import Status


def bootstrap(
    model: Model,
    x: Any,
    t: Any,
    key: Array,
    num: int,
    *,
    weights: Any = None,
    mesh: Mesh | None = None,
) -> Any:
    """A batch of `num` fits, each on as many rows as x has, drawn with replacement.

    A draw is a set of weights, so no row is copied. With `weights`, it takes `sum(weights)` rows.
    Each fit places its basis anew. One warning tells of fits that failed, which hold NaN.
    With a `mesh`, its devices share the fits, and the result is the same.

    >>> x = np.arange(20.0)
    >>> fits = jp.bootstrap(jp.Linear(), x, 2 * x + np.cos(x), jax.random.key(0), 200)
    >>> print(fits.coef.shape, np.round(fits.coef.mean(), 1), np.round(fits.coef.std(), 2))
    (200, 1) 2.0 0.03
    """
    require_mesh(mesh)
    model, inputs = read_call(model, x, t, weights)
    if operator.index(num) < 1:
        raise ValueError(f"num must be at least 1, not {num}.")
    size = int(num) * model.footprint(inputs.data)[1]
    require_room(f"{num:,} fits", size, "Lower num: a few thousand give good intervals.")
    if inputs.weights is not None:
        inputs.raise_if_invalid()
        if (known := readable(inputs.weights.values)) is not None and known.sum() < 2:
            raise ValueError(
                f"weights are frequencies, and these add up to {known.sum():.3g} rows, too few to "
                "resample. Scale them to add up to the number of observations."
            )
    with progress(num, " fits") as report:
        run = functools.partial(_resampled_fits, mesh=mesh)
        fits = quick_then_careful(run, model, inputs.data, jax.random.split(key, num))
        report(num)
    if not is_traced(fits.status) and (status := np.asarray(fits.status)).any():
        if status.all() or Status.INVALID_INPUT in status:
            inputs.raise_if_invalid()
        if status.all():
            raise_if_failed(status.max(), model, inputs, "Every fit of the bootstrap")
        warnings.warn(failure_notes(status, "fits")[0], stacklevel=2)
    return fits.updated(input_names=inputs.x.names)


@compiled
def _resampled_fits(model: Model, data: Data, keys: Array, *, careful: bool, mesh: Any) -> Fit:
    rows, cost = len(data.x), model.footprint(data)[0]

    def fit(model: Model, data: Data, key: Array) -> Fit:
        if data.weights is None:
            counts = (
                jnp.zeros(rows, data.x.dtype).at[jax.random.randint(key, (rows,), 0, rows)].add(1)
            )
        else:
            weights = jax.lax.stop_gradient(data.weights)
            total = jnp.sum(weights)
            counts = jax.random.multinomial(
                key, jnp.round(total), weights / total, dtype=total.dtype
            )
            counts = jnp.where((weights >= 0).all(), counts, jnp.nan)
        resample = data.updated(weights=counts)
        return model.fit_arrays(resample, None, Limits(careful=careful)).nan_if_failed()

    def fits(shared: tuple[Model, Data], keys: Array) -> Fit:
        return map_in_chunks(functools.partial(fit, *shared), keys, cost)

    return spread_lanes(fits, (model, data.without_wild_rows()), keys, mesh)


class BiasVariance(NamedTuple):
    """The expected squared error at the test inputs, split as in PRML 3.41."""

    squared_bias: Float[Array, ""]
    variance: Float[Array, ""]
    noise: Float[Array, ""]

    @property
    def total(self) -> Float[Array, ""]:
        """The expected squared error."""
        return self.squared_bias + self.variance + self.noise


def bias_variance(
    model: Model, xs: Any, ts: Any, x_test: Any, truth: Any, noise: Any = 0.0
) -> BiasVariance:
    """Fit each of L data sets, and compare the predictions with the truth: PRML 3.45 to 3.47.

        squared_bias = mean_x (mean_l y_l(x) - truth(x))²,    variance = mean_x var_l y_l(x)

    Args:
        xs, ts: (L, N) or (L, N, D), and (L, N) or (L, N, K). The parts add up over K targets.
        x_test: (n,) or (n, D).
        truth: E[t | x] at `x_test`, shaped like a prediction.
        noise: the standard deviation of t about the truth. The result holds its square.

    >>> xs, ts = np.zeros((2, 3)), np.array([[1, 1, 1], [3, 3, 3]])
    >>> parts = jp.bias_variance(jp.Linear(jp.bases.Polynomial(0)), xs, ts, [0], [0], noise=0.5)
    >>> print(*np.round(parts, 6), np.round(parts.total, 6))
    4.0 1.0 0.25 5.25
    """
    xs, ts = unwrap("xs", xs), read_table("ts", ts).values
    if np.ndim(xs) not in (2, 3) or ts.ndim not in (2, 3) or xs.shape[:2] != ts.shape[:2]:
        raise ValueError(
            "xs and ts must stack L data sets of N rows, as (L, N) or (L, N, D) and (L, N) or "
            f"(L, N, K), but they have shapes {xs.shape} and {ts.shape}."
        )
    x, t = (a.reshape(-1, *a.shape[2:]) for a in (xs, ts))
    model, inputs = read_call(model, x, t, None)
    if classes_of(model):
        raise TypeError("bias_variance splits a squared error, so it needs a regression model.")
    data, dtype = inputs.data, inputs.data.x.dtype
    x_test = read_for(basis_of(model), "x_test", x_test, None)
    x_test = read_new_rows(x_test, None, data.x.shape[1], dtype)
    truth, noise = read_table("truth", truth), to_device(read_table("noise", noise).values, dtype)
    if truth.values.shape != (expected := (len(x_test), *data.t.shape[1:])):
        raise ValueError(f"truth must have shape {expected}, not {truth.values.shape}.")
    if noise.shape not in ((), expected[1:], expected):
        raise ValueError(f"noise must be a scalar or have shape {expected}, not {noise.shape}.")
    raise_unless_finite(truth)
    run = functools.partial(_decompose, count=len(xs))
    result = quick_then_careful(run, model, data, x_test, to_device(truth.values, dtype), noise)
    raise_if_failed(result.status, model, inputs, "The fit of one data set")
    return result.parts


class _Decomposition(NamedTuple):
    parts: BiasVariance
    status: Array


@compiled
def _decompose(
    model: Model,
    rows: Data,
    x_test: Array,
    truth: Array,
    noise: Array,
    *,
    count: int,
    careful: bool,
) -> _Decomposition:
    def predict(data: Data) -> tuple[Array, Array]:
        fit = model.fit_arrays(data, None, Limits(careful=careful)).nan_if_failed()
        return fit.predict(x_test), fit.status

    stacked = jax.tree.map(lambda a: a.reshape(count, -1, *a.shape[1:]), rows)
    cost = model.footprint(jax.tree.map(lambda a: a[0], stacked))[0]
    y, status = map_in_chunks(
        predict, stacked, unshared(cost + model.footprint(Data(x_test, truth, None))[0])
    )
    terms = (
        (jnp.mean(y, axis=0) - truth) ** 2,
        jnp.var(y, axis=0),
        jnp.broadcast_to(noise**2, truth.shape),
    )
    return _Decomposition(
        BiasVariance(*(jnp.sum(term) / len(truth) for term in terms)), jnp.max(status)
    )
