"""`log_likelihood`, `log_prior` and `log_posterior`."""

import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.special
import scipy.stats
from common import TARGETS, WEIGHTS, K, M, T, X, assert_close
from numpy.testing import assert_array_equal

import jaxprml as jp
from jaxprml.likelihoods import Bernoulli, Categorical, Gaussian, Poisson
from jaxprml.penalties import ElasticNet, Lasso, Lq, Ridge

COEF = np.random.default_rng(2).normal(size=(M, K))
INTERCEPT = np.array([0.5, -1.0, 2.0])


def model_with(penalty, **fields):
    return jp.Linear(likelihood=Gaussian(4.0), penalty=penalty, **fields)


@pytest.mark.parametrize(
    "penalty",
    [
        Ridge(3.0),
        Lasso(0.7),
        *(Lq(3.0, q) for q in (0.5, 1.0, 1.5, 2.0, 6.0)),
        *(ElasticNet(3.0, ratio) for ratio in (0.0, 0.01, 0.5, 0.999, 0.99999, 1.0)),
    ],
    ids=repr,
)
def test_the_prior_integrates_to_1(penalty):
    log_prior = jax.jit(lambda w: jp.log_prior(model_with(penalty), w[None], 0.0))
    half, _ = scipy.integrate.quad(lambda w: np.exp(float(log_prior(w))), 0, np.inf, epsabs=1e-11)
    assert_close(2 * half, 1.0, 1e-8)
    assert log_prior(-0.3) == log_prior(0.3)


def test_priors_equal_their_distributions():
    lam = np.arange(1.0, M * K + 1).reshape(M, K)
    normal = scipy.stats.norm.logpdf(COEF, scale=lam**-0.5).sum()
    laplace = scipy.stats.laplace.logpdf(COEF, scale=2 / lam[:1]).sum()
    general = scipy.stats.gennorm.logpdf(COEF, 0.7, scale=(2 / lam[:, :1]) ** (1 / 0.7)).sum()
    assert_close(jp.log_prior(model_with(Ridge(lam)), COEF, INTERCEPT), normal)
    assert_close(jp.log_prior(model_with(Lasso(lam[:1])), COEF, INTERCEPT), laplace)
    assert_close(jp.log_prior(model_with(Lq(lam[:, 0], 0.7)), COEF, INTERCEPT), general)
    assert jp.log_prior(model_with(None), COEF, INTERCEPT) == 0


def test_a_penalised_intercept_has_a_prior():
    expected = scipy.stats.norm.logpdf(np.vstack([INTERCEPT, COEF]), scale=0.5).sum()
    model = model_with(Ridge(4.0), intercept="penalized")
    assert_close(jp.log_prior(model, COEF, INTERCEPT), expected)


def test_log_likelihood_with_weights_and_a_beta_for_each_target():
    beta = np.array([0.5, 1.0, 4.0])
    model = jp.Linear(likelihood=Gaussian(beta))
    each = scipy.stats.norm.logpdf(TARGETS, X @ COEF + INTERCEPT, beta**-0.5)
    found = jp.log_likelihood(model, COEF, INTERCEPT, X, TARGETS, weights=WEIGHTS)
    assert_close(found, np.sum(WEIGHTS @ each))


def test_the_fit_is_the_mode_of_the_log_posterior():
    model = model_with(Ridge(3.0))
    fit = jp.fit(model, X, T)
    value, gradient = jax.value_and_grad(jp.log_posterior, (1, 2))(
        model, fit.coef, fit.intercept, X, T
    )
    assert_close(value, -fit.objective + M / 2 * np.log(3.0 / (2 * np.pi)))
    assert np.abs(np.append(*gradient)).max() < 1e-9


def test_the_gradient_in_the_model_includes_the_normalisers():
    coef = COEF[:, 0]
    gradient = jax.grad(jp.log_posterior)(model_with(Ridge(3.0)), coef, 1.0, X, T)
    assert_close(gradient.penalty.lam, M / (2 * 3.0) - coef @ coef / 2)
    assert_close(gradient.likelihood.beta, np.sum(1 / 4.0 - (T - X @ coef - 1) ** 2) / 2)


@pytest.mark.parametrize(
    ("likelihood", "coef", "intercept", "absent"),
    [
        (Bernoulli(), COEF[:, 0], np.inf, 0),
        (Categorical([0, 1]), COEF[:, :2], np.array([-np.inf, 0]), 0),
        (Categorical([0, 1, 2]), COEF, np.array([0.5, -0.5, -np.inf]), 2),
        (Poisson(), COEF[:, 0], 0.5, -1),
    ],
    ids=["bernoulli", "one class", "softmax", "poisson"],
)
def test_impossible_rows_of_weight_0_do_not_count(likelihood, coef, intercept, absent):
    model, kept = jp.Linear(None, likelihood, Ridge(1.0)), WEIGHTS > 0
    t = np.where(kept, 1, absent)

    @jax.jit
    @jax.value_and_grad
    def density(coef, weights):
        return jp.log_posterior(model, coef, intercept, X, t, weights=weights)

    f = X @ coef + intercept
    if isinstance(likelihood, Poisson):
        terms, slopes = f - np.exp(f), 1 - np.exp(f)
    elif isinstance(likelihood, Bernoulli):
        terms = slopes = np.zeros(len(X))
    else:
        proba = scipy.special.softmax(f, axis=1)
        terms, slopes = np.log(proba[:, 1]), np.eye(f.shape[1])[1] - proba
    value, gradient = density(coef, WEIGHTS)
    assert_close(value, WEIGHTS @ terms + scipy.stats.norm.logpdf(coef).sum())
    assert_close(gradient, (WEIGHTS * X.T) @ slopes - coef)
    assert_array_equal(density(coef, WEIGHTS + 1)[0], np.nan if absent < 0 else -np.inf)
