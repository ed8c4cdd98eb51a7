"""The Python blocks of the README and the manual run as a reader would run them."""

import re
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parent.parent
TEXTS = {
    page.name: page.read_text("utf-8")
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
BLOCK = re.compile(r"^ *```(.*?)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
EXAMPLES = {
    page: examples
    for page, text in TEXTS.items()
    if (examples := [code for language, code in BLOCK.findall(text) if language == "python"])
}


@pytest.fixture
def new_session(tmp_path, monkeypatch):
    """An empty folder, and JAX's default of float32 until the page asks for more."""
    monkeypatch.chdir(tmp_path)
    jax.config.update("jax_enable_x64", False)
    yield
    jax.config.update("jax_enable_x64", True)
    jax.clear_caches()  # Compiled programs hold memory maps, and a process may have only so many.


@pytest.mark.usefixtures("new_session")
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run_and_print_no_nan(page, capsys):
    namespace = {"__name__": "__main__"}
    for block in EXAMPLES[page]:
        exec(block, namespace)
    assert not re.search(r"\bnan\b", capsys.readouterr().out)


def test_no_example_escapes_under_another_name():
    languages = {language for text in TEXTS.values() for language, _ in BLOCK.findall(text)}
    assert languages <= {"python", "sh", "text", "{toctree}"}


def test_every_make_target_named_exists():
    named = {name for text in TEXTS.values() for name in re.findall(r"[`\n]make ([\w-]+)", text)}
    defined = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    assert named == set(defined)


def test_the_readme_links_every_page_and_notebook():
    files = {*ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")} - {ROOT / "docs/index.md"}
    linked = {ROOT / path for path in re.findall(r"\]\(([^)#]+)", TEXTS["README.md"])}
    assert not files - linked
