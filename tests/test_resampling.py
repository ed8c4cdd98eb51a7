"""The bootstrap against the sandwich estimate, and bias and variance against plain loops."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from common import REPEATED, WEIGHTS, X_NEW, N, T, X, assert_close, ridge

import jaxprml as jp
from jaxprml.penalties import Ridge

KEY = jax.random.key(0)


def test_the_bootstrap_s_spread_is_the_sandwich_estimate():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 2))
    t = x @ [1, 2] + x[:, 0] * rng.normal(size=400)
    fits = jp.bootstrap(jp.Linear(), x, t, KEY, 3000)
    peer = sm.OLS(t, sm.add_constant(x)).fit(cov_type="HC0")
    np.testing.assert_allclose(np.c_[fits.intercept, fits.coef].std(0), peer.bse, rtol=0.05)
    assert fits.predict(x[:7]).shape == (3000, 7)


def test_weights_resample_like_repeated_rows():
    model = jp.Linear(jp.bases.Polynomial(0))
    means = jp.bootstrap(
        model, X, np.where(WEIGHTS > 0, T, np.nan), KEY, 4000, weights=WEIGHTS
    ).intercept
    assert_close(means.mean(), T[REPEATED].mean(), 0.01)
    assert_close(means.std(), T[REPEATED].std() / np.sqrt(len(REPEATED)), 0.04)


def test_chunks_and_jit_change_no_draw(monkeypatch):
    model = jp.Linear(penalty=Ridge(1.0))
    whole = jp.bootstrap(model, X, T, KEY, 7)
    monkeypatch.setattr("jaxprml.arrays.MEMORY_BUDGET", 20_000)
    assert_close(jax.jit(lambda key: jp.bootstrap(model, X, T, key, 7))(KEY).coef, whole.coef)


def test_failed_draws_warn_once_and_bad_input_raises():
    model, x = jp.Linear(likelihood=jp.likelihoods.Bernoulli()), np.arange(8.0)
    with pytest.warns(UserWarning, match="fits failed .*NO_OPTIMUM"):
        fits = jp.bootstrap(model, x, [0, 0, 0, 1, 0, 1, 1, 1], KEY, 30)
    assert np.array_equal(np.isnan(fits.coef[:, 0]), ~fits.ok)
    with pytest.raises(ValueError, match="x column 0 holds nan in row 2"):
        jp.bootstrap(model, np.where(x == 2, np.nan, x), [0, 0, 0, 1, 0, 1, 1, 1], KEY, 30)
    with pytest.raises(ValueError, match="too few to resample"):
        jp.bootstrap(jp.Linear(), X, T, KEY, 5, weights=np.full(N, 1 / N))


def test_bias_and_variance_equal_a_plain_loop_under_vmap():
    rng, lams = np.random.default_rng(1), np.array([0.1, 10, 1000])
    xs = rng.normal(size=(30, *X.shape))
    ts, truth = np.sin(xs).sum(2) + 0.3 * rng.normal(size=(30, N)), np.sin(X_NEW).sum(1)
    parts = jax.vmap(
        lambda lam: jp.bias_variance(jp.Linear(penalty=Ridge(lam)), xs, ts, X_NEW, truth, 0.3)
    )(lams)
    for i, lam in enumerate(lams):
        y = np.array(
            [X_NEW @ w + b for w, b in (ridge(x, t, lam) for x, t in zip(xs, ts, strict=True))]
        )
        assert_close(parts.variance[i], y.var(0).mean())
        assert_close(parts.total[i], np.mean((y - truth) ** 2) + 0.09)
    assert np.all(np.diff(parts.squared_bias) > 0)
    with pytest.raises(ValueError, match="truth must have shape"):
        jp.bias_variance(jp.Linear(), xs, ts, X_NEW, truth[:, None])
    with pytest.raises(ValueError, match="stack L data sets"):
        jp.bias_variance(jp.Linear(), X, T, X_NEW, truth)
