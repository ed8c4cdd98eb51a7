"""What a judge says of a problem and its answer, and the linear algebra that judges share."""

from typing import NamedTuple

import numpy as np

#: Singular values under this share of the largest are exact dependence, seen through rounding.
NULL = 1e-14


class Verdict(NamedTuple):
    """`condition` is infinite if there is no answer to find."""

    condition: float
    #: Each check's error as a multiple of what it allows. There are none for a failed fit.
    errors: dict[str, float]


def unit_columns(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix in float64 with columns of norm 1, and what they were divided by."""
    norms = np.sqrt(np.sum(matrix**2, axis=0))
    norms = np.where(norms > 0, norms, 1)
    return (matrix / norms).astype(float), norms


def condition_number(matrix: np.ndarray) -> float:
    """The largest singular value over the least that is not 0."""
    values = np.linalg.svd(matrix.astype(float), compute_uv=False)
    return values[0] / values[values > NULL * values[0]][-1] if values[0] else 1.0


def share(error: np.ndarray, allowed: np.ndarray) -> float:
    """The largest error as a multiple of its allowance."""
    return float(np.max(np.abs(error) / np.maximum(allowed, 1e-300), initial=0))
