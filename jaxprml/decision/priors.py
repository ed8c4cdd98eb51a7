"""Posteriors under other priors, and from several models at once (PRML 1.5.4)."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import compiled
from jaxprml.inputs import float_dtype
from jaxprml.pairing import refuse_keyed, require_same_labels
from jaxprml.probabilities import (
    as_floats,
    first_place,
    is_distribution,
    read_probabilities,
    read_values,
)
from jaxprml.pytree import NON_NEGATIVE, is_traced
from jaxprml.status import nan_unless


def adjust_priors(proba: Any, old: Any, new: Any) -> Float[Array, "*N K"]:
    """The posterior where classes occur as in `new`, from a model trained where they were `old`.

    It is proportional to `proba * new / old`. `proba` has shape (..., K), and the priors are (K,)
    probabilities or counts. A class that `old` lacks must be absent from `new` too.

    >>> print(jp.decision.adjust_priors([0.2, 0.8], old=[500, 500], new=[0.99, 0.01]).round(3))
    [0.961 0.039]
    """
    proba = read_probabilities("proba", proba)
    old, new = _read_prior("old", old, proba), _read_prior("new", new, proba)
    if not is_traced((old, new)):
        unseen = first_place((np.asarray(old) == 0) & (np.asarray(new) > 0))
        if unseen is not None:
            raise ValueError(
                f"old gives class {unseen[0]} a prior of 0, so proba holds no evidence about it. "
                "Give it a prior of 0 in new too, or train with rows of that class."
            )
    proba, old, new = as_floats(float_dtype(proba), proba=proba, old=old, new=new)
    posterior, possible = _update(new, [proba], old)
    _refuse_impossible(possible, "proba and new", "Give those classes a prior above 0.")
    return posterior


def combine(probas: Any, prior: Any) -> Float[Array, "*N K"]:
    """The posterior from M models whose inputs are independent given the class (PRML 1.85).

    It is proportional to Π_m probas[m] / prior**(M - 1). `probas` is a list of M arrays of shape
    (..., K), or one array that stacks them. `prior` is the (K,) probabilities or counts of the
    classes that the models share.

    >>> print(jp.decision.combine([[0.25, 0.75], [0.25, 0.75]], prior=[0.5, 0.5]))
    [0.1 0.9]
    """
    if not isinstance(probas, list | tuple) and (np.ndim(probas) < 2 or hasattr(probas, "columns")):
        raise ValueError("probas must list the probabilities of each model, as in [first, second].")
    named = {f"probas[{m}]": proba for m, proba in enumerate(probas)}
    require_same_labels(named)
    parts = [read_probabilities(name, proba) for name, proba in named.items()]
    if len(shapes := {part.shape for part in parts}) != 1:
        raise ValueError(
            f"probas must hold one or more arrays of one shape (..., K), not of {sorted(shapes)}."
        )
    dtype, prior = float_dtype(*parts), _read_prior("prior", prior, parts[0])
    (prior,) = as_floats(dtype, prior=prior)
    posterior, possible = _update(prior, [as_floats(dtype, probas=p)[0] for p in parts], prior)
    _refuse_impossible(possible, "probas and prior", "Keep the models' probabilities above 0.")
    return posterior


def _read_prior(argument: str, value: Any, proba: Any) -> Any:
    refuse_keyed(argument, value)
    prior = read_values(argument, value, NON_NEGATIVE)
    if prior.shape != proba.shape[-1:]:
        raise ValueError(
            f"{argument} must have shape {proba.shape[-1:]}, one prior per class, but it has "
            f"shape {prior.shape}."
        )
    if not is_traced(prior) and not np.any(np.asarray(prior)):
        raise ValueError(f"{argument} is all 0. Give the probability or the count of each class.")
    return prior


def _refuse_impossible(possible: Array, subject: str, remedy: str) -> None:
    if not is_traced(possible) and (row := first_place(~np.asarray(possible))) is not None:
        where = f" in row {', '.join(map(str, row))}" if row else ""
        raise ValueError(f"Between them, {subject} give every class probability 0{where}. {remedy}")


@compiled
def _update(prior: Array, probas: list[Array], old: Array) -> tuple[Array, Array]:
    """Bayes' theorem with the likelihoods `proba / old`, and whether it left any class possible."""
    shape = probas[0].shape
    factors = jnp.stack([jnp.broadcast_to(prior, shape), *probas])
    zero = factors == 0
    # Logarithms keep a long product from underflowing. Zeros stay factors, for their derivatives.
    log = jnp.sum(jnp.log(jnp.where(zero, 1, factors)), axis=0)
    log -= jnp.broadcast_to(len(probas) * jnp.log(jnp.where(old == 0, 1, old)), shape)
    possible = ~jnp.any(zero, axis=0)
    top = jnp.max(lax.stop_gradient(log), axis=-1, where=possible, initial=-jnp.inf, keepdims=True)
    ceiling = math.log(jnp.finfo(log.dtype).max) / 2
    joint = jnp.exp(jnp.minimum(log - top, ceiling)) * jnp.prod(jnp.where(zero, factors, 1), axis=0)

    valid = jnp.all(is_distribution(factors[1:]), axis=0)
    known = NON_NEGATIVE.contains(prior) & NON_NEGATIVE.contains(old) & ((old > 0) | (prior == 0))
    posterior = joint / jnp.sum(joint, axis=-1, keepdims=True)
    return nan_unless(valid & jnp.all(known), posterior), jnp.any(possible, axis=-1)
