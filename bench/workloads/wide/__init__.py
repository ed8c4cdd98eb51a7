"""The wide table: every verb and model, on inputs that nobody tuned for. `make bench ARGS=wide`.

Each task runs eagerly at about 100 x 10 (`-small`), at its usual size (`-usual`) and on ten times
those rows (`-tall`). Four fits then vary one thing at a time, as `VARIANTS` lists. The method is
the main table's, except that:

- All contenders share one process (see `bench.inline`), so the peers are those of our own
  environment. Compiled programs are dropped between rows, so a first call compiles all it needs.
- A timing starts once the last one's threads are idle. Calls under 20 ms are looped and averaged.
- A peer runs on one BLAS thread or on all, whichever is faster.
- In float32 everyone gets the same rounded data, JAX's x64 flag is off, and the judge works in
  float64 with limits of 1e-4: about a thousand roundings, and the main table's limit for an SVM.
- A task that no library offers has no ratio, but its answer is still judged.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bench import datasets
from bench.workloads import svm
from bench.workloads.wide import fits, verbs

SMALL, WIDE = (100, 10), (200, 1_000)
LANES = 32
FLOAT32_LIMITS = dict.fromkeys(["objective", "gap", "dual", "feasibility"], 1e-4)


def with_data(task, **options):
    return replace(task, make_data=partial(task.make_data, **options))


def resized(task, rows):
    usual_rows, columns = task.make_data.keywords["shape"]
    return with_data(task, shape=(int(rows * usual_rows), columns))


def through(interface, task):
    return replace(task, ours=partial(task.ours, interface=interface))


def converted(convert, restore, task):
    """Contenders get `convert` of each array, and the judge sees `restore` of it."""

    def each(function, arrays):
        return {name: function(array) for name, array in arrays.items()}

    def make_judge(**data):
        judge = task.make_judge(**each(restore, data))
        return lambda **answer: judge(**each(restore, answer))

    def make_data(rng, scale):
        return each(convert, task.make_data(rng, scale))

    return replace(task, make_data=make_data, make_judge=make_judge)


def in_float32(task):
    def cast(dtype, array):
        return array.astype(dtype) if array.dtype.kind == "f" else array

    task = converted(partial(cast, np.float32), partial(cast, np.float64), task)
    return replace(through(fits.without_x64, task), limits=FLOAT32_LIMITS)


def as_frame(array):
    import pandas as pd

    return pd.DataFrame(array).add_prefix("x") if array.ndim == 2 else array


def in_lanes(task):
    """`LANES` data sets of 200 x 10: ours under `jit(vmap(...))`, and the peers in a loop."""

    def lanes(arrays):
        rows = zip(*arrays.values(), strict=True)
        return [dict(zip(arrays, row, strict=True)) for row in rows]

    def stacked(parts):
        return {name: np.stack([part[name] for part in parts]) for name in parts[0]}

    def make_data(rng, scale):
        return stacked([task.make_data(rng, scale, shape=(200, 10)) for _ in range(LANES)])

    def make_judge(**data):
        judges = [task.make_judge(**lane) for lane in lanes(data)]

        def judge(**answer):
            errors = [each(**lane) for each, lane in zip(judges, lanes(answer), strict=True)]
            return {name: np.max(values) for name, values in stacked(errors).items()}

        return judge

    def looped(prepare, *tol):
        solve = prepare(*tol)
        return lambda **data: stacked([solve(**lane) for lane in lanes(data)])

    peers = tuple(replace(peer, prepare=partial(looped, peer.prepare)) for peer in task.peers)
    task = through(fits.vmapped, task)
    return replace(task, make_data=make_data, make_judge=make_judge, peers=peers)


def real(task):
    load = {
        "ridge": datasets.letter,
        "lasso": datasets.leukemia,
        "logistic": datasets.spam,
        "svm": lambda: tuple(part[:5_000] for part in svm.letter_halves()),
    }[task.name]
    return with_data(task, load=load)


SIZES = {
    "small": partial(with_data, shape=SMALL),
    "usual": with_data,
    "tall": partial(resized, rows=10),
}
VARIANTS = {
    "wide": partial(with_data, shape=WIDE),
    "collinear": partial(with_data, correlation=0.99),
    "float32": in_float32,
    "jit": partial(through, fits.jitted),
    "vmap": in_lanes,
    "wrapper": partial(through, fits.wrapped),
    "frame": partial(converted, as_frame, np.asarray),
    "real": real,
}
VARIED = ("ridge", "lasso", "logistic", "svm")


def rows(task):
    for suffix, vary in (SIZES | VARIANTS if task.name in VARIED else SIZES).items():
        row = replace(vary(task), name=f"wide-{task.name}-{suffix}", timing="inline")
        if suffix == "small":
            row = replace(row, limits={**row.limits, **verbs.SMALL_LIMITS.get(task.name, {})})
        yield row


WORKLOADS = [row for task in (*fits.TASKS, *verbs.TASKS) for row in rows(task)]
