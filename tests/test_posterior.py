"""Posteriors against closed forms, statsmodels and simulation."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from common import (
    REPEATED,
    T_CURVE,
    T_WIDE,
    TARGETS,
    WEIGHTS,
    X_CURVE,
    X_NEW,
    X_WIDE,
    K,
    M,
    N,
    T,
    X,
    assert_close,
    derivative_checker,
)
from scipy import special, stats

import jaxprml as jp
from jaxprml import oracles
from jaxprml.bases import Polynomial, Standardize
from jaxprml.likelihoods import Gaussian
from jaxprml.penalties import Lasso, Lq, Ridge

ALPHA, BETA = 0.7, 2.5
KNOWN = jp.Linear(None, Gaussian(BETA), Ridge(ALPHA))
UNKNOWN = jp.Linear(penalty=Ridge(ALPHA))


def with_constant(x):
    return np.c_[np.ones(len(x)), x]


def textbook(x, t, lam, beta):
    """The mean, covariance and log evidence with a flat prior on the intercept."""
    phi, lam = with_constant(x), np.append(0, lam * np.ones(x.shape[1]))
    hessian = beta * phi.T @ phi + np.diag(lam)
    mean = np.linalg.solve(hessian, beta * phi.T @ t)
    energy = beta * np.sum((t - phi @ mean) ** 2) + lam @ mean**2
    volume = np.log(lam[1:]).sum() - np.linalg.slogdet(hessian)[1] + np.log(2 * np.pi)
    return mean, np.linalg.inv(hessian), (len(t) * np.log(beta / 2 / np.pi) - energy + volume) / 2


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-9), (np.float32, 1e-4)])
@pytest.mark.parametrize(("x", "t"), [(X, T), (X_WIDE, T_WIDE)], ids=["tall", "wide"])
def test_known_noise_equals_the_oracles(x, t, dtype, rtol):
    belief = jp.posterior(jp.replace(KNOWN, {"intercept": False}), x.astype(dtype), t.astype(dtype))
    mean, covariance = oracles.posterior(x, t, ALPHA, BETA)
    assert belief.covariance.dtype == dtype
    assert_close(belief.coef, mean, rtol)
    assert_close(belief.covariance, covariance, rtol)
    assert_close(belief.log_evidence, oracles.log_evidence(x, t, ALPHA, BETA), rtol)
    assert_close(belief.effective_dof, BETA * np.trace(covariance @ x.T @ x), rtol)
    new = x[::-1] + 0.3
    predictive = belief.predictive(new)
    assert_close(predictive.mean, new @ mean, rtol)
    assert_close(predictive.std**2, 1 / BETA + np.diag(new @ covariance @ new.T), rtol)
    assert_close(predictive.noise_variance, np.full(len(x), 1 / BETA), rtol)
    point = mean + 0.1
    assert_close(
        belief.log_prob(point), stats.multivariate_normal(mean, covariance).logpdf(point), rtol
    )


def test_a_free_intercept_is_integrated_out():
    belief = jp.posterior(KNOWN, X, T)
    mean, covariance, evidence = textbook(X, T, ALPHA, BETA)
    assert_close(np.append(belief.intercept, belief.coef), mean)
    assert_close(belief.covariance, covariance)
    levels = mean[0] + np.linspace(-3, 3, 201)
    assert_close(
        np.trapezoid(
            jax.vmap(lambda b: jnp.exp(oracles.log_evidence(X, T - b, ALPHA, BETA) - evidence))(
                levels
            ),
            levels,
        ),
        1.0,
    )
    assert_close(belief.log_evidence, evidence)
    assert_close(belief.predictive(X.mean(0)[None]).std ** 2, [(1 + 1 / N) / BETA])


def test_bayes_theorem_holds_at_any_point_of_a_polynomial():
    model = jp.Linear(Polynomial(3), Gaussian(BETA), Ridge(1e-3))
    x, coef = 3 * X_CURVE + 1, np.array([0.5, -0.4, 0.05])
    belief = jp.posterior(model, x, T_CURVE)
    joint = jp.log_posterior(model, coef, 0.2, x, T_CURVE)
    assert_close(belief.log_prob(coef, 0.2) + belief.log_evidence, joint)
    assert_close(belief.covariance, textbook(x[:, None] ** [1, 2, 3], T_CURVE, 1e-3, BETA)[1], 1e-8)


def test_unknown_noise_is_integrated_out():
    belief, point = jp.posterior(UNKNOWN, X, T), np.linspace(0, 1, M + 1)
    logs = np.linspace(-6, 6, 601)
    each = [textbook(X, T, ALPHA * beta, beta)[2] for beta in np.exp(logs)]
    assert_close(belief.log_evidence, special.logsumexp(each) + np.log(logs[1] - logs[0]))
    assert belief.dof == N - 1
    assert_close(belief.noise_precision, special.softmax(each) @ np.exp(logs))
    mean = np.append(belief.intercept, belief.coef)
    student = stats.multivariate_t(mean, belief.covariance, N - 1)
    assert_close(belief.log_prob(point[1:], point[0]), student.logpdf(point))


def test_without_a_penalty_it_equals_statsmodels():
    belief, peer = jp.posterior(jp.Linear(), X, T), sm.OLS(T, with_constant(X)).fit()
    table = belief.summary(0.9)
    assert_close(belief.covariance, peer.cov_params())
    assert_close(table.statistic, peer.tvalues)
    np.testing.assert_allclose(table.p_value, peer.pvalues, rtol=1e-9)
    assert_close(np.c_[table.lower, table.upper], peer.conf_int(0.1))
    expected = peer.get_prediction(with_constant(X_NEW))
    predictive = belief.predictive(X_NEW)
    assert_close(np.stack(predictive.interval(0.95), 1), expected.conf_int(obs=True))
    student = stats.t(N - M - 1, expected.predicted_mean, expected.se_obs)
    assert_close(predictive.std, student.std())
    assert_close(predictive.log_prob(T), student.logpdf(T))
    assert_close(belief.effective_dof, M + 1.0)
    with pytest.raises(ValueError, match="proper prior"):
        _ = belief.log_evidence


def test_the_summary_has_names_and_original_units():
    frame = pd.DataFrame(X * [1, 10, 100, 1e3, 1e4] + 50, columns=list("abcde"))
    plain = jp.posterior(jp.Linear(), frame, T).summary()
    belief = jp.posterior(jp.Linear(Standardize()), frame, T)
    original = belief.summary(original_units=True)
    pd.testing.assert_frame_equal(pd.DataFrame(original.columns), pd.DataFrame(plain.columns))
    assert_close(belief.summary()["c"]["estimate"], plain["c"]["estimate"] * frame.c.std(ddof=0))
    assert [line.split()[0] for line in str(plain).splitlines()] == [
        "estimate",
        "intercept",
        *"abcde",
    ]


def test_weights_equal_repeated_rows():
    x = np.where(WEIGHTS[:, None] == 0, 1e200, X)
    weighted = jp.posterior(UNKNOWN, x, T, weights=WEIGHTS)
    repeated = jp.posterior(UNKNOWN, X[REPEATED], T[REPEATED])
    for name in ("coef", "covariance", "log_evidence", "noise_precision", "effective_dof", "dof"):
        assert_close(getattr(weighted, name), getattr(repeated, name))


@pytest.mark.parametrize("model", [KNOWN, UNKNOWN, jp.Linear()], ids=["known", "unknown", "flat"])
@pytest.mark.parametrize("t", [T, TARGETS], ids=["one", "many"])
def test_batches_in_turn_equal_all_at_once(model, t):
    whole, belief = jp.posterior(model, X, t), None
    for rows in np.arange(N).reshape(-1, 4):  # The first leaves a flat prior undetermined.
        belief = jp.posterior(model, X[rows], t[rows], prior=belief)
    names = ["coef", "intercept", "covariance", "noise_precision", "effective_dof"]
    for name in names + ["log_evidence"] * bool(model.penalty):
        assert_close(getattr(belief, name), getattr(whole, name))


def test_no_rows_give_the_prior():
    model = jp.replace(KNOWN, {"intercept": "penalized"})
    prior = jp.posterior(model, X[:0], T[:0])
    assert_close(prior.covariance, np.eye(M + 1) / ALPHA)
    assert not prior.coef.any()
    assert abs(prior.log_evidence) < 1e-12
    after = jp.posterior(model, X, T, prior=prior)
    assert_close(after.log_evidence, jp.posterior(model, X, T).log_evidence)
    assert_close(jp.posterior(model, [], [], prior=after).covariance, after.covariance)
    flat = jp.posterior(KNOWN, X[:0], T[:0])
    assert np.array_equal(np.diag(flat.covariance).round(9), [np.inf] + [round(1 / ALPHA, 9)] * M)
    assert_close(jp.posterior(KNOWN, X, T, prior=flat).log_evidence, textbook(X, T, ALPHA, BETA)[2])


def test_undetermined_directions_have_infinite_variance():
    x = np.c_[X[:, :4], X[:, 0]]
    belief, peer = jp.posterior(jp.Linear(), x, T), sm.OLS(T, with_constant(X[:, :4])).fit()
    table = belief.summary()
    assert_close(table.std_error[np.array([0, 2, 3, 4])], peer.bse[[0, 2, 3, 4]])
    assert table["x0"]["std_error"] == table["x4"]["upper"] == np.inf
    assert table["x0"]["p_value"] == pytest.approx(1)
    assert_close(belief.predictive(x).scale, peer.get_prediction().se_obs)
    assert np.isinf(belief.predictive(X).std).all()


def test_each_target_has_its_own_lam_and_noise():
    lam, beta = np.array([[0.1, 1, 30]]), np.array([1, 2, 0.5])
    belief = jp.posterior(jp.Linear(None, Gaussian(beta), Ridge(lam)), X, TARGETS)
    singles = [textbook(X, TARGETS[:, k], lam[0, k], beta[k]) for k in range(K)]
    assert_close(belief.covariance, np.stack([single[1] for single in singles]))
    assert_close(belief.log_evidence, sum(single[2] for single in singles))
    assert_close(belief.summary().std_error.T ** 2, np.diagonal(belief.covariance, 0, 1, 2))
    assert belief.predictive(X).std.shape == belief.sample(jax.random.key(0), 2)[0].predict(X).shape


def test_a_very_wide_posterior_is_held_in_the_dual():
    rng = np.random.default_rng(1)
    x, lam = rng.normal(size=(N, 1030)) + 1, rng.uniform(1, 9, 1030)
    belief = jp.posterior(jp.Linear(None, Gaussian(BETA), Ridge(lam)), x, T, weights=WEIGHTS)
    mean, covariance, evidence = textbook(x[REPEATED], T[REPEATED], lam, BETA)
    assert max(leaf.size for leaf in jax.tree.leaves(belief)) <= x.size + N
    assert_close(belief.covariance, covariance)
    assert_close(belief.log_evidence, evidence)
    assert_close(belief.effective_dof, 1031 - lam @ np.diag(covariance)[1:])
    phi = with_constant(x)
    assert_close(belief.predictive(x).std ** 2, 1 / BETA + np.diag(phi @ covariance @ phi.T))
    density = stats.multivariate_normal(mean, covariance).logpdf(np.zeros(1031))
    assert_close(belief.log_prob(np.zeros(1030)), density)


@pytest.mark.parametrize("model", [KNOWN, UNKNOWN], ids=["known", "unknown"])
def test_samples_have_the_posterior_s_moments(model):
    belief = jp.posterior(model, X, T)
    fits = belief.sample(jax.random.key(0), 40_000)
    stretch = 1 if belief.dof is None else belief.dof / (belief.dof - 2)
    assert_close(np.cov(np.c_[fits.intercept, fits.coef].T), belief.covariance * stretch, 0.03)
    draws = fits.predictive(X_NEW).sample(jax.random.key(1))
    assert_close(draws.mean(0), belief.predict(X_NEW), 0.01)
    assert_close(draws.std(0), belief.predictive(X_NEW).std, 0.02)


def test_95_percent_intervals_cover_95_percent():
    rng, count = np.random.default_rng(2), 4000
    truth = np.arange(M + 1.0)
    ts = with_constant(X[:9]) @ truth + 3 * rng.normal(size=(count, 9))
    new = with_constant(X_NEW) @ truth + 3 * rng.normal(size=(count, N))
    beliefs = jax.vmap(lambda t: jp.posterior(jp.Linear(), X[:9], t))(ts)
    table, (lower, upper) = beliefs.summary(), beliefs.predictive(X_NEW).interval()
    assert np.abs(np.mean((table.lower < truth) & (truth < table.upper), 0) - 0.95).max() < 0.012
    assert np.abs(np.mean((lower < new) & (new < upper), 0) - 0.95).max() < 0.012


def test_derivatives():
    def report(lam, x, t, weights):
        belief = jp.posterior(jp.Linear(penalty=Ridge(lam)), x, t, weights=weights)
        return belief.log_evidence + belief.predictive(X_NEW[:2]).interval()[1].sum()

    derivative_checker(report)({"lam": ALPHA, "x": X, "t": T, "weights": WEIGHTS + 1})


def test_a_bad_lane_is_nan():
    beliefs = jax.vmap(lambda lam: jp.posterior(jp.Linear(penalty=Ridge(lam)), X, T))(
        np.array([ALPHA, -1])
    )
    assert beliefs.status.tolist() == [0, jp.Status.INVALID_INPUT]
    assert np.isnan(beliefs.covariance[1]).all()
    assert_close(beliefs.log_evidence[0], jp.posterior(UNKNOWN, X, T).log_evidence)


@pytest.mark.parametrize("dof", [0.5, 1, 3, 39.9, 40, 1e7])
def test_student_s_t_equals_scipy(dof):
    z, p = np.array([0, 0.1, 1, 3, 30]), np.array([1e-10, 1e-3, 0.3, 0.5, 0.975])
    unit = jp.distributions.StudentT(np.zeros(5), np.ones(5), np.ones(5), jnp.array([dof], float))
    np.testing.assert_allclose(unit.tail(z), 2 * stats.t.sf(z, dof), rtol=1e-10)
    np.testing.assert_allclose(unit.quantile(p), stats.t.ppf(p, dof), rtol=1e-10, atol=1e-15)
    np.testing.assert_allclose(unit.log_prob(z), stats.t.logpdf(z, dof), rtol=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jp.posterior(jp.Linear(penalty=Lasso(1.0)), X, T), "Lasso is not"),
        (lambda: jp.posterior(jp.Linear(penalty=Lq(1.0, 3)), X, T), "Lq is not"),
        (lambda: jp.posterior(jp.Linear(Standardize()), X[:0], T[:0]), "No rows can place"),
        (lambda: jp.posterior(KNOWN, X, np.where(T > 4, np.nan, T)), "t holds nan"),
        (lambda: jp.posterior(KNOWN, X, T, prior=jp.posterior(UNKNOWN, X, T)), "differs"),
        (
            lambda: jp.posterior(
                jp.Linear(penalty=Ridge(9.0)), X, T, prior=jp.posterior(UNKNOWN, X, T)
            ),
            "differs",
        ),
        (lambda: jp.posterior(KNOWN, X[:, :2], T, prior=jp.posterior(KNOWN, X, T)), "5 input"),
        (lambda: jp.posterior(KNOWN, X, T).summary(original_units=True), "Standardize"),
        (lambda: jp.posterior(KNOWN, X, T).summary(95), "level"),
        (lambda: jp.posterior(jp.Linear(penalty=Ridge(0.0)), X, T).log_evidence, "proper prior"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_later_batch_s_targets_are_matched_by_name():
    t = pd.DataFrame(TARGETS, columns=list("uvw"))
    first = jp.posterior(KNOWN, X[:4], t[:4])
    both = jp.posterior(KNOWN, X[4:8], t[4:8][list("wuv")], prior=first)
    assert_close(both.intercept, [textbook(X[:8], t[c][:8], ALPHA, BETA)[0][0] for c in "uvw"])


def test_the_null_space_of_a_wide_design_keeps_its_prior_variance():
    x = X_WIDE[:5, :12]
    covariance = jp.posterior(jp.replace(KNOWN, {"intercept": False}), x, T_WIDE[:5]).covariance
    null = np.linalg.svd(x)[2][5:]
    assert_close(null @ covariance @ null.T, np.eye(7) / ALPHA)


def test_the_evidence_of_two_equal_rows():
    model = jp.Linear(None, Gaussian(1.0), Ridge(1.0), intercept=False)
    assert_close(jp.posterior(model, [1, 1], [1, 1]).log_evidence, -2.7205165, 1e-7)
