"""Strict comparison of objects, and access to a file's manifest."""

import dataclasses
import json
import zipfile
from collections.abc import Mapping

import jax
import numpy as np


def assert_same(actual, expected):
    """The same types, structure and bits throughout."""
    assert type(actual) is type(expected)
    if isinstance(expected, jax.Array | np.ndarray | np.generic):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert getattr(actual, "weak_type", None) == getattr(expected, "weak_type", None)
        if expected.dtype == object:
            assert_same(actual.tolist(), expected.tolist())
        else:
            assert np.asarray(actual).tobytes() == np.asarray(expected).tobytes()
    elif dataclasses.is_dataclass(expected):
        assert_same(dict(sorted(vars(actual).items())), dict(sorted(vars(expected).items())))
    elif isinstance(expected, Mapping):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, tuple | list):
        assert getattr(actual, "column", None) == getattr(expected, "column", None)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert repr(actual) == repr(expected)


def manifest_of(path):
    with np.load(path) as archive:
        return json.loads(archive["jaxprml.json"])


def rewrite(path, change, **more_members):
    """Give a sound archive the manifest that `change` leaves."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(manifest := json.loads(members["jaxprml.json"]))
    members |= {"jaxprml.json": json.dumps(manifest)} | more_members
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
