"""The parent's handle on a `bench.worker`."""

import json
import os
import select
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bench.environments import ROOT, ContenderError, interpreter, last_line
from bench.spec import Arrays, Contender

# BLAS and OpenMP threads spin for a while after their work, and would slow the next contender.
PAUSE_SECONDS = 0.25
EXIT_SECONDS = 3
# A compilation cache on disk would make a first call look cheap.
JAX_SETTINGS = {"JAX_ENABLE_X64": "1", "JAX_ENABLE_COMPILATION_CACHE": "0"}


@dataclass(frozen=True)
class Call:
    answer: Arrays
    seconds: float
    peak_bytes: int
    added_bytes: int  # over the peak after the imports and the data were loaded


class Process:
    """Starts a worker at the first call, and a fresh one at the first call after `close`."""

    pause = PAUSE_SECONDS

    def __init__(self, row: str, contender: Contender, data_file: Path, timeout: float):
        self._environment, self._timeout = contender.environment, timeout
        self._answer_file = data_file.with_name("answer.npz")
        self._log_file = data_file.with_name(f"{contender.name}.log")
        self._arguments = ["-m", "bench.worker", row, contender.name, data_file, self._answer_file]
        self._child = None

    def call(self, tol: float | None) -> Call:
        child = self._child = self._child or self._start()
        time.sleep(self.pause)
        with suppress(BrokenPipeError):  # The empty reply reports a worker that has died.
            child.stdin.write(f"{json.dumps(tol)}\n".encode())
        if not select.select([child.stdout], [], [], self._timeout)[0]:
            raise ContenderError(f"no answer within {self._timeout:g} s")
        if not (reply := child.stdout.readline()):
            raise ContenderError(f"failed (exit {child.wait()}): {self._cause()}")
        with np.load(self._answer_file) as answer:
            return Call(dict(answer), **json.loads(reply))

    def close(self) -> None:
        if self._child:
            with self._child as child:
                # A worker that leaves by itself takes its pool of processes with it.
                child.stdin.close()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(EXIT_SECONDS)
                child.kill()
            self._child = None

    def _start(self) -> subprocess.Popen:
        env = os.environ | JAX_SETTINGS
        command = [interpreter(self._environment), *self._arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with self._log_file.open("w") as log:
            return subprocess.Popen(command, cwd=ROOT, env=env, stderr=log, **pipes)

    def _cause(self) -> str:
        """The exception's own line, which JAX follows with notes."""
        log = self._log_file.read_text()
        errors = [line for line in log.splitlines() if line.partition(":")[0].endswith("Error")]
        return last_line("\n".join(errors) or log)


class WholeProcess(Process):
    """Each call has a worker of its own, and is timed from that worker's start to its exit."""

    pause = 0.0

    def call(self, tol: float | None) -> Call:
        start = time.perf_counter()
        call = super().call(tol)
        self.close()
        return replace(call, seconds=time.perf_counter() - start)
