"""The methods that only large problems take, against Newton's own and optimality conditions."""

import jax
import numpy as np
import pytest
from common import assert_close, difference
from scipy import special

import jaxprml as jp
from jaxprml.likelihoods import Bernoulli, Categorical, Poisson
from jaxprml.penalties import ElasticNet, Lasso, Ridge

_rng = np.random.default_rng(13)
X = _rng.normal(size=(9000, 60)) * np.geomspace(0.01, 100, 60) + 1e4
F = (X - 1e4)[:, ::12] @ (1 / np.geomspace(0.01, 100, 60)[::12])
LABELS = _rng.uniform(size=len(X)) < special.expit(F)
CLASSES = np.argmax(np.outer(F, [-1, 0, 1]) + _rng.gumbel(size=(len(X), 3)), axis=1)
CASES = {
    "bernoulli": (Bernoulli(), LABELS),
    "poisson": (Poisson(), _rng.poisson(50 * np.exp(F / 2))),
    "softmax": (Categorical(), CLASSES),
}


def by_newton(model, x, t, weights=None):
    """A cap on the steps rules out the quasi-Newton method."""
    return jp.fit(model, x, t, weights=weights, max_steps=200)


@pytest.mark.parametrize("name", CASES)
def test_quasi_newton_equals_newton(name):
    likelihood, t = CASES[name]
    model = jp.Linear(None, likelihood, Ridge(1.0))
    fit, expected = jp.fit(model, X, t), by_newton(model, X, t)
    assert fit.steps != expected.steps
    assert_close(fit.coef, expected.coef)
    assert_close(fit.objective, expected.objective, 1e-12)
    assert_close(fit.predictive(X).mean, expected.predictive(X).mean)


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
