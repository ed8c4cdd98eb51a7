"""Lasso paths of 100 penalties.

The data are centred, so our default intercept is 0 and the peers are spared fitting one.
"""

import os
from functools import partial

from bench import lasso, path_solvers
from bench.path_solvers import ADELIE_TOLERANCES
from bench.spec import DECADES, Contender, Group, Workload
from bench.synthetic import regression, scaled


def make_data(rng, scale, *, shape, **design):
    x, t = regression(rng, *(scaled(size, scale) for size in shape), **design)
    return {"x": x, "t": t, "lams": lasso.lam_grid(x, t)}


def ours():
    import jaxprml as jp

    def solve(x, t, lams):
        model = jp.Linear(penalty=jp.penalties.Lasso(1.0))
        return {"coefs": jp.sweep(model, x, t, over={"penalty.lam": lams}).fits.coef}

    return solve


threaded_adelie = partial(path_solvers.adelie, threads=os.cpu_count())

PEERS = (
    Contender("lars_path", path_solvers.lars),
    Contender("lasso_path", path_solvers.coordinate_descent, DECADES, slow=True),
    Contender("adelie", path_solvers.adelie, ADELIE_TOLERANCES, "adelie", slow=True),
    Contender("adelie, all cores", threaded_adelie, ADELIE_TOLERANCES, "adelie", slow=True),
    Contender("celer", path_solvers.celer, DECADES, "celer", slow=True),
    Contender("skglm", path_solvers.skglm, DECADES, "skglm", slow=True),
)


def path(name, title, **design):
    return Workload(name, title, 1, partial(make_data, **design), lasso.path_judge, ours, PEERS)


WORKLOADS = [
    path("path-tall", "lasso path, tall", shape=(20_000, 500), terms=50),
    path("path-collinear", "lasso path, correlation 0.98", shape=(5_000, 200), correlation=0.98),
    path("path-wide", "lasso path, wide", shape=(500, 10_000), terms=50),
    path("path-few-rows", "lasso path, few rows", shape=(72, 7_129), terms=10),
]
GROUPS = [Group("lasso paths, geometric mean", 2, tuple(row.name for row in WORKLOADS))]
