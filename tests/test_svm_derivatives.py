"""The SVM under grad, vmap, score and sweep."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
from common import assert_close, derivative_checker, difference
from numpy.testing import assert_allclose
from svm_common import T_MANY, X_MANY, X_NEW, T, X, blobs, libsvm

import jaxprml as jp
from jaxprml.kernels import RBF, Linear


def test_first_and_second_derivatives():
    def summary(C, gamma, weights, x):
        fit = jp.fit(jp.SVM(RBF(gamma), C), x, T[:30], weights=weights)
        parts = jnp.sum(fit.slack**2), fit.margin, fit.objective / 10
        return jnp.sum(jnp.sin(fit.decision_function(X_NEW[:9]))) + sum(parts)

    weights = np.random.default_rng(0).uniform(0.5, 2, 30)
    point = {"C": 3.0, "gamma": [0.7, 0.3], "weights": weights, "x": X[:30]}
    derivative_checker(summary)(point, rtol=1e-5)


def test_lanes_with_singular_empty_and_failed_free_sets():
    def intercept(C, x, t, weights):
        return jp.fit(jp.SVM(Linear(), C, classes=(0, 1)), x, t, weights=weights).intercept

    x = np.array([[-1.0, 0, 1, 4], [-1, -1, 1, 4], [-1, 0, 2, 4], [0, 1, 2, 3]])
    t = np.array([[0, 0, 1, 1]] * 3 + [[0, 1, 0, 1]])
    C, weights = np.array([0.01, 0.4, np.inf, np.inf]), np.ones((4, 4))
    lanes = jax.jit(jax.vmap(jax.value_and_grad(intercept, (0, 1, 3))))
    value, (by_C, by_x, by_weight) = jax.device_get(lanes(C, x, t, weights))

    # No vector is free: w = 6 C, and b is the middle of its interval, -w (x[0] + x[3]) / 2.
    assert_close([value[0], by_C[0]], [-0.09, -9])
    assert_close(by_x[0], 0.01 * -1.5 * np.array([-1, -1, 1, 1]) - [0.03, 0, 0, 0.03])
    # Twin rows are free, and the third is on its bound: w = 2 C and b = w - 1.
    assert_close([value[1], by_C[1]], [-0.2, 2])
    # A hard margin between the middle rows: b = (x[1] + x[2]) / (x[1] - x[2]).
    assert_close([value[2], by_C[2], *by_x[2]], [-1, 0, 0, -1, 0, 0])
    assert_allclose(by_weight[2], 0, atol=1e-12)
    assert np.isnan([value[3], *by_x[3]]).all()


def test_derivatives_on_many_rows_tighten_the_solution_unasked():
    def error(point, tol=None):
        model = jp.SVM(RBF(point["gamma"]), point["C"])
        fit = jp.fit(model, X_MANY, T_MANY, weights=point["weights"], tol=tol)
        return jnp.sum(jnp.sin(fit.decision_function(X_MANY + 0.05))), fit

    gradient, still = jax.jit(jax.grad(error, has_aux=True)), np.zeros(len(T_MANY))
    weights = 1.0 * (np.arange(len(T_MANY)) >= 10)
    for C, gamma, least_free in (2.0, 0.5, 20), (2.0, 40.0, 1025):  # More than are factored.
        point = {"C": C, "gamma": gamma, "weights": weights}
        slopes, fit = jax.device_get(gradient(point))
        assert np.sum((fit.dual_coef != 0) & (np.abs(fit.dual_coef) < C)) >= least_free
        move = {"C": C, "gamma": -gamma, "weights": still}
        expected = difference(lambda p: error(p, 1e-12)[0], point, move, step=1e-5)
        assert_close(C * slopes["C"] - gamma * slopes["gamma"], expected, 1e-4)

    # Rows of weight 0 have a derivative from above if they have slack.
    nudged = point | {"weights": np.maximum(weights, 1e-6)}
    expected = (error(nudged, 1e-12)[0] - error(point, 1e-12)[0]) / 1e-6
    assert_close(slopes["weights"][:10].sum(), expected, 1e-3)


@jax.numpy_dtype_promotion("strict")
@jax.numpy_rank_promotion("raise")
def test_a_hundred_thousand_rows_need_no_kernel_matrix():
    def error(gamma, x):
        return jnp.sum(jp.fit(jp.SVM(RBF(gamma)), x, np.arange(len(x)) % 2).decision_function(x))

    x = jax.ShapeDtypeStruct((100_000, 20), float)
    text = jax.jit(jax.grad(error, (0, 1))).lower(0.1, x).as_text()
    shapes = set(re.findall(r"tensor<([\dx]+)x", text))
    assert 2e6 <= max(math.prod(map(int, shape.split("x"))) for shape in shapes) < 3e6


def test_sweep_against_libsvm():
    folds, costs, gammas = np.arange(len(T_MANY)) % 3, [30, 0.03, 1], [0.2, 2]
    over = {"kernel.gamma": gammas, "C": costs}
    criterion = jp.criteria.KFold(folds=folds)
    result = jp.sweep(jp.SVM(RBF()), X_MANY, T_MANY, over=over, criterion=criterion, keep_fits=True)

    def hinge(model, test):
        f = libsvm(model, X_MANY[~test], T_MANY[~test], tol=1e-4).decision_function(X_MANY[test])
        return np.maximum(1 - (2 * T_MANY[test] - 1) * f, 0).sum() / len(T_MANY)

    for i, j in np.ndindex(2, 3):
        model = jp.SVM(RBF(gammas[i]), costs[j])
        assert_close(result.scores[i, j], sum(hinge(model, folds == k) for k in range(3)), 1e-3)
    assert result.fits.support.shape == (2, 3, len(T_MANY))


def test_many_classes_in_score_and_sweep():
    """The fast path against plain fits, with gamma placed in each fold."""
    x, t = blobs(45, 2, classes=3, apart=3)
    costs, criterion = np.array([2.0, 2.00002, 1.99998, 500, 0.01]), jp.criteria.KFold(3)
    result = jp.sweep(jp.SVM(RBF()), x, t, over={"C": costs}, criterion=criterion)
    score = jax.jit(jax.value_and_grad(lambda C: jp.score(jp.SVM(RBF(), C), x, t, criterion)))
    assert_close(result.scores, [score(C)[0] for C in costs])
    assert_close(score(costs[0])[1], (result.scores[1] - result.scores[2]) / 4e-5, 1e-5)


def test_tune_finds_the_input_that_matters():
    t, t_new = (np.sin(3 * x[:, 0]) > 0 for x in (X, X_NEW))
    model, criterion = jp.SVM(RBF(np.ones(2))), jp.criteria.HoldOut(X_NEW, t_new)
    result = jp.tune(model, X, t, over=["C", "kernel.gamma"], criterion=criterion)
    useful, noise = result.best_params["kernel.gamma"]
    assert noise < 0.02 * useful

    f = libsvm(model.updated(kernel=RBF(1.0), C=100), X, t).decision_function(X_NEW)
    assert result.best_score < np.maximum(1 - (2 * t_new - 1) * f, 0).mean() / 2


def test_any_start_gives_the_same_answer():
    cold = jp.fit(jp.SVM(RBF(0.7), 3), X, T, init=np.zeros(len(X)))
    for init in cold, 5 * cold.dual_coef, np.random.default_rng(0).normal(size=len(X)):
        warm = jp.fit(jp.SVM(RBF(0.7), 3), X, T, init=init)
        assert_close(warm.dual_coef, cold.dual_coef, 1e-7)


def test_a_float32_gradient_over_folds():
    def error(gamma):
        return jp.score(jp.SVM(RBF(gamma), 3.0), X[:30], T[:30], jp.criteria.KFold(2))

    with jax.enable_x64(False):
        slope = jax.grad(error)(0.5)
    assert_close(slope, difference(error, 0.5), 1e-3)


def test_a_float32_derivative_on_many_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 2)).astype(np.float32)
    t = x[:, 0] ** 2 + x[:, 1] + rng.normal(size=600) > 1

    def summary(gamma):
        f = jp.fit(jp.SVM(RBF(gamma), 10.0), x, t).decision_function(x[:50] + 0.1)
        return jnp.mean(jnp.tanh(f) ** 2)

    def reference(gamma):
        f = libsvm(jp.SVM(RBF(gamma), 10.0), x, t).decision_function(x[:50] + 0.1)
        return np.mean(np.tanh(f) ** 2)

    with jax.enable_x64(False):
        slope = jax.jit(jax.grad(summary))(5.0)
    assert_allclose(slope, (reference(5.002) - reference(4.998)) / 0.004, rtol=0.05)
