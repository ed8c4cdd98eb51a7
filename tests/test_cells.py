"""`CellVote`, against NumPy's histograms and a dictionary of cells."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from common import assert_close, derivative_checker
from scipy.optimize import minimize_scalar

import jaxprml as jp

N = 60
_rng = np.random.default_rng(0)
X = _rng.normal(size=(N, 2))
T = np.digitize(X.sum(axis=1) + _rng.normal(size=N), [-0.5, 1])
X_NEW = 1.5 * _rng.normal(size=(N, 2))
ONES, WEIGHTS = np.ones(N), np.tile([0.0, 1, 2, 5], N // 4)
MODEL = jp.CellVote(4)


def reference(bins, x, t, new, smoothing=0.0):
    """The probabilities at `new`, from a dictionary keyed by tuples of bin numbers."""
    x, new = np.asarray(x, float), np.asarray(new, float)
    edges = [np.linspace(column.min(), column.max(), bins + 1)[1:-1] for column in x.T]

    def cells(rows):
        return zip(*map(np.digitize, rows.T, edges), strict=True)

    votes, priors = collections.defaultdict(lambda: np.zeros(3)), np.bincount(t, None, 3) / len(t)
    for cell, label in zip(cells(x), t, strict=True):
        votes[cell][label] += 1
    found = [votes[c] + smoothing * priors if votes[c].any() else priors for c in cells(new)]
    return np.array([row / row.sum() for row in found])


@pytest.mark.parametrize("smoothing", [0, 1.5])
def test_cells_vote_and_empty_ones_give_the_priors(smoothing):
    fit = jp.fit(jp.CellVote(4, smoothing=smoothing), X, T, weights=ONES)
    expected = reference(4, X, T, X_NEW, smoothing)
    assert_close(fit.predict_proba(X_NEW), expected)
    assert np.array_equal(fit.predict(X_NEW), expected.argmax(axis=1))
    assert_close(fit.objective, -np.log(reference(4, X, T, X, smoothing)[np.arange(N), T]).sum())
    empty = np.asarray(fit.votes_at(X_NEW)).sum(axis=1) == 0
    assert empty.any()
    assert np.all(fit.predict(X_NEW)[empty] == np.bincount(T).argmax())
    assert repr(fit) == "CellVoteFit(CONVERGED, bins=4, 3 classes, 2 inputs)"


def test_a_given_grid_holds_numpys_histograms():
    fit = jp.fit(jp.CellVote([3, 5], low=-4, high=[3, 4]), X, T)
    counts, *edges = np.histogramdd(np.c_[X, T], (3, 5, 3), [(-4, 3), (-4, 4), (0, 3)])
    middles = np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges[0][:2]), indexing="ij")
    assert_close(fit.votes_at(np.stack(middles, -1).reshape(-1, 2)), counts.reshape(-1, 3))
    assert fit.num_occupied == np.count_nonzero(counts.sum(axis=2))


@pytest.mark.parametrize(("bins", "inputs", "x64"), [(2, 200, False), (1000, 40, True)])
def test_cells_stay_apart_in_any_dimension(bins, inputs, x64):
    # Rows that differ in one input alone would share a code if any digit overflowed.
    x = np.vstack([np.zeros(inputs), np.eye(inputs), np.eye(inputs)[::3]])
    t, new = np.arange(len(x)) % 3, np.vstack([x, np.tri(inputs)])
    with jax.enable_x64(x64), jax.numpy_rank_promotion("raise"):
        fit = jp.fit(jp.CellVote(bins), x, t)
        proba, occupied = fit.predict_proba(new), int(fit.num_occupied)
    assert occupied == inputs + 1
    assert proba.dtype == (np.float64 if x64 else np.float32)
    assert_close(proba, reference(bins, x, t, new), 1e-6)
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(fit)) < x.nbytes


def test_oil_flow_gets_worse_as_inputs_are_added(data_dir):
    train, test = (pd.read_csv(data_dir / f"prml/oil_{part}.csv") for part in ("train", "test"))
    inputs = ["x6", "x7", "x1", "x2", "x3", "x4", "x5", "x8", "x9", "x10", "x11", "x12"]
    errors, empty = [], []
    for count in 2, 6, 12:
        x = train[inputs[:count]]
        fit = jp.fit(jp.CellVote(10), x, train["class"])
        assert_close(fit.predict_proba(test), reference(10, x, train["class"], test[x.columns]))
        errors.append(np.mean(fit.predict(test) != test["class"]))
        empty.append(np.mean(np.asarray(fit.votes_at(test)).sum(axis=1) == 0))
    assert errors[0] < errors[1] < errors[2]
    assert errors[2] > 2 * errors[0]
    assert empty[0] < 0.05 < empty[1] < empty[2]


@pytest.mark.parametrize(("scale", "offset"), [(1e-3, 0), (0.1, 0.7), (1e7, 0), (0.3, 1.7e9)])
def test_units_do_not_matter_even_on_the_edges_of_cells(scale, offset):
    x = np.clip(np.round(2 * X), -4, 4)
    fit = jp.fit(MODEL, x * scale + offset, T, weights=ONES)
    assert_close(fit.predict_proba(x * scale + offset), reference(4, x, T, x))


def test_a_constant_input_has_one_bin():
    fit = jp.fit(MODEL, np.c_[X[:, 0], np.where(T, 0.1 + 0.2, 0.3)], T, weights=ONES)
    assert_close(fit.predict_proba(X_NEW), reference(4, X[:, :1], T, X_NEW[:, :1]))


def test_weights_equal_repeated_rows():
    rows = np.repeat(np.arange(N), WEIGHTS.astype(int))
    for unused in 50.0, 1e200, np.nan:
        fit = jp.fit(MODEL, np.where(WEIGHTS[:, None] == 0, unused, X), T, weights=WEIGHTS)
        assert_close(fit.predict_proba(X_NEW), reference(4, X[rows], T[rows], X_NEW))


def test_a_class_without_weight_keeps_its_column():
    proba = jp.fit(MODEL, X, T, weights=1.0 * (T != 1)).predict_proba(X_NEW)
    assert_close(proba, reference(4, X[T != 1], T[T != 1], X_NEW))
    assert not np.any(proba[:, 1])


def test_two_cells_give_their_frequencies():
    fit = jp.fit(jp.CellVote(2), [0] * 4 + [1] * 4, [0, 0, 0, 1, 0, 1, 1, 1])
    assert fit.predict_proba([0, 1])[:, 1].tolist() == [0.25, 0.75]
    assert_close(fit.decision_function([0, 1]), np.log([1 / 3, 3]))


@pytest.mark.parametrize("library", [pd, pl])
def test_frame_columns_are_matched_by_name(library):
    fit = jp.fit(MODEL, library.DataFrame({"a": X[:, 0], "b": X[:, 1]}), T, weights=ONES)
    new = library.DataFrame({"b": X_NEW[:, 1], "a": X_NEW[:, 0]})
    assert_close(fit.predict_proba(new), reference(4, X, T, X_NEW))


def test_a_batch_with_a_failed_lane():
    xs = np.stack([X, X**3, np.where(X > 2, np.nan, X)])
    fits = jax.jit(jax.vmap(lambda x: jp.fit(MODEL, x, T)))(xs)
    assert fits.ok.tolist() == [True, True, False]
    proba = fits.predict_proba(X_NEW)
    assert_close(proba[:2], [reference(4, x, T, X_NEW) for x in xs[:2]])
    assert np.isnan(proba[2]).all()
    traced = jax.jit(fits[0].predict_index)(np.array([[np.nan, 0], [0, np.inf], X_NEW[0]]))
    assert traced.tolist() == [-1, -1, proba[0, 0].argmax()]


FOLDS = np.arange(N) % 3


def brier(bins, smoothing):
    """The cross-validated score of the reference."""
    total = 0
    for held in np.arange(3)[:, None] == FOLDS:
        proba = reference(bins, X[~held], T[~held], X[held], smoothing)
        total += np.sum((proba - np.eye(3)[T[held]]) ** 2)
    return total / N


def test_tune_finds_the_best_smoothing():
    result = jp.tune(MODEL, X, T, over=["smoothing"], criterion=jp.criteria.KFold(folds=FOLDS))
    best = minimize_scalar(lambda s: brier(4, s), bounds=(0, 100))
    assert_close(result.best_params["smoothing"], best.x, 1e-3)
    assert_close(result.best_score, best.fun, 1e-7)


def test_score_and_sweep_give_the_brier_score_of_refits():
    criterion, over = jp.criteria.KFold(folds=FOLDS), {"bins": [1, 4], "smoothing": [0, 2]}
    result = jp.sweep(MODEL, X, T, over=over, criterion=criterion, weights=ONES)
    assert_close(result.scores, [[brier(b, s) for s in over["smoothing"]] for b in over["bins"]])
    assert result.best_params == {"bins": 4, "smoothing": 2}
    assert_close(jp.score(MODEL, X, T, criterion), brier(4, 0))


def test_derivatives_match_finite_differences():
    def loss(weights, smoothing):
        model = jp.CellVote(4, range(4), smoothing)
        score = jp.score(model, X, T, jp.criteria.HoldOut(X_NEW, T), weights=weights)
        return score + jp.fit(model, X, T, weights=weights).objective / N

    check = derivative_checker(loss)
    check({"weights": WEIGHTS + 0.5, "smoothing": 0.7})
    check({"weights": WEIGHTS, "smoothing": 0.0}, along=["weights"])


def test_the_gradient_in_x_is_zero():
    gradient = jax.jit(jax.grad(lambda x: jnp.sum(jp.fit(MODEL, x, T).predict_proba(x) ** 2)))(X)
    assert np.array_equal(gradient, np.zeros_like(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        *((lambda b=b: jp.CellVote(b), "bins must be a whole") for b in (0, 2.5, "3", [], 2**25)),
        (lambda: jp.CellVote(3, smoothing=-1), "smoothing must be finite and at least 0"),
        (lambda: jp.CellVote(3, smoothing=[1, 2]), "smoothing must be one number"),
        (lambda: jp.fit(jp.CellVote((2, 3, 4)), X, T), "bins must be .* each of the 2 inputs"),
        (lambda: jp.fit(jp.CellVote(4, low=[0, 0, 0]), X, T), "low must be .* each of the 2"),
        (lambda: jp.fit(jp.CellVote(4, low=9), X, T), "low lies above high"),
        (lambda: jp.fit(MODEL, np.where(X > 2, np.inf, X), T, weights=ONES), "holds inf in row"),
        (lambda: jp.fit(MODEL, X, T, weights=0 * ONES), "All weights are 0"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()
