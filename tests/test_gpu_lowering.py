"""Every verb and its derivatives lower for CUDA, without the host and without TF32.

Lowering needs no GPU, and compiles nothing.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from common import X_WIDE, N, T, X

import jaxprml as jp
from jaxprml import bases, criteria, decision, information, kernels
from jaxprml.likelihoods import Bernoulli, Categorical, Poisson
from jaxprml.penalties import Lasso, Lq, Ridge

TWO, THREE = np.arange(N) % 2, np.arange(N) % 3
KEY = np.zeros(2, np.uint32)
CURVED = bases.Standardize(), bases.Gaussian(3), bases.Polynomial(2)


def ridge(lam, **fields):
    return jp.Linear(penalty=Ridge(lam), **fields)


def svm(c):
    return jp.SVM(kernels.RBF(), c)


def bayesian(a, x):
    belief = jp.posterior(ridge(a, basis=CURVED), x, T)
    more = jp.posterior(belief.placed_model, x, T, prior=belief)
    spread = more.predictive(x)
    parts = belief.log_evidence, belief.covariance, belief.log_prob(belief.coef), spread.std
    return *parts, belief.sample(KEY, 2).coef, belief.summary().std_error, spread.interval(0.9)


def stream(a, x):
    state = jp.streaming.init(ridge(1.0, basis=CURVED), x, T, forgetting=a / 2)
    state = jp.streaming.merge(
        state, jp.streaming.update(state, jnp.tile(x, (4, 1)), np.tile(T, 4))
    )
    return jp.streaming.fit(state).coef, jp.streaming.posterior(state).log_evidence


def descent(a, x):
    state = jp.sgd.run(jp.Linear(penalty=Lasso(a)), x, T, optax.adam(a), batch_size=5, epochs=2)
    return jp.sgd.update(state, x, T).fit.coef


def decisions(a, x):
    proba, loss, prior = jax.nn.softmax(x[:, :2]), a * (1 - jnp.eye(2)), jnp.array([0.4, 0.6])
    spread = jp.fit(ridge(a), x, T).predictive(x)
    return (
        decision.decide(proba, loss).risk,
        decision.expected_loss(proba, loss),
        decision.adjust_priors(proba, prior, prior[::-1]),
        decision.combine([proba, proba], prior),
        decision.reject_curve(proba, TWO),
        decision.confusion(TWO, decision.decide(proba).choice, classes=[0, 1]),
        decision.point_prediction(spread, a),
        decision.split_squared_loss(spread),
    )


def entropies(a, x):
    p, covariance = jax.nn.softmax(a * x), jnp.diag(x[0] ** 2) + 1
    return (
        information.entropy(p),
        information.kl_divergence(p, p[::-1]) + information.cross_entropy(p, p[::-1]),
        information.mutual_information(p) + information.conditional_entropy(p),
        information.information_content(p) + information.log_multiplicity(p)[:, None],
        information.gaussian_entropy(covariance),
        information.gaussian_kl_divergence(x[0], covariance, x[1], 2 * covariance),
        information.mutual_information_from_samples(jax.lax.stop_gradient(x), T),
    )


def generative(a, x):
    fit = jp.fit(jp.GaussianClassifier("full", a / 2), x, THREE)
    return fit.predict_proba(x), fit.log_density(x), fit.sample(KEY, 2)


def constrained(a, x):
    def f(w):
        return jnp.sum((w - x[0]) ** 2)

    return jp.constrained.minimize(f, x[1], inequalities=lambda w: jnp.sum(w**2) - a).x


def sweep(model, path, t=T, criterion=criteria.KFold(2)):
    def run(a, x):
        result = jp.sweep(model, x, t, over={path: a * np.arange(1, 3)}, criterion=criterion)
        return result.scores, result.best_score

    return run


VERBS = {
    "ridge": lambda a, x: jp.fit(ridge(a, basis=CURVED), x, T).predict(x),
    "spline": lambda a, x: jp.fit(ridge(a, basis=bases.BSpline(5)), x, T).predict(x),
    "wide": lambda a, x: jp.posterior(ridge(a), x[0, 0] * X_WIDE, T[:20]).log_evidence,
    "lq": lambda a, x: jp.fit(jp.Linear(penalty=Lq(a, a)), x, T).coef,
    "poisson": lambda a, x: jp.fit(ridge(a, likelihood=Poisson()), x, THREE).predictive(x).std,
    "sparse logistic": lambda a, x: jp.fit(jp.Linear(None, Bernoulli(), Lasso(a)), x, TWO).coef,
    "softmax": lambda a, x: jp.posterior(
        ridge(a, likelihood=Categorical()), x, THREE
    ).predict_proba(x),
    "svm": lambda a, x: jp.fit(svm(a), x, THREE).decision_function(x),
    "linear svm": lambda a, x: jp.fit(jp.SVM(kernels.Linear(), a), x, TWO).coef,
    "generative": generative,
    "cells": lambda a, x: jp.fit(jp.CellVote(2), x, TWO, weights=a * TWO).predict_proba(x),
    "posterior": bayesian,
    "log posterior": lambda a, x: jp.log_posterior(
        ridge(a, likelihood=Poisson()), x[0], 0.0, x, THREE
    ),
    "grid": lambda a, x: jp.lambda_grid(jp.Linear(penalty=Lasso(a)), x, T, 3),
    "leave one out": lambda a, x: jp.score(ridge(a), x, T, criteria.LeaveOneOut()),
    "lasso sweep": sweep(jp.Linear(penalty=Lasso(1)), "penalty.lam"),
    "ridge sweep": sweep(ridge(1), "penalty.lam", criterion=criteria.Evidence()),
    "svm sweep": sweep(svm(1), "C", TWO),
    "tune": lambda a, x: (
        jp.tune(ridge(a), x, T, over=["penalty.lam"], criterion=criteria.Evidence()).best_score
    ),
    "bootstrap": lambda a, x: jp.bootstrap(ridge(a), x, T, KEY, 2).predict(x),
    "bias and variance": lambda a, x: jp.bias_variance(ridge(a), x[None], T[None], x, T),
    "calibrate": lambda a, x: jp.calibrate(svm(a), x, TWO).predict_proba(x),
    "budget": lambda a, x: jp.fit_budget(jp.Linear(penalty=Lasso(1)), x, T, a).coef,
    "stream": stream,
    "sgd": descent,
    "decision": decisions,
    "information": entropies,
    "constrained": constrained,
}
#: Lowering is slow, so one verb for each rule of differentiation goes to the second order.
TWICE = {"ridge", "lq", "linear svm", "stream", "constrained"}


def faults(function, *args):
    """The operations of the CUDA program that would leave the device, or round to TF32."""
    exported = jax.export.export(jax.jit(function), platforms=["cuda"])
    lines = exported(*args).mlir_module().splitlines()
    products = [line for line in lines if re.search(r"(dot_general|convolution).*xf32>", line)]
    rounded = [line for line in products if "[HIGHEST, HIGHEST]" not in line]
    return rounded + [line for line in lines if "custom_call" in line and "callback" in line]


@pytest.mark.parametrize("name", VERBS)
def test_a_verb_lowers_with_its_derivatives(name):
    def total(a, x):
        return sum(jnp.sum(leaf).astype(a.dtype) for leaf in jax.tree.leaves(VERBS[name](a, x)))

    gradient = jax.value_and_grad(total, (0, 1))
    function = jax.jacfwd(gradient) if name in TWICE else gradient
    with jax.enable_x64(False):
        assert not faults(function, np.float32(1.5), X.astype(np.float32))


def test_the_check_sees_a_default_product():
    x = X.astype(np.float32)
    assert faults(lambda x: x.T @ x, x)
    assert not faults(lambda x: jnp.matmul(x.T, x, precision="highest"), x)
