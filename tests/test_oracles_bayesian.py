"""The Bayesian and leave-one-out oracles, judged by SciPy, scikit-learn and hand values."""

from functools import partial

import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from common import assert_close
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct
from sklearn.linear_model import BayesianRidge, LinearRegression, Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from jaxprml import oracles

N, M, K = 24, 5, 3
rng = np.random.default_rng(0)
PHI = rng.normal(size=(N, M)) + 1
T = PHI @ rng.uniform(1, 3, size=(M, K)) + rng.normal(size=(N, K))
NEW = rng.normal(size=(4, M))
WIDE = rng.normal(size=(12, 30))
WEIGHTS = np.tile([0, 1, 2, 5], N // 4)
ALPHAS, BETA = rng.uniform(0.5, 9, size=M), 1.7

one_or_many_targets = pytest.mark.parametrize("t", [T[:, 0], T], ids=["N", "NK"])
with_or_without_intercept = pytest.mark.parametrize("intercept", [False, True])


def run(oracle, *args, **options):
    """One compiled program, which costs less than the many of an eager call."""
    return jax.jit(partial(oracle, **options))(*args)


def assert_same(actual, expected, rtol=1e-10):
    for one, other in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert_close(one, other, rtol)


def test_posterior_and_fixed_point_match_bayesian_ridge():
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    peer = BayesianRidge(fit_intercept=False, tol=1e-13, **flat).fit(PHI, T[:, 0])
    precisions = run(oracles.evidence_update, PHI, T[:, 0], 1.0, 1.0, steps=100)
    assert_same(precisions, (peer.lambda_, peer.alpha_))
    assert_same(run(oracles.posterior, PHI, T[:, 0], *precisions), (peer.coef_, peer.sigma_))


def test_one_update_by_hand():
    # S = 1/3 and m = 4/3, so gamma = 2/3 and the squared residuals sum to 26/9.
    update = run(oracles.evidence_update, np.ones((2, 1)), np.array([1.0, 3.0]), 1.0, 1.0)
    assert_same(update, (3 / 8, 6 / 13))


@one_or_many_targets
def test_predictive_and_evidence_match_a_gaussian_process(t):
    peer = GaussianProcessRegressor(DotProduct(0, "fixed"), alpha=1 / BETA, optimizer=None)
    peer.fit(PHI / np.sqrt(ALPHAS), t)
    mean, std = peer.predict(NEW / np.sqrt(ALPHAS), return_std=True)
    variance = std.reshape(len(NEW), -1)[:, 0] ** 2 + 1 / BETA
    assert_same(run(oracles.predictive, PHI, t, ALPHAS, BETA, NEW), (mean, variance))
    evidence = run(oracles.log_evidence, PHI, t, ALPHAS, BETA)
    assert_same(evidence, peer.log_marginal_likelihood_value_)


def test_the_null_space_keeps_its_prior():
    _, covariance = run(oracles.posterior, WIDE, T[:12, 0], 4.0, BETA)
    assert_allclose(np.linalg.eigvalsh(covariance)[12:], 1 / 4, rtol=1e-10)


def test_a_free_intercept_is_uncertain_too():
    phi = np.column_stack([np.ones(10), PHI[:10, 0]])
    at_mean = phi.mean(axis=0, keepdims=True)
    result = run(oracles.predictive, phi, T[:10, 0], np.array([0, 3.0]), BETA, at_mean)
    assert_same(result, (T[:10, 0].mean(keepdims=True), np.array([1.1 / BETA])))


def test_evidence_integrates_a_free_intercept_out():
    density = scipy.stats.multivariate_normal(cov=np.eye(N) / BETA + PHI / ALPHAS @ PHI.T).pdf
    area, _ = scipy.integrate.quad(lambda b: density(T[:, 0] - b), -20, 20, epsabs=0, epsrel=1e-11)
    assert_same(run(oracles.log_evidence, PHI, T[:, 0], ALPHAS, BETA, intercept=True), np.log(area))


@with_or_without_intercept
@pytest.mark.parametrize("alpha", [1.0, ALPHAS], ids=["shared", "each"])
def test_the_evidence_is_flat_at_the_fixed_point(alpha, intercept):
    options = {"weights": WEIGHTS, "intercept": intercept}
    slopes = jax.jit(jax.grad(partial(oracles.log_evidence, PHI, T, **options), (0, 1)))
    best = run(oracles.evidence_update, PHI, T, alpha, BETA, steps=100, **options)
    assert best[0].shape == np.shape(alpha)
    assert np.max(np.abs(np.hstack(slopes(*best)))) < 1e-8


@with_or_without_intercept
def test_leave_one_out_holds_a_row_out_with_all_its_weight(intercept):
    peer, params = Ridge(2.0, fit_intercept=intercept), {"sample_weight": WEIGHTS}
    expected = cross_val_predict(peer, PHI, T, cv=LeaveOneOut(), params=params)
    actual = run(oracles.leave_one_out, PHI, T, 2.0, weights=WEIGHTS, intercept=intercept)
    assert_same(actual, expected)


def test_leave_one_out_on_a_wide_design():
    oracle = jax.jit(partial(oracles.leave_one_out, intercept=True))
    for lam in 1e-9, 1.0, 1e3:
        expected = cross_val_predict(Ridge(lam, solver="svd"), WIDE, T[:12, 0], cv=LeaveOneOut())
        assert_same(oracle(WIDE, T[:12, 0], lam), expected)


def test_the_conditional_mean_of_sample_moments_is_least_squares():
    joint = np.hstack([PHI, T])
    actual = run(oracles.conditional_mean, joint.mean(axis=0), np.cov(joint.T), NEW)
    assert_same(actual, LinearRegression().fit(PHI, T).predict(NEW))


def every_bayesian_oracle(phi, t, weights=None):
    given = phi, t, ALPHAS, BETA
    return [
        oracles.posterior(*given, weights=weights),
        oracles.predictive(*given, NEW.astype(phi.dtype), weights=weights),
        *(
            oracle(*given, weights=weights, intercept=intercept)
            for oracle in (oracles.log_evidence, oracles.evidence_update)
            for intercept in (False, True)
        ),
    ]


def test_weights_are_frequencies():
    repeated = run(every_bayesian_oracle, PHI.repeat(WEIGHTS, axis=0), T.repeat(WEIGHTS, axis=0))
    assert_same(run(every_bayesian_oracle, PHI, T, WEIGHTS), repeated)


def test_float32_under_strict_promotion():
    @jax.jit
    def everything(phi, t):
        return (
            every_bayesian_oracle(phi, t),
            oracles.leave_one_out(phi, t, ALPHAS, intercept=True),
            oracles.conditional_mean(phi[0], phi.T @ phi, t),
        )

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        single = everything(PHI.astype(np.float32), T.astype(np.float32))
    assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(single))
    assert_same(single, everything(PHI, T), 1e-4)
