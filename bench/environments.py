"""Virtual environments for the peers, so that their version limits never reach ours."""

import functools
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[1]

# "{jax}" stands for the version that jaxprml itself runs on.
REQUIREMENTS = {
    "adelie": "adelie",
    # celer's estimators pass arguments that later releases of scikit-learn have dropped.
    "celer": "celer scikit-learn<1.7",
    "glum": "glum",
    # himalaya imports packaging without requiring it.
    "himalaya": "himalaya packaging",
    # So does scikit-learn-intelex.
    "intelex": "scikit-learn-intelex packaging",
    "jaxopt": "jaxopt jax=={jax}",
    "skglm": "skglm",
}


class ContenderError(Exception):
    """A contender could not be installed or run."""


def interpreter(name: str | None) -> str:
    """The Python of the named environment, which is built on first use."""
    if name is None:
        return sys.executable
    python = ROOT / ".venv-peers" / name / "bin" / "python"
    if failure := _build(python, REQUIREMENTS[name].format(jax=version("jax"))):
        raise ContenderError(f"did not install: {failure}")
    return str(python)


def last_line(text: str) -> str:
    return (text.strip().splitlines() or ["no message"])[-1][:200]


@functools.cache
def _build(python: Path, requirements: str) -> str | None:
    """Install `requirements` unless they are there, and return the reason if that fails."""
    folder = python.parents[1]
    stamp = folder / "installed"
    if stamp.exists() and stamp.read_text() == requirements:
        return None
    print(f"Installing {requirements} in {folder.relative_to(ROOT)}", file=sys.stderr)
    for command in (
        [sys.executable, "-m", "venv", "--clear", folder],
        [python, "-m", "pip", "install", "--disable-pip-version-check", *requirements.split()],
    ):
        run = subprocess.run(command, capture_output=True, text=True)
        if run.returncode:
            return last_line(run.stderr)
    stamp.write_text(requirements)
    return None
