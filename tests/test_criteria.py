"""Leave-one-out against refits, the evidence against the posterior, and scores by target."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from common import (
    T_NEW,
    T_WIDE,
    TARGETS,
    WEIGHTS,
    X_NEW,
    X_WIDE,
    K,
    N,
    T,
    X,
    assert_close,
    derivative_checker,
    ridge,
)
from sklearn.linear_model import RidgeCV

import jaxprml as jp
from jaxprml.likelihoods import Bernoulli, Categorical, Gaussian, Huber, Poisson
from jaxprml.penalties import ElasticNet, Lasso, Ridge
from jaxprml.selection.criteria import Evidence, HoldOut, KFold, LeaveOneOut

LAMS = np.geomspace(1e-2, 1e3, 6)
RIDGE = jp.Linear(penalty=Ridge(1.0))
pytestmark = pytest.mark.filterwarnings("ignore:The best .* is on the edge")


def refitted(x, t, lam, weights=None):
    weights = np.ones(len(x)) if weights is None else weights
    fits = [ridge(x, t, lam, weights * (np.arange(len(x)) != n)) for n in range(len(x))]
    errors = [t[n] - x[n] @ coef - intercept for n, (coef, intercept) in enumerate(fits)]
    return np.average(np.square(errors), weights=weights)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("x", "t"), [(X, T), (X_WIDE[:12, :30], T_WIDE[:12]), (X_WIDE[:12, :11], T_WIDE[:12])],
    ids=["tall", "wide", "square"],
)  # fmt: skip
def test_ridge_equals_refits_from_tiny_to_huge_penalties(x, t, weighted):
    lams, weights = (
        np.append(0, np.geomspace(1e-9, 1e3, 7)),
        WEIGHTS[: len(x)] if weighted else None,
    )
    expected = [refitted(x, t, lam, weights) for lam in lams]
    model, criterion = RIDGE, LeaveOneOut()
    scores = [
        jp.score(jp.Linear(penalty=Ridge(lam)), x, t, criterion, weights=weights) for lam in lams
    ]
    np.testing.assert_allclose(scores, expected, rtol=1e-8)
    result = jp.sweep(model, x, t, over={"penalty.lam": lams}, criterion=criterion, weights=weights)
    np.testing.assert_allclose(result.scores, expected, rtol=1e-8)
    assert_close(result.best_fit.coef, ridge(x, t, result.best_params["penalty.lam"], weights)[0])


def test_the_oracle_agrees_and_float32_does_too():
    model = jp.Linear(penalty=Ridge(2.0), intercept=False)
    expected = np.mean((T - jp.oracles.leave_one_out(X, T, 2.0)) ** 2)
    assert_close(jp.score(model, X, T, LeaveOneOut()), expected)
    with jax.enable_x64(False):
        result = jp.sweep(model, X, T, over={"penalty.lam": [2.0]}, criterion=LeaveOneOut())
        assert_close(result.best_score, expected, 1e-5)
        assert_close(jp.score(model, X, T, LeaveOneOut()), expected, 1e-5)


def test_a_sweep_falls_back_where_one_factorisation_loses_digits():
    x = X * [1e6, 1, 1e-3, 1, 1]
    over = {"penalty.lam": np.geomspace(1e-6, 1e9, 6)}
    expected = [refitted(x, T, lam) for lam in over["penalty.lam"]]

    def scores(x):
        return jp.sweep(RIDGE, x, T, over=over, criterion=LeaveOneOut()).scores

    np.testing.assert_allclose(scores(x), expected, rtol=1e-7)
    np.testing.assert_allclose(jax.jit(scores)(x), expected, rtol=1e-7)


def test_a_row_that_alone_determines_its_output_is_refused():
    with pytest.raises(jp.FitError, match="ILL_CONDITIONED"):
        jp.score(jp.Linear(), np.c_[X[:, :4], np.arange(N) == 3], T, LeaveOneOut())


def test_a_custom_loss_sees_left_out_predictions():
    def loss(fit, x, t):
        return jnp.abs(fit.predict(x) - t)

    assert_close(
        jp.score(RIDGE, X, T, LeaveOneOut(loss)), jp.score(RIDGE, X, T, KFold(N, loss=loss))
    )


_rng = np.random.default_rng(5)
BIG, BROAD = _rng.normal(size=(120, 6)), _rng.normal(size=(50, 80))
SIGNAL = BIG @ [1, -0.7, 0.5, 0, 0, 0]
LABELS = np.argmax(BIG[:, :3] + _rng.gumbel(size=(120, 3)), axis=1)
NOISY = BROAD[:, :3] @ [2, -2, 1] + _rng.normal(size=50)
ONE_STEP = {
    "lasso": (Gaussian(), Lasso(8.0), BIG, SIGNAL + _rng.normal(size=120)),
    "logistic": (Bernoulli(), Ridge(1.0), BIG, LABELS == 0),
    "wide logistic": (Bernoulli(), Ridge(10.0), BROAD, NOISY > 0),
    "poisson": (Poisson(), None, BIG, _rng.poisson(np.exp(SIGNAL / 2 + 1))),
    "huber": (Huber(1.0), Ridge(1.0), BIG, SIGNAL + _rng.standard_t(2, size=120)),
    "softmax": (Categorical(), Ridge(1.0), BIG, LABELS),
    "sparse softmax": (Categorical(), Lasso(4.0), BIG, LABELS),
}


@pytest.mark.parametrize("name", ONE_STEP)
def test_one_step_recovers_most_of_the_optimism_of_the_training_loss(name):
    likelihood, penalty, x, t = ONE_STEP[name]
    model = jp.Linear(None, likelihood, penalty)
    exact, training = (jp.score(model, x, t, c) for c in (KFold(len(x)), HoldOut(x, t)))
    assert abs(jp.score(model, x, t, LeaveOneOut()) - exact) < 0.15 * (exact - training)


@pytest.mark.parametrize(
    ("likelihood", "penalty", "x", "t", "lams"),
    [
        (Gaussian(), Lasso, BROAD, NOISY, [60.0, 1.0]),
        (Bernoulli(), Ridge, BROAD[:30, :20], NOISY[:30] > 0, [1.0, 1e-4]),
        (Bernoulli(), Ridge, BIG[:30, :1], (BIG[:30, 0] > 0) ^ (np.arange(30) == 0), [1.0, 1e-6]),
        (Categorical(), Ridge, BROAD[:30, :12], np.digitize(NOISY[:30], [-1, 1]), [3.0, 1e-4]),
    ],
    ids=["lasso", "logistic", "separable but for one row", "softmax"],
)
def test_one_step_is_near_refits_or_refused(likelihood, penalty, x, t, lams):
    strong, weak = (jp.Linear(None, likelihood, penalty(lam)) for lam in lams)
    exact = jp.score(strong, x, t, KFold(len(x)))
    np.testing.assert_allclose(jp.score(strong, x, t, LeaveOneOut()), exact, rtol=0.05)
    with pytest.raises(jp.FitError, match=r"ILL_CONDITIONED.*use KFold"):
        jp.score(weak, x, t, LeaveOneOut())


def rare_class(rng, x):
    scores = x[:, 0] + rng.logistic(size=len(x))
    return x, 1.0 * (scores > np.quantile(scores, 0.92))


def rare_dummies(rng, x):
    x[:, 2:] = rng.uniform(size=(len(x), 3)) < 0.05
    return x, 1.0 * rng.poisson(np.exp(x[:, 0] / 2))


@pytest.mark.parametrize(
    ("likelihood", "draw"), [(Bernoulli(), rare_class), (Poisson(), rare_dummies)]
)
def test_weak_ridges_on_few_rows_are_refused_only_if_one_step_is_off(likelihood, draw):
    @jax.jit
    def scores(lam, x, t):
        model, each = jp.Linear(None, likelihood, Ridge(lam)), KFold(folds=np.arange(len(x)))
        return jp.score(model, x, t, LeaveOneOut()), jp.score(model, x, t, each)

    rng = np.random.default_rng(0)
    found, exact = np.transpose(
        [scores(lam, *draw(rng, rng.normal(size=(60, 5)))) for lam in np.geomspace(1e-4, 3, 60)]
    )
    passed = np.isfinite(found)
    np.testing.assert_allclose(found[passed], exact[passed], rtol=0.15)
    assert passed[-15:].all()


def test_a_sweep_names_the_remedy_for_points_that_one_step_cannot_score():
    model = jp.Linear(penalty=Lasso(1.0))
    with pytest.warns(UserWarning, match=r"1 of 2 points failed.*use KFold"):
        jp.sweep(model, BROAD, NOISY, over={"penalty.lam": [60.0, 1.0]}, criterion=LeaveOneOut())


def test_high_leverage_alone_is_not_refused():
    model = jp.Linear(penalty=ElasticNet(0.1, 0.0))
    assert_close(jp.score(model, BROAD, NOISY, LeaveOneOut()), refitted(BROAD, NOISY, 0.1), 1e-6)


def test_one_step_on_a_wide_elastic_net_is_the_ridge_formula_on_its_support():
    model = jp.Linear(penalty=ElasticNet(30.0, 0.9))
    fit = jp.fit(model, BROAD, NOISY)
    phi = np.c_[np.ones(50), BROAD[:, fit.coef != 0]]
    hessian = phi.T @ phi + np.diag(np.append(0, np.full(phi.shape[1] - 1, 3.0)))
    leverages = np.diag(phi @ np.linalg.solve(hessian, phi.T))
    residuals, score = NOISY - fit.predict(BROAD), jp.score(model, BROAD, NOISY, LeaveOneOut())
    assert_close(score, np.mean((residuals / (1 - leverages)) ** 2), 1e-8)
    exact = jp.score(model, BROAD, NOISY, KFold(50))
    assert abs(score - exact) < 0.5 * (exact - np.mean(residuals**2))


@pytest.mark.parametrize("beta", [None, 2.5])
@pytest.mark.parametrize(("x", "t"), [(X, T), (X_WIDE, T_WIDE)], ids=["tall", "wide"])
def test_the_evidence_is_the_posterior_s(x, t, beta):
    model, weights = jp.Linear(None, Gaussian(beta), Ridge(1.0)), WEIGHTS[: len(x)]
    models = [jp.replace(model, {"penalty.lam": lam}) for lam in LAMS]
    expected = [-jp.posterior(m, x, t, weights=weights).log_evidence for m in models]
    assert_close([jp.score(m, x, t, Evidence(), weights=weights) for m in models], expected)
    result = jp.sweep(
        model, x, t, over={"penalty.lam": LAMS}, criterion=Evidence(), weights=weights
    )
    assert_close(result.scores, expected)


def test_the_evidence_picks_the_degree():
    x = np.linspace(-1, 1, 40)
    t = 4 * x**3 - 3 * x + 0.1 * np.random.default_rng(0).normal(size=40)
    model = jp.Linear(jp.bases.Polynomial(1), Gaussian(100.0), Ridge(0.1))
    result = jp.sweep(model, x, t, over={"basis.degree": [0, 2, 3, 6]}, criterion=Evidence())
    assert result.best_params == {"basis.degree": 3}


@pytest.mark.parametrize("criterion", [LeaveOneOut(), Evidence()], ids=repr)
@pytest.mark.parametrize(("x", "t"), [(X, T), (X_WIDE, T_WIDE)], ids=["tall", "wide"])
def test_derivatives(x, t, criterion):
    def score(lam, x, t, weights):
        return jp.score(jp.Linear(penalty=Ridge(lam)), x, t, criterion, weights=weights)

    lam = np.linspace(1, 3, x.shape[1])
    derivative_checker(score)({"lam": lam, "x": x, "t": t, "weights": WEIGHTS[: len(x)] + 1})


@pytest.mark.parametrize(
    "criterion",
    [LeaveOneOut(), Evidence(), KFold(4), HoldOut(X_NEW, TARGETS[::-1])],
    ids=lambda criterion: type(criterion).__name__,
)
def test_per_target_equals_each_target_alone(criterion):
    def alone(k):
        return criterion.updated(t=criterion.t[:, k]) if hasattr(criterion, "t") else criterion

    over = {"penalty.lam": LAMS}
    singles = [jp.sweep(RIDGE, X, TARGETS[:, k], over=over, criterion=alone(k)) for k in range(K)]
    result = jp.sweep(RIDGE, X, TARGETS, over=over, criterion=criterion, per_target=True)
    assert_close(result.scores, np.stack([single.scores for single in singles], 1))
    assert_close(result.best_fit.coef, np.stack([single.best_fit.coef for single in singles], 1))
    assert_close(result.best_fit.objective, sum(single.best_fit.objective for single in singles))
    best = jp.replace(RIDGE, result.best_params)
    assert_close(jp.score(best, X, TARGETS, criterion, per_target=True), result.best_score)


def test_per_target_equals_scikit_learn_and_differentiates():
    peer = RidgeCV(LAMS, alpha_per_target=True).fit(X, TARGETS)

    def best(t):
        over = {"penalty.lam": LAMS}
        result = jp.sweep(RIDGE, X, t, over=over, criterion=LeaveOneOut(), per_target=True)
        return result.best_score.sum(), result.best_fit.coef

    slope, coef = jax.jit(jax.grad(best, has_aux=True))(TARGETS)
    assert_close(coef, peer.coef_.T)
    assert_close(np.vdot(slope, TARGETS), -2 * peer.best_score_.sum())  # A score is quadratic in t.


def test_per_target_lasso():
    model, over = jp.Linear(penalty=Lasso(1.0)), {"penalty.lam": LAMS}
    result = jp.sweep(model, X, TARGETS, over=over, criterion=KFold(4), per_target=True)
    single = jp.sweep(model, X, TARGETS[:, 1], over=over, criterion=KFold(4))
    assert_close(result.scores[:, 1], single.scores)
    assert_close(result.best_fit.coef[:, 1], single.best_fit.coef)


def test_held_out_targets_are_matched_by_name():
    t, held = pd.DataFrame({"u": T, "v": -T}), pd.DataFrame({"u": T_NEW, "v": -T_NEW})
    scores = [jp.score(RIDGE, X, t, HoldOut(X_NEW, frame)) for frame in (held, held[["v", "u"]])]
    assert scores[0] == scores[1] < 2


def test_a_failed_point_leaves_the_gradient_of_the_best_score_alone():
    def best(t, lams):
        return jp.sweep(RIDGE, X, t, over={"penalty.lam": lams}, criterion=KFold(4)).best_score

    slope = jax.jit(jax.grad(best))
    assert_close(slope(T, np.array([0.1, -1])), slope(T, np.array([0.1, 1e6])))


def test_more_fold_ids_than_the_default_k_survive_jit():
    criterion = KFold(folds=np.arange(N) % 8 * 3)
    assert_close(jax.jit(jp.score)(RIDGE, X, T, criterion), jp.score(RIDGE, X, T, criterion))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jp.score(jp.Linear(), X, T, Evidence()), "proper prior"),
        (lambda: jp.score(jp.Linear(penalty=Ridge(0.0)), X, T, Evidence()), "proper prior"),
        (lambda: jp.score(jp.Linear(penalty=Lasso(1.0)), X, T, Evidence()), "Lasso is not"),
        (lambda: jp.score(RIDGE, X, T, Evidence(), per_target=True), r"\(N, K\)"),
        (
            lambda: jp.sweep(
                RIDGE, X, TARGETS, over={"intercept": [True]}, criterion=KFold(), per_target=True
            ),
            "share",
        ),
        (lambda: LeaveOneOut("mae"), r"loss\(fit, x, t\)"),
        (lambda: KFold(seed=None), "seed"),
        (lambda: KFold(folds=[(np.arange(3), np.arange(2))] * 3), "index pairs"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
