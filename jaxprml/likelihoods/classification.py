"""Likelihoods for targets that are labels. Here t is the index of a label in `classes`."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon, map_in_chunks, unshared
from jaxprml.distributions import ClassProbabilities, at_class
from jaxprml.labels import as_classes, find_classes
from jaxprml.likelihoods.base import Likelihood, Noise
from jaxprml.pytree import static

# A Korobov lattice: point i has the coordinates i * _GENERATOR**k / _POINTS, modulo 1.
_POINTS, _GENERATOR = 1021, 76


class _OfLabels(Likelihood):
    classes: Any = static(default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "classes", as_classes(self.classes))

    def _absent(self, t: Float[Array, " N"], weights: Float[Array, " N"]) -> Array:
        """Which classes have no weight, while some other has."""
        member = t[:, None] == jnp.arange(len(self.classes), dtype=t.dtype)[None]
        present = jnp.any(member & (weights > 0)[:, None], axis=0)
        return ~present & present.any()


class Bernoulli(_OfLabels):
    """p(classes[1] | f) = sigmoid(f): logistic regression, PRML 4.87 and 4.90.

    `classes` gives the two labels in order. By default they are sorted, or 0 and 1 if traced.

    >>> model = jp.Linear(likelihood=jp.likelihoods.Bernoulli())
    >>> fit = jp.fit(model, [0, 0, 0, 0, 1, 1], ["no", "no", "no", "yes", "no", "yes"])
    >>> print(fit.predict([0]), np.round(fit.predict_proba([0]), 6))
    ['no'] [[0.75 0.25]]
    """

    log_concave = True

    def with_classes(self, t: Any) -> Self:
        classes = find_classes(t, self.classes, binary=True)
        if len(classes) != 2:
            raise ValueError(
                f"Bernoulli takes two classes, but there are {len(classes)}. Use "
                "likelihoods.Categorical()."
            )
        return self.updated(classes=classes)

    def log_prob(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        return jax.nn.log_sigmoid((2 * t - 1) * f)

    def mean(self, f: Float[Array, "..."]) -> Float[Array, "..."]:
        return jax.nn.sigmoid(f)

    def infinite_intercept(self, t: Array, weights: Array) -> Array:
        first, second = self._absent(t, weights)
        return jnp.where(first, jnp.inf, jnp.where(second, -jnp.inf, 0)).astype(t.dtype)

    def predictive(self, f: Array, variance: Array | None, noise: Noise) -> ClassProbabilities:
        odds = f if variance is None else _moderated(f, variance)
        log_proba = jnp.stack([self.log_prob(odds, jnp.full_like(f, t)) for t in (0, 1)], axis=1)
        return ClassProbabilities(log_proba, self.classes, binary=True)


class Categorical(_OfLabels):
    """p(class k | f) = softmax(f)[k], with an output for each of K classes: PRML 4.104 and 4.108.

    `coef` is (M, K). The intercepts, and each row of `coef` without a penalty, sum to zero.
    `classes` gives the labels in order. By default they are sorted; traced labels need it.

    >>> model = jp.Linear(jp.bases.Polynomial(0), jp.likelihoods.Categorical())
    >>> fit = jp.fit(model, np.zeros(4), ["b", "a", "c", "a"])
    >>> print(fit.classes, np.round(fit.predict_proba([0]), 6))
    ['a' 'b' 'c'] [[0.5  0.25 0.25]]
    """

    log_concave = True

    def with_classes(self, t: Any) -> Self:
        return self.updated(classes=find_classes(t, self.classes))

    @property
    def outputs(self) -> tuple[int, ...]:
        return (len(self.classes),)

    def log_prob(self, f: Float[Array, "... K"], t: Float[Array, "..."]) -> Float[Array, "..."]:
        # As the odds of t against the rest, since ln(1 + tiny) would lose a confident row's loss.
        t = jnp.asarray(t, f.dtype)
        own = t[..., None] == jnp.arange(f.shape[-1], dtype=f.dtype)[(None,) * t.ndim]
        # The floor keeps the derivatives finite if the rest are all impossible.
        others = jnp.where(own | (f == -jnp.inf), jnp.finfo(f.dtype).min / 2, f)
        rest = jax.nn.logsumexp(others, axis=-1)
        return jax.nn.log_sigmoid(at_class(f, t) - rest)

    def mean(self, f: Float[Array, "... K"]) -> Float[Array, "... K"]:
        return jax.nn.softmax(f)

    def infinite_intercept(self, t: Array, weights: Array) -> Array:
        return jnp.where(self._absent(t, weights), -jnp.inf, 0).astype(t.dtype)

    def predictive(self, f: Array, variance: Array | None, noise: Noise) -> ClassProbabilities:
        if variance is not None:
            # softmax(f)[k] = 1 / sum_j exp(f[j] - f[k]), with each difference moderated.
            own, absent = jnp.diagonal(variance, axis1=1, axis2=2), f == -jnp.inf
            spread = own[:, :, None] + own[:, None] - 2 * variance
            spread = jnp.where(jnp.isnan(spread), jnp.inf, spread)
            gaps = _moderated(f[:, None] - jnp.where(absent, 0, f)[:, :, None], spread)
            pairwise = jnp.where(absent, -jnp.inf, -jax.nn.logsumexp(gaps, axis=2))
            f = pairwise if f.shape[1] <= 2 else _mean_softmax(f, variance, pairwise)
        return ClassProbabilities(jax.nn.log_softmax(f), self.classes, binary=False)


def _mean_softmax(f: Float[Array, "N K"], variance: Float[Array, "N K K"], rough: Array) -> Array:
    """ln of the mean of softmax(N(f, variance)) over a lattice.

    The `rough` logits count as one more point, which sees the tails that the lattice cannot.
    """
    count = f.shape[1]
    powers = [pow(_GENERATOR, k, _POINTS) for k in range(count - 1)]
    normal = ndtri(jnp.arange(1, _POINTS, dtype=f.dtype) / _POINTS)
    points = (normal / jnp.std(normal))[np.outer(powers, np.arange(1, _POINTS)) % _POINTS - 1]

    def mean(row: tuple[Array, ...]) -> Array:
        # Absent classes go last, so that the others get the points that they would without them.
        order = jnp.argsort(row[0] == -jnp.inf)
        f, variance, rough = row[0][order], row[1][order][:, order], row[2][order]
        present = f > -jnp.inf
        variance = jnp.where(present[:, None] & present[None], variance, 0)
        bounded = jnp.isfinite(variance).all()
        variance = jnp.where(bounded, variance, 0)
        # Only the gaps to one output matter. Rounding must not make their variance negative.
        gaps = variance[1:, 1:] - variance[:1, 1:] - variance[1:, :1] + variance[0, 0]
        rounding = 4 * epsilon(f) * (jnp.trace(variance) + epsilon(f) ** 2)
        root = jnp.linalg.cholesky(gaps + rounding * jnp.eye(count - 1, dtype=f.dtype))
        draws = f[:, None] + jnp.pad(root, ((1, 0), (0, 0))) @ points
        total = jnp.sum(jax.nn.softmax(draws, axis=0), axis=1) + jnp.exp(rough)
        usable = bounded & present[2]
        usable &= total > jnp.finfo(f.dtype).tiny ** 0.4  # Or its slopes overflow.
        log_mean = jnp.where(usable, jnp.log(jnp.where(usable, total, 1) / _POINTS), rough)
        return log_mean[jnp.argsort(order)]

    rows = f, variance, jax.nn.log_softmax(rough)
    return map_in_chunks(mean, rows, unshared(4 * count * _POINTS * f.dtype.itemsize))


def _moderated(odds: Array, variance: Array) -> Array:
    """The log-odds whose sigmoid is about the mean of sigmoid(N(odds, variance)), PRML 4.153."""
    certain = jnp.isinf(odds)
    return jnp.where(
        certain, odds, jnp.where(certain, 0, odds) / jnp.sqrt(1 + math.pi * variance / 8)
    )
