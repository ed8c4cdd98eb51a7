"""Tuning against fixed points, fine grids and SciPy's optimisers."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from common import (
    T_CURVE,
    T_NEW,
    T_WIDE,
    TARGETS,
    X_CURVE,
    X_NEW,
    X_WIDE,
    K,
    M,
    N,
    T,
    X,
    assert_close,
    difference,
)
from scipy import optimize
from sklearn.linear_model import BayesianRidge

import jaxprml as jp
from jaxprml import bases
from jaxprml.likelihoods import Bernoulli, Gaussian
from jaxprml.penalties import ElasticNet, Lasso, Lq, Ridge
from jaxprml.selection.criteria import Evidence, HoldOut, KFold, LeaveOneOut

LAM, BOTH = ["penalty.lam"], ["penalty.lam", "likelihood.beta"]
RIDGE = jp.Linear(penalty=Ridge(1.0))
NOISY = T + 2 * np.cos(7.0 * np.arange(N))
HELD = HoldOut(X_NEW, T_NEW)


def least(model, criterion, t=T):
    """The best lam and score, by Brent's method."""
    found = optimize.minimize_scalar(
        lambda y: float(jp.score(jp.replace(model, {"penalty.lam": np.exp(y)}), X, t, criterion)),
        bounds=(-8, 8),
        options={"xatol": 1e-8},
    )
    return np.exp(found.x), found.fun


@pytest.mark.parametrize(
    "criterion", [KFold(4), LeaveOneOut(), Evidence()], ids=lambda c: type(c).__name__
)
def test_ridge_finds_the_optimum_from_any_start(criterion):
    lam, score = least(RIDGE, criterion, NOISY)
    for start in (0.0, 1e-12, 1e12):
        result = jp.tune(jp.Linear(penalty=Ridge(start)), X, NOISY, over=LAM, criterion=criterion)
        assert result.status == jp.Status.CONVERGED
        assert_close(result.best_score, score, 1e-8)
        assert_close(result.best_params["penalty.lam"], lam, 1e-2)
    assert_close(result.best_fit.coef, jp.fit(jp.replace(RIDGE, result.best_params), X, NOISY).coef)
    assert (
        len(result.history.scores) == len(result.history.params["penalty.lam"]) == result.steps + 1
    )
    assert np.all(np.diff(result.history.scores) <= 0)


@pytest.mark.parametrize(
    ("x", "t"), [(X, T), (X_WIDE, T_WIDE + 3 * np.cos(np.arange(20)))], ids=["tall", "wide"]
)
def test_the_evidence_reaches_prml_s_fixed_point_in_any_units(x, t):
    model = jp.Linear(None, Gaussian(1.0), Ridge(1.0), intercept=False)
    result = jp.tune(model, x, t, over=BOTH, criterion=Evidence())
    alpha, beta = (result.best_params[path] for path in BOTH)
    assert_close(jp.oracles.evidence_update(x, t, alpha, beta)[0], alpha, 1e-4)
    assert_close(jp.oracles.evidence_update(x, t, alpha, beta)[1], beta, 1e-4)
    for scale in (1e-6, 1e6):
        scaled = jp.tune(model, x, scale * t, over=BOTH, criterion=Evidence())
        assert_close(scaled.best_fit.coef / scale, result.best_fit.coef, 1e-5)


def test_the_evidence_equals_scikit_learn_s_and_starts_from_unknown_noise():
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    peer = BayesianRidge(tol=1e-12, fit_intercept=False, **flat).fit(X, T)
    model = jp.Linear(penalty=Ridge(1.0), intercept=False)
    result = jp.tune(model, X, T, over=BOTH, criterion=Evidence())
    assert_close(result.best_fit.coef, peer.coef_, 1e-5)
    assert_close(result.best_fit.noise_precision, peer.alpha_, 1e-4)


def test_relevance_determination_prunes_and_ignores_units():
    model = jp.Linear(None, Gaussian(1.0), Ridge(np.ones(M)))
    result = jp.tune(model, X, T, over=BOTH, criterion=Evidence())
    best = jp.replace(model, result.best_params)
    assert_close(result.best_score, jp.score(best, X, T, Evidence()))
    slopes = jax.grad(jp.score)(best, X, T, Evidence())
    assert np.abs(slopes.penalty.lam * best.penalty.lam).max() < 1e-3
    assert np.abs(result.best_fit.coef).min() < 1e-6 < 0.3 < np.abs(result.best_fit.coef[::2]).min()
    scale = np.array([1e3, 1, 1, 1e-3, 1])
    scaled = jp.tune(model, X * scale, T * 1e6, over=BOTH, criterion=Evidence())
    assert_close(scaled.best_fit.coef * scale / 1e6, result.best_fit.coef, 1e-4)


def test_a_lasso_leaves_a_start_where_every_coefficient_is_zero():
    model = jp.Linear(penalty=Lasso(1e6))
    grid = jp.sweep(
        model, X, T, over={"penalty.lam": np.geomspace(0.01, 100, 400)}, criterion=KFold(4)
    )
    assert jp.tune(model, X, T, over=LAM, criterion=KFold(4)).best_score <= grid.best_score * 1.0001


def test_a_penalty_for_each_feature_beats_a_shared_one():
    shared = jp.tune(jp.Linear(penalty=Lasso(1.0)), X, T, over=LAM, criterion=HELD)
    each = jp.tune(jp.Linear(penalty=Lasso(np.ones(M))), X, T, over=LAM, criterion=HELD)
    assert each.best_score < shared.best_score
    assert_close(each.best_score, np.mean((each.best_fit.predict(X_NEW) - T_NEW) ** 2))


@pytest.mark.parametrize(
    ("penalty", "path", "values"),
    [
        (Lq(1.0, 0.5), "penalty.q", [1.01, 1.3, 2, 4]),
        (ElasticNet(1.0, 1.0), "penalty.l1_ratio", [0.01, 0.5, 0.99]),
    ],
    ids=["q", "l1_ratio"],
)
@pytest.mark.filterwarnings("ignore:The best .* is on the edge")
def test_bounded_hyperparameters_stay_in_their_range(penalty, path, values):
    model = jp.Linear(penalty=penalty)
    result = jp.tune(model, X, T, over=[*LAM, path], criterion=HELD)
    over = {"penalty.lam": np.geomspace(0.01, 100, 20), path: values}
    assert result.best_score <= 1.001 * jp.sweep(model, X, T, over=over, criterion=HELD).best_score
    trail = result.history.params[path]
    assert np.all(trail >= 1) if path == "penalty.q" else np.all((trail >= 0) & (trail <= 1))


def waves(params, x):
    return jnp.sin(params["frequency"] * x + params["phase"])


def test_the_parameters_of_a_custom_basis():
    model = jp.Linear(bases.Custom(waves, {"frequency": 5.0, "phase": 0.5}))
    result = jp.tune(
        model, X_CURVE, T_CURVE, over=["basis.params"], criterion=HoldOut(X_CURVE, T_CURVE)
    )
    best, _ = optimize.curve_fit(
        lambda x, w, p, a, b: a * np.sin(w * x + p) + b, X_CURVE, T_CURVE, [6, 0, 1, 0]
    )
    assert_close(list(result.best_params["basis.params"].values()), best[:2], 1e-3)


def test_centres_and_width_are_placed_and_then_moved_in_any_units():
    model, over = (
        jp.Linear(bases.Gaussian(count=2), penalty=Ridge(0.01)),
        ["basis.centers", "basis.width"],
    )
    result = jp.tune(model, X_CURVE, T_CURVE, over=over, criterion=LeaveOneOut())
    assert result.best_score < 0.5 * jp.score(model, X_CURVE, T_CURVE, LeaveOneOut())
    moved = jp.tune(model, 1e4 * X_CURVE + 1e6, T_CURVE, over=over, criterion=LeaveOneOut())
    assert_close(moved.best_score, result.best_score, 1e-5)


def test_bounds_hold_and_grouped_penalties_move():
    model = jp.Linear(penalty=Ridge([1.0, 1.0], groups=list("ababa")))
    result = jp.tune(model, X, T, over=LAM, criterion=HELD, bounds={"penalty.lam": (2, 50)})

    def score(lam):
        return float(jp.score(jp.replace(model, {"penalty.lam": lam}), X, T, HELD))

    peer = optimize.minimize(score, [5, 5], bounds=[(2, 50)] * 2, tol=1e-14)
    assert_close(result.best_params["penalty.lam"], peer.x, 1e-3)


@pytest.mark.parametrize("optimizer", [optax.adam(0.05), optax.lbfgs()], ids=["adam", "lbfgs"])
def test_other_optimisers(optimizer):
    result = jp.tune(RIDGE, X, T, over=LAM, criterion=Evidence(), optimizer=optimizer)
    assert_close(result.best_score, least(RIDGE, Evidence())[1], 1e-7)


def logarithm(shift, x):
    return jnp.log(x + shift)


def test_it_steps_back_from_failed_fits():
    x, model = np.linspace(0, 1, N), jp.Linear(bases.Custom(logarithm, 1.0))
    t = np.log(x + 0.01)
    result = jp.tune(
        model, x, t + 0.01 * np.cos(40 * x), over=["basis.params"], criterion=HoldOut(x, t)
    )
    assert_close(result.best_params["basis.params"], 0.01, 1e-2)


def test_running_out_of_steps_warns_and_keeps_the_best_point():
    with pytest.warns(UserWarning, match="MAX_STEPS"):
        result = jp.tune(RIDGE, X, T, over=LAM, criterion=Evidence(), max_steps=1)
    assert (result.status, result.steps) == (jp.Status.MAX_STEPS, 1)
    assert result.best_score == result.history.scores.min()


@pytest.mark.parametrize(
    ("model", "criterion"),
    [(RIDGE, LeaveOneOut()), (jp.Linear(penalty=Ridge(np.ones(M))), Evidence())],
    ids=["shared", "by feature"],
)
def test_per_target_equals_each_target_alone(model, criterion):
    result = jp.tune(model, X, TARGETS, over=LAM, criterion=criterion, per_target=True)
    singles = [jp.tune(model, X, TARGETS[:, k], over=LAM, criterion=criterion) for k in range(K)]
    assert_close(result.best_score, [single.best_score for single in singles], 1e-6)
    assert_close(
        result.best_fit.coef, np.stack([single.best_fit.coef for single in singles], 1), 1e-3
    )


def test_under_jit_and_vmap_a_bad_lane_is_nan():
    ts = np.stack([NOISY, T_NEW, np.full(N, np.nan)])
    batch = jax.jit(jax.vmap(lambda t: jp.tune(RIDGE, X, t, over=LAM, criterion=LeaveOneOut())))(ts)
    assert batch.status.tolist() == [0, 0, jp.Status.INVALID_INPUT]
    assert np.isnan([batch.best_score[2], batch.best_fit.coef[2, 0]]).all()
    assert_close(batch.best_score[0], least(RIDGE, LeaveOneOut(), NOISY)[1], 1e-8)


def test_the_optimum_has_derivatives():
    def report(t):
        result = jp.tune(RIDGE, X, t, over=LAM, criterion=Evidence())
        return jnp.stack([result.best_params["penalty.lam"], result.best_score])

    direction = np.cos(np.arange(N))
    slopes = jax.jvp(report, (T,), (direction,))[1]
    np.testing.assert_allclose(slopes, difference(report, T, direction, 1e-2), rtol=2e-3)


def test_float32():
    with jax.enable_x64(False):
        result = jp.tune(RIDGE, X, T, over=LAM, criterion=KFold(4))
    assert result.best_score.dtype == np.float32
    assert_close(result.best_score, least(RIDGE, KFold(4))[1], 1e-5)


def mistakes(fit, x, t):
    return fit.predict(x) != t


def test_a_classifier_is_tuned_but_not_on_a_count_of_errors():
    model, labels = jp.Linear(None, Bernoulli(), Ridge(1.0)), T + 1.5 * T_NEW > 7
    result = jp.tune(model, X, labels, over=LAM, criterion=Evidence())
    assert_close(result.best_score, least(model, Evidence(), labels)[1], 1e-7)
    with pytest.raises(ValueError, match="no gradient"):
        jp.tune(model, X, labels, over=LAM, criterion=HoldOut(X, labels, mistakes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"over": {"penalty.lam": [1]}}, "jp.sweep"),
        ({"over": ["intercept"]}, "no gradient"),
        ({"over": ["penalty"]}, "part of the model"),
        ({"over": ["penalty.alpha"]}, "Its paths"),
        ({"bounds": {"basis.width": (0, 1)}}, "paths of over"),
        ({"bounds": {"penalty.lam": (3, 1)}}, "leaves no value"),
        ({"optimizer": "adam"}, "optax"),
        ({"max_steps": -1}, "max_steps"),
        ({"t": np.where(T > 4, np.nan, T)}, "t holds nan"),
    ],
)
def test_errors(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jp.tune(RIDGE, X, **{"t": T, "over": LAM, "criterion": Evidence()} | changes)


@pytest.mark.parametrize(
    ("model", "criterion", "scale"),
    [
        (RIDGE, LeaveOneOut(), 1e5),
        (RIDGE, Evidence(), 1e4),
        (jp.Linear(penalty=Lasso(1e12)), KFold(4), 1e5),
    ],
)
def test_a_large_useless_column_does_not_hide_the_optimum(model, criterion, scale):
    x = X * [1, scale, 1, 1, 1]
    result = jp.tune(model, x, T, over=LAM, criterion=criterion)
    assert result.best_score <= jp.score(jp.replace(model, {"penalty.lam": 1.0}), x, T, criterion)


def test_a_width_is_tuned_under_a_lam_for_each_target():
    t = np.c_[T_CURVE, np.cos(9 * X_CURVE)]
    held, basis = HoldOut(X_CURVE[::-1] + 0.02, t[::-1]), bases.Gaussian(count=6)
    shared, each = (
        jp.tune(
            jp.Linear(basis, penalty=Ridge(lam)), X_CURVE, t, over=["basis.width"], criterion=held
        )
        for lam in (0.1, np.full((1, 2), 0.1))
    )
    assert_close(each.best_score, shared.best_score, 1e-7)


def test_a_constant_target_leaves_the_others_alone():
    t = np.c_[TARGETS[:, :2], np.full(N, 2.0)]
    result = jp.tune(RIDGE, X, t, over=LAM, criterion=Evidence(), per_target=True)
    assert_close(result.best_score[0], least(RIDGE, Evidence(), t[:, 0])[1], 1e-8)
    assert_close(result.best_fit.predict(X)[:, 2], t[:, 2])
