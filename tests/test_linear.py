"""What the options of `jp.Linear` and `jp.fit` mean, and what a fit offers."""

import jax
import numpy as np
import pytest
import scipy.stats
from common import (
    REPEATED,
    T_CURVE,
    T_WIDE,
    TARGETS,
    WEIGHTS,
    X_CURVE,
    X_NEW,
    X_WIDE,
    K,
    M,
    N,
    T,
    X,
    assert_close,
    centered,
    ridge,
)

import jaxprml as jp
from jaxprml import bases, oracles
from jaxprml.likelihoods import Gaussian
from jaxprml.penalties import Lasso, Lq, Ridge

WITH_ONES = np.c_[np.ones(N), X]


def test_a_free_intercept_absorbs_shifts():
    model, (coef, intercept) = jp.Linear(penalty=Ridge(3.0)), ridge(X, T, 3.0)
    assert_close(jp.fit(model, X, T).intercept, intercept)
    shifted = jp.fit(model, X + 1e3, T - 1e4)
    assert_close(shifted.coef, coef)
    assert_close(shifted.predict(X_NEW + 1e3) + 1e4, X_NEW @ coef + intercept)


def test_no_intercept():
    fit = jp.fit(jp.Linear(penalty=Ridge(3.0), intercept=False), X, T)
    assert_close(fit.coef, oracles.ridge(X, T, 3.0))
    assert fit.intercept == 0
    assert_close(fit.predict(X_NEW), X_NEW @ fit.coef)


def test_a_penalised_intercept_is_w0():
    x = 3 * X_CURVE + 1
    fit = jp.fit(jp.Linear(bases.Polynomial(3), penalty=Ridge(0.1), intercept="penalized"), x, T)
    expected = oracles.ridge(np.vander(x, 4, increasing=True), T, 0.1)
    assert_close(np.append(fit.intercept, fit.coef), expected)


def test_the_lasso_can_zero_a_penalised_intercept():
    for lam in 5.0, 1e4:
        fit = jp.fit(jp.Linear(penalty=Lasso(lam), intercept="penalized"), X, T)
        coef = np.append(fit.intercept, fit.coef)
        assert oracles.kkt_violation(WITH_ONES, T, coef, lam, 1) < 1e-9
        assert (fit.intercept == 0) == (lam == 1e4)


def test_a_known_beta_divides_lam_and_sets_the_objective():
    fit = jp.fit(jp.Linear(likelihood=Gaussian(4.0), penalty=Ridge(3.0)), X, T, weights=WEIGHTS)
    coef, intercept = ridge(X, T, 3.0 / 4.0, WEIGHTS)
    log_likelihood = WEIGHTS @ scipy.stats.norm.logpdf(T, X @ coef + intercept, 0.5)
    assert_close(fit.coef, coef)
    assert_close(fit.objective, 3.0 / 2 * coef @ coef - log_likelihood)
    assert_close(fit.noise_precision, 4.0)


def test_an_unknown_beta_is_1_in_the_objective_and_estimated_after():
    for penalty, q in (Ridge(3.0), 2), (Lasso(3.0), 1):
        fit = jp.fit(jp.Linear(penalty=penalty), X, T)
        residual = T - X @ fit.coef - fit.intercept
        objective = 1.5 * np.sum(np.abs(fit.coef) ** q) - scipy.stats.norm.logpdf(residual).sum()
        assert_close(fit.objective, objective)
        assert_close(fit.noise_precision, 1 / np.mean(residual**2))


def test_each_target_has_its_own_beta():
    beta = np.array([0.5, 1.0, 4.0])
    fit = jp.fit(jp.Linear(likelihood=Gaussian(beta), penalty=Ridge(3.0)), X, TARGETS)
    assert_close(fit.coef, oracles.ridge(*centered(X, TARGETS), 3.0 / beta[None]))
    assert_close(fit.predict(X_NEW), X_NEW @ fit.coef + fit.intercept)
    assert_close(fit.predictive(X_NEW).std, np.broadcast_to(beta**-0.5, (N, K)))


def test_wide_with_weights_and_a_lam_for_each_coefficient():
    weights, lam = WEIGHTS[:20], np.geomspace(0.01, 100, 50)
    for unpenalised in 0, 2:
        lam[:unpenalised] = 0
        fit = jp.fit(jp.Linear(penalty=Ridge(lam)), X_WIDE, T_WIDE, weights=weights)
        coef, intercept = ridge(X_WIDE, T_WIDE, lam, weights)
        assert_close(fit.coef, coef)
        assert_close(fit.intercept, intercept)


def test_weights_place_the_basis_as_repeated_rows_do():
    model = jp.Linear((bases.Standardize(), bases.Gaussian(5)), penalty=Ridge(0.1))
    fit = jp.fit(model, X_CURVE, T_CURVE, weights=WEIGHTS)
    seen = X_CURVE[REPEATED]
    centers = np.linspace(seen.min(), seen.max(), 5)
    phi = np.exp(-(((X_CURVE[:, None] - centers) / (centers[1] - centers[0])) ** 2) / 2)
    coef, intercept = ridge(phi[REPEATED], T_CURVE[REPEATED], 0.1)
    assert_close(fit.features(X_CURVE), phi)
    assert_close(fit.predict(X_CURVE), phi @ coef + intercept)
    assert fit.placed_model.basis[1].is_placed
    assert not model.basis[1].is_placed


def test_polynomial_coefficients_are_those_of_the_raw_monomials():
    x = 2 * X[:, :2] + 3
    a, b = x.T
    monomials = np.c_[a, b, a**2, a * b, b**2]
    for lam in 0.0, 2.0, 1e7:
        fit = jp.fit(jp.Linear(bases.Polynomial(2), penalty=Ridge(lam)), x, T)
        coef, intercept = ridge(monomials, T, lam)
        assert_close(fit.coef, coef)
        assert_close(fit.predict(x), monomials @ coef + intercept)
    assert_close(fit.features(x), monomials)
    assert len(set(fit.feature_names)) == 5


def test_a_spline_with_an_intercept_is_singular_and_gets_the_least_norm():
    fit = jp.fit(jp.Linear(bases.BSpline(6)), X_CURVE, T_CURVE)
    assert fit.rank == 5
    assert_close(fit.coef, ridge(np.asarray(fit.features(X_CURVE)), T_CURVE)[0])


def test_init_saves_steps_and_leaves_a_convex_answer_alone():
    model = jp.Linear(penalty=Lasso(3.0))
    cold = jp.fit(model, X, T)
    warm = jp.fit(model, X, T, init=cold)
    assert warm.steps < cold.steps
    assert_close(warm.coef, cold.coef)
    assert_close(jp.fit(model, X, T, init=np.full(M, 100.0)).coef, cold.coef)


def test_init_does_not_move_the_solution_of_least_norm():
    x = np.c_[X[:, :4], X[:, 0]]
    fit = jp.fit(jp.Linear(), x, T, init=[5.0, 1, 1, 1, -5])
    assert_close(fit.coef, ridge(x, T)[0])


def test_init_chooses_among_local_minima():
    x = np.c_[X[:, :4], X[:, 0] + 0.01 * X[:, 4]]
    for kept, dropped in (0, 4), (4, 0):
        fit = jp.fit(jp.Linear(penalty=Lq(2.0, 0.5)), x, T, init=2 * np.eye(M)[kept])
        assert fit.coef[kept] > 1
        assert fit.coef[dropped] == 0


def test_predictive():
    fit = jp.fit(jp.Linear(penalty=Ridge(3.0)), X, T)
    coef, intercept = ridge(X, T, 3.0)
    expected = scipy.stats.norm(X_NEW @ coef + intercept, np.std(T - X @ coef))
    predictive = fit.predictive(X_NEW)
    assert_close(predictive.mean, expected.mean())
    assert_close(predictive.std, expected.std())
    assert_close(np.array(predictive.interval(0.9)), np.array(expected.interval(0.9)))
    assert_close(predictive.log_prob(T), expected.logpdf(T))
    draws = jax.vmap(predictive.sample)(jax.random.split(jax.random.key(0), 200))
    assert scipy.stats.kstest(expected.cdf(draws).ravel(), "uniform").pvalue > 1e-3


def test_a_batch_of_fits_maps_its_methods_and_can_be_indexed():
    lams = np.array([0.1, 3.0, 50.0])
    fits = jax.vmap(lambda lam: jp.fit(jp.Linear(penalty=Ridge(lam)), X, T))(lams)
    expected = np.array([X_NEW @ w + b for w, b in (ridge(X, T, lam) for lam in lams)])
    assert len(fits) == 3
    assert_close(fits.predict(X_NEW), expected)
    assert_close(fits.predictive(X_NEW).mean, expected)
    assert_close(fits[1].predict(X_NEW), expected[1])
    assert_close(fits[1:].predict(X_NEW), expected[1:])
    assert [fit.placed_model.penalty.lam for fit in fits] == list(lams)
    with pytest.raises(IndexError):
        fits[3]


def test_replace_changes_a_copy():
    model = jp.Linear((bases.Standardize(), bases.Gaussian(5)), penalty=Lasso(1.0))
    changed = jp.replace(model, {"basis.1.width": 2, "basis.1.count": 7, "penalty.lam": 0.5})
    assert (changed.basis[1].width, changed.basis[1].count, changed.penalty.lam) == (2, 7, 0.5)
    assert (model.basis[1].width, model.basis[1].count, model.penalty.lam) == (None, 5, 1)
    with pytest.raises(AttributeError):
        model.penalty.lam = 2.0
