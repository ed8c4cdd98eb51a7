"""The benchmark's judges refuse wrong answers, and its method treats the peers fairly."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bench import datasets, lasso, ridge
from bench.environments import ContenderError
from bench.inline import Inline
from bench.process import Call
from bench.race import Entry, Runner, Settings, race
from bench.report import report
from bench.spec import ACCURACY, DECADES, Contender
from bench.workloads import WORKLOADS
from jaxprml import oracles


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """A folder of small random tables, laid out as the real data sets are."""
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    (folder / "bench").mkdir()
    for name, shape, target, labels, flags in [
        ("a9a_train", (10_000, 4), "y", [-1, 1], {}),
        ("letter", (10_000, 4), "letter", ["A", "B", "C"], {}),
        ("leukemia", (30, 500), "aml", [0, 1], {"train": 1}),
    ]:
        x = rng.integers(3, size=shape)
        codes = np.argmax(x[:, : len(labels)] + rng.gumbel(size=(len(x), len(labels))), axis=1)
        table = pd.DataFrame(x).assign(**{target: np.take(labels, codes)}, **flags)
        table.to_csv(folder / "bench" / f"{name}.csv.gz", index=False)
    return folder


# For each row, the parts of an answer in which its judge must notice a slip of 1%.
SLIPS = {
    "least-squares": ["coef"],
    "ridge": ["coef"],
    "path-tall": ["coefs"],
    "path-wide": ["coefs"],
    "lasso-cv": ["coef"],
    "small-fits": ["coef"],
    "leave-one-out": ["coef", "intercept", "score"],
    "per-target": ["coef", "intercept", "score"],
    "evidence": ["coef", "intercept", "beta"],
    "logistic": ["coef"],
    "softmax": ["coef"],
    "logistic-cv": ["coef", "scores"],
    "l1-logistic": ["coefs"],
    "qda": ["proba"],
    "lms": ["coef"],
    "large-grid": ["scores"],
    "wide-lasso-small": ["coef", "intercept"],
    "wide-elastic-net-small": ["coef", "intercept"],
    "wide-poisson-small": ["coef", "intercept"],
    "wide-huber-small": ["coef", "intercept"],
    "wide-lda-small": ["proba"],
    "wide-naive-bayes-small": ["proba"],
    "wide-linear-svm-small": ["coef"],
    "wide-posterior-small": ["coef", "covariance"],
    "wide-tune-folds-small": ["coef"],
    "wide-budget-small": ["coef", "intercept"],
    "wide-constrained-small": ["w"],
    "wide-ridge-float32": ["coef"],
    "wide-ridge-frame": ["coef"],
    "wide-ridge-vmap": ["coef"],
}


def passes(workload, errors):
    return all(error <= workload.limits.get(name, ACCURACY) for name, error in errors.items())


@pytest.mark.filterwarnings("ignore:.*liblinear.*deprecated:FutureWarning")
@pytest.mark.parametrize("row", SLIPS)
def test_a_judge_passes_a_peer_and_refuses_a_slip(row, stand_ins, monkeypatch):
    monkeypatch.setenv("JAXPRML_DATA", str(stand_ins))
    workload = WORKLOADS[row]
    scale = 1 if row.endswith(("small", "vmap")) else 0.2 if row == "evidence" else 0.02
    data = workload.make_data(np.random.default_rng(0), scale)
    judge = workload.make_judge(**data)
    peer = next(peer for peer in workload.peers if peer.environment is None)
    solve = peer.prepare(1e-10) if peer.tolerances else peer.prepare()
    answer = {name: np.asarray(value) for name, value in solve(**data).items()}
    assert max(judge(**answer).values()) < ACCURACY

    for name in SLIPS[row]:
        assert not passes(workload, judge(**answer | {name: 1.01 * answer[name]})), name


def test_the_ridge_judge_refuses_an_exact_fit_at_the_wrong_penalty():
    x, t, lams = WORKLOADS["per-target"].make_data(np.random.default_rng(0), 0.02).values()
    scores = ridge.leave_one_out(x, t, lams)
    refits = oracles.leave_one_out(x, t, lams[0], intercept=True)
    np.testing.assert_allclose(scores[0], np.mean((refits - t) ** 2, axis=0), rtol=1e-9)

    lam = np.full(t.shape[1], lams[0])
    (fit,) = ridge.fit(x, t, [lam])
    errors = ridge.choice_judge(x, t, lams)(lam, scores[0], *fit, scores=scores)
    assert errors.pop("choice") > ACCURACY > max(errors.values())


def test_the_judge_of_a_tuning_step():
    workload = WORKLOADS["tune-step"]
    data = workload.make_data(np.random.default_rng(0), 0.2)
    judge, (x, t, x_val, t_val, lam) = workload.make_judge(**data), data.values()

    def errors_at(lams, slip=1.0):
        coef = slip * lasso.certified_path(x / lams, t, np.ones(1))[0] / lams
        return judge(lams, coef, np.mean((x_val @ coef - t_val) ** 2), evaluations=1)

    (start,) = lasso.certified_path(x, t, lam.reshape(1))
    same_fit = np.where(start == 0, 2 * lam, lam)
    assert passes(workload, errors_at(same_fit))
    assert not passes(workload, errors_at(same_fit, slip=1.01))
    assert errors_at(15 * same_fit)["worsening"] > ACCURACY


@pytest.mark.parametrize(
    ("load", "shape", "classes"),
    [
        (datasets.a9a, (32_561, 123), 2),
        (datasets.letter, (20_000, 16), 26),
        (datasets.leukemia, (72, 7_129), 2),
    ],
)
@pytest.mark.usefixtures("data_dir")
def test_the_real_data(load, shape, classes):
    x, t = load()
    assert x.shape == shape
    assert np.isfinite(x).all()
    assert set(t) == set(range(classes))


@pytest.mark.parametrize(("is_set", "reason"), [(False, "set JAXPRML_DATA"), (True, "not hold")])
def test_a_row_without_its_data_is_skipped(is_set, reason, tmp_path, monkeypatch):
    monkeypatch.delenv("JAXPRML_DATA", raising=False)
    if is_set:
        monkeypatch.setenv("JAXPRML_DATA", str(tmp_path))
    result = race(WORKLOADS["qda"], Settings())
    assert result.ours.failure is None
    assert reason in result.skipped
    assert f"qda was skipped: {result.skipped}" in report([result], Settings())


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


def test_a_time_may_be_per_evaluation():
    entry = Entry(Contender("peer", None))
    Runner(entry, FakeProcess(lambda tol: 4), lambda error: {}, {}, per="error").time(cold=False)
    assert entry.seconds == 1 / 4


def test_a_row_from_end_to_end():
    settings = Settings(scale=0.005, repeats=1, quick=True)
    result = race(WORKLOADS["ridge"], settings)
    assert result.ours.failure is None
    assert result.ratio == result.peers[0].seconds / result.ours.seconds
    assert result.ours.first_call.peak_bytes > 0
    text = report([result], settings)
    assert "one ridge fit, 1,000 x 100" in text
    assert "skipped" in text


def test_the_bootstrap_judge_refuses_a_wrong_spread_or_centre():
    workload = WORKLOADS["wide-bootstrap-usual"]
    data = workload.make_data(np.random.default_rng(0), 0.5)
    judge, coefs = workload.make_judge(**data), workload.peers[0].prepare()(**data)["coefs"]
    coefs, mean = np.array(coefs), np.mean(coefs, axis=0)
    assert passes(workload, judge(coefs))
    assert not passes(workload, judge(mean + 1.2 * (coefs - mean)))
    assert not passes(workload, judge(coefs + coefs.std(axis=0) / 2))


def test_an_inline_contender_that_raises_is_reported():
    with pytest.raises(ContenderError, match="failed: ZeroDivisionError"):
        Inline(Contender("peer", lambda: lambda x: 1 / x), {"x": 0}).call(None)


def test_the_wide_report_puts_the_worst_first_and_counts(monkeypatch):
    monkeypatch.setattr("jax.clear_caches", lambda: None)  # Other tests share those programs.
    result = race(WORKLOADS["wide-divergence-small"], Settings(repeats=1))
    assert result.ours.failure is None

    def at(ratio):
        ours = replace(result.ours, times=[result.fastest_peer.seconds / ratio])
        return replace(result, ours=ours)

    text = report([at(8), replace(result, peers=[]), at(0.5)], Settings())
    assert text.index("0.50x") < text.index("8.00x")
    assert "Geometric mean of 2 ratios: 2.00x. Under 1x: 1." in text
