"""Published results on real data."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from common import assert_close
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import jaxprml as jp
from jaxprml.bases import Polynomial
from jaxprml.likelihoods import Bernoulli, Categorical
from jaxprml.penalties import Lasso, Ridge

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{number}" for number in range(1, 6)]


@pytest.fixture(scope="module")
def published(data_dir):
    entries = json.loads((data_dir / "published.json").read_text(encoding="utf-8"))
    return {name: entry["published"] for name, entry in entries.items()}


def read(path):
    return np.loadtxt(path, delimiter=",", skiprows=1)


@pytest.mark.parametrize("name", NIST)
def test_nist_to_8_digits(data_dir, name):
    certified = json.loads((data_dir / "nist/certified.json").read_text(encoding="utf-8"))[name]
    table = read(data_dir / "nist" / certified["file"])
    t, x = table[:, 0], table[:, 1:]
    model = jp.Linear(Polynomial(certified["degree"] or 1), intercept=certified["intercept"])
    fit = jp.fit(model, x, t)
    coef = np.append(fit.intercept, fit.coef) if certified["intercept"] else fit.coef
    assert_allclose(coef, certified["coefficients"], rtol=1e-8)
    squares = len(t) / fit.noise_precision
    assert_allclose(squares, certified["residual_ss"], rtol=1e-8, atol=1e-26 * (t @ t))


@pytest.mark.parametrize("degree", [0, 1, 3])
def test_prml_table_1_1(data_dir, published, degree):
    fit = jp.fit(jp.Linear(Polynomial(degree)), *read(data_dir / "prml/curvefitting.csv").T)
    printed = published["prml_table_1_1_M0_M1_M3"][f"M{degree}"]
    assert_allclose(np.append(fit.intercept, fit.coef), printed, rtol=0, atol=0.005)


def test_prml_table_1_1_at_degree_9(data_dir, published):
    fit = jp.fit(jp.Linear(Polynomial(9)), *read(data_dir / "prml/curvefitting.csv").T)
    printed = published["prml_table_1_1_M9"]["M9"]
    assert_allclose(np.append(fit.intercept, fit.coef), printed, rtol=2e-5, atol=0.005)


def test_prml_degree_9_curve_in_float32(data_dir):
    x, t = read(data_dir / "prml/curvefitting.csv").T
    grid = np.linspace(0, 1, 101)
    with jax.enable_x64(False):
        curve = jp.fit(jp.Linear(Polynomial(9)), x, t).predict(grid)
    assert curve.dtype == np.float32
    assert_close(curve, np.polynomial.Chebyshev.fit(x, t, 9)(grid), 1e-4)


def test_esl_table_3_3_least_squares(data_dir, published):
    table, printed = read(data_dir / "esl/prostate.csv"), published["esl_table_3_3_ls"]
    x, t, train = table[:, :8], table[:, 8], table[:, 9] == 1
    model = jp.Linear(jp.bases.Standardize(x.mean(axis=0), x.std(axis=0, ddof=1)))
    fit = jp.fit(model, x[train], t[train])
    errors = np.asarray(fit.predict(x[~train]) - t[~train]) ** 2
    assert_allclose(np.append(fit.intercept, fit.coef), printed["coef"], rtol=0, atol=5e-4)
    assert errors.mean() == pytest.approx(printed["test_error"], abs=5e-4)
    assert errors.std(ddof=1) / len(errors) ** 0.5 == pytest.approx(printed["std_error"], abs=5e-4)


def test_diabetes_lasso_knots(data_dir, published):
    table = read(data_dir / "bench/diabetes_standardized.csv")
    x, t = table[:, :-1], table[:, -1]
    knots = np.array(published["lars_diabetes_knots"]["knots"])
    # At a knot, every active column's correlation with the residual is lam / 2.
    correlations = (t - t.mean() - knots @ x.T) @ x
    lams = np.sum(2 * correlations * np.sign(knots), 1) / np.maximum(np.sum(knots != 0, 1), 1)
    lams[0], lams[-1] = 2 * np.abs(correlations[0]).max(), 0
    between = (lams[1:] + lams[:-1]) / 2
    model = jp.Linear(penalty=Lasso(1.0))
    path = np.asarray(jp.sweep(model, x, t, over={"penalty.lam": [*lams, *between]}).fits.coef)
    assert_allclose(path[:13], knots, rtol=0, atol=1e-3)
    assert np.array_equal(path[13:] != 0, (knots[1:] != 0) | (knots[:-1] != 0))
    entry_order = 1 + np.argsort(np.argmax(path[13:] != 0, axis=0))
    assert entry_order.tolist() == published["lars_diabetes"]["entry_order"]


@pytest.mark.parametrize("name", NIST)
def test_nist_standard_deviations_to_8_digits(data_dir, name):
    certified = json.loads((data_dir / "nist/certified.json").read_text(encoding="utf-8"))[name]
    table = read(data_dir / "nist" / certified["file"])
    model = jp.Linear(Polynomial(certified["degree"] or 1), intercept=certified["intercept"])
    errors = jp.posterior(model, table[:, 1:], table[:, 0]).summary().std_error
    # Two of the sets fit exactly, which leaves the rounding of t.
    rounding = 1e-14 * np.abs(table[:, 0]).max() * (certified["residual_sd"] == 0)
    assert_allclose(errors, certified["coefficient_sd"], rtol=1e-8, atol=rounding)


def assert_table(summary, printed, places, z_tolerance):
    assert_allclose(summary.estimate, printed["coef"], rtol=0, atol=0.5 * 10**-places)
    assert_allclose(summary.std_error, printed["se"], rtol=0, atol=0.5 * 10**-places)
    assert_allclose(summary.statistic, printed["z"], rtol=0, atol=z_tolerance)


def test_esl_table_3_2(data_dir, published):
    table = pd.read_csv(data_dir / "esl/prostate.csv")
    x, train = table.iloc[:, :8], table.train == 1
    belief = jp.posterior(jp.Linear(), ((x - x.mean()) / x.std())[train], table.lpsa[train])
    assert_table(belief.summary(), published["esl_table_3_2"], 2, 0.005)


# The printed z scores are this far from those of a converged fit, statsmodels' included.
@pytest.mark.parametrize(
    ("name", "columns", "z_tolerance"),
    [
        ("esl_table_4_2", "sbp tobacco ldl famhist obesity alcohol age", 0.0035),
        ("esl_table_4_3", "tobacco ldl famhist age", 0.014),
    ],
)
def test_esl_heart_disease(data_dir, published, name, columns, z_tolerance):
    table = pd.read_csv(data_dir / "esl/saheart.csv")
    x = table[columns.split()]
    summary = jp.posterior(jp.Linear(likelihood=Bernoulli()), x, table.chd).summary()
    assert_table(summary, published[name], 3, z_tolerance)
    peer = sm.Logit(table.chd, sm.add_constant(x)).fit(disp=False, tol=1e-12)
    assert_close(summary.statistic, peer.tvalues.to_numpy(), 1e-8)


def test_esl_table_4_1_logistic_regression(data_dir, published):
    sets = [read(data_dir / f"esl/vowel_{name}.csv") for name in ("train", "test")]
    fit = jp.fit(jp.Linear(likelihood=Categorical()), sets[0][:, :-1], sets[0][:, -1])
    errors = [np.mean(fit.predict(table[:, :-1]) != table[:, -1]) for table in sets]
    assert_allclose(errors, published["esl_table_4_1"]["logistic"], rtol=0, atol=0.005)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_esl_spam_error_rate(data_dir, published, dtype):
    table = pd.read_csv(data_dir / "esl/spam.csv.gz")
    x, test = table.drop(columns=["spam", "test"]).astype(dtype), table.test == 1
    fit = jp.fit(jp.Linear(likelihood=Bernoulli()), x[~test], table.spam[~test])
    error = np.mean(fit.predict(x[test]) != table.spam[test])
    assert abs(error - published["esl_spam_logistic"]["test_error"]) < 0.0005


def test_oil_flow_by_softmax_and_by_a_least_squares_discriminant(data_dir):
    train, test = (read(data_dir / f"prml/oil_{name}.csv") for name in ("train", "test"))
    (x, t), (x_test, t_test) = ((table[:, :-1], table[:, -1]) for table in (train, test))
    softmax = jp.fit(jp.Linear(None, Categorical(), Ridge(0.01)), x, t)
    peer = LogisticRegression(alpha=0.01, solver="newton-cholesky", tol=1e-12).fit(x, t)
    assert_close(softmax.predict_proba(x_test), peer.predict_proba(x_test), 1e-7)
    discriminant = jp.fit(jp.Linear(), x, np.eye(3)[t.astype(int)]).predict(x_test).argmax(axis=1)
    assert np.mean(softmax.predict(x_test) != t_test) <= np.mean(discriminant != t_test) < 0.05
    with pytest.raises(jp.FitError, match="NO_OPTIMUM"):  # The training classes are separable.
        jp.fit(jp.Linear(likelihood=Categorical()), x, t)


def test_tune_matches_a_30_by_30_grid_with_a_tenth_of_its_scores(data_dir):
    x, t = read(data_dir / "prml/faithful.csv").T
    model = jp.Linear(jp.bases.Gaussian(count=12, width=50.0), penalty=Ridge(1e5))
    over = {"penalty.lam": np.geomspace(1e-5, 1e2, 30), "basis.width": np.geomspace(0.03, 10, 30)}
    grid = jp.sweep(model, x, t, over=over, criterion=jp.criteria.KFold(5))
    tuned = jp.tune(model, x, t, over=list(over), criterion=jp.criteria.KFold(5))
    assert tuned.best_score <= 1.005 * grid.best_score
    assert tuned.evaluations < 90


def test_tune_finds_a_lasso_s_optimum_below_the_usual_grid(data_dir):
    table = pd.read_csv(data_dir / "bench/gasoline.csv")
    x, t, model = table.drop(columns="octane"), table.octane, jp.Linear(penalty=Lasso(1.0))
    over, folds = {"penalty.lam": np.geomspace(1e-4, 1, 40)}, jp.criteria.KFold(5)
    grid = jp.sweep(model, x, t, over=over, criterion=folds)
    assert (
        jp.tune(model, x, t, over=list(over), criterion=folds).best_score <= 1.005 * grid.best_score
    )
