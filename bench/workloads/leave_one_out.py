"""Ridge with an intercept: leave-one-out over a grid of penalties, then the fit at the best.

With many targets, each gets its own penalty. himalaya has no closed form for leave-one-out and
would refit once a row, so it runs its default five folds and is judged by that criterion.
"""

from functools import partial

import numpy as np

from bench import ridge
from bench.spec import Contender, Workload
from bench.synthetic import regression, scaled

FOLDS = 5


def one_target(rng, scale):
    x, t = regression(rng, scaled(50_000, scale), 100)
    return {"x": x, "t": t + 1, "lams": np.geomspace(1e4, 1e-2, 100)}


def many_targets(rng, scale):
    x, _ = regression(rng, scaled(1_000, scale), scaled(100, scale))
    signal = x @ rng.standard_normal((x.shape[1], scaled(2_000, scale)))
    # Noise from a tenth of the signal to ten times it spreads the best penalties over the grid.
    noise = signal.std(axis=0) * 10 ** rng.uniform(-1, 1, signal.shape[1])
    t = signal + noise * rng.standard_normal(signal.shape)
    return {"x": x, "t": t + 1, "lams": np.geomspace(1e-1, 1e5, 20)}


def ours(per_target):
    import jaxprml as jp

    def solve(x, t, lams):
        model, criterion = jp.Linear(penalty=jp.penalties.Ridge(1.0)), jp.criteria.LeaveOneOut()
        over = {"penalty.lam": lams}
        result = jp.sweep(model, x, t, over=over, criterion=criterion, per_target=per_target)
        scores, fit = np.asarray(result.scores), result.best_fit
        choice = {"lam": result.best_params["penalty.lam"], "score": scores.min(axis=0)}
        return choice | {"scores": scores, "coef": fit.coef, "intercept": fit.intercept}

    return solve


def ridge_cv(**options):
    from sklearn.linear_model import RidgeCV

    def solve(x, t, lams):
        fit = RidgeCV(lams, **options).fit(x, t)
        choice = {"lam": fit.alpha_, "score": -fit.best_score_}
        return choice | {"coef": fit.coef_.T, "intercept": fit.intercept_}

    return solve


def himalaya(dtype):
    from himalaya.ridge import solve_ridge_cv_svd

    def solve(x, t, lams):
        arrays = (array.astype(dtype, copy=False) for array in (x, t, lams))
        lam, coef, (score,), intercept = solve_ridge_cv_svd(*arrays, fit_intercept=True, cv=FOLDS)
        choice = {"lam": lam, "score": -score, "folds": FOLDS}
        return choice | {"coef": coef, "intercept": intercept}

    return solve


def both_modes(**options):
    return tuple(
        Contender(f"RidgeCV, {mode}", partial(ridge_cv, gcv_mode=mode, **options), slow=slow)
        for mode, slow in [("svd", False), ("eigen", True)]
    )


WORKLOADS = [
    Workload(
        name="leave-one-out",
        title="ridge leave-one-out, 100 values",
        target=25,
        make_data=one_target,
        make_judge=ridge.choice_judge,
        ours=partial(ours, False),
        peers=both_modes(),
    ),
    Workload(
        name="per-target",
        title="2,000 targets with a penalty each, 20 values",
        target=2,
        make_data=many_targets,
        make_judge=ridge.choice_judge,
        ours=partial(ours, True),
        peers=(
            *both_modes(alpha_per_target=True),
            *(
                Contender(f"himalaya, {dtype}", partial(himalaya, dtype), (), "himalaya", slow=True)
                for dtype in ("float32", "float64")
            ),
        ),
        limits={"scores": 1e-5},  # Leaves room for the float32 that himalaya recommends.
    ),
]
