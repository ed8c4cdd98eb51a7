"""What every classifier's fit offers."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxprml.labels import Classes
from jaxprml.models.fitted import Fit


class ClassifierFit(Fit):
    """A fit whose targets are labels.

    A subclass defines `log_proba`, or else `margins` and `choose`. Those three take a single fit
    and an x that is already an array. The methods for users read their input and map over batches.
    """

    def log_proba(self, x: Float[Array, "N D"]) -> Float[Array, "N K"]:
        """ln p(class | x)."""
        raise TypeError(f"A {type(self.placed_model).__name__} gives no probabilities.")

    def proba(self, x: Float[Array, "N D"]) -> Float[Array, "N K"]:
        """What `predict_proba` returns."""
        return jnp.exp(self.log_proba(x))

    def margins(self, x: Float[Array, "N D"]) -> Float[Array, "N *K"]:
        """What `decision_function` returns."""
        scores = self.log_proba(x)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def choose(self, x: Float[Array, "N D"]) -> Int[Array, " N"]:
        """What `predict_index` returns."""
        scores = self.log_proba(x)
        return jnp.where(jnp.isnan(scores).any(axis=1), -1, jnp.argmax(scores, axis=1))

    @property
    def classes(self) -> np.ndarray:
        """The (K,) labels, in the order of the columns of `predict_proba`."""
        return self._classes.array

    @property
    def _classes(self) -> Classes:
        return self.placed_model.classes  # type: ignore[no-any-return]

    def predict_proba(self, x: Any) -> Float[Array, "*batch N K"]:
        """p(class | x) for each row of x."""
        return self._apply(_proba, x)  # type: ignore[no-any-return]

    def decision_function(self, x: Any) -> Float[Array, "*batch N K"]:
        """A score for each class. With two classes it is (N,), and positive for `classes[1]`."""
        return self._apply(_margins, x)  # type: ignore[no-any-return]

    def predict_index(self, x: Any) -> Int[Array, "*batch N"]:
        """The position in `classes` of each row's predicted class. A failed fit gives -1."""
        return self._apply(_choose, x)  # type: ignore[no-any-return]

    def predict(self, x: Any) -> Any:
        """The label of each row's most probable class."""
        return self._classes.labels_at(self.predict_index(x))


def log_of(proba: Array) -> Array:
    """A logarithm that is -inf at 0 with a derivative of 0, which spoils no other."""
    return jnp.where(proba == 0, -jnp.inf, jnp.log(jnp.where(proba == 0, 1, proba)))


def _proba(fit: ClassifierFit, x: Array) -> Array:
    return fit.proba(x)


def _margins(fit: ClassifierFit, x: Array) -> Array:
    return fit.margins(x)


def _choose(fit: ClassifierFit, x: Array) -> Array:
    return fit.choose(x)
