"""What the mathematics promises of every model, on data that Hypothesis chooses.

All data have one shape, so that a model compiles one program for each way of calling it.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import pytest
from common import assert_close, difference
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxprml as jp
from jaxprml.likelihoods import Bernoulli, Categorical, Gaussian, Huber, Poisson
from jaxprml.penalties import ElasticNet, Lasso, Lq, Ridge

N, D = 36, 3
seeded = settings(
    max_examples=12,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)


def fitted(model, x, t, weights):
    return jp.fit(model, x, t, weights=weights)


def believed(model, x, t, weights):
    return jp.posterior(model, x, t, weights=weights)


def streamed(model, x, t, weights):
    first, second = ((x[half], t[half], weights[half]) for half in (np.s_[::2], np.s_[1::2]))
    return jp.streaming.fit(jp.streaming.update(jp.streaming.init(model, *first), *second))


class Case(NamedTuple):
    #: The model of strength s, for x and t that have been multiplied by a and c.
    model: Callable
    #: "real", "count" or a number of classes.
    target: str | int
    output: str = "predict"
    fit: Callable = fitted


def gaussian_classes(covariance):
    return Case(
        lambda s, a, c: jp.GaussianClassifier(covariance, s / 10, classes=range(3)),
        3,
        "predict_proba",
    )


def linear(likelihood, penalty):
    return jp.Linear(None, likelihood, penalty)


CASES = {
    "ridge": Case(lambda s, a, c: linear(Gaussian(), Ridge(s * a**2)), "real"),
    "lasso": Case(lambda s, a, c: linear(Gaussian(), Lasso(5 * s * a * c)), "real"),
    "elastic net": Case(
        lambda s, a, c: linear(Gaussian(), ElasticNet(s * a * (a + c), c / (a + c))), "real"
    ),
    "lq": Case(lambda s, a, c: linear(Gaussian(), Lq(s * a**1.5 * c**0.5, 1.5)), "real"),
    "huber": Case(lambda s, a, c: linear(Huber(c), Ridge(s * a**2)), "real"),
    "poisson": Case(lambda s, a, c: linear(Poisson(), Ridge(s * a**2)), "count"),
    "logistic": Case(lambda s, a, c: linear(Bernoulli(), Ridge(s * a**2)), 2, "predict_proba"),
    "softmax": Case(lambda s, a, c: linear(Categorical(), Ridge(s * a**2)), 3, "predict_proba"),
    "svm": Case(
        lambda s, a, c: jp.SVM(jp.kernels.RBF(0.3 / a**2), s, classes=(0, 1)),
        2,
        "decision_function",
    ),
    "lda": gaussian_classes("shared"),
    "qda": gaussian_classes("full"),
    "naive bayes": gaussian_classes("diagonal"),
    "cells": Case(lambda s, a, c: jp.CellVote(2, range(3), s), 3, "predict_proba"),
    "posterior": Case(
        lambda s, a, c: linear(Gaussian(c**-2), Ridge(s * a**2 / c**2)), "real", fit=believed
    ),
    "stream": Case(lambda s, a, c: linear(Gaussian(), Ridge(s * a**2)), "real", fit=streamed),
}


class Problem(NamedTuple):
    x: np.ndarray
    t: np.ndarray
    #: Whole numbers that add up to N, so that repeating the rows keeps the shape.
    weights: np.ndarray
    x_new: np.ndarray
    strength: float


def draw(name, seed):
    rng, target = np.random.default_rng(seed), CASES[name].target
    x, x_new = rng.normal(size=(2, N, D)) @ (np.eye(D) + rng.uniform(-0.4, 0.4, (D, D)))
    f = x @ [1, -0.5, 0] + rng.normal(size=N)
    if isinstance(target, int):
        t = np.argsort(np.argsort(f)) * target // N
    else:
        t = f if target == "real" else rng.poisson(np.exp(f / 2)).astype(float)
    weights = rng.permutation(np.resize([0.0, 1, 1, 2, 0, 1, 3, 0, 1], N))
    return Problem(x, t, weights, x_new, rng.uniform(0.3, 5))


def outputs(name, problem, a=1.0, c=1.0):
    case, (x, t, weights, x_new, strength) = CASES[name], problem
    return getattr(case.fit(case.model(strength, a, c), x, t, weights), case.output)(x_new)


def for_models(*names, **strategies):
    """Run a test for these models, or for all, with a `seed` and whatever else is drawn."""
    drawn = given(seed=st.integers(0, 2**32), **strategies)
    return lambda test: pytest.mark.parametrize("name", names or CASES)(seeded(drawn(test)))


units, shifts = st.floats(-6, 6).map(lambda power: 10**power), st.floats(-1e4, 1e4)


@for_models(a=units, shift=shifts)
def test_the_units_and_the_origin_of_x(name, seed, a, shift):
    p = draw(name, seed)
    moved = p._replace(x=a * (p.x + shift), x_new=a * (p.x_new + shift))
    assert_close(outputs(name, moved, a=a), outputs(name, p))


@for_models(*(name for name in CASES if CASES[name].target == "real"), c=units, shift=shifts)
def test_the_units_and_the_origin_of_t(name, seed, c, shift):
    p = draw(name, seed)
    moved = outputs(name, p._replace(t=c * (p.t + shift)), c=c)
    assert_close(np.asarray(moved) / c - shift, outputs(name, p))


@for_models(rows=st.permutations(range(N)), columns=st.permutations(range(D)))
def test_the_order_of_rows_and_columns(name, seed, rows, columns):
    p = draw(name, seed)
    x, x_new = p.x[rows][:, columns], p.x_new[:, columns]
    shuffled = Problem(x, p.t[rows], p.weights[rows], x_new, p.strength)
    assert_close(outputs(name, shuffled), outputs(name, p))


@for_models()
def test_weights_equal_repeated_rows(name, seed):
    p = draw(name, seed)
    rows = np.repeat(np.arange(N), p.weights.astype(int))
    repeated = p._replace(x=p.x[rows], t=p.t[rows], weights=np.ones(N))
    assert_close(outputs(name, p), outputs(name, repeated))


@for_models()
def test_float32_agrees_with_float64(name, seed):
    p = draw(name, seed)
    with jax.enable_x64(False):
        single = outputs(name, p)
    assert single.dtype == np.float32
    assert_close(single, outputs(name, p), 1e-4)


def error(name, problem, strength, x, weights):
    moved = problem._replace(strength=strength, x=x, weights=weights)
    return (outputs(name, moved) ** 2).mean(axis=0).sum()


@functools.cache
def transformed(name):
    """One program for the error and its gradient at several strengths."""
    gradient = jax.value_and_grad(functools.partial(error, name), (1, 2, 3))
    return jax.jit(jax.vmap(gradient, (None, 0, None, None)))


@for_models("lasso", "logistic", "svm", "qda", "cells")
def test_jit_vmap_and_grad_agree_with_plain_calls_and_their_differences(name, seed):
    p, rng = draw(name, seed), np.random.default_rng(seed)
    strengths, plain = p.strength * np.array([1, 0.5]), functools.partial(error, name, p)
    values, gradients = jax.device_get(transformed(name)(p, strengths, p.x, p.weights))
    assert_close(values, [plain(strength, p.x, p.weights) for strength in strengths])
    point = p.strength, p.x, p.weights
    move = tuple(part * rng.uniform(-1, 1, np.shape(part)) for part in point)
    slope = sum(np.vdot(gradient[0], part) for gradient, part in zip(gradients, move, strict=True))
    assert slope == pytest.approx(difference(lambda p: plain(*p), point, move, 1e-5), 1e-5, 1e-8)


@for_models("ridge", "lasso", "logistic", "svm")
def test_the_fast_path_of_a_sweep_agrees_with_plain_calls(name, seed):
    p, case = draw(name, seed), CASES[name]
    strengths = p.strength * np.array([1, 30, 0.01, 0.5])
    models = [case.model(strength, 1.0, 1.0) for strength in strengths]
    over = {"C": strengths} if name == "svm" else {"penalty.lam": [m.penalty.lam for m in models]}
    fits = jp.sweep(models[0], p.x, p.t, over=over, weights=p.weights).fits
    expected = [outputs(name, p._replace(strength=strength)) for strength in strengths]
    assert_close(getattr(fits, case.output)(p.x_new), expected, 1e-8)
