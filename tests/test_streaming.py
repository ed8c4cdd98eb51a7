"""A stream against the batch fit on the same rows, and against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from common import TARGETS, WEIGHTS, X_NEW, N, T, X, assert_close, derivative_checker, ridge

import jaxprml as jp
from jaxprml import streaming
from jaxprml.bases import Polynomial, Standardize
from jaxprml.likelihoods import Gaussian
from jaxprml.penalties import ElasticNet, Lasso, Ridge

RNG = np.random.default_rng(0)


def streamed(model, x, t, cuts, weights=None, **options):
    pieces = np.split(np.arange(len(x)), cuts)
    first, *rest = [(x[i], t[i], None if weights is None else weights[i]) for i in pieces]
    state = streaming.init(model, *first, **options)
    for chunk in rest:
        state = streaming.update(state, *chunk)
    return state


@pytest.mark.parametrize("cuts", [[], [1], [1, 2, 2, 9, 23], range(1, N)])
def test_any_chunking_gives_the_closed_form(cuts):
    state = streamed(jp.Linear(penalty=Ridge(0.7)), X, T, cuts)
    fit, (coef, intercept) = streaming.fit(state), ridge(X, T, 0.7)
    assert state.count == N
    assert_close(fit.coef, coef, 1e-12)
    assert_close(fit.intercept, intercept, 1e-12)
    assert_close(fit.noise_precision, N / np.sum((T - X @ coef - intercept) ** 2), 1e-12)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 1, 0, 2)])
def test_any_order_of_merging(order):
    model = jp.Linear(penalty=Ridge(0.7))
    a, b, c, d = (streaming.init(model, X[i::4], T[i::4]) for i in order)
    merge = streaming.merge
    for state in merge(merge(merge(a, b), c), d), merge(merge(a, b), merge(c, d)):
        assert_close(streaming.fit(state).coef, ridge(X, T, 0.7)[0], 1e-12)


@pytest.mark.parametrize(
    "model",
    [
        jp.Linear(intercept=False),
        jp.Linear(None, Gaussian([1.0, 2.0, 3.0]), Ridge([[1.0, 5.0, 9.0]]), "penalized"),
        jp.Linear(penalty=Lasso(9.0)),
        jp.Linear(penalty=ElasticNet(9.0), intercept=False),
    ],
)
def test_the_model_can_be_chosen_after_the_pass(model):
    fit = streaming.fit(streamed(jp.Linear(), X, TARGETS, [5, 11], WEIGHTS), model)
    batch = jp.fit(model, X, TARGETS, weights=WEIGHTS)
    for name in "coef", "intercept", "objective", "noise_precision":
        assert_close(getattr(fit, name), getattr(batch, name))
    assert_close(fit.predict(X_NEW), batch.predict(X_NEW))
    assert np.array_equal(fit.coef == 0, batch.coef == 0)


def test_the_posterior_is_that_of_all_rows_and_can_be_continued():
    model = jp.Linear(penalty=Ridge(0.7))
    belief, batch = streaming.posterior(streamed(model, X, T, [1, 9])), jp.posterior(model, X, T)
    for name in "coef", "covariance", "log_evidence", "dof", "effective_dof":
        assert_close(getattr(belief, name), getattr(batch, name))
    assert_close(belief.predictive(X_NEW).std, batch.predictive(X_NEW).std)
    more = [jp.posterior(model, X_NEW, T, prior=prior) for prior in (belief, batch)]
    assert_close(more[0].log_evidence, more[1].log_evidence)


def test_large_blocks_of_plain_singular_and_nearly_singular_columns():
    x = RNG.normal(size=(9000, 5)) + 3
    x[3000:6000, 4] = x[3000:6000, 3]
    x[6000:, 4] = x[6000:, 3] + 1e-5 * x[6000:, 4]
    t = x @ np.arange(5) + 1e-7 * RNG.normal(size=len(x))
    for rows in slice(3000), slice(3000, 6000), slice(6000, None), slice(None):
        fit = streaming.fit(streamed(jp.Linear(), x[rows], t[rows], [1500]))
        coef, intercept = ridge(x[rows], t[rows])
        assert_close(fit.coef, coef)
        errors = t[rows] - x[rows] @ coef - intercept
        assert_close(fit.noise_variance, np.mean(errors**2), 1e-7)


def test_dependent_and_constant_columns_keep_their_rank_over_many_updates():
    level = RNG.integers(3, size=600)
    x, t = np.column_stack([np.eye(3)[level], np.full(600, 0.1), level]), RNG.normal(size=600)
    fit = streaming.fit(streamed(jp.Linear(), x, t, range(1, 600)))
    assert fit.rank == 2
    assert_close(fit.coef, ridge(x, t)[0])


def test_timestamps_and_a_large_offset_in_t():
    x = 1.7e9 + 60 * np.arange(50)
    fit = streaming.fit(streamed(jp.Linear(), x, 1e9 + 0.25 * (x - x[0]), [1, 2, 20]))
    assert_close(fit.coef, [0.25], 1e-13)


@pytest.mark.parametrize(
    ("basis", "penalty", "intercept"),
    [
        (Polynomial(9), None, True),
        (Polynomial(3), Ridge(0.1), "penalized"),
        (Polynomial(3), Ridge(0.1), False),
        ((Polynomial(3), Standardize([1.0, 2.0, 3.0], [4.0, 5.0, 6.0])), Lasso(0.1), True),
        ((Polynomial(3), Standardize([1.0, 2.0, 3.0], [4.0, 5.0, 6.0])), Ridge(0.1), True),
    ],
)
def test_a_polynomial_follows_sorted_rows_that_start_with_one(basis, penalty, intercept):
    x = np.linspace(5, 7, 60)
    t, model = np.sin(3 * x), jp.Linear(basis, penalty=penalty, intercept=intercept)
    fit, batch = streaming.fit(streamed(model, x, t, range(1, 60))), jp.fit(model, x, t)
    assert_close(fit.predict(x), batch.predict(x))
    assert_close(fit.coef, batch.coef)


def test_the_certified_digits_of_filip(data_dir):
    t, x = np.loadtxt(data_dir / "nist" / "Filip.csv", delimiter=",", skiprows=1, unpack=True)
    model = jp.Linear(Polynomial(10))
    fit = streaming.fit(streamed(model, x, t, range(1, len(x), 3)))
    np.testing.assert_allclose(fit.coef, jp.fit(model, x, t).coef, rtol=1e-11)


def test_the_first_rows_place_the_basis():
    model, x = jp.Linear(jp.bases.Gaussian(4), penalty=Ridge(0.1)), X[:, 0]
    state = streamed(model, x, T, [12])
    placed = jp.fit(model, x[:12], T[:12]).placed_model
    assert_close(streaming.fit(state, model).coef, jp.fit(placed, x, T).coef)
    with pytest.raises(ValueError, match="placed basis"):
        streaming.merge(state, streaming.init(model, x[12:], T[12:]))
    with pytest.raises(ValueError, match="basis differs"):
        streaming.fit(state, jp.Linear(jp.bases.Gaussian(5)))
    other = jp.replace(placed, {"basis.width": 9.0})
    assert jax.jit(streaming.fit)(state, other).status == jp.Status.INVALID_INPUT


def test_float32_chunks_far_from_zero():
    x = (1000 + RNG.normal(size=(40_000, 2))).astype(np.float32)
    t = (x @ [1, -2] + RNG.normal(size=len(x))).astype(np.float32)
    coef, intercept = ridge(x.astype(float), t.astype(float))
    with jax.enable_x64(False):
        fit = streaming.fit(streamed(jp.Linear(), x, t, range(40, len(x), 40)))
        assert fit.coef.dtype == np.float32
        assert_close(fit.coef, coef, 3e-6)
        assert_close(fit.noise_variance, np.var(t - x @ coef - intercept), 1e-5)


def test_float32_judges_the_whole_stream_and_not_a_narrow_chunk():
    x = np.concatenate([[0, 1], np.linspace(0.5, 0.500001, 8)])
    with jax.enable_x64(False):
        assert_close(streaming.fit(streamed(jp.Linear(), x, 2 * x, [2])).coef, [2.0], 1e-5)
        times = 1.7e9 + 60 * np.arange(10)[:, None] * [1, 1]
        with pytest.raises(jp.FitError, match="jax_enable_x64"):
            streaming.fit(streamed(jp.Linear(), times.astype(np.float32), x, range(1, 10)))


def test_float32_refuses_what_it_has_rounded_away_one_row_at_a_time():
    steps, model = np.arange(10.0), jp.Linear()
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match=r"x column 0 varies by 4\.5 .*jax_enable_x64"):
            streaming.fit(streamed(model, 1.7e9 + steps, steps, range(1, 10)))
        a, b = (streaming.init(model, [i], [1e9 + i]) for i in (1.0, 2.0))
        with pytest.raises(ValueError, match=r"t varies by 0\.5"):
            streaming.fit(streaming.merge(a, b))
        constant = streamed(model, steps, np.full(10, 1e9 + 1), range(1, 10))
        assert streaming.fit(constant).coef == 0


def test_forgetting_weights_rows_by_their_age_however_they_arrive():
    repeated = np.repeat(np.arange(N), WEIGHTS.astype(int))
    ages = 0.9 ** np.arange(len(repeated))[::-1]
    model = jp.Linear(penalty=Ridge(0.7))
    halves = [
        streaming.init(model, X[i], T[i], WEIGHTS[i], forgetting=0.9)
        for i in np.r_[:N].reshape(2, -1)
    ]
    for state in (
        streamed(model, X, T, [2, 3, 9], WEIGHTS, forgetting=0.9),
        streaming.merge(*halves),
    ):
        assert_close(state.count, ages.sum())
        assert_close(streaming.fit(state).coef, ridge(X[repeated], T[repeated], 0.7, ages)[0])


def test_a_heavy_row_ages_like_any_other():
    state = streaming.init(jp.Linear(), X[:3], T[:3], [1e18, 1, 1], forgetting=0.5)
    assert_close(state.count, 2.0)


@pytest.mark.parametrize("rest", [0.0, 5.0])
def test_a_feature_that_is_idle_for_long_is_forgotten(rest):
    x = RNG.normal(size=(8050, 5))
    x[50:, 0] = rest
    t = x @ np.ones(5) + 0.01 * RNG.normal(size=len(x))
    state = streaming.init(jp.Linear(), x[:50], t[:50], forgetting=0.9)
    for start in range(50, len(x), 50):
        state = streaming.update(state, x[start : start + 50], t[start : start + 50])
        fit = streaming.fit(state)
        assert_close(fit.coef[1:], np.ones(4), 0.02)
        assert abs(fit.coef[0]) < 1.1
    assert fit.coef[0] == 0


@pytest.mark.parametrize(
    ("x", "t", "weights", "message"),
    [
        (np.where(X > 2, np.nan, X), T, None, "x column . holds nan"),
        (X, np.where(T > 5, np.inf, T), None, "t holds inf"),
        (X, T, WEIGHTS - 1, "frequencies"),
        (X[:, :4], T, None, "same columns"),
        (X, TARGETS, None, "same columns"),
    ],
)
def test_a_bad_chunk_is_refused(x, t, weights, message):
    state = streaming.init(jp.Linear(), X, T)
    with pytest.raises(ValueError, match=message):
        streaming.update(state, x, t, weights)
    assert_close(streaming.fit(state).coef, ridge(X, T)[0])


def test_under_scan_a_bad_chunk_is_counted_and_left_out():
    x, t = X.reshape(4, 6, -1).copy(), T.reshape(4, 6)
    x[2, 3, 1] = np.nan

    @jax.jit
    def run(x, t):
        state = streaming.init(jp.Linear(), x[0], t[0])
        return jax.lax.scan(lambda s, c: (streaming.update(s, *c), None), state, (x[1:], t[1:]))[0]

    state, kept = run(x, t), np.r_[:12, 18:N]
    assert (state.rejected, state.count) == (1, 18)
    with pytest.warns(UserWarning, match="1 chunk"):
        assert_close(streaming.fit(state).coef, ridge(X[kept], T[kept])[0])


def test_rows_without_weight_add_nothing():
    state, wild = streaming.init(jp.Linear(), X, T), np.full_like(X, np.nan)
    for update in streaming.update, jax.jit(streaming.update):
        after = update(update(state, wild, T, np.zeros(N)), X[:0], T[:0])
        assert (after.count, after.rejected) == (N, 0)
        assert_close(streaming.fit(after).coef, ridge(X, T)[0])


def test_frames_are_matched_by_name_and_levels_are_kept():
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.tile(["a", "b", "c"], N // 3)})
    model = jp.Linear(jp.bases.Columns({"kind": jp.bases.OneHot()}), penalty=Ridge(1.0))
    state = streaming.init(model, frame[:6], T[:6])
    state = streaming.update(state, frame[6:7], T[6:7])
    state = streaming.update(state, frame[7:][["kind", "size"]], T[7:])
    fit, batch = streaming.fit(state, model), jp.fit(model, frame, T)
    assert fit.feature_names == batch.feature_names
    assert_close(fit.predict(frame), batch.predict(frame))
    with pytest.raises(ValueError, match=r"kind.*'z'"):
        streaming.update(state, frame.assign(kind="z"), T)


def test_uneven_chunks_share_their_programs():
    traces = []

    def features(_, x):
        traces.append(x.shape)
        return x

    state = streaming.init(jp.Linear(jp.bases.Custom(features, None)), X, T)
    traces.clear()
    for size in range(1, N):
        state = streaming.update(state, jnp.asarray(X[:size]), T[:size])
    assert not traces
    assert state.count == N + N * (N - 1) / 2


def test_derivatives_in_the_rows_the_forgetting_and_the_model():
    def evidence_and_error(x, t, weights, forgetting, lam, width):
        model = jp.Linear((jp.bases.Gaussian(2, width=width), Polynomial(2)), penalty=Ridge(lam))
        state = streaming.init(model, x[:12], t[:12], weights[:12], forgetting=forgetting)
        belief = streaming.posterior(streaming.update(state, x[12:], t[12:], weights[12:]))
        return belief.log_evidence + jnp.sum(belief.coef**2)

    point = {"x": X[:, 0], "t": T, "weights": WEIGHTS + 1, "forgetting": 0.95}
    derivative_checker(evidence_and_error)(point | {"lam": 0.5, "width": 1.5})


def test_a_batch_of_penalties_from_one_state():
    state, lams = streaming.init(jp.Linear(), X, T), np.array([0.1, 10.0])
    fits = jax.vmap(lambda lam: streaming.fit(state, jp.Linear(penalty=Ridge(lam))))(lams)
    assert_close(fits.coef, [ridge(X, T, lam)[0] for lam in lams])


class Laplace(Gaussian):
    def log_prob(self, f, t):
        return -jnp.abs(t - f) - np.log(2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: streaming.init(jp.Linear(None, jp.likelihoods.Poisson()), X, T), TypeError, "sgd"),
        (lambda: streaming.init(jp.Linear(None, Laplace()), X, T), TypeError, "sgd"),
        (lambda: streaming.init(jp.CellVote(2), X, T), TypeError, "Linear"),
        (lambda: streaming.init(jp.Linear(), X, T, forgetting=1.5), ValueError, "at most 1"),
        (lambda: streaming.init(jp.Linear(Polynomial(20)), X, T), ValueError, "limit"),
        (lambda: streaming.fit(jp.Linear()), TypeError, "streaming.init"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
