"""`GaussianClassifier`, against SciPy, scikit-learn, published tables and finite differences."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from common import assert_close, derivative_checker
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB

import jaxprml as jp
from jaxprml.models.fitting import read_call

N, D = 60, 3
_rng = np.random.default_rng(0)
T = _rng.permutation(np.repeat([0, 1, 2], [28, 19, 13]))
X = np.einsum("nd,nde->ne", _rng.normal(size=(N, D)), (np.eye(D) + _rng.random((3, D, D)))[T])
X += 1.5 * _rng.normal(size=(3, D))[T]
X_NEW = 2 * _rng.normal(size=(N, D))
ONES, WEIGHTS = np.ones(N), np.tile([0.0, 1, 2, 5], N // 4)
KINDS = ["shared", "full", "diagonal"]
each_kind = pytest.mark.parametrize("kind", KINDS)


def fitted(kind, x=X, t=T, weights=ONES, strict=True, **fields):
    """A fit that always has weights, so that most tests share its compiled program."""
    return jp.fit(jp.GaussianClassifier(kind, **fields), x, t, weights=weights, strict=strict)


def reference(kind, x, t, shrinkage=0.0, priors=None):
    """The covariances, and ln p(x, class) as a function of x."""
    groups = [x[t == k] for k in np.unique(t)]
    shares = np.array([len(rows) for rows in groups]) / len(x)
    own = np.array([np.atleast_2d(np.cov(rows.T, bias=True)) for rows in groups])
    pooled, identity = np.tensordot(shares, own, 1), np.eye(x.shape[1])
    spread = {"shared": 0 * own + pooled, "full": own, "diagonal": own * identity}[kind]
    matrices = (1 - shrinkage) * spread + shrinkage * pooled * identity
    densities = [multivariate_normal(g.mean(0), c) for g, c in zip(groups, matrices, strict=True)]
    log_priors = np.log(shares if priors is None else priors)
    return matrices, lambda new: np.column_stack([d.logpdf(new) for d in densities]) + log_priors


def as_matrices(fit):
    kind, covariances = fit.placed_model.covariance, np.asarray(fit.covariances)
    if kind == "diagonal":
        return covariances[:, None] * np.eye(covariances.shape[1])
    return covariances if kind == "full" else np.array([covariances] * len(fit.classes))


def read(data_dir, name, target):
    frame = pd.read_csv(data_dir / f"{name}.csv")
    return frame.drop(columns=target), frame[target]


@each_kind
@pytest.mark.parametrize("shrinkage", [0, 0.3, 1])
def test_it_is_bayes_rule_on_scipys_gaussians(kind, shrinkage):
    fit = fitted(kind, shrinkage=shrinkage)
    matrices, log_joint = reference(kind, X, T, shrinkage)
    assert_close(as_matrices(fit), matrices)
    assert_close(fit.predict_proba(X_NEW), softmax(log_joint(X_NEW), axis=1))
    assert_close(fit.log_density(X_NEW), logsumexp(log_joint(X_NEW), axis=1))
    assert_close(fit.objective, -log_joint(X)[np.arange(N), T].sum())
    assert np.array_equal(fit.predict(X_NEW), np.argmax(fit.predict_proba(X_NEW), axis=1))
    assert repr(fit) == f"GaussianClassifierFit(CONVERGED, {kind!r}, 3 classes, 3 features)"


@pytest.mark.parametrize(
    ("kind", "peer"),
    [
        ("shared", LinearDiscriminantAnalysis(solver="lsqr")),
        ("full", QuadraticDiscriminantAnalysis(solver="eigen")),
        ("diagonal", GaussianNB(var_smoothing=0)),
    ],
)
def test_it_agrees_with_scikit_learn(kind, peer):
    assert_close(fitted(kind).predict_proba(X_NEW), peer.fit(X, T).predict_proba(X_NEW))


def test_many_blocks_of_very_unequal_classes():
    rng = np.random.default_rng(1)
    t = rng.permutation(np.repeat([0, 1, 2, 3], [4000, 1024, 1, 7]))
    x = rng.normal(size=(len(t), 130)) + t[:, None]
    fit = jp.fit(jp.GaussianClassifier("diagonal", 0.1), x, t)
    assert_close(as_matrices(fit), reference("diagonal", x, t, 0.1)[0])
    assert_close(fit.means, [x[t == k].mean(axis=0) for k in range(4)])


@each_kind
def test_an_outlier_of_the_most_weight_and_a_trend_cost_the_moments_no_digits(kind):
    x, weights = X + np.outer(np.arange(N), [0, 1e3, 0]) + 1e6, ONES.copy()
    x[0, 0], weights[0] = 1e9, 2
    fit, repeated = fitted(kind, x, weights=weights), np.append(0, np.arange(N))
    groups = [x[repeated][T[repeated] == k] for k in range(3)]
    variances = np.array([rows.var(axis=0) for rows in groups])
    found = fit.covariances if kind == "diagonal" else np.diagonal(fit.covariances, 0, -2, -1)
    expected = np.asarray(fit.priors) @ variances if kind == "shared" else variances
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_a_row_of_weight_0_whose_feature_has_no_square():
    x, weights = 1 + X / 100, np.append(0, ONES[1:])
    x[0] = 100
    model = jp.GaussianClassifier("diagonal", basis=jp.bases.Custom(lambda _, x: x**80, ()))
    fit = jp.fit(model, x, T, weights=weights)
    assert_close(fit.covariances, [np.var(x[1:][T[1:] == k] ** 80, axis=0) for k in range(3)])


def test_esl_table_4_1(data_dir):
    published = json.loads((data_dir / "published.json").read_text())["esl_table_4_1"]["published"]
    sets = [read(data_dir, f"esl/vowel_{part}", "y") for part in ("train", "test")]
    indicators = jp.fit(jp.Linear(), sets[0][0], pd.get_dummies(sets[0][1]))
    predictors = {
        "linear_regression": lambda x: 1 + np.asarray(indicators.predict(x)).argmax(axis=1),
        "lda": jp.fit(jp.GaussianClassifier(), *sets[0]).predict,
        "qda": jp.fit(jp.GaussianClassifier("full"), *sets[0]).predict,
    }
    for row, predict in predictors.items():
        assert [round(np.mean(predict(x) != t.to_numpy()), 2) for x, t in sets] == published[row]


def test_oil_flow(data_dir):
    (x, t), (x_test, t_test) = (read(data_dir, f"prml/oil_{p}", "class") for p in ("train", "test"))
    errors = {}
    for kind in KINDS:
        predicted = jp.fit(jp.GaussianClassifier(kind), x, t).predict(x_test.iloc[:, ::-1])
        log_joint = reference(kind, x.to_numpy(), t.to_numpy())[1]
        assert np.array_equal(predicted, log_joint(x_test.to_numpy()).argmax(axis=1))
        errors[kind] = np.mean(predicted != t_test)
    assert errors["full"] < errors["shared"] < errors["diagonal"] < 0.5


@each_kind
@pytest.mark.parametrize("shrinkage", [0, 0.3])
@pytest.mark.parametrize(
    ("scale", "offset"), [([1e-3] * 3, 0), ([1e7, 1, 1e-9], 0), ([86400, 1e3, 1e5], 1.7e9)]
)
def test_units_do_not_matter(kind, shrinkage, scale, offset):
    plain, moved = (fitted(kind, x, shrinkage=shrinkage) for x in (X, X * scale + offset))
    new = X_NEW * scale + offset
    assert_close(moved.predict_proba(new), plain.predict_proba(X_NEW), 1e-8)
    assert_close(moved.log_density(new) + np.log(scale).sum(), plain.log_density(X_NEW), 1e-8)


def test_a_noise_column_of_scale_1e7_does_not_drown_naive_bayes():
    rng = np.random.default_rng(2)
    t = rng.integers(2, size=2000)
    x = np.column_stack([rng.normal(size=2000) + 3 * t, 1e7 * rng.normal(size=2000)])
    accuracy = np.mean(jp.fit(jp.GaussianClassifier("diagonal"), x, t).predict(x) == t)
    without = GaussianNB().fit(x[:, :1], t).score(x[:, :1], t)
    assert without > 0.9
    assert accuracy == pytest.approx(without, abs=0.002)


@each_kind
def test_a_distant_class_costs_the_others_no_digits(kind):
    near, far = (fitted(kind, X + shift * (T == 0)[:, None]) for shift in (1e4, 1e8))
    assert_close(far.predict_proba(X[T > 0][np.arange(N) % 32])[:, 1:].sum(1), ONES)
    assert_close(far.decision_function(X_NEW)[:, 1:], near.decision_function(X_NEW)[:, 1:], 1e-7)


def test_shared_log_odds_stay_linear_far_from_the_data():
    scores = [np.diff(fitted("shared").decision_function(s * X_NEW)) for s in (0, 1, 1e12)]
    assert_close(scores[2] / 1e12, scores[1] - scores[0])


@each_kind
def test_weights_equal_repeated_rows(kind):
    rows = np.repeat(np.arange(N), WEIGHTS.astype(int))
    x = np.where(WEIGHTS[:, None] == 0, [1e200, np.nan, 0], X)
    fit = fitted(kind, x, weights=WEIGHTS, shrinkage=0.2)
    log_joint = reference(kind, X[rows], T[rows], 0.2)[1]
    assert_close(fit.predict_proba(X_NEW), softmax(log_joint(X_NEW), axis=1))
    assert_close(fit.objective, -WEIGHTS @ log_joint(X)[np.arange(N), T])


@each_kind
def test_a_class_without_weight_keeps_its_column(kind):
    fit, kept = fitted(kind, X + 1e3, weights=1.0 * (T != 1)), T != 1
    log_joint = reference(kind, X[kept], T[kept])[1](X_NEW)
    assert_close(fit.predict_proba(X_NEW + 1e3), np.insert(softmax(log_joint, 1), 1, 0, axis=1))
    assert_close(fit.log_density(X_NEW + 1e3), logsumexp(log_joint, axis=1))
    assert not np.any(fit.predict_proba(X_NEW + 1e3)[:, 1])
    assert set(fit.predict(X_NEW + 1e3)) == {0, 2}


def test_priors_replace_the_shares_of_the_classes():
    fit = fitted("full", priors=[1, 1, 2])
    log_joint = reference("full", X, T, priors=[0.25, 0.25, 0.5])[1](X_NEW)
    assert_close(fit.predict_proba(X_NEW), softmax(log_joint, axis=1))
    assert_close(fit.log_density(X_NEW), logsumexp(log_joint, axis=1))
    assert_close(fitted("full", weights=1.0 * (T != 1), priors=[1, 1, 3]).priors, [0.25, 0, 0.75])
    # A class that is ruled out needs no covariance.
    ruled_out = fitted("full", X * (T != 2)[:, None], priors=[1, 1, 0])
    assert not np.any(ruled_out.predict_proba(X_NEW)[:, 2])
    with pytest.raises(ValueError, match="priors are 0 for every class that has rows"):
        fitted("full", weights=1.0 * (T != 1), priors=[0, 1, 0])


def test_a_basis_is_placed_on_the_weighted_rows():
    model = jp.GaussianClassifier(basis=[jp.bases.Standardize(), jp.bases.Polynomial(2)])
    fit = jp.fit(model, X[:, 0], T, weights=WEIGHTS)
    rows = np.repeat(np.arange(N), WEIGHTS.astype(int))

    def features(x):
        return ((x[:, :1] - X[rows, 0].mean()) / X[rows, 0].std()) ** [1, 2]

    log_joint = reference("shared", features(X[rows]), T[rows])[1](features(X_NEW))
    assert_close(fit.log_density(X_NEW[:, 0]), logsumexp(log_joint, axis=1))
    model, inputs = read_call(model, X[:, 0], T, WEIGHTS)
    jax.tree.map(assert_close, jax.jit(type(model).placed)(model, inputs.data), fit.placed_model)


@each_kind
def test_a_constant_feature_is_ignored(kind):
    x, new = X.copy(), X_NEW.copy()
    x[:, 1], new[::2, 1] = np.where(np.arange(N) % 2, 0.1 + 0.2, 0.3), 0.3
    fit, log_joint = fitted(kind, x), reference(kind, X[:, ::2], T)[1](X_NEW[:, ::2])
    assert fit.varies.tolist() == [True, False, True]
    assert_close(fit.predict_proba(new), softmax(log_joint, axis=1))
    assert_close(fit.log_density(new)[::2], logsumexp(log_joint, axis=1)[::2])
    assert np.all(fit.log_density(new)[1::2] == -np.inf)


_TWO_ROWS = 1.0 * ((T != 2) | (np.cumsum(T == 2) <= 2))
_FLAT_IN_ONE = np.where((T == 1)[:, None] & [False, True, False], 0.1, X)
_FLAT_IN_EACH = np.column_stack([X[:, :2], 0.1 * T])
_COLLINEAR = np.column_stack([X[:, :2], X[:, :2] @ [0.3, 0.7]])


@pytest.mark.parametrize(
    ("kind", "x", "weights", "message"),
    [
        ("full", X, _TWO_ROWS, "class 2 is singular: it needs at least 4 rows .* has 2"),
        ("full", _FLAT_IN_ONE, ONES, "class 1 is singular: the feature 'b' is constant within"),
        ("diagonal", _FLAT_IN_ONE, ONES, "class 1 is singular: the feature 'b' is constant"),
        ("full", _COLLINEAR, ONES, "class 0 is singular: .*combinations.* for 1, 2 too"),
        ("shared", _COLLINEAR, ONES, "shared covariance is singular: .*combinations"),
        ("shared", _FLAT_IN_EACH, ONES, "'c' is constant within each class"),
    ],
)
def test_a_singular_covariance_is_named_with_a_remedy_that_works(kind, x, weights, message):
    frame = pd.DataFrame(x, columns=list("abc"))
    with pytest.raises(jp.FitError, match=f"{message}.*Raise shrinkage"):
        fitted(kind, frame, weights=weights)
    assert fitted(kind, frame, weights=weights, strict=False).status == jp.Status.ILL_CONDITIONED
    assert_close(fitted(kind, frame, weights=weights, shrinkage=0.1).predict_proba(x).sum(1), ONES)


def test_the_error_gives_the_label_and_not_its_index():
    with pytest.raises(jp.FitError, match="class 'rare' is singular"):
        fitted("full", t=np.array(["common", "usual", "rare"])[T], weights=_TWO_ROWS)


@each_kind
def test_samples_have_the_fitted_moments(kind):
    fit, n = fitted(kind, shrinkage=0.1), 200_000
    x, t = map(np.asarray, fit.sample(jax.random.key(0), n))
    assert_close(np.bincount(t) / n, fit.priors, 0.01)
    assert_close([x[t == k].mean(axis=0) for k in range(3)], fit.means, 0.02)
    assert_close([np.cov(x[t == k].T) for k in range(3)], as_matrices(fit), 0.03)


def test_a_failed_lane_leaves_the_others_alone():
    model, key = jp.GaussianClassifier("full"), jax.random.key(1)
    xs = np.stack([X, _COLLINEAR, np.where(X > 4, np.nan, X)])
    fits = jax.jit(jax.vmap(lambda x: jp.fit(model, x, T)))(xs)
    assert fits.status.tolist() == [0, jp.Status.ILL_CONDITIONED, jp.Status.INVALID_INPUT]
    proba = fits.predict_proba(X_NEW)
    assert_close(proba[0], fitted("full").predict_proba(X_NEW))
    assert np.isnan(proba[1:]).all()
    assert np.all(fits.predict_index(X_NEW)[1:] == -1)
    for method in (lambda: fits.predict(X_NEW), lambda: fits.sample(key, 5)):
        with pytest.raises(ValueError, match=r"fits\[fits.ok\]"):
            method()
    x, t = jax.jit(lambda fits: fits.sample(key, 5))(fits)
    assert_close(x[0], fitted("full").sample(key, 5)[0])
    assert np.isnan(x[1:]).all()
    assert np.all(t[1:] < 0)


FOLDS = np.arange(N) % 3


def log_loss(kind, shrinkage):
    """The cross-validated loss of the reference."""
    total = 0
    for held in np.arange(3)[:, None] == FOLDS:
        joint = reference(kind, X[~held], T[~held], shrinkage)[1](X[held])
        total += np.sum(logsumexp(joint, axis=1) - joint[np.arange(len(joint)), T[held]])
    return total / N


def test_tune_finds_the_best_shrinkage():
    criterion = jp.criteria.KFold(folds=FOLDS)
    result = jp.tune(jp.GaussianClassifier("full"), X, T, over=["shrinkage"], criterion=criterion)
    best = minimize_scalar(lambda s: log_loss("full", s), bounds=(0, 1))
    assert_close(result.best_params["shrinkage"], best.x, 1e-3)
    assert_close(result.best_score, best.fun, 1e-7)


def test_score_and_sweep_equal_refits():
    values = [0.0, 0.05, 0.6, 1.0]
    criterion, over = jp.criteria.KFold(folds=FOLDS), {"covariance": KINDS[:2], "shrinkage": values}
    result = jp.sweep(jp.GaussianClassifier(), X, T, over=over, criterion=criterion, weights=ONES)
    expected = np.array([[log_loss(kind, value) for value in values] for kind in KINDS[:2]])
    assert_close(result.scores, expected)
    assert_close(result.best_score, expected.min())
    best = result.best_params
    log_joint = reference(best["covariance"], X, T, best["shrinkage"])[1](X_NEW)
    assert_close(result.best_fit.predict_proba(X_NEW), softmax(log_joint, axis=1))
    score = jp.score(jp.GaussianClassifier("diagonal", 0.2), X, T, criterion)
    assert_close(score, log_loss("diagonal", 0.2))


def test_a_class_absent_from_a_fold_has_probability_0_there():
    folds = np.where(T == 1, 0, np.arange(N) % 3)

    def true_probability(fit, x, t):
        return fit.predict_proba(x)[:, 1] * (t == 1)

    model = jp.GaussianClassifier("diagonal")
    assert jp.score(model, X, T, jp.criteria.KFold(folds=folds, loss=true_probability)) == 0


@each_kind
def test_derivatives_match_finite_differences(kind):
    # A fourth class has no rows, and a fourth column is constant: neither may spoil a derivative.
    def loss(x, weights, shrinkage, priors, new):
        model = jp.GaussianClassifier(kind, shrinkage, priors, classes=range(4))
        x, new = (jnp.pad(rows, ((0, 0), (0, 1))) for rows in (x, new))
        fit = jp.fit(model, x, T, weights=weights)
        return fit.predict_proba(new)[:, 1].sum() + fit.log_density(new).mean() + fit.objective / N

    point = {"x": X, "weights": WEIGHTS + 0.5, "shrinkage": 0.2, "priors": [0.2, 0.3, 0.4, 0.1]}
    derivative_checker(loss)(point | {"new": X_NEW[:5]})


@each_kind
def test_float32(kind):
    x, new = ((rows + 1000).astype(np.float32) for rows in (X, X_NEW))
    log_joint = reference(kind, x.astype(float), T)[1](new.astype(float))
    with jax.enable_x64(False), jax.numpy_rank_promotion("raise"):
        fit = jp.fit(jp.GaussianClassifier(kind), x, T)
        proba = fit.predict_proba(new)
        if kind != "diagonal":
            with pytest.raises(jp.FitError, match=r"singular.*jax_enable_x64"):
                jp.fit(jp.GaussianClassifier(kind), _COLLINEAR, T)
        with pytest.raises(ValueError, match="jax_enable_x64"):
            jp.fit(jp.GaussianClassifier(kind), X + 1.7e9, T)
    assert proba.dtype == np.float32
    assert_close(proba, softmax(log_joint, axis=1), 2e-4)


def test_float32_data_stay_float32_with_x64_on():
    def run(x):
        fit = jp.fit(jp.GaussianClassifier("full", 0.1, [1, 2, 3]), x, T, weights=WEIGHTS)
        return fit, fit.log_density(x), fit.predict_proba(x), fit.sample(jax.random.key(0), 2)[0]

    leaves = jax.tree.leaves(jax.eval_shape(run, X.astype(np.float32)))
    assert {str(leaf.dtype) for leaf in leaves} == {"float32", "int32", "bool"}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jp.GaussianClassifier("tied"), ValueError, "'shared', 'full' or 'diagonal'"),
        (lambda: jp.GaussianClassifier(shrinkage=2), ValueError, "shrinkage must be between"),
        (lambda: jp.GaussianClassifier(shrinkage=[0, 1]), ValueError, "must be one number"),
        (lambda: jp.GaussianClassifier(priors=[-1, 2]), ValueError, "priors must be finite"),
        (lambda: jp.GaussianClassifier(priors=[0, 0]), ValueError, "priors are all 0"),
        (lambda: jp.GaussianClassifier(priors=pd.Series(T).value_counts()), TypeError, "order"),
        (lambda: jp.GaussianClassifier(basis=np.sin), TypeError, "basis must be"),
        (lambda: fitted("full", priors=[1, 1]), ValueError, r"priors must have shape \(3,\)"),
        (lambda: fitted("full", np.where(X > 4, np.inf, X)), ValueError, "holds inf in row"),
        (lambda: fitted("full", weights=-ONES), ValueError, "weights are frequencies"),
        (lambda: fitted("full", weights=0 * ONES), ValueError, "All weights are 0"),
        (lambda: fitted("full", np.ones((N, 30_000))), ValueError, "covariance='diagonal'"),
        (lambda: fitted("full").sample(jax.random.key(0), 2.5), ValueError, "n must be"),
        (lambda: jp.fit(jp.GaussianClassifier(), X, T, init=X), TypeError, "takes no init"),
    ],
)
def test_bad_input_is_refused_by_name(call, error, message):
    with pytest.raises(error, match=message):
        call()
