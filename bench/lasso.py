"""The judge's mathematics for `1/2 * sum((t - x @ coef)**2) + lam/2 * sum(abs(coef))`.

`lams` is (L,) and `coefs` is (L, M).
"""

import numpy as np

from bench import path_solvers


def largest_useful_lam(x, t):
    return 2 * np.max(np.abs(t @ x))


def lam_grid(x, t, num=100):
    depth = 1e-2 if x.shape[1] > len(x) else 1e-3
    return largest_useful_lam(x, t) * np.geomspace(1, depth, num)


def bounds(x, t, lams, coefs):
    """The objectives, and lower bounds on their minima from dual-feasible residuals."""
    residuals = t - coefs @ x.T
    squares = np.sum(residuals**2, axis=1)
    shrink = lams / np.maximum(lams, 2 * np.max(np.abs(residuals @ x), axis=1))
    primal = squares / 2 + lams / 2 * np.sum(np.abs(coefs), axis=1)
    return primal, shrink * (residuals @ t) - shrink**2 * squares / 2


def relative_gap(x, t, lams, coefs):
    """The worst duality gap, each relative to its own objective."""
    primal, dual = bounds(x, t, lams, coefs)
    return np.max(1 - dual / primal)


def certified_path(x, t, lams):
    """Solutions from the homotopy, trusted only because their duality gaps vanish."""
    coefs = path_solvers.lars()(x, t, lams)["coefs"]
    gap = relative_gap(x, t, lams, coefs)
    if not gap < 1e-8:
        raise ArithmeticError(f"the reference lasso has a gap of {gap:.0e}: try another --seed")
    return coefs


def path_judge(x, t, lams):
    minima, _ = bounds(x, t, lams, certified_path(x, t, lams))

    def judge(coefs):
        primal, dual = bounds(x, t, lams, coefs)
        return {"gap": np.max(1 - dual / primal), "objective": np.max(primal / minima - 1)}

    return judge
