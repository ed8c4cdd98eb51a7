"""The fit of a `Linear` model."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxprml.bases import chain_features
from jaxprml.likelihoods.base import Noise
from jaxprml.models.classifier import ClassifierFit
from jaxprml.models.fitted import Fit
from jaxprml.models.frame import Frame, with_intercept
from jaxprml.printing import brief, is_concrete, listed
from jaxprml.status import Status, first_status


class LinearFit(Fit):
    """f(x) = features(x) @ coef + intercept, PRML 3.3.

    `coef` is (M,), or (M, K) for K targets. `rank` is the number of directions of `coef` that
    the objective determines: under M, `coef` is the solution of least norm. It is `None` for a
    penalty with a kink.

    >>> fit = jp.fit(jp.Linear(), [[1, 1], [2, 2], [4, 4]], [2, 4, 8])
    >>> print(np.round(fit.coef, 6), fit.rank, fit.feature_names)
    [1. 1.] 1 ('x0', 'x1')
    """

    coef: Float[Array, "*batch M K"]
    intercept: Float[Array, "*batch K"]
    rank: Int[Array, "*batch"] | None
    noise_variance: Float[Array, "*batch K"] | None
    #: Predictions come from the coordinates that the fit was solved in, which keep more digits.
    frame: Frame
    coordinates: Float[Array, "*batch P K"]
    #: Inside `LeaveOneOut`, how each training row's outputs change when it is left out.
    shifts: Float[Array, "N *K"] | None = dataclasses.field(default=None, kw_only=True)

    @property
    def noise_precision(self) -> Float[Array, "*batch K"]:
        """The likelihood's beta or, if that was unknown, N / sum((t - f)²) by target: PRML 1.63."""
        if self.noise_variance is None:
            name = type(self.placed_model.likelihood).__name__
            raise AttributeError(f"A fit with the likelihood {name} has no noise_precision.")
        return 1 / self.noise_variance

    def features(self, x: Any) -> Float[Array, "*batch N M"]:
        """The placed basis functions at x."""
        return self._apply(_features, x)  # type: ignore[no-any-return]

    def predict(self, x: Any) -> Any:
        """The mean of t at each row of x."""
        return self._apply(_mean, x)

    def predictive(self, x: Any) -> Any:
        """The distribution of t at each row of x. A fit takes `coef` as certain: PRML 1.64."""
        return self._apply(_distribution, x)

    def outputs(self, x: Float[Array, "N D"]) -> Float[Array, "N *K"]:
        """f. This method and the next two take a single fit, and an x that is already an array."""
        model, frame = self.placed_model, self.frame
        f = frame.design(frame.features(model.basis, x), model.intercept).times(self.coordinates)
        f = f if frame.offset is None else f + frame.offset[None]
        return f if self.shifts is None else f + self.shifts

    def mean(self, x: Float[Array, "N D"]) -> Float[Array, "N *K"]:
        """What `predict` returns."""
        return self.placed_model.likelihood.elementwise("mean", self.outputs(x))  # type: ignore[no-any-return]

    def distribution(self, x: Float[Array, "N D"]) -> Any:
        """What `predictive` returns."""
        noise = Noise(self.noise_variance)
        return self.placed_model.likelihood.predictive(self.outputs(x), None, noise)

    def at(self, u: Float[Array, "P *K"]) -> Self:
        """This fit, moved to the coordinates u."""
        model, frame = self.placed_model, self.frame
        u = frame.balanced(model, u)
        raw = frame.to_raw(model.basis, u)
        coef, intercept = (raw[1:], raw[0]) if model.intercept else (raw, jnp.zeros_like(raw[0]))
        intercept = intercept if frame.offset is None else intercept + frame.offset
        return self.updated(coef=coef, intercept=intercept, coordinates=u)

    def unless_unresolved(self, resolved: Array) -> Self:
        """This fit, but `ILL_CONDITIONED` if what was derived from it is not all `resolved`."""
        doubt = self.ok & ~resolved.all()
        return self.updated(
            status=first_status((doubt, Status.ILL_CONDITIONED), otherwise=self.status)
        )

    def warm_start(self) -> Float[Array, "P *K"]:
        start = with_intercept(self.placed_model, self.coef, self.intercept)
        return jnp.where(self.ok & self.placed_model.is_convex, start, 0)

    @property
    def _width(self) -> int:
        return sum(self.coordinates.shape[self.status.ndim :])

    def _details(self) -> str:
        classes, coef = self.placed_model.classes, self.coef
        text = brief(coef)
        if is_concrete(coef) and not self.status.ndim:
            names, rows = self.feature_names, np.asarray(coef)
            text = listed(range(len(names)), lambda m: f"{names[m]!r}: {brief(rows[m])}", "{}")
        shown = f"classes={brief(classes)}, " if classes else ""
        return f"{shown}coef={text}, intercept={brief(self.intercept)}"


class LinearClassifierFit(ClassifierFit, LinearFit):
    """The fit of a `Linear` model to labels. Its `decision_function` is f."""

    def log_proba(self, x: Float[Array, "N D"]) -> Float[Array, "N K"]:
        return self.distribution(x).log_proba  # type: ignore[no-any-return]

    def margins(self, x: Float[Array, "N D"]) -> Float[Array, "N *K"]:
        f = self.outputs(x)
        return f[:, 1] - f[:, 0] if f.shape[1:] == (2,) else f


def _features(fit: LinearFit, x: Array) -> Array:
    return chain_features(fit.placed_model.basis, x)


def _mean(fit: LinearFit, x: Array) -> Array:
    return fit.mean(x)


def _distribution(fit: LinearFit, x: Array) -> Any:
    return fit.distribution(x)
