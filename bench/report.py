"""Results as Markdown."""

import math
import os
import platform
import statistics
from importlib.metadata import version

from bench.race import Entry, Result, Settings
from bench.workloads import GROUPS

NONE = "-"


def report(results: list[Result], settings: Settings) -> str:
    ran = [result for result in results if not result.skipped]
    skipped = "\n".join(
        f"- {r.workload.name} was skipped: {r.skipped}." for r in results if r.skipped
    )
    wide = [result for result in ran if result.workload.timing == "inline"]
    main = [result for result in ran if result.workload.timing != "inline"]
    parts = [main and _summary(main), wide and _wide(wide), skipped, main and _details(main)]
    return "\n\n".join(filter(None, [_conditions(settings), *parts]))


def _conditions(settings: Settings) -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "scikit-learn"))
    caveats = {
        " Slow peers were skipped, so a ratio may flatter.": settings.quick,
        " Lasso fits were held to their objective only, not to their gap.": settings.no_gap,
    }
    return (
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, "
        f"{versions}. Seed {settings.seed}, scale {settings.scale:g}.\n"
        "A ratio is the fastest peer's median time over ours. The first call, and the peak\n"
        "resident memory with what that call added to it, are from a fresh process."
        + "".join(text for text, applies in caveats.items() if applies)
    )


def _summary(results: list[Result]) -> str:
    rows, ratios = [], {}
    for result in results:
        workload, peer, first = result.workload, result.fastest_peer, result.ours.first_call
        rows.append(
            [
                f"{workload.title}, {_shape(result)}",
                f"{peer.contender.name} {_time(peer)}" if peer else NONE,
                _time(result.ours) if result.ours.times else "FAILED",
                *_verdict(result.ratio, workload.target),
                f"{first.seconds:.2f} s" if first else NONE,
                f"{first.peak_bytes / 1e6:.0f} (+{first.added_bytes / 1e6:.0f}) MB"
                if first
                else NONE,
            ]
        )
        ratios[workload.name] = result.ratio
        for group in GROUPS:
            members = [ratios.get(name) for name in group.rows]
            if workload.name == group.rows[-1] and all(members):
                verdict = _verdict(statistics.geometric_mean(members), group.target)
                rows.append([group.title, NONE, NONE, *verdict, NONE, NONE])
    header = ["workload", "fastest peer", "ours", "ratio", "target", "met", "first call", "memory"]
    return _table(header, rows)


def _wide(results: list[Result]) -> str:
    """Worst ratio first. A peer's failure is listed only if it leaves its row without a ratio."""
    rows, failures = [], []
    for result in sorted(results, key=lambda result: result.ratio or math.inf):
        name, ours, peer = result.workload.name, result.ours, result.fastest_peer
        rows.append(
            [
                name,
                _shape(result),
                f"{peer.contender.name} {1e3 * peer.seconds:.3f}" if peer else NONE,
                f"{1e3 * ours.seconds:.3f}" if ours.times else "FAILED",
                f"{result.ratio:.2f}x" if result.ratio else NONE,
                f"{ours.first_call.seconds:.2f}" if ours.first_call else NONE,
            ]
        )
        failures += [
            f"- {name}, {entry.contender.name}: {entry.failure}. Errors: {_errors(entry)}."
            for entry in ([ours] if peer else [ours, *result.peers])
            if entry.failure not in (None, "skipped")
        ]
    header = ["row", "shape", "fastest peer, ms", "ours, ms", "ratio", "first call, s"]
    parts = ["The wide rows share one process.", _table(header, rows), "\n".join(failures)]
    if ratios := [result.ratio for result in results if result.ratio]:
        mean, under = statistics.geometric_mean(ratios), sum(ratio < 1 for ratio in ratios)
        parts.append(f"Geometric mean of {len(ratios)} ratios: {mean:.2f}x. Under 1x: {under}.")
    return "\n\n".join(filter(None, parts))


def _details(results: list[Result]) -> str:
    rows = [
        [
            result.workload.name,
            entry.contender.name + " (not in the ratio)" * entry.contender.reference,
            entry.failure or _time(entry),
            str(len(entry.times) or NONE),
            f"{entry.tol:.0e}" if entry.tol else NONE,
            _errors(entry),
        ]
        for result in results
        for entry in (result.ours, *result.peers)
    ]
    return _table(["row", "contender", "time", "repeats", "tolerance", "relative errors"], rows)


def _verdict(ratio: float | None, target: float) -> list[str]:
    if ratio is None:
        return [NONE, f"{target:.3g}x", NONE]
    return [f"{ratio:.2f}x", f"{target:.3g}x", "yes" if ratio >= target else "no"]


def _errors(entry: Entry) -> str:
    return ", ".join(f"{name} {max(error, 0):.0e}" for name, error in entry.errors.items()) or NONE


def _shape(result: Result) -> str:
    return " x ".join(f"{size:,}" for size in result.shape)


def _time(entry: Entry) -> str:
    return f"{entry.seconds:.3g} s"


def _table(header: list[str], rows: list[list[str]]) -> str:
    rows = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
