"""The derivative of a lasso's held-out error in its penalty, with the fit included.

Each contender is one jitted function of the penalty and the data. The training rows are centred,
so our default intercept is 0 and the peers are spared fitting one.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bench import lasso
from bench.path_solvers import NO_CAP, to_alpha
from bench.spec import DECADES, Contender, Workload
from bench.synthetic import regression, scaled


def make_data(rng, scale):
    rows = scaled(200, scale)
    x, t = regression(rng, 2 * rows, scaled(1_000, scale), terms=10)
    x, t = (x - x[:rows].mean(axis=0)) / x[:rows].std(axis=0), t - t[:rows].mean()
    lam = 0.05 * lasso.largest_useful_lam(x[:rows], t[:rows])
    return {"x": x[:rows], "t": t[:rows], "x_val": x[rows:], "t_val": t[rows:], "lam": lam}


def make_judge(x, t, x_val, t_val, lam):
    lams = lam.reshape(1)
    (best,) = lasso.certified_path(x, t, lams)
    support = best != 0
    slope = -np.linalg.solve(x[:, support].T @ x[:, support], np.sign(best[support]) / 2)
    exact = 2 * np.mean((x_val @ best - t_val) * (x_val[:, support] @ slope))
    judge_fit = lasso.path_judge(x, t, lams)
    return lambda gradient, coef: judge_fit(coef[None]) | {"gradient": abs(gradient / exact - 1)}


def differentiated(fit_and_predict):
    import jax

    def error(lam, x, t, x_val, t_val):
        coef, predictions = fit_and_predict(lam, x, t, x_val)
        return ((predictions - t_val) ** 2).mean(), coef

    @jax.jit
    def solve(lam, x, t, x_val, t_val):
        gradient, coef = jax.grad(error, has_aux=True)(lam, x, t, x_val, t_val)
        return {"gradient": gradient, "coef": coef}

    return solve


def ours():
    import jaxprml as jp

    def fit_and_predict(lam, x, t, x_val):
        fit = jp.fit(jp.Linear(penalty=jp.penalties.Lasso(lam)), x, t)
        return fit.coef, fit.predict(x_val)

    return differentiated(fit_and_predict)


def jaxopt_solver(method, tol):
    import jax.numpy as jnp
    import jaxopt

    solver = getattr(jaxopt, method)(
        jaxopt.objective.least_squares, jaxopt.prox.prox_lasso, tol=tol, maxiter=NO_CAP
    )

    def fit_and_predict(lam, x, t, x_val):
        coef = solver.run(jnp.zeros(x.shape[1]), to_alpha(lam, len(x)), data=(x, t)).params
        return coef, x_val @ coef

    return differentiated(fit_and_predict)


WARM = Workload(
    name="hypergradient",
    title="lasso hypergradient",
    target=5,
    make_data=make_data,
    make_judge=make_judge,
    ours=ours,
    peers=tuple(
        Contender(f"jaxopt {method}", partial(jaxopt_solver, method), DECADES, "jaxopt", slow)
        for method, slow in [("ProximalGradient", False), ("BlockCoordinateDescent", True)]
    ),
    # The fit is held to the usual accuracy; this only shows that the right thing was derived.
    limits={"gradient": 1e-3},
)
COLD = replace(
    WARM, name="first-hypergradient", title="lasso hypergradient, first call", target=1, cold=True
)
WORKLOADS = [WARM, COLD]
