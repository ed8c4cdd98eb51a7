"""Evidence maximisation over alpha and beta (PRML 3.5), with an intercept.

The judge integrates the intercept out, which leaves N - 1 degrees of freedom. `BayesianRidge`
keeps N, and on these many rows the two optima agree within the limits.
"""

import numpy as np

from bench.spec import DECADES, Contender, Workload
from bench.synthetic import regression, scaled


def make_data(rng, scale):
    x, t = regression(rng, scaled(50_000, scale), 100)
    return {"x": x, "t": t + 1}


def make_judge(x, t):
    centered, freedom = x - x.mean(axis=0), len(x) - 1
    spectrum, axes = np.linalg.eigh(centered.T @ centered)
    projected = t @ centered @ axes

    def posterior(alpha, beta):
        coef = axes @ (projected / (spectrum + alpha / beta))
        return coef, np.sum((t - t.mean() - centered @ coef) ** 2)

    def log_evidence(alpha, beta):
        coef, error = posterior(alpha, beta)
        occam = np.sum(np.log1p(beta * spectrum / alpha)) + np.log(len(x))
        misfit = beta * error + alpha * coef @ coef
        return (freedom * np.log(beta / (2 * np.pi)) - misfit - occam) / 2

    best = 1.0, 1.0
    for _ in range(100):  # PRML 3.91, 3.92 and 3.95, which settle in a few steps on a tall design.
        best_coef, error = posterior(*best)
        gamma = np.sum(spectrum / (spectrum + best[0] / best[1]))
        best = gamma / (best_coef @ best_coef), (freedom - gamma) / error
    maximum = log_evidence(*best)

    def judge(alpha, beta, coef, intercept):
        return {
            "evidence": abs(log_evidence(alpha, beta) / maximum - 1),
            "coef": np.max(np.abs(coef - best_coef)) / np.max(np.abs(best_coef)),
            "intercept": abs(np.mean(t - x @ coef) - intercept) / t.std(),
        }

    return judge


def ours():
    import jaxprml as jp

    def solve(x, t):
        model = jp.Linear(likelihood=jp.likelihoods.Gaussian(1.0), penalty=jp.penalties.Ridge(1.0))
        over = ["penalty.lam", "likelihood.beta"]
        result = jp.tune(model, x, t, over=over, criterion=jp.criteria.Evidence())
        alpha, beta = (result.best_params[path] for path in over)
        fit = result.best_fit
        return {"alpha": alpha, "beta": beta, "coef": fit.coef, "intercept": fit.intercept}

    return solve


def bayesian_ridge(tol):
    from sklearn.linear_model import BayesianRidge

    def solve(x, t):
        fit = BayesianRidge(tol=tol).fit(x, t)
        precisions = {"alpha": fit.lambda_, "beta": fit.alpha_}
        return precisions | {"coef": fit.coef_, "intercept": fit.intercept_}

    return solve


WORKLOADS = [
    Workload(
        name="evidence",
        title="evidence maximisation",
        target=4,
        make_data=make_data,
        make_judge=make_judge,
        ours=ours,
        peers=(Contender("BayesianRidge", bayesian_ridge, DECADES),),
        limits={"coef": 1e-4},
    )
]
