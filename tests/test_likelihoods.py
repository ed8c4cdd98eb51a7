"""Bernoulli, Poisson and Huber against statsmodels, scikit-learn, SciPy and quadrature."""

import math
from decimal import Decimal
from functools import partial

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from common import assert_close, derivative_checker
from numpy.testing import assert_allclose
from scipy import integrate, linalg, optimize, special, stats
from sklearn.linear_model import LogisticRegression

import jaxprml as jp
from jaxprml.likelihoods import Bernoulli, Categorical, Huber, Poisson
from jaxprml.likelihoods.marginal import Marginal
from jaxprml.penalties import ElasticNet, Lasso, Lq, Ridge

_rng = np.random.default_rng(7)
X = _rng.normal(size=(60, 4))
F = X @ [1, -0.8, 0, 0.3] + 0.4
LABELS = (_rng.uniform(size=60) < special.expit(F)).astype(int)
COUNTS = _rng.poisson(np.exp(F))
OUTLYING = F + _rng.standard_t(1.5, size=60)
PHI = sm.add_constant(X)
LOGISTIC = jp.Linear(likelihood=Bernoulli())
#: A likelihood, its targets, and the slope of minus its log-probability.
CASES = {
    "bernoulli": (Bernoulli(), LABELS, lambda f: special.expit(f) - LABELS),
    "poisson": (Poisson(), COUNTS, lambda f: np.exp(f) - COUNTS),
    "huber": (Huber(0.7), OUTLYING, lambda f: np.clip(f - OUTLYING, -0.7, 0.7)),
}


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-8), (np.float32, 1e-4)])
@pytest.mark.parametrize(
    ("name", "family"), [("bernoulli", sm.families.Binomial), ("poisson", sm.families.Poisson)]
)
def test_the_posterior_equals_statsmodels(name, family, dtype, rtol):
    likelihood, t, _ = CASES[name]
    belief = jp.posterior(jp.Linear(likelihood=likelihood), X.astype(dtype), t)
    peer = sm.GLM(t, PHI, family()).fit(method="newton", tol=1e-13)
    assert_close(belief.summary().estimate, peer.params, rtol)
    assert_close(belief.covariance, peer.cov_params(), rtol)
    assert_close(belief.summary().p_value, peer.pvalues, rtol)
    assert_close(belief.objective, -peer.llf, rtol)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("penalty", "slope", "kink"),
    [
        (Ridge(3.0), lambda w: 3 * w, 0),
        (Lasso(8.0), lambda w: 4 * np.sign(w), 4),
        (ElasticNet(8.0, 0.5), lambda w: 2 * np.sign(w) + 4 * w, 2),
        (Lq(4.0, 1.5), lambda w: 3 * np.sign(w) * np.abs(w) ** 0.5, 0),
    ],
    ids=["ridge", "lasso", "elastic net", "lq"],
)
def test_every_penalty_meets_the_optimality_conditions(name, penalty, slope, kink):
    likelihood, t, residual = CASES[name]
    fit = jp.fit(jp.Linear(None, likelihood, penalty), X, t)
    coef = np.asarray(fit.coef)
    gradient = residual(X @ coef + float(fit.intercept)) @ PHI
    excess = np.where(coef == 0, np.abs(gradient[1:]) - kink, np.abs(gradient[1:] + slope(coef)))
    assert max(abs(gradient[0]), excess.max()) < 1e-8


def test_a_logistic_path_equals_scikit_learn_and_starts_at_zero():
    lams = np.geomspace(100, 1e-3, 6)
    path = jp.sweep(jp.Linear(None, Bernoulli(), Ridge(1.0)), X, LABELS, over={"penalty.lam": lams})
    for lam, fit in zip(lams, path.fits, strict=True):
        peer = LogisticRegression(alpha=lam, solver="newton-cholesky", tol=1e-13).fit(X, LABELS)
        assert_close(fit.predict_proba(X), peer.predict_proba(X), 1e-8)
        assert_close(fit.decision_function(X), peer.decision_function(X), 1e-8)
    sparse = jp.Linear(None, Bernoulli(), Lasso(1.0))
    top = jp.lambda_grid(sparse, X, LABELS)[0]
    fits = jp.sweep(sparse, X, LABELS, over={"penalty.lam": top * np.array([1.001, 0.999])}).fits
    assert np.count_nonzero(fits.coef, axis=1).tolist() == [0, 1]


def test_logistic_regression_on_timestamps():
    plain, moved = jp.fit(LOGISTIC, X, LABELS), jp.fit(LOGISTIC, 1.7e9 + 86400 * X, LABELS)
    assert_close(moved.coef * 86400, plain.coef)
    assert_close(moved.predict_proba(1.7e9 + 86400 * X), plain.predict_proba(X))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("likelihood", [Bernoulli(), Categorical()], ids=["bernoulli", "softmax"])
def test_separable_classes_have_no_optimum_without_a_penalty(likelihood, dtype):
    t = np.array([0, 0, 0, 1, 1, 1])
    for x in np.array([[-2, -1, 0, 0, 1, 2], [-3, -2, -1, 1, 2, 3], [0, 0, 0, 0, 0, 1]], dtype):
        for penalty in (None, Ridge(0.0), Lasso(0.0)):
            with pytest.raises(jp.FitError, match=r"NO_OPTIMUM.*Add a penalty"):
                jp.fit(jp.Linear(None, likelihood, penalty), x, t)
        for lam in (1.0, 1e-6 if dtype == np.float64 else 1e-3):
            fit = jp.fit(jp.Linear(None, likelihood, Ridge(lam)), x, t)
            pull = (t - fit.predict_proba(x)[:, 1]) @ x
            assert_close(lam * fit.coef.ravel()[-1], pull, 1e-7 if dtype == np.float64 else 1e-2)


@pytest.mark.parametrize("likelihood", [Bernoulli(), Categorical()], ids=["bernoulli", "softmax"])
def test_saturated_probabilities_and_a_class_without_weight(likelihood):
    model, x, t = (
        jp.Linear(likelihood=likelihood),
        [0] * 4 + [1] * 4,
        np.array([0, 0, 0, 1, 0, 1, 1, 1]),
    )
    fit = jp.fit(model, x, t, weights=np.ones(8))
    assert_close(fit.predict_proba([0, 1]), [[0.75, 0.25], [0.25, 0.75]])
    assert fit.predict([0, 1]).tolist() == [0, 1]
    for penalty in (None, Ridge(1.0), Lasso(1.0)):
        fit = jp.fit(jp.replace(model, {"penalty": penalty}), x, t, weights=t)
        assert fit.predict_proba([0, 1]).tolist() == [[0, 1], [0, 1]]


def test_the_logistic_evidence_and_moderated_probabilities_are_near_their_integrals():
    x, model = X[:, 0], jp.Linear(None, Bernoulli(), Ridge(0.5), intercept=False)
    belief, w = jp.posterior(model, x, LABELS), np.linspace(-4, 6, 2001)
    joint = special.log_expit(np.outer(w, x * (2 * LABELS - 1))).sum(1) + stats.norm(
        0, 2**0.5
    ).logpdf(w)
    assert abs(belief.log_evidence - special.logsumexp(joint) - np.log(w[1] - w[0])) < 0.03
    new = np.array([0.5, 3, 8])
    laplace = stats.norm(belief.coef[0], belief.covariance[0, 0] ** 0.5).pdf(w)
    proba = belief.predict_proba(new)[:, 1]
    assert_close(proba, np.trapezoid(laplace * special.expit(np.outer(new, w)), w), 0.015)
    assert np.all((proba > 0.5) & (proba < jp.fit(model, x, LABELS).predict_proba(new)[:, 1]))
    predictive = belief.predictive(new)
    assert_close(predictive.log_prob([1, 0, 1]), np.log([proba[0], 1 - proba[1], proba[2]]))
    assert_close(predictive.mean, proba)


def test_poisson_s_predictive_distributions():
    model = jp.Linear(likelihood=Poisson())
    fit, belief = jp.fit(model, X, COUNTS), jp.posterior(model, X, COUNTS)
    certain, peer = fit.predictive(X), stats.poisson(fit.predict(X))
    assert_close(certain.log_prob(COUNTS), peer.logpmf(COUNTS))
    assert_close(np.stack(certain.interval(0.9)), np.stack(peer.interval(0.9)))
    assert_close(certain.std, peer.std())

    phi = np.array([1.0, 2, -2, 3, 0])
    mean, variance = phi @ belief.summary().estimate, phi @ belief.covariance @ phi
    averaged, rate = (
        belief.predictive(np.tile(phi[1:], (60, 1))),
        stats.lognorm(variance**0.5, scale=np.exp(mean)),
    )
    assert_close(averaged.mean[0], rate.mean())
    assert_close(averaged.std[0] ** 2, rate.mean() + rate.var())
    rates = np.linspace(1e-9, 1000, 20001)
    pmf = np.trapezoid(stats.poisson.pmf(np.arange(300)[:, None], rates) * rate.pdf(rates), rates)
    assert_close(np.exp(averaged.log_prob(np.arange(60))), pmf[:60], 1e-7)
    assert averaged.quantile(0.9)[0] == np.searchsorted(np.cumsum(pmf), 0.9)
    assert abs(averaged.sample(jax.random.key(0)).mean() - rate.mean()) < 0.5 * averaged.std[0]


def test_a_predictive_whose_output_is_far_less_certain_than_a_count():
    x, counts = X * [1, 1, 1, 0], 5000 + COUNTS
    predictive = jp.posterior(jp.Linear(None, Poisson(), Ridge(1.0)), x, counts).predictive(
        [[0, 0, 0, 1]]
    )
    rate, k = (
        stats.lognorm(predictive.output_variance[0] ** 0.5, scale=np.exp(predictive.output[0])),
        np.arange(4000, 6000, 37),
    )
    assert_close(np.exp(predictive.log_prob(k[:, None]))[:, 0], rate.pdf(k), 1e-3)
    assert_close(predictive.quantile(0.8)[0], rate.ppf(0.8), 1e-3)


@pytest.mark.parametrize("x64", [False, True])
def test_poisson_keeps_its_digits_at_any_count(x64):
    dtype, poisson = np.float64 if x64 else np.float32, Poisson()
    eps, sizes = np.finfo(dtype).eps, np.geomspace(0.1, 1e9, 41)[:, None]
    t = np.maximum(np.round(sizes + np.linspace(-4, 4, 17) * sizes**0.5), 0).astype(dtype)
    f = np.log(np.broadcast_to(sizes, t.shape)).astype(dtype)

    @jax.jit
    def evaluate(f, t):
        slope = jax.grad(lambda f: poisson.log_prob(f, t).sum())
        derivatives = jax.jvp(slope, (f,), (np.ones(f.shape, dtype),))
        return poisson.mean(f), poisson.log_prob(f, t), poisson.cdf(f, t), *derivatives

    with jax.enable_x64(x64):
        mean, log_prob, cdf, slope, curvature = jax.device_get(evaluate(f, t))
    assert log_prob.dtype == cdf.dtype == dtype
    assert_allclose(slope, t - mean, rtol=eps)
    assert_allclose(curvature, -mean, rtol=eps)
    assert np.all(log_prob[t == 0] == -mean[t == 0])

    def exact(k, rate):  # SciPy's logpmf cancels too.
        k, rate = Decimal(k), Decimal(rate)
        if k < 1000:
            return float(k * rate.ln() - rate - Decimal(math.factorial(int(k))).ln())
        stirling = (Decimal(2 * math.pi) * k).ln() / 2 + 1 / (12 * k) - 1 / (360 * k**3)
        return float(k * (rate / k).ln() + k - rate - stirling)

    t, mean = t.astype(float), mean.astype(float)
    error = np.abs(log_prob - np.vectorize(exact)(t, mean))
    assert np.all(error < eps * (200 + 20 * sizes**0.5))
    assert_allclose(cdf, special.gammaincc(t + 1, mean), rtol=1e-10 if x64 else 1e-4)


def test_poisson_s_derivatives_and_edges():
    poisson = Poisson()
    check = derivative_checker(
        lambda f, t: poisson.log_prob(f, t).sum() + poisson.cdf(f, 9999.0).sum()
    )
    check({"f": np.log([2, 40, 10_000]), "t": [0.5, 30, 9900]}, rtol=1e-5, step=1e-5)
    f, t = np.array([-np.inf, -np.inf, -800, 800, 0]), np.array([0, 1, 1, 1, -0.5])
    assert_allclose(jax.jit(poisson.log_prob)(f, t), [0, -np.inf, -800, -np.inf, -np.inf])
    t = np.array([0, 1e5, np.inf, 1e5, -1])
    assert_allclose(jax.jit(poisson.cdf)(f, t), [1, 1, 1, 0, 0])


def test_poisson_intervals_of_large_counts_in_float32():
    with jax.enable_x64(False):
        f = np.log([1e3, 1e5, 1e7, 1e9]).astype(np.float32)
        predictive = Marginal(Poisson(), f, None)
        peer = stats.poisson(np.asarray(predictive.mean, float))
        errors = np.stack(predictive.interval(0.9)) - np.stack(peer.interval(0.9))
    assert np.all(np.abs(errors) < 0.02 * peer.std())


def test_held_out_targets_must_suit_the_likelihood():
    model, bad = jp.Linear(None, Poisson(), Ridge(1.0)), np.where(np.arange(60) == 3, -0.5, COUNTS)
    for verb in (
        jp.score,
        partial(jp.sweep, over={"penalty.lam": [1.0, 2.0]}),
        partial(jp.tune, over=["penalty.lam"]),
    ):
        with pytest.raises(ValueError, match=r"HoldOut t must be.*Poisson.*row 3 holds -0.5"):
            verb(model, X, COUNTS, criterion=jp.criteria.HoldOut(X, bad))

    @jax.jit
    def score(t):
        held_out = jp.criteria.HoldOut(X, t, loss=lambda fit, x, t: fit.predict(x) - t)
        return jp.score(model, X, COUNTS, held_out)

    assert np.isnan(score(bad))
    assert_close(score(COUNTS + 1.0), -1.0, 1e-8)


@pytest.mark.parametrize("scale", [1e-6, 1e9])
def test_poisson_rates_of_any_size(scale):
    model = jp.Linear(likelihood=Poisson())
    assert_close(jp.fit(model, X, COUNTS * scale).coef, jp.fit(model, X, COUNTS).coef)


def test_huber_equals_scipy_in_any_units():
    def residuals(w):
        return PHI @ w - OUTLYING

    tight = dict.fromkeys(["ftol", "xtol", "gtol"], 1e-15)
    peer = optimize.least_squares(residuals, np.zeros(5), loss="huber", f_scale=0.7, **tight).x
    for scale, shift in [(1, 0), (1e-8, 0), (1e6, 0), (1, 1e6)]:
        fit = jp.fit(jp.Linear(likelihood=Huber(0.7 * scale)), X, OUTLYING * scale + shift)
        assert_close(np.append(fit.intercept - shift, fit.coef) / scale, peer, 1e-7)
    known = jp.fit(jp.Linear(likelihood=Huber(0.7, 1.0)), X, OUTLYING)
    assert_close(known.objective, -known.predictive(X).log_prob(OUTLYING).sum())
    assert_close(fit.objective, known.objective)


@pytest.mark.parametrize("scale", [1e-20, 1e3])
def test_huber_s_error_bars_need_no_beta(scale):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2))
    t = scale * (x @ [2, -1] + rng.standard_t(4, size=len(x)))
    model = jp.Linear(likelihood=Huber(1.5 * scale))
    fit, belief = jp.fit(model, x, t), jp.posterior(model, x, t)
    residuals = np.abs(t - fit.predict(x)) / scale
    inside = np.mean(residuals <= 1.5)
    variance = np.mean(np.minimum(residuals, 1.5) ** 2) / inside * scale**2
    assert_close(fit.noise_precision, 1 / variance)
    classical = (
        variance / inside * np.diag(np.linalg.inv(sm.add_constant(x).T @ sm.add_constant(x)))
    )
    assert_close(belief.summary().std_error, np.sqrt(classical), 0.03)
    for result in fit, belief:
        lower, upper = np.ravel(result.predictive([[0, 0]]).interval(0.9)) / scale
        assert 0.87 < stats.t.cdf(upper, 4) - stats.t.cdf(lower, 4) < 0.93
    for call in (
        lambda: belief.log_evidence,
        lambda: jp.score(jp.replace(model, {"penalty": Ridge(1.0)}), x, t, jp.criteria.Evidence()),
    ):
        with pytest.raises(ValueError, match="needs its beta"):
            call()


def test_an_exact_huber_fit_has_an_interval_of_no_width():
    for level in 0.0, 3.0:
        fit = jp.fit(jp.Linear(likelihood=Huber(0.7)), X, np.full(60, level))
        assert np.abs(np.array(fit.predictive(X[:1]).interval(0.9)) - level).max() < 1e-12


def test_huber_s_posterior_and_tuned_precision_follow_the_units():
    def model(scale, beta):
        return jp.Linear(None, Huber(0.7 * scale, beta), Ridge(scale**-2.0))

    plain = jp.posterior(model(1, 2.0), X, OUTLYING)
    scaled = jp.posterior(model(100, 2e-4), X, 100 * OUTLYING)
    assert_close(scaled.covariance, 1e4 * plain.covariance, 1e-7)
    assert_close(scaled.log_evidence, plain.log_evidence - 59 * np.log(100))

    def tuned(scale, delta):
        start = jp.replace(model(scale, 1.0), {"likelihood.delta": delta})
        result = jp.tune(
            start, X, scale * OUTLYING, over=["likelihood.beta"], criterion=jp.criteria.Evidence()
        )
        return result.best_params["likelihood.beta"]

    def minus_evidence(log_beta):  # Of a Gaussian, which a Huber is if no row reaches delta.
        covariance = 1e4 * contrasts.T @ X @ X.T @ contrasts + np.exp(-log_beta) * np.eye(59)
        return -stats.multivariate_normal(cov=covariance).logpdf(100 * OUTLYING @ contrasts)

    contrasts = linalg.null_space(np.ones((1, 60)))
    best = optimize.minimize_scalar(minus_evidence, bounds=(-20, 0), method="bounded").x
    assert_close(tuned(100, 1e6), np.exp(best), 1e-3)
    for scale in (1e-3, 1e3):
        assert_close(tuned(scale, 0.7 * scale) * scale**2, tuned(1, 0.7), 1e-3)


@pytest.mark.parametrize("beta", [None, 1.0, 6.0])
def test_huber_is_a_density(beta):
    predictive = jp.fit(jp.Linear(likelihood=Huber(0.7, beta)), X, OUTLYING).predictive(X[:1])
    center = float(predictive.mean[0])

    def moment(power, end=60):
        r = np.linspace(-60, end, 200_001)
        return integrate.simpson(
            r**power * np.exp(predictive.log_prob((center + r)[:, None])[:, 0]), x=r
        )

    assert_close(moment(0), 1.0)
    assert_close(moment(2), predictive.std[0] ** 2)
    for p in (0.01, 0.4, 0.9):
        assert_close(moment(0, float(predictive.quantile(p)[0]) - center), p, 1e-8)


@pytest.mark.parametrize(("name", "penalty"), [("bernoulli", Lasso), ("poisson", Ridge)])
def test_derivatives_of_leave_one_out(name, penalty):
    likelihood, t, _ = CASES[name]

    def score(lam, x, weights):
        model = jp.Linear(None, likelihood, penalty(lam))
        return jp.score(model, x, t, jp.criteria.LeaveOneOut(), weights=weights)

    derivative_checker(score)({"lam": 4.0, "x": X, "weights": np.ones(60)})


def test_errors():
    with pytest.raises(ValueError, match="at least 0 for a Poisson likelihood, but row 3"):
        jp.fit(jp.Linear(likelihood=Poisson()), X, np.where(np.arange(60) == 3, -1, COUNTS))
    with pytest.raises(ValueError, match="Categorical"):
        jp.fit(LOGISTIC, X, np.arange(60) % 3)
    with pytest.raises(ValueError, match="delta must be finite and positive"):
        Huber(0)
    with pytest.raises(ValueError, match="beta must be finite and positive"):
        Huber(1.0, 0)


def test_a_wide_logistic_fit_takes_few_steps_and_has_its_gradient():
    x, t = np.random.default_rng(0).random((27, 30)), np.arange(27) >= 13

    def fit(lam):
        return jp.fit(jp.Linear(None, Bernoulli(), Ridge(lam)), x, t)

    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(x, t)
    assert_close(fit(1.0).coef, peer.coef_[0], 1e-8)
    assert fit(1.0).steps < 10
    derivative_checker(lambda lam: fit(lam).intercept)({"lam": 1.0})
