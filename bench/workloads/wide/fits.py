"""The wide table's fits, one for each model, and the interfaces through which ours are called."""

from functools import partial

import numpy as np

from bench import logistic
from bench.spec import DECADES, Contender
from bench.workloads import least_squares, qda, svm
from bench.workloads.wide import problems
from bench.workloads.wide.problems import fixed, labels, numbers, sparse_lam, task

USUAL, KERNEL = (10_000, 50), (1_000, 20)
CAP = 20_000  # On a peer's iterations, since nothing here can stop a call.
BINS, L1_RATIO, EPSILON = 3, 0.5, 1.35

# Ours. `model(jp, **settings)` makes the model, and `read(fit, x)` gives the answer.


def coefficients(fit, x):
    return {"coef": fit.coef, "intercept": fit.intercept}


def probabilities(fit, x):
    return {"proba": fit.predict_proba(x)}


def eager(model, read):
    import jaxprml as jp

    return lambda x, t, **settings: read(jp.fit(model(jp, **settings), x, t), x)


def jitted(model, read):
    import jax

    return jax.jit(eager(model, read))


def vmapped(model, read):
    import jax

    return jax.jit(jax.vmap(eager(model, read)))


def without_x64(model, read):
    import jax

    return jax.enable_x64(False)(eager(model, read))


def wrapped(model, read):
    import jaxprml as jp
    from jaxprml.sklearn import Classifier, Regressor

    def solve(x, t, **settings):
        wrapper = Classifier if t.dtype.kind == "i" else Regressor
        return read(wrapper(model(jp, **settings)).fit(x, t).fit_, x)

    return solve


def ours(model, read=coefficients):
    return lambda interface=eager: interface(model, read)


def linear(penalty="Ridge", likelihood="Gaussian", **options):
    def model(jp, lam):
        made = getattr(jp.penalties, penalty)(lam, **options)
        return jp.Linear(None, getattr(jp.likelihoods, likelihood)(), made)

    return model


def cubic(jp, lam):
    return jp.Linear(jp.bases.Polynomial(3), penalty=jp.penalties.Ridge(lam))


def rbf_svm(jp, C, gamma):
    return jp.SVM(jp.kernels.RBF(gamma), C, classes=(0, 1))


# The peers. `arguments(rows, **settings)` translates our settings into theirs.


def estimator(path, arguments, options, *tol):
    import sklearn

    module, name = path.split(".")
    make = partial(getattr(getattr(sklearn, module), name), **options)
    if tol:
        make = partial(make, tol=tol[0], max_iter=CAP)

    def solve(x, t, **settings):
        own = arguments(len(x), **{name: float(value) for name, value in settings.items()})
        fit = make(**own).fit(x, t)
        return {"coef": fit.coef_.T.squeeze(), "intercept": np.squeeze(fit.intercept_)}

    return solve


def peer(name, arguments, tolerances=(0.1, *DECADES), module="linear_model", **options):
    prepare = partial(estimator, f"{module}.{name}", arguments, options)
    label = ", ".join([name, *(v if isinstance(v, str) else k for k, v in options.items())])
    return Contender(label, prepare, tolerances)


def summed(rows, lam):
    return {"alpha": lam}


def averaged(rows, lam):
    return {"alpha": lam / rows}


def mixed(l1_ratio, rows, lam):
    strength = 1 - l1_ratio / 2
    return {"alpha": lam * strength / rows, "l1_ratio": l1_ratio / 2 / strength}


def newton_peers(name, arguments):
    solvers = ("lbfgs", "newton-cholesky", "newton-cg")
    return [peer(name, arguments, solver=solver) for solver in solvers]


def descent_peers(l1_ratio):
    arguments = partial(mixed, l1_ratio)
    return [peer("ElasticNet", arguments), peer("ElasticNet", arguments, precompute=True)]


def monomials(x):
    from sklearn.preprocessing import PolynomialFeatures

    return PolynomialFeatures(3, include_bias=False).fit_transform(x)


def cubic_peer():
    solve = RIDGE_PEERS[0].prepare()
    return lambda x, t, lam: solve(monomials(x), t, lam=lam)


def huber_threshold(x, t):
    """Where `HuberRegressor` puts it, so that both have the same optimum."""
    from sklearn.linear_model import HuberRegressor

    fit = HuberRegressor(epsilon=EPSILON, alpha=0, tol=1e-10, max_iter=CAP).fit(x, t)
    return {"delta": EPSILON * fit.scale_}


def classifier(module, name, **options):
    import sklearn

    model = getattr(getattr(sklearn, module), name)(**options)
    return lambda x, t: {"proba": model.fit(x, t).predict_proba(x)}


def discriminants(name, *solvers):
    prepare = partial(classifier, "discriminant_analysis", f"{name}DiscriminantAnalysis")
    return [Contender(f"{name[0]}DA, {each}", partial(prepare, solver=each)) for each in solvers]


def generative(name, covariance, peers):
    """The fit, then every row's probabilities."""
    judge = partial(qda.make_judge, covariance=covariance)
    solve = ours(lambda jp: jp.GaussianClassifier(covariance), probabilities)
    return task(name, USUAL, three_classes, fixed(), judge, solve, peers)


def libsvm(tol):
    return lambda x, t, C, gamma: svm.peer_fit(svm.libsvm, tol, C=float(C), gamma=float(gamma))(
        x, t
    )


def kernel_settings(x, t):
    return {"C": 1.0, "gamma": 1 / x.shape[1]}


def linear_libsvm(tol):
    def solve(x, t, C):
        fit = svm.libsvm(kernel="linear", C=float(C), tol=tol).fit(x, t)
        return {"coef": fit.coef_[0], "intercept": fit.intercept_}

    return solve


three_classes, unit_lam = partial(labels, classes=3), fixed(lam=1.0)
RIDGE_PEERS = [peer("Ridge", summed, (), solver="cholesky"), peer("Ridge", summed, solver="lsqr")]
LOGISTIC_PEERS = newton_peers("LogisticRegression", summed)

TASKS = [
    task(
        *("least-squares", USUAL, numbers, fixed()),
        partial(least_squares.make_judge, 0.0),
        ours(lambda jp: jp.Linear()),
        least_squares.WORKLOADS[0].peers[:2],
    ),
    task("ridge", USUAL, numbers, unit_lam, least_squares.make_judge, ours(linear()), RIDGE_PEERS),
    task(
        *("lasso", USUAL, numbers, sparse_lam),
        partial(problems.sparse_judge, 1.0),
        ours(linear("Lasso")),
        [*descent_peers(1.0), peer("LassoLars", lambda rows, lam: {"alpha": lam / 2 / rows}, ())],
    ),
    task(
        *("elastic-net", USUAL, numbers, sparse_lam),
        partial(problems.sparse_judge, L1_RATIO),
        ours(linear("ElasticNet", l1_ratio=L1_RATIO)),
        descent_peers(L1_RATIO),
    ),
    task(
        *("polynomial", (10_000, 6), numbers, unit_lam),
        lambda x, t, lam: least_squares.make_judge(lam, monomials(x), t),
        ours(cubic),
        [Contender("PolynomialFeatures, Ridge", cubic_peer)],
    ),
    task(
        *("logistic", USUAL, labels, unit_lam),
        logistic.ridge_judge,
        ours(linear(likelihood="Bernoulli")),
        LOGISTIC_PEERS,
    ),
    task(
        *("softmax", USUAL, partial(labels, classes=5), unit_lam),
        logistic.ridge_judge,
        ours(linear(likelihood="Categorical")),
        LOGISTIC_PEERS,
    ),
    task(
        *("poisson", USUAL, problems.counts, unit_lam),
        partial(problems.smooth_judge, problems.poisson_loss),
        ours(linear(likelihood="Poisson")),
        newton_peers("PoissonRegressor", averaged),
    ),
    task(
        *("huber", USUAL, problems.outliers, huber_threshold),
        partial(problems.smooth_judge, problems.huber_loss),
        ours(lambda jp, delta: jp.Linear(None, jp.likelihoods.Huber(delta))),
        [
            Contender("L-BFGS-B", partial(problems.quasi_newton, problems.huber_loss), DECADES),
            peer("HuberRegressor", lambda rows, delta: {"epsilon": EPSILON, "alpha": 0}),
        ],
    ),
    generative("lda", "shared", discriminants("Linear", "lsqr", "eigen", "svd")),
    generative("qda", "full", discriminants("Quadratic", "eigen", "svd")),
    generative(
        *("naive-bayes", "diagonal"),
        [Contender("GaussianNB", partial(classifier, "naive_bayes", "GaussianNB"))],
    ),
    task(
        *("cell-vote", (10_000, 5), three_classes, fixed()),
        problems.agreement(problems.cell_votes, BINS),
        ours(lambda jp: jp.CellVote(BINS), probabilities),
    ),
    task(
        *("svm", KERNEL, labels, kernel_settings),
        lambda x, t, C, gamma: svm.fit_judge(x, t, float(C), float(gamma)),
        ours(rbf_svm, lambda fit, x: {"dual": fit.dual_coef}),
        [Contender("LIBSVM", libsvm, svm.TOLERANCES)],
        dual=1e-4,
    ),
    task(
        *("linear-svm", KERNEL, labels, fixed(C=1.0)),
        problems.hinge_judge,
        ours(lambda jp, C: jp.SVM(jp.kernels.Linear(), C)),
        [
            Contender("LIBSVM", linear_libsvm, svm.TOLERANCES),
            # LIBLINEAR penalises the intercept, so it counts only where that is within the limit.
            peer(
                *("LinearSVC", lambda rows, C: {"C": C, "random_state": 0}),
                *(svm.TOLERANCES, "svm"),
                loss="hinge",
            ),
        ],
        primal=1e-4,
    ),
]
