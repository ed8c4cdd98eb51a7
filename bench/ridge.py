"""The judge's mathematics for ridge with a free intercept, for `t` (N, K) and `lams` (L,)."""

import numpy as np


def fit(x, t, lams):
    """Yields `coef` (M, K) and `intercept` (K,) for each of `lams`, which is a scalar or (K,)."""
    x_mean, t_mean = x.mean(axis=0), t.mean(axis=0)
    spectrum, axes = np.linalg.eigh((x - x_mean).T @ (x - x_mean))
    projected = axes.T @ ((x - x_mean).T @ (t - t_mean))
    for lam in lams:
        coef = axes @ (projected / (spectrum[:, None] + lam))
        yield coef, t_mean - x_mean @ coef


def objective(x, t, lam, coef, intercept):
    return np.sum((t - x @ coef - intercept) ** 2, axis=0) + lam * np.sum(coef**2, axis=0)


def leave_one_out(x, t, lams):
    """The mean squared errors, (L, K): each residual over one less its row's leverage."""
    left, singular, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    leverages = 1 / len(x) + singular**2 / (singular**2 + lams[:, None]) @ left.T**2
    return np.array(
        [
            np.mean(((t - x @ coef - intercept) / (1 - leverage[:, None])) ** 2, axis=0)
            for (coef, intercept), leverage in zip(fit(x, t, lams), leverages, strict=True)
        ]
    )


def k_fold(x, t, lams, count):
    """The pooled squared errors, (L, K), of `count` runs of consecutive rows."""
    total = np.zeros((len(lams), t.shape[1]))
    for test in np.array_split(np.arange(len(x)), count):
        fits = fit(np.delete(x, test, axis=0), np.delete(t, test, axis=0), lams)
        total += [np.sum((t[test] - x[test] @ coef - b) ** 2, axis=0) for coef, b in fits]
    return total / len(x)


def choice_judge(x, t, lams):
    """Judges each target's chosen `lam`, its `score` and its refit, and any curve of `scores`.

    The criterion is leave-one-out, unless the answer gives a number of `folds`.
    """
    t = t.reshape(len(t), -1)
    curves = {None: leave_one_out(x, t, lams)}

    def judge(lam, score, coef, intercept, scores=None, folds=None):
        folds = None if folds is None else int(folds)
        if folds not in curves:
            curves[folds] = k_fold(x, t, lams, folds)
        exact, lam = curves[folds], lam.reshape(t.shape[1])
        nearest = np.argmin(np.abs(np.log(lams[:, None] / lam)), axis=0)
        chosen = np.take_along_axis(exact, nearest[None], axis=0)[0]
        ratios = [score.reshape(chosen.shape) / chosen]
        if scores is not None:
            ratios.extend(scores.reshape(exact.shape) / exact)
        # In float64 and at the grid's own value, whatever precision the answer came in.
        lam, coef = lams[nearest], coef.reshape(x.shape[1], -1).astype(float)
        (best,) = fit(x, t, [lam])
        excess = objective(x, t, lam, coef, intercept.reshape(-1)) / objective(x, t, lam, *best)
        return {
            "choice": np.max(chosen / exact.min(axis=0) - 1),
            "scores": np.max(np.abs(np.array(ratios) - 1)),
            "objective": np.max(excess - 1),
        }

    return judge
