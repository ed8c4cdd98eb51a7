"""A user's own likelihood, penalty and basis: fitted, swept and differentiated."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import statsmodels.api as sm
from common import (
    T_CURVE,
    WEIGHTS,
    X_CURVE,
    X_NEW,
    M,
    N,
    T,
    X,
    assert_close,
    centered,
    derivative_checker,
    difference,
    ridge,
)
from scipy.special import expit

import jaxprml as jp
from jaxprml import oracles
from jaxprml.penalties import Lasso, Ridge


class Logistic(jp.likelihoods.Likelihood):
    log_concave = True

    def log_prob(self, f, t):
        return t * f - jax.nn.softplus(f)

    def mean(self, f):
        return jax.nn.sigmoid(f)


class Poisson(jp.likelihoods.Likelihood):
    def log_prob(self, f, t):
        return t * f - jnp.exp(f) - jax.scipy.special.gammaln(t + 1)

    def mean(self, f):
        return jnp.exp(f)


class StudentT(jp.likelihoods.Likelihood):
    df: float

    def log_prob(self, f, t):
        return jax.scipy.stats.t.logpdf(t, self.df, loc=f)


class Huber(jp.likelihoods.Likelihood):
    delta: float

    def log_prob(self, f, t):
        size = jnp.abs(t - f)
        return -jnp.where(size < self.delta, (t - f) ** 2 / 2, self.delta * (size - self.delta / 2))


class Roughness(jp.penalties.Penalty):
    lam: float

    def value(self, coef):
        return self.lam / 2 * jnp.sum(jnp.diff(coef) ** 2)


class Tilted(jp.penalties.Penalty):
    """A lasso that charges positive and negative coefficients differently."""

    up: float
    down: float

    def value(self, coef):
        return jnp.sum(jnp.where(coef > 0, self.up * coef, -self.down * coef))

    def prox(self, z, step):
        return z - jnp.clip(z, -step * self.down, step * self.up)


class Waves(jp.bases.Basis):
    frequency: float

    def features(self, x):
        return jnp.hstack([jnp.sin(self.frequency * x), jnp.cos(self.frequency * x)])


rng = np.random.default_rng(5)
LABELS = (T + 4 * rng.normal(size=N) > 2.5).astype(float)
COUNTS = rng.poisson(np.exp(4 + X @ [0.5, 0, -0.3, 0, 0.2])).astype(float)
OUTLYING = T + 40 * (np.arange(N) % 8 == 1)
PHI = np.c_[np.ones(N), X]


def parameters(fit):
    return jnp.concatenate([fit.intercept[..., None], fit.coef], axis=-1)


def test_logistic_regression_fitted_and_swept():
    lams = [0.1, 10.0, 1.0]
    expected = np.zeros((len(lams), M + 1))
    for lam, w in zip(lams, expected, strict=True):
        prior = np.diag([0, *[lam] * M])
        for _ in range(30):  # Iterative reweighted least squares, PRML 4.99.
            y = expit(PHI @ w)
            curvature = PHI.T * y * (1 - y) @ PHI + prior
            w -= np.linalg.solve(curvature, PHI.T @ (y - LABELS) + prior @ w)
    model = jp.Linear(likelihood=Logistic(), penalty=Ridge(lams[0]))
    assert_close(jp.fit(model, X, LABELS).predict(X), expit(PHI @ expected[0]))
    assert_close(parameters(jp.sweep(model, X, LABELS, over={"penalty.lam": lams}).fits), expected)


def test_sparse_logistic_regression_meets_its_optimality_conditions():
    lams = np.array([0.5, 3.0, 100.0])
    model = jp.Linear(likelihood=Logistic(), penalty=Lasso(1.0))
    fits = jp.sweep(model, X, LABELS, over={"penalty.lam": lams}).fits
    residuals, coef = LABELS - np.asarray(fits.predict(X)), np.asarray(fits.coef)
    pull = residuals @ X / (lams[:, None] / 2)
    assert 0 < np.count_nonzero(coef[1]) < M
    assert_close(pull[coef != 0], np.sign(coef[coef != 0]))
    assert np.abs(pull[coef == 0]).max() <= 1
    assert np.abs(residuals.sum(axis=1)).max() < 1e-9


@pytest.mark.parametrize("penalty", [Ridge, Lasso])
def test_logistic_regression_differentiated(penalty):
    def report(lam, x, weights):
        model = jp.Linear(likelihood=Logistic(), penalty=penalty(lam))
        return jnp.sum(jp.fit(model, x, LABELS, weights=weights).predict(X_NEW))

    derivative_checker(report)({"lam": 3.0, "x": X, "weights": WEIGHTS})


def test_separable_classes_have_no_optimum_and_spoil_no_other_lane():
    model, x = jp.Linear(likelihood=Logistic()), np.array([-2.0, -1, 0, 0, 1, 2])
    labels = np.array([[0.0, 0, 0, 1, 1, 1], [0, 1, 0, 1, 0, 1]])
    with pytest.raises(jp.FitError, match=r"NO_OPTIMUM.*Add a penalty"):
        jp.fit(model, x, labels[0])
    fits = jax.vmap(lambda t: jp.fit(model, x, t))(labels)
    assert fits.status.tolist() == [jp.Status.NO_OPTIMUM, jp.Status.CONVERGED]
    assert np.isnan(fits.coef[0]).all()
    assert_close(fits.coef[1], jp.fit(model, x, labels[1]).coef)
    assert_close(86_400 * jp.fit(model, 1.7e9 + 86_400 * x, labels[1]).coef, fits.coef[1])


@pytest.mark.parametrize("x64", [True, False])
def test_poisson_regression(x64):
    peer = sm.GLM(COUNTS, PHI, sm.families.Poisson(), freq_weights=WEIGHTS).fit(tol=1e-13)
    with jax.enable_x64(x64):
        fit = jp.fit(jp.Linear(likelihood=Poisson()), X, COUNTS, weights=WEIGHTS)
        found = parameters(fit)
    assert_close(found, peer.params, 1e-9 if x64 else 1e-4)
    assert_close(fit.objective, -peer.llf, 1e-9 if x64 else 1e-4)


def test_student_t_swept_over_its_own_field_ignores_outliers():
    dfs = np.array([2.0, 4.0])
    model = jp.Linear(likelihood=StudentT(3.0))
    fits = jp.sweep(model, X, OUTLYING, over={"likelihood.df": dfs}).fits
    for df, found in zip(dfs, parameters(fits), strict=True):
        expected = np.linalg.lstsq(PHI, T)[0]
        for _ in range(300):  # Expectation maximisation.
            weights = (df + 1) / (df + (OUTLYING - PHI @ expected) ** 2)
            expected = np.linalg.solve(PHI.T * weights @ PHI, PHI.T * weights @ OUTLYING)
        assert_close(found, expected)


def test_huber_fitted_and_differentiated_in_its_own_field():
    def expected(delta):
        rough = scipy.optimize.least_squares(
            lambda w: OUTLYING - PHI @ w, np.linalg.lstsq(PHI, T)[0], loss="huber", f_scale=delta
        )
        inside = np.abs(rough.fun) < delta
        pull = PHI.T @ np.where(inside, OUTLYING, delta * np.sign(rough.fun))
        return np.linalg.solve(PHI[inside].T @ PHI[inside], pull)

    def fitted(delta):
        return parameters(jp.fit(jp.Linear(likelihood=Huber(delta)), X, OUTLYING))

    with_slope = jax.jit(lambda delta: jax.jvp(fitted, (delta,), (1.0,)))
    for delta in 0.3, 1.0:
        found, slope = with_slope(delta)
        assert_close(found, expected(delta))
        assert_close(slope, difference(expected, delta), 1e-8)


def swept_with_slopes(model, x, t, path, values):
    """The coefficients at each value, and their derivatives in it."""

    def swept(values):
        return jp.sweep(model, x, t, over={path: values}).fits.coef

    return jax.jit(lambda v: jax.jvp(swept, (v,), (jnp.ones_like(v),)))(np.array(values))


def assert_follows(model, x, t, path, values, expected):
    coef, slopes = swept_with_slopes(model, x, t, path, values)
    assert_close(coef, [expected(value) for value in values])
    assert_close(slopes, [difference(expected, value) for value in values], 1e-7)


def test_a_smooth_penalty():
    (xc, tc), steps = centered(X, T), np.diff(np.eye(M), axis=0)

    def expected(lam):
        return np.linalg.solve(xc.T @ xc + lam * steps.T @ steps, xc.T @ tc)

    assert_follows(jp.Linear(penalty=Roughness(1.0)), X, T, "penalty.lam", [0.5, 20.0], expected)


def test_a_penalty_with_a_prox():
    xc, tc = centered(X, T)

    def expected(up):
        """From the dual, a least-squares problem with bounds."""
        lower = np.linalg.cholesky(xc.T @ xc)
        bounded = scipy.optimize.lsq_linear(
            np.linalg.inv(lower), np.linalg.solve(lower, xc.T @ tc), (-2.0, up), "bvls", tol=1e-15
        )
        return np.linalg.solve(xc.T @ xc, xc.T @ tc - bounded.x)

    model = jp.Linear(penalty=Tilted(2.0, 2.0))
    coef = jp.fit(model, X, T).coef
    assert (coef == 0).any()
    assert oracles.kkt_violation(xc, tc, coef, 4.0, 1) < 1e-9
    assert_follows(model, X, T, "penalty.up", [0.5, 20.0], expected)


class GroupLasso(Lasso):
    def value(self, coef):
        return self.lam * jnp.sqrt(jnp.sum(coef**2))

    def prox(self, z, step):
        return z * jnp.maximum(1 - step * self.lam / jnp.sqrt(jnp.sum(z**2)), 0)


class Fused(Tilted):
    def value(self, coef):
        return self.up * jnp.sum(jnp.abs(jnp.diff(coef)))

    def prox(self, z, step):
        return z


@pytest.mark.parametrize("penalty", [GroupLasso(1.0), GroupLasso(1e3), Fused(1.0, 1.0)], ids=repr)
def test_a_kink_that_couples_coefficients_is_refused_for_that(penalty):
    model, softmax = jp.Linear(penalty=penalty), jp.likelihoods.Categorical()
    for call in (
        lambda: jp.fit(model, X, T),
        lambda: jax.vmap(jp.fit, (None, None, 0))(model, X, T[None]),
        lambda: jp.sweep(
            jp.replace(model, {"likelihood": softmax}), X, T > 2, over={"basis": [None]}
        ),
    ):
        with pytest.raises(TypeError, match="couples the coefficients"):
            call()


def test_a_subclass_with_its_own_formula_inherits_no_shortcut():
    class Counts(jp.likelihoods.Gaussian):
        log_prob = Poisson.log_prob

    class Rough(Ridge):
        value = Roughness.value

    counts, rough = np.round(np.abs(T)), Roughness(2.0)
    expected = jp.fit(jp.Linear(None, Poisson(), rough), X, counts)
    assert_close(jp.fit(jp.Linear(None, Counts(), Rough(2.0)), X, counts).coef, expected.coef)


def test_a_basis():
    def expected(frequency):
        return ridge(np.c_[np.sin(frequency * X_CURVE), np.cos(frequency * X_CURVE)], T_CURVE)[0]

    model = jp.Linear(Waves(6.0))
    assert_follows(model, X_CURVE, T_CURVE, "basis.frequency", [3.0, 6.0], expected)
