"""The action of least expected loss, and the option to reject (PRML 1.5.1 to 1.5.3)."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxprml.arrays import compiled
from jaxprml.inputs import float_dtype
from jaxprml.pairing import axis_labels
from jaxprml.printing import listed
from jaxprml.probabilities import (
    as_floats,
    is_distribution,
    read_probabilities,
    read_scalar,
    read_values,
)
from jaxprml.pytree import REAL, UNIT_INTERVAL, Record, static
from jaxprml.status import nan_unless


class Decision(Record):
    """What `decide` settled on for each row.

    `choice` is the index of the best action, even where the row is `rejected`. `risk` is its
    expected loss, or the `reject_cost` of a rejected row if one was given. A traced row that is
    not valid has choice -1, is rejected, and has a risk of NaN.
    """

    choice: Int[Array, "*N"]
    rejected: Bool[Array, "*N"]
    risk: Float[Array, "*N"]
    num_classes: int = static()
    num_actions: int = static()


def decide(
    proba: Any, loss: Any = None, *, threshold: Any = None, reject_cost: Any = None
) -> Decision:
    """Choose the action j that minimises Σ_k proba[k] loss[k, j] (PRML 1.81), the first of equals.

    `proba` has shape (..., K), and `loss[true, decided]` has shape (K, A) for A actions. Without
    it, every mistake costs 1. A row is rejected if its largest probability does not exceed
    `threshold`, or if no action has an expected loss below `reject_cost`.

    >>> proba = [[0.9, 0.1], [0.7, 0.3], [0.5, 0.5]]
    >>> decision = jp.decision.decide(proba, [[0, 1], [4, 0]], reject_cost=0.6)
    >>> print(decision.choice, decision.rejected, decision.risk)
    [0 1 1] [False  True False] [0.4 0.6 0.5]
    """
    proba, loss = read_problem(proba, loss)
    if threshold is not None:
        threshold = read_scalar("threshold", threshold, UNIT_INTERVAL)
    if reject_cost is not None:
        reject_cost = read_scalar("reject_cost", reject_cost, REAL)
    return decide_rows(proba, loss, threshold, reject_cost)


def expected_loss(proba: Any, loss: Any = None) -> Float[Array, "*N A"]:
    """Σ_k proba[k] loss[k, j] for every action j (PRML 1.81): shape (..., A) from (..., K).

    Without `loss`, it is the probability that each class would be a mistake.

    >>> print(jp.decision.expected_loss([0.75, 0.25], [[0, 1, 0.5], [4, 0, 0.5]]))
    [1.   0.75 0.5 ]
    """
    return _expected_loss(*read_problem(proba, loss))


def read_problem(proba: Any, loss: Any, classes: Any = None) -> list[Any]:
    """Checked probabilities and their loss matrix, if any, in the dtype of the probabilities."""
    _require_order_of_classes(loss, axis_labels(proba, -1) if classes is None else list(classes))
    proba = read_probabilities("proba", proba)
    if loss is not None:
        loss, count = read_values("loss", loss, REAL), proba.shape[-1]
        if loss.ndim != 2 or len(loss) != count or not loss.size:
            raise ValueError(
                f"loss[true, decided] must have shape ({count}, A), with a row for each class "
                f"in proba and a column for each action, but it has shape {loss.shape}."
            )
    return as_floats(float_dtype(proba), proba=proba, loss=loss)


def _require_order_of_classes(loss: Any, classes: list[Any] | None) -> None:
    """Refuse a frame that labels an axis with the classes, but in another order than theirs."""
    rows, columns = axis_labels(loss, -2), axis_labels(loss, -1)
    orders = [classes] if classes else []
    if rows and set(rows) != set(classes or ()):
        orders.append(sorted(rows, key=lambda label: (type(label).__name__, label)))
    for axis, found in ("rows", rows), ("columns", columns):
        for order in orders:
            if found and set(found) == set(order) and found != order:
                raise ValueError(
                    f"loss has the {axis} {listed(found)}, but it is read by position, and the "
                    f"classes are in the order {listed(order)}: that of their labels in this call, "
                    "or else sorted. Reorder it, as loss.loc[classes, classes] does, or pass an "
                    "array."
                )


@compiled
def _expected_loss(proba: Array, loss: Array | None) -> Array:
    if loss is not None:
        return nan_unless(is_distribution(proba) & jnp.isfinite(loss).all(), proba @ loss)
    # 1 - p would lose the small risk of a confident choice, so there the others are summed.
    top = jnp.indices(proba.shape, sparse=True)[-1] == jnp.argmax(proba, axis=-1, keepdims=True)
    others = jnp.sum(proba, axis=-1, where=~top, keepdims=True)
    total = jnp.sum(proba, axis=-1, keepdims=True)
    return nan_unless(is_distribution(proba), jnp.where(top, others, total - proba))


@compiled
def decide_rows(
    proba: Array, loss: Array | None, threshold: Any = None, reject_cost: Any = None
) -> Decision:
    """`decide`, on arrays that have been read."""
    risks = _expected_loss(proba, loss)
    choice = jnp.argmax(proba, axis=-1) if loss is None else jnp.argmin(risks, axis=-1)
    risk = jnp.take_along_axis(risks, choice[..., None], axis=-1)[..., 0]
    valid, rejected = ~jnp.isnan(risk), jnp.zeros(risk.shape, bool)
    if threshold is not None:
        valid &= UNIT_INTERVAL.contains(threshold)
        rejected |= confidence(proba) <= threshold.astype(proba.dtype)
    if reject_cost is not None:
        valid &= REAL.contains(reject_cost)
        rejected |= risk >= reject_cost.astype(risk.dtype)
        risk = jnp.where(rejected & valid, reject_cost.astype(risk.dtype), risk)
    choice, risk = jnp.where(valid, choice, -1), nan_unless(valid, risk)
    return Decision(choice, rejected | ~valid, risk, proba.shape[-1], risks.shape[-1])


def confidence(proba: Array) -> Array:
    """The largest probability of each row, which rounding may not lift above 1."""
    largest = jnp.max(proba, axis=-1)
    return jnp.where(largest > 1, 1, largest)
