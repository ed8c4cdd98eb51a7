"""The method: find each peer's loosest passing tolerance, then time everyone in turns."""

import math
import statistics
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bench.datasets import MissingDataError
from bench.environments import ContenderError
from bench.inline import Inline
from bench.process import Call, Process, WholeProcess
from bench.spec import ACCURACY, Contender, Workload

# A peer this many times slower than another that has passed is timed only once, and its
# tolerance is tightened no further.
OUT_OF_REACH = 3


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    scale: float = 1.0
    repeats: int = 5
    timeout: float = 180.0
    quick: bool = False
    ours_only: bool = False
    no_gap: bool = False


@dataclass
class Entry:
    """How one contender fared. With a `failure` it has no time."""

    contender: Contender
    tol: float | None = None
    errors: dict[str, float] = field(default_factory=dict)
    first_call: Call | None = None
    times: list[float] = field(default_factory=list)
    failure: str | None = None

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


@dataclass(frozen=True)
class Result:
    workload: Workload
    shape: tuple[int, ...]
    ours: Entry
    peers: list[Entry]
    skipped: str | None = None  # why nobody ran

    @property
    def fastest_peer(self) -> Entry | None:
        timed = [peer for peer in self.peers if peer.times and not peer.contender.reference]
        return min(timed, key=lambda peer: peer.seconds, default=None)

    @property
    def ratio(self) -> float | None:
        peer = self.fastest_peer
        return peer.seconds / self.ours.seconds if peer and self.ours.times else None


class Runner:
    """Calls one contender, judges every answer and keeps its `Entry`."""

    def __init__(self, entry: Entry, process: Process, judge, limits, per: str | None = None):
        self.entry, self.process, self._judge, self._limits = entry, process, judge, limits
        self._per = per

    def qualify(self, too_slow: float) -> None:
        """Settle on the loosest tolerance that passes, to within half a step of the ladder."""
        failed = None
        for tol in self.entry.contender.tolerances or [None]:
            call, passed = self._attempt(tol)
            if passed:
                break
            # The first call at a tolerance may have compiled, so only a second one can condemn it.
            if tol and call.seconds > too_slow and (spent := self._seconds(tol)) > too_slow:
                raise ContenderError(f"over {spent:.2g} s: still inaccurate at tol {tol:.0e}")
            failed = tol
        else:
            raise ContenderError("did not reach the accuracy")
        if failed and self._attempt(between := math.sqrt(failed * tol))[1]:
            tol = between
        self.entry.tol = tol

    def time(self, *, cold: bool) -> None:
        if cold:
            self.process.close()
        call, passed = self._attempt(self.entry.tol)
        if not passed:
            raise ContenderError("lost the accuracy on a repeat")
        self.entry.times.append(call.seconds / (float(call.answer[self._per]) if self._per else 1))

    @contextmanager
    def recording_failure(self):
        try:
            yield
        except ContenderError as error:
            self.entry.failure, self.entry.times = str(error), []
            self.process.close()

    def _seconds(self, tol: float) -> float:
        return self.process.call(tol).seconds

    def _attempt(self, tol: float | None) -> tuple[Call, bool]:
        call = self.process.call(tol)
        self.entry.first_call = self.entry.first_call or call
        try:
            errors = self.entry.errors = self._judge(**call.answer)
        except ValueError as error:
            raise ContenderError(f"gave an answer of the wrong shape: {error}") from error
        return call, all(
            error <= self._limits.get(name, ACCURACY) for name, error in errors.items()
        )


def race(workload: Workload, settings: Settings) -> Result:
    ours, *peers = entries = [Entry(contender) for contender in workload.contenders]
    try:
        data = workload.make_data(np.random.default_rng(settings.seed), settings.scale)
    except MissingDataError as error:
        return Result(workload, (), ours, peers, skipped=str(error))
    judge = workload.make_judge(**data)
    limits = {**workload.limits, **({"gap": math.inf} if settings.no_gap else {})}
    result = Result(workload, data["x"].shape, ours, peers)
    for peer in peers:
        if settings.ours_only or (settings.quick and peer.contender.slow):
            peer.failure = "skipped"

    def too_slow(entry: Entry) -> float:
        leader = result.fastest_peer
        return OUT_OF_REACH * leader.seconds if leader and entry is not ours else math.inf

    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        data_file = Path(folder) / "data.npz"
        if workload.timing != "inline":
            np.savez(data_file, **data)
        runners = []
        for entry in (entry for entry in entries if not entry.failure):
            print(f"{workload.name}: {entry.contender.name}", file=sys.stderr)
            if workload.timing == "inline":
                process = Inline(entry.contender, data)
            else:
                kind = WholeProcess if workload.timing == "process" else Process
                timeout = min(settings.timeout, entry.contender.timeout)
                process = kind(workload.name, entry.contender, data_file, timeout)
            runner = Runner(
                entry, stack.enter_context(closing(process)), judge, limits, workload.per
            )
            with runner.recording_failure():
                runner.qualify(too_slow(entry))
                runner.time(cold=workload.cold)
            runners.append(runner)

        # Those times, taken far apart, only choose who is timed in turns.
        close = [r for r in runners if r.entry.times and r.entry.seconds <= too_slow(r.entry)]
        if settings.repeats:
            for runner in close:
                runner.entry.times = []
        for runner in close * settings.repeats:
            if not runner.entry.failure:
                with runner.recording_failure():
                    runner.time(cold=workload.cold)
    return result
