"""Many small ridge fits, each with its own data and intercept."""

import numpy as np

from bench.spec import Contender, Workload
from bench.synthetic import regression, scaled

ROWS, COLUMNS, LAM = 25, 10, 1.0


def make_data(rng, scale):
    count = scaled(10_000, scale)
    x, t = regression(rng, count * ROWS, COLUMNS)
    return {"x": x.reshape(count, ROWS, COLUMNS), "t": t.reshape(count, ROWS)}


def closed_form(x, t):
    x_mean = x.mean(axis=1)
    centered = x - x_mean[:, None]
    curvature = centered.mT @ centered + LAM * np.eye(COLUMNS)
    coef = np.linalg.solve(curvature, centered.mT @ t[..., None])[..., 0]
    return {"coef": coef, "intercept": t.mean(axis=1) - np.sum(x_mean * coef, axis=1)}


def make_judge(x, t):
    def objectives(coef, intercept):
        residuals = t - np.einsum("bnm,bm->bn", x, coef) - intercept[:, None]
        return np.sum(residuals**2, axis=1) + LAM * np.sum(coef**2, axis=1)

    minima = objectives(**closed_form(x, t))
    return lambda **answer: {"objective": np.max(objectives(**answer) / minima - 1)}


def ours():
    import jax

    import jaxprml as jp

    def fit_one(x, t):
        fit = jp.fit(jp.Linear(penalty=jp.penalties.Ridge(LAM)), x, t)
        return {"coef": fit.coef, "intercept": fit.intercept}

    return jax.jit(jax.vmap(fit_one))


def sklearn_loop():
    from sklearn.linear_model import Ridge

    def solve(x, t):
        fits = [Ridge(LAM, solver="cholesky").fit(*pair) for pair in zip(x, t, strict=True)]
        return {"coef": [fit.coef_ for fit in fits], "intercept": [fit.intercept_ for fit in fits]}

    return solve


WORKLOADS = [
    Workload(
        name="small-fits",
        title="small ridge fits under vmap",
        target=100,
        make_data=make_data,
        make_judge=make_judge,
        ours=ours,
        peers=(
            Contender("Ridge in a loop", sklearn_loop),
            Contender("bare NumPy batch", lambda: closed_form, reference=True),
        ),
    )
]
