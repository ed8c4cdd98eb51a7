"""One contender in a process of its own: `python -m bench.worker ROW CONTENDER DATA ANSWER`.

For each tolerance read from standard input, it solves once, saves the answer and replies with the
time and the memory. Both ways, a message is a line of JSON.
"""

import functools
import json
import os
import resource
import sys
import time
from pathlib import Path

import numpy as np

from bench.spec import OURS
from bench.workloads import WORKLOADS


def peak_resident_bytes():
    # On Linux `ru_maxrss` starts from the parent's size, so it would hide a smaller peak.
    status = Path("/proc/self/status")
    if status.exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def serve(row, name, data_file, answer_file):
    # Whatever a library prints must stay out of the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    (contender,) = (c for c in WORKLOADS[row].contenders if c.name == name)
    prepare = functools.cache(contender.prepare)
    if name == OURS and WORKLOADS[row].timing != "process":
        import jaxprml

        for public in jaxprml.__all__:  # They load lazily, and no contender's imports are timed.
            getattr(jaxprml, public)
    data = dict(np.load(data_file))
    for line in sys.stdin:
        tol = json.loads(line)
        solve = prepare() if tol is None else prepare(tol)
        peak_before = peak_resident_bytes()
        start = time.perf_counter()
        answer = {key: np.asarray(value) for key, value in solve(**data).items()}
        seconds = time.perf_counter() - start
        peak = peak_resident_bytes()
        np.savez(answer_file, **answer)
        reply = {"seconds": seconds, "peak_bytes": peak, "added_bytes": peak - peak_before}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
