"""RBF support vector machines: single fits, prediction and a cross-validated grid.

The judge recomputes each answer's dual objective from its multipliers. It takes the optimum, the
predictions and the held-out losses from LIBSVM at a tight tolerance.
"""

import itertools
import warnings
from functools import partial

import numpy as np

from bench import datasets
from bench.spec import Contender, Group, Workload

TOLERANCES = (1e-1, 1e-2, 1e-3, 1e-4)
CACHE_MB = 2000  # Holds the whole kernel matrix of every row here.
LETTER = {"C": 10.0, "gamma": 0.2}
GRID = {"C": np.geomspace(0.1, 1000, 5), "gamma": np.geomspace(1 / 9, 9, 5) / 57}
FOLDS = 5


def a9a_head():
    return tuple(part[:16_000] for part in datasets.a9a())


def letter_halves():
    x, t = datasets.letter()
    return x, t >= 13


def with_folds(rng, scale):
    data = datasets.sample(datasets.spam, rng, scale)
    return data | {"folds": np.arange(len(data["t"])) % FOLDS}


def libsvm(**settings):
    from sklearn.svm import SVC

    return SVC(cache_size=CACHE_MB, **settings)


def intelex(**settings):
    from sklearnex.svm import SVC

    return SVC(cache_size=CACHE_MB, **settings)


def peers(prepare, tolerances=TOLERANCES):
    return (
        Contender("scikit-learn-intelex", partial(prepare, intelex), tolerances, "intelex", True),
        Contender("LIBSVM", partial(prepare, libsvm), tolerances),
    )


def our_model(C=1.0, gamma=1.0):
    import jaxprml as jp

    return jp.SVM(jp.kernels.RBF(gamma), C)


# One fit


def our_fit(**settings):
    import jaxprml as jp

    return lambda x, t: {"dual": jp.fit(our_model(**settings), x, t).dual_coef}


def peer_fit(make, tol, **settings):
    model = make(tol=tol, **settings)

    def solve(x, t):
        model.fit(x, t)
        dual = np.zeros((len(x), len(model.classes_) - 1))
        dual[model.support_] = model.dual_coef_.T
        return {"dual": dual}

    return solve


def dual_objective(x, t, alpha, gamma):
    """The sum over the pairs of classes, and the worst `abs(sum(y * alpha)) / sum(alpha)`."""
    from sklearn.metrics.pairwise import rbf_kernel

    total, imbalance = 0.0, 0.0
    for i, j in itertools.combinations(range(t.max() + 1), 2):
        a = np.where(t == j, alpha[:, i], 0) - np.where(t == i, alpha[:, j - 1], 0)
        a, rows = a[a != 0], x[a != 0]
        total += np.abs(a).sum() - a @ rbf_kernel(rows, gamma=gamma) @ a / 2
        imbalance = max(imbalance, abs(a.sum()) / np.abs(a).sum())
    return total, imbalance


def fit_judge(x, t, C, gamma):
    exact = peer_fit(libsvm, 1e-4, C=C, gamma=gamma)(x, t)["dual"]
    best, _ = dual_objective(x, t, np.abs(exact), gamma)

    def judge(dual):
        alpha = np.abs(dual).reshape(exact.shape)
        value, imbalance = dual_objective(x, t, alpha, gamma)
        return {"dual": abs(value / best - 1), "feasibility": max(imbalance, alpha.max() / C - 1)}

    return judge


def fit_row(name, title, load, target, **settings):
    return Workload(
        name=name,
        title=title,
        target=target,
        make_data=partial(datasets.sample, load),
        make_judge=partial(fit_judge, **settings),
        ours=partial(our_fit, **settings),
        peers=peers(partial(peer_fit, **settings)),
        limits={"dual": 1e-4},
    )


# Prediction


def predictor(fit):
    """Fit in the first call, which is never the one timed, and predict every row in each."""
    fitted = []

    def solve(x, t):
        if not fitted:
            fitted.append(fit(x, t))
        return {"labels": fitted[0].predict(x)}

    return solve


def our_prediction():
    import jaxprml as jp

    return predictor(partial(jp.fit, our_model(**LETTER)))


def peer_prediction(make):
    return predictor(make(**LETTER).fit)


def prediction_judge(x, t):
    exact = peer_prediction(libsvm)(x, t)["labels"]
    return lambda labels: {"labels": np.mean(labels != exact)}


# The grid


def our_grid():
    import jaxprml as jp

    def solve(x, t, folds):
        over = {"C": GRID["C"], "kernel.gamma": GRID["gamma"]}
        with warnings.catch_warnings(action="ignore"):  # The best point may lie on an edge.
            result = jp.sweep(
                our_model(), x, t, over=over, criterion=jp.criteria.KFold(folds=folds)
            )
        return {"hinge": result.scores, "dual": result.best_fit.dual_coef}

    return solve


def minus_hinge(model, x, t):
    return -np.mean(np.maximum(1 - (2 * t - 1) * model.decision_function(x), 0))


def peer_grid(make, tol, jobs=-1):
    from sklearn.model_selection import GridSearchCV, PredefinedSplit

    def solve(x, t, folds):
        search = GridSearchCV(
            make(tol=tol), GRID, scoring=minus_hinge, cv=PredefinedSplit(folds), n_jobs=jobs
        ).fit(x, t)
        return {"hinge": -search.cv_results_["mean_test_score"].reshape(len(GRID["C"]), -1)}

    return solve


def grid_judge(x, t, folds):
    """The grid's diagonal, which holds every C and every gamma."""
    from sklearn.model_selection import PredefinedSplit, cross_val_score

    def loss(C, gamma):
        model, splits = libsvm(C=C, gamma=gamma, tol=1e-4), PredefinedSplit(folds)
        return -cross_val_score(model, x, t, scoring=minus_hinge, cv=splits).mean()

    exact = np.array([*map(loss, GRID["C"], GRID["gamma"])])
    return lambda hinge, **_: {"hinge": np.max(np.abs(np.diagonal(hinge) / exact - 1))}


TWO_CLASSES = [
    fit_row("svm-spam", "RBF SVM, spam", datasets.spam, 1.5, C=10.0, gamma=1 / 57),
    fit_row("svm-a9a", "RBF SVM, a9a's first 16,000 rows", a9a_head, 1.5, C=1.0, gamma=0.05),
    fit_row("svm-letter", "RBF SVM, letter A-M against N-Z", letter_halves, 1.5, **LETTER),
]
GROUPS = [Group("two-class SVM fits", 2, tuple(row.name for row in TWO_CLASSES))]

WORKLOADS = [
    *TWO_CLASSES,
    fit_row("svm-classes", "SVM, 26 classes on letter: fit", datasets.letter, 2, **LETTER),
    Workload(
        name="svm-predict",
        title="SVM, 26 classes on letter: predict",
        target=4,
        make_data=partial(datasets.sample, datasets.letter),
        make_judge=prediction_judge,
        ours=our_prediction,
        peers=peers(peer_prediction, ()),
        limits={"labels": 1e-3},
    ),
    Workload(
        name="svm-grid",
        title="SVM grid, 5 folds x 5 C x 5 gamma, spam",
        target=3,
        make_data=with_folds,
        make_judge=grid_judge,
        ours=our_grid,
        # Each call is long, so this takes the peer and the tolerance that win on one spam fit.
        peers=(Contender("GridSearchCV, LIBSVM", partial(peer_grid, libsvm), (3e-2,)),),
        limits={"hinge": 1e-2},
    ),
]
