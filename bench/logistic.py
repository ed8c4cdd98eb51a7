"""The judge's mathematics for logistic and softmax regression, with labels `t` counted from 0.

`coef` is (M,) for two classes and (M, K) for more, and `intercept` is a scalar or (K,).
"""

import itertools

import numpy as np


def log_softmax(outputs):
    shifted = outputs - outputs.max(axis=1, keepdims=True)
    return shifted - np.log(np.sum(np.exp(shifted), axis=1, keepdims=True))


def log_probabilities(outputs):
    """(N, K) from (N, K) outputs, or (N, 2) from the log-odds, (N,) or (N, 1)."""
    outputs = outputs.reshape(len(outputs), -1)
    if outputs.shape[1] == 1:
        return -np.logaddexp(0, outputs * [1, -1])
    return log_softmax(outputs)


def loss(outputs, t):
    return -np.sum(log_probabilities(outputs)[np.arange(len(t)), t])


def ridge_objective(x, t, lam, coef, intercept):
    return loss(x @ coef + intercept, t) + lam / 2 * np.sum(coef**2)


def ridge_path(x, t, lams):
    """Yields `coef` and `intercept` at each penalty, by Newton's method run down to rounding."""
    design = np.column_stack([x, np.ones(len(x))])
    targets = np.eye(t.max() + 1)[t] if t.max() > 1 else t[:, None]
    size, count = design.shape[1], targets.shape[1]
    w = np.zeros((size, count))
    for lam in lams:
        precision = np.append(np.full(size - 1, lam), 0)
        for _ in range(100):
            p = np.exp(log_probabilities(design @ w))[:, -count:]
            gradient = design.T @ (p - targets) + precision[:, None] * w
            hessian = np.zeros((size, count, size, count))
            for j, k in itertools.combinations_with_replacement(range(count), 2):
                block = design.T * (p[:, j] * ((j == k) - p[:, k])) @ design
                hessian[:, j, :, k] = hessian[:, k, :, j] = block + (j == k) * np.diag(precision)
            # Least squares, since softmax leaves the sum of its intercepts free.
            step = np.linalg.lstsq(hessian.reshape(w.size, -1), gradient.ravel())[0].reshape(
                w.shape
            )
            before = ridge_objective(x, t, lam, w[:-1], w[-1])
            if np.sum(step * gradient) < 1e-10 * before:
                w = w - step
                break
            while ridge_objective(x, t, lam, (w - step)[:-1], (w - step)[-1]) > before:
                step /= 2
            w = w - step
        else:
            raise ArithmeticError(f"the reference logistic fit at lam {lam:g} did not converge")
        yield w[:-1], w[-1]


def ridge_judge(x, t, lam):
    ((best_coef, best_intercept),) = ridge_path(x, t, [lam])
    minimum = ridge_objective(x, t, lam, best_coef, best_intercept)

    def judge(coef, intercept):
        return {"objective": ridge_objective(x, t, lam, coef, intercept) / minimum - 1}

    return judge


def lasso_bounds(x, t, lams, coefs):
    """Without an intercept: the objectives of `coefs` (L, M), and lower bounds on their minima."""
    from scipy.special import entr, expit

    signs = 2 * t - 1
    margins = signs * (coefs @ x.T)
    primal = np.sum(np.logaddexp(0, -margins), axis=1) + lams / 2 * np.sum(np.abs(coefs), axis=1)
    wrong = expit(-margins)
    wrong *= (lams / np.maximum(lams, 2 * np.max(np.abs(signs * wrong @ x), axis=1)))[:, None]
    return primal, np.sum(entr(wrong) + entr(1 - wrong), axis=1)
