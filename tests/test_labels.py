"""Labels of any type mean the same, in whatever container they come, traced or not."""

import datetime as dt
import enum

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from common import assert_close

import jaxprml as jp
from jaxprml.labels import Classes, find_classes
from jaxprml.models.fitting import read_call

X = np.array([0.0, 1, 2, 3, 4, 5, 6, 7])
INDEX = np.array([0, 0, 0, 0, 1, 1, 1, 1])
WORDS = ["no"] * 4 + ["yes"] * 4
MODEL = jp.CellVote(2)
DAYS = np.array(["2024-01-01", "2024-06-01"], "datetime64[ns]")


class Answer(enum.StrEnum):
    NO = "no"
    YES = "yes"


FORMS = {
    "list": (INDEX.tolist(), [0, 1]),
    "signs": (2 * INDEX - 1, [-1, 1]),
    "uint8": (INDEX.astype(np.uint8) * 255, [0, 255]),
    "beyond float64": (INDEX + 2**60, [2**60, 2**60 + 1]),
    "floats": (INDEX + 0.5, [0.5, 1.5]),
    "booleans": (INDEX == 1, [False, True]),
    "words": (WORDS, ["no", "yes"]),
    "word tuple": (tuple(WORDS), ["no", "yes"]),
    "word array": (np.array(WORDS), ["no", "yes"]),
    "variable-width words": (np.array(WORDS, "T"), ["no", "yes"]),
    "bytes": (np.array(WORDS, "S"), [b"no", b"yes"]),
    "NumPy scalars": (list(np.array(WORDS)), ["no", "yes"]),
    "enum": (list(map(Answer, WORDS)), list(Answer)),
    "times": (DAYS[INDEX], DAYS),
    "dates": (
        [dt.date(2024, 1, 1 + i) for i in INDEX],
        [dt.date(2024, 1, d) for d in (1, 2)],
    ),
    "pandas words": (pd.Series(WORDS, index=range(8, 0, -1)), ["no", "yes"]),
    "pandas objects": (pd.Series(INDEX, dtype=object), [0, 1]),
    "pandas Int64": (pd.Series(INDEX, dtype="Int64"), [0, 1]),
    "pandas boolean": (pd.Series(INDEX == 1, dtype="boolean"), [False, True]),
    "pandas string": (pd.Series(WORDS, dtype="string"), ["no", "yes"]),
    "pandas category": (pd.Series(pd.Categorical(WORDS, ["yes", "unused", "no"])), ["no", "yes"]),
    "pandas int category": (pd.Series(INDEX + 5, dtype="category"), [5, 6]),
    "pandas Categorical": (pd.Categorical(WORDS), ["no", "yes"]),
    "pandas cut": (pd.cut(pd.Series(X), [-1, 3, 7]), [pd.Interval(-1, 3), pd.Interval(3, 7)]),
    "pandas Index": (pd.Index(WORDS), ["no", "yes"]),
    "polars words": (pl.Series(WORDS), ["no", "yes"]),
    "polars booleans": (pl.Series(INDEX == 1), [False, True]),
    "polars Categorical": (pl.Series(WORDS, dtype=pl.Categorical), ["no", "yes"]),
    "polars Enum": (pl.Series(WORDS, dtype=pl.Enum(["yes", "no"])), ["no", "yes"]),
}


def types(labels):
    return [type(label) for label in np.asarray(labels, object).tolist()]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_labels_comes_back_as_it_was(form):
    t, classes = FORMS[form]
    fit = jp.fit(MODEL, X, t)
    assert list(fit.classes) == list(classes)
    assert types(fit.classes) == types(classes)
    assert list(fit.predict(X)) == [classes[i] for i in INDEX]
    assert np.array_equal(fit.predict_index(X), INDEX)
    given = Classes.of(fit.classes[::-1])
    assert np.array_equal(given.indices_of("t", t), 1 - INDEX)


@pytest.mark.parametrize(
    "t", [np.array(WORDS)[:, None], pd.DataFrame({"t": WORDS}), pl.DataFrame({"t": WORDS})]
)
def test_a_column_of_labels_gives_a_column_of_predictions(t):
    fit = jp.fit(MODEL, X, t)
    assert fit.predict(X).tolist() == [[word] for word in WORDS]
    assert fit.predict_proba(X).shape == (8, 2)


def with_gap(labels, gap):
    return [gap if row == 2 else label for row, label in enumerate(labels)]


@pytest.mark.parametrize(
    "t",
    [
        *(with_gap(WORDS, gap) for gap in (None, np.nan, pd.NA)),
        np.array(with_gap(INDEX, np.nan)),
        np.ma.masked_array(INDEX, X == 2),
        np.array(with_gap(DAYS[INDEX], np.datetime64("NaT", "ns"))),
        pd.Series(with_gap(DAYS[INDEX], pd.NaT)),
        pd.Series(with_gap(INDEX, None), dtype="Int64"),
        pd.Series(with_gap(INDEX == 1, None), dtype="boolean"),
        pd.Series(with_gap(WORDS, None), dtype="category"),
        pd.array(with_gap(WORDS, None), dtype="string"),
        pl.Series(with_gap(WORDS, None)),
        pl.Series(with_gap(INDEX.tolist(), None)),
    ],
)
def test_a_missing_label_is_refused_unless_its_row_has_no_weight(t):
    with pytest.raises(ValueError, match="t holds nan in row 2"):
        jp.fit(MODEL, X, t, weights=np.ones(8))
    fit = jp.fit(MODEL, X, t, weights=1.0 * (X != 2))
    assert fit.votes_at(X)[::7].tolist() == [[3, 0], [0, 4]]


def test_classes_gives_the_order_and_keeps_absent_ones():
    fit = jp.fit(jp.CellVote(2, classes=["yes", "maybe", "no"]), X, WORDS)
    assert fit.predict_proba(X)[::7].tolist() == [[0, 0, 1], [1, 0, 0]]
    assert fit.predict(X).tolist() == WORDS


def test_classes_ignore_weights():
    fit = jp.fit(MODEL, X, WORDS, weights=1.0 * INDEX)
    assert fit.classes.tolist() == ["no", "yes"]
    assert fit.predict_proba(X).tolist() == [[0, 1]] * 8


def test_labels_that_cannot_be_sorted_need_an_order():
    t = [0] * 4 + ["0"] * 4
    with pytest.raises(TypeError, match="order in classes="):
        jp.fit(MODEL, X, t)
    assert jp.fit(jp.CellVote(2, classes=["0", 0]), X, t).predict(X).tolist() == t


@pytest.mark.parametrize(
    ("classes", "t", "error", "message"),
    [
        ([0, 1], INDEX + 1, ValueError, "label 2, which is not among the classes"),
        ([0, 1], INDEX - 1, ValueError, "label -1, which is not among"),
        ([0, 1], WORDS, ValueError, "label 'no', which is not among"),
        (None, ["no"] * 8, ValueError, "two or more classes"),
        (None, np.eye(2)[INDEX], ValueError, "argmax"),
        (None, np.linspace(0, 1, 50), ValueError, "regression target"),
        (None, INDEX[1:], ValueError, "match the 8 rows"),
        ([0, 0, 1], INDEX, ValueError, "each once"),
        ([0, None], INDEX, ValueError, "two or more labels"),
        ("ab", INDEX, TypeError, "sequence of labels"),
        (2, INDEX, TypeError, "sequence of labels"),
    ],
)
def test_bad_labels_are_refused(classes, t, error, message):
    with pytest.raises(error, match=message):
        jp.fit(jp.CellVote(2, classes), X, t)


@pytest.mark.parametrize(
    ("classes", "dtype"), [([1, -1], int), ([False, True], bool), ([0.1, 0.7], np.float32)]
)
def test_numeric_labels_mean_the_same_traced_or_not(classes, dtype):
    def run(t):
        fit = jp.fit(jp.CellVote(2, classes), X, t)
        return fit.predict(X), fit.predict_index(X)

    t = jnp.asarray(np.array(classes, dtype)[INDEX])
    for predicted, index in run(t), jax.jit(run)(t):
        assert predicted.tolist() == [classes[i] for i in INDEX]
        assert np.array_equal(index, INDEX)


def test_a_traced_label_outside_classes_fails_its_lane_and_is_not_clamped():
    def run(t):
        fit = jp.fit(jp.CellVote(2, [0, 1]), X, t)
        return fit.status, fit.predict(X)

    status, predicted = jax.jit(jax.vmap(run))(np.stack([INDEX, INDEX + 1, INDEX - 1]))
    assert status.tolist() == [jp.Status.CONVERGED, *[jp.Status.INVALID_INPUT] * 2]
    assert np.array_equal(predicted[0], INDEX)
    assert not np.isin(predicted[1:], [0, 1]).any()


def test_what_cannot_be_traced_says_what_to_do():
    with pytest.raises(ValueError, match="classes="):
        jax.jit(lambda t: jp.fit(MODEL, X, t))(INDEX)
    with pytest.raises(TypeError, match="classes must be numbers"):
        jax.jit(lambda t: jp.fit(jp.CellVote(2, ["no", "yes"]), X, t))(INDEX)
    fit = jp.fit(MODEL, X, WORDS)
    with pytest.raises(TypeError, match="predict_index"):
        jax.jit(fit.predict)(X)
    assert fit.classes[jax.jit(fit.predict_index)(X)].tolist() == WORDS


@pytest.mark.parametrize("labels", [[0, 2**40], [2.0**24, 2.0**24 + 1], [0.5, 0.5 + 1e-12]])
def test_labels_too_wide_for_32_bits_are_never_rounded(labels):
    classes = Classes.of(labels)
    with jax.enable_x64(False):
        assert classes.labels_at(jnp.array([0, 1])).tolist() == labels
        with pytest.raises(TypeError, match="predict_index"):
            jax.eval_shape(classes.labels_at, jnp.array([0, 1]))


def test_equal_labels_of_different_types_do_not_share_a_program():
    predict = jax.jit(lambda fit: fit.predict(X))
    for dtype in np.int64, np.bool_, np.float64:
        assert predict(jp.fit(MODEL, X, INDEX.astype(dtype))).dtype == dtype


def test_a_binary_model_assumes_0_and_1():
    assert find_classes([1, 1], None, binary=True) == (0, 1)
    assert types(find_classes([True], None, binary=True)) == [bool, bool]
    indices = jax.jit(lambda t: find_classes(t, None, binary=True).indices_of("t", t))(INDEX)
    assert np.array_equal(indices, INDEX)


@pytest.mark.parametrize("seed", range(3))
def test_folds_are_stratified(seed):
    t = np.random.default_rng(0).permutation(np.repeat(["a", "b", "c"], [41, 12, 5]))
    inputs = read_call(MODEL, np.arange(58.0), t, None)[1]
    held = 1 - jp.criteria.KFold(5, seed=seed).bind(inputs).train
    counts = held @ (t[:, None] == ["a", "b", "c"])
    assert counts.sum(axis=0).tolist() == [41, 12, 5]
    assert np.ptp(counts, axis=0).tolist() == [1, 1, 0]


def test_held_out_labels_are_read_with_the_training_classes():
    def score(t):
        return jp.score(MODEL, X, WORDS, jp.criteria.HoldOut([0, 6, 7], t))

    # Alone, "yes" would be class 0. One of three rows is then wrong, at a Brier score of 2.
    assert_close(score(["yes"] * 3), 2 / 3)
    assert score(pd.Series(["no", "yes", "yes"], dtype="category")) == 0
    with pytest.raises(ValueError, match="HoldOut t holds the label 'maybe'"):
        score(["no", "maybe", "yes"])
    with pytest.raises(ValueError, match="HoldOut t holds nan in row 1"):
        score(["no", None, "yes"])


def test_a_loss_sees_numeric_labels_and_not_their_indices():
    criterion = jp.criteria.HoldOut([0, 6, 7], [7, 7, 7], loss=lambda f, x, t: f.predict(x) != t)
    assert_close(jp.score(MODEL, X, 2 * INDEX + 5, criterion), 1 / 3)


@pytest.mark.parametrize(
    "model",
    [jp.Linear(None, jp.likelihoods.Bernoulli()), jp.GaussianClassifier("full"), jp.CellVote(4)],
    ids=repr,
)
def test_predict_agrees_with_the_probabilities_on_imbalanced_overlapping_classes(model):
    rare = np.arange(200) % 8 == 0
    x = np.random.default_rng(0).normal(size=200) + 1.5 * rare
    fit = jp.fit(model, x, rare)
    assert 0 < fit.predict(x).sum() < rare.sum()
    assert fit.predict(x).tolist() == (fit.predict_proba(x)[:, 1] > 0.5).tolist()
