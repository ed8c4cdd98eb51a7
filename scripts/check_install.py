"""Install jaxprml as users do, outside the checkout, and run the README's quick start on it.

The wheel is built from the working tree, and gets the oldest supported JAX and the oracle tests.
The git URL gives the last commit, and gets the newest JAX.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
# The oracles against NumPy, SciPy and scikit-learn, then fits and derivatives against the oracles.
ORACLE_TESTS = [
    "tests/test_oracles.py",
    "tests/test_oracles_bayesian.py",
    "tests/test_solvers.py",
    "tests/test_hypergradients.py",
]
TEST_SUPPORT = ["conftest.py", "pyproject.toml", "tests/common.py"]
# With these, the checkout or this shell's JAX settings would stand in for what is under test.
CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "JAX_"))}


class Environment:
    """A new virtual environment in `folder`, where its commands also run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        venv.create(folder / "venv", with_pip=True)

    def python(self, *arguments: str) -> None:
        command = [self.folder / "venv/bin/python", *arguments]
        subprocess.run(command, cwd=self.folder, env=CLEAN, check=True)

    def install(self, *requirements: str) -> None:
        self.python("-m", "pip", "install", "--quiet", "--disable-pip-version-check", *requirements)


def oldest_jax() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return [
        f"{requirement.name}=={bound.version}"
        for requirement in map(Requirement, project["dependencies"])
        for bound in requirement.specifier
        if requirement.name in ("jax", "jaxlib") and bound.operator == ">="
    ]


def run_quick_start(environment: Environment) -> None:
    readme = (ROOT / "README.md").read_text("utf-8")
    float64 = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[0]
    float32, removed = re.subn(r".*jax_enable_x64.*", "", float64)
    if removed != 1:
        sys.exit("The quick start must turn x64 on in one line, so that it can run without it too.")
    environment.python("-c", "import jax, jaxprml; print(jaxprml.__file__, 'on', jax.__version__)")
    for code in (float64, float32):
        environment.python("-W", "error", "-c", code)


def check_wheel(folder: Path) -> None:
    # By way of the source distribution, which is so checked too.
    subprocess.run([sys.executable, "-m", "build", "--quiet", "-o", folder, ROOT], check=True)
    (wheel,) = folder.glob("*.whl")
    environment = Environment(folder)
    environment.install(str(wheel), *oldest_jax())
    run_quick_start(environment)

    environment.install(f"{wheel}[test]", *oldest_jax())
    (folder / "tests").mkdir()
    for name in ORACLE_TESTS + TEST_SUPPORT:
        shutil.copy(ROOT / name, folder / name)
    environment.python("-m", "pytest", "--quiet", "-n", "2", "--dist", "loadfile", *ORACLE_TESTS)


def check_git_url(folder: Path) -> None:
    environment = Environment(folder)
    environment.install(f"git+{ROOT.as_uri()}")
    run_quick_start(environment)


if __name__ == "__main__":
    for check in (check_wheel, check_git_url):
        with tempfile.TemporaryDirectory() as folder:
            check(Path(folder))
    print("jaxprml installs and runs, from a wheel and from a git URL.")
