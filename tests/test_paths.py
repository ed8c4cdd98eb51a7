"""Sweeps over `lam`, which share work, against plain fits and scikit-learn."""

import jax
import numpy as np
import pytest
import sklearn.linear_model
from common import T_WIDE, TARGETS, WEIGHTS, X_WIDE, N, T, X, assert_close, centered, ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import jaxprml as jp
from jaxprml import oracles
from jaxprml.penalties import ElasticNet, Lasso, Lq, Ridge

#: Out of order, and with a repeat.
LAMS = np.array([3.0, 0.2, 5000, 40, 3, 11])
OVER = {"penalty.lam": LAMS}
FOLDS = np.arange(N) % 5


@pytest.mark.parametrize(
    ("penalty", "x", "t"),
    [
        (Ridge(1.0), X, TARGETS),
        (ElasticNet(1.0, 0.7), X, TARGETS),
        (Lq(1.0, 0.5), X_WIDE, T_WIDE),
    ],
    ids=["ridge", "elastic net", "wide and not convex"],
)
def test_a_path_equals_plain_fits(penalty, x, t):
    model, weights = jp.Linear(penalty=penalty), WEIGHTS[: len(x)]
    fits = jp.sweep(model, x, t, over=OVER, weights=weights).fits
    plain = jax.vmap(
        lambda lam: jp.fit(jp.replace(model, {"penalty.lam": lam}), x, t, weights=weights)
    )(LAMS)
    assert jax.tree.structure(fits) == jax.tree.structure(plain)
    for name in "coef", "intercept", "objective", "noise_precision", "status":
        assert_close(getattr(fits, name), getattr(plain, name))
    assert np.array_equal(fits.coef == 0, plain.coef == 0)
    assert np.array_equal(fits.placed_model.penalty.lam, LAMS)


@pytest.mark.parametrize("x64", [True, False])
def test_a_wide_ridge_path(x64):
    with jax.enable_x64(x64):
        coef = jp.sweep(jp.Linear(penalty=Ridge(1.0)), X_WIDE, T_WIDE, over=OVER).fits.coef
    for lam, found in zip(LAMS, np.asarray(coef), strict=True):
        assert_close(found, ridge(X_WIDE, T_WIDE, lam)[0], 1e-9 if x64 else 1e-4)


def test_a_ridge_path_down_to_0_on_a_singular_design():
    x, lams = np.c_[X[:, :4], X[:, 0]], [0, 1e-14, 1e-8, 1e-3, 1, 1e9]
    model = jp.Linear(penalty=Ridge(1.0))
    coef = jp.sweep(model, x, TARGETS, over={"penalty.lam": lams}, weights=WEIGHTS).fits.coef
    # The two copies act as one column of sqrt(2) times the size.
    merged = X[:, :4] * [2**0.5, 1, 1, 1]
    for lam, found in zip(lams, np.asarray(coef), strict=True):
        one = ridge(merged, TARGETS[:, 0], lam, WEIGHTS)[0] / [2**0.5, 1, 1, 1]
        assert_close(found[:, 0], one[[0, 1, 2, 3, 0]], 1e-6)


@pytest.mark.parametrize("x64", [True, False])
def test_a_wide_lasso_path_equals_lars(x64):
    with jax.enable_x64(x64):
        coef = jp.sweep(jp.Linear(penalty=Lasso(1.0)), X_WIDE, T_WIDE, over=OVER).fits.coef
    peers = [sklearn.linear_model.LassoLars(lam / 40).fit(X_WIDE, T_WIDE).coef_ for lam in LAMS]
    assert_close(coef, peers, 1e-9 if x64 else 1e-4)


def test_ridge_cross_validation_equals_scikit_learn():
    def peer(lam):
        predictions = cross_val_predict(
            sklearn.linear_model.Ridge(lam, solver="svd"),
            X,
            T,
            cv=PredefinedSplit(FOLDS),
            params={"sample_weight": WEIGHTS},
        )
        return np.average((predictions - T) ** 2, weights=WEIGHTS)

    model, criterion = jp.Linear(penalty=Ridge(1.0)), jp.criteria.KFold(folds=FOLDS)
    lams = [*LAMS, 0]
    result = jp.sweep(model, X, T, over={"penalty.lam": lams}, criterion=criterion, weights=WEIGHTS)
    assert_close(result.scores, [peer(lam) for lam in lams])


def test_lasso_cross_validation_places_each_fold_and_does_not_rescale_lam():
    errors = np.empty((len(LAMS), N))
    for test in np.arange(5)[:, None] == FOLDS:
        z = (X - X[~test].mean(axis=0)) / X[~test].std(axis=0)
        for row, lam in zip(errors, LAMS, strict=True):
            peer = sklearn.linear_model.LassoLars(lam / (2 * np.sum(~test))).fit(z[~test], T[~test])
            row[test] = peer.predict(z[test]) - T[test]
    model = jp.Linear(jp.bases.Standardize(), penalty=Lasso(1.0))
    result = jp.sweep(model, X, T, over=OVER, criterion=jp.criteria.KFold(folds=FOLDS))
    assert_close(result.scores, np.mean(errors**2, axis=1))


def test_the_lasso_grid_starts_where_the_first_coefficient_enters():
    model = jp.Linear(penalty=Lasso(1.0))
    for x, t, fall in (X, T, 1e-3), (X_WIDE, T_WIDE, 1e-2):
        xc, tc = centered(x, t)
        top = 2 * np.abs(xc.T @ tc).max()
        assert_close(jp.lambda_grid(model, x, t, 6), np.geomspace(top, fall * top, 6))
    grid = jp.lambda_grid(model, X_WIDE, T_WIDE, 6)
    coef = jp.sweep(model, X_WIDE, T_WIDE, over={"penalty.lam": grid}).fits.coef
    assert not coef[0].any()
    assert coef[1].any()


def test_the_lq_grid_starts_at_the_least_lam_that_keeps_every_coefficient_at_0():
    (xc, tc), zeros = centered(X, T), np.zeros(X.shape[1])
    for q in 0.3, 0.7, 1.0:
        top = jp.lambda_grid(jp.Linear(penalty=Lq(1.0, q)), X, T, 6)[0]
        assert oracles.kkt_violation(xc, tc, zeros, top, q) < 1e-12
        assert oracles.kkt_violation(xc, tc, zeros, 0.999 * top, q) > 1e-5


def test_the_ridge_grid_runs_from_almost_no_fit_to_almost_least_squares():
    x = X * np.geomspace(1e2, 1e-2, 5)
    grid = np.asarray(jp.lambda_grid(jp.Linear(penalty=Ridge(1.0)), x, T))
    assert grid.shape == (100,)
    assert np.all(np.diff(grid) < 0)
    plain = ridge(x, T)[0]
    assert np.std(x @ ridge(x, T, grid[0])[0]) < 1e-2 * np.std(x @ plain)
    assert_close(ridge(x, T, grid[-1])[0], plain, 1e-4)
