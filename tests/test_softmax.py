"""`Categorical` against scikit-learn, statsmodels and its optimality conditions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from common import assert_close, derivative_checker
from scipy import special
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

import jaxprml as jp
from jaxprml.likelihoods import Bernoulli, Categorical
from jaxprml.penalties import ElasticNet, Lasso, Lq, Ridge

_rng = np.random.default_rng(11)
X = _rng.normal(size=(90, 5)) + 0.5
T = np.argmax(1.5 * X[:, :4] + _rng.gumbel(size=(90, 4)), axis=1)
X_WIDE = np.c_[X, _rng.normal(size=(90, 150))]
PHI = sm.add_constant(X)


def softmax(penalty=None, basis=None):
    return jp.Linear(basis, Categorical(), penalty)


def gradient(fit, x):
    """Of the loss, in the intercepts and in `coef`."""
    residuals = special.softmax(x @ fit.coef + fit.intercept[None], axis=1) - np.eye(4)[T]
    return residuals.sum(axis=0), x.T @ residuals


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-8), (np.float32, 1e-4)])
@pytest.mark.parametrize("x", [X, X_WIDE], ids=["tall", "wide"])
def test_ridge_equals_scikit_learn(x, dtype, rtol):
    fit = jp.fit(softmax(Ridge(0.5)), x.astype(dtype), T)
    peer = LogisticRegression(alpha=0.5, solver="newton-cholesky", tol=1e-13).fit(x, T)
    assert_close(fit.coef, peer.coef_.T, rtol)
    assert_close(fit.intercept, peer.intercept_ - peer.intercept_.mean(), rtol)
    assert np.array_equal(fit.predict(x), peer.predict(x))


def test_without_a_penalty_contrasts_equal_statsmodels_and_rows_sum_to_zero():
    belief, peer = jp.posterior(softmax(), X, T), sm.MNLogit(T, PHI).fit(disp=False, tol=1e-13)
    table, contrasts = belief.summary().estimate, np.vstack([-np.ones(3), np.eye(3)])
    assert_close(table @ contrasts, peer.params)
    assert np.abs(table.sum(axis=1)).max() < 1e-12
    covariance = np.einsum("akbl,ki,lj->iajb", belief.covariance, contrasts, contrasts)
    assert_close(covariance.reshape(18, 18), peer.cov_params())
    assert_close(belief.effective_dof, 18.0)
    assert np.abs(belief.covariance.sum(axis=1)).max() < 1e-12


def test_a_singular_design_and_a_polynomial_on_raw_years():
    plain = jp.fit(softmax(), X, T)
    twice = jp.fit(softmax(), np.c_[X, X[:, 0]], T)
    assert twice.rank == 5
    assert_close(twice.coef[np.array([0, 5])], np.tile(plain.coef[0] / 2, (2, 1)))
    cubic = softmax(basis=jp.bases.Polynomial(3))
    x, years = X[:, 0], 2000 + 10 * X[:, 0]
    assert_close(jp.fit(cubic, years, T).predict_proba(years), jp.fit(cubic, x, T).predict_proba(x))


LAM = np.outer([0, 1, 2, 3, 4.0], [1, 2, 1, 3])


@pytest.mark.parametrize("x", [X, X_WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("penalty", "slope", "kink"),
    [
        (Lasso(3.0), lambda w: 1.5 * np.sign(w), 1.5),
        (Lasso(0.02), lambda w: 0.01 * np.sign(w), 0.01),
        (ElasticNet(4.0, 0.5), lambda w: np.sign(w) + 2 * w, 1),
        (Lq(4.0, 1.5), lambda w: 3 * np.sign(w) * np.abs(w) ** 0.5, 0),
        (Lq(4.0, 0.5), lambda w: np.sign(w) * (np.abs(w) + (w == 0)) ** -0.5, np.inf),
    ],
    ids=["lasso", "weak lasso", "elastic net", "q=1.5", "q=0.5"],
)
def test_kinks_meet_the_optimality_conditions(x, penalty, slope, kink):
    fit = jax.device_get(jp.fit(softmax(penalty), x, T))
    level, pull = gradient(fit, x)
    excess = np.where(fit.coef == 0, np.abs(pull) - kink, np.abs(pull + slope(fit.coef)))
    assert max(np.abs(level).max(), excess.max(), abs(fit.intercept.sum())) < 1e-8
    assert fit.coef.any()


@pytest.mark.parametrize("penalty", [Ridge, Lasso])
def test_a_lam_for_each_coefficient_with_an_unpenalised_row(penalty):
    fit = jax.device_get(jp.fit(softmax(penalty(LAM)), X, T))
    slope = LAM * fit.coef if penalty is Ridge else LAM / 2 * np.sign(fit.coef)
    assert np.abs(gradient(fit, X)[1] + slope)[fit.coef != 0].max() < 1e-8
    assert abs(fit.coef[0].sum()) < 1e-12


@pytest.mark.parametrize("penalty", [None, Ridge(1.0), Lasso(2.0)], ids=repr)
def test_a_class_without_weight_has_probability_0_and_moves_no_other(penalty):
    fit = jp.fit(softmax(penalty), X, T, weights=T != 1)
    without = jp.fit(softmax(penalty), X[T != 1], T[T != 1])
    assert not fit.predict_proba(X)[:, 1].any()
    assert_close(np.delete(fit.predict_proba(X), 1, axis=1), without.predict_proba(X), 1e-8)
    assert_close(np.delete(fit.intercept, 1), without.intercept, 1e-8)
    assert np.array_equal(fit.predict(X), without.predict(X))


def test_a_posterior_without_one_class():
    belief = jp.posterior(softmax(Ridge(1.0)), X, T, weights=T != 1)
    without = jp.posterior(softmax(Ridge(1.0)), X[T != 1], T[T != 1])
    assert_close(belief.log_evidence, without.log_evidence)
    assert_close(np.delete(belief.predict_proba(X), 1, axis=1), without.predict_proba(X))


def test_two_classes_equal_bernoulli():
    t = np.where(T < 2, "low", "high")
    two = jp.posterior(softmax(Ridge(2.0)), X, t)
    one = jp.posterior(jp.Linear(None, Bernoulli(), Ridge(1.0)), X, t)
    assert_close(two.predict_proba(X), one.predict_proba(X))
    assert_close(two.decision_function(X), one.decision_function(X))
    # A unit of length along the intercepts that sum to zero moves their difference by sqrt(2).
    assert_close(two.log_evidence, one.log_evidence - np.log(2) / 2)


def test_moderated_probabilities_are_near_the_mean_over_samples():
    belief, new = jp.posterior(softmax(Ridge(0.1)), X, T), 2 * X[:10]
    sampled = belief.sample(jax.random.key(0), 20_000).predict_proba(new).mean(axis=0)
    plain = jp.fit(softmax(Ridge(0.1)), X, T).predict_proba(new)
    error = np.abs(belief.predict_proba(new) - sampled).max()
    assert error < min(0.04, np.abs(plain - sampled).max() / 2)


def test_ten_classes_far_from_the_rows_are_within_two_hundredths_of_the_integral():
    rng, new = np.random.default_rng(0), np.array([[10.0, 0], [0, 20], [3, 3], [0, 0]])
    belief = jp.posterior(softmax(Ridge(0.1)), rng.normal(size=(60, 2)), rng.integers(10, size=60))
    mean = np.vstack([belief.intercept, belief.coef]).ravel()
    draws = rng.multivariate_normal(mean, belief.covariance.reshape(30, 30), 50_000)
    expected = special.softmax(np.c_[np.ones(4), new] @ draws.reshape(-1, 3, 10), axis=2).mean(0)
    assert np.abs(belief.predict_proba(new) - expected).max() < 0.02


def test_moderation_with_no_doubt_endless_doubt_and_an_absent_class():
    def log_proba(f, variance):
        logits = jnp.append(f, -np.inf)[None]
        variance = jnp.diag(jnp.append(variance, np.inf))[None]
        return Categorical([0, 1, 2, 3]).predictive(logits, variance, None).log_proba[0]

    f, compiled = np.array([1.0, -30, -900]), jax.jit(log_proba)
    assert_close(compiled(f, np.zeros(3))[:3], special.log_softmax(f))
    assert_close(np.exp(compiled(f, np.full(3, np.inf))), [1 / 3, 1 / 3, 1 / 3, 0])
    derivative_checker(lambda f, variance: log_proba(f, variance)[1])(
        {"f": np.array([1.0, 0, -1]), "variance": np.array([1.0, 4, 9])}
    )


def test_a_second_batch_lands_near_both_at_once():
    model = jp.Linear(None, Categorical([0, 1, 2, 3]), Ridge(5.0))
    first = jp.posterior(model, X[:45], T[:45])
    both, whole = jp.posterior(model, X[45:], T[45:], prior=first), jp.posterior(model, X, T)
    assert_close(both.coef, whole.coef, 0.05)
    # The precisions add, each from its own mode.
    p = special.softmax(X[45:] @ both.coef + both.intercept[None], axis=1)
    bends = p[:, :, None] * (np.eye(4) - p[:, None])
    added = np.einsum("na,nkl,nb->akbl", PHI[45:], bends, PHI[45:]).reshape(24, 24)
    before, after = (np.linalg.pinv(b.covariance.reshape(24, 24), 1e-10) for b in (first, both))
    assert_close(after, before + added)
    assert_close(both.log_evidence, whole.log_evidence, 0.01)


@pytest.mark.parametrize("penalty", [Ridge, Lasso])
def test_derivatives(penalty):
    def report(lam, x, weights):
        fit = jp.fit(softmax(penalty(lam)), x, T, weights=weights)
        return (
            jnp.sum(jnp.cos(fit.coef + 1)) + fit.predict_proba(X[:3])[:, 0].sum() + fit.intercept[0]
        )

    derivative_checker(report)({"lam": 0.5, "x": X, "weights": np.ones(90)})


@pytest.mark.parametrize("penalty", [Ridge, Lasso])
@pytest.mark.filterwarnings("ignore:The best .* is on the edge")
def test_a_sweep_equals_separate_scores(penalty):
    model, criterion = softmax(penalty(1.0)), jp.criteria.KFold(3)
    lams = jp.lambda_grid(model, X, T, 4)
    result = jp.sweep(model, X, T, over={"penalty.lam": lams}, criterion=criterion, keep_fits=True)
    assert_close(result.scores, [jp.score(softmax(penalty(lam)), X, T, criterion) for lam in lams])
    assert np.abs(result.fits.coef[0]).max() < 2e-3 * np.abs(result.fits.coef[-1]).max()


def test_many_classes_need_no_whole_hessian():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(900, 300)), np.arange(900) % 100
    model = jp.Linear(None, Categorical(range(100)), Ridge(10.0))
    fit = jp.fit(model, x, t)  # The Hessian would take 7 GB.
    residuals = fit.predict_proba(x) - np.eye(100)[t]
    assert_close(x.T @ residuals, -10 * fit.coef, 1e-8)


@pytest.mark.parametrize("lam", [1e-5, 3e-6, 1e-6])
def test_damping_does_not_hold_back_a_separable_class_in_float32(lam):
    x, t = load_iris(return_X_y=True)
    narrow, wide = (jp.fit(softmax(Ridge(lam)), x.astype(d), t) for d in (np.float32, np.float64))
    assert_close(narrow.coef, wide.coef, 3e-3)
