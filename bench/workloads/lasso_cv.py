"""A lasso with an intercept: 5 folds x 100 penalties, then a refit at the best.

An answer is the held-out `scores` at the penalties `scored_lams`, and the refit's `coef` and `lam`.
It names its own penalties because `LassoLarsCV` picks its own grid, and because scikit-learn's
estimators scale the refit's penalty up with the number of rows.
"""

from functools import partial

import numpy as np

from bench import lasso, path_solvers
from bench.path_solvers import ADELIE_TOLERANCES, NO_CAP, to_alpha
from bench.spec import DECADES, Contender, Workload
from bench.workloads import lasso_path

FOLDS = 5


def make_data(rng, scale):
    data = lasso_path.make_data(rng, scale, shape=(20_000, 500), terms=50)
    return data | {"folds": rng.permutation(len(data["t"])) % FOLDS}


def splits(folds):
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in np.unique(folds)]


def held_out_error(path, x, t, lams, folds):
    """The pooled squared error at each penalty, from `path(x, t, lams)` on centred folds."""
    total = np.zeros(len(lams))
    for train, test in splits(folds):
        x_train = x[train]
        x_mean, t_mean = x_train.mean(axis=0), t[train].mean()
        x_train -= x_mean
        coefs = path(x_train, t[train] - t_mean, lams)
        total += np.sum((t[test] - t_mean - coefs @ (x[test] - x_mean).T) ** 2, axis=1)
    return total / len(t)


def make_judge(x, t, lams, folds):
    exact = partial(held_out_error, lasso.certified_path, x, t, folds=folds)
    on_grid = exact(lams)

    def judge(scored_lams, scores, lam, coef):
        expected = on_grid if np.array_equal(scored_lams, lams) else exact(scored_lams)
        refit = lasso.path_judge(x, t, lam.reshape(1))(coef[None])
        return refit | {"scores": np.max(np.abs(scores / expected - 1))}

    return judge


def ours():
    import jaxprml as jp

    def solve(x, t, lams, folds):
        model = jp.Linear(penalty=jp.penalties.Lasso(1.0))
        criterion = jp.criteria.KFold(FOLDS, folds=folds)
        result = jp.sweep(model, x, t, over={"penalty.lam": lams}, criterion=criterion)
        lam, coef = result.best_params["penalty.lam"], result.best_fit.coef
        return {"scored_lams": lams, "scores": result.scores, "lam": lam, "coef": coef}

    return solve


def grid_estimator(library, tol, **options):
    if library == "celer":
        from celer import LassoCV
    else:
        from sklearn.linear_model import LassoCV

    def solve(x, t, lams, folds):
        alphas = to_alpha(lams, np.count_nonzero(folds))
        fit = LassoCV(alphas=alphas, cv=splits(folds), tol=tol, **options).fit(x, t)
        scores, lam = fit.mse_path_.mean(axis=1), 2 * len(x) * fit.alpha_
        return {"scored_lams": lams, "scores": scores, "lam": lam, "coef": fit.coef_}

    return solve


def lars_estimator():
    from sklearn.linear_model import LassoLarsCV

    def solve(x, t, lams, folds):
        fit = LassoLarsCV(cv=splits(folds), max_iter=10 * min(x.shape)).fit(x, t)
        own_lams = 2 * np.count_nonzero(folds) * fit.cv_alphas_
        nearest = np.argmin(np.abs(own_lams - lams[:, None]), axis=1)
        scores, lam = fit.mse_path_[nearest].mean(axis=1), 2 * len(x) * fit.alpha_
        return {"scored_lams": own_lams[nearest], "scores": scores, "lam": lam, "coef": fit.coef_}

    return solve


def loop_over_folds(prepare_path, *tol):
    solve_path = prepare_path(*tol)

    def path(x, t, lams):
        return solve_path(x, t, lams)["coefs"]

    def solve(x, t, lams, folds):
        scores = held_out_error(path, x, t, lams, folds)
        best = np.argmin(scores)
        coef = path(x, t, lams[: best + 1])[-1]
        return {"scored_lams": lams, "scores": scores, "lam": lams[best], "coef": coef}

    return solve


def looped(name, prepare_path, *settings):
    prepare = partial(loop_over_folds, prepare_path)
    return Contender(f"{name} in a loop", prepare, *settings, slow=True)


lasso_cv = partial(grid_estimator, "sklearn", max_iter=NO_CAP)

WORKLOADS = [
    Workload(
        name="lasso-cv",
        title="lasso, 5 folds x 100 values",
        target=2,
        make_data=make_data,
        make_judge=make_judge,
        ours=ours,
        peers=(
            Contender("LassoCV", lasso_cv, DECADES),
            Contender("LassoCV, all cores", partial(lasso_cv, n_jobs=-1), DECADES, slow=True),
            Contender("LassoLarsCV", lars_estimator, slow=True),
            looped("lasso_path", path_solvers.coordinate_descent, DECADES),
            looped("adelie", path_solvers.adelie, ADELIE_TOLERANCES, "adelie"),
            looped("skglm", path_solvers.skglm, DECADES, "skglm"),
            Contender("celer", partial(grid_estimator, "celer"), DECADES, "celer", slow=True),
        ),
        # A gap of 1e-6 bounds the fits, not their scores: these only have to be the same curve.
        limits={"scores": 1e-4},
    )
]
