"""The kernels against scikit-learn's, their placing, and their errors."""

import numpy as np
import pytest
from common import REPEATED, WEIGHTS, X_NEW, X, assert_close
from sklearn.metrics import pairwise

import jaxprml as jp
from jaxprml.kernels import RBF, Kernel, Linear, Polynomial, Sigmoid

GAMMAS = np.array([0.1, 0.5, 1, 0.02, 0.3])


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (Linear(), X @ X_NEW.T),
        (RBF(0.3), pairwise.rbf_kernel(X, X_NEW, 0.3)),
        (RBF(GAMMAS), pairwise.rbf_kernel(X * GAMMAS**0.5, X_NEW * GAMMAS**0.5, 1)),
        (Polynomial(3, 0.3, -1), pairwise.polynomial_kernel(X, X_NEW, 3, 0.3, -1)),
        (Sigmoid(0.3, -1), pairwise.sigmoid_kernel(X, X_NEW, 0.3, -1)),
    ],
)
def test_the_formulas(kernel, expected):
    assert_close(kernel(X, X_NEW), expected, 1e-13)


def test_rbf_on_timestamps():
    assert_close(RBF(0.1)(1.7e9 + np.arange(24)), RBF(0.1)(range(24)), 1e-13)


def test_gamma_is_placed_from_the_weighted_rows():
    rows = X[REPEATED]
    assert_close(RBF().place(X + 1e6, WEIGHTS).gamma, 1 / rows.var(axis=0).sum(), 1e-9)
    assert_close(Polynomial().place(X, WEIGHTS).gamma, 1 / np.mean(np.sum(rows**2, axis=1)))
    assert RBF().place(0 * X + 0.1, WEIGHTS).gamma == 1
    assert_close(RBF().place(X, None).gamma, 1 / X.var(axis=0).sum())
    assert RBF(2).place(X, WEIGHTS).gamma == 2


class Diagonal(Kernel):
    def matrix(self, x, z):
        return (x * z).sum(axis=1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: RBF(0), ValueError, "RBF.gamma must be finite and positive"),
        (lambda: RBF(np.ones((2, 2))), ValueError, r"scalar or \(D,\)"),
        (lambda: Sigmoid([1, 2]), ValueError, "Sigmoid.gamma must be a scalar,"),
        (lambda: Polynomial(2.5), ValueError, "degree must be a whole number"),
        (lambda: RBF([1, 2])(X), ValueError, "sees 5 inputs"),
        (lambda: RBF()(X), ValueError, "is not placed"),
        (lambda: Diagonal()(X), ValueError, "Diagonal.matrix must return a value for each pair"),
        (lambda: jp.SVM("rbf"), TypeError, r"like jp.kernels.RBF\(\)"),
        (lambda: jp.SVM(RBF(), C=0), ValueError, "positive, or inf"),
        (lambda: jp.SVM(RBF(), C=[1, 2]), ValueError, "pass weights"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("parent", [Linear, RBF])
def test_a_subclass_with_its_own_matrix_inherits_no_shortcut(parent):
    class Quadratic(parent):
        def matrix(self, x, z):
            return (x @ z.T) ** 2

    kernel = Quadratic()
    assert_close(kernel.times(X_NEW, X, WEIGHTS), (X_NEW @ X.T) ** 2 @ WEIGHTS)
    assert_close(kernel.magnitude(X), np.sum(X**2, axis=1) ** 2)
    assert kernel.rough() is kernel
    assert not kernel.ignores_origin
    assert not kernel.knows_rounding
