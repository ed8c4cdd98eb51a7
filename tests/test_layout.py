"""The package's imports point one way, and importing it has no effects."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "jaxprml"
SOURCES = sorted(PACKAGE.rglob("*.py"))

# A part may import the rungs below its own. Only the lowest rung's parts may import one another.
RUNGS = [
    {"sklearn", "plot", "storage"},
    {"selection"},
    {"models"},
    {"constrained"},
    {"solvers"},
    {"bases", "likelihoods", "penalties", "kernels"},
    {"decision", "information", "distributions"},
    {
        "inputs",
        "labels",
        "levels",
        "printing",
        "probabilities",
        "student",
        "status",
        "pytree",
        "arrays",
        "devices",
        "sizes",
        "pairing",
        "resolution",
    },
]
STAND_ALONE = {"oracles", "datasets"}
TOP_LEVEL = "__init__"
DEPTH = {part: depth for depth, rung in enumerate(RUNGS) for part in rung}

each_source = pytest.mark.parametrize(
    "path", SOURCES, ids=[path.relative_to(PACKAGE).as_posix() for path in SOURCES]
)


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imported_names(source):
    """The dotted name of everything imported, inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"line {node.lineno}: write the import as `from jaxprml...`"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_parts(source):
    names = (name.split(".") for name in imported_names(source))
    return {rest[0] if rest else TOP_LEVEL for first, *rest in names if first == "jaxprml"}


def may_import(part, other):
    if part in (TOP_LEVEL, other):
        return True
    if part not in DEPTH or other not in DEPTH:
        return False
    return DEPTH[other] > DEPTH[part] or DEPTH[other] == len(RUNGS) - 1


def test_every_part_has_a_rung():
    unplaced = {part_of(path) for path in SOURCES} - {*DEPTH, *STAND_ALONE, TOP_LEVEL}
    assert not unplaced, f"give {sorted(unplaced)} a rung in RUNGS, in tests/test_layout.py"


@each_source
def test_imports_point_down(path):
    part = part_of(path)
    imported = imported_parts(path.read_text(encoding="utf-8"))
    refused = sorted(other for other in imported if not may_import(part, other))
    assert not refused, f"{part} may not import {refused}: see RUNGS in tests/test_layout.py"


@pytest.mark.parametrize(
    ("part", "source", "allowed"),
    [
        ("models", "from jaxprml.solvers.newton import solve", True),
        ("inputs", "from jaxprml import status", True),
        (TOP_LEVEL, "from jaxprml import oracles", True),
        ("solvers", "def f():\n    from jaxprml.models import linear", False),
        ("bases", "import jaxprml.penalties", False),
        ("models", "import jaxprml as jp", False),
        ("models", "from jaxprml import oracles", False),
        ("oracles", "from jaxprml.arrays import matmul", False),
    ],
)
def test_the_rule_itself(part, source, allowed):
    (other,) = imported_parts(source)
    assert may_import(part, other) == allowed


@each_source
def test_no_private_jax(path):
    assert "jax._src" not in path.read_text(encoding="utf-8")


def test_import_leaves_jax_alone():
    # With a platform that does not exist, anything that starts a backend raises.
    script = """
import importlib, pkgutil, jax, jaxprml
for module in pkgutil.walk_packages(jaxprml.__path__, "jaxprml."):
    importlib.import_module(module.name)
assert not jax.config.jax_enable_x64, "importing turned x64 on"
try:
    jax.devices()
except RuntimeError:
    pass
else:
    raise AssertionError("a backend can start, so this test would miss one")
"""
    env = os.environ | {"JAX_PLATFORMS": "none_such", "JAX_ENABLE_X64": "0"}
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=env, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


def test_import_loads_no_library_that_only_some_calls_need():
    script = "import sys; from jaxprml import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert "jax" in loaded
    slow = {"jax.scipy.stats", "matplotlib", "optax", "pandas", "polars", "sklearn", "tqdm"}
    assert not slow.intersection(loaded), "import these inside the functions that use them"


def test_any_public_name_can_be_the_first_to_load():
    script = """
import sys, jaxprml
for name in jaxprml.__all__:
    for module in [key for key in sys.modules if key.startswith("jaxprml")]:
        del sys.modules[module]
    getattr(__import__("jaxprml"), name)
"""
    env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=env, check=True)
