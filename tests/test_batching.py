"""Batches over data, weights and whole models, and lanes that fail."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import TARGETS, WEIGHTS, X_NEW, N, T, X, assert_close, ridge

import jaxprml as jp
from jaxprml.penalties import ElasticNet, Lasso, Ridge


def test_nested_vmaps_over_weights_and_whole_models():
    weights, lams = np.stack([WEIGHTS, WEIGHTS[::-1]]), np.array([0.1, 3.0, 50.0])
    models = jax.vmap(lambda lam: jp.Linear(penalty=Ridge(lam)))(lams)
    over_models = jax.vmap(lambda model, w: jp.fit(model, X, T, weights=w), (0, None))
    fits = jax.jit(jax.vmap(over_models, (None, 0)))(models, weights)
    expected = np.array([[ridge(X, T, lam, w)[0] for lam in lams] for w in weights])
    assert fits.status.shape == (2, 3)
    assert_close(fits.coef, expected)
    assert_close(fits.predict(X_NEW)[1, 2], fits[1, 2].predict(X_NEW))


@pytest.mark.parametrize("penalty", [Lasso(3.0), ElasticNet(3.0)], ids=["lasso", "net"])
def test_float32_data_stay_float32_with_x64_on_and_strict_promotion(penalty):
    model = jp.Linear(jp.bases.Gaussian(4), penalty=penalty)

    def shapes(x, t):
        def predict(model):
            return jp.fit(model, x, t).predict(x)

        return predict(model), jax.grad(lambda model: jnp.sum(predict(model)))(model)

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        predictions, gradient = jax.eval_shape(
            shapes, X.astype(np.float32), TARGETS.astype(np.float32)
        )
    assert (predictions.shape, predictions.dtype) == (TARGETS.shape, np.float32)
    assert jax.tree.structure(gradient) == jax.tree.structure(model)


@pytest.mark.parametrize("penalty", [Ridge, Lasso])
def test_bad_lanes_hold_nan_and_leave_the_others_alone(penalty):
    def report(lam, x, t, weights):
        fit = jp.fit(jp.Linear(penalty=penalty(lam)), x, t, weights=weights)
        return fit.coef @ fit.coef + fit.intercept, fit

    batched = jax.jit(jax.vmap(jax.value_and_grad(report, (0, 2), has_aux=True)))
    clean = [np.stack([a] * 8) for a in (3.0, X, T, np.ones(N))]
    lam, x, t, weights = spoilt = [a.copy() for a in clean]
    x[1, 3, 2], t[2, 5], weights[3, 0], weights[4], lam[5], lam[6] = (
        np.nan,
        np.inf,
        -1,
        0,
        -1,
        np.nan,
    )
    (_, fits), gradients = jax.device_get(batched(*spoilt))
    (_, sound), sound_gradients = jax.device_get(batched(*clean))

    good = np.array([True, *[False] * 6, True])
    assert np.array_equal(fits.ok, good)
    assert np.all(fits.status[~good] == jp.Status.INVALID_INPUT)
    found = fits.coef, fits.intercept, fits.objective, fits.noise_precision, *gradients
    wanted = sound.coef, sound.intercept, sound.objective, sound.noise_precision, *sound_gradients
    for values, expected in zip(found, wanted, strict=True):
        assert np.isnan(values[~good]).all()
        assert_close(values[good], expected[good], 1e-12)
    assert np.isnan(fits.predict(X_NEW)[~good]).all()
    single = jp.fit(jp.Linear(penalty=penalty(3.0)), X, T)
    assert_close(fits.coef[0], single.coef)


def test_a_singular_lane_and_a_regular_lane_each_get_their_own_answer():
    xs = np.stack([X, np.c_[X[:, :4], X[:, 0]]])
    fits = jax.vmap(lambda x: jp.fit(jp.Linear(), x, T))(xs)
    assert fits.rank.tolist() == [5, 4]
    assert_close(fits.coef, np.array([ridge(x, T)[0] for x in xs]))


def test_running_out_of_steps_raises_or_returns_the_last_iterate():
    model = jp.Linear(penalty=Lasso(3.0))
    with pytest.raises(jp.FitError, match=r"MAX_STEPS.*Raise max_steps") as caught:
        jp.fit(model, X, T, max_steps=0)
    assert caught.value.status == jp.Status.MAX_STEPS
    last = jp.fit(model, X, T, max_steps=0, strict=False)
    assert last.status == jp.Status.MAX_STEPS
    assert not last.ok
    assert last.steps == 0
    assert last.optimality > 1e-3
    assert_close(last.predict(X_NEW), np.full(N, T.mean()))


def test_a_traced_fit_that_runs_out_of_steps_has_nan_derivatives():
    @jax.jit
    def slope(lam):
        def coef(lam):
            fit = jp.fit(jp.Linear(penalty=Lasso(lam)), X, T, max_steps=0)
            return fit.coef, fit.status

        return jax.jvp(coef, (lam,), (1.0,), has_aux=True)

    coef, derivative, status = slope(3.0)
    assert status == jp.Status.MAX_STEPS
    assert np.isnan([coef, derivative]).all()
    coef, derivative, status = slope(1e6)
    assert status == jp.Status.CONVERGED
    assert not np.any([coef, derivative])


def test_what_float32_cannot_resolve_is_reported():
    x = np.c_[X[:, :4], X[:, 0] + 1e-5 * X[:, 4], X[:, 1] + 1e-3 * X_NEW[:, 0]]
    with jax.enable_x64(False):
        with pytest.raises(jp.FitError, match=r"ILL_CONDITIONED.*jax_enable_x64"):
            jp.fit(jp.Linear(), x, T)
        assert jp.fit(jp.Linear(), x, T, strict=False).status == jp.Status.ILL_CONDITIONED
