"""Random data with the flaws of real data, and worse."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator


class Rows(NamedTuple):
    """One problem's data. Rows of weight 0 vary the count without compiling anew."""

    x: np.ndarray
    t: np.ndarray
    weights: np.ndarray

    def present(self) -> "Rows":
        """The rows that have weight, in extended precision."""
        return Rows(*(np.asarray(a[self.weights > 0], np.longdouble) for a in self))

    def centred(self) -> np.ndarray:
        """x less its mean. A constant column becomes exactly 0."""
        x = self.x - self.x[0]
        return x - np.average(x, 0, self.weights)


def log_uniform(rng: Generator, low: float, high: float, size: int | None = None) -> np.ndarray:
    """Between 10**low and 10**high."""
    return 10 ** rng.uniform(low, high, size)


def draw(rng: Generator, shape: tuple[int, int], target: str | int, dtype: type) -> Rows:
    """`target` is "real", "count" or a number of classes."""
    digits = 12 if dtype == np.float64 else 5
    x = _inputs(rng, shape, digits)
    weights = _weights(rng, len(x))
    t = _targets(rng, x, target, np.flatnonzero(weights))
    if rng.random() < 0.25:  # Repeated rows, whose targets may disagree.
        copies, originals = rng.integers(len(x), size=(2, len(x) // 3))
        x[copies] = x[originals]
    if rng.random() < 0.2:  # Outliers, in a whole row or in one entry.
        column = rng.integers(shape[1]) if rng.random() < 0.5 else slice(None)
        x[rng.integers(len(x), size=2), column] *= log_uniform(rng, 1, digits / 2)
    if rng.random() < 0.25:
        x += rng.normal(size=shape[1]) * log_uniform(rng, 0, digits / 2) * x.std(axis=0)
    if rng.random() < 0.3:
        x *= log_uniform(rng, -digits / 4, digits / 4, shape[1])
    if rng.random() < 0.3:
        x *= log_uniform(rng, -digits / 2, digits / 2)
    if rng.random() < 0.15:
        x[:, 1] = x[:, 0] * rng.choice([1, -1, 2])
    if rng.random() < 0.1:
        x[:, -1] = rng.choice([0, 1, 0.1])
    return Rows(x.astype(dtype), t.astype(dtype), weights.astype(dtype))


def _inputs(rng: Generator, shape: tuple[int, int], digits: float) -> np.ndarray:
    kind = rng.random()
    if kind < 0.15:  # Few values, so that rows, pulls and margins tie.
        return rng.integers(rng.integers(2, 5), size=shape).astype(float)
    if kind < 0.2:
        return np.exp(rng.uniform(1, 4) * rng.normal(size=shape))
    left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    least = 1 / log_uniform(rng, 0, digits)
    values = np.geomspace(1, least, min(shape))
    if rng.random() < 0.3:
        values[: -rng.integers(1, 3)] = 1
    return left * values @ right * np.sqrt(shape[0])


def _weights(rng: Generator, count: int) -> np.ndarray:
    weights = [
        np.ones(count),
        np.ones(count),
        rng.integers(1, 5, count).astype(float),
        log_uniform(rng, -3, 3, count),
        np.full(count, log_uniform(rng, -6, 6)),
    ][rng.integers(5)]
    if rng.random() < 0.4:
        weights[rng.permutation(count)[rng.integers(4, count) :]] = 0
    return weights


def _targets(rng: Generator, x: np.ndarray, target: str | int, present: np.ndarray) -> np.ndarray:
    count, outputs = len(x), target if isinstance(target, int) else 1
    # Half of the signals also lie along the design's weakest directions.
    source = x if rng.random() < 0.5 else np.linalg.svd(x, full_matrices=False)[0]
    coef = rng.normal(size=(source.shape[1], outputs))
    coef[1:] *= rng.random((len(coef) - 1, 1)) < 0.6
    f = source @ coef
    f = (f - f.mean(axis=0)) / f.std()
    if target == "count":
        t = rng.poisson(np.exp(np.clip(rng.uniform(0, 3) * f[:, 0] + rng.uniform(-4, 10), -30, 20)))
        t[rng.choice(present)] += 10 ** rng.integers(1, 7) if rng.random() < 0.2 else 1
        return t
    if target == "real":
        t = f[:, 0] + rng.normal(size=count) * rng.choice([0, 1, 1, log_uniform(rng, -8, 2)])
        if rng.random() < 0.15:
            t = np.round(t)
        if rng.random() < 0.2:
            t[rng.integers(count, size=2)] += log_uniform(rng, 1, 6, 2)
        if rng.random() < 0.2:
            t += log_uniform(rng, 0, 4)
        return t * (log_uniform(rng, -6, 6) if rng.random() < 0.3 else 1)
    logits = log_uniform(rng, -1, 1.5) * f + rng.gumbel(size=f.shape)
    if rng.random() < 0.25:  # A class with a single row.
        logits[:, -1] = -np.inf
    t = logits.argmax(axis=1)
    t[rng.choice(present, outputs, replace=False)] = np.arange(outputs)
    return t
