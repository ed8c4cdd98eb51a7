"""Execute the notebooks, and fail on any error or numerical warning in them."""

import argparse
import base64
import io
import os
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image
from traitlets.config import Config

FOLDER = Path(__file__).parent
STRICT = {"PYTHONWARNINGS": "error::UserWarning,error::RuntimeWarning"}


def execute(notebook: nbformat.NotebookNode) -> None:
    """Run every cell in a new kernel, which is reached without opening a port."""
    config = Config({"KernelManager": {"transport": "ipc"}})
    client = NotebookClient(notebook, config=config, timeout=600, record_timing=False)
    client.coalesce_streams = True
    client.execute(env=os.environ | STRICT)


def shrink(png: str) -> str:
    """The same picture with a palette, which takes fewer bytes."""
    image = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    buffer = io.BytesIO()
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(buffer, "png", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def write(notebook: nbformat.NotebookNode, path: Path) -> None:
    """Save without what differs from run to run: progress bars and version numbers."""
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
            for output in cell.outputs:
                if "image/png" in output.get("data", {}):
                    output.data["image/png"] = shrink(output.data["image/png"])
    nbformat.write(notebook, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="the notebooks to run (default: all)")
    parser.add_argument("--write", action="store_true", help="save each with its new outputs")
    arguments = parser.parse_args()
    for path in arguments.paths or sorted(FOLDER.glob("*.ipynb")):
        start, notebook = time.monotonic(), nbformat.read(path, as_version=4)
        print(path.name, end=" ", flush=True)
        execute(notebook)
        if arguments.write:
            write(notebook, path)
        print(f"ran in {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
