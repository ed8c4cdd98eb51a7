"""The Python blocks of the README and the manual, and the notebooks, run as written."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}
for notebook in sorted(ROOT.glob("notebooks/*.ipynb")):
    cells = json.loads(notebook.read_text("utf-8"))["cells"]
    PAGES[notebook.name] = ["".join(c["source"]) for c in cells if c["cell_type"] == "code"]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run_and_print_no_nan(page, capsys):
    namespace = {"__name__": "__main__"}
    for block in PAGES[page]:
        exec(block, namespace)
    assert "nan" not in capsys.readouterr().out
