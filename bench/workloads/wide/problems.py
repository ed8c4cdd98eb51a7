"""What the wide table's tasks are made of: data of any shape, and judges."""

from functools import partial

import numpy as np

from bench import datasets, lasso
from bench.spec import Workload
from bench.synthetic import regression, scaled

FOLDS = 5


def task(name, shape, targets, extras, make_judge, ours, peers=(), **limits):
    """A row at its usual `shape`, whose data are x, `targets(rng, t)` and `extras(x, t)`."""
    make_data = partial(problem, targets=targets, extras=extras, shape=shape)
    return Workload(name, name, 1, make_data, make_judge, ours, tuple(peers), limits)


def problem(rng, scale, *, targets, extras, shape, load=None, **design):
    """The rows are synthetic, or else those of `load`, whose labels may serve as numbers."""
    if load:
        x, t = datasets.sample(load, rng, scale).values()
        t = t.astype(float) if targets is numbers else t
    else:
        x, t = regression(rng, scaled(shape[0], scale), shape[1], **design)
        t = targets(rng, t / t.std())
    return {name: np.asarray(value) for name, value in ({"x": x, "t": t} | extras(x, t)).items()}


def numbers(rng, t):
    return t + 1


def outliers(rng, t):
    return t + 1 + rng.standard_t(2, len(t)) / 3


def counts(rng, t):
    return rng.poisson(np.exp(1 + t / 2)).astype(float)


def labels(rng, t, classes=2):
    """Equally common, and noisy enough that 100 rows are not separable."""
    ranks = np.argsort(np.argsort(t + rng.logistic(size=len(t)) / 2))
    return ranks * classes // len(t)


def fixed(**settings):
    return lambda x, t: settings


def sparse_lam(x, t):
    return {"lam": 0.05 * lasso.largest_useful_lam(x, t - t.mean())}


def folds(t):
    """Runs of consecutive rows."""
    return np.arange(len(t)) * FOLDS // len(t)


def agreement(prepare, *tol):
    """A judge of each part of an answer by its relative distance from that of `prepare(*tol)`."""

    def make_judge(**data):
        exact = prepare(*tol)(**data)

        def distance(name, value):
            difference = value.reshape(np.shape(exact[name])) - exact[name]
            return np.linalg.norm(difference) / np.linalg.norm(exact[name])

        return lambda **answer: {name: distance(name, answer[name]) for name in exact}

    return make_judge


def sparse_judge(l1_ratio, x, t, lam):
    """The duality gap. An elastic net is a lasso with a made-up row for each coefficient."""
    x_mean, size = x.mean(axis=0), x.shape[1] * (l1_ratio < 1)
    design = np.vstack([x - x_mean, np.sqrt(lam * (1 - l1_ratio)) * np.eye(size, x.shape[1])])
    target = np.pad(t - t.mean(), (0, size))

    def judge(coef, intercept):
        (primal,), (dual,) = lasso.bounds(design, target, np.array([lam * l1_ratio]), coef[None])
        offset = len(x) / 2 * (t.mean() - x_mean @ coef - intercept) ** 2
        return {"gap": 1 - dual / (primal + offset)}

    return judge


def poisson_loss(f, t, lam):
    """Half the deviance and its slope in the outputs `f`, then the ridge penalty's strength."""
    from scipy.special import kl_div

    return kl_div(t, np.exp(f)).sum(), np.exp(f) - t, lam


def huber_loss(f, t, delta):
    slope = np.clip(f - t, -delta, delta)
    return slope @ (f - t - slope / 2), slope, 0.0


def smooth_objective(loss, x, t, settings, w):
    """The value and the gradient at `w`, which is the coefficients and then the intercept."""
    value, slope, lam = loss(x @ w[:-1] + w[-1], t, **settings)
    return value + lam / 2 * w[:-1] @ w[:-1], np.append(slope @ x + lam * w[:-1], slope.sum())


def quasi_newton(loss, tol):
    from scipy.optimize import minimize

    def solve(x, t, **settings):
        objective, start = partial(smooth_objective, loss, x, t, settings), np.zeros(x.shape[1] + 1)
        w = minimize(objective, start, jac=True, method="L-BFGS-B", tol=tol).x
        return {"coef": w[:-1], "intercept": w[-1]}

    return solve


def smooth_judge(loss, x, t, **settings):
    def objective(coef, intercept):
        return smooth_objective(loss, x, t, settings, np.append(coef, intercept))[0]

    minimum = objective(**quasi_newton(loss, 1e-15)(x, t, **settings))
    return lambda **answer: {"objective": abs(objective(**answer) / minimum - 1)}


def hinge_judge(x, t, C):
    """A linear SVM's primal objective, against LIBSVM's at a tight tolerance."""
    from sklearn.svm import SVC

    def objective(coef, intercept):
        margins = (2 * t - 1) * (x @ coef + intercept)
        return coef @ coef / 2 + C * np.maximum(1 - margins, 0).sum()

    best = SVC(kernel="linear", C=float(C), tol=1e-6).fit(x, t)
    minimum = objective(best.coef_[0], best.intercept_)
    return lambda **answer: {"primal": abs(objective(**answer) / minimum - 1)}


def budget_judge(x, t, eta):
    """The Frank-Wolfe gap, which bounds how far the squared error is above its least."""

    def judge(coef, intercept):
        residuals = t - x @ coef - intercept
        pull = residuals @ (x - x.mean(axis=0))
        gap = eta * np.abs(pull).max() - pull @ coef + len(x) / 2 * residuals.mean() ** 2
        return {"gap": 2 * gap / (residuals @ residuals), "budget": np.abs(coef).sum() / eta - 1}

    return judge


def bootstrap_judge(x, t):
    """Draws differ, so this takes their mean and spread, against least squares and its sandwich."""
    design = np.column_stack([x, np.ones(len(x))])
    inverse = np.linalg.pinv(design)
    coef, spread = inverse[:-1] @ t, np.sqrt(inverse[:-1] ** 2 @ (t - design @ (inverse @ t)) ** 2)
    return lambda coefs: {
        "mean": np.mean(np.abs(coefs.mean(axis=0) - coef) / spread),
        "spread": abs(np.mean(coefs.std(axis=0) / spread) - 1),
    }


def cell_votes(bins):
    def solve(x, t):
        digits = np.minimum((x - x.min(axis=0)) / np.ptp(x, axis=0) * bins, bins - 1).astype(int)
        cell = np.unique(digits, axis=0, return_inverse=True)[1]
        votes = np.zeros((cell.max() + 1, t.max() + 1))
        np.add.at(votes, (cell, t), 1)
        return {"proba": (votes / votes.sum(axis=1, keepdims=True))[cell]}

    return solve
