"""Information measures against SciPy, scikit-learn, closed forms and exact arithmetic."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from common import assert_close, derivative_checker
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.spatial import KDTree
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression
from sklearn.metrics import mutual_info_score

from bench.workloads import WORKLOADS
from jaxprml import information as info
from jaxprml.information.neighbors import line_up, plane_radius, tie_breaker

rng = np.random.default_rng(0)
P, Q = rng.dirichlet(np.ones(4), (2, 3))
WITH_ZEROS = P * [[0, 1, 1, 1], [1, 1, 0, 0], [0, 0, 0, 1]]
COUNTS = rng.integers(0, 9, (3, 4)) * [1, 1, 0, 1]
_roots = rng.normal(size=(2, 3, 5))
COV_P, COV_Q = _roots @ _roots.mT
MEAN_P, MEAN_Q = rng.normal(size=(2, 3))

ROWS = 1500
X = rng.normal(size=(ROWS, 3))
T = X[:, 0] + 0.75 * rng.normal(size=ROWS)
LABELS = np.digitize(T, [-1, 0.5])
from_samples = info.mutual_information_from_samples

each_dtype = pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-13), (np.float32, 3e-6)])


@each_dtype
def test_measures_agree_with_scipy(dtype, rtol):
    p, q = WITH_ZEROS.astype(dtype), Q.astype(dtype)
    entropy, divergence = stats.entropy(WITH_ZEROS, axis=1), stats.entropy(WITH_ZEROS, Q, axis=1)
    pairs = [
        (info.entropy(p), entropy),
        (info.entropy(p, base=2), stats.entropy(WITH_ZEROS, base=2, axis=1)),
        (info.kl_divergence(p, q), divergence),
        (info.cross_entropy(p, q), entropy + divergence),
        (info.information_content(q, base=10), -np.log10(Q)),
    ]
    for found, expected in pairs:
        assert found.dtype == dtype
        assert_close(found, expected, rtol)


def test_axes_and_broadcasting():
    assert_close(info.entropy(P, axis=0), stats.entropy(P, axis=0))
    assert_close(info.entropy(COUNTS, axis=(0, 1)), stats.entropy(COUNTS.ravel()))
    pairwise = stats.entropy(P[:, None], Q, axis=-1)
    assert_close(info.kl_divergence(P[:, None], Q), pairwise)
    tables = np.stack([COUNTS, P], axis=1)
    expected = [info.mutual_information(COUNTS), info.mutual_information(P)]
    assert_close(info.mutual_information(tables, axis=(0, 2)), np.array(expected))


def test_logits_mean_their_softmax():
    with np.errstate(divide="ignore"):
        p, q = np.log(WITH_ZEROS) + 7, np.log(Q) - 900
    for measure in (info.kl_divergence, info.cross_entropy):
        expected = measure(WITH_ZEROS, Q)
        assert_close(measure(p, q, logits=True), expected)
        assert_close(measure(p, Q, logits="p"), expected)
        assert_close(measure(WITH_ZEROS, q, logits="q"), expected)
    for measure in (info.entropy, info.mutual_information, info.conditional_entropy):
        assert_close(measure(p, logits=True), measure(WITH_ZEROS))
    assert_close(info.information_content(q, logits=True, axis=0), -special.log_softmax(q, 0))


def test_tables_agree_with_scikit_learn_and_the_chain_rule():
    joint, rows, columns = (stats.entropy(c) for c in (COUNTS.ravel(), *map(COUNTS.sum, (1, 0))))
    expected = mutual_info_score(None, None, contingency=COUNTS)
    for table in (COUNTS, COUNTS / COUNTS.sum(), COUNTS.tolist(), pd.DataFrame(COUNTS)):
        assert_close(info.mutual_information(table), expected)
        assert_close(info.conditional_entropy(table), joint - rows)
    assert_close(info.conditional_entropy(COUNTS, axis=(1, 0)), joint - columns)
    assert 0 <= info.mutual_information(np.outer(P[:, 0], Q[0])) < 1e-30


def test_a_tiny_divergence_keeps_its_digits_and_its_sign():
    assert info.kl_divergence([0.3, 0.7], [0.3 + 1e-9, 0.7 - 1e-9]) == pytest.approx(
        0.5e-18 * (1 / 0.3 + 1 / 0.7), rel=1e-6, abs=0
    )
    for dtype in (np.float64, np.float32):
        p = np.random.default_rng(1).dirichlet(np.ones(4), 2000).astype(dtype)
        assert info.kl_divergence(p, np.nextafter(p, np.array([0, 1, 0, 1], dtype))).min() >= 0
        assert not info.kl_divergence(p, p).any()


@pytest.mark.parametrize("low", [-np.inf, -800.0])
def test_a_vanishing_logit_leaves_the_entropy_flat(low):
    entropy = jax.value_and_grad(partial(info.entropy, logits=True))
    value, gradient = entropy(np.array([low, 0, 0]))
    assert_close(value, math.log(2), 1e-15)
    assert_allclose(gradient, 0, atol=1e-16)


def test_extreme_logits_stay_exact():
    assert info.entropy([0, -50.0], logits=True) == pytest.approx(51 * math.exp(-50), abs=0)
    assert info.kl_divergence([0, 0.0], [0, -800.0], logits=True) == pytest.approx(400 - np.log(2))
    assert info.kl_divergence([0, -800.0], [0, -np.inf], logits=True) == np.inf
    assert info.cross_entropy([0.5, 0.5], [1, 0]) == np.inf
    assert info.kl_divergence([1, 0], [1, 0]) == 0


@pytest.mark.parametrize("x64", [True, False])
def test_int32_counts_do_not_overflow(x64):
    counts = np.array([[40000, 10000], [10000, 40000]], np.int32)
    with jax.enable_x64(x64):
        for table in (counts, counts * 50000):
            assert info.mutual_information(table) == pytest.approx(0.192745, abs=1e-6)
        assert jax.jit(info.mutual_information)(table) == pytest.approx(0.192745, abs=1e-6)


def test_probabilities_beyond_float32_are_not_rounded_to_zero():
    with jax.enable_x64(False):
        assert_close(info.cross_entropy([0, 1], [1, 1e-60]), 60 * math.log(10), 1e-6)
        assert_close(info.information_content(1e-60), 60 * math.log(10), 1e-6)
        assert_close(info.entropy([1e60, 1e60]), math.log(2), 1e-6)


def all_measures(p, q, base):
    return jnp.stack(
        [
            info.entropy(p, base=base).sum(),
            info.entropy(q, logits=True).sum(),
            info.cross_entropy(p, q).sum(),
            info.kl_divergence(p, q).sum(),
            info.kl_divergence(p, q, logits=True).sum(),
            info.conditional_entropy(p),
            info.mutual_information(p),
            info.information_content(q).sum(),
            info.log_multiplicity(60 * p).sum(),
        ]
    )


def test_derivatives_match_differences():
    check = derivative_checker(lambda **point: all_measures(**point) @ np.arange(1.0, 10))
    check({"p": P, "q": Q, "base": 2.0})
    check({"p": P, "q": P, "base": 2.0})


def test_derivatives_are_finite_at_zero_probability():
    p = WITH_ZEROS * [[1], [1], [0.5]]
    for derivative in jax.jit(jax.jacrev(all_measures, (0, 1)))(p, WITH_ZEROS, 2.0):
        assert np.isfinite(derivative).all()
    assert jax.grad(info.entropy)(np.array([0, 0.5, 0.5]))[0] > 100


def test_a_bad_lane_is_nan_and_spares_the_others():
    lanes = np.stack([P, P - 0.1, P * np.nan])
    found = jax.jit(jax.vmap(all_measures, (0, None, None)))(lanes, Q, 2.0)
    assert_close(found[0], all_measures(P, Q, 2.0))
    assert np.isnan(np.asarray(found)[1:, [0, 2, 3, 5, 6, 8]]).all()
    slopes = jax.jit(jax.vmap(jax.grad(info.entropy)))(np.array([[0.5, 0.5], [-0.5, 1.5], [0, 0]]))
    assert np.isnan(slopes).all(axis=1).tolist() == [False, True, True]
    assert np.isnan(jax.jit(lambda base: info.entropy(P, base=base))(0.5)).all()


def test_log_multiplicity_is_the_multinomial_coefficient():
    counts = np.array([[0, 0, 0], [7, 0, 0], [3, 2, 1], [19, 20, 21], [1000, 1, 0], [900, 50, 333]])
    exact = [math.factorial(sum(n)) // math.prod(map(math.factorial, n)) for n in counts.tolist()]
    assert_allclose(info.log_multiplicity(counts), list(map(math.log, exact)), 1e-13, 1e-13)
    assert_close(info.log_multiplicity(np.float32([1e8, 1])), math.log(1e8 + 1), 1e-6)


def test_log_multiplicity_tends_to_n_times_the_entropy():
    sizes = 10.0 ** np.arange(2, 8)
    shortfall = sizes * stats.entropy(P[0]) - info.log_multiplicity(sizes[:, None] * P[0])
    assert (np.diff(shortfall / sizes) < 0).all()
    # Stirling's formula gives the rate too.
    assert_close(shortfall[-1], (3 * np.log(2e7 * np.pi) + np.log(P[0]).sum()) / 2, 1e-5)


def textbook_divergence(mean_p, p, mean_q, q):
    shift, log_ratio = mean_p - mean_q, np.linalg.slogdet(q)[1] - np.linalg.slogdet(p)[1]
    return (np.trace(np.linalg.solve(q, p + np.outer(shift, shift))) - len(p) + log_ratio) / 2


@each_dtype
def test_gaussians_agree_with_scipy_and_the_textbook(dtype, rtol):
    both = np.stack([COV_P, COV_Q])
    entropies = [stats.multivariate_normal(cov=cov).entropy() for cov in both]
    assert_close(info.gaussian_entropy(both.astype(dtype)), np.array(entropies), rtol)
    arguments = MEAN_P, both, MEAN_Q, COV_Q
    found = info.gaussian_kl_divergence(*(a.astype(dtype) for a in arguments), base=2)
    expected = [textbook_divergence(MEAN_P, cov, MEAN_Q, COV_Q) / np.log(2) for cov in both]
    assert found.dtype == dtype
    assert_close(found, np.array(expected), 10 * rtol)


def test_gaussians_in_any_units():
    assert_close(info.gaussian_entropy(4), stats.norm(scale=2).entropy())
    units = np.array([1e-8, 1, 1e8])
    square = np.outer(units, units)
    found = info.gaussian_kl_divergence(
        MEAN_P * units, COV_P * square, MEAN_Q * units, COV_Q * square
    )
    assert_close(found, textbook_divergence(MEAN_P, COV_P, MEAN_Q, COV_Q))
    close = info.gaussian_kl_divergence(MEAN_P, COV_P * (1 + 1e-9), MEAN_P, COV_P)
    assert_close(close, 3e-18 / 4, 1e-5)
    with jax.enable_x64(False):
        assert info.gaussian_kl_divergence(1.7e9 + 2, 1, 1.7e9, 1) == 2


def test_gaussian_derivatives_and_bad_lanes():
    def total(mean, p, q):
        p, q = p @ p.T, q @ q.T
        return info.gaussian_kl_divergence(mean, p, MEAN_Q, q) + info.gaussian_entropy(p)

    check = derivative_checker(total)
    check({"mean": MEAN_P, "p": _roots[0], "q": _roots[1]})
    check({"mean": MEAN_Q, "p": _roots[0], "q": _roots[0]})
    lanes = np.stack([COV_P, -COV_P, np.tril(COV_P), np.ones((3, 3))])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(info.gaussian_entropy)))(lanes)
    assert_close(slopes[0], np.linalg.inv(COV_P) / 2)
    assert np.isnan(values[1:]).all()
    assert np.isnan(slopes[1:]).all()


def test_samples_agree_with_scikit_learn():
    expected = mutual_info_regression(X, T, random_state=0)
    assert_close(from_samples(X, T), expected)
    assert abs(expected[0] - math.log(1.25 / 0.75)) < 0.04
    # Groups of one row are left out, and one of two rows has a single neighbour.
    labels = np.concatenate([[7, 8, 9, 9], LABELS[4:]])
    found = from_samples(X, labels, discrete_t=True)
    assert_allclose(found, mutual_info_classif(X, labels, random_state=0), atol=2 / ROWS)
    found = from_samples(X, LABELS, discrete_t=True, neighbors=7)
    assert_close(found, mutual_info_classif(X, LABELS, n_neighbors=7, random_state=0))


def test_frames_mix_labels_and_numbers():
    words = np.array(["low", "mid", "high"])[np.digitize(X[:, 0], [-1, 1])]
    columns = {"word": words, "number": X[:, 0], "id": 2**60 + (X[:, 1] > 0)}
    expected = np.array(
        [
            mutual_info_score(words, LABELS),
            mutual_info_classif(X[:, :1], LABELS, random_state=0)[0],
            mutual_info_score(X[:, 1] > 0, LABELS),
        ]
    )
    t = np.array(["a", "b", "c"])[LABELS]
    for frame, discrete in [
        (pd.DataFrame(columns), ["word", "id"]),
        (pl.DataFrame(columns), [True, False, True]),
        (pd.DataFrame(columns).to_numpy().tolist(), [0, -1]),
    ]:
        assert_close(from_samples(frame, t, discrete_x=discrete, discrete_t=True), expected)
    swapped = from_samples(pd.Series(t, dtype="category"), X[:, 0], discrete_x=True)
    assert_close(swapped, expected[1])


def test_the_neighbour_search_is_exact_on_awkward_shapes():
    @jax.jit
    def search(x, y):
        lines = [
            line_up(v, tie_breaker(jax.random.key(j), ROWS, float)) for j, v in enumerate([x, y])
        ]
        return plane_radius(*lines, 3), jnp.stack([line.values[line.places] for line in lines], 1)

    a, b, c = X.T
    grid = np.arange(float(ROWS))
    shapes = [
        (a / c, b / c),
        (a * (c > 0), b * (c < 0)),
        (grid, grid[::-1]),
        (a.round(), b.round()),
    ]
    for x, y in [*shapes, (np.append(1e9, a[1:]), np.append(1e9, b[1:]))]:
        radius, points = search(x, y)
        np.testing.assert_array_equal(radius, KDTree(points).query(points, 4, p=np.inf)[0][:, 3])


def test_repeated_values_do_not_bias_the_estimate():
    rounded = np.column_stack([X[:, 1].round(1), np.maximum(X[:, 2], 0), np.ones(ROWS)])
    found = from_samples(rounded, np.sort(T).round(1))
    assert found.max() < 0.04
    assert found[2] == 0
    # Labels that are passed as numbers still give their mutual information.
    signs = (X > 0).astype(float)
    expected = [mutual_info_score(column, LABELS) for column in signs.T]
    assert_allclose(from_samples(signs, LABELS), expected, atol=0.04)
    reseeded = from_samples(signs, LABELS, seed=1)
    assert (reseeded != from_samples(signs, LABELS)).any()
    assert_close(from_samples(signs, LABELS, seed=jax.random.key(1)), reseeded)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_that_crowd_in_float32_keep_their_information(dtype):
    rng = np.random.default_rng(0)
    u, coin, missing = rng.normal(size=3000), rng.random(3000) < 0.5, rng.random(3000) < 0.6
    x = np.column_stack([np.exp(8 * u), 1 / (1 + np.exp(12 * u)), np.where(missing, -1e9, u)])
    with jax.enable_x64(False):
        chance, sign = (from_samples(x.astype(dtype), t, discrete_t=True) for t in (coin, u > 0))
    assert chance.max() < 0.02
    assert_allclose(sign, np.log(2) * np.array([1, 1, 0.4]), atol=0.03)


def test_samples_in_any_units_and_precision():
    expected = from_samples(X, T)
    assert_allclose(from_samples(X * [1e200, 1e-200, 1] + [0, 0, 1e6], -T), expected, atol=1e-9)
    with jax.enable_x64(False):
        found = from_samples(1.7e9 + X, 1e-60 * T)
    assert found.dtype == np.float32
    assert_allclose(found, expected, atol=1e-3)


def test_samples_under_transformations():
    def both(x, labels):
        with_labels = from_samples(x, labels, discrete_t=True)
        slope = jax.grad(lambda x: from_samples(x, T).sum())(x)
        return from_samples(x, T), with_labels, slope

    spoiled = X.copy()
    spoiled[5, 1] = np.nan
    numbers, labels, slope = jax.jit(jax.vmap(both, (0, None)))(np.stack([X, spoiled]), LABELS)
    for found, expected in [
        (numbers, from_samples(X, T)),
        (labels, from_samples(X, LABELS, discrete_t=True)),
    ]:
        assert_allclose(found, [expected, expected * np.array([1, np.nan, 1])], atol=1e-12)
    assert not slope.any()


@pytest.mark.parametrize("row", ["information-regression", "information-classes"])
def test_the_benchmark_judge_passes_a_peer_and_refuses_a_slip(row):
    workload = WORKLOADS[row]
    data = workload.make_data(np.random.default_rng(0), 0.02)
    judge, found = workload.make_judge(**data), workload.peers[0].prepare()(**data)["information"]
    assert judge(found)["nats"] < workload.limits["nats"] < judge(1.01 * found)["nats"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: info.entropy([0.5, -0.5]), r"p\[1\] is -0.5.*logits=True"),
        (lambda: info.entropy([[1, 1], [0, 0]]), r"p\[1, :\] is all 0"),
        (lambda: info.entropy([0, np.inf], logits=True), r"p\[1\] is inf"),
        (lambda: info.entropy([-np.inf], logits=True), "all -inf"),
        (lambda: info.entropy([]), "no outcomes"),
        (lambda: info.entropy(P, axis=2), "axis=2"),
        (lambda: info.entropy(P, base=1), "base must be"),
        (lambda: info.entropy(["a", "b"]), "p holds text"),
        (lambda: info.information_content([2, 3]), "p must be between 0 and 1"),
        (lambda: info.kl_divergence(P, [np.nan] * 4), r"q\[0\] is nan"),
        (lambda: info.kl_divergence(P, [1]), r"p has shape \(3, 4\) and q has shape \(1,\)"),
        (lambda: info.kl_divergence(P, Q[:2]), "must broadcast"),
        (lambda: info.cross_entropy(P, Q, logits="both"), "logits must be"),
        (lambda: info.mutual_information([0.5, 0.5]), r"joint has shape \(2,\)"),
        (lambda: info.mutual_information(P, axis=0), "two axes"),
        (lambda: info.log_multiplicity([1, -1]), r"counts\[1\] is -1"),
        (lambda: info.gaussian_entropy([1, 2]), "np.diag"),
        (lambda: info.gaussian_entropy(np.tril(COV_P)), "covariance must be symmetric"),
        (lambda: info.gaussian_entropy(np.outer(MEAN_P, MEAN_P)), "positive definite"),
        (lambda: info.gaussian_kl_divergence(0, 1, 0, -1), "covariance_q must be positive"),
        (lambda: info.gaussian_kl_divergence(0, COV_P, 0, COV_Q), "with one D"),
        (lambda: from_samples(X, T[1:]), r"t must have shape \(1500,\)"),
        (lambda: from_samples(X[:3], T[:3]), "3 rows"),
        (lambda: from_samples(X, T, neighbors=0), "neighbors must be"),
        (lambda: from_samples(X * [1, np.nan, 1], T), "x column 1 holds nan in row 0"),
        (lambda: from_samples(X, ["a"] * ROWS), "discrete_t"),
        (lambda: from_samples(X, T, discrete_t=True), "No label in t occurs twice"),
        (lambda: from_samples(X, T, discrete_x=["age"]), "discrete_x names 'age'"),
        (lambda: from_samples(X, T, discrete_x=[True]), "1 flags"),
        (lambda: from_samples(["a", None], [1, 2], discrete_x=True), "x has no label in row 1"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("measure", [info.kl_divergence, info.cross_entropy])
def test_labelled_outcomes_must_agree(measure):
    p, q = pd.DataFrame(P, columns=list("abcd")), pd.DataFrame(Q, [7, 8, 9], list("abcd"))
    turned = q[list("dcba")]
    for pair in [
        (p.iloc[0], turned.iloc[0]),
        (p, turned),
        (pl.DataFrame(p.to_dict("list")), turned.iloc[0]),
    ]:
        with pytest.raises(ValueError, match=r"p and q are paired by position.*'a' and 'd'"):
            measure(*pair)
    with pytest.raises(ValueError, match="labels are 0 and 7"):
        measure(p, q, axis=0)
    assert_close(measure(p, q), measure(P, Q))
    assert_close(measure(p, Q), measure(P, Q))
    assert_close(measure(*p.iloc[0].align(turned.iloc[0], fill_value=0)), measure(P, Q)[0])
    missing = pd.Series(P[0], [1, 2, 3, np.nan])
    assert_close(measure(missing, missing), measure(P[0], P[0]))


def test_labelled_dimensions_of_gaussians_must_agree():
    mean = pd.Series(MEAN_P, list("abc"))
    with pytest.raises(ValueError, match="mean_p and mean_q are paired by position"):
        info.gaussian_kl_divergence(mean, COV_P, mean.iloc[::-1], COV_Q)
