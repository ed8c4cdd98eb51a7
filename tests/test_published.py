"""Published results on real data."""

import json

import jax
import numpy as np
import pytest
from common import assert_close
from numpy.testing import assert_allclose

import jaxprml as jp
from jaxprml.bases import Polynomial
from jaxprml.penalties import Lasso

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
