"""The best point prediction of a predictive distribution (PRML 1.5.5)."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.decision.minkowski import skewed_optimum, symmetric_risk
from jaxprml.probabilities import read_scalar
from jaxprml.pytree import POSITIVE, Record, is_traced
from jaxprml.status import nan_unless


class PointPrediction(Record):
    """The `choice` of least expected loss and that loss, its `risk`, shaped like predictions."""

    choice: Float[Array, "..."]
    risk: Float[Array, "..."]


class SquaredLoss(Record):
    """An expected squared loss: `total = model + noise`, each shaped like the predictions."""

    total: Float[Array, "..."]
    model: Float[Array, "..."]
    noise: Float[Array, "..."]


def point_prediction(predictive: Any, q: Any = 2.0) -> PointPrediction:
    """The y that minimises E|y - t|**q (PRML 1.91) for any q > 0, and that expected loss.

    It is the mean for q = 2 and the median for q = 1, and it tends to the mode as q falls to 0.
    `predictive` needs `mean`, `std` and `quantile(p)`. It may declare itself `symmetric` (and
    unimodal), or `discrete` (on whole numbers, with a `log_prob`), for a more accurate result.

    >>> fit = jp.fit(jp.Linear(), [0, 0, 1, 1], [-1, 1, 1, 3])
    >>> best = jp.decision.point_prediction(fit.predictive([1.0]), q=1)
    >>> print(best.choice.round(3), best.risk.round(3))  # The risk is std * sqrt(2 / pi).
    [2.] [0.798]
    """
    q = read_scalar("q", q, POSITIVE)
    if not is_traced(q) and q == 2:
        mean, std = _fields(predictive, "mean", "std")
        return PointPrediction(jnp.asarray(mean), jnp.square(std))
    mean, _ = _fields(predictive, "mean", "quantile")
    mean = jnp.asarray(mean)
    q = jnp.asarray(q, mean.dtype) if is_traced(q) else q
    if getattr(predictive, "symmetric", False):
        choice, risk = mean, symmetric_risk(predictive, mean, q)
    else:
        choice, risk = skewed_optimum(predictive, mean, q)
    best = PointPrediction(choice, risk)
    return nan_unless(POSITIVE.contains(q), best) if is_traced(q) else best


def split_squared_loss(predictive: Any) -> SquaredLoss:
    """The expected squared loss of the mean, as the model's part and the noise (PRML 1.90).

    `noise` is the variance of t that would remain if the coefficients were known. `model` comes
    from not knowing them: it is 0 for a point fit, and for a posterior it falls as data grow.

    >>> fit = jp.fit(jp.Linear(), [0, 0, 1, 1], [-1, 1, 1, 3])
    >>> parts = jp.decision.split_squared_loss(fit.predictive([1.0]))
    >>> print(parts.model.round(3), parts.noise.round(3))
    [0.] [1.]
    """
    if hasattr(predictive, "log_proba"):
        raise TypeError(
            "predictive comes from a classifier, and labels have no squared loss to split. For "
            "their expected loss, use jp.decision.decide(fit.predict_proba(x), loss).risk."
        )
    std, noise = _fields(predictive, "std", "noise_variance")
    total, noise = jnp.square(std), jnp.asarray(noise)
    # Rounding may put the noise above the total, and a heavy tail may make both infinite.
    model = jnp.where(total < noise, 0, total - noise)
    return SquaredLoss(total, jnp.where(jnp.isinf(total), total, model), noise)


def _fields(predictive: Any, *names: str) -> list[Any]:
    if missing := [name for name in names if not hasattr(predictive, name)]:
        missing_names = " or ".join(missing)
    elif callable(getattr(predictive, names[0])):  # An array has methods of these names.
        missing_names = f"array of {names[0]}s"
    else:
        return [getattr(predictive, name) for name in names]
    raise TypeError(
        f"predictive must be a distribution such as fit.predictive(x), but this "
        f"{type(predictive).__name__} has no {missing_names}."
    )
