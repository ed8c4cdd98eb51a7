"""What a step of `jp.tune` costs on a lasso penalty for each feature, beside one shared penalty.

Both contenders are ours, and start from the same fit. A step is one held-out score with its
gradient. The training rows are centred, so the intercept is 0.
"""

import warnings
from functools import partial

import numpy as np

from bench import lasso
from bench.spec import Contender, Workload
from bench.workloads import hypergradient

# Few, so that both runs spread their fixed costs over similar numbers of evaluations.
MAX_STEPS = 10


def make_judge(x, t, x_val, t_val, lam):
    def held_out_error(coef):
        return np.mean((x_val @ coef - t_val) ** 2)

    start = held_out_error(lasso.certified_path(x, t, lam.reshape(1))[0])

    def judge(lams, coef, score, evaluations):
        # A penalty for each coefficient is a shared penalty on rescaled columns.
        gap = lasso.relative_gap(x / lams, t, np.ones(1), (coef * lams)[None])
        error = held_out_error(coef)
        return {"fit's gap": gap, "score": abs(score / error - 1), "worsening": error / start - 1}

    return judge


def ours(per_feature):
    import jaxprml as jp

    def solve(x, t, x_val, t_val, lam):
        model = jp.Linear(
            penalty=jp.penalties.Lasso(np.full(x.shape[1], lam) if per_feature else lam)
        )
        options = {"criterion": jp.criteria.HoldOut(x_val, t_val), "max_steps": MAX_STEPS}
        with warnings.catch_warnings(action="ignore"):  # It is stopped early on purpose.
            result = jp.tune(model, x, t, over=["penalty.lam"], **options)
        best = {"lams": result.best_params["penalty.lam"], "coef": result.best_fit.coef}
        return best | {"score": result.best_score, "evaluations": result.evaluations}

    return solve


WORKLOADS = [
    Workload(
        name="tune-step",
        title="a step of tune on a lasso penalty per feature",
        target=1 / 3,
        make_data=hypergradient.make_data,
        make_judge=make_judge,
        ours=partial(ours, True),
        peers=(Contender("jaxprml, one penalty", partial(ours, False)),),
        # A gap of 1e-6 bounds the refit, not its score.
        limits={"score": 1e-4},
        per="evaluations",
    )
]
