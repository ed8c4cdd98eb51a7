"""A path of 100 L1-penalised logistic fits, down to a hundredth of the largest useful penalty.

No contender fits an intercept, since celer has none and liblinear would penalise it.
"""

from functools import partial

import numpy as np

from bench import datasets, lasso, logistic
from bench.path_solvers import ADELIE_TOLERANCES, NO_CAP, to_alpha
from bench.spec import DECADES, Contender, Workload
from bench.synthetic import scaled


def make_data(rng, scale):
    x, t = datasets.leukemia()
    x = np.ascontiguousarray(x[:, rng.permutation(x.shape[1])[: scaled(x.shape[1], scale)]])
    return {
        "x": x,
        "t": t,
        "lams": lasso.largest_useful_lam(x, t - 0.5) * np.geomspace(1, 1e-2, 100),
    }


def reference_path(x, t, lams):
    """Tight fits on the columns that have ever broken their optimality condition."""
    from scipy.special import expit
    from sklearn.linear_model import LogisticRegression

    coef, used = np.zeros(x.shape[1]), np.zeros(x.shape[1], bool)
    for lam in lams:
        model = LogisticRegression(
            alpha=lam / 2, l1_ratio=1, fit_intercept=False, solver="newton-cd-gram", tol=1e-12
        )
        while True:
            if used.any():
                coef[used] = model.fit(x[:, used], t).coef_[0]
            violators = ~used & (np.abs((t - expit(x @ coef)) @ x) > lam / 2 * (1 + 1e-12))
            if not violators.any():
                break
            used |= violators
        yield coef.copy()


def make_judge(x, t, lams):
    minima, bounds = logistic.lasso_bounds(x, t, lams, np.array(list(reference_path(x, t, lams))))
    if not (gap := np.max(1 - bounds / minima)) < 1e-8:
        raise ArithmeticError(f"the reference path has a gap of {gap:.0e}: try another --seed")

    def judge(coefs):
        primal, dual = logistic.lasso_bounds(x, t, lams, coefs)
        return {"gap": np.max(1 - dual / primal), "objective": np.max(primal / minima - 1)}

    return judge


def ours():
    import jaxprml as jp

    def solve(x, t, lams):
        model = jp.Linear(
            likelihood=jp.likelihoods.Bernoulli(), penalty=jp.penalties.Lasso(1.0), intercept=False
        )
        return {"coefs": jp.sweep(model, x, t, over={"penalty.lam": lams}).fits.coef}

    return solve


def celer(newton, tol):
    from celer import celer_path

    def solve(x, t, lams):
        options = {"tol": tol, "max_iter": 100, "prune": True, "use_PN": newton}
        return {"coefs": celer_path(x, 2.0 * t - 1, "logreg", alphas=lams / 2, **options)[1].T}

    return solve


def skglm(tol):
    from skglm.datafits import Logistic
    from skglm.penalties import L1
    from skglm.solvers import ProxNewton

    def solve(x, t, lams):
        solver = ProxNewton(tol=tol, max_iter=100, fit_intercept=False)
        x, signs, coefs = np.asfortranarray(x), 2.0 * t - 1, [np.zeros(x.shape[1])]
        for alpha in to_alpha(lams, len(x)):
            start = coefs[-1].copy()
            coefs.append(solver.solve(x, signs, Logistic(), L1(alpha), start, x @ start)[0])
        return {"coefs": coefs[1:]}

    return solve


def glum(tol):
    from glum import GeneralizedLinearRegressor

    def solve(x, t, lams):
        model = GeneralizedLinearRegressor(
            family="binomial",
            alpha=list(to_alpha(lams, len(x))),
            alpha_search=True,
            l1_ratio=1,
            fit_intercept=False,
            gradient_tol=tol,
        )
        return {"coefs": model.fit(np.asfortranarray(x), t).coef_path_}

    return solve


def liblinear(tol):
    from sklearn.linear_model import LogisticRegression

    options = {"l1_ratio": 1, "fit_intercept": False, "max_iter": 1000, "random_state": 0}

    def solve(x, t, lams):
        # It takes no warm start.
        models = (
            LogisticRegression(alpha=a, solver="liblinear", tol=tol, **options) for a in lams / 2
        )
        return {"coefs": [model.fit(x, t).coef_[0] for model in models]}

    return solve


def adelie(tol):
    import adelie as ad

    def solve(x, t, lams):
        state = ad.grpnet(
            np.asfortranarray(x),
            ad.glm.binomial(t.astype(float)),
            lmda_path=to_alpha(lams, len(x)),
            intercept=False,
            tol=tol,
            irls_tol=tol,
            max_iters=100 * NO_CAP,
            early_exit=False,
            progress_bar=False,
        )
        return {"coefs": state.betas.toarray()}

    return solve


WORKLOADS = [
    Workload(
        name="l1-logistic",
        title="L1-logistic path, leukemia",
        target=2,
        make_data=make_data,
        make_judge=make_judge,
        ours=ours,
        peers=(
            Contender("celer, descent", partial(celer, False), DECADES, "celer"),
            Contender("celer, Newton", partial(celer, True), DECADES, "celer", slow=True),
            Contender("skglm", skglm, DECADES, "skglm", slow=True),
            Contender("liblinear", liblinear, DECADES, slow=True),
            Contender("glum", glum, DECADES, "glum", slow=True, timeout=15),
            # The target is set against the four libraries above.
            Contender("adelie", adelie, ADELIE_TOLERANCES, "adelie", slow=True, reference=True),
        ),
    )
]
