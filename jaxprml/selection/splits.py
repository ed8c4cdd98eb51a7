"""Training and test rows as arrays, and a model's pooled loss on them."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxprml.arrays import map_in_chunks
from jaxprml.inputs import Data
from jaxprml.models.base import Fit, Folds, Model
from jaxprml.pytree import Record, static
from jaxprml.solvers.problem import Limits
from jaxprml.status import Status, first_status, nan_unless


class Splits(Record):
    """k splits. `train` and `test` multiply the weights of the rows."""

    #: `None` trains once, on everything.
    train: Float[Any, "k N"] | None
    test: Float[Any, "k n"]
    #: The rows that `test` refers to, if the splits are a partition. Otherwise all rows.
    test_rows: Int[Any, "k n"] | None
    #: Where test rows come from, if not from the training data.
    held_out: Data | None
    loss: Callable[[Any, Any, Any], Any] | None = static()

    def score(self, model: Model, data: Data) -> tuple[Array, Array]:
        """The pooled loss, and the worst status of any split."""
        weights = self.folds(data).weights

        def judge(split: Array) -> tuple[Array, Array]:
            train = data if self.train is None else data.updated(weights=weights[split])
            return self.judge(model.fit_arrays(train, None, Limits()), data, split)

        lanes = jnp.arange(len(weights))
        return self.pool(data, *map_in_chunks(judge, lanes, model.footprint(data)[0]))

    def folds(self, data: Data) -> Folds:
        """The training rows of each split."""
        weights = data.frequencies[None]
        parts = None if self.test_rows is None else (self.test_rows, self._test_weights(data))
        return Folds(weights if self.train is None else weights * self.train, parts)

    def judge(self, fit: Fit, data: Data, split: Array) -> tuple[Array, Array]:
        """A fit's weighted sum of losses over one split's test rows, and its status."""
        source = self.held_out or data
        rows = slice(None) if self.test_rows is None else self.test_rows[split]
        x, t, weights = source.x[rows], source.t[rows], self._test_weights(data)[split]
        losses = jnp.asarray((self.loss or fit.placed_model.row_losses)(fit, x, t), x.dtype)
        if losses.shape not in (t.shape[:1], t.shape):
            raise ValueError(
                f"loss(fit, x, t) must give a value per row, of shape {t.shape[:1]}, but it gave "
                f"shape {losses.shape}. Leave out the mean: the criterion takes it."
            )
        losses = losses.reshape(len(t), -1).sum(axis=1)
        return weights @ jnp.where((weights == 0) & ~jnp.isfinite(losses), 0, losses), fit.status

    def pool(self, data: Data, sums: Array, statuses: Array) -> tuple[Array, Array]:
        """The score and the status, from `judge`'s results with the splits on the first axis."""
        score, worst = (
            jnp.sum(sums, axis=0) / jnp.sum(self._test_weights(data)),
            jnp.max(statuses, 0),
        )
        status = first_status(
            (worst != Status.CONVERGED.value, worst), (jnp.isnan(score), Status.INVALID_INPUT)
        )
        return nan_unless(status == Status.CONVERGED.value, score), status

    def _test_weights(self, data: Data) -> Float[Array, "k n"]:
        if self.held_out is not None or data.weights is None:
            return self.test  # type: ignore[no-any-return]
        return self.test * data.weights[None if self.test_rows is None else self.test_rows]  # type: ignore[no-any-return]
