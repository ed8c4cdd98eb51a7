"""One least-squares fit and one ridge fit, with an intercept, on a tall design."""

from functools import partial

import numpy as np

from bench.spec import DECADES, Contender, Workload
from bench.synthetic import regression, scaled


def make_data(rng, scale):
    x, t = regression(rng, scaled(200_000, scale), 100)
    return {"x": x, "t": t + 1}


def make_judge(lam, x, t):
    def objective(coef, intercept):
        return np.sum((t - x @ coef - intercept) ** 2) + lam * np.sum(coef**2)

    centered = x - x.mean(axis=0)
    best = np.linalg.solve(centered.T @ centered + lam * np.eye(x.shape[1]), t @ centered)
    minimum = objective(best, np.mean(t - x @ best))
    return lambda coef, intercept: {"objective": objective(coef, intercept) / minimum - 1}


def ours(lam):
    import jaxprml as jp

    def solve(x, t):
        fit = jp.fit(jp.Linear(penalty=jp.penalties.Ridge(lam) if lam else None), x, t)
        return {"coef": fit.coef, "intercept": fit.intercept}

    return solve


def estimator(name, tol=1e-6, **options):
    from sklearn import linear_model

    def solve(x, t):
        fit = getattr(linear_model, name)(tol=tol, **options).fit(x, t)
        return {"coef": fit.coef_, "intercept": fit.intercept_}

    return solve


def numpy_lstsq():
    def solve(x, t):
        solution = np.linalg.lstsq(np.column_stack([x, np.ones(len(x))]), t)[0]
        return {"coef": solution[:-1], "intercept": solution[-1]}

    return solve


ridge = partial(estimator, "Ridge")

WORKLOADS = [
    Workload(
        name="least-squares",
        title="least squares",
        target=4,
        make_data=make_data,
        make_judge=partial(make_judge, 0.0),
        ours=partial(ours, 0.0),
        peers=(
            Contender("LinearRegression", partial(estimator, "LinearRegression")),
            Contender("numpy.linalg.lstsq", numpy_lstsq),
            # The bare normal equations reveal no rank; the ridge row is the race against them.
            Contender("Ridge(alpha=0)", partial(ridge, alpha=0.0), reference=True),
        ),
    ),
    Workload(
        name="ridge",
        title="one ridge fit",
        target=1,
        make_data=make_data,
        make_judge=partial(make_judge, 1.0),
        ours=partial(ours, 1.0),
        peers=(
            Contender("Ridge, cholesky", partial(ridge, alpha=1.0, solver="cholesky")),
            Contender("Ridge, lsqr", partial(ridge, alpha=1.0, solver="lsqr"), DECADES, slow=True),
        ),
    ),
]
