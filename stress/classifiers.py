"""The judges of SVMs and of Gaussian classifiers."""

import itertools

import numpy as np
from scipy.optimize import linprog

import jaxprml as jp
from stress.data import Rows
from stress.verdict import Verdict, share


def judge_svm(model: jp.SVM, given: Rows, fit: jp.SVMFit) -> Verdict:
    """The KKT conditions of each pair of classes, on the outputs that the fit predicts."""
    (x, t, weights), eps, kept = given.present(), np.finfo(given.x.dtype).eps, given.weights > 0
    gram, cost = _gram(model.kernel, x, weights), float(model.C) * weights
    pairs = list(itertools.combinations(range(len(model.classes)), 2))
    members = [np.isin(t, pair) for pair in pairs]
    signs = [np.where(t[rows] == pair[1], 1, -1) for pair, rows in zip(pairs, members, strict=True)]
    grams = [gram[np.ix_(rows, rows)] for rows in members]
    if np.isfinite(model.C):
        condition = float(np.sqrt(cost @ np.diagonal(gram)))
    else:
        condition = max(map(_radius_over_margin, grams, signs))
    if not fit.ok:
        return Verdict(condition, {})

    duals = np.asarray(fit.dual_coef, np.longdouble).reshape(len(kept), -1)[kept]
    outputs = np.asarray(fit.pairwise_decisions(given.x))[kept]
    tol, errors = 1e-3 if len(kept) > 512 else eps**0.6, {}
    for i, ((first, second), rows, y) in enumerate(zip(pairs, members, signs, strict=True)):
        dual = np.where(y > 0, duals[rows, first], duals[rows, second - 1])
        size, f, top = y * dual, outputs[rows, i], cost[rows]
        rounding = 30 * eps * np.max(np.abs(grams[i]) @ np.abs(dual))
        allowed = min(2 * tol + rounding, 0.05)
        too_low = np.where(size < top * (1 - 4 * eps), np.maximum(1 - y * f, 0), 0)
        too_high = np.where(size > 0, np.maximum(y * f - 1, 0), 0)
        errors |= {
            f"box {i}": share(size - np.clip(size, 0, top), 4 * eps * size),
            f"balance {i}": share(dual.sum(), eps**0.6 * size.sum()),
            f"expansion {i}": share(
                np.ptp(f - grams[i] @ dual), 2 * allowed + eps**0.6 * np.ptp(f)
            ),
            f"margins {i}": share(too_low + too_high, allowed),
        }
    return Verdict(condition, errors)


def _gram(kernel: jp.kernels.Kernel, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if isinstance(kernel, jp.kernels.RBF):
        return np.exp(-float(kernel.gamma) * np.sum((x[:, None] - x[None]) ** 2, axis=2))
    if isinstance(kernel, jp.kernels.Polynomial):
        return (float(kernel.gamma) * x @ x.T + float(kernel.coef0)) ** kernel.degree
    centred = x - np.average(x, 0, weights)  # Only the intercept sees a shift.
    return centred @ centred.T


def _radius_over_margin(gram: np.ndarray, y: np.ndarray) -> float:
    """A bound from the separator of least L1 norm in the kernel's features, if there is one."""
    values, axes = np.linalg.eigh((gram / (np.max(gram) or 1)).astype(float))
    features = axes[:, values > 1e-13] * np.sqrt(values[values > 1e-13])
    columns = np.column_stack([features, np.ones(len(y))]) * y[:, None]
    best = linprog(np.ones(2 * columns.shape[1]), np.hstack([columns, -columns]), -np.ones(len(y)))
    return 2 * best.fun if best.success else np.inf


def judge_gaussian(model: jp.GaussianClassifier, given: Rows, fit: jp.Fit) -> Verdict:
    """PRML 4.75 to 4.80 and Bayes' rule. The condition number is that of the correlations."""
    (x, t, weights), eps = given.present(), np.finfo(given.x.dtype).eps
    x = x[:, np.ptp(x, axis=0) > 0]
    level, x = np.max(np.abs(x), axis=0), x - x[0]
    members = weights * (t == np.arange(len(model.classes))[:, None])
    counts = members.sum(axis=1)
    deviations = x[None] - x[members.argmax(axis=1), None]  # So that a constant gives exactly 0.
    deviations -= np.einsum("kn,knm->km", members / counts[:, None], deviations)[:, None]
    scatters = np.einsum("kn,kna,knb->kab", members, deviations, deviations)
    pooled, shrinkage = scatters.sum(axis=0) / counts.sum(), float(model.shrinkage)
    overall = np.average((x - np.average(x, 0, weights)) ** 2, 0, weights)
    target = np.diag(np.where(np.diagonal(pooled) > 0, np.diagonal(pooled), overall))
    own = scatters / counts[:, None, None]
    own = {"shared": pooled + 0 * own, "full": own, "diagonal": own * np.eye(len(pooled))}
    covariances = (1 - shrinkage) * own[model.covariance] + shrinkage * target
    scales = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    condition = np.inf
    if scales.all():
        correlations = covariances / scales[:, None] / scales[:, :, None]
        condition = max(np.max(np.linalg.cond(correlations.astype(float))), np.max(level / scales))
    if not fit.ok:
        return Verdict(float(condition), {})
    if condition == np.inf:
        return Verdict(condition, {"singular": np.inf})

    distances, log_dets = _eliminate(covariances, deviations)
    joint = np.log(counts)[:, None] - (distances + log_dets[:, None]) / 2
    expected = np.exp(joint - np.logaddexp.reduce(joint, axis=0))
    found = np.asarray(fit.predict_proba(given.x))[given.weights > 0].T
    # Rounding moves each log-density in proportion to its size.
    blur = 30 * eps * condition * (1 + np.sum(expected * distances, axis=0))
    return Verdict(float(condition), {"probability": share(found - expected, eps**0.6 + blur)})


def _eliminate(covariances: np.ndarray, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Squared Mahalanobis distances and ln det, by hand: LAPACK has no extended precision."""
    distances, log_dets = 0, 0
    for j in range(covariances.shape[1]):
        pivots, row = covariances[:, j, j], covariances[:, j] / covariances[:, j, j, None]
        distances += deviations[:, :, j] ** 2 / pivots[:, None]
        log_dets += np.log(pivots)
        deviations = deviations - deviations[:, :, j, None] * row[:, None]
        covariances = covariances - covariances[:, :, j, None] * row[:, None]
    return distances, log_dets
