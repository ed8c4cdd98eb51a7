"""Run the problems, and fail on a wrong answer, a needless failure or a hang."""

import argparse
import faulthandler
import sys
from collections import Counter

import jax
import numpy as np

from stress.families import FAMILIES, SPAN, problem
from stress.run import run

OUTCOMES = "verified", "refused", "failed", "wrong"
HANG_SECONDS = 300


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m stress", description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, help="rerun just these problems")
    parser.add_argument("--only", nargs="+", default=[""], help="families with one of these words")
    parser.add_argument("--each", type=int, default=200, help="problems in each small family")
    options = parser.parse_args()
    if not 0 < options.each <= SPAN:
        parser.error(f"--each must be from 1 to {SPAN}")
    if np.finfo(np.longdouble).eps > 1e-18:
        parser.error("the judges need a long double that is wider than float64")
    jax.config.update("jax_enable_x64", True)

    results = [run(number) for number in options.numbers]
    for number, result in zip(options.numbers, results, strict=True):
        print(number, problem(number)[1], *result, sep="\n  ")
    total = Counter(result.outcome for result in results) or _table(options.only, options.each)
    return int(not total or total["wrong"] + total["failed"] > 0)


def _table(words: list[str], each: int) -> Counter[str]:
    total: Counter[str] = Counter()
    _print_row("family", dict(zip(OUTCOMES, OUTCOMES, strict=True)))
    for index, (name, family) in enumerate(FAMILIES.items()):
        if not any(word in name for word in words):
            continue
        counts: Counter[str] = Counter()
        for number in range(index * SPAN, index * SPAN + family.count(each)):
            # A compiled loop cannot be interrupted, so a hang ends the process with a traceback.
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            outcome, detail = run(number)
            counts[outcome] += 1
            if outcome in ("failed", "wrong"):
                print(f"  problem {number} {outcome}: {detail}")
        _print_row(name, counts)
        total += counts
        jax.clear_caches()
    _print_row(f"all {total.total():,}", total)
    return total


def _print_row(name: str, cells: dict) -> None:
    print(f"{name:30}", *(f"{cells[outcome]:>9}" for outcome in OUTCOMES), flush=True)


sys.exit(main())
