"""First and second derivatives of a fit against finite differences."""

import jax.numpy as jnp
import numpy as np
from common import (
    T_CURVE,
    T_WIDE,
    TARGETS,
    WEIGHTS,
    X_CURVE,
    X_WIDE,
    K,
    M,
    N,
    T,
    X,
    derivative_checker,
)

import jaxprml as jp
from jaxprml import bases
from jaxprml.likelihoods import Gaussian
from jaxprml.penalties import ElasticNet, Lasso, Lq, Ridge

rng = np.random.default_rng(4)
TALL = {"x": X, "t": T, "weights": WEIGHTS}
WIDE = {"x": X_WIDE, "t": T_WIDE, "weights": WEIGHTS[:20] + 0.5}
CURVE = {"x": X_CURVE, "t": T_CURVE, "weights": WEIGHTS + 0.5}


def summary(model, x, t, weights):
    """A scalar that depends on every parameter of the fit."""
    fit = jp.fit(model, x, t, weights=weights)
    parameters = jnp.append(fit.coef, fit.intercept)
    return jnp.cos(np.arange(len(parameters))) @ jnp.sin(parameters)


def test_ridge_with_many_targets_in_everything_that_a_fit_reports():
    def report(lam, beta, x, t, weights):
        model = jp.Linear(likelihood=Gaussian(beta), penalty=Ridge(lam))
        fit = jp.fit(model, x, t, weights=weights)
        return jnp.sum(jnp.sin(fit.predict(x))) + fit.objective + jnp.sum(fit.coef**2)

    point = TALL | {"t": TARGETS, "lam": rng.uniform(1, 9, (M, K)), "beta": [0.5, 1, 2]}
    derivative_checker(report)(point)


def test_lq_with_its_objective_and_estimated_noise():
    def report(lam, q, x, t, weights):
        fit = jp.fit(jp.Linear(penalty=Lq(lam, q)), x, t, weights=weights)
        return jnp.sum(jnp.sin(fit.coef)) + fit.intercept + fit.noise_precision + fit.objective / N

    check = derivative_checker(report)
    for q in 0.4, 0.8, 1.3, 2.0, 3.0:
        check(TALL | {"lam": 12.0, "q": q})
    check(TALL | {"lam": 12.0, "q": 1.0}, along=["lam", "x", "t", "weights"])


def test_a_wide_elastic_net_with_more_active_columns_than_rows():
    def report(lam, ratio, **data):
        return summary(jp.Linear(penalty=ElasticNet(lam, ratio)), **data)

    check = derivative_checker(report)
    for ratio in 0.1, 0.9:
        check(WIDE | {"lam": 6.0, "ratio": ratio}, step=1e-5)


def test_wide_least_norm_with_and_without_duplicate_rows():
    def report(lam, x, t, weights, duplicates):
        copies = (np.arange(20) >= 17)[:, None] & (duplicates > 0)
        x = jnp.where(copies, x[np.arange(20) % 17], x)
        return summary(jp.Linear(penalty=Ridge(lam)), x, t, weights)

    check = derivative_checker(report)
    for duplicates in 0, 1:
        check(WIDE | {"lam": 0.0, "duplicates": duplicates}, along=list(WIDE))
    check(WIDE | {"lam": 1e-10, "duplicates": 0}, along=["x", "t"])


def test_least_norm_follows_a_null_space_as_it_turns():
    def report(factors, loadings, t, weights):
        return summary(jp.Linear(), factors @ loadings, t, weights)

    point = {"factors": X[:, :3], "loadings": rng.normal(size=(3, M)), "t": T, "weights": WEIGHTS}
    derivative_checker(report)(point)


def test_a_balanced_one_hot_design_has_repeated_eigenvalues():
    def report(shift, t):
        return summary(
            jp.Linear(intercept=False), np.eye(4)[np.arange(N) % 4] + (shift - 1), t, None
        )

    derivative_checker(report)({"shift": np.ones((N, 4)), "t": T})


def test_the_estimated_noise_in_the_width_of_a_basis_whose_centres_are_placed():
    def report(width, lam, x, t, weights):
        model = jp.Linear(bases.Gaussian(5, width=width), penalty=Ridge(lam))
        return jp.fit(model, x, t, weights=weights).noise_precision

    derivative_checker(report)(CURVE | {"width": 0.2, "lam": 0.1})


def test_the_centres_of_a_basis_under_the_lasso():
    def report(centers, width, lam):
        model = jp.Linear(bases.Sigmoid(centers=centers, width=width), penalty=Lasso(lam))
        return summary(model, X_CURVE, T_CURVE, None)

    derivative_checker(report)({"centers": np.linspace(0.1, 0.9, 5), "width": 0.07, "lam": 0.4})


def test_a_standardised_polynomial():
    def report(lam, **data):
        model = jp.Linear((bases.Standardize(), bases.Polynomial(4)), penalty=Ridge(lam))
        return summary(model, **data)

    derivative_checker(report)(CURVE | {"lam": 0.1})


def test_a_spline_with_placed_knots_and_a_singular_design():
    derivative_checker(lambda **data: summary(jp.Linear(bases.BSpline(6)), **data))(
        CURVE, step=1e-5
    )
