"""The oracles judge the solvers, so they are judged by NumPy, SciPy and scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.stats
from common import assert_close
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge

from jaxprml import datasets, oracles

N, M, K = 24, 5, 3
rng = np.random.default_rng(0)
PHI = rng.normal(size=(N, M)) + 1
T = PHI @ (rng.normal(size=(M, K)) * [[2], [0], [1], [0], [3]]) + rng.normal(size=(N, K))
WEIGHTS = np.tile([0, 1, 2, 5], N // 4)
LAMS = rng.uniform(0.5, 9, size=(M, K))

one_or_many_targets = pytest.mark.parametrize("t", [T[:, 0], T[:, :1], T], ids=["N", "N1", "NK"])


def assert_same(actual, expected, rtol=1e-10):
    assert_close(actual, expected, rtol)


def lasso(phi, t, lam):
    """A penalty for each coefficient is a shared penalty on rescaled columns."""
    peer = Lasso(alpha=1 / (2 * len(phi)), fit_intercept=False, tol=1e-15, max_iter=100_000)
    return peer.fit(phi / lam, t).coef_.T / lam


def slope(f, step=1e-4):
    return (f(step) - f(-step)) / (2 * step)


@one_or_many_targets
@pytest.mark.parametrize("oracle", [oracles.normal_equations, oracles.minimum_norm])
def test_least_squares(oracle, t):
    assert_same(oracle(PHI, t), np.linalg.lstsq(PHI, t)[0])


def test_targets_decouple():
    assert_same(oracles.multi_output_least_squares(PHI, T), np.linalg.lstsq(PHI, T)[0])


@pytest.mark.parametrize("phi", [PHI, PHI.T, PHI[:, [0, 1, 1, 0]], 1e-20 * PHI, 0 * PHI])
def test_pseudo_inverse(phi):
    assert_same(oracles.pseudo_inverse(phi), scipy.linalg.pinv(phi))


def test_projection_of_a_singular_design():
    span = scipy.linalg.orth(PHI)
    assert_same(oracles.projection(np.hstack([PHI, PHI]), np.eye(N)), span @ span.T)


@pytest.mark.parametrize("t", [T[:, 0], T], ids=["N", "NK"])
def test_centring_removes_the_intercept(t):
    peer = LinearRegression().fit(PHI, t, sample_weight=WEIGHTS)
    coef = oracles.normal_equations(*oracles.center(PHI, t, weights=WEIGHTS), weights=WEIGHTS)
    assert_same(coef, peer.coef_.T)
    assert_same(oracles.intercept_from_means(PHI, t, coef, weights=WEIGHTS), peer.intercept_)


def test_noise_precision():
    coef = oracles.normal_equations(PHI, T)
    scales = [scipy.stats.norm.fit(r, floc=0)[1] for r in np.asarray(T - PHI @ coef).T]
    assert_same(oracles.noise_precision(PHI, T, coef), np.power(scales, -2))


@pytest.mark.parametrize("oracle", [oracles.ridge, oracles.ridge_dual])
class TestRidge:
    @pytest.mark.parametrize("rows", [N, 3])
    def test_shared_penalty(self, oracle, rows):
        phi, t = PHI[:rows], T[:rows, 0]
        assert_same(oracle(phi, t, 2.0), Ridge(2.0, fit_intercept=False).fit(phi, t).coef_)

    def test_penalty_per_target(self, oracle):
        peer = Ridge(LAMS[0], fit_intercept=False).fit(PHI, T)
        assert_same(oracle(PHI, T, LAMS[:1]), peer.coef_.T)

    @one_or_many_targets
    def test_penalty_per_basis_function(self, oracle, t):
        phi = np.vstack([PHI, np.diag(np.sqrt(LAMS[:, 0]))])
        padded = np.concatenate([t, np.zeros_like(t[:M])])
        assert_same(oracle(PHI, t, LAMS[:, 0]), np.linalg.lstsq(phi, padded)[0])


@pytest.mark.parametrize("ratio", [1.0, 0.4])
def test_soft_threshold(ratio):
    phi, lam = np.linalg.qr(PHI)[0] * np.arange(1, M + 1), 30.0
    l1, l2 = ratio * lam / (2 * N), (1 - ratio) * lam / N
    peer = ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), fit_intercept=False).fit(phi, T)
    assert 0 < np.count_nonzero(peer.coef_) < M * K
    assert_same(oracles.soft_threshold(phi, T, lam, l1_ratio=ratio), peer.coef_.T)


@one_or_many_targets
def test_ridge_derivative(t):
    lam = LAMS[:, 0]
    shared = slope(lambda h: oracles.ridge(PHI, t, lam + h))
    each = [slope(lambda h, e=e: oracles.ridge(PHI, t, lam + h * e)) for e in np.eye(M)]
    assert_same(oracles.ridge_derivative(PHI, t, lam), shared, 1e-7)
    assert_same(
        oracles.ridge_derivative(PHI, t, lam, per_coefficient=True), np.stack(each, -1), 1e-7
    )


@pytest.mark.parametrize("rows", [N, 4])
def test_lasso_derivative(rows):
    phi, t, lam = PHI[:rows], T[:rows, 0], np.full(M, float(rows))
    coef = lasso(phi, t, lam)
    assert 0 < np.count_nonzero(coef) < M
    each = np.stack([slope(lambda h, e=e: lasso(phi, t, lam + h * e)) for e in np.eye(M)], -1)
    assert_same(oracles.lasso_derivative(phi, coef), slope(lambda h: lasso(phi, t, lam + h)), 1e-6)
    assert_same(oracles.lasso_derivative(phi, coef, per_coefficient=True), each, 1e-6)
    assert not np.any(oracles.lasso_derivative(phi, 0 * coef))


def bridge(phi, t, lam, q):
    def gradient(w):
        return phi.T @ (phi @ w - t) + lam * q / 2 * np.sign(w) * np.abs(w) ** (q - 1)

    return scipy.optimize.root(gradient, np.linalg.lstsq(phi, t)[0], tol=1e-13).x


@pytest.mark.parametrize("q", [1, 1.5, 2, 4])
def test_kkt_accepts_only_the_solution(q):
    t, lam = T[:, 0], 4 * LAMS[:, 0]
    coef = lasso(PHI, t, lam) if q == 1 else bridge(PHI, t, lam, q)
    assert oracles.kkt_violation(PHI, t, coef, lam, q) < 1e-12
    assert oracles.kkt_violation(PHI, t, coef, 1.1 * lam, q) > 1e-4
    assert oracles.kkt_violation(PHI, t, 0 * coef, lam, q) > 1e-2
    assert not oracles.kkt_violation(PHI, t, np.nan * coef, lam, q) < 1


@pytest.mark.parametrize("q", [0.3, 0.5, 0.9])
def test_kkt_tells_the_lower_of_two_local_minima(q):
    """Each `coef` is stationary for its `t`, and so is zero. A search names the lowest."""
    a, lam = 1.7, 2.0
    coef = np.linspace(0.01, 3, 200)
    t = coef + lam * q / 2 * coef ** (q - 1) / a
    grid = np.concatenate([[0], coef, np.linspace(3.01, 10, 200)])
    best = grid[np.argmin(a * (t[:, None] - grid) ** 2 + lam * grid**q, axis=1)]
    assert np.any(best == coef)
    assert np.any(best == 0)

    @jax.vmap
    def passes(t, coef):
        return oracles.kkt_violation([[1]], t[None], coef[None], lam, q, weights=[a]) < 1e-12

    assert np.array_equal(passes(t, coef), best == coef)
    assert np.array_equal(passes(t, 0 * coef), best == 0)


@pytest.mark.parametrize("q", [0.5, 1, 2])
def test_kkt_has_no_units_and_allows_empty_columns(q):
    coef = np.array([1, 0, -2, 0, 3.0])
    expected = oracles.kkt_violation(PHI, T[:, 0], coef, 3.0, q)
    phi, coef = np.hstack([PHI, np.zeros((N, 1))]), np.append(coef, 0)
    scaled = oracles.kkt_violation(10 * phi, 1e-3 * T[:, 0], 1e-4 * coef, 3e-6 / 1e-4**q, q)
    assert_same(scaled, expected)


COEF = np.where(LAMS > 4, LAMS - 6, 0)
WEIGHTED = {
    "normal_equations": oracles.normal_equations,
    "minimum_norm": oracles.minimum_norm,
    "multi_output_least_squares": oracles.multi_output_least_squares,
    **{
        oracle.__name__: lambda phi, t, oracle=oracle, **kw: oracle(phi, t, some_coef(phi), **kw)
        for oracle in (oracles.intercept_from_means, oracles.noise_precision)
    },
    **{
        oracle.__name__: lambda phi, t, oracle=oracle, **kw: oracle(phi, t, LAMS, **kw)
        for oracle in (
            oracles.ridge,
            oracles.ridge_dual,
            oracles.ridge_derivative,
            oracles.soft_threshold,
        )
    },
    "lasso_derivative": lambda phi, t, **kw: oracles.lasso_derivative(phi, some_coef(phi), **kw),
    "kkt_violation": lambda phi, t, **kw: oracles.kkt_violation(
        phi, t, some_coef(phi), LAMS, 1, **kw
    ),
}


def some_coef(phi):
    return COEF.astype(phi.dtype)


@pytest.mark.parametrize("oracle", WEIGHTED.values(), ids=WEIGHTED)
class TestEveryOracle:
    def test_weights_are_frequencies(self, oracle):
        repeated = oracle(PHI.repeat(WEIGHTS, axis=0), T.repeat(WEIGHTS, axis=0))
        assert_same(oracle(PHI, T, weights=WEIGHTS), repeated)

    def test_float32_under_jit_and_strict_promotion(self, oracle):
        with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
            single = jax.jit(oracle)(PHI.astype(np.float32), T.astype(np.float32))
        assert single.dtype == jnp.float32
        assert_same(single, oracle(PHI, T), 1e-4)


def test_sinusoid():
    keys = jax.random.split(jax.random.key(0), 2)
    x, t = jax.vmap(lambda key: datasets.sinusoid(key, 2000, 0.3))(keys)
    assert x.shape == t.shape == (2, 2000)
    assert not np.any(x[0] == x[1])
    assert scipy.stats.kstest(x[0], scipy.stats.uniform().cdf).pvalue > 1e-3
    noise = t[0] - np.sin(2 * np.pi * x[0])
    assert scipy.stats.kstest(noise, scipy.stats.norm(0, 0.3).cdf).pvalue > 1e-3
