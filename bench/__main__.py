"""Time jaxprml beside its peers, check every answer, and print the results as Markdown."""

import argparse
import os
import secrets
import sys
from dataclasses import asdict

from bench.process import JAX_SETTINGS
from bench.race import Settings, race
from bench.report import report
from bench.workloads import WORKLOADS


def seed(text):
    return secrets.randbelow(1_000_000) if text == "fresh" else int(text)


def main():
    os.environ.update(JAX_SETTINGS)  # For the rows that run in this process.
    usual = tuple(name for name in WORKLOADS if not name.startswith(("gpu-", "wide-")))
    choices = ", ".join([*usual, "gpu", "wide"])
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add(
        "rows",
        nargs="*",
        help=f"names, or their beginnings (default: all but gpu and wide): {choices}",
    )
    add("--seed", type=seed, help="for the data: a number, or 'fresh'")
    add("--scale", type=float, help="multiplies the sizes of the data")
    add("--repeats", type=int, help="interleaved timings of each contender; 0 times just once")
    add("--timeout", type=float, help="seconds allowed for one call")
    add("--quick", action="store_true", help="skip the peers that are slow to install or to run")
    add("--ours-only", action="store_true", help="skip every peer")
    add("--no-gap", action="store_true", help="hold a lasso to its objective, not its duality gap")
    parser.set_defaults(**asdict(Settings()))
    options = vars(parser.parse_args())

    prefixes = tuple(options.pop("rows")) or usual
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in WORKLOADS):
            parser.error(f"no row begins with {prefix!r}: choose from {choices}")
    settings = Settings(**options)
    results = [race(row, settings) for name, row in WORKLOADS.items() if name.startswith(prefixes)]
    print(report(results, settings))
    return any(result.ours.failure for result in results)


if __name__ == "__main__":
    sys.exit(main())
