"""`jp.sweep`: its axes, its best point, its warnings, its chunks and its transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import (
    T_CURVE,
    T_NEW,
    X_CURVE,
    X_NEW,
    N,
    T,
    X,
    assert_close,
    difference,
    ridge,
)

import jaxprml as jp
from jaxprml import arrays, bases
from jaxprml.likelihoods import Gaussian
from jaxprml.penalties import Ridge

MODEL = jp.Linear(penalty=Ridge(1.0))
LAMS = np.array([1e3, 10, 0.5, 0])
FOLDS = np.arange(N) % 3
KFOLD = jp.criteria.KFold(folds=FOLDS)
HOLD_OUT = jp.criteria.HoldOut(X_NEW, T_NEW)


def cross_validated(x, t, lam):
    errors = np.empty(N)
    for test in np.arange(3)[:, None] == FOLDS:
        coef, intercept = ridge(x[~test], t[~test], lam)
        errors[test] = (t - x @ coef - intercept)[test]
    return np.mean(errors**2)


def held_out(lam, t=T):
    coef, intercept = ridge(X, t, lam)
    return np.mean((T_NEW - X_NEW @ coef - intercept) ** 2)


def powers(degree):
    return X_CURVE[:, None] ** np.arange(1, degree + 1)


def test_the_best_point_is_refitted_on_all_the_data():
    result = jp.sweep(MODEL, X, T, over={"penalty.lam": LAMS}, criterion=KFOLD)
    scores = np.array([cross_validated(X, T, lam) for lam in LAMS])
    assert_close(result.scores, scores)
    assert_close(result.best_score, scores.min())
    assert result.best_params == {"penalty.lam": LAMS[scores.argmin()]}
    assert_close(result.best_fit.coef, ridge(X, T, LAMS[scores.argmin()])[0])
    assert np.all(result.status == jp.Status.CONVERGED)
    assert result.fits is None


def test_fits_are_kept_without_a_criterion_or_on_request():
    expected = [ridge(X, T, lam)[0] for lam in LAMS]
    plain = jp.sweep(MODEL, X, T, over={"penalty.lam": LAMS})
    assert_close(plain.fits.coef, expected)
    assert (plain.scores, plain.best_fit, plain.best_params, plain.best_score) == (None,) * 4
    kept = jp.sweep(MODEL, X, T, over={"penalty.lam": LAMS}, criterion=KFOLD, keep_fits=True)
    assert_close(kept.fits.coef, expected)
    assert_close(kept.scores, [cross_validated(X, T, lam) for lam in LAMS])


def test_axes_come_in_the_order_of_over():
    model, betas = jp.replace(MODEL, {"likelihood": Gaussian(1.0)}), [0.5, 2.0, 7.0]
    expected = np.array([[ridge(X, T, lam / beta)[0] for beta in betas] for lam in LAMS])
    one_way = jp.sweep(model, X, T, over={"penalty.lam": LAMS, "likelihood.beta": betas})
    other_way = jp.sweep(model, X, T, over={"likelihood.beta": betas, "penalty.lam": LAMS})
    assert_close(one_way.fits.coef, expected)
    assert_close(other_way.fits.coef, expected.swapaxes(0, 1))


def test_a_static_axis_is_looped_over():
    model, degrees = jp.Linear(bases.Polynomial(1), penalty=Ridge(1.0)), [1, 3]
    over = {"penalty.lam": LAMS, "basis.degree": degrees}
    result = jp.sweep(model, X_CURVE, T_CURVE, over=over, criterion=KFOLD, keep_fits=True)
    scores = [[cross_validated(powers(d), T_CURVE, lam) for d in degrees] for lam in LAMS]
    assert_close(result.scores, scores)
    assert result.best_params == {"penalty.lam": 0, "basis.degree": 3}
    assert_close(result.best_fit.coef, ridge(powers(3), T_CURVE)[0])
    coef, intercept = ridge(powers(3), T_CURVE, LAMS[2])
    assert_close(result.fits[2, 1].coef, coef)
    assert_close(result.fits[:, 1].coef[2], coef)
    assert_close(result.fits.predict(X_CURVE)[2, 1], powers(3) @ coef + intercept)
    with pytest.raises(ValueError, match=r"coef differs in shape.*Pick a fit"):
        _ = result.fits.coef


def test_whole_parts_can_be_swept():
    fits = jp.sweep(MODEL, X, T, over={"penalty": [None, Ridge(3.0)]}).fits
    assert_close(fits.coef, [ridge(X, T)[0], ridge(X, T, 3.0)[0]])


def test_a_best_point_on_the_edge_warns_once():
    with pytest.warns(UserWarning, match=r"penalty\.lam is on the edge.*extend") as caught:
        result = jp.sweep(MODEL, X, T, over={"penalty.lam": [1e4, 1e3, 1e2, 50]}, criterion=KFOLD)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert result.best_params == {"penalty.lam": 50}


def root(shift, x):
    return jnp.sqrt(x + shift)


def test_failed_points_warn_once_and_are_never_chosen():
    model = jp.Linear(bases.Custom(root, 1.0))
    with pytest.warns(UserWarning, match=r"2 of 4 points failed \(2 INVALID_INPUT\)") as caught:
        result = jp.sweep(model, X, T, over={"basis.params": [-1, 4, 0, 50]}, criterion=KFOLD)
    assert len(caught) == 1
    assert np.array_equal(result.status != jp.Status.CONVERGED, [True, False, True, False])
    assert np.isnan(result.scores[::2]).all()
    scores = [cross_validated(np.sqrt(X + shift), T, 0) for shift in (4, 50)]
    assert_close(result.scores[1::2], scores)
    assert_close(result.best_score, min(scores))
    with pytest.raises(ValueError, match="Every fit of the sweep ended with INVALID_INPUT"):
        jp.sweep(model, X, T, over={"basis.params": [-4, -3, -2, -1]}, criterion=KFOLD)


@pytest.fixture
def small_budget(monkeypatch):
    """Programs compiled under another budget would hide this one."""
    jax.clear_caches()
    monkeypatch.setattr(arrays, "MEMORY_BUDGET", 20_000)
    yield
    jax.clear_caches()


def test_under_jit_and_vmap_a_bad_lane_is_nan():
    def run(lams, t):
        result = jp.sweep(MODEL, X, t, over={"penalty.lam": lams}, criterion=HOLD_OUT)
        return result.scores, result.best_params["penalty.lam"], result.best_fit.coef

    lams = np.stack([LAMS, [-1, 30, 2, 1e3], LAMS])
    targets = np.stack([T, T, np.full(N, np.nan)])
    scores, best, coef = jax.device_get(jax.jit(jax.vmap(run))(lams, targets))
    assert_close(scores[0], [held_out(lam) for lam in LAMS])
    assert_close(scores[1, 1:], [held_out(lam) for lam in lams[1, 1:]])
    assert np.isnan([scores[1, 0], *scores[2], *coef[2]]).all()
    assert best[1] == 2
    assert_close(coef[1], ridge(X, T, 2.0)[0])


def test_the_gradient_of_the_best_score():
    def best_score(lams, t):
        return jp.sweep(MODEL, X, t, over={"penalty.lam": lams}, criterion=HOLD_OUT).best_score

    lams = np.array([1e3, 2.0, 30])
    in_lams, in_t = jax.jit(jax.grad(best_score, (0, 1)))(lams, T)
    assert_close(in_lams, [0, difference(held_out, 2.0), 0], 1e-8)
    assert_close(in_t @ T_NEW, difference(lambda t: held_out(2.0, t), T, T_NEW), 1e-8)


@pytest.mark.usefixtures("small_budget")
def test_chunks_change_no_result():
    lams = np.append(np.geomspace(1e3, 1e-2, 250), 0)
    result = jp.sweep(MODEL, X, T, over={"penalty.lam": lams}, criterion=KFOLD, keep_fits=True)
    assert_close(result.scores, [cross_validated(X, T, lam) for lam in lams])
    expected = [X_NEW @ coef + intercept for coef, intercept in (ridge(X, T, lam) for lam in lams)]
    assert_close(result.fits.predict(X_NEW), expected)

    def total(shifts):
        model = jp.Linear(bases.Custom(root, 1.0))
        return jp.sweep(model, X, T, over={"basis.params": shifts}, criterion=KFOLD).scores.sum()

    def score(shift):
        return cross_validated(np.sqrt(X + shift), T, 0)

    shifts = np.linspace(4, 8, 5)
    assert_close(jax.jit(jax.grad(total))(shifts), [difference(score, s) for s in shifts], 1e-7)


def test_memory_does_not_grow_with_the_grid(monkeypatch):
    monkeypatch.setattr(arrays, "MEMORY_BUDGET", 2**21)
    x, t = np.random.default_rng(7).normal(size=(2, 2000))
    model = jp.Linear(bases.Gaussian(10), penalty=Ridge(1.0))

    def scores(widths, x, t):
        return jp.sweep(model, x, t, over={"basis.width": widths}, keep_fits=False).status

    program = jax.jit(scores).lower(np.linspace(0.5, 1, 1000), x, t).compile()
    # All the designs at once would take 160 MB.
    assert program.memory_analysis().temp_size_in_bytes < 4 * 2**21
