"""`jp.save` and `jp.load`: what comes back, and what is refused."""

import collections
import dataclasses
import datetime as dt
import functools
import io
import os
import pickle
import stat
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from storage_common import assert_same, manifest_of, rewrite
from storage_examples import (
    BAYESIAN,
    CUSTOM,
    FIXTURES,
    FRAME,
    LABELS,
    NETWORK,
    NEW,
    RESULTS,
    RIDGE,
    TABLE,
    TWO,
    VALUES,
    Cauchy,
    Cosine,
    Layer,
    X,
    network,
)

import jaxprml as jp


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved"


@pytest.fixture
def through_file(path):
    def save_and_load(obj, custom=CUSTOM):
        jp.save(path, obj)
        return jp.load(path, custom)

    return save_and_load


def old(name):
    return jp.load(FIXTURES / "format1" / f"{name}.npz", CUSTOM)


# What comes back


@pytest.mark.parametrize("name", VALUES)
def test_models_labels_and_containers_come_back_exactly(name, through_file):
    assert_same(through_file(VALUES[name]), VALUES[name])


def test_a_fit_predicts_the_same_bits_and_knows_its_columns_and_levels(through_file):
    fit = RESULTS["table"]()
    loaded = through_file(fit)
    assert_same(loaded, fit)
    assert_same(loaded.predict(TABLE.iloc[::5, ::-1]), fit.predict(TABLE[::5]))
    with pytest.raises(ValueError, match="'city' holds 'Rome'"):
        loaded.predict(TABLE.assign(city="Rome"))


@pytest.mark.parametrize("name", ["posterior", "stream"])
def test_what_takes_more_rows_comes_back_exactly(name, through_file):
    state = RESULTS[name]()
    assert_same(through_file(state), state)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["b", "a"]),
        np.array([True, False]),
        np.array([1, 0]),
        np.array([1.0, 0.0]),
        np.array(["2024-01-01", "2023-05-06"], "M8[D]"),
        pd.Series([dt.date(2024, 1, 1), dt.date(2023, 5, 6)]),
        pd.Series(pd.to_datetime(["2024-01-01", "2023-05-06"]).tz_localize("Asia/Tokyo")),
        pd.Series(pd.cut([0, 1], 2)),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_a_classifier_predicts_labels_of_the_same_type(labels, through_file):
    fit = jp.fit(jp.GaussianClassifier(), X, labels.take((TWO == "high").astype(int)))
    assert_same(through_file(fit).predict(NEW), fit.predict(NEW))


@pytest.mark.parametrize("names", LABELS, ids=lambda names: type(names[0]).__name__)
def test_column_names_keep_their_types(names, through_file):
    frame = pd.DataFrame(X, columns=pd.Index(names[:2], dtype=object, tupleize_cols=False))
    fit = jp.fit(jp.GaussianClassifier(), frame, TWO)
    loaded = through_file(fit)
    assert_same(loaded.input_names, fit.input_names)
    assert_same(loaded.predict_proba(frame.iloc[:4, ::-1]), fit.predict_proba(X[:4]))


def test_arrays_keep_their_kind_and_dtype(through_file):
    arrays = [
        jnp.asarray(0.1),
        jnp.full((2, 1), 0.1),
        jnp.full(2, 3),
        jnp.asarray([0.1, np.nan, -0.0], jnp.bfloat16),
        jnp.zeros((0, 3), jnp.float16),
        np.asfortranarray(X)[::2],
    ]
    assert_same(through_file(arrays), arrays)


# Support vectors


def assert_same_svm(loaded, fit):
    assert_same(loaded.updated(rows=None, labels=None), fit.updated(rows=None, labels=None))
    assert_same(loaded.pairwise_decisions(NEW), fit.pairwise_decisions(NEW))


def test_an_svm_keeps_only_its_support_vectors(path, through_file):
    x = np.random.default_rng(0).normal(size=(300, 2))
    t, weights = np.digitize(x[:, 0] + 0.3 * np.sin(9 * x[:, 1]), [-0.5, 0.5]), np.arange(300) % 3
    model = jp.SVM(jp.kernels.RBF(), 10.0)
    fit = jp.fit(model, x, t, weights=weights)
    loaded, support = through_file(fit), np.asarray(fit.support)
    assert 0 < support.sum() < 100
    assert (np.asarray(fit.slack)[weights == 0] > 0).any()

    assert_same_svm(loaded, fit)
    with np.load(path) as archive:
        stored = b"".join(archive[name].tobytes() for name in archive.files[1:])
    assert [row.tobytes() in stored for row in np.asarray(fit.rows)] == support.tolist()
    assert_same(loaded.warm_start(), fit.warm_start())


def test_a_batch_of_svms_survives_a_failed_lane_and_a_kernel_undefined_at_zero(through_file):
    def fit(C):
        return jp.fit(jp.replace(jp.SVM(Cosine()), {"C": C}), X, TWO)

    fits = jax.vmap(fit)(jnp.array([-1.0, 0.1, 100.0]))
    assert fits.ok.tolist() == [False, True, True]
    loaded = through_file(fits)
    assert_same_svm(loaded, fits)
    assert np.isfinite(loaded.pairwise_decisions(NEW)[1:]).all()


def test_an_empty_batch_of_svms_comes_back(through_file):
    none = jax.tree.map(lambda leaf: np.asarray(leaf)[:0], old("svm_batch"))
    assert_same(through_file(none), none)


def test_a_calibrated_svm_drops_rows_too():
    fit = manifest_of(FIXTURES / "format1" / "calibrated.npz")["object"]["fields"]["base"]
    with np.load(FIXTURES / "format1" / "calibrated.npz") as archive:
        rows = archive[fit["fields"]["rows"]["name"]]
    assert len(rows) == old("calibrated").base.support.sum() < len(X)


# Precision


@pytest.mark.parametrize("move", [lambda fit: fit, jax.device_get], ids=["jax", "numpy"])
def test_float64_is_not_narrowed(move, path):
    fit = move(old("linear"))
    with jax.enable_x64(False):
        jp.save(path, fit)
        with pytest.raises(ValueError, match=r'jax.config.update\("jax_enable_x64", True\)'):
            jp.load(path)
    assert_same(jp.load(path), fit)


def test_large_integers_are_not_narrowed(path):
    jp.save(path, jnp.array([2**40]))
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        jp.load(path)


def test_a_plain_model_loads_without_x64(path):
    jp.save(path, VALUES["models"])
    with jax.enable_x64(False):
        assert_same(jp.load(path, CUSTOM), VALUES["models"])


def test_a_float32_fit_loads_in_either_mode(path):
    expected = old("float32").predict(NEW)
    with jax.enable_x64(False):
        narrow = old("float32")
        assert_same(narrow.predict(NEW), expected)
        jp.save(path, narrow)
    assert_same(jp.load(path).predict(NEW), expected)


# The user's own classes and functions


def test_all_that_is_missing_is_named(path):
    jp.save(path, jp.Linear(NETWORK, Cauchy(1.0)))
    message = r"'network' \(for basis.fn\), 'Cauchy' \(for likelihood\)\. Pass"
    with pytest.raises(ValueError, match=message):
        jp.load(path, [Layer])


def test_a_namesake_of_a_built_in_class_is_not_taken_for_it(path):
    class Ridge(jp.penalties.Ridge):
        pass

    jp.save(path, jp.Linear(penalty=Ridge(1.0)))
    with pytest.raises(ValueError, match="needs your 'Ridge'"):
        jp.load(path)
    assert type(jp.load(path, Ridge).penalty) is Ridge


def test_nameless_functions_are_told_apart(path):
    first, second, third = (lambda _, x: x), (lambda _, x: -x), functools.partial(network)
    model = jp.Linear(tuple(map(jp.bases.Custom, [first, second, first, third])))
    jp.save(path, model)
    with pytest.raises(ValueError, match="two things called '<lambda>'"):
        jp.load(path, [first, second, third])
    with pytest.raises(ValueError, match=r"'<lambda>#2' \(for basis.1.fn\)"):
        jp.load(path, [first, third])
    assert_same(jp.load(path, {"<lambda>": first, "<lambda>#2": second, "partial": third}), model)


def test_a_dataclass_of_parameters_and_a_static_function(through_file):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Params:
        gain: float

    class Activated(jp.bases.Basis):
        params: Params
        activation: object = jp.static(default=jnp.tanh)

    basis = Activated(Params(2.0))
    assert_same(through_file(basis, [Activated, Params, jnp.tanh]), basis)


def test_a_class_that_has_changed_is_refused(path):
    class Changed(jp.likelihoods.Likelihood):
        width: float

    jp.save(path, Cauchy(1.0))
    with pytest.raises(ValueError, match=r"fields \['scale'\], but Changed has \['width'\]"):
        jp.load(path, {"Cauchy": Changed})
    with pytest.raises(ValueError, match="must be the class that was saved"):
        jp.load(path, {"Cauchy": Cauchy(1.0)})


@pytest.mark.parametrize("key", ["class", "type"])
def test_a_name_in_the_file_is_never_imported(key, path):
    jp.save(path, RIDGE)
    rewrite(path, lambda manifest: manifest["object"].update({key: "this.s"}))
    with pytest.raises(ValueError, match=r"'this\.s', which this release does not know"):
        jp.load(path)
    assert "this" not in sys.modules


def test_an_array_is_never_unpickled(path):
    np.save(pickled := io.BytesIO(), np.array([{}]))
    jp.save(path, np.zeros(1))
    rewrite(path, lambda _: None, **{"0.npy": pickled.getvalue()})
    with pytest.raises(ValueError, match="allow_pickle"):
        jp.load(path)


# Bad files


def test_every_truncation_is_refused(path):
    jp.save(path, jp.penalties.Ridge([1.0, 2.0]))
    content = path.read_bytes()
    for size in range(len(content)):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match=r"saved: it is (truncated|empty)"):
            jp.load(path)


def test_no_damaged_byte_changes_the_object(path):
    jp.save(path, penalty := jp.penalties.Ridge([1.0, 2.0]))
    content, messages = path.read_bytes(), []
    for place in range(len(content)):
        for bits in 0x01, 0xFF:
            damaged = bytearray(content)
            damaged[place] ^= bits
            path.write_bytes(damaged)
            try:
                assert_same(jp.load(path), penalty)
            except ValueError as error:
                messages.append(str(error))
    assert len(messages) > len(content)
    assert all("damaged" in message or "not written by" in message for message in messages)


@pytest.mark.parametrize(
    "write", [functools.partial(pickle.dump, X), functools.partial(np.savez, x=X)]
)
def test_a_foreign_file_is_refused(write, path):
    with path.open("wb") as file:
        write(file)
    with pytest.raises(ValueError, match=r"was not written by jp\.save"):
        jp.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format=99, custom=None), "format 99.*Upgrade"),
        (lambda m: m.pop("object"), "manifest is invalid"),
        (lambda m: m["object"]["fields"].pop("penalty"), "Linear with the fields"),
    ],
)
def test_a_newer_or_edited_manifest_is_refused(change, message, path):
    jp.save(path, RIDGE)
    rewrite(path, change)
    with pytest.raises(ValueError, match=message):
        jp.load(path)


def test_missing_places_are_named(path):
    with pytest.raises(FileNotFoundError, match="saved"):
        jp.load(path)
    with pytest.raises(FileNotFoundError, match=r"no folder .*saved"):
        jp.save(path / "fit", RIDGE)
    with pytest.raises(FileExistsError, match="not a regular file"):
        jp.save(path.parent, RIDGE)
    with pytest.raises(IsADirectoryError, match="a folder"):
        jp.save(f"{path}/", RIDGE)
    assert not path.exists()


# Writing


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        (jp.criteria.KFold(), "the object, which is a KFold"),
        ({"predict": RIDGE.updated}, "predict, which is a function, a method"),
        (jp.Linear, "the object, which is a function, a method or a class"),
        (NETWORK.updated(params=jax.tree_util.Partial(jnp.dot, X)), "params, which is a Partial"),
        (collections.defaultdict(list), "a defaultdict, where a dict would do"),
        ({"rows": FRAME}, "rows, which is a DataFrame"),
        ([np.array([None])], "0, which is .* an array of objects"),
        (jp.CellVote(2, classes=[object(), 1]), "classes.0.0, which is a object"),
    ],
)
def test_what_cannot_be_saved_is_named(obj, message, path):
    with pytest.raises(TypeError, match=message):
        jp.save(path, obj)
    assert not path.exists()


def test_a_random_key_is_refused_with_a_remedy(path):
    with pytest.raises(TypeError, match="key_data"):
        jp.save(path, jax.random.key(0))


def test_a_traced_fit_is_refused(path):
    with pytest.raises(TypeError, match="status is traced"):
        jax.jit(lambda fit: jp.save(path, fit))(old("svm"))


@pytest.mark.parametrize("failure", [OSError("No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", ["numpy.save", "os.fsync"])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(step, failure, path, monkeypatch):
    def fail(*_, **__):
        raise failure

    jp.save(path, RIDGE)
    monkeypatch.setattr(step, fail)
    with pytest.raises(type(failure)):
        jp.save(path, NETWORK)
    assert list(path.parent.iterdir()) == [path]
    assert_same(jp.load(path), RIDGE)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_a_save_treats_the_path_as_open_would(path):
    plain, link = path.with_name("plain"), path.with_name("link.v1")
    plain.touch()
    jp.save(str(path), RIDGE)
    assert path.stat().st_mode == plain.stat().st_mode

    path.chmod(0o640)
    link.symlink_to(path)
    jp.save(link, BAYESIAN)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert_same(jp.load(path), BAYESIAN)
    assert set(path.parent.iterdir()) == {path, plain, link}


def test_a_write_protected_file_is_kept(path, monkeypatch):
    jp.save(path, RIDGE)
    monkeypatch.setattr(os, "access", lambda *_: False)  # A mode would not stop root.
    with pytest.raises(PermissionError, match="write-protected"):
        jp.save(path, BAYESIAN)
    assert_same(jp.load(path), RIDGE)
