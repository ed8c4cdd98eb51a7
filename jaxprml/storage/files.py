"""`jp.save` and `jp.load`: one ZIP archive of a JSON manifest and `.npy` arrays."""

import contextlib
import io
import json
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import jax.numpy as jnp
import numpy as np

from jaxprml.status import ENABLE_X64
from jaxprml.storage.reading import Reader
from jaxprml.storage.writing import Writer, name_of

FORMAT = 1
_MANIFEST = "jaxprml.json"
# What zipfile raises for a damaged archive, depending on which of its bytes are hit.
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError


def save(path: str | os.PathLike[str], obj: Any) -> None:
    """Write a model, fit, posterior, stream state, sweep or tuning result to one file.

    Args:
        path: used as given. A file that is there is replaced only once the new one is whole.
        obj: one of those, a batch of them, or a tuple, list or dict of them.

    The file holds no code: your own classes and functions go by name, and `load` asks for them.
    Of an SVM's training rows it holds only the support vectors.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jp.save(f"{folder}/line.npz", jp.fit(jp.Linear(), [0, 1, 2], [1, 3, 5]))
    ...     print(jp.load(f"{folder}/line.npz").predict([3]).round(6))
    [7.]
    """
    if os.path.basename(path) in ("", ".", ".."):  # noqa: PTH119, since Path drops a last slash.
        raise IsADirectoryError(f"Cannot save to {str(path)!r}, a folder. Add the file's name.")
    target, writer = Path(path).resolve(), Writer()
    tree = writer.node(obj)
    manifest = {"format": FORMAT, "x64": writer.needs_x64, "custom": writer.uses, "object": tree}
    with (
        _replacing(target) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        with archive.open(_MANIFEST, "w") as member:
            member.write(json.dumps(manifest, allow_nan=False).encode())
        for name, array in writer.arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


@contextlib.contextmanager
def _replacing(target: Path) -> Iterator[IO[bytes]]:
    """A new file, which takes the place of `target` if the block ends well."""
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {target}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"Cannot save {target}: it exists, and is not a regular file.")
    if target.exists() and not os.access(target, os.W_OK):  # A rename would not ask.
        raise PermissionError(f"Cannot save {target}: it exists, and is write-protected.")
    # In a folder of its own the draft gets ordinary permissions, which `mkstemp` would not give.
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def load(path: str | os.PathLike[str], custom: Iterable[Any] | Mapping[str, Any] = ()) -> Any:
    """Read what `save` wrote. Nothing in the file is run, and nothing that it names is imported.

    Args:
        path: the file.
        custom: your own classes and functions that the object uses: a list, matched by
            `__name__`, or a dict from the names in the file. An error names any that are missing.

    Raises:
        ValueError: if the file is damaged, foreign or from a newer release, or if it holds
            float64 results while x64 is off.

    >>> import tempfile
    >>> def waves(params, x):
    ...     return jnp.cos(params * x)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jp.save(f"{folder}/model.npz", jp.Linear(jp.bases.Custom(waves, 2.0)))
    ...     print(jp.load(f"{folder}/model.npz", custom=[waves]).basis.params)
    2.0
    """
    given = _by_name(custom)
    with Path(path).open("rb") as file:
        try:
            return _read(file, given)
        except ValueError as error:
            raise ValueError(f"Cannot load {path}: {error}") from error
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError) as error:
            raise ValueError(f"Cannot load {path}: its manifest is invalid ({error!r}).") from error


def _by_name(custom: Any) -> Mapping[str, Any]:
    if isinstance(custom, Mapping):
        return custom
    named: dict[str, Any] = {}
    for item in [custom] if callable(custom) else custom:
        if not callable(item):
            raise TypeError(f"custom must hold classes and functions, not {item!r}.")
        if named.setdefault(name_of(item), item) != item:
            raise ValueError(
                f"custom holds two things called {name_of(item)!r}. Pass a dict from the names in "
                "the file, which load lists if you leave custom out."
            )
    return named


def _read(file: IO[bytes], custom: Mapping[str, Any]) -> Any:
    if file.read(2) != b"PK":
        raise ValueError("it is empty, or was not written by jp.save.")
    with _intact():
        archive = zipfile.ZipFile(file)
    if _MANIFEST not in archive.namelist():
        raise ValueError(f"it has no {_MANIFEST}, so it was not written by jp.save, or is damaged.")
    with _intact():
        manifest = json.loads(archive.read(_MANIFEST))
    _require_readable(manifest, custom)

    def array(name: str) -> Any:
        with _intact():  # Only reading a member to its end checks its CRC.
            content = io.BytesIO(archive.read(f"{name}.npy"))
            return np.lib.format.read_array(content, allow_pickle=False)

    return Reader(array, custom).value(manifest["object"])


@contextlib.contextmanager
def _intact() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"it is truncated or damaged ({error}).") from error


def _require_readable(manifest: Any, custom: Mapping[str, Any]) -> None:
    if manifest["format"] > FORMAT:
        raise ValueError(
            f"it has format {manifest['format']}, and this release reads up to format {FORMAT}. "
            "Upgrade jaxprml to read it."
        )
    if manifest["x64"] and jnp.result_type(float) != np.float64:
        raise ValueError(
            f"it holds float64 or other 64-bit numbers, which JAX would narrow. First run "
            f"{ENABLE_X64}."
        )
    if missing := {name: use for name, use in manifest["custom"].items() if name not in custom}:
        uses = ", ".join(f"{name!r} (for {use})" for name, use in missing.items())
        entries = ", ".join(f"{name!r}: ..." for name in missing)
        raise ValueError(
            f"a file holds no code, and this one needs your {uses}. Pass each in the list custom=, "
            f"or by name, as in custom={{{entries}}}."
        )
