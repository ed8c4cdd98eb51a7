"""The fit of a `Linear` model."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxprml.bases import chain_features, chain_names
from jaxprml.models.base import Fit
from jaxprml.models.frame import Frame
from jaxprml.pytree import is_traced
from jaxprml.status import Status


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

    @property
    def noise_precision(self) -> Float[Array, "*batch K"]:
        """The likelihood's beta or, if that was unknown, N / sum((t - f)²) by target: PRML 1.63."""
        if self.noise_variance is None:
            name = type(self.placed_model.likelihood).__name__
            raise AttributeError(f"A fit with the likelihood {name} has no noise_precision.")
        return 1 / self.noise_variance

    @property
    def feature_names(self) -> tuple[str, ...]:
        """A name for each row of `coef`."""
        inputs = self.input_names or [f"x{d}" for d in range(self.num_inputs)]
        basis = jax.tree.map(lambda a: a[(0,) * self.status.ndim], self.placed_model.basis)
        return chain_names(basis, tuple(map(str, inputs)))

    def features(self, x: Any) -> Float[Array, "*batch N M"]:
        """The placed basis functions at x."""
        return self._apply(_features, x)  # type: ignore[no-any-return]

    def predict(self, x: Any) -> Float[Array, "*batch N K"]:
        """The mean of t at each row of x."""
        return self._apply(_predict, x)  # type: ignore[no-any-return]

    def predictive(self, x: Any) -> Any:
        """The distribution of t at each row of x, taking `coef` as certain: PRML 1.64."""
        return self._apply(_predictive, x)

    def outputs(self, x: Float[Array, "N D"]) -> Float[Array, "N *K"]:
        """f, for a single fit and an x that is already an array."""
        model = self.placed_model
        features = self.frame.features(model.basis, x)
        return self.frame.design(features, model.intercept).times(self.coordinates)

    @property
    def _width(self) -> int:
        return sum(self.coordinates.shape[self.status.ndim :])

    def __repr__(self) -> str:
        if is_traced(self) or self.status.ndim:
            return f"LinearFit(batch={self.status.shape}, coef shape={self.coef.shape})"
        with jnp.printoptions(precision=4, threshold=12):
            numbers = f"coef={self.coef}, intercept={jnp.atleast_1d(self.intercept)}"
        return f"LinearFit({Status(int(self.status)).name}, {numbers})"


def _features(fit: LinearFit, x: Array) -> Array:
    return chain_features(fit.placed_model.basis, x)


def _predict(fit: LinearFit, x: Array) -> Array:
    return fit.placed_model.likelihood.elementwise("mean", fit.outputs(x))  # type: ignore[no-any-return]


def _predictive(fit: LinearFit, x: Array) -> Any:
    return fit.placed_model.likelihood.predictive(fit.outputs(x), fit.noise_variance)
