"""Each penalty's value and prox, and the shapes that `lam` takes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import TARGETS, K, M, T, X, assert_close, centered, difference

import jaxprml as jp
from jaxprml import oracles
from jaxprml.penalties import ElasticNet, Lasso, Lq, Ridge

rng = np.random.default_rng(1)
COEF = rng.normal(size=(M, K)) * [[1], [0], [1], [1], [1]]
LAMS = rng.uniform(1, 20, size=(M, K))
GROUPS = ["b", "a", "b", "c", "a"]
#: The arguments of a penalty, and the (M, K) strengths that they stand for.
SHAPES = {
    "scalar": ({"lam": 3.0}, np.full((M, K), 3.0)),
    "per coefficient": ({"lam": LAMS[:, 0]}, LAMS[:, :1].repeat(K, 1)),
    "column": ({"lam": LAMS[:, :1]}, LAMS[:, :1].repeat(K, 1)),
    "per target": ({"lam": LAMS[:1]}, LAMS[:1].repeat(M, 0)),
    "full": ({"lam": LAMS}, LAMS),
    "groups": ({"lam": LAMS[:3, 0], "groups": GROUPS}, LAMS[[1, 0, 1, 2, 0], :1].repeat(K, 1)),
    "groups by target": ({"lam": LAMS[:3], "groups": GROUPS}, LAMS[[1, 0, 1, 2, 0]]),
}
prox = jax.jit(lambda penalty, z, step: penalty.prox(z, step))


@pytest.mark.parametrize("shape", SHAPES)
def test_values(shape):
    arguments, lam = SHAPES[shape]
    ridge, lasso = np.sum(lam / 2 * COEF**2), np.sum(lam / 2 * np.abs(COEF))
    coef = jnp.asarray(COEF)
    assert_close(Ridge(**arguments).value(coef), ridge)
    assert_close(Lasso(**arguments).value(coef), lasso)
    assert_close(ElasticNet(**arguments, l1_ratio=0.3).value(coef), 0.3 * lasso + 0.7 * ridge)
    for q in 0.3, 1.0, 2.0, 3.5:
        assert_close(Lq(**arguments, q=q).value(coef), np.sum(lam / 2 * np.abs(COEF) ** q))


def assert_prox_minimises(penalty, value):
    """No point of a fine grid between 0 and z does better."""
    z = np.concatenate([[0, 1e-8, 1e4], np.linspace(-6, 6, 98)])
    for step in 0.01, 1.0, 7.0:
        found = np.asarray(prox(penalty, z, step))
        w = np.vstack([np.linspace(0, 1, 5001)[:, None] * z, found])
        objective = (w - z) ** 2 / (2 * step) + value(w)
        assert np.all(objective[-1] <= objective.min(axis=0) * (1 + 1e-12))


@pytest.mark.parametrize("q", [0.01, 0.1, 0.5, 2 / 3, 0.9, 0.999, 1, 1.001, 1.2, 1.5, 2, 3, 10])
def test_lq_prox_against_brute_force(q):
    for lam in 0.0, 0.05, 2.0:
        assert_prox_minimises(Lq(lam, q), lambda w, lam=lam: lam / 2 * np.abs(w) ** q)


def test_lasso_and_elastic_net_prox_against_brute_force():
    assert_prox_minimises(Lasso(2.0), np.abs)
    for r in 0.0, 0.3, 1.0:
        assert_prox_minimises(ElasticNet(2.0, r), lambda w, r=r: r * np.abs(w) + (1 - r) * w**2)


def test_prox_gives_exact_zeros():
    z = np.linspace(-0.9, 0.9, 101)
    for penalty in Lasso(2.0), Lq(2.0, 1.0), Lq(2.0, 0.5), ElasticNet(4.0, 0.5):
        assert not prox(penalty, z, 1.0).any()


def test_lq_prox_derivatives():
    z = np.array([-3.0, 0.1, 2.0])
    shrink = jax.jit(lambda p: Lq(p[0], p[1]).prox(z, 0.7))
    jacobian = jax.jit(jax.jacfwd(shrink))
    for q in 0.5, 1.5, 3.0:
        point = np.array([2.0, q])
        expected = np.stack([difference(shrink, point, d) for d in np.eye(2)], axis=1)
        assert_close(jacobian(point), expected, 1e-8)


def test_lq_has_finite_derivatives_at_zero():
    derivatives = jax.jit(
        lambda q, w: (jax.grad(Lq(2.0, q).value)(w), jax.hessian(Lq(2.0, q).value)(w))
    )
    for q in 0.5, 1.0, 1.5, 2.0, 3.0:
        slope, curvature = derivatives(q, np.zeros(1))
        assert slope == 0
        assert curvature == (2 if q == 2 else 0)


@pytest.mark.parametrize("shape", ["per coefficient", "per target", "groups by target"])
def test_ridge_fit_for_each_shape_of_lam(shape):
    arguments, lam = SHAPES[shape]
    fit = jp.fit(jp.Linear(penalty=Ridge(**arguments)), X, TARGETS)
    assert_close(fit.coef, oracles.ridge(*centered(X, TARGETS), lam))


def test_lasso_fit_with_a_lam_for_each_coefficient_and_target():
    fit = jp.fit(jp.Linear(penalty=Lasso(LAMS)), X, TARGETS)
    assert (fit.coef == 0).any()
    assert oracles.kkt_violation(*centered(X, TARGETS), fit.coef, LAMS, 1) < 1e-9


def test_lasso_leaves_a_group_with_lam_0_unpenalised():
    fit = jp.fit(jp.Linear(penalty=Lasso([0, 1e4, 1e4], groups=GROUPS)), X, T)
    expected = np.zeros(M)
    expected[[1, 4]] = np.linalg.lstsq(*centered(X[:, [1, 4]], T))[0]
    assert_close(fit.coef, expected)
