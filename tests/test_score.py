"""`jp.score` and its criteria, against refits in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import (
    T_NEW,
    TARGETS,
    WEIGHTS,
    X_NEW,
    N,
    T,
    X,
    assert_close,
    derivative_checker,
    ridge,
)

import jaxprml as jp
from jaxprml.penalties import Lasso, Ridge

HoldOut, KFold = jp.criteria.HoldOut, jp.criteria.KFold
MODEL = jp.Linear(penalty=Ridge(3.0))
FOLDS = np.repeat([0, 1, 2], [10, 8, 6])
ONES = np.ones(N)


def pooled(train, test, weights=ONES, t=T):
    """The squared error of ridge refits, given (k, N) train and test weights."""
    fits = [ridge(X, t, 3.0, weights * rows) for rows in train]
    errors = np.array([(t - X @ coef - intercept) ** 2 for coef, intercept in fits])
    return np.average(errors, weights=weights * test)


def masks(ids):
    test = ids == np.unique(ids)[:, None]
    return ~test, test


def test_hold_out():
    coef, intercept = ridge(X, T, 3.0, WEIGHTS)
    found = jp.score(MODEL, X, T, HoldOut(X_NEW, T_NEW), weights=WEIGHTS)
    assert_close(found, np.mean((T_NEW - X_NEW @ coef - intercept) ** 2))


def test_a_loss_of_your_own():
    def absolute(fit, x, t):
        return jnp.abs(fit.predict(x) - t)

    coef, intercept = ridge(X, T, 3.0)
    found = jp.score(MODEL, X, T, HoldOut(X_NEW, T_NEW, absolute))
    assert_close(found, np.mean(np.abs(T_NEW - X_NEW @ coef - intercept)))


def test_uneven_folds_are_pooled_by_weight():
    for ids in FOLDS, np.array(["c", "a", "b"])[FOLDS], (10 * FOLDS - 7).tolist():
        found = jp.score(MODEL, X, T, KFold(folds=ids), weights=WEIGHTS)
        assert_close(found, pooled(*masks(FOLDS), WEIGHTS))


def test_folds_as_train_and_test_weights():
    block = np.arange(N) // 6
    train, test = block <= np.arange(3)[:, None], 2.0 * (block == np.arange(1, 4)[:, None])
    train[0, 6:8] = True
    assert_close(jp.score(MODEL, X, T, KFold(folds=(train, test))), pooled(train, test))


def test_traced_fold_ids():
    score = jax.jit(lambda ids: jp.score(MODEL, X, T, KFold(3, folds=ids)))
    assert_close(score(FOLDS), pooled(*masks(FOLDS)))
    assert np.isnan(score(FOLDS + 1))


def test_k_folds_of_k_groups_hold_out_one_group_each():
    found = jp.score(MODEL, X, T, KFold(3, groups=FOLDS, seed=7), weights=WEIGHTS)
    assert_close(found, pooled(*masks(FOLDS), WEIGHTS))


def test_a_group_is_never_split():
    groups = np.arange(N) % 6
    # Each group has a column of its own, so a fit that saw any of its rows would use it.
    x, t = np.eye(6)[groups], 1.0 + groups
    model = jp.Linear(penalty=Ridge(1.0), intercept=False)
    for seed in range(3):
        assert_close(jp.score(model, x, t, KFold(3, groups=groups, seed=seed)), np.mean(t**2))
    assert jp.score(model, x, t, KFold(3)) < np.mean(t**2) / 2


def test_folds_are_shuffled_by_the_seed():
    first, again, other = (jp.score(MODEL, X, T, KFold(3, seed=seed)) for seed in (0, 0, 1))
    assert first == again != other
    assert first != pytest.approx(pooled(*masks(np.arange(N) // 8)))


def test_as_many_folds_as_rows_on_a_wide_design_equals_refits():
    rng = np.random.default_rng(6)
    x, t = rng.normal(size=(12, 30)), rng.normal(size=12)
    for lam in 1e-9, 1e-3, 1.0, 1e3:
        fits = [ridge(x, t, lam, 1 - row) for row in np.eye(12)]
        errors = [t[n] - x[n] @ coef - intercept for n, (coef, intercept) in enumerate(fits)]
        found = jp.score(jp.Linear(penalty=Ridge(lam)), x, t, KFold(12))
        assert_close(found, np.mean(np.square(errors)))


def test_the_losses_of_many_targets_add_up():
    expected = sum(pooled(*masks(FOLDS), t=column) for column in TARGETS.T)
    assert_close(jp.score(MODEL, X, TARGETS, KFold(folds=FOLDS)), expected)


def test_a_basis_is_placed_in_each_fold_anew():
    errors = np.empty(N)
    for train, test in zip(*masks(FOLDS), strict=True):
        z = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
        coef, intercept = ridge(z[train], T[train], 3.0)
        errors[test] = (T - z @ coef - intercept)[test]
    model = jp.Linear(jp.bases.Standardize(), penalty=Ridge(3.0))
    assert_close(jp.score(model, X, T, KFold(folds=FOLDS)), np.mean(errors**2))


def test_a_held_out_row_of_weight_0_may_hold_anything():
    x, t = X.copy(), T.copy()
    x[0], t[4] = 1e200, np.nan
    found = jp.score(MODEL, x, t, KFold(folds=FOLDS), weights=WEIGHTS)
    assert_close(found, pooled(*masks(FOLDS), WEIGHTS))


def test_derivatives():
    def score(lam, x, t, weights):
        return jp.score(jp.Linear(penalty=Lasso(lam)), x, t, KFold(3), weights=weights)

    derivative_checker(score)({"lam": 8.0, "x": X, "t": T, "weights": WEIGHTS})
