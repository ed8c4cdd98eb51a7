"""One logistic fit and one softmax fit, each with an intercept and a ridge penalty of 1.

a9a is mostly zeros, so its peers may also take a sparse copy, whose making is on their clock.
"""

from functools import partial

import numpy as np

from bench import datasets, logistic
from bench.path_solvers import NO_CAP
from bench.spec import DECADES, Contender, Workload

LAM = 1.0


def ours(likelihood):
    import jaxprml as jp

    def solve(x, t):
        model = jp.Linear(
            likelihood=getattr(jp.likelihoods, likelihood)(), penalty=jp.penalties.Ridge(LAM)
        )
        fit = jp.fit(model, x, t)
        return {"coef": fit.coef, "intercept": fit.intercept}

    return solve


def to_sparse(x):
    """`csr_array(x)`, by a quicker route than SciPy's own."""
    from scipy.sparse import csr_array

    flat = np.flatnonzero(x != 0)
    starts = np.searchsorted(flat, np.arange(len(x) + 1) * x.shape[1])
    indices = (flat % x.shape[1]).astype(np.int32), starts.astype(np.int32)
    return csr_array((x.ravel()[flat], *indices), x.shape)


def estimator(solver, tol, *, sparse=False):
    from sklearn.linear_model import LogisticRegression

    def solve(x, t):
        model = LogisticRegression(alpha=LAM, solver=solver, tol=tol, max_iter=NO_CAP)
        fit = model.fit(to_sparse(x) if sparse else x, t)
        return {"coef": fit.coef_.T.squeeze(), "intercept": fit.intercept_}

    return solve


def glum(tol, *, sparse=False):
    from glum import GeneralizedLinearRegressor

    def solve(x, t):
        model = GeneralizedLinearRegressor(family="binomial", alpha=LAM / len(x), gradient_tol=tol)
        fit = model.fit(to_sparse(x).tocsc() if sparse else x, t)
        return {"coef": fit.coef_, "intercept": fit.intercept_}

    return solve


def peer(solver, *, sparse=False, slow=True):
    prepare = partial(estimator, solver, sparse=sparse)
    return Contender(solver + ", sparse" * sparse, prepare, DECADES, slow=slow)


make_judge = partial(logistic.ridge_judge, lam=LAM)

WORKLOADS = [
    Workload(
        name="logistic",
        title="logistic, a9a",
        target=2,
        make_data=partial(datasets.sample, datasets.a9a),
        make_judge=make_judge,
        ours=partial(ours, "Bernoulli"),
        peers=(
            Contender("glum, sparse", partial(glum, sparse=True), DECADES, "glum", slow=True),
            peer("newton-cholesky", sparse=True, slow=False),
            peer("newton-cholesky", slow=False),
            peer("newton-cg", sparse=True),
            peer("lbfgs", sparse=True),
            peer("newton-cd-gram", sparse=True),
            Contender("glum", glum, DECADES, "glum", slow=True),
        ),
    ),
    Workload(
        name="softmax",
        title="softmax, letter",
        target=2,
        make_data=partial(datasets.sample, datasets.letter),
        make_judge=make_judge,
        ours=partial(ours, "Categorical"),
        peers=(peer("newton-cg", slow=False), peer("lbfgs"), peer("newton-cholesky")),
    ),
]
