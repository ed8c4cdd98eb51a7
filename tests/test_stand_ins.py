"""Cross-validation of many rows on a few made-up ones, against refits on the real ones."""

import jax
import numpy as np
import pytest
from common import assert_close, difference, ridge

import jaxprml as jp
from jaxprml.inputs import Data
from jaxprml.models.stand_ins import stand_ins
from jaxprml.penalties import ElasticNet, Lasso, Ridge

_rng = np.random.default_rng(5)
N, M = 22_000, 12
X = (_rng.normal(size=(N, M)) + _rng.normal(size=(N, 1)) + 30) * np.geomspace(1e-2, 1e2, M)
T = X[:, 6:9] @ [1, -0.3, 0.05] + 5 * _rng.normal(size=N)
FOLDS = np.repeat([0, 1, 2], [10_000, 7_000, 5_000])
WEIGHTS = _rng.integers(0, 4, N) / 2
MODEL, CRITERION = jp.Linear(penalty=Ridge(300.0)), jp.criteria.KFold(folds=FOLDS)


def refitted(x, t, lam=300.0, weights=WEIGHTS):
    fits = [ridge(x, t, lam, weights * (k != FOLDS)) for k in range(3)]
    errors = np.choose(FOLDS, [t - x @ coef - intercept for coef, intercept in fits])
    return np.average(errors**2, weights=weights)


def with_column(values):
    return np.column_stack([values, X[:, 1:]])


def thirds(x, t):
    index = np.arange(N // 3 * 3).reshape(3, -1)
    return stand_ins(Data(x, t, WEIGHTS), (index, np.ones(index.shape)))


def test_each_part_keeps_its_sums():
    rows = thirds(X, T)
    found = np.column_stack([np.ones(len(rows.x)), rows.x, rows.t]).reshape(3, 2 * (M + 1), -1)
    real = np.column_stack([np.ones(N), X, T])[: N // 3 * 3].reshape(3, N // 3, -1)
    weights = np.reshape(rows.weights, (3, -1)), WEIGHTS[: N // 3 * 3].reshape(3, -1)
    sums = [
        np.einsum("kn,kna,knb->kab", w, a, a) for w, a in zip(weights, (found, real), strict=True)
    ]
    np.testing.assert_allclose(*sums, rtol=1e-12)


@pytest.mark.parametrize(
    "x",
    [
        X,
        with_column(X[:, 1]),
        with_column(np.full(N, 0.1)),
        with_column(FOLDS == 2),
        with_column(np.where(WEIGHTS > 0, X[:, 0], 1e30)),
    ],
    ids=["plain", "repeated", "constant", "in one fold", "wild where absent"],
)
def test_the_score_is_that_of_refits(x):
    expected = refitted(np.where(WEIGHTS[:, None] > 0, x, 0), T)
    assert_close(jp.score(MODEL, x, T, CRITERION, weights=WEIGHTS), expected, 1e-11)


def test_whole_numbers_far_from_zero_keep_their_digits():
    counts = np.round(T)
    assert thirds(with_column(counts + 2.0**45), T) is None
    assert thirds(X, counts + 2.0**45) is None


@pytest.mark.parametrize(("argument", "value"), [("x", np.nan), ("t", np.inf), ("weights", -1)])
def test_a_bad_value_is_named(argument, value):
    arguments = {"x": X.copy(), "t": T.copy(), "weights": WEIGHTS + 1}
    arguments[argument][7] = value
    with pytest.raises(ValueError, match="row 7"):
        jp.score(MODEL, criterion=CRITERION, **arguments)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_sweep_and_its_best_fit_are_those_of_the_real_rows(intercept):
    model = jp.Linear(penalty=ElasticNet(1.0), intercept=intercept)
    over = {"penalty.lam": np.geomspace(1e6, 1e-2, 6)}
    real = jp.criteria.KFold(folds=FOLDS, loss=lambda fit, x, t: (t - fit.predict(x)) ** 2)
    found, expected = (jp.sweep(model, X, T, over=over, criterion=c) for c in (CRITERION, real))
    assert_close(found.scores, expected.scores)
    for name in "coef", "objective", "noise_precision":
        assert_close(getattr(found.best_fit, name), getattr(expected.best_fit, name))


def test_several_targets():
    t = np.column_stack([T, X[:, 0] - T])
    found = jp.score(MODEL, X, t, CRITERION, weights=WEIGHTS, per_target=True)
    assert_close(found, [refitted(X, own) for own in t.T], 1e-11)


@pytest.mark.parametrize(("dtype", "noise"), [(np.float32, 1e-4), (np.float64, 1e-13)])
def test_a_nearly_exact_fit_keeps_its_small_score(dtype, noise):
    x = (X - X.mean(axis=0)) / X.std(axis=0)
    errors = noise * np.random.default_rng(0).normal(size=N)
    found = jp.score(jp.Linear(), dtype(x), dtype(x[:, 0] - x[:, 1] + errors), CRITERION)
    assert_close(found, refitted(x, errors, 0.0, np.ones(N)), 1e-3)


def test_derivatives_in_a_penalty_and_in_the_rows():
    def score(lam, t):
        return jp.score(jp.Linear(penalty=Ridge(lam)), X, t, CRITERION, weights=WEIGHTS)

    slope = difference(lambda lam: refitted(X, T, lam), 300.0, step=1.0)
    assert_close(jax.grad(score)(300.0, T), slope, 1e-6)
    slope = difference(lambda t: refitted(X, t), T, X[:, 0] * T, step=1.0)
    assert_close(jax.grad(score, 1)(300.0, T) @ (X[:, 0] * T), slope)


def test_tune_finds_a_minimum_on_the_real_rows():
    model = jp.Linear(penalty=Lasso(1.0))
    result = jp.tune(model, X, T, over=["penalty.lam"], criterion=CRITERION)
    score = jax.jit(lambda lam: jp.score(jp.Linear(penalty=Lasso(lam)), X, T, CRITERION))
    lam = result.best_params["penalty.lam"]
    assert_close(result.best_score, score(lam))
    assert min(score(lam * 0.8), score(lam * 1.25)) > result.best_score
