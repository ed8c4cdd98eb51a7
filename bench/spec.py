"""What a row of the benchmark consists of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

Arrays = dict[str, np.ndarray]

OURS = "jaxprml"
ACCURACY = 1e-6
DECADES = tuple(10.0**-power for power in range(2, 15))


@dataclass(frozen=True)
class Contender:
    """One way to solve a workload.

    `prepare()`, or `prepare(tol)` where there are `tolerances`, does the imports and returns
    `solve`. Only `solve(**data)` is timed, up to the arrival of its dict of arrays on the host.
    """

    name: str
    prepare: Callable[..., Callable[..., Mapping]]
    tolerances: tuple[float, ...] = ()  # loosest first
    environment: str | None = None  # a key of `environments.REQUIREMENTS`, or else our own
    slow: bool = False  # left out by --quick
    reference: bool = False  # shown for scale, and no part of the ratio
    timeout: float = np.inf  # seconds for a call, for a peer known to be far out of reach


@dataclass(frozen=True)
class Workload:
    """A problem, its contenders and its judge.

    `make_data(rng, scale)` gives the arguments of each `solve`. `make_judge(**data)` gives a
    function from an answer's arrays to named relative errors, each of which must be within its
    entry in `limits`, or else within `ACCURACY`.
    """

    name: str
    title: str
    target: float  # for the fastest peer's time over ours
    make_data: Callable[[np.random.Generator, float], Arrays]
    make_judge: Callable[..., Callable[..., dict[str, float]]]
    ours: Callable[[], Callable[..., Mapping]]
    peers: tuple[Contender, ...]
    limits: Mapping[str, float] = field(default_factory=dict)
    cold: bool = False  # time the first call in a new process, compiling included
    # "call" times a call in a worker, "process" a whole worker, and "inline" a call made here.
    timing: str = "call"
    per: str | None = None  # a count in the answer, by which the time is divided

    @property
    def contenders(self) -> tuple[Contender, ...]:
        return (Contender(OURS, self.ours), *self.peers)


@dataclass(frozen=True)
class Group:
    """Rows whose ratios have a target for their geometric mean."""

    title: str
    target: float
    rows: tuple[str, ...]
