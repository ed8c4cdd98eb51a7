"""The fit of a `GaussianClassifier`."""

import functools
import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxprml.arrays import compiled, epsilon, map_in_turn, take
from jaxprml.bases import chain_features
from jaxprml.models.classifier import ClassifierFit, log_of
from jaxprml.pytree import is_traced
from jaxprml.sizes import require_room
from jaxprml.status import Status

_MOST_CLASSES_NAMED = 5


def is_rounding(deviation: Array, level: Array) -> Bool[Array, "..."]:
    """Whether numbers of size `level` could differ by `deviation` through rounding alone."""
    return jnp.abs(deviation) <= 2 * epsilon(deviation) * jnp.abs(level)


class Diagnosis(NamedTuple):
    """Why each of G covariances failed. It holds no floats, which a failure turns into NaN."""

    singular: Bool[Array, "*batch G"]
    #: The features whose variance is 0.
    flat: Bool[Array, "*batch G M"]
    #: How many rows of each class have weight.
    rows: Int[Array, "*batch K"]


class GaussianClassifierFit(ClassifierFit):
    """A prior and a Gaussian over the M features `basis(x)` for each of K classes.

    `covariances` includes the shrinkage. It is (M, M) if shared, (K, M, M) if full, and (K, M)
    if diagonal. `varies` is false for a feature that is ignored, being the same in all rows or a
    redundant indicator. `objective` is `-sum(weights * ln p(x, t))`.

    >>> fit = jp.fit(jp.GaussianClassifier("diagonal"), [0, 2, 3, 7], [0, 0, 1, 1])
    >>> print(fit.priors, fit.means.T, fit.covariances.T)
    [0.5 0.5] [[1. 5.]] [[1. 4.]]
    """

    priors: Float[Array, "*batch K"]
    means: Float[Array, "*batch K M"]
    covariances: Float[Array, "..."]
    varies: Bool[Array, "*batch M"]
    #: For each of the 1 or K covariances Σ: W with WᵀW = Σ⁻¹ (or its diagonal), and ln √|2πΣ|.
    whiteners: Float[Array, "..."]
    log_scales: Float[Array, "*batch G"]
    diagnosis: Diagnosis

    def log_density(self, x: Any) -> Float[Array, "*batch N"]:
        """ln p(x) = ln Σ_k priors[k] N(basis(x) | means[k], Σ_k), which is low for an outlier.

        With a basis it is the density of the features. It is -inf where x departs from a feature
        that was the same in all training rows.

        >>> fit = jp.fit(jp.GaussianClassifier(), [0, 2, 4, 6], [0, 0, 1, 1])
        >>> print(np.round(fit.log_density([1, 20]), 2))
        [  -1.61 -114.11]
        """
        return self._apply(_log_density, x)  # type: ignore[no-any-return]

    def sample(self, key: Array, n: int) -> tuple[Float[Array, "*batch n M"], Any]:
        """n draws from p(x, t): their (n, M) features, and their labels.

        Without a basis the features are x itself. Every fit of a batch uses the same `key`.

        >>> fit = jp.fit(jp.GaussianClassifier(), [0, 2, 100, 102], ["a", "a", "b", "b"])
        >>> x, t = fit.sample(jax.random.key(0), 50)
        >>> print(x.shape, np.all((x[:, 0] > 50) == (t == "b")))
        (50, 1) True
        """
        if not isinstance(n, numbers.Integral) or n < 0:
            raise ValueError(f"n must be a concrete whole number of at least 0, not {n!r}.")
        size = int(n) * self.means.nbytes // len(self._classes)
        require_room(f"{n:,} draws", size, "Draw fewer at a time.")
        features, index = _sample(self.updated(input_names=None), key, n=int(n))
        return features, self._classes.labels_at(index)

    def log_proba(self, x: Float[Array, "N D"]) -> Float[Array, "N K"]:
        features = chain_features(self.placed_model.basis, x)
        shared = self.placed_model.covariance == "shared"
        scores = self._linear_scores(features)[0] if shared else self._log_joint(features)
        return jax.nn.log_softmax(scores, axis=0).T

    def _log_joint(self, features: Float[Array, "N M"]) -> Float[Array, "K N"]:
        """ln p(class, features). Rows come last, because sums along a short last axis are slow."""
        if self.placed_model.covariance == "shared":
            scores, common = self._linear_scores(features)
            return scores + common[None]

        def distances(gaussian: tuple[Array, Array]) -> Array:
            mean, whitener = gaussian
            return jnp.sum(_times(features - mean[None], whitener.T) ** 2, axis=1)

        # One class at a time, so that nothing of size N K M is held.
        squares: Array = map_in_turn(jax.checkpoint(distances), (self.means, self.whiteners))
        return (log_of(self.priors) - self.log_scales)[:, None] - squares / 2

    def _linear_scores(self, features: Float[Array, "N M"]) -> tuple[Array, Array]:
        """ln p(class, features) as PRML 4.68's (K, N) linear terms, and the (N,) rest.

        Each row is measured from the mean of its likeliest class. From a single origin, the terms
        of classes that lie far from it would cancel.
        """
        whitener, log_priors = self.whiteners[0], log_of(self.priors)[:, None]
        origin = jax.lax.stop_gradient(self.priors @ self.means)[None]
        centers = (self.means - origin) @ whitener.T
        slopes = centers @ whitener
        intercepts = log_priors - jnp.sum(centers**2, axis=1, keepdims=True) / 2
        own = jnp.argmax(((features - origin) @ slopes.T).T + intercepts, axis=0)
        offsets = features - take(self.means, own)
        apart = jnp.sum((centers[None] - centers[:, None]) ** 2, axis=2)
        linear = (offsets @ slopes.T).T
        linear -= jnp.take_along_axis(linear, own[None], axis=0)
        common = -self.log_scales[0] - jnp.sum((offsets @ whitener.T) ** 2, axis=1) / 2
        return linear - take(apart, own).T / 2 + log_priors, common

    def explain(self) -> str | None:
        if self.status.ndim or is_traced((self.status, self.diagnosis)) or self.ok:
            return None
        model, (singular, flat, rows) = self.placed_model, jax.device_get(self.diagnosis)
        if self.status == Status.INVALID_INPUT.value:
            if (
                is_traced(model.priors)
                or not rows.any()
                or np.asarray(model.priors)[rows > 0].any()
            ):
                return None
            return "priors are 0 for every class that has rows. Give one of those a positive prior."
        if not singular.any():
            return None
        first, *others = np.flatnonzero(singular).tolist()
        shared, columns = model.covariance == "shared", int(np.sum(self.varies))
        count, means = (rows.sum(), np.count_nonzero(rows)) if shared else (rows[first], 1)
        needed = means + (1 if model.covariance == "diagonal" else columns)
        if count < needed:
            cause = f"it needs at least {needed} rows with weight, and has {count}"
        elif flat[first].any():
            name = self.feature_names[flat[first].argmax()]
            cause = f"the feature {name!r} is constant within {'each' if shared else 'that'} class"
        else:
            cause = "some features are, or nearly are, linear combinations of the others"
        labels = self._classes
        subject = "shared covariance" if shared else f"covariance of class {labels[first]!r}"
        named = ", ".join(repr(labels[k]) for k in others[:_MOST_CLASSES_NAMED])
        more = " and more" if len(others) > _MOST_CLASSES_NAMED else ""
        also = f" It is singular for {named}{more} too." if others else ""
        pool = "" if shared else ", use covariance='shared'"
        return (
            f"the {subject} is singular: {cause}.{also} Raise shrinkage (try 0.1){pool}, or use "
            "fewer features."
        )

    @property
    def _width(self) -> int:
        return 2 * sum(self.means.shape[-2:])

    def _details(self) -> str:
        model = self.placed_model
        features = f", {shape[-1]} features" if (shape := getattr(self.means, "shape", ())) else ""
        return f"{model.covariance!r}, {len(self._classes)} classes{features}"


def _times(rows: Float[Array, "N M"], matrix: Float[Array, "M *M"]) -> Float[Array, "N M"]:
    """A product with a matrix that may be given by its diagonal."""
    return rows * matrix[None] if matrix.ndim == 1 else rows @ matrix


def _log_density(fit: GaussianClassifierFit, x: Array) -> Array:
    features = chain_features(fit.placed_model.basis, x)
    constants = fit.means[jnp.argmax(fit.priors)][None]
    variances = fit.covariances
    if fit.placed_model.covariance != "diagonal":
        variances = jnp.diagonal(variances, axis1=-2, axis2=-1)
    deviations = jnp.sqrt(jnp.max(jnp.atleast_2d(variances), axis=0, keepdims=True))
    fixed = ~fit.varies[None] & is_rounding(deviations, 4 * constants)  # And not just redundant.
    departs = fixed & ~is_rounding(features - constants, 4 * constants)
    density = jax.nn.logsumexp(fit._log_joint(features), axis=0)
    return density + jnp.where(departs.any(axis=1), -jnp.inf, 0)


@compiled
def _sample(fit: GaussianClassifierFit, key: Array, *, n: int) -> tuple[Array, Array]:
    if fit.status.ndim:
        return jax.vmap(functools.partial(_sample, n=n), (0, None))(fit, key)
    class_key, noise_key = jax.random.split(key)
    index = jax.random.choice(class_key, len(fit.priors), (n,), p=fit.priors)
    noise = jax.random.normal(noise_key, (fit.means.shape[1], n), fit.means.dtype).T

    def colour(covariance: Array, whitener: Array) -> Array:
        return _times(_times(noise, whitener), covariance)  # Σ Wᵀ is Cholesky's factor of Σ.

    def fill(draws: Array, k: Array) -> tuple[Array, None]:
        own = colour(fit.covariances[k], fit.whiteners[k])
        return jnp.where(index[:, None] == k, own, draws), None

    if fit.placed_model.covariance == "shared":
        draws = colour(fit.covariances, fit.whiteners[0])
    else:
        draws = jax.lax.scan(fill, noise, jnp.arange(len(fit.priors), dtype=index.dtype))[0]
    return fit.means[index] + draws, jnp.where(jnp.isnan(fit.priors).any(), -1, index)
