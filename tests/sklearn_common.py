"""The tables of docs/sklearn.md, and the data that their rows are run on."""

import re
from pathlib import Path

import numpy as np

PAGE = (Path(__file__).parent.parent / "docs/sklearn.md").read_text("utf-8")
GLMNET_ANSWERS = Path(__file__).with_name("glmnet_answers.json")

# The legacy generator, since NumPy never changes its stream and glmnet's answers are recorded.
_rng = np.random.RandomState(1)
N = 60
# Columns differ in mean and scale, and classes in size, so that a wrong convention shows.
X = _rng.normal(size=(N, 4)) * [1, 2, 0.5, 1.5] + [0, 1, -1, 2]
Y = X @ [2, 0, -1, 0] + 1.5 * _rng.standard_t(4, size=N) + 1
COUNTS = _rng.poisson(np.exp(X @ [0.5, 0, -0.4, 0.1]))
TWO_CLASSES = np.where(Y > 2, "yes", "no")
THREE_CLASSES = np.array(["elm", "ash", "oak"])[np.digitize(Y, [1, 3.5])]
WEIGHTS = _rng.randint(1, 4, size=N)
#: The free names of the tables.
VALUES = {
    "alpha": 0.3,
    "r": 0.4,
    "C": 2.0,
    "gamma": 0.2,
    "epsilon": 1.2,
    "s": 0.05,
    "a": 0.4,
    "alphas": np.geomspace(30, 0.003, 40),
    "ss": np.geomspace(4, 0.01, 8),
    "x": X,
    "w": WEIGHTS,
    "v": np.array([1.0, 0, 3, 2]),
}


def rows_under(header):
    """(their call, our call) for each row of the tables whose first column is `header`."""
    tables = re.findall(rf"^\| {header} \| jaxprml \|\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    rows = [re.findall("`(.*?)`", row) for table in tables for row in table.splitlines()]
    assert rows
    return [(cells[0], cells[-1]) for cells in rows]


def targets_for(ours):
    """The kind of y that our call takes."""
    if "Poisson" in ours:
        return COUNTS
    if "Bernoulli" in ours:
        return TWO_CLASSES
    return THREE_CLASSES if re.search("Classifier|Categorical", ours) else Y
