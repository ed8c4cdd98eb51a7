"""Classifying by a vote in each cell of a regular grid, PRML 1.4."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxprml.arrays import epsilon, ratio, take
from jaxprml.bases.placing import extent
from jaxprml.inputs import Data
from jaxprml.models.base import Classifier
from jaxprml.models.classifier import ClassifierFit, log_of
from jaxprml.pytree import NON_NEGATIVE, REAL, in_domain, is_traced, parameter, static
from jaxprml.solvers.problem import Limits
from jaxprml.status import Status, first_status

MAX_BINS = 2**24  # float32 counts no further.
# A cell's code is as many int32 words as it needs. The largest word is kept for "no cell".
_WORD_BITS = 30
_NO_CELL = np.iinfo(np.int32).max


class CellVote(Classifier):
    """Cut each input into equal bins. The training rows in a cell vote on its class.

    p(k | x) = (votes[k] + smoothing * priors[k]) / (sum(votes) + smoothing), where `votes` is the
    weight of each class in x's cell, and `priors` its share of all the weight. An empty cell gives
    `priors`, a tie goes to the first class, and x beyond the grid counts in the nearest cell.

    Args:
        bins: how many for every input, or a tuple with a number for each.
        classes: the labels, in order. `None` takes the sorted labels of t.
        smoothing: the weight of imaginary rows in every cell.
        low, high: the ends of the grid, scalars or (D,). `None` places them at the data's ends.

    Only occupied cells are stored. Votes can be 0, so criteria measure the Brier score, the
    squared distance from the probabilities to the class's indicator, and not a logarithm.

    >>> fit = jp.fit(jp.CellVote(3), [0.0, 0.1, 0.2, 0.9], ["a", "b", "b", "a"])
    >>> print(np.round(fit.predict_proba([0.1, 0.5, 7.0]), 2).tolist())
    [[0.33, 0.67], [0.5, 0.5], [1.0, 0.0]]
    """

    bins: int | tuple[int, ...] = static()
    classes: Any = static(default=None)
    smoothing: Float[ArrayLike, ""] = parameter(NON_NEGATIVE, default=0.0)
    low: Float[ArrayLike, "..."] | None = parameter(REAL, default=None)
    high: Float[ArrayLike, "..."] | None = parameter(REAL, default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if is_traced(self.bins):
            raise TypeError("bins shapes the compiled program, so it must be concrete.")
        bins = np.asarray(self.bins)
        counts = bins.ravel().tolist()
        whole = all(isinstance(b, int | float) and 1 <= b <= MAX_BINS and not b % 1 for b in counts)
        if not (whole and counts and bins.ndim <= 1):
            raise ValueError(
                f"bins must be a whole number from 1 to {MAX_BINS:,}, or one for each input, "
                f"not {self.bins!r}."
            )
        object.__setattr__(self, "bins", tuple(map(int, counts)) if bins.ndim else int(bins))
        if np.ndim(self.smoothing):
            raise ValueError(
                f"smoothing must be one number, but it has shape {np.shape(self.smoothing)}. "
                "Use jp.sweep to try several."
            )

    def placed(self, data: Data) -> Self:
        inputs = data.x.shape[1]
        for name in "bins", "low", "high":
            if (shape := np.shape(getattr(self, name))) not in ((), (inputs,)):
                raise ValueError(
                    f"{name} must be one number, or one for each of the {inputs} inputs, but it "
                    f"has shape {shape}."
                )
        low, high = extent(data.x, data.frequencies)
        return self.updated(
            low=low[0] if self.low is None else self.low,
            high=high[0] if self.high is None else self.high,
        )

    def fit_arrays(self, data: Data, init: Any, limits: Limits) -> "CellVoteFit":
        model, size = self.placed(data), self._table_size(data)
        codes = model.codes(data.x)
        order = _sort_order(codes)
        codes, index = take(codes, order), take(data.t, order).astype(jnp.int32)
        cell = jnp.cumsum(jnp.pad(jnp.any(codes[1:] != codes[:-1], axis=1), (1, 0)))
        votes = jnp.zeros((size, len(self.classes)), data.x.dtype)
        votes = votes.at[cell, index].add(take(data.frequencies, order))
        priors = votes.sum(axis=0) / votes.sum()
        proba = jnp.where(votes > 0, _vote(votes, priors, self.smoothing), 1)
        valid = data.is_valid() & in_domain(self) & jnp.isfinite(data.x).all()
        return CellVoteFit(
            status=first_status(
                (~(valid & model.is_ordered()), Status.INVALID_INPUT),
                (~data.is_resolved(), Status.ILL_CONDITIONED),
            ),
            steps=jnp.int32(0),
            objective=-jnp.sum(votes * jnp.log(proba)),
            optimality=jnp.zeros((), data.x.dtype),
            placed_model=model,
            num_inputs=data.x.shape[1],
            priors=priors,
            cells=jnp.full_like(codes[:size], _NO_CELL).at[cell].set(codes),
            votes=votes,
        )

    def row_losses(self, fit: "CellVoteFit", x: Float[Array, "N D"], t: Array) -> Array:
        indicators = jax.nn.one_hot(t.astype(jnp.int32), len(self.classes), dtype=x.dtype)
        # The last term keeps a missing label NaN.
        return jnp.sum((fit.proba(x) - indicators) ** 2, axis=1) + 0 * t

    def footprint(self, data: Data) -> tuple[int, int]:
        width = (data.x.shape[1] + len(self.classes)) * data.x.dtype.itemsize
        return 4 * len(data.x) * width, self._table_size(data) * width

    def is_ordered(self) -> Array:
        """Whether no `low` of a placed model lies above its `high`."""
        low, high = (jnp.ravel(jnp.asarray(end)) for end in (self.low, self.high))
        return ~jnp.any(low > high)

    def codes(self, x: Float[Array, "N D"]) -> Int[Array, "N W"]:
        """The cell of each row in a placed model: its D bin numbers, packed into W words."""
        rows, inputs = x.shape
        bins = np.broadcast_to(np.asarray(self.bins, x.dtype), (1, inputs))
        low, high = (
            jnp.broadcast_to(jnp.asarray(end, x.dtype), (1, inputs))
            for end in (self.low, self.high)
        )
        # A value that is on an edge up to rounding goes to the upper bin, whatever the units.
        slack = 4 * epsilon(x) * jnp.maximum(jnp.abs(low), jnp.abs(high))
        density = ratio(bins, jnp.where(high - low > slack, high - low, 0))
        position = lax.stop_gradient((x - low) * density + jnp.minimum(slack * density, 0.5))
        digits = jnp.clip(jnp.nan_to_num(position), 0, bins - 1).astype(jnp.int32)
        bits = max(1, int(bins.max() - 1).bit_length())
        per_word = min(inputs, _WORD_BITS // bits)
        words = -(-inputs // per_word)
        digits = jnp.pad(digits, ((0, 0), (0, words * per_word - inputs)))
        shifts = bits * np.arange(per_word, dtype=np.int32)[None, None]
        return jnp.sum(digits.reshape(rows, words, per_word) << shifts, axis=2, dtype=jnp.int32)

    def _table_size(self, data: Data) -> int:
        """The most cells that the rows can occupy."""
        bins = self.bins if isinstance(self.bins, tuple) else (self.bins,) * data.x.shape[1]
        return min(len(data.x), math.prod(bins))


class CellVoteFit(ClassifierFit):
    """The weight of each class in each occupied cell, and its share `priors` of all the weight.

    `objective` is `-sum(weights * ln p(t | x))`.

    >>> fit = jp.fit(jp.CellVote(10), [[0, 0, 0], [0, 0, 0], [1, 1, 1]], [0, 1, 1])
    >>> print(fit.num_occupied, fit.votes_at([[0, 0, 0], [0, 1, 0]]).tolist())
    2 [[1.0, 1.0], [0.0, 0.0]]
    """

    priors: Float[Array, "*batch K"]
    #: The codes of the cells that the rows lie in, sorted and padded, and the votes in each.
    cells: Int[Array, "*batch C W"]
    votes: Float[Array, "*batch C K"]

    @property
    def num_occupied(self) -> Int[Array, "*batch"]:
        """How many cells hold a row with weight."""
        return jnp.sum(jnp.any(self.votes > 0, axis=-1), axis=-1)

    def votes_at(self, x: Any) -> Float[Array, "*batch N K"]:
        """The weight of each class in the cell of each row of x. All 0 means an empty cell."""
        return self._apply(_votes_at, x)  # type: ignore[no-any-return]

    def proba(self, x: Float[Array, "N D"]) -> Float[Array, "N K"]:
        return _vote(_votes_at(self, x), self.priors, self.placed_model.smoothing)

    def log_proba(self, x: Float[Array, "N D"]) -> Float[Array, "N K"]:
        return log_of(self.proba(x))

    def explain(self) -> str | None:
        model = self.placed_model
        if self.status.ndim or is_traced(ordered := model.is_ordered()) or ordered:
            return None
        return "low lies above high. An end left None is that of the data: give both, in order."

    @property
    def _width(self) -> int:
        return self.num_inputs + 2 * self.priors.shape[-1]

    def _details(self) -> str:
        return (
            f"bins={self.placed_model.bins}, {len(self._classes)} classes, {self.num_inputs} inputs"
        )


def _vote(votes: Float[Array, "N K"], priors: Float[Array, " K"], smoothing: Any) -> Array:
    empty = jnp.all(votes == 0, axis=1, keepdims=True) & (smoothing == 0)
    votes += (smoothing + empty.astype(votes.dtype)) * priors[None]
    return jnp.divide(votes, votes.sum(axis=1, keepdims=True))


def _votes_at(fit: CellVoteFit, x: Array) -> Array:
    codes = fit.placed_model.codes(x)
    place = _search(fit.cells, codes)
    found = jnp.all(take(fit.cells, place) == codes, axis=1, keepdims=True).astype(x.dtype)
    # A product, so that the NaN of a failed fit shows in empty cells too.
    return take(fit.votes, place) * jnp.where(jnp.isfinite(x).all(1, keepdims=True), found, jnp.nan)


def _sort_order(codes: Int[Array, "N W"]) -> Int[Array, " N"]:
    """The order of a dictionary. A stable sort for each word keeps the program's size fixed."""

    def sort(order: Array, word: Array) -> tuple[Array, None]:
        return lax.sort_key_val(take(word, order), order)[1], None

    return lax.scan(sort, jnp.arange(len(codes), dtype=jnp.int32), codes.T, reverse=True)[0]


def _search(cells: Int[Array, "C W"], codes: Int[Array, "N W"]) -> Int[Array, " N"]:
    """By bisection, the last of the sorted `cells` that does not come after each code."""

    def narrow(place: Array, step: Any) -> tuple[Array, None]:
        trial = jnp.minimum(place + step, len(cells) - 1)
        gaps = take(cells, trial) - codes
        first_gap = jnp.take_along_axis(gaps, jnp.argmax(gaps != 0, axis=1, keepdims=True), axis=1)
        return jnp.where(first_gap[:, 0] <= 0, trial, place), None

    steps = 2 ** np.arange(len(cells).bit_length(), dtype=np.int32)[::-1]
    return lax.scan(narrow, jnp.zeros(len(codes), jnp.int32), steps)[0]
