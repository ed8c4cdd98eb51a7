"""Files that earlier releases wrote still open, and the format cannot change unnoticed."""

import inspect
import json
import re
import typing
from pathlib import Path

import numpy as np
import pytest
from common import assert_close
from storage_common import assert_same, manifest_of
from storage_examples import CUSTOM, FIXTURES, NEW, QUESTIONS, RESULTS, VALUES

import jaxprml as jp
from jaxprml.models.base import Classifier, Model
from jaxprml.models.classifier import ClassifierFit
from jaxprml.pytree import Module
from jaxprml.solvers.spread import Spread
from jaxprml.storage.classes import CLASSES, NAMES, field_names
from jaxprml.storage.files import FORMAT
from jaxprml.storage.values import KINDS

MANUAL = (Path(__file__).parents[1] / "docs" / "saving.md").read_text("utf-8")
CURRENT = FIXTURES / f"format{FORMAT}"
ADVICE = 'Users hold files of this format. See "Changing a saved class" in docs/saving.md.'
ABSTRACT = {
    Model,
    Classifier,
    jp.Fit,
    ClassifierFit,
    Spread,
    jp.bases.Basis,
    jp.kernels.Kernel,
    jp.likelihoods.Likelihood,
    jp.penalties.Penalty,
    jp.penalties.Scaled,
}


def each_file(pattern):
    paths = sorted(FIXTURES.glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=lambda p: str(p.relative_to(FIXTURES)))


def nodes(tree):
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from nodes(child)


def subclasses(cls):
    for subclass in cls.__subclasses__():
        yield subclass
        yield from subclasses(subclass)


def mentioned(*annotations):
    for annotation in annotations:
        yield annotation
        yield from mentioned(*typing.get_args(annotation))


def is_our_record(cls):
    ours = inspect.isclass(cls) and cls.__module__.startswith("jaxprml.")
    return ours and not cls.__name__.startswith("_") and field_names(cls) is not None


@each_file("format*/*.npz")
def test_an_old_result_gives_its_old_answers(path):
    result = jp.load(path, CUSTOM)
    answers = json.loads(path.with_suffix(".json").read_text())
    assert answers.keys() & {"predict", "predict_table", "best_predict", "streamed"}
    for question, expected in answers.items():
        actual = np.asarray(QUESTIONS[question](result))
        if actual.dtype.kind == "f":
            # Other hardware rounds otherwise.
            assert_close(actual, expected, rtol=1e-5 if actual.dtype == np.float32 else 1e-9)
        else:
            assert actual.tolist() == expected


@each_file("format*/values/*.npz")
def test_old_labels_and_models_come_back_exactly(path):
    assert_same(jp.load(path, CUSTOM), VALUES[path.stem])


@each_file(f"format{FORMAT}/**/*.npz")
def test_today_writes_the_same_file(path, tmp_path):
    jp.save(tmp_path / "again", jp.load(path, CUSTOM))
    assert manifest_of(tmp_path / "again") == manifest_of(path), ADVICE
    with np.load(tmp_path / "again") as new, np.load(path) as old:
        for name in set(old.files) - {"jaxprml.json"}:
            assert_same(new[name], old[name])


def test_the_files_cover_every_example_class_and_kind_of_value():
    paths = list(CURRENT.rglob("*.npz"))
    assert {path.stem for path in paths} == {*RESULTS, *VALUES}
    found = [node for path in paths for node in nodes(manifest_of(path))]
    assert {node["class"] for node in found if "class" in node} == set(CLASSES), ADVICE
    assert {node.get("type") for node in found} >= set(KINDS)


def test_every_model_part_and_result_has_a_name_and_so_has_all_that_they_hold():
    exported = [getattr(module, name) for module in (jp, jp.streaming) for name in module.__all__]
    held = mentioned(*(typing.get_type_hints(c)[name] for c in NAMES for name in field_names(c)))
    roots = [cls for cls in (*subclasses(Module), *exported, *held) if is_our_record(cls)]
    ours = {cls for root in roots for cls in (root, *subclasses(root)) if is_our_record(cls)}
    assert ours - ABSTRACT - set(NAMES) == set(), ADVICE


def test_the_fields_are_those_of_the_documented_format():
    shared = re.search(r"\*Fit\* stands for([^,]*),", MANUAL)[1]
    table = MANUAL.split("| `class` | `fields` |")[1].split("\n\n")[0]
    documented = {}
    for name, cell in [("Fit", shared), *re.findall(r"\| `(.+?)` \| (.*) \|", table)]:
        inherited = [field for base in re.findall(r"\*(\w+)\*", cell) for field in documented[base]]
        documented[name] = {*inherited, *re.findall(r"`(\w+)`", cell)}
    actual = {name: set(field_names(cls)) for name, cls in (CLASSES | {"Fit": jp.Fit}).items()}
    assert actual == documented, ADVICE
    assert [tag for tag in KINDS if f"`{tag}`" not in MANUAL] == []


def test_numpy_and_json_suffice_to_predict():
    path = FIXTURES / "format1" / "svm_sigmoid.npz"
    fit = manifest_of(path)["object"]["fields"]
    kernel = fit["placed_model"]["fields"]["kernel"]
    assert kernel["class"] == "kernels.Sigmoid"
    with np.load(path) as archive:
        gamma, coef0 = (archive[kernel["fields"][name]["name"]] for name in ("gamma", "coef0"))
        origin, rows, a, offset = (
            archive[fit[name]["name"]] for name in ("origin", "rows", "dual_coef", "offset")
        )
        a = a[archive[fit["rows"]["kept"]]]
    f = np.tanh(gamma * (NEW - origin) @ rows.T + coef0) @ a + offset
    assert_close(f, json.loads(path.with_suffix(".json").read_text())["decision_function"])
