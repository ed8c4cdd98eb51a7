"""The methods that only large problems take, against Newton's own and optimality conditions."""

import jax
import numpy as np
import pytest
from common import assert_close, difference
from scipy import special

import jaxprml as jp
from jaxprml.likelihoods import Bernoulli, Categorical, Huber, Poisson
from jaxprml.penalties import ElasticNet, Lasso, Ridge
from jaxprml.resolution import unresolved_columns
from jaxprml.solvers.design import Design

_rng = np.random.default_rng(13)
X = _rng.normal(size=(9000, 60)) * np.geomspace(0.01, 100, 60) + 1e4
F = (X - 1e4)[:, ::12] @ (1 / np.geomspace(0.01, 100, 60)[::12])
LABELS = _rng.uniform(size=len(X)) < special.expit(F)
CLASSES = np.argmax(np.outer(F, [-1, 0, 1]) + _rng.gumbel(size=(len(X), 3)), axis=1)
CASES = {
    "bernoulli": (Bernoulli(), LABELS),
    "poisson": (Poisson(), _rng.poisson(50 * np.exp(F / 2))),
    "huber": (Huber(0.5), 100 + F + _rng.standard_t(2, len(X))),
    "softmax": (Categorical(), CLASSES),
}


def by_newton(model, x, t, weights=None):
    """A cap on the steps rules out the quasi-Newton method."""
    return jp.fit(model, x, t, weights=weights, max_steps=200)


@pytest.mark.parametrize(
    ("name", "penalty"),
    [("bernoulli", Ridge(1.0)), ("poisson", Ridge(1.0)), ("huber", None), ("softmax", Ridge(1.0))],
)
def test_quasi_newton_equals_newton(name, penalty):
    likelihood, t = CASES[name]
    model = jp.Linear(None, likelihood, penalty)
    fit, expected = jp.fit(model, X, t), by_newton(model, X, t)
    assert fit.steps != expected.steps
    assert_close(fit.coef, expected.coef)
    assert_close(fit.objective, expected.objective, 1e-12)
    assert_close(fit.predictive(X).mean, expected.predictive(X).mean)


@pytest.mark.parametrize("name", ["bernoulli", "softmax"])
@pytest.mark.parametrize("offset", [0, 300, 1e5, 1e9])
def test_quasi_newton_keeps_its_digits_however_far_the_columns_lie_from_zero(name, offset):
    likelihood, t = CASES[name]
    x = np.round((X - 1e4) / np.geomspace(0.01, 100, 60) * 1024) / 1024  # A shift is then exact.
    model = jp.Linear(None, likelihood, Ridge(1.0))
    fit, expected = jp.fit(model, x + offset, t), by_newton(model, x, t)
    assert fit.steps != expected.steps
    assert_close(fit.coef, expected.coef, 1e-10)


def test_a_weak_ridge_on_a_level_without_counts_has_its_optimum():
    x, t, lam = X - 1e4, CASES["poisson"][1].copy(), 1e-9
    x[:, 0], t[:3] = np.arange(len(x)) < 3, 0
    model = jp.Linear(None, Poisson(), Ridge(lam))
    for fit in jp.fit(model, x, t), by_newton(model, x, t):
        assert_close(np.sum(fit.predict(x)[:3]), -lam * fit.coef[0], 1e-6)


def test_a_weak_ridge_keeps_the_rows_of_a_softmax_summing_to_zero():
    model = jp.Linear(None, Categorical(), Ridge(1e-11))
    fit, expected = jp.fit(model, X, CLASSES), by_newton(model, X, CLASSES)
    assert np.abs(expected.coef.sum(axis=1)).max() < 1e-12 * np.abs(expected.coef).max()
    assert expected.steps < 20
    assert_close(fit.coef, expected.coef)


def test_a_large_fit_shares_a_coefficient_between_equal_columns_under_a_weak_ridge():
    x = X - 1e4
    x[:, 47] = x[:, 48]
    coef = jp.fit(jp.Linear(None, Bernoulli(), Ridge(1e-9)), x, LABELS).coef
    assert_close(coef[47], coef[48], 1e-6)


@pytest.mark.parametrize("rows", [1, 500, len(X)])
def test_a_large_fit_without_a_penalty_tells_of_separable_rows(rows):
    x, t = X - 1e4, LABELS.copy()
    x[:, 0] = np.where(np.arange(len(x)) < rows, np.where(t, 1, -1), 0)
    with pytest.raises(jp.FitError, match="NO_OPTIMUM"):
        jp.fit(jp.Linear(likelihood=Bernoulli()), x, t)


@pytest.mark.parametrize(("rows", "columns"), [(1025, 3), (4099, 150), (1500, 300)])
def test_the_gram_matrix_of_many_rows(rows, columns):
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(rows, columns)) + 1e6, rng.normal(size=(rows, 2))
    weights, whole = rng.integers(0, 3, rows) / 2, np.column_stack([np.ones(rows), x - x[0]])
    gram, cross = jax.jit(Design.gram_and_cross)(Design(x, x[0], True), weights, t)
    assert_close(gram, whole.T * weights @ whole, 1e-13)
    assert_close(cross, whole.T * weights @ t, 1e-13)


def test_float32_is_judged_on_all_rows_where_a_sample_cannot_clear_a_column():
    x = np.ones((1000, 3), np.float32)
    x[:, 0], x[1::2, 1], x[1, 2] = np.arange(1000), 1 + 2e-7, 2
    found = jax.jit(unresolved_columns)(x, np.ones(1000, np.float32))
    assert found.tolist() == [False, True, False]
    x[:], x[7, 2] = np.arange(1000)[:, None], 1e25
    found = jax.jit(unresolved_columns)(x, np.ones(1000, np.float32))
    assert found.tolist() == [False, False, True]


def test_quasi_newton_in_float32_under_grad_and_where_it_gives_up():
    x = X - 1e4

    def size(lam, x):
        return np.ones(60) @ jp.fit(jp.Linear(None, Bernoulli(), Ridge(lam)), x, LABELS).coef

    assert_close(size(1.0, x.astype(np.float32)), size(1.0, x), 1e-4)
    assert_close(jax.grad(size)(1.0, x), difference(lambda lam: size(lam, x), 1.0), 1e-6)
    with pytest.raises(jp.FitError, match="NO_OPTIMUM"):
        jp.fit(jp.Linear(None, Bernoulli(), Ridge(0.0)), x, F > 0)


@pytest.mark.filterwarnings("ignore:The best .* is on the edge")
def test_folds_that_share_their_passes_equal_separate_fits():
    model, ids = jp.Linear(None, Bernoulli(), Ridge(1.0)), np.arange(len(X)) % 3
    lams = np.array([100, 50, 25, 25, 12, 0.01])
    result = jp.sweep(
        model, X, LABELS, over={"penalty.lam": lams}, criterion=jp.criteria.KFold(folds=ids)
    )
    for lam, score in zip(lams, result.scores, strict=True):
        own = jp.replace(model, {"penalty.lam": lam})
        each = [
            by_newton(own, X, LABELS, ids != k).predictive(X).log_prob(LABELS) for k in range(3)
        ]
        assert_close(score, -np.choose(ids, each).mean())


@pytest.mark.parametrize("intercept", [True, False])
def test_a_screened_logistic_path_meets_its_optimality_conditions(intercept):
    x, t = _rng.normal(size=(30, 400)), np.arange(30) % 2
    model = jp.Linear(None, Bernoulli(), Lasso(1.0), intercept)
    lams = np.asarray(jp.lambda_grid(model, x, t, 8))
    fits = jax.device_get(jp.sweep(model, x, t, over={"penalty.lam": lams}).fits)
    pulls = (t - special.expit(fits.coef @ x.T + fits.intercept[:, None])) @ x / (lams[:, None] / 2)
    assert np.abs(pulls).max() < 1 + 1e-9
    assert np.abs(pulls - np.sign(fits.coef))[fits.coef != 0].max() < 1e-9
    assert_close(jp.fit(jp.replace(model, {"penalty.lam": lams[-1]}), x, t).coef, fits.coef[-1])
    cleared = jp.fit(
        jp.replace(model, {"penalty.lam": 2 * lams[0]}),
        x,
        t,
        init=np.full(400, 1e-15) * (np.arange(400) < 3),
    )
    assert not cleared.coef.any()


@pytest.mark.parametrize("dependent", [False, True])
def test_a_tall_elastic_net_meets_its_conditions(dependent):
    x, weights = X.copy(), np.arange(len(X)) % 3
    if dependent:
        x[:, 1], x[:, 2] = x[:, 48], 0.1
    fit = jp.fit(jp.Linear(penalty=ElasticNet(600.0)), x, F + 1e6, weights=weights)
    own = x - np.average(x, 0, weights)
    residuals = F - np.average(F, weights=weights) - own @ fit.coef
    pull, chosen = (weights * residuals) @ own - 300 * fit.coef, np.asarray(fit.coef != 0)
    assert 0 < chosen.sum() < 60
    assert_close(pull[chosen], 150 * np.sign(fit.coef[chosen]), 1e-6)
    assert np.all(np.abs(pull[~chosen]) <= 150)
    assert_close(fit.predict(x) - 1e6, F - residuals, 1e-8)
    assert_close(fit.noise_variance, np.average(residuals**2, weights=weights))


def test_a_budget_on_many_rows_is_the_lasso_at_its_lam():
    def within(t):
        return jp.fit_budget(jp.Linear(penalty=Lasso(1.0)), X[:400], t, 1.0)

    t, move = F[:400], np.cos(np.arange(400))
    fit, slope = jax.jvp(lambda t: within(t).coef, (t,), (move,))
    assert_close(np.abs(fit).sum(), 1.0)
    assert_close(fit, jp.fit(within(t).placed_model, X[:400], t).coef)
    assert_close(slope, difference(lambda t: within(t).coef, t, move, 1e-5), 1e-5)
    with pytest.raises(ValueError, match="t holds nan"):
        within(np.append(np.nan, t[1:]))
