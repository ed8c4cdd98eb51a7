"""Mutual information of each column with a target, from nearest neighbours."""

from functools import partial

import numpy as np

from bench.spec import Contender, Workload
from bench.synthetic import regression, scaled

NEIGHBORS = 3


def make_data(discrete, rng, scale):
    x, t = regression(rng, scaled(20_000, scale), 10, terms=3)
    x[:, ::3] = np.exp(x[:, ::3])  # Real columns are often skewed.
    return {"x": x, "t": np.digitize(t, np.quantile(t, [0.4, 0.7, 0.9])) if discrete else t}


def make_judge(discrete, x, t):
    from scipy.spatial import KDTree
    from scipy.special import digamma

    def radius(points):
        return KDTree(points).query(points, [NEIGHBORS + 1], p=np.inf)[0][:, 0]

    def nearer(values, reach):
        points, inside = values[:, None], np.nextafter(reach, 0)
        return KDTree(points).query_ball_point(points, inside, p=np.inf, return_length=True)

    def estimate(column):
        if discrete:
            reach, first = np.empty(len(t)), np.bincount(t)[t]
            for label in np.unique(t):
                reach[t == label] = radius(column[t == label, None])
        else:
            reach = radius(np.column_stack([column, t / t.std()]))
            first = nearer(t / t.std(), reach)
        counted = digamma(first) + digamma(nearer(column, reach))
        return max(0, digamma(len(t)) + digamma(NEIGHBORS) - counted.mean())

    expected = np.array([estimate(column / column.std()) for column in x.T])
    return lambda information: {"nats": np.max(np.abs(information - expected))}


def ours(discrete):
    import jaxprml as jp

    def solve(x, t):
        estimate = jp.information.mutual_information_from_samples
        return {"information": estimate(x, t, discrete_t=discrete, neighbors=NEIGHBORS)}

    return solve


def scikit_learn(name, **options):
    from sklearn import feature_selection

    estimate = partial(getattr(feature_selection, name), n_neighbors=NEIGHBORS, random_state=0)
    return lambda x, t: {"information": estimate(x, t, **options)}


def workload(name, target, peer, discrete):
    return Workload(
        name=name,
        title=f"mutual information with {target}",
        target=1,
        make_data=partial(make_data, discrete),
        make_judge=partial(make_judge, discrete),
        ours=partial(ours, discrete),
        peers=(
            Contender(peer, partial(scikit_learn, peer)),
            Contender(f"{peer}, all cores", partial(scikit_learn, peer, n_jobs=-1)),
        ),
        # scikit-learn adds noise to the data, which moves a few rows across a radius.
        limits={"nats": 1e-4},
    )


WORKLOADS = [
    workload("information-regression", "a number", "mutual_info_regression", discrete=False),
    workload("information-classes", "a class", "mutual_info_classif", discrete=True),
]
