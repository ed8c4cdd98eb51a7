"""`jp.score`."""

from typing import Any

from jaxtyping import Array, Float

from jaxprml.arrays import compiled
from jaxprml.inputs import Data, Inputs
from jaxprml.models.base import Model
from jaxprml.models.fitting import raise_if_failed, read_call
from jaxprml.selection.criteria import Criterion
from jaxprml.selection.splits import Splits


def score(
    model: Model, x: Any, t: Any, criterion: Criterion, *, weights: Any = None
) -> Float[Array, ""]:
    """The `criterion` of `model` on x (N, D) and t: a scalar with exact derivatives.

    Lower is better. For held-out rows it is `sum(weights * loss(fit, x, t)) / sum(weights)`.

    >>> def error(lam):
    ...     model = jp.Linear(penalty=jp.penalties.Ridge(lam), intercept=False)
    ...     return jp.score(model, [1.0], [2.0], jp.criteria.HoldOut([1.0], [0.0]))
    >>> print(np.round(jax.value_and_grad(error)(1.0), 6))  # (2 / (1 + lam))²
    [ 1. -1.]
    """
    model, inputs = read_call(model, x, t, weights)
    value, status = _score(model, inputs.data, bind(criterion, inputs))
    raise_if_failed(status, model, inputs, "A fit inside score")
    return value


def bind(criterion: Criterion, inputs: Inputs) -> Splits:
    """`criterion`, checked, as arrays that match the data."""
    if not isinstance(criterion, Criterion):
        raise TypeError(f"criterion must be like jp.criteria.KFold(5), not {criterion!r}.")
    return criterion.bind(inputs)


@compiled
def _score(model: Model, data: Data, splits: Splits) -> tuple[Array, Array]:
    return splits.score(model, data.without_wild_rows())
