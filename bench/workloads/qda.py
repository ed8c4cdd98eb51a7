"""Quadratic discriminant analysis: the maximum-likelihood fit, then every row's probabilities."""

from functools import partial

import numpy as np

from bench import datasets
from bench.logistic import log_softmax
from bench.spec import Contender, Workload


def make_judge(x, t, covariance="full"):
    from scipy.stats import multivariate_normal

    shared = sum(np.mean(t == k) * np.cov(x[t == k].T, bias=True) for k in np.unique(t))

    def log_joint(rows):
        spreads = {
            "full": np.cov(rows.T, bias=True),
            "diagonal": rows.var(axis=0),
            "shared": shared,
        }
        density = multivariate_normal(rows.mean(axis=0), spreads[covariance])
        return density.logpdf(x) + np.log(len(rows) / len(x))

    exact = np.exp(log_softmax(np.column_stack([log_joint(x[t == k]) for k in np.unique(t)])))
    return lambda proba: {"probabilities": np.max(np.abs(proba - exact))}


def ours():
    import jaxprml as jp

    return lambda x, t: {"proba": jp.fit(jp.GaussianClassifier("full"), x, t).predict_proba(x)}


def estimator(solver):
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

    model = QuadraticDiscriminantAnalysis(solver=solver)
    return lambda x, t: {"proba": model.fit(x, t).predict_proba(x)}


WORKLOADS = [
    Workload(
        name="qda",
        title="QDA, fit and probabilities, letter",
        target=1,
        make_data=partial(datasets.sample, datasets.letter),
        make_judge=make_judge,
        ours=ours,
        peers=tuple(
            Contender(f"QuadraticDiscriminantAnalysis, {solver}", partial(estimator, solver))
            for solver in ("svd", "eigen")
        ),
    )
]
