"""A linear model as plain log-densities, for optimisers and samplers outside this library."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.arrays import compiled
from jaxprml.bases import chain_features, place_chain
from jaxprml.inputs import Data, raise_unless_finite, read_table, to_device
from jaxprml.models.fitting import in_dtype, read_call
from jaxprml.models.linear import Linear
from jaxprml.pytree import in_domain
from jaxprml.status import nan_unless


def log_likelihood(
    model: Linear, coef: Any, intercept: Any, x: Any, t: Any, *, weights: Any = None
) -> Float[Array, ""]:
    """sum_n weights[n] ln p(t[n] | basis(x[n]) @ coef + intercept), PRML 1.62.

    `coef` is (M,) or (M, K), and `intercept` a scalar or (K,). An unplaced basis is placed from
    x, so with minibatches pass a fit's `placed_model`.

    >>> model = jp.Linear(likelihood=jp.likelihoods.Gaussian(beta=1.0))
    >>> print(np.round(jp.log_likelihood(model, [2.0], 1.0, [0, 1], [1, 3]), 4))
    -1.8379
    """
    model, inputs = read_call(model, x, t, weights)
    _require_known_noise(model)
    inputs.raise_if_invalid()
    model.check_targets(inputs)
    parameters = read_parameters(coef, intercept, inputs.data.x.dtype)
    return _log_likelihood(model, *parameters, inputs.data)


def log_prior(model: Linear, coef: Any, intercept: Any = 0.0) -> Float[Array, ""]:
    """ln p(coef) = -penalty(coef) - ln(its integral), PRML 3.56.

    Whatever has no penalty, such as a free intercept, has a flat prior of density 1.

    >>> model = jp.Linear(likelihood=jp.likelihoods.Gaussian(1.0), penalty=jp.penalties.Ridge(1.0))
    >>> print(np.round(jp.log_prior(model, [0.0], 5.0), 4))
    -0.9189
    """
    _require_known_noise(model)
    coef = read_table("coef", coef).values
    dtype = jnp.float32 if coef.dtype == jnp.float32 else jnp.result_type(float)
    return _log_prior(in_dtype(model, dtype), *read_parameters(coef, intercept, dtype))


def log_posterior(
    model: Linear, coef: Any, intercept: Any, x: Any, t: Any, *, weights: Any = None
) -> Float[Array, ""]:
    """`log_likelihood + log_prior`: ln p(coef | t) up to the log evidence, PRML 1.66.

    >>> model = jp.Linear(likelihood=jp.likelihoods.Gaussian(1.0), penalty=jp.penalties.Ridge(1.0))
    >>> print(np.round(jp.log_posterior(model, [2.0], 1.0, [0, 1], [1, 3]), 4))
    -4.7568
    """
    likelihood = log_likelihood(model, coef, intercept, x, t, weights=weights)
    return likelihood + log_prior(model, coef, intercept).astype(likelihood.dtype)


def _require_known_noise(model: Linear) -> None:
    if model.likelihood.has_unknown_noise:
        raise ValueError(
            "A log-density needs a known noise precision, but beta is None. Give the likelihood "
            "one, such as a fit's noise_precision."
        )


def read_parameters(coef: Any, intercept: Any, dtype: Any) -> tuple[Array, Array]:
    """A user's `coef` and `intercept`, checked, as arrays."""
    tables = (
        read_table("coef", coef),
        read_table("intercept", 0 if intercept is None else intercept),
    )
    raise_unless_finite(tables[0]._replace(values=tables[0].values.reshape(-1)))
    coef, intercept = (to_device(table.values, dtype) for table in tables)
    if coef.ndim not in (1, 2) or intercept.shape not in ((), coef.shape[1:]):
        raise ValueError(
            "coef must have shape (M,) or (M, K), and intercept () or (K,), but they have "
            f"shapes {coef.shape} and {intercept.shape}."
        )
    return coef, intercept


@compiled
def _log_likelihood(model: Linear, coef: Array, intercept: Array, data: Data) -> Array:
    data = data.without_wild_rows()
    weights = data.frequencies
    features = chain_features(place_chain(model.basis, data.x, weights), data.x)
    if coef.shape != (expected := (features.shape[1], *model.output_shape(data))):
        raise ValueError(f"coef must have shape {expected} for this x and t, not {coef.shape}.")
    f = features @ coef
    if model.intercept:
        f += jnp.broadcast_to(intercept, f.shape)
        f = jnp.where(jnp.isinf(f), jax.lax.stop_gradient(f), f)  # Nothing can move these.
    allowed = model.likelihood.targets.contains(data.t).reshape(len(f), -1).all(axis=1)

    def by_row(f: Array) -> Array:
        return model.likelihood.elementwise("log_prob", f, data.t).reshape(len(f), -1).sum(axis=1)

    if data.weights is None:
        terms = by_row(f)
    else:  # 0 * -inf is NaN. Other rows of weight 0 stay, for the derivative in their weight.
        dropped = (weights == 0) & ~(allowed & jnp.isfinite(by_row(jax.lax.stop_gradient(f))))
        f = jnp.where(jnp.expand_dims(dropped, range(1, f.ndim)), 0, f)
        terms, allowed = jnp.where(dropped, 0, by_row(f)), allowed | dropped
    return nan_unless(data.is_valid() & allowed.all() & in_domain(model), weights @ terms)


@compiled
def _log_prior(model: Linear, coef: Array, intercept: Array) -> Array:
    if model.penalty is None:
        return jnp.zeros((), coef.dtype)
    if model.intercept == "penalized":
        coef = jnp.concatenate([jnp.broadcast_to(intercept, (1, *coef.shape[1:])), coef])
    coef = coef.reshape(len(coef), -1)
    penalty, axes = model.penalty.by_target(coef.shape)
    each = jax.vmap(lambda p, w: -p.value(w) - p.log_normaliser(w), (axes, 1))(penalty, coef)
    return nan_unless(in_domain(model), jnp.sum(each))
