"""The SVM against LIBSVM, published figures, closed forms and its optimality conditions."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import assert_close
from numpy.testing import assert_allclose, assert_array_equal
from svm_common import (
    ONES,
    T_MANY,
    X_MANY,
    X_NEW,
    T,
    X,
    Y,
    assert_optimal,
    blobs,
    libsvm,
    libsvm_objective,
)

import jaxprml as jp
from jaxprml.kernels import RBF, Kernel, Linear, Polynomial, Sigmoid


def fit(kernel, C, x=X, t=T, weights=ONES, **options):
    """Always with weights, so that each kernel compiles once."""
    return jp.fit(jp.SVM(kernel, C), x, t, weights=weights, **options)


def on_first_rows(kernel, C, x, t):
    """A fit on a few rows of one input, in the common shape."""
    rest = len(X) - len(t)
    x = np.pad(np.c_[x, np.zeros(len(t))], ((0, rest), (0, 0)), "edge")
    return fit(kernel, C, x, np.pad(t, (0, rest)), np.pad(np.ones(len(t)), (0, rest))), x


@pytest.mark.parametrize("kernel", [Linear(), RBF(0.7), Polynomial(2, 0.5, 1)], ids=repr)
@pytest.mark.parametrize("C", [0.1, 10])
def test_against_libsvm(kernel, C):
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    ours, reference = fit(kernel, C, weights=weights), libsvm(jp.SVM(kernel, C), X, T, weights)
    assert_close(ours.objective, libsvm_objective(reference), 1e-6)
    assert_allclose(ours.decision_function(X_NEW), reference.decision_function(X_NEW), atol=1e-3)
    assert_allclose(ours.intercept, reference.intercept_[0], atol=1e-3)
    assert_array_equal(np.flatnonzero(ours.support), np.sort(reference.support_))
    assert_optimal(ours, X, T, C * weights, 1e-9)


def test_what_a_linear_fit_holds():
    ours = fit(Linear(), 2.0)
    w, f = np.asarray(ours.coef), np.asarray(ours.decision_function(X))
    assert_close(w, np.asarray(ours.dual_coef) @ X)
    assert_close(f, X @ w + ours.intercept)
    assert_close(ours.slack, np.maximum(1 - Y * f, 0))
    assert_close(ours.margin, 1 / np.linalg.norm(w))
    assert_close(ours.objective, w @ w / 2 + 2 * np.sum(ours.slack))
    assert_array_equal(ours.predict(X), f > 0)
    assert not hasattr(fit(RBF(1.0), 1), "coef")
    with pytest.raises(TypeError, match=r"jp\.calibrate"):
        ours.predict_proba(X)


def test_the_esl_mixture(data_dir):
    published = json.loads((data_dir / "published.json").read_text())
    train = np.genfromtxt(data_dir / "esl/mixture.csv", delimiter=",", names=True)
    grid = np.genfromtxt(data_dir / "esl/mixture_grid.csv.gz", delimiter=",", names=True)
    x, points = (np.column_stack([a["x1"], a["x2"]]) for a in (train, grid))
    t = train["y"].astype(int)
    for name, ours in ("linear_C10000", fit(Linear(), 1e4, x, t)), ("rbf", fit(RBF(1), 1, x, t)):
        figures = published[f"esl_mixture_svm_{name}"]["published"]
        wrong = np.where(ours.predict(points), 1 - grid["prob"], grid["prob"])
        assert np.mean(ours.predict(x) != t) == pytest.approx(figures["train_error"])
        assert wrong @ grid["marginal"] == pytest.approx(figures["test_error"], abs=5e-4)
        if "support_fraction" in figures:  # 62% of 200 rows, give or take one.
            assert abs(np.sum(ours.support) - 200 * figures["support_fraction"]) <= 1


def test_against_the_general_constrained_minimiser():
    C, y, matrix = 2.0, Y[:12], np.asarray(RBF(0.7)(X[:12]))
    dual = jp.constrained.minimize(
        lambda alpha: (y * alpha) @ matrix @ (y * alpha) / 2 - jnp.sum(alpha),
        np.zeros(12),
        equalities=lambda alpha: y @ alpha,
        inequalities=lambda alpha: jnp.concatenate([-alpha, alpha - C]),
    )
    ours = fit(RBF(0.7), C, weights=1.0 * (np.arange(len(X)) < 12))
    assert_close(ours.objective, -dual.value, 1e-8)
    assert_close(ours.dual_coef[:12], y * dual.x, 1e-6)
    # The multipliers of the dual's constraints are the primal's variables.
    assert_close(ours.intercept, np.squeeze(dual.equality_multipliers), 1e-6)
    assert_close(ours.slack[:12], dual.inequality_multipliers[12:], 1e-6)


class Explicit(Kernel):
    """(1 + x·z)² through its feature map (PRML 7.42)."""

    def matrix(self, x, z):
        def features(a, b):
            return jnp.stack([a**0, 2**0.5 * a, 2**0.5 * b, a**2, 2**0.5 * a * b, b**2])

        return features(*x.T).T @ features(*z.T)


def test_the_polynomial_kernel_equals_its_feature_map():
    ours, explicit = fit(Polynomial(2, 1, 1), 3), fit(Explicit(), 3)
    assert_close(ours.decision_function(X_NEW), explicit.decision_function(X_NEW))


def test_the_sigmoid_kernel_ends_at_a_stationary_point():
    kernel = Sigmoid(0.8, -0.5)
    assert np.linalg.eigvalsh(kernel(X)).min() < -1
    assert_optimal(fit(kernel, 5), X, T, 5, 1e-9)


def test_the_hard_margin():
    apart = X + np.outer(T, [-9, 0])
    ours = fit(Linear(), np.inf, apart)
    assert_optimal(ours, apart, T, np.inf, 1e-9)
    assert_close(ours.margin, np.sum(np.abs(ours.dual_coef)) ** -0.5)
    assert ours.duality_gap < 1e-9 * ours.objective
    assert_optimal(fit(RBF(10), np.inf), X, T, np.inf, 1e-6)

    with pytest.raises(jp.FitError, match=r"NO_OPTIMUM.*finite C"):
        fit(Linear(), np.inf)
    twins = np.vstack([X[:100], X[:100]]), np.arange(200) // 100
    assert fit(RBF(10), np.inf, *twins, strict=False).status == jp.Status.NO_OPTIMUM


@pytest.mark.parametrize(("C", "scale"), [(1e7, 1), (1, 1e4), (1, [1e4, 1e-3])])
@pytest.mark.parametrize("rows", [30, 200])
def test_a_linear_kernel_on_which_smo_crawls(C, scale, rows):
    weights = 1.0 * (np.arange(len(X)) < rows)
    ours = fit(Linear(), C, X * scale, weights=weights)
    assert ours.steps < 20
    assert_optimal(ours, X * scale, T, C * weights, 1e-5)


@pytest.mark.parametrize("gamma", [0.01, 0.3, 3.0])
@pytest.mark.parametrize("C", [1e2, 1e4])
def test_an_rbf_kernel_on_which_smo_crawls(C, gamma):
    assert_optimal(jp.fit(jp.SVM(jp.kernels.RBF(gamma), C), X, T), X, T, C, 1e-8)


def test_what_the_precision_cannot_resolve_is_refused_promptly():
    ours = fit(Linear(), 1, X * 1e9, strict=False)
    assert ours.status == jp.Status.ILL_CONDITIONED
    assert ours.steps < 30


def test_timestamps():
    ours, x = on_first_rows(Linear(), 10, [1.7e9 - 1, 1.7e9 + 1], [0, 1])
    assert_close(ours.decision_function(x)[:2], [-1, 1])
    far, near = (on_first_rows(RBF(0.1), 10, at + np.arange(24), T[:24]) for at in (1.7e9, 0))
    assert_close(far[0].decision_function(far[1]), near[0].decision_function(near[1]))


def test_without_free_vectors_the_intercept_is_the_middle_of_its_interval():
    x = np.array([-1.0, 0, 1, 4])
    ours, _ = on_first_rows(Linear(), 0.01, x, [0, 0, 1, 1])
    assert_array_equal(ours.dual_coef[:4], [-0.01, -0.01, 0.01, 0.01])
    assert_close(ours.intercept, -0.06 * (x[0] + x[3]) / 2)


@pytest.mark.parametrize("rows", [24, 600])
def test_the_intercept_of_a_linear_kernel_under_a_small_cost_is_libsvms(rows):
    model = jp.SVM(jp.kernels.Linear(), 0.24 / rows)
    for seed in range(60):
        x, t = blobs(rows, 3, seed=seed)
        fit, reference = jp.fit(model, x, t, tol=1e-9), libsvm(model, x, t, tol=1e-10)
        assert abs(fit.intercept - reference.intercept_[0]) < 1e-5, seed


def test_weights_are_frequencies():
    weights = np.tile([0.0, 0, 1, 3], 50)
    repeated = np.repeat(np.arange(200), weights.astype(int))
    model = jp.SVM(RBF(), 2, jp.bases.Standardize())
    ours = jp.fit(model, np.where(weights[:, None] == 0, 1e200, X), T, weights=weights)
    plain = jp.fit(model, X[repeated], T[repeated], weights=ONES)
    assert_close(ours.decision_function(X_NEW), plain.decision_function(X_NEW))
    assert_close(ours.placed_model.kernel.gamma, 1 / 2)


def test_bad_input():
    with pytest.raises(ValueError, match="column 1 holds nan in row 3"):
        fit(RBF(1), 1, np.where(X[3, 1] == X, np.nan, X))
    with pytest.raises(ValueError, match="row 0 has -1"):
        fit(RBF(1), 1, weights=-ONES)
    with pytest.raises(ValueError, match=r"init must be .* \(200,\)"):
        fit(RBF(1), 1, init=ONES[1:])


def test_float32():
    with jax.enable_x64(False):
        ours = fit(RBF(0.7), 10)
        f = ours.decision_function(X_NEW)
        with pytest.raises(jp.FitError, match=r"ILL_CONDITIONED.*x64"):
            fit(RBF(0.7), 1e9)
    assert f.dtype == np.float32
    assert_allclose(f, fit(RBF(0.7), 10).decision_function(X_NEW), atol=1e-3)


@pytest.mark.parametrize(("C", "gamma"), [(1e-4, 0.5), (1, 0.5), (10, 20), (3e4, 0.01)])
def test_many_rows(C, gamma):
    """The last C is too large for float32 kernel rows, and for SMO."""
    model = jp.SVM(RBF(gamma), C)
    ours = jp.fit(model, X_MANY, T_MANY)
    assert_optimal(ours, X_MANY, T_MANY, C, 1.1e-3)
    f = ours.decision_function(X_MANY)
    if C < 1e4:  # LIBSVM keeps the kernel in float32 too, and there the gap alone must judge.
        reference = libsvm(model, X_MANY, T_MANY, tol=1e-6)
        expected = reference.decision_function(X_MANY)
        assert_close(ours.objective, libsvm_objective(reference), 1e-4)
        assert_allclose(f, expected, atol=1e-2 * min(1, np.ptp(expected)))

    half_norm = np.asarray(ours.dual_coef) @ (f - ours.intercept) / 2
    primal = half_norm + C * np.maximum(1 - (2 * T_MANY - 1) * f, 0).sum()
    assert_allclose(ours.objective + ours.duality_gap, primal, rtol=1e-5)
    assert ours.duality_gap < 1e-3 * primal


def test_many_classes():
    """Class 0 is so large that its pairs are not gathered. Class 5 has no weight."""
    x, t = blobs(700, 2, classes=6, apart=2)
    t[:60] = 0
    model, present = jp.SVM(RBF(2), 10), t < 5
    words = np.array(list("abcdef"))[t]
    ours = jp.fit(model, x, words, weights=1.0 * present)
    reference = libsvm(model, x[present], t[present])
    points = np.random.default_rng(0).uniform(-3, 4, (3000, 2))

    f, expected = ours.pairwise_decisions(points), -reference.decision_function(points)
    fought = np.triu_indices(6, 1)[1] < 5
    assert_allclose(f[:, fought], expected, atol=1e-2)
    assert_allclose(ours.intercept[fought], -reference.intercept_, atol=1e-2)
    assert ours.dual_coef.shape == ours.slack.shape == (700, 5)

    clear, scores = np.abs(expected).min(axis=1) > 1e-2, np.asarray(ours.decision_function(points))
    assert np.sum(clear & (scores.max(axis=1) == 0)) > 5, "some votes must be tied"
    assert_array_equal(ours.predict(points)[clear], ours.classes[reference.predict(points)][clear])
    assert_array_equal(scores.argmax(axis=1), ours.predict_index(points))


def test_float32_rbf_on_rows_far_apart():
    x = (X + 500 * (np.arange(len(X)) % 4)[:, None]).astype(np.float32)
    for gamma, C in [(0.7, 10.0), (100.0, np.inf)]:
        model = jp.SVM(RBF(gamma), C)
        expected = jp.fit(model, x.astype(float), T).decision_function(x.astype(float))
        with jax.enable_x64(False):
            assert_allclose(jp.fit(model, x, T).decision_function(x), expected, atol=5e-3)
    with pytest.raises(jp.FitError, match="too far apart"):
        jp.fit(jp.SVM(RBF(0.7)), 1e7 * X, T)
    with jax.enable_x64(False), pytest.raises(jp.FitError, match=r"NO_OPTIMUM.*x64"):
        jp.fit(jp.SVM(RBF(0.7), np.inf), np.repeat(X[:100], 2, axis=0), np.arange(200) % 2)


@pytest.mark.parametrize(("C", "apart"), [(1e-4, 0), (1.0, 0), (1e4, 0), (np.inf, 20)])
def test_a_linear_kernel_on_many_rows(C, apart):
    t, weights = T_MANY % 2, np.arange(len(T_MANY)) % 3
    x = X_MANY + apart * t[:, None]
    ours = jp.fit(jp.SVM(Linear(), C), x, t, weights=weights)
    rows = weights > 0
    assert not np.any(ours.dual_coef[~rows])
    y, alpha = 2 * t[rows] - 1, np.abs(ours.dual_coef[rows])
    margins = y * (x[rows] @ ours.coef + ours.intercept)
    assert np.all(margins[alpha < C * weights[rows]] >= 1 - 1e-3)
    assert np.all(margins[alpha > 0] <= 1 + 1e-3)
    assert abs(y @ alpha) <= 1e-9 * alpha.sum()
