"""New values, and new ways to write them, reuse a compiled program."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from common import WEIGHTS, T, X

import jaxprml as jp
from jaxprml.penalties import Lq, Ridge

SPELLINGS = [2, 0.5, True, np.float32(3), np.int64(4), np.array(5.0)]


@contextlib.contextmanager
def compilations():
    """The list of the programs that are compiled inside the block."""
    names = []

    def listen(event, _, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_a_fit_is_one_program_for_all_values_and_spellings():
    spellings = [*SPELLINGS, jnp.asarray(6), jnp.asarray(7.0), jnp.float32(8)]
    with compilations() as first:
        jp.fit(jp.Linear(penalty=Lq(1.0, 1.0)), X, T)
    with compilations() as later:
        for value in spellings:
            jp.fit(jp.Linear(penalty=Lq(value, 1.5)), X, T)
            jp.fit(jp.replace(jp.Linear(penalty=Lq(1, 1)), {"penalty.q": value}), X + 1, T)
    assert len(first) == 1
    assert later == []


def test_forms_of_data_and_limits_share_a_program():
    model = jp.Linear(penalty=Ridge(1.0))
    jp.fit(model, X, T, weights=WEIGHTS, tol=1e-8, max_steps=10).predict(X)
    forms = [X.tolist(), (5 * X).astype(int), jnp.asarray(X), pd.DataFrame(X, columns=[*"abcde"])]
    with compilations() as later:
        for steps, x in enumerate(forms, start=20):
            limits = {"tol": np.float32(1e-9), "max_steps": steps, "strict": steps % 2 == 0}
            jp.fit(model, x, T.tolist(), weights=WEIGHTS > 0, **limits).predict(x)
    assert later == []


def test_a_users_basis_is_traced_a_few_times_and_then_never():
    calls = []

    def squash(gain, x):
        calls.append(x.shape)
        return jnp.tanh(gain * x)

    def slope(gain):
        def error(gain):
            return jp.fit(jp.Linear(jp.bases.Custom(squash, gain)), X, T).objective

        return jax.grad(error)(gain)

    slope(1.0)
    count = len(calls)
    assert 0 < count <= 4
    with compilations() as later:
        assert float(slope(0.5)) != float(slope(2.0))
    assert len(calls) == count
    assert later == []


def test_score_reuses_its_program_for_new_values_and_seeds():
    jp.score(jp.Linear(penalty=Ridge(1.0)), X, T, jp.criteria.KFold(3))
    with compilations() as later:
        for seed, lam in enumerate(SPELLINGS):
            jp.score(jp.Linear(penalty=Ridge(lam)), X, T, jp.criteria.KFold(3, seed=seed))
    assert later == []


def test_sweep_reuses_its_programs_for_new_grids():
    def run(lam, grid):
        model, criterion = jp.Linear(penalty=Ridge(lam)), jp.criteria.KFold(3)
        return jp.sweep(model, X, T, over={"penalty.lam": grid}, criterion=criterion)

    grids = [(0, 70), range(1, 3), np.array([3, 0.1], np.float32), jnp.asarray([0.5, 9.0])]
    with compilations() as first:
        run(1.0, [0.1, 10.0])
    with compilations() as later:
        for lam, grid in zip(SPELLINGS, grids, strict=False):
            run(lam, grid)
    assert len(first) <= 4
    assert later == []
