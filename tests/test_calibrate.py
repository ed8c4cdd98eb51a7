"""`jp.calibrate` against the same steps in scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from svm_common import X_NEW, T, X, blobs, libsvm

import jaxprml as jp

MODEL = jp.SVM(jp.kernels.RBF(0.7), 3)
FOLDS = np.arange(len(T)) % 4


def calibrate(t, x=X, model=MODEL):
    return jp.calibrate(model, x, t, jp.criteria.KFold(folds=FOLDS))


def test_against_scikit_learn():
    svm = libsvm(MODEL, X, T)
    folds = np.array([libsvm(MODEL, X, T, k != FOLDS).decision_function(X) for k in range(4)])
    folds += svm.decision_function(X).mean() - folds.mean(axis=1, keepdims=True)
    held_out = np.choose(FOLDS, folds)
    link = make_pipeline(StandardScaler(), LogisticRegression(alpha=0.1, tol=1e-10))
    expected = link.fit(held_out[:, None], T).predict_proba(svm.decision_function(X_NEW)[:, None])
    assert_allclose(calibrate(T).predict_proba(X_NEW), expected, atol=1e-5)


@pytest.mark.parametrize("C", [1e-3, 1e-6])
def test_a_tiny_c_keeps_the_ranking_and_the_probabilities(C):
    t = np.arange(len(T)) // 4 % 2
    t[[0, 8, 16, 5, 13, 21]] ^= 1  # Balanced as a whole, but not within the folds.
    x = X - X[T == 0].mean(axis=0) + np.outer(t - T, [-1.2, 0])
    fit = calibrate(t, x, jp.replace(MODEL, {"C": C}))
    proba = np.asarray(fit.predict_proba(x))[:, 1]
    assert roc_auc_score(t, proba) == roc_auc_score(t, fit.base.decision_function(x)) > 0.75
    truth = 1 / (1 + np.exp(1.2 * (x[:, 0] + 0.6)))
    assert np.mean(np.abs(proba - truth)) < 0.1


def test_predict_follows_the_probabilities_on_imbalanced_classes():
    fit = calibrate(T * (np.arange(len(T)) % 5 < 3))
    proba = np.asarray(fit.predict_proba(X_NEW))
    assert_array_equal(fit.predict(X_NEW), proba.argmax(axis=1))
    assert np.any(fit.predict(X_NEW) != fit.base.predict(X_NEW)), "the raw sign must differ"
    assert_array_equal(jp.decision.decide(proba, [[0, 1], [4, 0]]).choice, proba[:, 1] > 0.2)


def test_separable_classes_get_finite_log_odds():
    apart = X + np.outer(T, [-20, 0])
    odds = calibrate(T, apart).decision_function(apart)
    assert np.all((np.abs(odds) < 20) & ((odds > 0) == T))


def test_many_classes_come_near_the_true_probabilities():
    (x, t), (x_held, t_held) = (blobs(400, 2, classes=3, apart=3, seed=seed) for seed in (0, 1))
    words, model = np.array(["a", "b", "c"]), jp.SVM(jp.kernels.Linear())
    fit = jp.calibrate(model, x, words[t], jp.criteria.HoldOut(x_held, words[t_held]))
    angles = 2 * np.pi * np.arange(3) / 3
    centres = 1.5 * np.column_stack([np.cos(angles), np.sin(angles)]) + 0.5
    joint = np.bincount(t) * np.exp(-np.sum((x[:, None] - centres) ** 2, axis=2) / 2)
    proba = np.asarray(fit.predict_proba(x))
    assert np.mean(np.abs(proba - joint / joint.sum(axis=1, keepdims=True))) < 0.03
    assert_array_equal(fit.predict(x), words[proba.argmax(axis=1)])
    base = fit.base
    assert_allclose(base.pairwise_decisions(x), x @ base.coef + base.intercept, atol=1e-12)


def test_errors():
    with pytest.raises(TypeError, match="needs a classifier"):
        jp.calibrate(jp.Linear(), X, T)
    with pytest.raises(TypeError, match="KFold or a HoldOut"):
        jp.calibrate(MODEL, X, T, jp.criteria.LeaveOneOut())
    with pytest.raises(jp.FitError, match=r"NO_OPTIMUM.*finite C"):
        calibrate(T, np.zeros_like(X), jp.replace(MODEL, {"C": np.inf}))
