"""The families of problems. Each has one shape, so that it compiles once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

import jaxprml as jp
from stress import classifiers, linear
from stress.data import Rows, draw, log_uniform
from stress.verdict import Verdict

TALL, WIDE, LONG = (60, 8), (16, 30), (520, 4)
#: Large enough for quasi-Newton steps, and for a Gram matrix made of several blocks and panels.
LARGE, BLOCKED = (3000, 30), (3500, 80)
#: Problem n belongs to family n // SPAN.
SPAN = 10_000

type Choose = Callable[[Generator, Rows], Any]


def fit_at_once(model: Any, rows: Rows) -> jp.Fit:
    return jp.fit(model, rows.x, rows.t, weights=rows.weights, strict=False)


def fit_in_chunks(model: jp.Linear, rows: Rows) -> jp.Fit:
    order = np.argsort(rows.weights == 0, stable=True)  # Dealt in turn, so no chunk is empty.
    first, second, third = ([a[order[i::3]] for a in rows] for i in range(3))
    one = jp.streaming.update(jp.streaming.init(model, *first), *second)
    return jp.streaming.fit(jp.streaming.merge(one, jp.streaming.init(model, *third)), strict=False)


class Family(NamedTuple):
    """How to draw a problem, fit it and judge the fit."""

    target: str | int
    choose: Choose
    judge: Callable[[Any, Rows, Any], Verdict]
    shape: tuple[int, int] = TALL
    dtype: type = np.float64
    fit: Callable[[Any, Rows], jp.Fit] = fit_at_once

    def count(self, each: int) -> int:
        """How many problems a run draws. Large ones are slow to judge, so they get a fifth."""
        return -(-each // 5) if self.shape in (LARGE, BLOCKED) else each


def _spread(values: np.ndarray, weights: np.ndarray) -> float:
    centred = values - np.average(values, 0, weights)
    return float(np.sqrt(np.mean(np.average(centred**2, 0, weights)))) or 1.0


def _strength(rng: Generator, rows: Rows, q: float, t_unit: float) -> float:
    """Mostly within sight of the data's own scale, and sometimes far outside it."""
    unit = rows.weights.sum() * _spread(rows.x, rows.weights) ** q * t_unit ** (2 - q)
    digits = 16 if rows.x.dtype == np.float64 else 7
    factors = [0, log_uniform(rng, -digits, digits), log_uniform(rng, -digits / 2, 0)]
    return float(rows.x.dtype.type(unit * rng.choice(factors, p=[0.05, 0.3, 0.65])))


def _linear(likelihood: str, penalty: str | None, **options: Any) -> Family:
    target = {"Poisson": "count", "Bernoulli": 2, "Categorical": 3}.get(likelihood, "real")

    def choose(rng: Generator, rows: Rows) -> jp.Linear:
        t_unit = _spread(rows.t, rows.weights) if target == "real" else 1.0
        fields = {"classes": range(target)} if isinstance(target, int) else {}
        if likelihood == "Huber":
            fields = {"delta": t_unit * log_uniform(rng, -5, 1)}
        q, more = 2 if penalty == "Ridge" else 1, ()
        if penalty == "Lq":
            more = (q := rng.choice([1, 2, rng.uniform(0.1, 1), *rng.uniform(1, [1.2, 2, 5])]),)
        if penalty == "ElasticNet":
            more = (rng.choice([0, 1, 1 - log_uniform(rng, -9, 0), *rng.uniform(size=3)]),)
        chosen = penalty and getattr(jp.penalties, penalty)(_strength(rng, rows, q, t_unit), *more)
        return jp.Linear(None, getattr(jp.likelihoods, likelihood)(**fields), chosen)

    return Family(target, choose, linear.judge, **options)


def _svm(kernel: str, classes: int = 2, **options: Any) -> Family:
    def choose(rng: Generator, rows: Rows) -> jp.SVM:
        variance = rows.x.shape[1] * _spread(rows.x, rows.weights) ** 2
        chosen, unit = jp.kernels.Linear(), variance
        if kernel == "RBF":
            chosen, unit = jp.kernels.RBF(log_uniform(rng, -4, 4) / variance), 1
        if kernel == "Polynomial":
            gamma = log_uniform(rng, -2, 1) / np.mean(rows.x**2) / rows.x.shape[1]
            chosen, unit = jp.kernels.Polynomial(3, gamma, rng.choice([0, 1])), 1
        costs = [np.inf, log_uniform(rng, -10, 12), log_uniform(rng, -2, 4)]
        cost = rng.choice(costs, p=[0.1, 0.3, 0.6]) / unit / rows.weights.mean()
        return jp.SVM(chosen, cost, classes=range(classes))

    return Family(classes, choose, classifiers.judge_svm, **options)


def _gaussian(covariance: str, **options: Any) -> Family:
    def choose(rng: Generator, rows: Rows) -> jp.GaussianClassifier:
        shrinkage = rng.choice([0, 0, 1, rng.uniform(), log_uniform(rng, -12, 0)])
        return jp.GaussianClassifier(covariance, shrinkage, classes=range(3))

    return Family(3, choose, classifiers.judge_gaussian, **options)


# New families go at the end, so that problems keep their numbers.
FAMILIES = {
    "least squares": _linear("Gaussian", None),
    "least squares, wide": _linear("Gaussian", None, shape=WIDE),
    "ridge": _linear("Gaussian", "Ridge"),
    "ridge, wide": _linear("Gaussian", "Ridge", shape=WIDE),
    "lasso": _linear("Gaussian", "Lasso"),
    "lasso, wide": _linear("Gaussian", "Lasso", shape=WIDE),
    "elastic net, wide": _linear("Gaussian", "ElasticNet", shape=WIDE),
    "Lq": _linear("Gaussian", "Lq"),
    "logistic": _linear("Bernoulli", None),
    "logistic ridge": _linear("Bernoulli", "Ridge"),
    "logistic ridge, wide": _linear("Bernoulli", "Ridge", shape=WIDE),
    "logistic lasso": _linear("Bernoulli", "Lasso"),
    "softmax ridge": _linear("Categorical", "Ridge"),
    "softmax elastic net": _linear("Categorical", "ElasticNet"),
    "Poisson ridge": _linear("Poisson", "Ridge"),
    "Huber ridge": _linear("Huber", "Ridge"),
    "SVM linear": _svm("Linear"),
    "SVM polynomial, 3 classes": _svm("Polynomial", 3),
    "SVM RBF, 520 rows": _svm("RBF", shape=LONG),
    "LDA": _gaussian("shared"),
    "QDA": _gaussian("full"),
    "naive Bayes": _gaussian("diagonal"),
    "streamed ridge": _linear("Gaussian", "Ridge", fit=fit_in_chunks),
    "ridge, float32": _linear("Gaussian", "Ridge", dtype=np.float32),
    "lasso, float32": _linear("Gaussian", "Lasso", dtype=np.float32),
    "logistic ridge, float32": _linear("Bernoulli", "Ridge", dtype=np.float32),
    "SVM RBF, float32": _svm("RBF", dtype=np.float32),
    "logistic, float32": _linear("Bernoulli", None, dtype=np.float32),
    "large ridge": _linear("Gaussian", "Ridge", shape=BLOCKED),
    "large lasso": _linear("Gaussian", "Lasso", shape=BLOCKED),
    "large logistic": _linear("Bernoulli", None, shape=LARGE),
    "large logistic ridge": _linear("Bernoulli", "Ridge", shape=BLOCKED),
    "large softmax ridge": _linear("Categorical", "Ridge", shape=LARGE),
    "large Poisson ridge": _linear("Poisson", "Ridge", shape=LARGE),
    "large Huber ridge": _linear("Huber", "Ridge", shape=LARGE),
    "large logistic ridge, float32": _linear("Bernoulli", "Ridge", shape=LARGE, dtype=np.float32),
}


def problem(number: int) -> tuple[Family, Any, Rows]:
    """The family, the model and the data of the problem with this number."""
    family, rng = list(FAMILIES.values())[number // SPAN], np.random.default_rng(number)
    rows = draw(rng, family.shape, family.target, family.dtype)
    return family, family.choose(rng, rows), rows
