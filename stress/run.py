"""One problem, from its number to its outcome."""

from typing import NamedTuple

import numpy as np

import jaxprml as jp
from stress.families import problem

WELL_CONDITIONED = 1e6


class Result(NamedTuple):
    """`outcome` is "verified" or "refused", which pass, or "wrong" or "failed", which do not."""

    outcome: str
    detail: str


def run(number: int) -> Result:
    """Draw the problem, fit it and judge the fit."""
    family, model, rows = problem(number)
    fit = family.fit(model, rows)
    condition, errors = family.judge(model, rows, fit)
    if fit.ok:
        outcome = "verified" if all(error <= 1 for error in errors.values()) else "wrong"
    else:
        owed = condition < WELL_CONDITIONED and family.dtype == np.float64
        outcome = "failed" if owed else "refused"
    excesses = [f", {name} {e:.1e} x allowed" for name, e in errors.items() if not e <= 1]
    status = f"{jp.Status(int(fit.status)).name} in {int(fit.steps)} steps"
    return Result(outcome, f"{status}, condition {condition:.0e}{''.join(excesses)}")
