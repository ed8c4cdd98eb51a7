"""`jp.fit_budget` against the KKT conditions, closed forms and the published diabetes fit."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import (
    T_WIDE,
    TARGETS,
    WEIGHTS,
    X_WIDE,
    T,
    X,
    assert_close,
    centered,
    derivative_checker,
    ridge,
)
from numpy.testing import assert_allclose
from scipy import optimize, special

import jaxprml as jp
from jaxprml import Status
from jaxprml.penalties import ElasticNet, Lasso, Lq, Ridge

LASSO = jp.Linear(penalty=Lasso(1.0))


def assert_optimal(fit, x, residual, eta, q, rtol=1e-9):
    """The KKT conditions of a binding budget, which suffice since the problem is convex."""
    w, lam, pull = np.asarray(fit.coef), float(fit.placed_model.penalty.lam), x.T @ residual
    assert_close(np.sum(np.abs(w) ** q), eta, rtol)
    assert_close(pull[w != 0], (lam / 2 * q * np.sign(w) * np.abs(w) ** (q - 1))[w != 0], rtol)
    assert np.all(np.abs(pull[w == 0]) <= lam / 2 * (q == 1))
    assert abs(residual.sum()) <= rtol * np.abs(residual).sum()


def residual_of(fit, x, t):
    return t - x @ np.asarray(fit.coef) - np.asarray(fit.intercept)


def test_diabetes_budget_of_1000(data_dir):
    table = np.loadtxt(data_dir / "bench/diabetes_standardized.csv", delimiter=",", skiprows=1)
    published = json.loads((data_dir / "published.json").read_text(encoding="utf-8"))
    x, t = table[:, :-1], table[:, -1]
    fit = jp.fit_budget(LASSO, x, t, 1000)
    expected = published["lars_diabetes"]["published"]["active_at_l1_norm_1000"]
    assert (1 + np.flatnonzero(fit.coef)).tolist() == sorted(expected)
    assert_optimal(fit, x, residual_of(fit, x, t), 1000, 1)


@pytest.mark.parametrize("q", [1, 1.5, 2, 4])
@pytest.mark.parametrize(("x_unit", "t_unit"), [(1, 1), (1e-5, 1e4), (1e5, 1e-4)])
def test_a_binding_budget_is_spent_in_any_units(q, x_unit, t_unit):
    x, t = X * x_unit, T * t_unit
    for share in [0.01, 0.5, 0.99]:
        eta = share * np.sum(np.abs(ridge(x, t)[0]) ** q)
        fit = jp.fit_budget(jp.Linear(penalty=Lq(1.0, q)), x, t, eta, weights=np.ones(len(x)))
        assert_optimal(fit, x, residual_of(fit, x, t), eta, q)


def test_weights_slack_and_a_budget_of_zero():
    def fit_with(eta):
        return jp.fit_budget(jp.Linear(penalty=Lq(0.0, 1)), X, T, eta, weights=WEIGHTS)

    fit = fit_with(2)
    assert_optimal(fit, X, WEIGHTS * residual_of(fit, X, T), 2, 1)
    for eta in [100, np.inf]:
        assert fit_with(eta).placed_model.penalty.lam == 0
        assert_close(fit_with(eta).coef, ridge(X, T, 0, WEIGHTS)[0])
    x, t = centered(X, T, WEIGHTS)
    assert not np.any(fit_with(0).coef)
    assert_close(fit_with(0).placed_model.penalty.lam, 2 * np.abs(WEIGHTS * t @ x).max())


def test_targets_and_a_penalised_intercept_share_the_budget_in_float32():
    design = np.c_[np.ones(len(X)), X]

    def coef(lam):
        return np.linalg.solve(design.T @ design + lam * np.eye(6), design.T @ TARGETS)

    lam = optimize.brentq(lambda lam: np.sum(coef(lam) ** 2) - 5, 0, 1e4)
    with jax.enable_x64(False):
        fit = jp.fit_budget(jp.Linear(penalty=Ridge(1), intercept="penalized"), X, TARGETS, 5)
    assert fit.coef.dtype == np.float32
    assert_close(fit.placed_model.penalty.lam, lam, 1e-4)
    assert_close(np.vstack([fit.intercept, fit.coef]), coef(lam), 1e-4)


def test_a_wide_budget_is_slack_once_an_exact_fit_is_within_it():
    x, t = centered(X_WIDE, T_WIDE)
    least = optimize.linprog(np.ones(100), A_eq=np.c_[x, -x], b_eq=t).fun
    fit = jp.fit_budget(LASSO, X_WIDE, T_WIDE, 0.999 * least)
    assert_optimal(fit, X_WIDE, residual_of(fit, X_WIDE, T_WIDE), 0.999 * least, 1)
    for eta in least * np.array([1.001, 1.5, 100]):
        fit = jp.fit_budget(LASSO, X_WIDE, T_WIDE, eta)
        assert fit.placed_model.penalty.lam == 0
        assert np.abs(fit.coef).sum() <= eta
        assert_allclose(residual_of(fit, X_WIDE, T_WIDE), 0, atol=1e-9)


def test_separable_classes_spend_any_budget():
    model = jp.Linear(likelihood=jp.likelihoods.Bernoulli(), penalty=Lasso(1.0))
    t = X[:, 0] + X[:, 1] > 1
    for eta in [0.1, 4, 30]:
        fit = jp.fit_budget(model, X, t, eta)
        assert_optimal(fit, X, t - special.expit(X @ fit.coef + fit.intercept), eta, 1, 1e-8)
    lam = jp.fit_budget(model, X, t, 0).placed_model.penalty.lam
    assert_close(lam, 2 * np.abs((t - t.mean()) @ X).max())
    with pytest.raises(jp.FitError, match="NO_OPTIMUM"):
        jp.fit_budget(model, X, t, np.inf)


def test_first_and_second_derivatives():
    def summary(eta, x, t):
        fit = jp.fit_budget(LASSO, x, t, eta)
        return jnp.sum(jnp.sin(fit.coef)) + fit.intercept + fit.placed_model.penalty.lam / 10

    check = derivative_checker(summary)
    for eta in [2, 100]:
        check({"eta": eta, "x": X, "t": T})


def test_lanes_fail_alone_and_lam_is_the_price_of_the_budget():
    def error(eta):
        fit = jp.fit_budget(jp.Linear(penalty=Ridge(1.0)), X, T, eta)
        return jnp.sum((T - X @ fit.coef - fit.intercept) ** 2), fit

    etas = np.array([0.5, 3, 100, -1, 0])
    slopes, fits = jax.device_get(jax.jit(jax.vmap(jax.grad(error, has_aux=True)))(etas))
    lams = fits.placed_model.penalty.lam
    assert fits.status.tolist() == [Status.CONVERGED] * 3 + [Status.INVALID_INPUT] * 2
    assert_close(slopes[:3], -lams[:3])
    assert_close(fits.coef[:3], [ridge(X, T, lam)[0] for lam in lams[:3]])
    assert np.isnan([slopes[3:], lams[3:], fits.coef[3:, 0]]).all()


@pytest.mark.parametrize(
    ("penalty", "eta", "error", "message"),
    [
        (None, 1, TypeError, "takes q from the model's penalty"),
        (ElasticNet(1.0), 1, TypeError, "takes q from the model's penalty"),
        (Lq(1.0, 0.5), 1, ValueError, "q must be at least 1"),
        (Lasso(np.ones(5)), 1, ValueError, "lam must be a scalar"),
        (Lasso(1.0), [1, 2], ValueError, "eta must be a scalar"),
        (Lasso(1.0), -1, ValueError, "eta must be positive"),
        (Lasso(1.0), np.nan, ValueError, "eta must be positive"),
        (Ridge(1.0), 0, ValueError, "eta must be positive"),
    ],
)
def test_bad_arguments(penalty, eta, error, message):
    with pytest.raises(error, match=message):
        jp.fit_budget(jp.Linear(penalty=penalty), X, T, eta)


def test_bad_data_is_named():
    with pytest.raises(ValueError, match="t holds nan in row 0"):
        jp.fit_budget(LASSO, X_WIDE, np.append(np.nan, T_WIDE[1:]), 1)
