"""Derivatives of a fit against closed forms, also where differences cannot reach."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import T_WIDE, WEIGHTS, X_WIDE, M, N, T, X, assert_close, centered

import jaxprml as jp
from jaxprml import oracles
from jaxprml.penalties import Lasso, Lq, Ridge


def coef(penalty, x, t, weights=None):
    return jp.fit(jp.Linear(penalty=penalty), x, t, weights=weights).coef


@jax.jit
def lasso_and_slope(lam, x, t):
    return jax.jvp(lambda lam: coef(Lasso(lam), x, t), (lam,), (1.0,))


def test_ridge_to_second_order_with_column_scales_from_1e3_to_1e_minus_2():
    def with_slope(lam, x):
        return jax.jvp(lambda lam: coef(Ridge(lam), x, T), (lam,), (1.0,))

    derivatives = jax.jit(lambda lam, x: jax.jvp(lambda lam: with_slope(lam, x), (lam,), (1.0,)))
    scales = np.geomspace(1e3, 1e-2, M)
    xc, tc = centered(X * scales, T)
    for lam in 0.0, 1e-3, 5.0:
        (_, slope), (_, curvature) = derivatives(lam, X * scales)
        expected = oracles.ridge_derivative(xc, tc, lam)
        assert_close(slope * scales, expected * scales)
        second = -2 * np.linalg.solve(xc.T @ xc + lam * np.eye(M), expected)
        assert_close(curvature * scales, second * scales)


def test_ridge_in_each_coefficients_lam():
    lam = np.array([0.0, 1, 2, 4, 30])
    found = jax.jit(jax.jacrev(lambda lam: coef(Ridge(lam), X, T)))(lam)
    assert_close(found, oracles.ridge_derivative(*centered(X, T), lam, per_coefficient=True))


def test_the_lasso_in_each_coefficients_lam():
    lam = np.array([0.0, 20, 2, 40, 3])
    found, solution = jax.jit(jax.jacrev(lambda lam: (coef(Lasso(lam), X, T),) * 2, has_aux=True))(
        lam
    )
    assert (solution == 0).any()
    assert_close(found, oracles.lasso_derivative(centered(X, T)[0], solution, per_coefficient=True))


@pytest.mark.parametrize("x64", [True, False])
def test_a_wide_lasso_is_exact_on_its_support_and_0_off_it(x64):
    for lam in 0.5, 5.0, 40.0:
        with jax.enable_x64(x64):
            solution, slope = jax.device_get(lasso_and_slope(lam, X_WIDE, T_WIDE))
        expected = oracles.lasso_derivative(centered(X_WIDE, T_WIDE)[0], solution.astype(float))
        assert_close(slope, expected, 1e-9 if x64 else 1e-4)
        assert not slope[solution == 0].any()


def test_the_lasso_at_a_knot_is_one_sided():
    xc, tc = centered(X_WIDE, T_WIDE)
    top = 2 * np.abs(xc.T @ tc).max()
    solution, slope = lasso_and_slope(0.999 * top, X_WIDE, T_WIDE)
    # On the first segment the pull on each coefficient is offset + rate * lam.
    rate = -2 * xc.T @ xc @ slope
    offset = 2 * xc.T @ (tc - xc @ solution) - 0.999 * top * rate
    idle = solution == 0
    second = np.max(np.abs(offset[idle]) / (1 - np.sign(offset[idle]) * rate[idle]))
    for knot in top, second:
        below, at, above = (
            lasso_and_slope(float(knot * factor), X_WIDE, T_WIDE)[1]
            for factor in (1 - 1e-6, 1, 1 + 1e-6)
        )
        assert not np.allclose(below, above)
        assert np.allclose(at, below, 1e-9, 0) or np.allclose(at, above, 1e-9, 0)


def test_the_lasso_with_an_empty_support():
    solution, slope = lasso_and_slope(1e4, X_WIDE, T_WIDE)
    assert not solution.any()
    assert not slope.any()


@pytest.mark.parametrize(("x", "t"), [(X, T), (X_WIDE, T_WIDE)], ids=["tall", "wide"])
def test_ridge_to_second_order_with_duplicate_rows_and_weights_of_0(x, t):
    def found(lam, x, t, weights):
        return coef(Ridge(lam), x, t, weights)

    def expected(lam, x, t, weights):
        ridge = oracles.ridge if len(x) > x.shape[1] else oracles.ridge_dual
        return ridge(*oracles.center(x, t, weights=weights), lam, weights=weights)

    def derivatives(function):
        gradient = jax.grad(lambda point: jnp.sum(jnp.sin(function(*point))))
        return jax.jit(lambda point: jax.jvp(gradient, (point,), (jax.tree.map(jnp.cos, point),)))

    ours, theirs = derivatives(found), derivatives(expected)
    for lam, distinct in (0.1, len(x)), (5.0, len(x)), (0.1, 17):
        point = lam, x[np.arange(len(x)) % distinct], t, WEIGHTS[: len(x)]
        jax.tree.map(assert_close, ours(point), theirs(point))


def test_the_influence_of_each_row_on_the_lasso_even_at_weight_0():
    def parameters(weights, x):
        fit = jp.fit(jp.Linear(penalty=Lasso(20.0)), x, T, weights=weights)
        return (jnp.append(fit.intercept, fit.coef),) * 2

    influence = jax.jit(jax.jacrev(parameters, has_aux=True))
    found, solution = jax.device_get(influence(WEIGHTS, X))
    phi, active = np.c_[np.ones(N), X], solution != 0
    on_support, expected = phi[:, active], np.zeros((M + 1, N))
    expected[active] = np.linalg.solve(
        on_support.T * WEIGHTS @ on_support, on_support.T * (T - phi @ solution)
    )
    assert not active.all()
    assert_close(found, expected)

    wild = X.copy()
    wild[0] = 1e200
    assert_close(influence(WEIGHTS, wild)[0][:, 1:], expected[:, 1:])


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_the_influence_of_a_wild_row_of_weight_0_is_nan_and_spoils_no_other(jacobian):
    def slope(weights, x):
        return coef(None, x, T, weights)[0]

    weights, x = np.append([0.0, 0], np.ones(N - 2)), np.array([X, X])
    x[1, 0], x[1, 1] = 1e5, np.nan
    tame, wild = jax.jit(jax.vmap(jacobian(slope), (None, 0)))(weights, x)
    phi = np.c_[X, np.ones(N)]
    inverse = np.linalg.solve(phi.T * weights @ phi, phi.T)
    expected = inverse[0] * (T - phi @ inverse @ (weights * T))
    assert_close(tame, expected)
    assert np.isnan(wild[0])
    assert_close(wild[1:], np.append(0, expected[2:]))


def test_a_coefficient_that_is_0_without_a_kink_still_moves():
    x = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    found = jax.jit(jax.jacfwd(lambda t: coef(Lq(2.0, 2.0), x, t)))(x[:, 0])
    assert_close(found, x.T / 6)
