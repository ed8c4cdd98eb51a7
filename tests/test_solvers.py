"""The solvers against the closed forms, in both precisions."""

import jax
import numpy as np
import pytest
import sklearn.linear_model
from common import T_WIDE, TARGETS, WEIGHTS, X_WIDE, M, N, T, X, assert_close, centered

import jaxprml as jp
from jaxprml import oracles
from jaxprml.penalties import ElasticNet, Lasso, Lq, Ridge

TOLERANCE = {np.float64: 1e-9, np.float32: 1e-4}
both_precisions = pytest.mark.parametrize("dtype", list(TOLERANCE))
ORTHOGONAL = np.linalg.qr(X - X.mean(axis=0))[0] * [1, 2, 3, 4, 5]
ONES = np.ones(N)


def fit_in(dtype, penalty, x, t, weights=None):
    with jax.enable_x64(dtype == np.float64):
        fit = jp.fit(jp.Linear(penalty=penalty), x, t, weights=weights)
    assert fit.coef.dtype == dtype
    assert fit.status == jp.Status.CONVERGED
    return jax.device_get(fit)


@both_precisions
def test_least_squares(dtype):
    for weights in ONES, WEIGHTS:
        fit = fit_in(dtype, None, X, T, weights)
        xc, tc = centered(X, T, weights)
        coef = oracles.normal_equations(xc, tc, weights=weights)
        intercept = oracles.intercept_from_means(X, T, coef, weights=weights)
        beta = oracles.noise_precision(xc, tc, coef, weights=weights)
        assert_close(fit.coef, coef, TOLERANCE[dtype])
        assert_close(fit.intercept, intercept, TOLERANCE[dtype])
        assert_close(fit.noise_precision, beta, TOLERANCE[dtype])
        assert fit.rank == M


@both_precisions
def test_singular_design_gets_the_least_norm(dtype):
    x = np.round(8 * X) / 8
    x[:, 3], x[:, 4] = 4 * x[:, 0], x[:, 1] - x[:, 2]
    fit = fit_in(dtype, None, x, T, WEIGHTS)
    coef = oracles.minimum_norm(*centered(x, T, WEIGHTS), weights=WEIGHTS)
    assert_close(fit.coef, coef, TOLERANCE[dtype])
    assert fit.rank == 3
    projected = oracles.projection(np.c_[ONES, x], T, weights=WEIGHTS)
    assert_close(x @ fit.coef + fit.intercept, projected, TOLERANCE[dtype])


@both_precisions
def test_many_outputs(dtype):
    fit = fit_in(dtype, None, X, TARGETS)
    coef = oracles.multi_output_least_squares(*centered(X, TARGETS))
    assert_close(fit.coef, coef, TOLERANCE[dtype])
    assert_close(fit.intercept, oracles.intercept_from_means(X, TARGETS, coef), TOLERANCE[dtype])
    beta = oracles.noise_precision(*centered(X, TARGETS), coef)
    assert_close(fit.noise_precision, beta, TOLERANCE[dtype])


@both_precisions
def test_ridge(dtype):
    for lam in 0.0, 1e-6, 0.3, 50.0, 1e6:
        coef = oracles.ridge(*centered(X, T, WEIGHTS), lam, weights=WEIGHTS)
        assert_close(fit_in(dtype, Ridge(lam), X, T, WEIGHTS).coef, coef, TOLERANCE[dtype])


@both_precisions
def test_wide_ridge_and_its_limit(dtype):
    xc, tc = centered(X_WIDE, T_WIDE)
    for lam in 1e-3, 1.0, 1e3:
        fit = fit_in(dtype, Ridge(lam), X_WIDE, T_WIDE)
        assert_close(fit.coef, oracles.ridge_dual(xc, tc, lam), TOLERANCE[dtype])
    for lam in 1e-12, 0.0:
        fit = fit_in(dtype, Ridge(lam), X_WIDE, T_WIDE)
        assert_close(fit.coef, oracles.minimum_norm(xc, tc), TOLERANCE[dtype])
    assert fit.rank == len(xc) - 1


@both_precisions
def test_lasso_on_orthogonal_columns(dtype):
    for lam in 0.0, 1.0, 10.0, 1e3:
        coef = oracles.soft_threshold(*centered(ORTHOGONAL, T), lam)
        fit = fit_in(dtype, Lasso(lam), ORTHOGONAL, T, ONES)
        assert_close(fit.coef, coef, TOLERANCE[dtype])
        assert np.array_equal(fit.coef == 0, coef == 0)


@both_precisions
def test_elastic_net_on_orthogonal_columns(dtype):
    for ratio in 0.0, 0.4, 1.0:
        coef = oracles.soft_threshold(*centered(ORTHOGONAL, T), 10.0, l1_ratio=ratio)
        fit = fit_in(dtype, ElasticNet(10.0, ratio), ORTHOGONAL, T)
        assert_close(fit.coef, coef, TOLERANCE[dtype])
        assert np.array_equal(fit.coef == 0, coef == 0)


@both_precisions
def test_lasso_equals_scikit_learn(dtype):
    for lam in 0.1, 8.0, 60.0:
        peer = sklearn.linear_model.Lasso(lam / (2 * WEIGHTS.sum()), tol=1e-14, max_iter=10**5)
        peer.fit(X, T, sample_weight=WEIGHTS)
        fit = fit_in(dtype, Lasso(lam), X, T, WEIGHTS)
        assert_close(fit.coef, peer.coef_, TOLERANCE[dtype])
        assert_close(fit.intercept, peer.intercept_, TOLERANCE[dtype])
        assert np.array_equal(fit.coef == 0, peer.coef_ == 0)
        assert 0 <= fit.optimality <= TOLERANCE[dtype]


@both_precisions
def test_wide_lasso_equals_lars(dtype):
    for lam in 0.5, 5.0, 40.0:
        peer = sklearn.linear_model.LassoLars(lam / (2 * len(X_WIDE))).fit(X_WIDE, T_WIDE)
        fit = fit_in(dtype, Lasso(lam), X_WIDE, T_WIDE)
        assert_close(fit.coef, peer.coef_, TOLERANCE[dtype])
        assert np.array_equal(fit.coef == 0, np.abs(peer.coef_) < 1e-14)


@pytest.mark.parametrize("q", [0.1, 0.5, 0.9, 1.0, 1.1, 1.5, 2.0, 4.0])
def test_lq_meets_its_optimality_conditions_and_float32_agrees(q):
    for lam in 0.1, 3.0, 30.0:
        coef = fit_in(np.float64, Lq(lam, q), X, T).coef
        assert oracles.kkt_violation(*centered(X, T), coef, lam, q) <= 1e-9
        assert_close(fit_in(np.float32, Lq(lam, q), X, T).coef, coef, 1e-4)


def test_lq_includes_ridge_and_the_lasso():
    assert_close(fit_in(np.float64, Lq(3.0, 2), X, T).coef, oracles.ridge(*centered(X, T), 3.0))
    lasso = fit_in(np.float64, Lasso(8.0), X, T, ONES)
    assert_close(fit_in(np.float64, Lq(8.0, 1), X, T).coef, lasso.coef)


@pytest.mark.parametrize("q", [0.05, 0.3, 0.5, 0.8, 0.99])
def test_below_q_1_no_single_coefficient_can_improve(q):
    correlated = X + 1.5 * X[:, :1]
    xc, tc = centered(correlated, T)
    candidates = np.append(np.linspace(-4, 4, 20_001), 0)
    sizes = set()
    for lam in 0.05, 1.0, 5.0, 20.0, 500.0:
        coef = fit_in(np.float64, Lq(lam, q), correlated, T).coef
        sizes.add(np.count_nonzero(coef))
        for column, own in zip(xc.T, coef, strict=True):
            w = np.append(candidates, own)
            pull = column @ (tc - xc @ coef + own * column)
            objective = column @ column / 2 * w**2 - pull * w + lam / 2 * np.abs(w) ** q
            assert objective[-1] <= objective.min() + 1e-10
    assert len(sizes) > 2
