"""A stand-in for `bench.process.Process` that calls its contender in this process."""

import functools
import time
import warnings

import numpy as np

from bench.environments import ContenderError, last_line
from bench.process import PAUSE_SECONDS, Call
from bench.spec import OURS, Arrays, Contender

LEAST_SECONDS = 0.02  # A shorter call is repeated for this long, and averaged.
NAP_SECONDS = 0.01


@functools.cache
def thread_pools():
    import sklearn  # noqa: F401  It loads every pool that a peer uses.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def settle() -> None:
    """Pause until this process's BLAS and OpenMP threads have stopped spinning."""
    for _ in range(round(PAUSE_SECONDS / NAP_SECONDS)):
        before = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - before < NAP_SECONDS / 10:
            return


class Inline:
    """It measures no memory, and cannot stop a call that takes too long.

    NumPy's and SciPy's pools of threads can get in each other's way. So a peer's second call is
    made both with one thread and with all, and it keeps whichever was faster.
    """

    def __init__(self, contender: Contender, data: Arrays):
        import jax

        self._prepare, self._data, self._called = functools.cache(contender.prepare), data, False
        self._threads = [1, None]
        if contender.name == OURS:
            self._threads = [None]
            jax.clear_caches()  # An earlier row's programs would make a first call look cheap.

    def call(self, tol: float | None) -> Call:
        try:
            # A peer warns at the loose tolerances, where the judge has the last word.
            with warnings.catch_warnings(action="ignore"):
                return self._fastest(self._prepare() if tol is None else self._prepare(tol))
        except Exception as error:
            raise ContenderError(f"failed: {last_line(repr(error))}") from error

    def close(self) -> None:
        """There is no worker to end."""

    def _fastest(self, solve) -> Call:
        if not self._called:
            self._called = True
            return self._time(solve, self._threads[0], least=0.0)
        calls = {threads: self._time(solve, threads, LEAST_SECONDS) for threads in self._threads}
        self._threads = [min(calls, key=lambda threads: calls[threads].seconds)]
        return calls[self._threads[0]]

    def _time(self, solve, threads: int | None, least: float) -> Call:
        with thread_pools().limit(limits=threads):
            settle()
            start, count, seconds = time.perf_counter(), 0, 0.0
            while seconds <= least:
                answer = {key: np.asarray(value) for key, value in solve(**self._data).items()}
                count, seconds = count + 1, time.perf_counter() - start
        return Call(answer, seconds / count, peak_bytes=0, added_bytes=0)
