"""On JAX's default device: the oracle tests in both precisions, then the batched rows."""

import argparse
import os
import subprocess
import sys

from bench.environments import ROOT
from bench.race import Settings, race
from bench.report import report
from bench.workloads import gpu

TESTS = ["tests/test_precisions.py", "tests/test_oracles.py", "tests/test_oracles_bayesian.py"]


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the sizes of the data")
    parser.add_argument("--repeats", type=int, default=1, help="timings of each contender")
    settings = Settings(**vars(parser.parse_args()))
    # Several processes share the card, and each would otherwise reserve most of its memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

    import jax

    device = jax.devices()[0]
    print(f"Device: {device.device_kind} ({device.platform}).", flush=True)
    if device.platform == "cpu":
        print("JAX sees no GPU, so these are CPU figures. For one, install 'jax[cuda13]'.")
    workers = str(min(8, os.cpu_count()))
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", workers, *TESTS], cwd=ROOT)
    results = [race(row, settings) for row in gpu.WORKLOADS]
    print(report(results, settings))
    return bool(tests.returncode) or any(result.ours.failure for result in results)


if __name__ == "__main__":
    sys.exit(main())
