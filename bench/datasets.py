"""Real data, from the folder that `JAXPRML_DATA` names. Labels are integers from 0."""

import os
from pathlib import Path

import numpy as np

from bench.synthetic import scaled


class MissingDataError(Exception):
    """A row cannot run without its data set."""


def a9a():
    """The training rows of the binarised Adult census: 32,561 x 123, two classes."""
    return _read("a9a_train", "y")


def letter():
    """Letter recognition, standardised: 20,000 x 16, 26 classes."""
    x, t = _read("letter", "letter")
    return _standardized(x), t


def leukemia():
    """Golub's gene expressions, standardised: 72 x 7,129, two classes."""
    x, t = _read("leukemia", "aml", "train")
    return _standardized(x), t


def spam():
    """E-mails, as standardised log(x + 0.1): 4,601 x 57, two classes."""
    x, t = _read("spam", "spam", "test", source="esl")
    return _standardized(np.log(x + 0.1)), t


def sample(load, rng, scale):
    """A share `scale` of the rows, or at most all of them, shuffled."""
    x, t = load()
    rows = rng.permutation(len(x))[: scaled(len(x), scale)]
    return {"x": x[rows], "t": np.unique(t[rows], return_inverse=True)[1]}


def _read(name, target, *flags, source="bench"):
    import pandas as pd

    file = Path(source, f"{name}.csv.gz")
    if not (folder := os.environ.get("JAXPRML_DATA")):
        raise MissingDataError(f"set JAXPRML_DATA to the folder that holds {file}")
    if not (folder / file).is_file():
        raise MissingDataError(f"JAXPRML_DATA is {folder!r}, which does not hold {file}")
    table = pd.read_csv(folder / file)
    x = np.ascontiguousarray(table.drop(columns=[target, *flags]), float)
    return x, np.unique(table[target].to_numpy(), return_inverse=True)[1]


def _standardized(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)
