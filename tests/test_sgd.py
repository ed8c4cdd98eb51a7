"""Gradient descent against plain loops of the textbook rules, and against the exact fits."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from common import TARGETS, WEIGHTS, N, T, X, assert_close, derivative_checker, ridge

import jaxprml as jp
from jaxprml import sgd
from jaxprml.likelihoods import Bernoulli, Categorical
from jaxprml.penalties import ElasticNet, Lasso, Ridge

PHI = np.column_stack([np.ones(N), X])
PLAIN, ADAM = optax.sgd(0.01), optax.adam(optax.cosine_decay_schedule(0.05, 2000))


def weights_of(state):
    return np.append(state.fit.intercept, state.fit.coef)


def descend(batches, lam=0.0, threshold=0.0):
    """PRML 3.22 with a step of 0.01, a ridge and a soft threshold that spare the intercept."""
    w = np.zeros(PHI.shape[1])
    for rows in batches:
        step = 0.01 * len(rows) / N * np.append(0, np.ones(len(w) - 1))
        w = w + 0.01 * (T[rows] - PHI[rows] @ w) @ PHI[rows] - step * lam * w
        w = np.sign(w) * np.maximum(np.abs(w) - step * threshold, 0)
    return w


@pytest.mark.parametrize("size", [1, 7, N])
def test_plain_descent_is_the_textbook_loop(size):
    batches = 3 * np.split(np.arange(N), range(size, N, size))
    state = sgd.run(jp.Linear(penalty=Ridge(2.0)), X, T, PLAIN, batch_size=size, epochs=3)
    w = descend(batches, lam=2.0)
    assert_close(weights_of(state), w, 1e-13)
    objective = np.sum((T - PHI @ w) ** 2 + np.log(2 * np.pi)) / 2 + w[1:] @ w[1:]
    assert_close(state.history[-1], objective)
    assert_close(state.fit.noise_precision, 1 / np.mean((T - PHI @ w) ** 2))
    assert (state.status, state.fit.ok, state.fit.steps) == (
        jp.Status.MAX_STEPS,
        False,
        len(batches),
    )


def test_updates_are_lms_from_zero_weights():
    state = sgd.init(jp.Linear(), X, T, PLAIN)
    assert not weights_of(state).any()
    for n in range(N):
        state = sgd.update(state, X[n : n + 1], T[n : n + 1])
    assert_close(weights_of(state), descend(np.arange(N)[:, None]), 1e-13)


def test_a_kink_takes_the_proximal_step():
    state = sgd.init(jp.Linear(penalty=Lasso(60.0)), X, T, PLAIN, num_rows=N)
    batches = 10 * np.split(np.arange(N), 3)
    for rows in batches:
        state = sgd.update(state, X[rows], T[rows])
    w = descend(batches, threshold=30.0)
    assert_close(weights_of(state), w, 1e-12)
    assert np.array_equal(weights_of(state) == 0, w == 0)
    assert (w == 0).any()


@pytest.mark.parametrize(
    ("model", "t", "optimizer"),
    [
        (jp.Linear(penalty=Lasso(20.0)), T, ADAM),
        (jp.Linear(penalty=ElasticNet([[5.0, 20.0, 40.0]])), TARGETS, optax.sgd(0.005, 0.9)),
        (jp.Linear(None, Bernoulli(), Ridge(1.0), "penalized"), T > 2, optax.lbfgs()),
        (jp.Linear(None, Categorical(), Ridge(1.0)), np.tile(["a", "b", "c"], 8), ADAM),
    ],
)
def test_any_optimiser_ends_at_the_exact_fit(model, t, optimizer):
    fit = sgd.run(model, X, t, optimizer, batch_size=N, epochs=2000, weights=WEIGHTS / 2).fit
    exact = jp.fit(model, X, t, weights=WEIGHTS / 2)
    assert_close(fit.coef, exact.coef, 1e-5)
    assert_close(fit.intercept, exact.intercept, 1e-5)
    assert_close(fit.objective, exact.objective)
    assert np.array_equal(fit.coef == 0, exact.coef == 0)


@pytest.mark.parametrize("size", [1, 5])
def test_shuffled_steps_approach_the_closed_form_whatever_the_batch_size(size):
    optimizer = optax.sgd(lambda step: 0.02 / (1 + step * size / 500))
    model, key = jp.Linear(penalty=Ridge(10.0)), jax.random.key(0)
    state = sgd.run(model, X, T, optimizer, batch_size=size, epochs=2000, key=key)
    assert_close(state.fit.coef, ridge(X, T, 10.0)[0], 2e-3)


@pytest.mark.parametrize("rows", [2, 6, 500])
@pytest.mark.parametrize("unit", [1.0, 1e-9])
def test_a_step_that_is_too_long_is_reported(rows, unit):
    x = np.linspace(500, 3000, rows)
    state = sgd.run(jp.Linear(), x, unit * x, PLAIN, batch_size=1, epochs=1)
    stepped = sgd.update(sgd.init(jp.Linear(), x, unit * x, PLAIN), x[:1], unit * x[:1])
    assert state.status == stepped.status == jp.Status.DIVERGED
    with pytest.raises(jp.FitError, match=r"DIVERGED.*learning rate"):
        _ = state.fit


def test_a_divergence_lasts_until_its_own_rows_recover():
    x, t = np.array([[1000.0, 0], [0, 1], [10, 0]]), np.array([1.0, 1, 0.01])
    state = sgd.init(jp.Linear(intercept=False), x[:1], t[:1], PLAIN)

    def step(state, row):
        state = sgd.update(state, *row)
        return state, state.status

    state, statuses = jax.lax.scan(step, state, (x[:, None], t[:, None]))
    assert statuses.tolist() == [jp.Status.DIVERGED, jp.Status.DIVERGED, jp.Status.MAX_STEPS]
    assert_close(state.fit.coef, [0.001, 0.01])
    state = sgd.run(jp.Linear(intercept=False), x[:1], t[:1], PLAIN, batch_size=1, epochs=1)
    assert sgd.update(state, x[1:2], t[1:2]).status == jp.Status.DIVERGED


def test_a_rare_large_target_is_no_divergence():
    state = sgd.init(jp.Linear(), X, T, PLAIN)
    state = sgd.update(state, 0 * X[:1], [0.0], weights=[1e6])
    assert sgd.update(state, X[:1], 1e3 * T[:1], weights=[1.0]).status == jp.Status.MAX_STEPS


def test_a_batch_too_narrow_for_float32_hides_no_divergence():
    with jax.enable_x64(False):
        state = sgd.init(jp.Linear(), [0, 1], [1, 1], PLAIN)
        assert sgd.update(state, [1000, 1000.0001], [1, 1]).status == jp.Status.DIVERGED


def test_a_batch_of_negative_weights_is_refused():
    with pytest.raises(ValueError, match="frequencies"):
        sgd.update(sgd.init(jp.Linear(), X, T, PLAIN), X[:1], T[:1], weights=[-1.0])


def test_a_batch_of_learning_rates_keeps_its_lanes_apart():
    def run(eta):
        return sgd.run(jp.Linear(), X, T, optax.sgd(eta), batch_size=1, epochs=2)

    states = jax.vmap(run)(jnp.array([0.01, 5.0]))
    assert states.status.tolist() == [jp.Status.MAX_STEPS, jp.Status.DIVERGED]
    assert_close(states.fit.coef[0], descend(2 * list(np.arange(N)[:, None]))[1:])
    assert np.isnan(states.fit.predict(X)[1]).all()


def test_derivatives_through_the_steps():
    def error(eta, lam, x):
        model = jp.Linear(jp.bases.Standardize(), penalty=ElasticNet(lam))
        fit = sgd.run(model, x, T, optax.sgd(eta, 0.5), batch_size=8, epochs=2).fit
        return jnp.mean((fit.predict(X) - T) ** 2)

    derivative_checker(error)({"eta": 0.02, "lam": 8.0, "x": X}, step=1e-5)


def test_a_batch_without_weight_is_no_step_and_a_bad_one_is_refused():
    state = sgd.update(sgd.init(jp.Linear(), X, T, optax.adam(0.1)), X, T)
    wild = np.full_like(X, np.nan)
    assert_close(weights_of(sgd.update(state, wild, T, np.zeros(N))), weights_of(state), 0)
    with pytest.raises(ValueError, match="x column 0 holds nan"):
        sgd.update(state, wild, T)
    traced = jax.jit(sgd.update)
    assert traced(traced(state, wild, T), X, T).status == jp.Status.INVALID_INPUT


def test_float32():
    with jax.enable_x64(False):
        state = sgd.run(jp.Linear(penalty=Lasso(60.0)), X, T, PLAIN, batch_size=1, epochs=1)
        assert state.fit.coef.dtype == np.float32
        assert_close(weights_of(state), descend(np.arange(N)[:, None], threshold=30.0), 1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sgd.init(jp.Linear(penalty=Ridge(1)), X, T, PLAIN), ValueError, "num_rows"),
        (lambda: sgd.init(jp.Linear(), X, T, PLAIN, num_rows=0), ValueError, "positive"),
        (lambda: sgd.init(jp.Linear(), X, T, 0.01), TypeError, "optax"),
        (lambda: sgd.init(jp.CellVote(2), X, T, PLAIN), TypeError, "Linear"),
        (lambda: sgd.run(jp.Linear(), X, T, PLAIN, batch_size=0, epochs=1), ValueError, "batch"),
        (lambda: sgd.update(jp.Linear(), X, T), TypeError, "sgd.init"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_saving_a_state_says_to_save_its_fit(tmp_path):
    state = sgd.init(jp.Linear(), X, T, PLAIN)
    with pytest.raises(TypeError, match=r"Save its \.fit"):
        jp.save(tmp_path / "state", state)
