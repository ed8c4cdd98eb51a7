"""Classifiers on far-off rows and nearly separable classes, where Newton's method creeps."""

import numpy as np
import pandas as pd
import pytest
from common import assert_close
from scipy import special

import jaxprml as jp
from jaxprml.likelihoods import Bernoulli, Categorical, Poisson
from jaxprml.penalties import Lasso, Ridge

_rng = np.random.default_rng(0)
X = _rng.normal(size=(200, 2))
T = (X @ [1, 1] + _rng.logistic(size=200) > 0).astype(int)
each_dtype = pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-8), (np.float32, 1e-3)])


def by_newton(x, t, lam):
    """Ridge logistic regression by 300 guarded steps in NumPy's float64."""
    phi, signs, w = np.c_[np.ones(len(x)), x], 2 * t - 1, np.zeros(x.shape[1] + 1)
    ridge = np.append(0, np.full(x.shape[1], lam))

    def objective(w):
        return ridge @ w**2 / 2 - special.log_expit(signs * (phi @ w)).sum()

    for _ in range(300):
        wrong, right = special.expit(-signs * (phi @ w)), special.expit(signs * (phi @ w))
        hessian = (phi.T * wrong * right) @ phi + np.diag(ridge)
        scale = np.diag(hessian) ** -0.5
        step = scale * np.linalg.solve(
            hessian * np.outer(scale, scale), scale * ((signs * wrong) @ phi - ridge * w)
        )
        while objective(w + step) > objective(w) * (1 + 1e-12):
            step /= 2
        w = w + step
    return w[1:]


@each_dtype
@pytest.mark.parametrize("sigma", [3, 5, 7])
def test_lognormal_inputs(sigma, dtype, rtol):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x = rng.lognormal(0, sigma, size=(200, 2)).astype(dtype)
        t = (x[:, 0] - 1 + rng.logistic(size=200) > 0).astype(int)
        fit = jp.fit(jp.Linear(None, Bernoulli(), Ridge(1.0)), x, t)
        assert_close(fit.coef, by_newton(x.astype(float), t, 1.0), rtol)


@each_dtype
@pytest.mark.parametrize(
    ("likelihood", "lam"), [(Bernoulli(), 1.0), (Categorical(), 2.0)], ids=["bernoulli", "softmax"]
)
def test_one_far_row_on_the_right_side_changes_nothing(likelihood, lam, dtype, rtol):
    row = np.argmax(T)
    for value, strength in [(1e5, 1), (1e12, 1), (1e5, 0)]:
        x = X.astype(dtype)
        x[row, 0] = value
        fit = jp.fit(jp.Linear(None, likelihood, Ridge(lam * strength)), x, T)
        contrast = fit.coef if fit.coef.ndim == 1 else fit.coef[:, 1] - fit.coef[:, 0]
        assert_close(contrast, by_newton(np.delete(X, row, 0), np.delete(T, row), strength), rtol)


@each_dtype
def test_a_penalty_gives_separable_classes_an_optimum(dtype, rtol):
    x, t = 1000 * X, np.digitize(X[:, 0], [-0.5, 0.5])
    fit = jp.fit(jp.Linear(None, Categorical(), Ridge(1.0)), x.astype(dtype), t)
    exact = jp.fit(jp.Linear(None, Categorical(), Ridge(1.0)), x, t)
    residuals = special.softmax(x @ exact.coef + exact.intercept[None], axis=1) - np.eye(3)[t]
    assert_close(x.T @ residuals, -exact.coef, 1e-8)
    assert_close(fit.coef, exact.coef, rtol)


def test_counts_that_are_all_zero_have_no_optimum():
    with pytest.raises(jp.FitError, match=r"NO_OPTIMUM.*all 0"):
        jp.fit(jp.Linear(None, Poisson(), Ridge(1.0)), X, np.zeros(200))


@each_dtype
def test_raw_leukemia(data_dir, dtype, rtol):
    table = pd.read_csv(data_dir / "bench/leukemia.csv.gz")
    x, t = table.drop(columns=["aml", "train"]).to_numpy(float), table.aml.to_numpy()
    for lam in (1.0, 0.01):
        two = jp.fit(jp.Linear(None, Categorical(), Ridge(2 * lam)), x.astype(dtype), t)
        one = jp.fit(jp.Linear(None, Bernoulli(), Ridge(lam)), x, t)
        assert_close(two.coef[:, 1] - two.coef[:, 0], one.coef, rtol)
    sparse = jp.fit(jp.Linear(None, Bernoulli(), Lasso(1.0)), x.astype(dtype), t)
    signs, coef = 2 * t - 1, np.asarray(sparse.coef, float)
    pull = (
        2 * (signs * special.expit(-signs * (x @ coef + float(sparse.intercept)))) @ (x - x.mean(0))
    )
    assert_close(pull[coef != 0], np.sign(coef[coef != 0]), rtol)
    assert np.abs(pull).max() < 1 + rtol
