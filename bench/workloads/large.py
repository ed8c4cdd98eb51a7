"""Past one batch: a long stream, one pass of LMS, and a grid of a thousand points."""

from functools import partial

import numpy as np

from bench.path_solvers import NO_CAP
from bench.spec import DECADES, Contender, Workload
from bench.synthetic import regression, scaled
from bench.workloads import least_squares
from bench.workloads.lasso_cv import FOLDS, splits

CHUNKS, CHUNKS_IN_MEMORY = 200, 5
ETA = 1e-3
L1_RATIOS = np.linspace(0.1, 1, 10)


def data_of(rows, columns, rng, scale):
    x, t = regression(rng, scaled(rows, scale), columns)
    return {"x": x, "t": t + 1}


# The stream. It is one chunk again and again, which has the least squares of that chunk.


def stream():
    import jaxprml as jp

    def solve(x, t):
        state = jp.streaming.init(jp.Linear(), x, t)
        for _ in range(CHUNKS - 1):
            state = jp.streaming.update(state, x, t)
        fit = jp.streaming.fit(state)
        return {"coef": fit.coef, "intercept": fit.intercept, "millions": state.count / 1e6}

    return solve


def in_memory():
    import jaxprml as jp

    whole = []

    def solve(x, t):
        if not whole:  # In the first call, which is never the one timed.
            whole.extend(np.concatenate([part] * CHUNKS_IN_MEMORY) for part in (x, t))
        fit = jp.fit(jp.Linear(), *whole)
        return {"coef": fit.coef, "intercept": fit.intercept, "millions": len(whole[0]) / 1e6}

    return solve


def stream_judge(x, t):
    judge = least_squares.make_judge(0.0, x, t)
    return lambda coef, intercept, millions: judge(coef, intercept)


# LMS


def our_lms():
    import optax

    import jaxprml as jp

    optimizer = optax.sgd(ETA)

    def solve(x, t):
        fit = jp.sgd.run(jp.Linear(), x, t, optimizer, batch_size=1, epochs=1).fit
        return {"coef": fit.coef, "intercept": fit.intercept}

    return solve


def peer_lms():
    from sklearn.linear_model import SGDRegressor

    def solve(x, t):
        options = {"learning_rate": "constant", "eta0": ETA, "shuffle": False}
        fit = SGDRegressor(penalty=None, max_iter=1, tol=None, **options).fit(x, t)
        return {"coef": fit.coef_, "intercept": fit.intercept_[0]}

    return solve


def lms_judge(x, t):
    w = np.zeros(x.shape[1] + 1)
    for phi, target in zip(np.column_stack([x, np.ones(len(x))]), t, strict=True):
        w += ETA * (target - phi @ w) * phi
    return lambda coef, intercept: {"weights": np.abs(np.append(coef, intercept) - w).max()}


# The grid


def grid_data(rng, scale):
    data = data_of(100_000, 100, rng, scale)
    largest = 2 * np.abs((data["t"] - 1) @ data["x"]).max()
    lams = largest * np.geomspace(1, 1e-4, 100)
    return data | {"lams": lams, "folds": np.arange(len(data["t"])) % FOLDS}


def our_grid():
    import warnings

    import jaxprml as jp

    def solve(x, t, lams, folds):
        model = jp.Linear(penalty=jp.penalties.ElasticNet(1.0))
        over = {"penalty.l1_ratio": L1_RATIOS, "penalty.lam": lams}
        with warnings.catch_warnings(action="ignore"):  # The best point may lie on an edge.
            result = jp.sweep(model, x, t, over=over, criterion=jp.criteria.KFold(folds=folds))
        return {"scores": result.scores}

    return solve


def peer_grid(tol):
    from sklearn.linear_model import enet_path

    def solve(x, t, lams, folds):
        total = np.zeros((len(L1_RATIOS), len(lams)))
        for train, test in splits(folds):
            x_mean, t_mean = x[train].mean(axis=0), t[train].mean()
            own, target = np.asfortranarray(x[train] - x_mean), t[train] - t_mean
            sums = {"precompute": own.T @ own, "Xy": target @ own, "check_input": False}
            for i, ratio in enumerate(L1_RATIOS):
                strength = 1 - ratio / 2
                options = {"alphas": lams * strength / len(train), "l1_ratio": ratio / 2 / strength}
                coefs = enet_path(own, target, tol=tol, max_iter=NO_CAP, **options, **sums)[1]
                errors = (t[test] - t_mean)[:, None] - (x[test] - x_mean) @ coefs
                total[i] += np.sum(errors**2, axis=0)
        return {"scores": total / len(t)}

    return solve


def grid_judge(**data):
    exact = peer_grid(1e-12)(**data)["scores"]
    return lambda scores: {"scores": np.max(np.abs(scores / exact - 1))}


WORKLOADS = [
    Workload(
        name="stream",
        title=f"a million rows of a stream of {CHUNKS} chunks",
        target=0.5,
        make_data=partial(data_of, 100_000, 50),
        make_judge=stream_judge,
        ours=stream,
        peers=(Contender("jp.fit in memory", in_memory),),
        per="millions",
    ),
    Workload(
        name="lms",
        title="LMS, one pass",
        target=1,
        make_data=partial(data_of, 1_000_000, 20),
        make_judge=lms_judge,
        ours=our_lms,
        peers=(Contender("SGDRegressor", peer_lms),),
    ),
    Workload(
        name="large-grid",
        title="elastic net, 5 folds x 1,000 points",
        target=2,
        make_data=grid_data,
        make_judge=grid_judge,
        ours=our_grid,
        peers=(Contender("enet_path in a loop", peer_grid, DECADES),),
    ),
]
