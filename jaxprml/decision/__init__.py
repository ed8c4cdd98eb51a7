"""Decision theory (PRML 1.5): from probabilities, whatever their source, to actions."""

from jaxprml.decision.assess import RejectCurve, confusion, reject_curve
from jaxprml.decision.choose import Decision, decide, expected_loss
from jaxprml.decision.priors import adjust_priors, combine
from jaxprml.decision.regression import (
    PointPrediction,
    SquaredLoss,
    point_prediction,
    split_squared_loss,
)

__all__ = [
    "Decision",
    "PointPrediction",
    "RejectCurve",
    "SquaredLoss",
    "adjust_priors",
    "combine",
    "confusion",
    "decide",
    "expected_loss",
    "point_prediction",
    "reject_curve",
    "split_squared_loss",
]
