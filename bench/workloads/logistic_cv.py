"""Ridge-penalised logistic regression: 5 folds x 20 penalties, then a refit at the best.

An answer is the pooled held-out `scores`, the chosen `lam`, and the refit's `coef` and `intercept`.
"""

from functools import cache, partial

import numpy as np

from bench import datasets, logistic
from bench.path_solvers import NO_CAP
from bench.spec import DECADES, Contender, Workload
from bench.workloads.lasso_cv import FOLDS, splits
from bench.workloads.logistic import to_sparse


def make_data(rng, scale):
    data = datasets.sample(datasets.a9a, rng, scale)
    return data | {"lams": np.geomspace(1e3, 1e-2, 20), "folds": np.arange(len(data["t"])) % FOLDS}


def held_out_loss(path, x, t, lams, folds):
    """The pooled loss at each penalty, from the (coef, intercept) pairs of `path(x, t, lams)`."""
    total = np.zeros(len(lams))
    for train, test in splits(folds):
        x_test, fits = x[test], path(x[train], t[train], lams)
        total += [logistic.loss(x_test @ coef + intercept, t[test]) for coef, intercept in fits]
    return total / len(t)


def make_judge(x, t, lams, folds):
    exact = held_out_loss(logistic.ridge_path, x, t, lams, folds)
    refit_judge = cache(partial(logistic.ridge_judge, x, t))

    def judge(scores, lam, coef, intercept):
        chosen = np.argmin(np.abs(lams - lam))
        return refit_judge(lams[chosen])(coef, intercept) | {
            "scores": np.max(np.abs(scores / exact - 1)),
            "choice": exact[chosen] / exact.min() - 1,
        }

    return judge


def ours():
    import jaxprml as jp

    def solve(x, t, lams, folds):
        model = jp.Linear(likelihood=jp.likelihoods.Bernoulli(), penalty=jp.penalties.Ridge(1.0))
        criterion = jp.criteria.KFold(folds=folds)
        result = jp.sweep(model, x, t, over={"penalty.lam": lams}, criterion=criterion)
        choice = {"scores": result.scores, "lam": result.best_params["penalty.lam"]}
        return choice | {"coef": result.best_fit.coef, "intercept": result.best_fit.intercept}

    return solve


def estimator(solver, tol, *, sparse=False, **options):
    from sklearn.linear_model import LogisticRegressionCV

    def solve(x, t, lams, folds):
        fit = LogisticRegressionCV(
            alphas=lams,
            cv=splits(folds),
            scoring="neg_log_loss",
            solver=solver,
            tol=tol,
            max_iter=NO_CAP,
            **options,
        ).fit(to_sparse(x) if sparse else x, t)
        scores = -np.average(fit.scores_.reshape(-1, len(lams)), axis=0, weights=np.bincount(folds))
        choice = {"scores": scores, "lam": fit.alpha_}
        return choice | {"coef": fit.coef_[0], "intercept": fit.intercept_}

    return solve


def glum(tol):
    from glum import GeneralizedLinearRegressor

    def path(x, t, lams):
        options = {"alpha": lams / len(t), "alpha_search": True, "gradient_tol": tol}
        fit = GeneralizedLinearRegressor(family="binomial", **options).fit(x.tocsc(), t)
        return zip(fit.coef_path_, fit.intercept_path_, strict=True)

    def solve(x, t, lams, folds):
        x = to_sparse(x)
        scores = held_out_loss(path, x, t, lams, folds)
        best = np.argmin(scores)
        ((coef, intercept),) = path(x, t, lams[best : best + 1])
        return {"scores": scores, "lam": lams[best], "coef": coef, "intercept": intercept}

    return solve


def peer(solver, *, sparse, jobs=None, slow=True):
    name = f"LogisticRegressionCV, {solver}" + ", sparse" * sparse + ", all cores" * bool(jobs)
    prepare = partial(estimator, solver, sparse=sparse, n_jobs=jobs)
    return Contender(name, prepare, DECADES, slow=slow)


WORKLOADS = [
    Workload(
        name="logistic-cv",
        title="logistic, 5 folds x 20 values, a9a",
        target=4,
        make_data=make_data,
        make_judge=make_judge,
        ours=ours,
        peers=(
            Contender("glum in a loop, sparse", glum, DECADES, "glum", slow=True),
            peer("newton-cholesky", sparse=True, jobs=-1),
            peer("newton-cholesky", sparse=True, slow=False),
            peer("newton-cholesky", sparse=False, jobs=-1),
            peer("newton-cholesky", sparse=False),
            peer("newton-cg", sparse=True, jobs=-1),
            peer("lbfgs", sparse=True, jobs=-1),
        ),
        # As for the lasso: the fits are held to the usual accuracy, and these to the same curve.
        limits={"scores": 1e-4, "choice": 1e-4},
    )
]
