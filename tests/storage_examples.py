"""An object of every savable class, and the script that keeps them as files.

    python tests/storage_examples.py            writes the examples that have no file yet
    python tests/storage_examples.py NAME ...   writes these anew

A file that a release has shipped with stands for what users have saved, and is never written anew.
The same goes for the names of the classes and functions here.
"""

import datetime as dt
import decimal
import enum
import fractions
import json
import sys
import uuid
import zoneinfo
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxprml as jp
from jaxprml import bases, kernels, likelihoods, penalties
from jaxprml.storage.files import FORMAT

FIXTURES = Path(__file__).parent / "fixtures"

X = np.sin(np.arange(1, 49) ** 2).reshape(24, 2)
T = X @ [2, -1] + np.cos(3 * X[:, 0]) + 0.2 * np.cos(np.arange(24) ** 2)
TWO = np.array(["low", "high"])[np.digitize(T, [np.median(T)])]
THREE = np.digitize(T, np.quantile(T, [1 / 3, 2 / 3]))
FRAME = pd.DataFrame(X, columns=["a", "b"])
NEW = np.cos(np.arange(1, 9) ** 2).reshape(4, 2)
# Levels of text, of categories out of order, of days, and of numbers that float32 would merge.
TABLE = FRAME.assign(
    city=np.tile(["Oslo", "Lima", "Kyiv"], 8),
    size=pd.Categorical(np.repeat(["S", "L", "M"], 8), ["S", "M", "L"]),
    day=np.tile(np.array(["2024-01-01", "2024-02-29"], "M8[D]"), 12),
    shop=2**30 + np.arange(24) // 5,
)
WEIGHTS = np.tile([0.0, 1, 2, 5], 6)


class Layer(NamedTuple):
    matrix: np.ndarray
    shift: float


class Grade(enum.Enum):
    PASS = "p"
    FAIL = "f"


class Cauchy(likelihoods.Likelihood):
    scale: float

    def log_prob(self, f, t):
        return jax.scipy.stats.cauchy.logpdf(t, f, self.scale)


class Cosine(kernels.Kernel):
    """It is NaN at a row of zeros."""

    def matrix(self, a, b):
        return a @ b.T / jnp.outer(jnp.linalg.norm(a, axis=1), jnp.linalg.norm(b, axis=1))


def network(params, x):
    layer = params["layers"][0]
    return params["gain"] * jnp.tanh(x @ layer.matrix + layer.shift)


CUSTOM = [Layer, Grade, Cauchy, Cosine, network]
NETWORK = bases.Custom(network, {"layers": [Layer(X[:3].T, 0.5)], "gain": 2.0})
# Enough features for the dual form of a posterior. They repeat, so that the file is small.
WIDE = bases.Gaussian(centers=np.repeat(X[:5], 220, axis=0), width=1.0)
BY_COLUMN = bases.Columns(
    {
        "city": bases.OneHot(drop_first=True),
        ("size", "day", "shop"): bases.OneHot(),
        "a": (bases.Standardize(), bases.Polynomial(2)),
    },
    rest=bases.Gaussian(2),
)
BAYESIAN = jp.Linear(bases.Polynomial(2), likelihoods.Gaussian(), penalties.Ridge(0.1))
RIDGE = jp.Linear(penalty=penalties.Ridge(1.0))
PARIS = zoneinfo.ZoneInfo("Europe/Paris")

#: Pairs of labels, of each type that labels and column names may have.
LABELS = [
    ("no", "sí \U0001f642"),
    (-1, 2**70),
    (False, True),
    (0.0, 0.1),
    (-np.inf, np.inf),
    (b"\x00", b"\xff"),
    (("a", 1), ("a", (2.0, None))),
    (frozenset([1]), frozenset()),
    (Grade.PASS, Grade.FAIL),
    (decimal.Decimal("1.10"), fractions.Fraction(1, 3)),
    (uuid.UUID(int=1), uuid.UUID(int=2)),
    (dt.date(2024, 2, 29), dt.datetime(2024, 3, 1, 0, 0, 0, 5)),
    (dt.datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1), dt.time(9, tzinfo=dt.UTC)),
    (dt.timedelta(-1, 2, 3), dt.timedelta(0)),
    (np.datetime64("2024-02-29"), np.datetime64(1, "ns")),
    (np.timedelta64(3, "M"), np.timedelta64(4, "M")),
    (np.int16(3), np.float64(0.5), np.str_("a"), np.True_),
    (pd.Timestamp("2024-01-01 00:00:00.000000001"), pd.Timestamp("2024-07-01", tz=PARIS)),
    (pd.Timedelta(1, "ns"), pd.Period("2024Q1")),
    (pd.Interval(0, 1), pd.Interval(0.5, 2.0, "left")),
]

#: What a file must give back exactly. An entry never changes: add another.
VALUES = {
    "labels": LABELS,
    "containers": OrderedDict(b=[None, ()], a={1: "one", (2, 3): float("nan")}),
    "columns": [BY_COLUMN, bases.Columns({0: bases.OneHot(["b", "a"]), -1: None})],
    "models": [
        jp.Linear(
            bases.Gaussian(3), likelihoods.Poisson(), penalties.Lasso([1, 2], groups=[0, 1, 1])
        ),
        jp.Linear(
            (bases.Sigmoid(2, [0, 1], 0.5), bases.BSpline(5)),
            likelihoods.Huber(2.0, 1.0),
            penalties.Lq(0.5, 1.5),
            intercept="penalized",
        ),
        jp.Linear(NETWORK, Cauchy(0.5), penalties.ElasticNet(1.0, 0.25), intercept=False),
        jp.SVM(kernels.Polynomial(3), C=np.inf, classes=[True, False]),
        jp.SVM(kernels.Sigmoid(0.5, -1.0), classes=[2.0, 1.0]),
    ],
}


def _over(model, path, values, t):
    return jax.vmap(lambda v: jp.fit(jp.replace(model, {path: v}), X, t))(jnp.array(values))


def _stream(model, x, t, **options):
    state = jp.streaming.init(model, x[:8], t[:8], **options)
    for start in 8, 16:
        state = jp.streaming.update(state, x[start : start + 8], t[start : start + 8])
    return state


def _resumed(state):
    t = jp.streaming.fit(state).predict(NEW)[::-1]
    return jp.streaming.fit(jp.streaming.update(state, NEW, t)).predict(NEW)


RESULTS = {
    "linear": lambda: jp.fit(jp.Linear(bases.Polynomial(3)), FRAME, np.c_[T, T**2]),
    "float32": lambda: jp.fit(RIDGE, X.astype(np.float32), T.astype(np.float32)),
    "lasso_batch": lambda: _over(
        jp.Linear(bases.Gaussian(3), penalty=penalties.Lasso(1.0)), "penalty.lam", [0.1, 1.0], T
    ),
    "splines": lambda: jp.fit(
        jp.Linear(bases.BSpline(5), likelihoods.Huber(0.5), penalties.ElasticNet(0.1, 0.5)), X, T
    ),
    "counts": lambda: jp.fit(
        jp.Linear(bases.Sigmoid(2), likelihoods.Poisson(), penalties.Lq(0.5, 1.5)), X, THREE
    ),
    "custom": lambda: jp.fit(jp.Linear(NETWORK, Cauchy(0.5), penalties.Ridge(0.1)), X, T),
    "table": lambda: jp.fit(jp.Linear(BY_COLUMN, penalty=penalties.Ridge(0.1)), TABLE, T),
    "softmax": lambda: jp.fit(
        jp.Linear(bases.Standardize(), likelihoods.Categorical(), penalties.Ridge(1.0)), X, THREE
    ),
    "svm": lambda: jp.fit(jp.SVM(kernels.RBF(), 10.0), FRAME, THREE, weights=WEIGHTS),
    "svm_batch": lambda: _over(jp.SVM(kernels.Polynomial(2, coef0=1)), "C", [0.5, 50.0], TWO),
    "svm_sigmoid": lambda: jp.fit(jp.SVM(kernels.Sigmoid(0.1)), X, TWO[:, None]),
    "calibrated": lambda: jp.calibrate(jp.SVM(kernels.Linear()), FRAME, TWO),
    "generative": lambda: jp.fit(jp.GaussianClassifier("full", 0.1), X, THREE),
    "cells": lambda: jp.fit(jp.CellVote((2, 3), smoothing=1.0), X, TWO),
    "posterior": lambda: jp.posterior(BAYESIAN, FRAME, pd.DataFrame({"t": T, "u": T**2})),
    "posterior_wide": lambda: jp.posterior(
        jp.Linear(WIDE, likelihoods.Gaussian(4.0), penalties.Ridge(1.0)), X[:3], T[:3]
    ),
    "posterior_logistic": lambda: jp.posterior(
        jp.Linear(None, likelihoods.Bernoulli(), penalties.Ridge(1.0)), X, TWO
    ),
    "stream": lambda: _stream(BAYESIAN, FRAME, np.c_[T, T**2], forgetting=0.9),
    "sweep": lambda: jp.sweep(
        jp.Linear(bases.Polynomial(1), penalty=penalties.Ridge(1.0)),
        X,
        T,
        over={"basis.degree": [1, 2], "penalty.lam": [0.1, 1.0]},
        criterion=jp.criteria.LeaveOneOut(),
        keep_fits=True,
    ),
    "tuning": lambda: jp.tune(RIDGE, X, T, over=["penalty.lam"], criterion=jp.criteria.Evidence()),
}

#: What users ask of a result. A file's answers are kept for each question that applies to it.
QUESTIONS = {
    "predict": lambda fit: fit.predict(NEW),
    "predict_table": lambda fit: fit.predict(TABLE.iloc[::5, ::-1]),
    "predict_proba": lambda fit: fit.predict_proba(NEW),
    "decision_function": lambda fit: fit.decision_function(NEW),
    "std": lambda fit: fit.predictive(NEW).std,
    "status": lambda result: result.status,
    "input_names": lambda fit: fit.input_names,
    "feature_names": lambda fit: fit.feature_names[:20],
    "coef": lambda fit: fit.coef[:10],
    "intercept": lambda fit: fit.intercept,
    "support": lambda fit: fit.support,
    "log_density": lambda fit: fit.log_density(NEW),
    "log_evidence": lambda belief: belief.log_evidence,
    "updated": lambda belief: jp.posterior(
        belief.placed_model, NEW, belief.predict(NEW)[::-1], prior=belief
    ).predict(NEW),
    "streamed": lambda state: jp.streaming.fit(state).predict(NEW),
    "resumed": _resumed,
    "best_lam": lambda search: search.best_params["penalty.lam"],
    "best_predict": lambda search: search.best_fit.predict(NEW),
    "grid_predict": lambda sweep: sweep.fits.predict(NEW),
    "history": lambda tuning: tuning.history.scores,
}


def _answers(result):
    for name, question in QUESTIONS.items():
        try:
            yield name, np.asarray(question(result)).tolist()
        except (AttributeError, NotImplementedError, TypeError, ValueError):
            continue


def file_of(name):
    return FIXTURES / f"format{FORMAT}" / ("values" if name in VALUES else "") / f"{name}.npz"


def write(name):
    (path := file_of(name)).parent.mkdir(parents=True, exist_ok=True)
    if name in VALUES:
        jp.save(path, VALUES[name])
        return
    jp.save(path, result := RESULTS[name]())
    path.with_suffix(".json").write_text(json.dumps(dict(_answers(result))) + "\n")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for name in sys.argv[1:] or [n for n in VALUES | RESULTS if not file_of(n).exists()]:
        write(name)
