"""Data and references for the tests of the SVM. Each new shape or kernel compiles a program."""

import numpy as np
from sklearn.svm import SVC

import jaxprml as jp


def blobs(rows, inputs, classes=2, apart=1.2, seed=0):
    """Overlapping Gaussian classes of unequal size, with their centres on a circle."""
    rng = np.random.default_rng(seed)
    t = rng.permutation(rows) % (2 * classes + 1) % classes
    x, angle = rng.normal(size=(rows, inputs)), 2 * np.pi * t / classes
    x[:, :2] += apart / 2 * np.column_stack([np.cos(angle), np.sin(angle)]) + 0.5
    return x, t


#: These fit one working set, and have the shape of ESL's mixture.
X, T = blobs(200, 2)
X_NEW = blobs(200, 2, seed=1)[0]
Y, ONES = 2.0 * T - 1, np.ones(len(T))
#: These take rounds, tiles and screening.
X_MANY, T_MANY = blobs(1300, 3)


def libsvm(model, x, t, weights=None, tol=1e-8):
    """LIBSVM's fit of a model with one of the built-in kernels."""
    name = type(model.kernel).__name__.lower().removesuffix("nomial")
    reference = SVC(C=model.C, kernel=name, tol=tol, decision_function_shape="ovo")
    return reference.set_params(**vars(model.kernel)).fit(x, t, sample_weight=weights)


def libsvm_objective(reference):
    """The dual objective of a two-class fit, from LIBSVM's own decision values."""
    a, f = reference.dual_coef_[0], reference.decision_function(reference.support_vectors_)
    return np.abs(a).sum() - a @ (f - reference.intercept_) / 2


def assert_optimal(fit, x, t, cost, tol):
    """The conditions PRML 7.23 to 7.28, on every row, with f computed afresh."""
    y, a = 2 * t - 1, np.asarray(fit.dual_coef)
    alpha, margins = y * a, y * np.asarray(fit.decision_function(x))
    assert fit.status == jp.Status.CONVERGED
    assert np.all((alpha >= 0) & (alpha <= cost))
    assert abs(a.sum()) <= 1e-3 * tol * alpha.sum()
    assert np.all(margins[alpha < cost] >= 1 - tol)
    assert np.all(margins[alpha > 0] <= 1 + tol)
