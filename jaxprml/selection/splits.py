"""Training and test rows as arrays, and a model's pooled loss on them."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxprml.arrays import map_in_chunks, map_in_turn, under_jit
from jaxprml.devices import padded
from jaxprml.inputs import Data
from jaxprml.models.base import Factored, Folds, Model, Scores
from jaxprml.models.fitted import Fit
from jaxprml.pytree import is_traced
from jaxprml.selection.judges import Judge, Verdict
from jaxprml.solvers.problem import Limits


class Splits(Judge):
    """k splits. `train` and `test` multiply the weights of the rows."""

    #: `None` trains once, on everything.
    train: Float[Any, "k N"] | None
    test: Float[Any, "k n"]
    #: The rows that `test` refers to, if the splits are a partition. Otherwise all rows.
    test_rows: Int[Any, "k n"] | None
    #: Where test rows come from, if not from the training data.
    held_out: Data | None

    def score(self, model: Model, data: Data, init: Any = None, careful: bool = True) -> Verdict:
        def judge(lane: tuple[Array, Any]) -> tuple[Array, Array, Any]:
            split, start = lane
            fit = model.fit_arrays(self._training(data, split), start, Limits(careful=careful))
            return *self.judge(fit, data, split), fit.warm_start()

        count = len(self.test)
        cost = self.lane_bytes(model, data) // count
        sums, statuses, warm = map_in_chunks(judge, (jnp.arange(count), init), cost)
        return self.pool(data, sums, statuses)._replace(warm=warm)

    def as_weights(self, rows: int) -> "Splits":
        """The same splits as weights on so many `rows`, so that none need move between devices."""
        assert self.train is not None
        test = self.test if self.test_rows is None else 1 - self.train
        train, test = (padded(part.T, rows, "constant").T for part in (self.train, test))
        return self.updated(train=train, test=test, test_rows=None)

    def lane_bytes(self, model: Model, data: Data) -> int:
        tested = model.footprint(self.held_out)[0] if self.held_out else 0
        return (model.footprint(data)[0] + tested) * len(self.test)

    @property
    def fits_once(self) -> bool:
        return self.train is None

    @property
    def reads_rows(self) -> bool:
        return self.held_out is None

    def shortened(self, model: Model, paths: Collection[str], data: Data) -> tuple[Data, Judge]:
        # A derivative in the rows needs them all, and only a plain call can see if they suit.
        if self.test_rows is None or self.loss or is_traced((self, data)) or under_jit():
            return data, self
        rows = model.stand_ins(paths, data, (self.test_rows, self.test))
        if rows is None:
            return data, self
        count, dtype = len(self.test), self.test.dtype
        index = np.arange(len(rows.x), dtype=np.int32).reshape(count, -1)
        train = np.repeat(1 - np.eye(count, dtype=dtype), index.shape[1], axis=1)
        return rows, self.updated(train=train, test=np.ones(index.shape, dtype), test_rows=index)

    def factor(self, model: Model, data: Data, often: bool) -> Factored:
        def factor(split: Array) -> Factored:
            return model.factored(self._training(data, split), self.testing(data, split), often)

        splits = jnp.arange(len(self.test))
        return factor(splits[0]) if self.fits_once else map_in_turn(factor, splits)

    def _by_target(self, factors: Factored, models: Model, data: Data) -> Scores:
        folds = jax.tree.map(lambda a: a[None], factors) if self.fits_once else factors
        totals, resolved = map_in_turn(lambda fold: fold.test_errors(models), folds)
        return jnp.sum(totals, axis=0) / jnp.sum(self._test_weights(data)), resolved.all(axis=0)

    def folds(self, data: Data) -> Folds:
        """The training rows of each split."""
        weights = data.frequencies[None]
        parts = None if self.test_rows is None else (self.test_rows, self._test_weights(data))
        weights = weights if self.train is None else weights * self.train
        return Folds(weights, parts, self.test.shape[1])

    def judge(self, fit: Fit, data: Data, split: Array) -> tuple[Array, Array]:
        """A fit's weighted sum of losses over one split's test rows, and its status."""
        test = self.testing(data, split)
        return self.total_loss(fit, test.x, test.t, test.frequencies), fit.status

    def pool(self, data: Data, sums: Array, statuses: Array) -> Verdict:
        """The verdict, from `judge`'s results with the splits on the first axis."""
        mean = jnp.sum(sums, axis=0) / jnp.sum(self._test_weights(data))
        return Verdict.of(mean, jnp.max(statuses, axis=0))

    def _training(self, data: Data, split: Array) -> Data:
        return data if self.train is None else data.updated(weights=self.folds(data).weights[split])

    def testing(self, data: Data, split: Array) -> Data:
        """One split's test rows, with their weights."""
        source = self.held_out or data
        rows = slice(None) if self.test_rows is None else self.test_rows[split]
        return Data(source.x[rows], source.t[rows], self._test_weights(data)[split])

    def _test_weights(self, data: Data) -> Float[Array, "k n"]:
        if self.held_out is not None or data.weights is None:
            return self.test  # type: ignore[no-any-return]
        return self.test * data.weights[None if self.test_rows is None else self.test_rows]  # type: ignore[no-any-return]
