"""The benchmark's judges refuse wrong answers, and its method treats the peers fairly."""

import numpy as np
import pytest

from bench.environments import ContenderError
from bench.process import Call
from bench.race import Entry, Runner, Settings, race
from bench.report import report
from bench.spec import ACCURACY, DECADES, Contender
from bench.workloads import WORKLOADS


@pytest.mark.parametrize(
    "row", ["least-squares", "ridge", "path-tall", "path-wide", "lasso-cv", "small-fits"]
)
def test_a_judge_passes_a_peer_and_refuses_a_slip_in_its_coefficients(row):
    workload = WORKLOADS[row]
    data = workload.make_data(np.random.default_rng(0), 0.02)
    judge, peer = workload.make_judge(**data), workload.peers[0]
    solve = peer.prepare(1e-10) if peer.tolerances else peer.prepare()
    answer = {name: np.asarray(value) for name, value in solve(**data).items()}
    assert max(judge(**answer).values()) < ACCURACY

    answer["coef" if "coef" in answer else "coefs"] *= 1.01
    assert max(judge(**answer).values()) > ACCURACY


class FakeProcess:
    """Takes a second, and answers with an error that depends on the tolerance."""

    def __init__(self, error_at):
        self.error_at = error_at

    def call(self, tol):
        return Call({"error": self.error_at(tol)}, seconds=1.0, peak_bytes=0, added_bytes=0)


def qualified(error_at, too_slow=np.inf):
    entry = Entry(Contender("peer", None, DECADES))
    Runner(entry, FakeProcess(error_at), judge=dict, limits={}).qualify(too_slow)
    return entry


@pytest.mark.parametrize(("factor", "tol"), [(1e-6, 1e-2), (50, 1e-8), (20, 10**-7.5)])
def test_a_peer_gets_its_loosest_passing_tolerance(factor, tol):
    assert qualified(lambda tol: factor * tol).tol == pytest.approx(tol, rel=1e-9)


def test_a_peer_that_cannot_pass_is_reported():
    with pytest.raises(ContenderError, match="did not reach the accuracy"):
        qualified(lambda tol: np.nan)
    with pytest.raises(ContenderError, match="over 1 s: still inaccurate"):
        qualified(lambda tol: tol, too_slow=0.5)


def test_a_row_from_end_to_end():
    settings = Settings(scale=0.005, repeats=1, quick=True)
    result = race(WORKLOADS["ridge"], settings)
    assert result.ours.failure is None
    assert result.ratio == result.peers[0].seconds / result.ours.seconds
    assert result.ours.first_call.peak_bytes > 0
    text = report([result], settings)
    assert "one ridge fit, 1,000 x 100" in text
    assert "skipped" in text
