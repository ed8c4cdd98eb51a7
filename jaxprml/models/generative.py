"""Classifying by a Gaussian density for each class, PRML 4.2."""

import math
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxprml.arrays import epsilon, ratio
from jaxprml.bases import (
    BasisLike,
    as_chain,
    chain_levels,
    count_features,
    place_chain,
    training_features,
)
from jaxprml.bases.placing import extent
from jaxprml.inputs import Data
from jaxprml.models.base import Classifier
from jaxprml.models.class_moments import ClassMoments
from jaxprml.models.generative_fit import Diagnosis, GaussianClassifierFit, is_rounding
from jaxprml.pairing import refuse_keyed
from jaxprml.pytree import NON_NEGATIVE, UNIT_INTERVAL, in_domain, is_traced, parameter, static
from jaxprml.sizes import require_room
from jaxprml.solvers.problem import Limits
from jaxprml.status import Status, first_status

# How many arrays of the covariances' size a fit holds at once.
_COPIES = 6


class GaussianClassifier(Classifier):
    """p(x, class k) = priors[k] N(basis(x) | means[k], Σ_k), fitted by maximum likelihood.

    Args:
        covariance: `"shared"` by all classes (linear discriminant analysis), `"full"` for each
            (quadratic discriminant analysis), or `"diagonal"` for each (naive Bayes).
        shrinkage: s from 0 to 1, in Σ_k = (1 - s) S_k + s diag(S), where S_k is the estimate and
            S the pooled within-class covariance. No choice of units changes its effect.
        priors: (K,) in the order of `classes`, divided by their sum. `None` places them at the
            classes' shares of the weight.
        basis: from `jp.bases`, or a tuple of them applied left to right. `None` is x itself.
        classes: the labels, in order. `None` takes the sorted labels of t.

    A class without weight gets probability 0. A feature that is the same in all rows is ignored,
    and without shrinkage so is an indicator of `OneHot` that the others determine.

    >>> fit = jp.fit(jp.GaussianClassifier(), [0, 2, 4, 6], ["low", "low", "high", "high"])
    >>> print(fit.predict([1, 5]), fit.predict_proba([3]))
    ['low' 'high'] [[0.5 0.5]]
    """

    covariance: Literal["shared", "full", "diagonal"] = static(default="shared")
    shrinkage: Float[ArrayLike, ""] = parameter(UNIT_INTERVAL, default=0.0)
    priors: Float[ArrayLike, " K"] | None = parameter(NON_NEGATIVE, default=None)
    basis: BasisLike = None
    classes: Any = static(default=None)

    def __post_init__(self) -> None:
        refuse_keyed("priors", self.priors)
        object.__setattr__(self, "basis", as_chain(self.basis))
        super().__post_init__()
        if self.covariance not in ("shared", "full", "diagonal"):
            raise ValueError(
                f"covariance must be 'shared', 'full' or 'diagonal', not {self.covariance!r}."
            )
        if np.ndim(self.shrinkage):
            raise ValueError(
                f"shrinkage must be one number, but it has shape {np.shape(self.shrinkage)}. "
                "Use jp.sweep to try several."
            )
        if not (self.priors is None or is_traced(self.priors) or np.any(self.priors)):
            raise ValueError("priors are all 0. At least one must be positive.")

    def placed(self, data: Data) -> Self:
        counts = jnp.bincount(data.t.astype(jnp.int32), data.frequencies, length=len(self.classes))
        basis = place_chain(self.basis, data.x, data.frequencies)
        return self.updated(basis=basis, priors=self._priors(counts))

    def fit_arrays(self, data: Data, init: Any, limits: Limits) -> GaussianClassifierFit:
        self._count_entries(data)
        weights, classes = data.frequencies, len(self.classes)
        basis = place_chain(self.basis, data.x, weights)
        features = training_features(basis, data)
        index = data.t.astype(jnp.int32)
        moments = ClassMoments.of(features, index, weights, classes, self.covariance)
        model = self.updated(basis=basis, priors=self._priors(moments.counts))
        priors = jnp.where(moments.counts > 0, jnp.asarray(model.priors), 0)
        priors = ratio(priors, priors.sum())

        target, level, varies = _target(moments)
        spread, coded = moments.spread, chain_levels(basis, data.x.shape[1])
        if coded and spread.ndim == 3:
            varies &= ~(_redundant(features, weights, moments, varies) & (self.shrinkage == 0))
        target = (target if spread.ndim == 2 else jnp.diag(target))[None]
        covariances = (1 - self.shrinkage) * spread + self.shrinkage * target
        if self.covariance != "shared":  # A class that is never predicted must not fail the fit.
            used = jnp.expand_dims(priors > 0, range(1, spread.ndim))
            covariances = jnp.where(used, covariances, target)
            level = jnp.where(priors[:, None] > 0, jnp.abs(moments.means), 0)
        whiteners, log_scales, dependent = _whiten(covariances, varies)
        flat = varies[None] & is_rounding(jnp.sqrt(_diagonals(covariances)), level)
        diagnosis = Diagnosis(
            singular=dependent | flat.any(axis=1),
            flat=flat,
            rows=jnp.zeros(classes, jnp.int32).at[index].add((weights > 0).astype(jnp.int32)),
        )

        valid = data.is_valid() & in_domain(self) & jnp.isfinite(spread).all() & (priors > 0).any()
        if basis:  # It may map an infinite x to finite features.
            valid &= jnp.isfinite(data.x).all()
        resolved = data.is_resolved(coded)
        status = first_status(
            (~valid, Status.INVALID_INPUT),
            (diagnosis.singular.any() | ~resolved, Status.ILL_CONDITIONED),
        )
        return GaussianClassifierFit(
            status=status,
            steps=jnp.int32(0),
            objective=_objective(moments, priors, whiteners, log_scales),
            optimality=jnp.zeros((), features.dtype),
            placed_model=model,
            num_inputs=data.x.shape[1],
            priors=priors,
            means=moments.means,
            covariances=covariances[0] if self.covariance == "shared" else covariances,
            varies=varies,
            whiteners=whiteners,
            log_scales=log_scales,
            diagnosis=diagnosis,
        )

    def footprint(self, data: Data) -> tuple[int, int]:
        design, covariances = self._count_entries(data)
        to_make = 3 * design + 4 * len(data.x) * len(self.classes) + _COPIES * covariances
        return to_make * data.x.dtype.itemsize, 3 * covariances * data.x.dtype.itemsize

    def _priors(self, counts: Float[Array, " K"]) -> Any:
        if self.priors is None:
            return counts / counts.sum()
        if np.shape(self.priors) != counts.shape:
            raise ValueError(
                f"priors must have shape {counts.shape}, one for each of the classes "
                f"{self.classes}, but they have shape {np.shape(self.priors)}."
            )
        return self.priors

    def _count_entries(self, data: Data) -> tuple[int, int]:
        """The sizes of the design and of the covariances, which must be able to fit in memory."""
        columns, classes = count_features(self.basis, data.x), len(self.classes)
        if not columns:
            raise ValueError("The basis has no functions, so there is no density to fit.")
        per_column = {"shared": columns, "full": classes * columns, "diagonal": classes}
        entries = per_column[self.covariance] * columns
        require_room(
            f"Fitting the covariances of {columns:,} features",
            _COPIES * entries * data.x.dtype.itemsize,
            "Use fewer features, or covariance='diagonal'.",
        )
        return len(data.x) * columns, entries


def _diagonals(covariances: Float[Array, "G M *M"]) -> Float[Array, "G M"]:
    return covariances if covariances.ndim == 2 else jnp.diagonal(covariances, axis1=1, axis2=2)


def _group_counts(moments: ClassMoments) -> Float[Array, " G"]:
    """The weight behind each covariance."""
    return moments.counts.reshape(len(moments.spread), -1).sum(axis=1)


def _target(moments: ClassMoments) -> tuple[Array, Float[Array, "1 M"], Bool[Array, " M"]]:
    """For each feature: the variance to shrink to, its size, and whether it varies at all."""
    counts, means = moments.counts, moments.means
    shares = counts / counts.sum()
    within = (_group_counts(moments) / counts.sum()) @ _diagonals(moments.spread)
    # Measured from one class's mean, so that equal means differ by exactly 0.
    apart = means - means[jnp.argmax(counts)][None]
    between = shares @ (apart - (shares @ apart)[None]) ** 2
    level = shares @ jnp.abs(means)
    # A feature that varies only from class to class has no other scale.
    target = jnp.where(is_rounding(jnp.sqrt(within), level), between, within)
    return target, level[None], ~is_rounding(jnp.sqrt(target), level)


def _redundant(features: Array, weights: Array, moments: ClassMoments, varies: Array) -> Array:
    """The indicators that later features determine, as they do a column's first level present."""
    features, weights, moments = lax.stop_gradient((features, weights, moments))
    (low, high), total = extent(features, weights), moments.counts.sum()
    two_valued = jnp.all((features == low) | (features == high) | (weights == 0)[:, None], axis=0)
    apart = moments.means - (moments.counts @ moments.means / total)[None]
    scatter = jnp.tensordot(_group_counts(moments), moments.spread, 1)
    scatter += (moments.counts[:, None] * apart).T @ apart
    units = jnp.where(two_valued & varies, jnp.diagonal(scatter) ** -0.5, 0)
    # The least addition that lets Cholesky pass a pivot of 0. It reaches no estimate.
    eps, identity = epsilon(units), jnp.eye(len(units), dtype=bool)
    correlations = jnp.where(identity, 1 + 16 * eps, scatter * jnp.outer(units, units))
    pivots = jnp.diagonal(lax.linalg.cholesky(jnp.flip(correlations)))[::-1]
    return pivots**2 < eps**0.5  # type: ignore[no-any-return]


def _whiten(covariances: Array, varies: Bool[Array, " M"]) -> tuple[Array, Array, Array]:
    """W with WᵀW = Σ⁻¹ on the features that vary, ln √|2πΣ|, and whether Σ is out of reach."""
    scales = jnp.sqrt(jnp.where(varies[None], _diagonals(covariances), 1))
    units = jnp.where(varies[None], 1 / scales, 0)
    log_scales = jnp.where(varies[None], jnp.log(math.sqrt(2 * math.pi) * scales), 0).sum(axis=1)
    if covariances.ndim == 2:
        return units, log_scales, jnp.zeros(len(covariances), bool)
    identity = jnp.broadcast_to(jnp.eye(len(varies), dtype=scales.dtype), covariances.shape)
    correlations = jnp.where(identity, 1, covariances * units[:, None] * units[:, :, None])
    lower = lax.linalg.cholesky(correlations)
    inverse = solve_triangular(lower, identity, lower=True)
    # 1 / (1 - R²) of each feature given the others. Rounding grows by this factor, and the limit
    # leaves a third of the digits.
    inflation = jnp.sum(inverse**2, axis=1)
    resolved = jnp.all(inflation <= epsilon(scales) ** (-2 / 3), axis=1)
    return inverse * units[:, None], log_scales + jnp.log(_diagonals(lower)).sum(axis=1), ~resolved


def _objective(moments: ClassMoments, priors: Array, whiteners: Array, log_scales: Array) -> Array:
    """-Σ weights ln p(x, t), which depends on the rows only through their moments."""
    spread = moments.spread
    whitened = whiteners * spread if spread.ndim == 2 else whiteners @ spread
    distances = (whitened * whiteners).reshape(len(spread), -1).sum(axis=1)
    impossible = jnp.any((moments.counts > 0) & (priors == 0))
    labels = -moments.counts @ jnp.log(jnp.where(priors > 0, priors, 1))
    return jnp.where(
        impossible, jnp.inf, labels + _group_counts(moments) @ (log_scales + distances / 2)
    )
