"""Decisions against brute force, Bayes' theorem, closed forms, SciPy and scikit-learn."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from common import WEIGHTS, X_NEW, K, N, T, X, assert_close, derivative_checker, difference
from jax.scipy.special import ndtri
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import confusion_matrix

import jaxprml as jp
from jaxprml.decision import (
    adjust_priors,
    combine,
    confusion,
    decide,
    expected_loss,
    point_prediction,
    reject_curve,
    split_squared_loss,
)
from jaxprml.distributions import ClassProbabilities, Normal, StudentT
from jaxprml.labels import Classes
from jaxprml.likelihoods.marginal import Marginal

rng = np.random.default_rng(0)
PROBA, OTHER = rng.dirichlet(np.ones(K), (2, N))
TRUE = np.array([rng.choice(K, p=p) for p in PROBA])
LOSS = np.array([[0, 1, 3, 0.7], [2, 0, 1, 0.6], [5, 2, 0, 0.8]])
PRIOR, NEW_PRIOR = np.array([0.2, 0.3, 0.5]), np.array([0.7, 0.2, 0.1])


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-14), (np.float32, 1e-6)])
@pytest.mark.parametrize("loss", [None, LOSS])
def test_the_choice_has_the_least_expected_loss(loss, dtype, rtol):
    risks = np.einsum("nk,kj->nj", PROBA, 1 - np.eye(K) if loss is None else loss)
    decision = decide(PROBA.astype(dtype), loss)
    assert_array_equal(decision.choice, risks.argmin(axis=1))
    assert not decision.rejected.any()
    assert decision.risk.dtype == dtype
    assert_close(decision.risk, risks.min(axis=1), rtol)
    assert_close(expected_loss(PROBA.astype(dtype), loss), risks, rtol)


@pytest.mark.parametrize("x64", [True, False])
def test_a_costly_miss_lowers_the_boundary_to_one_fifth(x64):
    p = np.array([0, 0.1999, 0.2, 0.2001, 1])
    with jax.enable_x64(x64):
        assert decide(np.stack([1 - p, p], -1), [[0, 1], [4, 0]]).choice.tolist() == [0, 0, 0, 1, 1]
        assert decide([[0.3, 0.7], [0.2, 0.8]], threshold=0.7).rejected.tolist() == [True, False]
        assert_close(decide([1, 1e-20]).risk, 1e-20, 1e-6)


def test_rejection_by_threshold_and_by_cost():
    plain, doubtful = decide(PROBA), PROBA.max(axis=1) <= 0.6
    by_threshold, by_cost = decide(PROBA, threshold=0.6), decide(PROBA, reject_cost=0.4)
    for decision in (by_threshold, by_cost):
        assert_array_equal(decision.rejected, doubtful)
        assert_array_equal(decision.choice, plain.choice)
    assert_close(by_threshold.risk, plain.risk)
    assert_close(by_cost.risk, np.minimum(plain.risk, 0.4))
    assert decide(PROBA, threshold=1).rejected.all()
    # Rejecting is one more action, with the same loss whatever the class.
    widened = decide(PROBA, np.column_stack([LOSS, np.full(K, 0.65)]))
    decision = decide(PROBA, LOSS, reject_cost=0.65)
    assert_array_equal(decision.rejected, widened.choice == 4)
    assert_close(decision.risk, widened.risk)


def test_probabilities_in_any_form():
    expected = decide(PROBA, LOSS)
    for proba in (PROBA.tolist(), pd.DataFrame(PROBA), pl.DataFrame(PROBA), jnp.asarray(PROBA)):
        assert_array_equal(decide(proba, LOSS.tolist()).risk, expected.risk)
    assert_close(decide(PROBA.reshape(2, -1, K), LOSS).risk, expected.risk.reshape(2, -1))
    assert decide([0.33, 0.33, 0.33]).choice == 0
    assert decide([[0, 1], [1, 0]]).choice.tolist() == [1, 0]


def test_the_bayes_error_of_the_esl_mixture(data_dir):
    grid = pd.read_csv(data_dir / "esl" / "mixture_grid.csv.gz")
    proba = np.column_stack([1 - grid["prob"], grid["prob"]])
    assert decide(proba).risk @ grid["marginal"].to_numpy() == pytest.approx(0.21, abs=5e-4)


def test_confusion_agrees_with_scikit_learn():
    choice = PROBA.argmax(axis=1)
    expected = confusion_matrix(TRUE, choice)
    assert_array_equal(confusion(TRUE, choice), expected)
    assert_array_equal(jax.jit(lambda t, p: confusion(t, decide(p)))(TRUE, PROBA), expected)
    names = np.array(["z", "a", "m"])
    assert_array_equal(confusion(pd.Series(names[TRUE]), choice, classes=names), expected)
    traced = jax.jit(lambda t: confusion(t, 5 - 2 * choice, classes=[5, 3, 1]))
    assert_array_equal(traced(5 - 2 * TRUE), expected)
    assert np.isnan(traced(TRUE)).all()
    weighted = confusion_matrix(TRUE, choice, sample_weight=WEIGHTS)
    assert_array_equal(confusion(TRUE, choice, weights=WEIGHTS), weighted)
    assert_array_equal(confusion(pd.DataFrame({"t": TRUE}), choice), expected)
    assert confusion([0], [0], classes=3).shape == (3, 3)


def test_confusion_is_laid_out_like_the_loss():
    decision = decide(PROBA, LOSS, threshold=0.5)
    losses = LOSS[TRUE, decision.choice][~np.asarray(decision.rejected)]
    assert 0 < len(losses) < N
    assert_close((confusion(TRUE, decision) * LOSS).sum(), losses.sum())


@pytest.mark.parametrize("t", [None, TRUE])
@pytest.mark.parametrize("loss", [None, LOSS])
def test_each_point_of_the_reject_curve_is_a_decision(loss, t):
    proba = PROBA[np.arange(N) % 17]  # Some rows tie.
    curve = reject_curve(proba, t, loss, weights=WEIGHTS)
    assert (curve.rejected[0], curve.rejected[-1]) == (0, 1)
    plain = decide(proba, loss)
    errors = plain.risk if t is None else (1 - np.eye(K) if loss is None else loss)[t, plain.choice]
    for cut, rejected, error in zip(*jax.device_get(jax.tree.leaves(curve)), strict=True):
        option = {"threshold": cut} if loss is None else {"reject_cost": min(cut, 100)}
        kept = WEIGHTS * ~np.asarray(decide(proba, loss, **option).rejected)
        assert rejected == pytest.approx(1 - kept.sum() / WEIGHTS.sum())
        assert error == pytest.approx(np.average(errors, weights=kept) if kept.any() else 0)


def bayes(likelihood, prior):
    return likelihood * prior / np.sum(likelihood * prior, axis=-1, keepdims=True)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-14), (np.float32, 1e-6)])
def test_new_priors_and_combined_models_follow_bayes_theorem(dtype, rtol):
    first, second = (bayes(likelihood, PRIOR).astype(dtype) for likelihood in (PROBA, OTHER))
    adjusted = adjust_priors(first, old=1000 * PRIOR, new=NEW_PRIOR)
    combined = combine([first, second, first], PRIOR)
    assert adjusted.dtype == combined.dtype == dtype
    assert_close(adjusted, bayes(PROBA, NEW_PRIOR), rtol)
    assert_close(combined, bayes(PROBA**2 * OTHER, PRIOR), rtol)
    assert_array_equal(combine(np.stack([first, second, first]), PRIOR), combined)


def test_zeros_and_long_products():
    assert_close(adjust_priors([0.5, 0.5, 0], [1, 1, 0], [3, 1, 0]), np.array([0.75, 0.25, 0]))
    votes = np.float32([[1e-6, 1 - 1e-6]] * 10 + [[1 - 1e-6, 1e-6]] * 10)
    assert_close(combine(votes, [1, 1]), np.array([0.5, 0.5]), 1e-4)
    # At p = 0, the adjusted probability 3p / (3p + 1 - p) has slope 3.
    slope = jax.grad(lambda p: adjust_priors(jnp.stack([p, 1 - p]), [1, 1], [3, 1])[0])(0.0)
    assert_close(slope, 3.0)


def test_derivatives_match_differences():
    def total(logits, loss, old, new, cost):
        proba = jax.nn.softmax(logits)
        proba = combine([adjust_priors(proba, old, new), OTHER], new)
        risk = decide(proba, loss, reject_cost=cost).risk.sum() + decide(proba).risk.sum()
        return risk + reject_curve(proba).error.sum()

    point = {"logits": np.log(PROBA), "loss": LOSS, "old": PRIOR, "new": NEW_PRIOR, "cost": 0.65}
    derivative_checker(total)(point, step=1e-5)


def test_a_bad_traced_row_is_marked_and_spares_the_others():
    proba = np.vstack([[[1.5, -0.5, 0], [0.2, 0.2, 0.2], [np.nan, 0.5, 0.5]], PROBA[3:]])
    bad = np.arange(N) < 3

    @jax.jit
    def run(proba):
        slope = jax.grad(lambda p: decide(p, LOSS, reject_cost=0.65).risk.sum())(proba)
        moved = adjust_priors(proba, PRIOR, NEW_PRIOR), combine([proba, OTHER], PRIOR)
        whole = confusion(TRUE, decide(proba)), reject_curve(proba, TRUE).error
        return decide(proba, LOSS), (slope, expected_loss(proba), *moved), whole

    (decision, rows, whole), (clean, clean_rows, _) = run(proba), run(PROBA)
    assert_array_equal(decision.choice, np.where(bad, -1, clean.choice))
    assert_array_equal(decision.rejected, bad)
    assert_array_equal(decision.risk, np.where(bad, np.nan, clean.risk))
    for found, expected in zip(rows, clean_rows, strict=True):
        assert_array_equal(found, np.where(bad[:, None], np.nan, expected))
    assert all(np.isnan(part).all() for part in whole)

    lanes = jax.vmap(lambda cut: decide(PROBA, threshold=cut))(np.array([0.6, 60]))
    assert_array_equal(lanes.rejected[0], decide(PROBA, threshold=0.6).rejected)
    assert np.isnan(lanes.risk).all(axis=1).tolist() == [False, True]


MEAN, SCALE = np.array([-1.0, 3, 1e5]), np.array([0.5, 2, 0.01])


def normal(mean, scale):
    return Normal(jnp.asarray(mean), jnp.asarray(scale), jnp.asarray(scale) ** 2)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-9), (np.float32, 2e-5)])
def test_the_risk_of_a_gaussian_is_its_absolute_moment(dtype, rtol):
    predictive = normal(MEAN.astype(dtype), SCALE.astype(dtype))
    for q in (0.1, 1, 2, 3.5, 10):
        best = point_prediction(predictive, q)
        moment = 2 ** (q / 2) * special.gamma((q + 1) / 2) / np.sqrt(np.pi)
        assert_array_equal(best.choice, predictive.mean)
        assert best.risk.dtype == dtype
        assert_allclose(best.risk, moment * SCALE**q, rtol)
    assert not point_prediction(normal(MEAN.astype(dtype), 0 * SCALE.astype(dtype)), 1).risk.any()


def test_the_risk_of_a_student_t_is_infinite_from_its_degrees_of_freedom_on():
    dof, qs = np.array([1.0, 3, 30]), np.array([0.5, 1, 2, 2.9, 3, 4])
    predictive = StudentT(jnp.asarray(MEAN), jnp.asarray(SCALE), SCALE**2, jnp.asarray(dof))
    found = jax.jit(jax.vmap(lambda q: point_prediction(predictive, q).risk))(np.append(qs, -1))
    q = qs[:, None]
    moment = dof ** (q / 2) * special.beta((q + 1) / 2, (dof - q) / 2) / special.beta(0.5, dof / 2)
    assert_allclose(found[:-1], np.where(q < dof, moment * SCALE**q, np.inf), 1e-7)
    assert np.isnan(found[-1]).all()
    assert np.isposinf(point_prediction(normal(MEAN, np.inf * SCALE), 1).risk).all()


def test_a_high_power_has_a_finite_risk():
    def expected(density, q):
        z = np.linspace(1e-9, 200, 200_001)
        return 2e-3 * np.exp(special.logsumexp(q * np.log(0.05 * z) + density.logpdf(z)))

    zero, scale, dof = jnp.zeros(2), jnp.full(2, 0.05), np.array([2e3, 1e12])
    for q in 200, 1000:
        gaussian, heavy = expected(stats.norm, q), expected(stats.t(dof[0]), q)
        assert_allclose(point_prediction(normal(zero, scale), q).risk, gaussian, 1e-9)
        found = point_prediction(StudentT(zero, scale, scale**2, jnp.asarray(dof)), q).risk
        assert_allclose(found, [heavy, gaussian], 1e-6)


def test_any_symmetric_risk_is_right_or_refused():
    def symmetric(quantile):
        return SimpleNamespace(mean=jnp.zeros(()), quantile=quantile, symmetric=True)

    laplace, power_law = (
        symmetric(lambda p: jnp.log(2 * p)),
        symmetric(lambda p: -((2 * p) ** -0.25)),
    )
    for q in 0.1, 3, 20:
        assert_allclose(point_prediction(laplace, q).risk, special.gamma(q + 1), 1e-9)
    for q in 60, 100:
        with pytest.raises(ValueError, match="Use a smaller q"):
            point_prediction(laplace, q)
    assert_allclose(point_prediction(power_law, 3.9).risk, 1 / (1 - 3.9 / 4), 1e-9)
    assert np.isposinf(point_prediction(power_law, 4).risk)


def log_normal(location, sigma):
    """A skewed distribution that offers only the least that is asked of one."""
    mean = jnp.exp(location + sigma**2 / 2)
    return SimpleNamespace(mean=mean, quantile=lambda p: jnp.exp(location + sigma * ndtri(p)))


def log_normal_optimum(sigma, q):
    def risk(y):
        def integrand(z):
            return abs(y - np.exp(sigma * z)) ** q * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)

        return integrate.quad(integrand, -12, 12, points=[np.log(y) / sigma])[0]

    best = optimize.minimize_scalar(risk, bounds=(0.1, 5), options={"xatol": 1e-9})
    return np.array([best.x, best.fun])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_skewed_optimum_matches_quadrature(dtype):
    qs = np.array([0.3, 1, 1.5, 2, 3], dtype)
    predictive = log_normal(dtype(0), dtype(0.5))
    best = jax.jit(jax.vmap(lambda q: point_prediction(predictive, q)))(qs)
    expected = np.array([log_normal_optimum(0.5, float(q)) for q in qs])
    assert best.choice.dtype == best.risk.dtype == dtype
    assert_allclose(np.column_stack([best.choice, best.risk]), expected, 1e-3)


def test_derivatives_of_a_skewed_optimum():
    def optimum(point):
        best = point_prediction(log_normal(0.0, point[0]), point[1])
        return jnp.stack([best.choice, best.risk])

    jacobian = jax.jit(jax.jacrev(optimum))
    for point in np.array([[0.5, 0.5], [0.5, 1], [0.5, 3]]):
        slopes = [difference(lambda p: log_normal_optimum(*p), point, d, 1e-2) for d in np.eye(2)]
        assert_close(jacobian(point), np.column_stack(slopes), 3e-3)


def test_derivatives_of_a_symmetric_risk():
    def risk(mean, scale, q):
        best = point_prediction(normal(mean, scale), q)
        return jnp.sum(best.risk * best.choice)

    derivative_checker(risk)({"mean": MEAN[:2], "scale": SCALE[:2], "q": 1.5})


def poisson(rate, *, discrete):
    def quantile(p):
        below = jax.scipy.stats.poisson.cdf(np.arange(12000.0)[:, None], rate[None]) < p
        return jnp.sum(below, axis=0).astype(float)

    def log_prob(t):
        return jax.scipy.stats.poisson.logpmf(t, rate)

    return SimpleNamespace(mean=rate, quantile=quantile, log_prob=log_prob, discrete=discrete)


@pytest.mark.parametrize("discrete", [True, False])
def test_counts_match_a_sum_over_their_support(discrete):
    rates, qs = np.array([0.05, 2.6, 40.3]), np.array([0.2, 1, 1.5, 2, 4])
    predictive = poisson(rates, discrete=discrete)
    best = jax.jit(jax.vmap(lambda q: point_prediction(predictive, q)))(qs)
    counts, tolerance = np.arange(150.0), 1e-6 if discrete else 0.02
    for (i, j), choice in np.ndenumerate(best.choice):
        q, masses = qs[i], stats.poisson.pmf(counts, rates[j])

        def risk(y, q=q, masses=masses):
            return masses @ np.abs(counts - y) ** q

        smooth = optimize.minimize_scalar(risk, bounds=(0, 60), options={"xatol": 1e-10}).x
        expected = smooth if q > 1 else min(counts, key=risk)
        assert choice == pytest.approx(expected, rel=tolerance, abs=tolerance)
        assert best.risk[i, j] == pytest.approx(risk(expected), rel=tolerance, abs=tolerance)


def test_counts_have_derivatives_and_may_be_widely_spread():
    def optimum(rate, q):
        best = point_prediction(poisson(rate, discrete=True), q)
        return best.choice, best.risk

    rates = np.array([0.05, 3, 1e4])
    moved = jax.jit(lambda q: jax.jvp(lambda rate: optimum(rate, q), (rates,), (np.ones(3),)))
    values, slopes = moved(2.0)  # The mean and the variance are both the rate.
    assert_allclose(values, [rates, rates], 2e-4)
    assert_allclose(slopes, 1, 2e-4)
    (median, _), (slope, _) = moved(1.0)
    assert_allclose(median, stats.poisson.median(rates), 1e-4)
    assert not slope[:2].any()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_poisson_predictive_with_an_uncertain_rate(dtype):
    output, variance = np.array([-2, 1, 3]), np.array([0.01, 0.1, 0.3])
    predictive = Marginal(jp.likelihoods.Poisson(), output.astype(dtype), variance.astype(dtype))
    z, weights = np.polynomial.hermite_e.hermegauss(150)
    counts, rates = np.arange(2000)[:, None], np.exp(output + np.sqrt(variance) * z[:, None])
    masses = weights @ stats.poisson.pmf(counts[..., None], rates) / weights.sum()
    median = np.argmax(masses.cumsum(axis=0) >= 0.5, axis=0)
    best = point_prediction(predictive, 1)
    assert_array_equal(best.choice, median)
    assert_allclose(best.risk, np.sum(masses * np.abs(counts - median), axis=0), 1e-5)


def test_infinite_outer_quantiles_do_no_harm():
    whole = log_normal(np.float32(0), np.float32(0.5))
    cut = SimpleNamespace(
        mean=whole.mean, quantile=lambda p: jnp.where(p > 1 - 1e-6, jnp.inf, whole.quantile(p))
    )
    assert_close(point_prediction(cut, 1).risk, log_normal_optimum(0.5, 1)[1], 1e-3)


def test_a_tail_out_of_reach_is_refused():
    pareto = SimpleNamespace(mean=jnp.asarray(2.0), quantile=lambda p: (1 - p) ** -0.5)
    assert point_prediction(pareto, 1).choice == pytest.approx(np.sqrt(2), rel=1e-3)
    with pytest.raises(ValueError, match="too heavy for q=3"):
        point_prediction(pareto, 3)


def test_squared_loss_splits_into_model_and_noise():
    model = jp.Linear(likelihood=jp.likelihoods.Gaussian(4.0))
    predictive = jp.posterior(model, X, T).predictive(X_NEW)
    design, new = (np.column_stack([x, np.ones(N)]) for x in (X, X_NEW))
    variance = np.sum(new * np.linalg.solve(4 * design.T @ design, new.T).T, axis=1)
    parts = split_squared_loss(predictive)
    assert_close(parts.model, variance)
    assert_close(parts.noise, np.full(N, 0.25))
    assert_close(parts.total, point_prediction(predictive).risk)
    assert_allclose(split_squared_loss(jp.fit(model, X, T).predictive(X_NEW)).model, 0, atol=1e-15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: decide([[0.5, 0.5], [1.5, -0.5]]), r"proba\[1, 1\] is -0.5.*softmax"),
        (lambda: decide([np.nan, 1]), r"proba\[0\] is nan"),
        (lambda: decide([0.9, 0.8, 0.1]), r"sums to 1.8.*np.stack"),
        (lambda: decide(PROBA.T), r"proba\[0\] sums to"),
        (lambda: decide(0.5), r"proba must have shape \(..., K\)"),
        (lambda: decide(PROBA, LOSS.T), r"loss\[true, decided\] must have shape \(3, A\)"),
        (lambda: expected_loss(PROBA, LOSS[:, 0]), r"loss.*has shape \(3,\)"),
        (lambda: decide(PROBA, LOSS + np.inf), "loss must be finite"),
        (lambda: decide(np.float32(PROBA), LOSS * 1e50), "loss reaches.*jax_enable_x64"),
        (lambda: decide(PROBA, threshold=90), "threshold must be between 0 and 1"),
        (lambda: decide(PROBA, reject_cost=[1, 2]), "reject_cost must be one number"),
        (lambda: confusion([-1, 1], [0, 1]), r"t\[0\] is -1.*classes"),
        (lambda: confusion(["a", "b"], [0, 1]), "t holds text.*classes"),
        (lambda: confusion(["a", "c"], [0, 1], classes=["a", "b"]), "label 'c'"),
        (lambda: confusion(["a", None], [0, 1], classes=["a", "b"]), "no label in row 1"),
        (lambda: confusion([0, 1], [0, 2], classes=2), r"decided\[1\] is 2.*num_actions"),
        (lambda: confusion(TRUE, PROBA), "decided must be indices"),
        (lambda: confusion([0, 1], [0]), "shapes"),
        (lambda: jax.jit(confusion)(TRUE, TRUE), "Pass classes"),
        (lambda: reject_curve(PROBA, TRUE + 1), "t must hold indices below 3"),
        (lambda: reject_curve(PROBA, TRUE, classes=[0, 1]), "classes names 2"),
        (lambda: reject_curve(PROBA, weights=0 * WEIGHTS), "All weights are 0"),
        (lambda: reject_curve(PROBA, weights=-WEIGHTS), r"weights\[1\] is -1"),
        (lambda: adjust_priors(PROBA, [1, 1], PRIOR), r"old must have shape \(3,\)"),
        (lambda: adjust_priors(PROBA, [1, 0, 1], PRIOR), "old gives class 1 a prior of 0"),
        (lambda: adjust_priors([[1, 0]], [1, 1], [0, 1]), "every class probability 0 in row 0"),
        (lambda: combine([[1, 0], [0, 1]], [1, 1]), "every class probability 0"),
        (lambda: combine([PROBA, -OTHER], PRIOR), r"probas\[1\] must be"),
        (lambda: combine([PROBA, OTHER[1:]], PRIOR), "one shape"),
        (lambda: combine([PROBA], [0, 0, 0]), "prior is all 0"),
        (lambda: point_prediction(normal(MEAN, SCALE), 0), "q must be finite and positive"),
        (lambda: point_prediction(MEAN), r"fit.predictive\(x\)"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(
    "labels", [[2, 0, 1], [1, 2, 3], [0.5, -1.0, 2.0], ["z", "a", "m"]], ids=str
)
def test_confusion_reads_predicted_labels(labels):
    classes, choice = np.array(labels), PROBA.argmax(axis=1)
    t, predicted = classes[TRUE], classes[choice]
    expected = confusion_matrix(TRUE, choice)
    for decided in (predicted, predicted.tolist(), pd.Series(predicted, dtype="category")):
        assert_array_equal(confusion(t, decided, classes=labels), expected)
    assert_array_equal(confusion(t, choice, classes=labels, num_actions=K), expected)
    assert_array_equal(confusion(t, decide(PROBA), classes=labels), expected)


def test_confusion_tells_how_to_pass_labels_and_indices():
    with pytest.raises(ValueError, match=r"decided holds the label 0.*pass num_actions"):
        confusion([1, 2], [0, 1], classes=[1, 2])
    with pytest.raises(ValueError, match="decided has no label in row 1"):
        confusion(["a", "b"], ["a", None], classes=["a", "b"])
    with pytest.raises(TypeError, match=r"decided holds text.*leave out num_actions"):
        confusion(["a", "b"], ["a", "a"], classes=["a", "b"], num_actions=2)


def test_labelled_priors_and_probabilities_are_not_read_by_position():
    even, counts = [0.5, 0.5], pd.Series(list("bbba")).value_counts()
    for prior in (counts, counts.to_dict()):
        with pytest.raises(TypeError, match=r"pass \[old\[label\] for label in classes"):
            adjust_priors(even, prior, even)
        with pytest.raises(TypeError, match="new must be a list"):
            adjust_priors(even, even, prior)
        with pytest.raises(TypeError, match="prior must be a list"):
            combine([even, even], prior)
        with pytest.raises(TypeError, match="priors must be a list"):
            jp.GaussianClassifier(priors=prior)
    frame = pd.DataFrame(PROBA, columns=list("abc"))
    assert_close(combine([frame, frame], PRIOR), combine([PROBA, PROBA], PRIOR))
    with pytest.raises(ValueError, match=r"probas\[0\] and probas\[2\].*'a' and 'c'"):
        combine([frame, PROBA, frame[list("cba")]], PRIOR)


def test_a_loss_frame_may_not_contradict_the_order_of_the_classes():
    proba, classes = [[0.7, 0.3]], ["well", "ill"]
    loss = pd.DataFrame([[0, 1], [4, 0]], classes, classes)
    labelled, in_order = pd.DataFrame(proba, columns=classes), loss.iloc[::-1, ::-1]
    assert_close(expected_loss(labelled, loss), np.array([[1.2, 0.7]]))
    assert_close(expected_loss(proba, in_order), np.array([[0.3, 2.8]]))
    assert_close(reject_curve(proba, ["well"], loss, classes=classes).error[0], 1.0)
    for call, axis in [
        (lambda: decide(proba, loss), "rows"),
        (lambda: decide(labelled, in_order), "rows"),
        (lambda: decide(labelled, loss.iloc[:, ::-1]), "columns"),
        (lambda: decide(labelled, pl.DataFrame(in_order.to_dict("list"))), "columns"),
        (lambda: reject_curve(proba, ["well"], in_order, classes=classes), "rows"),
    ]:
        with pytest.raises(ValueError, match=f"loss has the {axis} .*in the order"):
            call()


def test_a_classifier_has_no_squared_loss_to_split():
    predictive = ClassProbabilities(np.log(PROBA), Classes.of(range(K)), binary=False)
    with pytest.raises(TypeError, match=r"from a classifier.*decide"):
        split_squared_loss(predictive)


@pytest.mark.parametrize("labels", [["z", "a", "m"], [3, 1, 2], [0.1, 0.7, 0.3]], ids=str)
def test_misclassified_is_the_error_rate_for_any_labels(labels):
    t, model = np.array(labels)[TRUE], jp.GaussianClassifier()
    wrong = LinearDiscriminantAnalysis().fit(X, TRUE).predict(X_NEW) != TRUE
    held_out = jp.criteria.HoldOut(X_NEW, t, loss=jp.criteria.misclassified)
    assert_close(jp.score(model, X, t, held_out), wrong.mean())
    assert_array_equal(jp.criteria.misclassified(jp.fit(model, X, t), X_NEW, t), wrong)


def test_misclassified_needs_a_classifier():
    with pytest.raises(TypeError, match="needs the fit of a classifier"):
        jp.criteria.misclassified(jp.fit(jp.Linear(), X, T), X, T)
