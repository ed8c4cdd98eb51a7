"""Criteria: how `jp.score`, `jp.sweep` and `jp.tune` judge a model. Lower is better.

`loss(fit, x, t)` gives a value per row. It is pooled by weight over all held-out rows, and by
default is the squared error for a `Gaussian` likelihood and minus the log-probability otherwise.
"""

import dataclasses
import numbers
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprml.devices import mesh_of, on_host
from jaxprml.inputs import Inputs, read_table, to_device
from jaxprml.models.classifier import ClassifierFit
from jaxprml.models.reading import Schema, read_more
from jaxprml.pytree import Record, is_traced, static, takes_arguments
from jaxprml.selection.judges import Judge, LeftOut, Loss, MinusEvidence
from jaxprml.selection.splits import Splits
from jaxprml.sizes import require_room
from jaxprml.status import nan_unless

__all__ = ["Criterion", "Evidence", "HoldOut", "KFold", "LeaveOneOut", "misclassified"]


def misclassified(fit: Any, x: Any, t: Any) -> Float[Array, "*batch N"]:
    """1 for each row whose class is predicted wrongly, else 0: the `loss` for the error rate.

    It takes labels of any type. It has no slope, so it suits `score` and `sweep`, but not `tune`.

    >>> held = jp.criteria.HoldOut([1, 2], ["low", "high"], loss=jp.criteria.misclassified)
    >>> print(jp.score(jp.GaussianClassifier(), [0, 2, 4, 6], ["low", "low", "high", "high"], held))
    0.5
    """
    if not isinstance(fit, ClassifierFit):
        raise TypeError(
            f"misclassified needs the fit of a classifier, not a {type(fit).__name__}. For "
            "numbers, leave loss out."
        )
    classes, chosen = fit.placed_model.classes, fit.predict_index(x)
    # A criterion passes positions in place of labels that JAX cannot hold.
    are_positions = isinstance(t, Array) and not classes.are_numbers
    true = jnp.asarray(t if are_positions else classes.indices_of("t", t), fit.objective.dtype)
    if true.shape != chosen.shape[-1:]:
        raise ValueError(f"t must have shape {chosen.shape[-1:]}, like x, not {true.shape}.")
    true = jnp.broadcast_to(true, chosen.shape)
    wrong = (chosen.astype(true.dtype) != true).astype(true.dtype)
    return nan_unless((chosen >= 0) & ~jnp.isnan(true), wrong)


class Criterion(Record):
    """A way to judge a model on data."""

    def __post_init__(self) -> None:
        loss = getattr(self, "loss", None)
        if loss is not None and not takes_arguments(loss, 3):
            raise TypeError(f"loss must be a function loss(fit, x, t), not {loss!r}.")

    def bind(self, inputs: Inputs) -> Judge:
        """This criterion as arrays that match the data."""
        raise NotImplementedError


class Evidence(Criterion):
    """-ln p(t | x), with the coefficients integrated out: PRML 3.86. It needs a `Ridge` penalty.

    It is exact for a `Gaussian` likelihood, and otherwise Laplace's approximation, PRML 4.137.

    >>> model = jp.Linear(None, jp.likelihoods.Gaussian(1.0), jp.penalties.Ridge(1.0), False)
    >>> print(np.round(jp.score(model, [1, 1], [1, 1], jp.criteria.Evidence()), 7))
    2.7205165
    """

    def bind(self, inputs: Inputs) -> Judge:
        return MinusEvidence()


class LeaveOneOut(Criterion):
    """The mean of `loss` over all rows, each predicted without it, for about the cost of one fit.

    It is exact for least squares and ridge, where the error is (t - f) / (1 - leverage). Otherwise
    it is the one-step approximation: a Newton step from the full fit, on its support. The basis is
    placed once. `loss` gets all rows together, and a fit that predicts each as if left out.

    >>> model = jp.Linear(jp.bases.Polynomial(0))
    >>> print(np.round(jp.score(model, [0, 0, 0], [0, 0, 6], jp.criteria.LeaveOneOut()), 6))
    18.0
    """

    loss: Loss | None = static(default=None)

    def bind(self, inputs: Inputs) -> Judge:
        return LeftOut(loss=self.loss)


class HoldOut(Criterion):
    """The mean of `loss` over the rows x (n, D) and t (n,) or (n, K), which no fit sees.

    >>> print(np.round(jp.score(jp.Linear(), [0, 1], [0, 1], jp.criteria.HoldOut([2], [5])), 6))
    9.0
    """

    x: Any
    t: Any
    loss: Loss | None = static(default=None)

    def bind(self, inputs: Inputs) -> Splits:
        data = inputs.data
        held = read_more(inputs.model, Schema.of(inputs), self.x, self.t, prefix="HoldOut ")
        held.raise_if_invalid()
        return Splits(
            None, np.ones((1, len(held.data.x)), data.x.dtype), None, held.data, loss=self.loss
        )


class KFold(Criterion):
    """The mean of `loss` over all rows, each predicted by a fit on the other folds.

    Args:
        k: the number of folds. Rows are shuffled by `seed`, and stratified by concrete labels.
        groups: (N,) labels. Rows that share one are held out together.
        folds: your own folds, as (N,) fold ids or a pair of (k, N) train and test weights.

    `lam` is not rescaled for the smaller training sets, and a row is held out with all its weight.

    >>> x = np.arange(10.0)
    >>> print(np.round(jp.score(jp.Linear(), x, 2 * x + 1, jp.criteria.KFold(5)), 12))
    0.0
    """

    k: int = static(default=5)
    seed: int = static(default=0, kw_only=True)
    groups: Any = dataclasses.field(default=None, kw_only=True)
    folds: Any = dataclasses.field(default=None, kw_only=True)
    loss: Loss | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.k, numbers.Integral) or self.k < 2:
            raise ValueError(f"KFold needs a whole number k of at least 2, not {self.k!r}.")
        if not isinstance(self.seed, numbers.Integral):
            raise TypeError(f"KFold needs a whole number as its seed, not {self.seed!r}.")
        if self.groups is not None and self.folds is not None:
            raise ValueError("Give KFold either groups or folds, not both.")
        super().__post_init__()
        if self.folds is None or is_traced(self.folds):
            return
        if isinstance(self.folds, Iterator) or isinstance(next(iter(self.folds), 0), tuple):
            raise TypeError(
                "folds must be (N,) fold ids, or a pair of (k, N) train and test weights. From "
                "(train, test) index pairs, set ids[test] = i for the i-th pair."
            )
        if not self._has_weights:  # Numbered now, since jit would hide how many there are.
            ids = _codes("folds", self.folds, len(self.folds))
            object.__setattr__(self, "folds", ids)
            object.__setattr__(self, "k", int(ids.max()) + 1)

    @property
    def _has_weights(self) -> bool:
        return isinstance(self.folds, tuple | list) and any(map(np.ndim, self.folds[:1]))

    def bind(self, inputs: Inputs) -> Splits:
        splits = self._splits(inputs)
        return splits.as_weights(len(inputs.data.x)) if mesh_of(inputs.data) else splits

    def _splits(self, inputs: Inputs) -> Splits:
        rows, dtype = len(inputs.x.values), inputs.data.x.dtype
        if self._has_weights:
            return Splits(*self._read_weights(rows, dtype), None, None, loss=self.loss)
        what, remedy = f"{self.k:,} folds of {rows:,} rows", "Use fewer folds, or LeaveOneOut."
        require_room(what, int(self.k) * rows * dtype.itemsize, remedy)
        if is_traced(self.folds):
            return self._split_traced_ids(rows, dtype)
        ids = (
            self._shuffled_ids(inputs) if self.folds is None else _codes("folds", self.folds, rows)
        )
        counts = np.bincount(ids)
        if len(counts) < 2:
            raise ValueError("folds must hold at least two different ids.")
        # Each fold's rows, padded to the largest fold with rows that do not count.
        counted = np.arange(counts.max()) < counts[:, None]
        test_rows = np.zeros(counted.shape, np.int32)
        test_rows[counted] = np.argsort(ids, kind="stable")
        train = (ids != np.arange(len(counts))[:, None]).astype(dtype)
        return Splits(train, counted.astype(dtype), test_rows, None, loss=self.loss)

    def _shuffled_ids(self, inputs: Inputs) -> Any:
        rows, labels = len(inputs.x.values), inputs.t.values
        if is_traced(self.groups):
            raise ValueError("groups must be concrete. Under jit, pass fold ids as folds=.")
        group = np.arange(rows) if self.groups is None else _codes("groups", self.groups, rows)
        sizes = np.bincount(group)
        if len(sizes) < self.k:
            unit = "rows" if self.groups is None else "groups"
            raise ValueError(f"KFold cannot make {self.k} folds of {len(sizes)} {unit}. Lower k.")
        order = np.random.default_rng(self.seed).permutation(len(sizes))
        fold = np.empty(len(sizes), int)
        if self.groups is None:
            if inputs.classes and not is_traced(labels):  # Deal out one class after another.
                order = order[np.argsort(on_host(labels)[order], kind="stable")]
            fold[order] = np.arange(rows) % self.k
            return fold
        filled = np.zeros(self.k, int)
        for g in order[np.argsort(-sizes[order], kind="stable")]:
            fold[g] = filled.argmin()  # The largest group left goes to the smallest fold.
            filled[fold[g]] += sizes[g]
        return fold[group]

    def _read_weights(self, rows: int, dtype: Any) -> tuple[Any, Any]:
        pair = [read_table("folds", part).values for part in self.folds]
        shapes = [part.shape for part in pair]
        if len(pair) != 2 or shapes[0] != shapes[1] or shapes[0][1:] != (rows,):
            raise ValueError(
                f"folds must be ({rows},) fold ids, or a pair of (k, {rows}) train and test "
                f"weights, but its parts have shapes {shapes}."
            )
        for name, part in zip(("train", "test"), pair, strict=True):
            if not is_traced(part) and not (np.all(np.isfinite(part) & (part >= 0)) and part.any()):
                raise ValueError(f"The {name} weights in folds must be finite, >= 0 and not all 0.")
        return to_device(pair[0], dtype), to_device(pair[1], dtype)

    def _split_traced_ids(self, rows: int, dtype: Any) -> Splits:
        ids = jnp.asarray(self.folds)
        _require_one_per_row("folds", ids, rows)
        test = ids[None] == jnp.arange(self.k, dtype=ids.dtype)[:, None]
        # An id outside range(k) would silently never be tested.
        train = jnp.where(test.any(axis=0).all(), (~test).astype(dtype), jnp.nan)
        return Splits(train, test.astype(dtype), None, None, loss=self.loss)


def _codes(argument: str, labels: Any, rows: int) -> Any:
    labels = on_host(labels)
    _require_one_per_row(argument, labels, rows)
    distinct = () if labels.dtype.kind in "iu" else set(labels.tolist())
    if any(label is None or label != label for label in distinct):
        raise ValueError(f"{argument} has missing labels. Give every row one.")
    return np.unique(labels, return_inverse=True)[1]


def _require_one_per_row(argument: str, labels: Any, rows: int) -> None:
    if labels.shape != (rows,):
        raise ValueError(f"{argument} must have shape ({rows},), one per row, not {labels.shape}.")
