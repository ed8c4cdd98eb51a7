"""A request that cannot fit is refused before any work, with the size that it would need."""

import jax
import numpy as np
import pytest
from common import T, X

import jaxprml as jp
from jaxprml import bases
from jaxprml.penalties import Ridge

KEY, BILLION = jax.random.key(0), 10**9
RIDGE, LABELS = jp.Linear(penalty=Ridge(1.0)), T > 2
HUNDRED = np.resize(X, (24, 100))
LONG = np.arange(200_000.0)
# comb(110, 10) - 1 columns, times 24 rows of 8 bytes.
POLYNOMIAL = bases.Polynomial(10), "24 rows and 46,897,636,623,980 columns would take 9.00 PB"
# Placing would already be too much.
BUMPS = bases.Gaussian(BILLION), "1,000,000,000 columns would take 192 GB"
# Only a stage before the last is large.
INNER = (bases.BSpline(BILLION), bases.Gaussian(3)), "100,000,000,000 columns would take 19.2 TB"

VERBS = {
    "linear": lambda b: jp.fit(jp.Linear(b), HUNDRED, T),
    "svm": lambda b: jp.fit(jp.SVM(jp.kernels.RBF(), basis=b), HUNDRED, LABELS),
    "generative": lambda b: jp.fit(jp.GaussianClassifier(basis=b), HUNDRED, LABELS),
    "posterior": lambda b: jp.posterior(jp.Linear(b), HUNDRED, T),
    "stream": lambda b: jp.streaming.init(jp.Linear(b), HUNDRED, T),
    "density": lambda b: jp.log_likelihood(
        jp.Linear(b, jp.likelihoods.Gaussian(1.0)), [0.0], 0, HUNDRED, T
    ),
    "tune": lambda b: jp.tune(
        jp.Linear(b), HUNDRED, T, over=["likelihood.beta"], criterion=jp.criteria.KFold()
    ),
}


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    ("basis", "message"), [POLYNOMIAL, BUMPS, INNER], ids=["polynomial", "bumps", "inner"]
)
def test_a_design_that_cannot_fit(verb, basis, message):
    with pytest.raises(ValueError, match=message):
        VERBS[verb](basis)


def sweep(over, model=RIDGE):
    return jp.sweep(model, X, T, over=over)


def many_fits():
    fit = jp.fit(RIDGE, X, T)
    return jax.tree.map(lambda a: np.broadcast_to(a, (10**5, *a.shape)), fit)


THOUSANDS = np.arange(1.0, 40_001)
REQUESTS = {
    "1,000,000,000 points": lambda: sweep({"penalty.lam": range(BILLION)}),
    "1,600,000,000 points": lambda: sweep({"penalty.lam": THOUSANDS, "likelihood.beta": THOUSANDS}),
    "2,000,000,000 points": lambda: jp.lambda_grid(RIDGE, X, T, 2 * BILLION),
    "Keeping 200,000 fits would take 640 GB": lambda: sweep(
        {"penalty.lam": LONG}, jp.Linear(bases.Gaussian(10**5), penalty=Ridge(1.0))
    ),
    "1,000,000,000 fits would take 256 GB": lambda: jp.bootstrap(RIDGE, X, T, KEY, BILLION),
    r"1,000,000,000 draws.* \d+ GB": lambda: jp.posterior(RIDGE, X, T).sample(KEY, BILLION),
    "10,000,000,000 draws would take 400 GB": lambda: jp.fit(
        jp.GaussianClassifier(), X, LABELS
    ).sample(KEY, 10 * BILLION),
    "200,000 folds of 200,000 rows would take 320 GB": lambda: jp.score(
        RIDGE, LONG, LONG, jp.criteria.KFold(len(LONG))
    ),
    "200,000 classes of 200,000 rows would take 320 GB": lambda: jp.fit(
        jp.Linear(None, jp.likelihoods.Categorical()), LONG, LONG
    ),
    "identifiers.*would take 320 GB": lambda: jp.fit(jp.Linear(bases.OneHot()), LONG, LONG),
    "100,000 fits at 200,000 rows would take 160 GB": lambda: many_fits().predict(
        np.resize(X, (len(LONG), 5))
    ),
    "200,000 by 200,000 kernel matrix would take 320 GB": lambda: jp.kernels.Linear()(LONG),
    "200,000 rows and 100,000 columns would take 160 GB": lambda: bases.Polynomial(10**5)(LONG),
    "covariances of 100,000 features would take 480 GB": lambda: jp.fit(
        jp.GaussianClassifier(basis=bases.Polynomial(10**5)), T, LABELS
    ),
    "covariance of 100,001 coefficients would take 80.0 GB": lambda: (
        jp.posterior(RIDGE, np.resize(X, (3, 10**5)), T[:3]).covariance
    ),
}


@pytest.mark.parametrize("message", REQUESTS)
def test_other_requests_that_cannot_fit(message):
    with pytest.raises(ValueError, match=message):
        REQUESTS[message]()
