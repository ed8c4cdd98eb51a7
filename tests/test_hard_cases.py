"""Ordinary regression inputs that invite a wrong answer."""

import jax
import numpy as np
import pytest
from common import REPEATED, T_WIDE, WEIGHTS, X_NEW, X_WIDE, M, N, T, X, assert_close, ridge

import jaxprml as jp
from jaxprml import bases
from jaxprml.penalties import ElasticNet, Lasso, Ridge

Z = np.random.default_rng(3).normal(size=(20_000, 2))
TIMESTAMPS = 1.7e9 + 60 * np.arange(50)


def test_timestamps():
    fit = jp.fit(jp.Linear(), TIMESTAMPS, 3 + 0.01 * (TIMESTAMPS - TIMESTAMPS[0]))
    assert_close(fit.coef, [0.01], 1e-12)
    assert_close(fit.predict(TIMESTAMPS[:1]), [3.0], 1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.float32])
def test_timestamps_are_refused_in_float32(dtype):
    x, t = TIMESTAMPS.astype(dtype), 3 + 0.01 * (TIMESTAMPS - TIMESTAMPS[0])
    with jax.enable_x64(False), pytest.raises((ValueError, jp.FitError), match="jax_enable_x64"):
        jp.fit(jp.Linear(), x, t)


def test_a_cubic_in_int32_years():
    years = np.arange(1990, 2025, dtype=np.int32)
    cubic = np.polynomial.Polynomial([1, -2, 0.5, 0.03])
    fit = jp.fit(jp.Linear(bases.Polynomial(3)), years, cubic(years - 2000.0))
    assert_close(fit.predict(years + 10), cubic(years - 1990.0), 1e-12)
    assert_close(fit.features(years)[:, 2], years.astype(float) ** 3, 1e-15)


@pytest.mark.parametrize(
    ("x64", "scales", "rtol"), [(True, [1e4, 1e-3], 1e-9), (False, [1e3, 1], 1e-4)]
)
def test_no_column_is_dropped_for_its_scale(x64, scales, rtol):
    with jax.enable_x64(x64):
        fit = jp.fit(jp.Linear(), Z * scales, Z.sum(axis=1))
    assert fit.rank == 2
    assert_close(np.asarray(fit.coef) * scales, [1.0, 1.0], rtol)


def test_a_quadratic_far_from_0_in_float32():
    x = 10_000 + np.arange(33, dtype=np.float32) / 32
    t = 1 + (x - 10_000.25) ** 2
    with jax.enable_x64(False):
        assert_close(jp.fit(jp.Linear(bases.Polynomial(2)), x, t).predict(x), t, 1e-4)


def test_identical_columns_share_their_coefficient():
    a = X[:, 0]
    fit = jp.fit(jp.Linear(), np.c_[a, a], 2 * a)
    assert_close(fit.coef, [1.0, 1.0])
    assert fit.rank == 1


def test_an_intercept_with_all_its_dummies():
    level = np.arange(N) % M
    means = np.bincount(level, T) / np.bincount(level)
    fit = jp.fit(jp.Linear(), np.eye(M)[level], T)
    assert_close(fit.coef, means - means.mean())
    assert_close(fit.intercept, means.mean())
    assert fit.rank == M - 1


def test_standardize_tells_a_constant_column_from_a_small_one():
    z = Z[:N, 0]
    fit = jp.fit(jp.Linear(bases.Standardize()), np.c_[np.full(N, 0.1), 1e-9 * z], 1 + 2 * z)
    assert fit.coef[0] == 0
    assert_close(fit.coef[1], 2 * z.std())


def test_a_gaussian_basis_on_timestamps():
    model, x = jp.Linear(bases.Gaussian(6)), np.arange(24.0)
    near, far = (jp.fit(model, x + shift, np.sin(x / 3)).predict(x + shift) for shift in (0, 1.7e9))
    # Centres near 1.7e9 are themselves rounded to 2e-7.
    assert_close(far, near, 1e-7)


def test_a_spline_on_mostly_zeros_is_continuous_up_to_its_last_knot():
    x = np.append(np.zeros(40), np.arange(1.0, 11))
    fit = jp.fit(jp.Linear(bases.BSpline(6)), x, 1 + 2 * x)
    points = np.array([0, 1e-13, 5, 10 - 1e-13, 10])
    assert_close(fit.predict(points), 1 + 2 * points, 1e-8)


@pytest.mark.parametrize("penalty", [Ridge(3.0), Lasso(10.0)], ids=["ridge", "lasso"])
def test_weights_equal_repeated_rows_whatever_an_absent_row_holds(penalty):
    model = jp.Linear(penalty=penalty)
    repeated = jp.fit(model, X[REPEATED], T[REPEATED])
    for wild in 1.0, 1e200, np.nan:
        x, t = X.copy(), T.copy()
        x[0], t[4] = wild, -wild
        fit = jp.fit(model, x, t, weights=WEIGHTS)
        for name in "coef", "intercept", "objective", "noise_precision":
            assert_close(getattr(fit, name), getattr(repeated, name))


def test_weights_equal_repeated_rows_in_the_grid():
    model, x = jp.Linear(penalty=Lasso(1.0)), X.copy()
    x[0] = 1e200
    repeated = jp.lambda_grid(model, X[REPEATED], T[REPEATED])
    assert_close(jp.lambda_grid(model, x, T, weights=WEIGHTS), repeated)


def test_the_lasso_has_no_units():
    def coef(lam, x, t):
        return jp.fit(jp.Linear(penalty=Lasso(lam)), x, t, weights=WEIGHTS).coef

    unit = coef(10.0, X, T)
    assert 0 < np.count_nonzero(unit) < M
    for scale in 1e-5, 1e-30, 1e12:
        assert_close(coef(10.0 * scale, X, T * scale), unit * scale)
        assert_close(coef(10.0 * scale, X * scale, T), unit / scale)


def test_tied_features_enter_the_lasso_together():
    x = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    assert_close(jp.fit(jp.Linear(penalty=Lasso(2)), x, x @ [1, 1]).coef, [0.75, 0.75])


def test_an_elastic_net_treats_identical_columns_alike():
    x = np.c_[X[:, :4], X[:, 0]]
    for ratio in 0.5, 0.999:
        coef = jp.fit(jp.Linear(penalty=ElasticNet(2.0, ratio)), x, T).coef
        assert coef[0] > 0.5
        assert_close(coef[4], coef[0])


def test_a_column_of_targets_gives_a_column_of_predictions():
    coef, intercept = ridge(X, T)
    fit = jp.fit(jp.Linear(), X, T[:, None])
    assert_close(fit.coef, coef[:, None])
    assert_close(fit.predict(X_NEW), (X_NEW @ coef + intercept)[:, None])


@pytest.mark.parametrize("penalty", [None, Lasso(1.0)], ids=["plain", "lasso"])
def test_one_row(penalty):
    fit = jp.fit(jp.Linear(penalty=penalty), X[:1], T[:1])
    assert_close(fit.predict(X_NEW), np.full(N, T[0]))


def test_more_columns_than_rows():
    fit = jp.fit(jp.Linear(), X_WIDE, T_WIDE)
    assert_close(fit.predict(X_WIDE), T_WIDE)
    assert_close(fit.coef, ridge(X_WIDE, T_WIDE)[0])


@pytest.mark.parametrize("penalty", [Ridge(0.0), Ridge(1.0), Lasso(0.0), Lasso(1.0)], ids=repr)
def test_constant_targets(penalty):
    for level in 0.0, 0.1, 1e9:
        fit = jp.fit(jp.Linear(penalty=penalty), X, np.full(N, level), weights=WEIGHTS)
        assert_close(fit.predict(X_NEW), np.full(N, level), 1e-14)
        assert fit.noise_precision > 0


@pytest.mark.parametrize("penalty", [Ridge(0.0), Lasso(0.0)], ids=repr)
def test_zero_residual(penalty):
    coef = np.array([1.0, 0, -2, 3, 0.5])
    fit = jp.fit(jp.Linear(penalty=penalty), X, X @ coef + 1, weights=WEIGHTS)
    assert_close(fit.coef, coef)
    assert np.all(fit.predictive(X_NEW).std < 1e-9)


DUMMIES = np.c_[np.eye(4)[np.arange(N) % 4], X[:, 0]]


@pytest.mark.parametrize(
    ("dtype", "lams", "rtol"),
    [(np.float32, [1e-8, 1e-7, 1e-6, 1e-5, 1e-3], 1e-3), (np.float64, [1e-16, 1e-12, 1e-8], 1e-9)],
)
def test_a_weak_ridge_on_an_intercept_with_all_its_dummies(dtype, lams, rtol):
    x, t = DUMMIES.astype(dtype), T.astype(dtype)
    left, singular, right = np.linalg.svd(DUMMIES - DUMMIES.mean(axis=0), full_matrices=False)
    path = jp.sweep(jp.Linear(penalty=Ridge(1.0)), x, t, over={"penalty.lam": lams}).fits
    for lam, on_path in zip(lams, path, strict=True):
        expected = right[:4].T @ ((T @ left) * singular / (singular**2 + lam))[:4]
        assert_close(jp.fit(jp.Linear(penalty=Ridge(lam)), x, t).coef, expected, rtol)
        assert_close(on_path.coef, expected, rtol)


@pytest.mark.parametrize(("dtype", "unit"), [(np.float32, 1e-5), (np.float64, 2e-14)])
def test_a_weak_elastic_net_shares_equal_columns_equally_or_is_refused(dtype, unit):
    x, t = np.c_[X[:, :1], X].astype(dtype), T.astype(dtype)
    for lam in N * unit * np.array([1e3, 10, 1e-1, 1e-3, 1e-5]):
        fit = jp.fit(jp.Linear(penalty=jp.penalties.ElasticNet(lam)), x, t, strict=False)
        if fit.ok or lam > N * unit:
            assert fit.ok
            np.testing.assert_allclose(fit.coef[0], fit.coef[1], rtol=0.05)


@pytest.mark.parametrize(("rows", "lam"), [(1000, 0.1), (1000, 0.01), (50_000, 1), (50_000, 0.01)])
def test_an_elastic_net_on_all_dummies_is_refused_only_where_float32_loses_it(rows, lam):
    rng = np.random.default_rng(0)
    area, a, b = rng.normal(1500, 500, rows), rng.integers(3, size=rows), rng.integers(4, size=rows)
    x, t = np.c_[area, np.eye(3)[a], np.eye(4)[b]], rng.normal(area / 10 + 20 * a + 10 * b, 20)
    model = jp.Linear(penalty=jp.penalties.ElasticNet(lam))
    fit = jp.fit(model, x.astype(np.float32), t.astype(np.float32), strict=False)
    assert fit.ok or lam < 1e-6 * rows
    if fit.ok:
        assert_close(fit.coef, jp.fit(model, x, t).coef, 1e-2)


@pytest.mark.parametrize("x", [1.7e9 + 10 * np.arange(N), 1e7 + np.arange(N) % 3])
def test_float32_refuses_a_column_that_it_has_left_a_few_values(x):
    with pytest.raises(jp.FitError, match="x64"):
        jp.fit(jp.Linear(), x.astype(np.float32), (x - x[0]).astype(np.float32))


@pytest.mark.parametrize("order", [1, -1])
def test_float32_keeps_a_column_that_seldom_varies(order):
    year = np.where(np.arange(1000) < 995, 2020, 2021).astype(np.float32)[::order]
    assert_close(jp.fit(jp.Linear(), year, 3 * (year - 2020)).coef, [3], 1e-3)


def test_float32_fits_a_standardised_quadratic_far_from_zero():
    x = np.linspace(10000, 10001, 50).astype(np.float32)
    t = ((x.astype(float) - 10000.5) ** 2).astype(np.float32)
    fit = jp.fit(jp.Linear((jp.bases.Polynomial(2), jp.bases.Standardize())), x, t)
    assert_close(fit.predict(x), t, 1e-4)


@pytest.mark.parametrize("lam", [1e-6, 10.0])
def test_a_ridge_on_standardised_monomials_penalises_their_coefficients(lam):
    model = jp.Linear((jp.bases.Polynomial(3), jp.bases.Standardize()), penalty=Ridge(lam))
    fit = jp.fit(model, X[:, 0] + 3, T)
    coef, intercept = ridge(np.asarray(fit.features(X[:, 0] + 3)), T, lam)
    assert_close(fit.coef, coef)
    assert_close(fit.intercept, intercept)


def test_a_wide_design_with_more_unpenalised_columns_than_rows():
    lam = np.repeat([0.0, 1.0], 25)
    fit = jp.fit(jp.Linear(penalty=Ridge(lam)), X_WIDE, T_WIDE)
    assert_close(fit.coef, ridge(X_WIDE, T_WIDE, lam)[0], 1e-6)
    assert fit.rank == 25 + len(X_WIDE) - 1


@pytest.mark.parametrize(("offset", "dtype"), [(1.7e9, np.float64), (2e4, np.float32)])
def test_a_power_that_rounding_hides_inside_columns_is_not_dropped(offset, dtype):
    z, square = np.arange(N, dtype=dtype), bases.Polynomial(2)
    x, t = z + dtype(offset), (z - 10) ** 2
    with pytest.raises(jp.FitError, match=r"ILL_CONDITIONED.*Standardize"):
        jp.fit(jp.Linear(bases.Columns({0: square})), x, t)
    mended = jp.Linear(bases.Columns({0: (bases.Standardize(), square)}))
    assert_close(jp.fit(mended, x, t).predict(x), t, 1e-5)


@pytest.mark.parametrize("first", [2010, 1970, 1800, 1000])
def test_a_weak_lasso_on_powers_of_a_year_is_right_or_refused(first):
    year = np.linspace(first, 2020, N).round()
    u = (2 * year - first - 2020) / (2020 - first)
    t = 3 * u**3 - u + 0.1 * np.cos(9 * u)
    model = jp.Linear(bases.Columns({0: bases.Polynomial(3)}), penalty=Lasso(1e-12))
    expected = np.polyval(np.polyfit(u, t, 3), u)
    assert_close(jp.fit(model, year, t).predict(year), expected, 1e-4)
    with jax.enable_x64(False):
        narrow = jp.fit(model, year, t, strict=False)
        if first == 1000:
            assert narrow.ok
            assert_close(narrow.predict(year), expected, 1e-3)
        else:
            assert narrow.status == jp.Status.ILL_CONDITIONED
