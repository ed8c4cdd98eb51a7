"""What a long run tells its user."""

import collections
import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxprml.pytree import is_traced
from jaxprml.status import Status

_DELAY_SECONDS = 2


@contextlib.contextmanager
def progress(total: int | None, unit: str) -> Iterator[Callable[[int], Any]]:
    """A function that advances a bar, which shows on long runs in a terminal or a notebook."""
    from tqdm import tqdm  # Here, to keep `import jaxprml` quick.

    hidden = False if "ipykernel" in sys.modules else None  # None: unless stderr is a terminal.
    done = threading.Event()
    with tqdm(
        total=total, unit=unit, delay=_DELAY_SECONDS, leave=False, disable=hidden, miniters=0
    ) as bar:

        def tick() -> None:  # One compiled chunk can take long, and the clock should run meanwhile.
            while not done.wait(1):
                bar.update(0)

        if not bar.disable:
            threading.Thread(target=tick, daemon=True).start()
        try:
            yield bar.update
        finally:
            done.set()


def failure_notes(status: Any, subject: str) -> list[str]:
    """A sentence on the failures in a batch, if there are any and they can be read."""
    if is_traced(status):
        return []
    codes = np.ravel(np.asarray(status))
    counts = collections.Counter(codes[codes != Status.CONVERGED].tolist())
    causes = ", ".join(f"{count} {Status(code).name}" for code, count in counts.items())
    summary = f"{counts.total()} of {codes.size} {subject} failed ({causes}), and hold NaN."
    return [summary] if counts else []
