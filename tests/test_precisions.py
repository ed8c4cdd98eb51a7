"""The solvers against the oracles in both precisions, at a size where TF32 products would show."""

import jax
import numpy as np
import pytest
from common import assert_close

import jaxprml as jp
from jaxprml import oracles
from jaxprml.likelihoods import Gaussian
from jaxprml.penalties import Lasso, Ridge

rng = np.random.default_rng(0)
X = rng.normal(size=(3000, 32)).astype(np.float32)
T = (X[:, :4] @ [2, -1, 0.5, 3] + rng.normal(size=len(X))).astype(np.float32)
PHI, TARGETS = X.astype(float), T.astype(float)


def ridge(lam):
    return jp.Linear(None, Gaussian(1.0), Ridge(lam), intercept=False)


@pytest.fixture(params=[np.float32, np.float64])
def check(request):
    """Compare `function(x, t)` in one precision with a float64 oracle."""

    def check(function, expected):
        with jax.enable_x64(request.param == np.float64):
            found = function(X.astype(request.param), T.astype(request.param))
        assert found.dtype == request.param
        assert_close(found, expected, 1e-5 if request.param == np.float32 else 1e-11)

    return check


def test_ridge(check):
    check(lambda x, t: jp.fit(ridge(50.0), x, t).coef, oracles.ridge(PHI, TARGETS, 50.0))


def test_stream(check):
    def streamed(x, t):
        state = jp.streaming.init(ridge(50.0), x[:1000], t[:1000])
        return jp.streaming.fit(jp.streaming.update(state, x[1000:], t[1000:])).coef

    check(streamed, oracles.ridge(PHI, TARGETS, 50.0))


def test_hypergradient(check):
    def slope(x, t):
        return jax.jacrev(lambda lam: jp.fit(ridge(lam), x, t).coef)(x.dtype.type(50))

    check(slope, oracles.ridge_derivative(PHI, TARGETS, 50.0))


def test_lasso(check):
    model = jp.Linear(penalty=Lasso(900.0), intercept=False)
    exact = jp.fit(model, PHI, TARGETS).coef
    assert np.max(oracles.kkt_violation(PHI, TARGETS, exact, 900.0, 1)) < 1e-7
    check(lambda x, t: jp.fit(model, x, t).coef, exact)


def test_posterior(check):
    _, covariance = oracles.posterior(PHI, TARGETS, 50.0, 1.0)
    check(lambda x, t: jp.posterior(ridge(50.0), x, t).covariance, covariance)
    evidence = oracles.log_evidence(PHI, TARGETS, 50.0, 1.0)
    check(lambda x, t: jp.posterior(ridge(50.0), x, t).log_evidence, evidence)
