"""The wide table's other tasks: predictions, posteriors, searches, resampling and the modules."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bench import lasso, ridge
from bench.spec import DECADES, Contender
from bench.workloads import (
    evidence,
    information,
    large,
    lasso_cv,
    lasso_path,
    least_squares,
    leave_one_out,
    logistic_cv,
    small_fits,
    svm,
)
from bench.workloads.wide import fits, problems
from bench.workloads.wide.fits import KERNEL, USUAL, kernel_settings, linear, unit_lam
from bench.workloads.wide.problems import agreement, fixed, folds, labels, numbers, task

DRAWS, CHUNKS = 100, 10

# These peers solve a problem that differs from ours by about 1 part in N, which 100 rows show:
# in a degree of freedom, in Platt's smoothed targets, and in the sandwich's bias.
SMALL_LIMITS = {
    "tune-evidence": {"evidence": 1e-3, "coef": 1e-2},
    "calibrate": {"proba": 0.05},
    "bootstrap": {"spread": 0.3},
}


def ours(solve):
    def prepare():
        import jaxprml as jp

        return partial(solve, jp)

    return prepare


def plain(name, solve):
    return Contender(name, lambda: solve)


def against(name, shape, targets, extras, solve, *peers, **limits):
    """A task whose judge is its first peer, at a tight tolerance if it has one."""
    judge = agreement(peers[0].prepare, *[1e-10] * bool(peers[0].tolerances))
    return task(name, shape, targets, extras, judge, ours(solve), peers, **limits)


def borrowed(row, name, shape, targets, extras, peers=None):
    """A row of the main table on other data, with those of its peers that run here."""
    peers = peers or [peer for peer in row.peers if peer.environment is None]
    return task(name, shape, targets, extras, row.make_judge, row.ours, peers, **row.limits)


def grid(*ends):
    return lambda x, t: {"lams": np.geomspace(*ends, 20), "folds": folds(t)}


def centered(rng, t):
    return t


def lasso_grid(x, t):
    return {"lams": lasso.lam_grid(x, t)}


# Prediction


def prediction(name, targets, extras, shape, model, method, make_peer, limit):
    """The fits are made in the first call, and only the prediction of every row is timed."""

    def predictor(fit):
        fitted = []

        def solve(x, t, **settings):
            if not fitted:
                fitted.append(fit(x, t, **{key: float(value) for key, value in settings.items()}))
            return {"values": getattr(fitted[0], method)(x)}

        return solve

    def our_fit(x, t, **settings):
        import jaxprml as jp

        return jp.fit(model(jp, **settings), x, t)

    peer = partial(predictor, lambda x, t, **settings: make_peer(**settings).fit(x, t))
    solve, peers = partial(predictor, our_fit), [Contender("scikit-learn", peer)]
    return task(name, shape, targets, extras, agreement(peer), solve, peers, values=limit)


def linear_model(name, lam, **options):
    from sklearn import linear_model

    return getattr(linear_model, name)(alpha=float(lam), **options)


# Posteriors


def our_posterior(likelihood, jp, x, t):
    belief = jp.posterior(jp.Linear(None, getattr(jp.likelihoods, likelihood)()), x, t)
    return {"coef": belief.coef, "covariance": belief.covariance}


def statsmodels(name, method, *tol):
    from statsmodels import api

    options = {"tol": tol[0], "disp": False} if tol else {}

    def solve(x, t):
        fit = getattr(api, name)(t, np.column_stack([np.ones(len(x)), x])).fit(
            method=method, **options
        )
        return {"coef": fit.params[1:], "covariance": fit.cov_params()}

    return solve


def our_log_density():
    """What a sampler asks for at each step."""
    import jax

    import jaxprml as jp

    def density(coef, x, t):
        return jp.log_likelihood(jp.Linear(None, jp.likelihoods.Bernoulli()), coef, 0.0, x, t)

    both = jax.jit(jax.value_and_grad(density))
    return lambda x, t, coef: dict(zip(("value", "gradient"), both(coef, x, t), strict=True))


def log_density(x, t, coef):
    f = x @ coef
    return {"value": np.sum(t * f - np.logaddexp(0, f)), "gradient": (t - 1 / (1 + np.exp(-f))) @ x}


# Scores and searches


def our_score(jp, x, t, lam):
    return {"score": jp.score(linear()(jp, lam), x, t, jp.criteria.KFold(folds=folds(t)))}


def cross_validated(x, t, lam):
    from sklearn.model_selection import cross_val_predict

    held_out = cross_val_predict(linear_model("Ridge", lam), x, t, cv=problems.FOLDS)
    return {"score": np.mean((held_out - t) ** 2)}


def our_tuning(jp, x, t):
    criterion = jp.criteria.KFold(folds=folds(t))
    result = jp.tune(linear()(jp, 1.0), x, t, over=["penalty.lam"], criterion=criterion)
    return {"lam": result.best_params["penalty.lam"], "coef": result.best_fit.coef}


def least_over_lam(score, tol):
    from scipy.optimize import minimize_scalar

    options = {"bounds": (-10, 10), "options": {"xatol": tol}}
    return np.exp(minimize_scalar(lambda power: score(np.exp(power)), **options).x)


def peer_tuning(tol):
    def solve(x, t):
        lam = least_over_lam(lambda lam: cross_validated(x, t, lam)["score"], tol)
        return {"lam": lam, "coef": linear_model("Ridge", lam).fit(x, t).coef_}

    return solve


def tuning_judge(x, t):
    def score(lam):
        return ridge.k_fold(x, t[:, None], [lam], problems.FOLDS).item()

    def judge(lam, coef):
        refit = least_squares.make_judge(lam, x, t)(coef, np.mean(t - x @ coef))
        return refit | {"score": score(lam) / least - 1}

    least = score(least_over_lam(score, 1e-6))
    return judge


def our_lambda_grid(jp, x, t):
    return {"lams": jp.lambda_grid(linear("Lasso")(jp, 1.0), x, t)}


# Resampling, calibration and budgets


def our_bootstrap(jp, x, t):
    import jax

    return {"coefs": jp.bootstrap(jp.Linear(), x, t, jax.random.key(0), DRAWS).coef}


def peer_bootstrap(x, t):
    model, draws = (
        linear_model("Ridge", 0),
        np.random.default_rng(0).choice(len(x), (DRAWS, len(x))),
    )
    return {"coefs": [model.fit(x[rows], t[rows]).coef_ for rows in draws]}


def replicated(x, t):
    """`DRAWS` noisy data sets, each drawn from the rows."""
    rng = np.random.default_rng(len(t))
    rows = np.array([rng.choice(len(t), len(t)) for _ in range(DRAWS)])
    return {"xs": x[rows], "ts": t[rows] + rng.standard_normal(rows.shape)}


def our_bias_variance(jp, x, t, xs, ts):
    parts = jp.bias_variance(linear()(jp, small_fits.LAM), xs, ts, x, t)
    return {"squared_bias": parts.squared_bias, "variance": parts.variance}


def peer_bias_variance(x, t, xs, ts):
    model = linear_model("Ridge", small_fits.LAM)
    y = np.array([model.fit(*rows).predict(x) for rows in zip(xs, ts, strict=True)])
    return {"squared_bias": np.mean((y.mean(axis=0) - t) ** 2), "variance": y.var(axis=0).mean()}


def our_calibration(jp, x, t, C, gamma):
    fit = jp.calibrate(fits.rbf_svm(jp, C, gamma), x, t, jp.criteria.KFold(folds=folds(t)))
    return {"proba": fit.predict_proba(x)}


def peer_calibration(tol):
    from sklearn.calibration import CalibratedClassifierCV

    def solve(x, t, C, gamma):
        model = svm.libsvm(C=float(C), gamma=float(gamma), tol=tol)
        calibrated = CalibratedClassifierCV(model, cv=lasso_cv.splits(folds(t)), ensemble=False)
        return {"proba": calibrated.fit(x, t).predict_proba(x)}

    return solve


def half_budget(x, t):
    return {"eta": np.abs(np.linalg.lstsq(x, t - t.mean())[0]).sum() / 2}


def our_budget(jp, x, t, eta):
    return fits.coefficients(jp.fit_budget(linear("Lasso")(jp, 1.0), x, t, eta), x)


def lars_budget(x, t, eta):
    from sklearn.linear_model import lars_path_gram

    x_mean = x.mean(axis=0)
    own = x - x_mean
    path = lars_path_gram(t @ own, own.T @ own, n_samples=len(x), method="lasso")[2]
    norms = np.abs(path).sum(axis=0)
    coef = np.array([np.interp(eta, norms, row) for row in path])
    return {"coef": coef, "intercept": t.mean() - x_mean @ coef}


# The modules


def our_stream(jp, x, t):
    first, *rest = zip(np.array_split(x, CHUNKS), np.array_split(t, CHUNKS), strict=True)
    state = jp.streaming.init(jp.Linear(), *first)
    for chunk in rest:
        state = jp.streaming.update(state, *chunk)
    return fits.coefficients(jp.streaming.fit(state), x)


def our_round_trip(jp, x, t):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "fit.npz"
        jp.save(path, jp.fit(jp.Linear(), x, t))
        return fits.coefficients(jp.load(path), x)


def beliefs(x, t):
    """Probabilities over as many classes as x has columns, and a loss matrix for them."""
    p = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    return {"x": p, "q": p[::-1].copy(), "loss": np.abs(x[: x.shape[1]])}


def our_decision(jp, x, loss, **_):
    decision = jp.decision.decide(x, loss)
    return {"choice": decision.choice, "risk": decision.risk}


def least_risk(x, loss, **_):
    return {"choice": np.argmin(x @ loss, axis=1), "risk": np.min(x @ loss, axis=1)}


def guesses(x, t):
    return {"decided": np.roll(t, 1)}


def peer_confusion(x, t, decided):
    from sklearn.metrics import confusion_matrix

    return {"counts": confusion_matrix(t, decided)}


def peer_divergence(x, q, **_):
    from scipy.stats import entropy

    return {"nats": entropy(x, q, axis=1)}


def our_simplex(transform):
    """Least squares with coefficients that are at least 0 and sum to 1."""
    import jaxprml as jp

    def solve(x, t):
        constraints = {"equalities": lambda w: w.sum() - 1, "inequalities": lambda w: -w}
        start = np.full(x.shape[1], 1 / x.shape[1])
        best = jp.constrained.minimize(lambda w: ((x @ w - t) ** 2).mean(), start, **constraints)
        return {"w": best.x}

    return transform(solve)


def jit(function):
    import jax

    return jax.jit(function)


def slsqp(tol):
    from scipy.optimize import LinearConstraint, minimize

    def solve(x, t):
        def error(w):
            residuals = x @ w - t
            return np.mean(residuals**2), 2 * residuals @ x / len(x)

        ones = np.ones(x.shape[1])
        constraints = {
            "bounds": [(0, None)] * len(ones),
            "constraints": LinearConstraint(ones, 1, 1),
        }
        best = minimize(error, ones / len(ones), jac=True, method="SLSQP", tol=tol, **constraints)
        return {"w": best.x}

    return solve


def simplex_judge(x, t):
    least = np.mean((x @ slsqp(1e-14)(x, t)["w"] - t) ** 2)
    return lambda w: {
        "objective": abs(np.mean((x @ w - t) ** 2) / least - 1),
        "feasibility": max(abs(w.sum() - 1), -w.min()),
    }


SIMPLEX = task(
    *("constrained", (1_000, 50), centered, fixed()),
    simplex_judge,
    partial(our_simplex, lambda solve: solve),
    [Contender("SLSQP", slsqp, DECADES)],
)
EVIDENCE, LOGISTIC_CV, LASSO_CV = evidence.WORKLOADS[0], *logistic_cv.WORKLOADS, *lasso_cv.WORKLOADS

TASKS = [
    prediction(
        *("predict-ridge", numbers, unit_lam, USUAL, linear(), "predict"),
        *(partial(linear_model, "Ridge"), 1e-6),
    ),
    prediction(
        *("predict-logistic", labels, unit_lam, USUAL, linear(likelihood="Bernoulli")),
        *("predict_proba", partial(linear_model, "LogisticRegression", tol=1e-10), 1e-4),
    ),
    prediction(
        *("predict-svm", labels, kernel_settings, KERNEL, fits.rbf_svm, "decision_function"),
        *(partial(svm.libsvm, tol=1e-6), 1e-2),
    ),
    against(
        *("posterior", USUAL, numbers, fixed(), partial(our_posterior, "Gaussian")),
        *(Contender(f"OLS, {way}", partial(statsmodels, "OLS", way)) for way in ("qr", "pinv")),
    ),
    against(
        *("laplace", USUAL, labels, fixed(), partial(our_posterior, "Bernoulli")),
        Contender("Logit, newton", partial(statsmodels, "Logit", "newton"), (1.0, 0.1, *DECADES)),
        coef=1e-3,  # What an objective within 1e-6 allows.
        covariance=1e-3,
    ),
    task(
        *("log-density", USUAL, labels, lambda x, t: {"coef": x[0] / x.shape[1]}),
        *(agreement(lambda: log_density), our_log_density),
    ),
    against(
        "score", USUAL, numbers, unit_lam, our_score, plain("cross_val_predict", cross_validated)
    ),
    borrowed(lasso_path.WORKLOADS[0], "sweep-path", USUAL, centered, lasso_grid),
    borrowed(
        *(LASSO_CV, "sweep-lasso", USUAL, centered),
        lambda x, t: lasso_grid(x, t) | {"folds": folds(t)},
        [peer for peer in LASSO_CV.peers if peer.name in ("LassoCV", "lasso_path in a loop")],
    ),
    borrowed(
        *(leave_one_out.WORKLOADS[0], "sweep-ridge", USUAL, numbers),
        fixed(lams=np.geomspace(1e4, 1e-2, 100)),
    ),
    borrowed(
        *(LOGISTIC_CV, "sweep-logistic", (5_000, 30), labels, grid(1e3, 1e-2)),
        [logistic_cv.peer(solver, sparse=False) for solver in ("newton-cholesky", "lbfgs")],
    ),
    borrowed(
        *(svm.WORKLOADS[-1], "sweep-svm", (200, 20), labels, lambda x, t: {"folds": folds(t)}),
        [
            Contender(name, partial(svm.peer_grid, svm.libsvm, jobs=jobs), svm.TOLERANCES)
            for name, jobs in [("GridSearchCV, all cores", -1), ("GridSearchCV", 1)]
        ],
    ),
    borrowed(EVIDENCE, "tune-evidence", USUAL, numbers, fixed()),
    task(
        *("tune-folds", USUAL, numbers, fixed(), tuning_judge, ours(our_tuning)),
        [Contender("minimize_scalar, Ridge", peer_tuning, (10.0, 1.0, 0.1, *DECADES))],
    ),
    task(
        *("lambda-grid", USUAL, centered, fixed(), agreement(lambda: lasso_grid)),
        ours(our_lambda_grid),
    ),
    task(
        *("bootstrap", (2_000, 20), numbers, fixed(), problems.bootstrap_judge),
        *(ours(our_bootstrap), [plain("Ridge in a loop", peer_bootstrap)]),
        mean=0.3,  # Of a standard error. The mean of the draws is off by about 0.1.
        spread=0.1,
    ),
    against(
        *("bias-variance", (1_000, 20), numbers, replicated, our_bias_variance),
        plain("Ridge in a loop", peer_bias_variance),
    ),
    against(
        *("calibrate", KERNEL, labels, kernel_settings, our_calibration),
        Contender("CalibratedClassifierCV", peer_calibration, svm.TOLERANCES),
        proba=1e-2,
    ),
    task(
        *("budget", USUAL, numbers, half_budget, problems.budget_judge, ours(our_budget)),
        [plain("lars_path", lars_budget)],
    ),
    task(
        *("streaming", (100_000, 50), numbers, fixed()),
        *(partial(least_squares.make_judge, 0.0), ours(our_stream)),
    ),
    task(
        *("save-load", USUAL, numbers, fixed()),
        *(partial(least_squares.make_judge, 0.0), ours(our_round_trip)),
    ),
    borrowed(large.WORKLOADS[1], "sgd", (100_000, 20), numbers, fixed()),
    task(
        "decide", (100_000, 10), numbers, beliefs, agreement(lambda: least_risk), ours(our_decision)
    ),
    against(
        *("confusion", (100_000, 1), partial(labels, classes=10), guesses),
        lambda jp, x, t, decided: {"counts": jp.decision.confusion(t, decided)},
        plain("confusion_matrix", peer_confusion),
    ),
    against(
        *("divergence", (100_000, 10), numbers, beliefs),
        lambda jp, x, q, **_: {"nats": jp.information.kl_divergence(x, q)},
        plain("scipy.stats.entropy", peer_divergence),
    ),
    borrowed(information.WORKLOADS[0], "information", (5_000, 10), numbers, fixed()),
    SIMPLEX,
    replace(SIMPLEX, name="constrained-jit", ours=partial(our_simplex, jit)),
]
