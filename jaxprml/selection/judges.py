"""Criteria bound to data: arrays and formulas, ready for compiled code."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprml.arrays import finite_where_absent, map_leaves
from jaxprml.inputs import Data
from jaxprml.models.base import Factored, Model, Scores, classes_of
from jaxprml.models.fitted import Fit
from jaxprml.pytree import Record, static
from jaxprml.solvers.problem import Limits
from jaxprml.status import Status, first_status, nan_unless

type Loss = Callable[[Any, Any, Any], Any]

_SWAYED = (
    "single rows sway the fit too far for LeaveOneOut's one step, or columns are nearly "
    "dependent. Strengthen the penalty, or use KFold, which refits."
)


class Verdict(NamedTuple):
    """A score, or one for each target, and the status of each. A failed score is NaN."""

    score: Array
    status: Array
    #: Where the fits of a nearby model can start.
    warm: Any = None

    @classmethod
    def of(cls, score: Array, status: Array, warm: Any = None) -> "Verdict":
        """The verdict, given the worst status of the fits behind each score."""
        status = status.reshape(status.shape + (1,) * (score.ndim - status.ndim))
        status = first_status(
            (status != Status.CONVERGED.value, status), (jnp.isnan(score), Status.INVALID_INPUT)
        )
        return cls(nan_unless(status == Status.CONVERGED.value, score), status, warm)


class Judge(Record):
    """What `score`, `sweep` and `tune` need from a criterion."""

    loss: Loss | None = static(default=None, kw_only=True)
    per_target: bool = static(default=False, kw_only=True)

    def score(self, model: Model, data: Data, init: Any = None, careful: bool = True) -> Verdict:
        """The verdict on one model. `init` is the `warm` of an earlier verdict."""
        raise NotImplementedError

    def check(self, model: Model) -> None:
        """After a failure, name what in the model this criterion cannot take."""

    def advice(self, status: Any) -> str | None:
        """The cause of the worst of these statuses, if this criterion has one of its own."""
        return None

    def lane_bytes(self, model: Model, data: Data) -> int:
        """The memory that one verdict needs."""
        return 2 * model.footprint(data)[0]

    def unit(self, score: Array) -> Array:
        """What a change in the score is measured against."""
        return jnp.abs(score)

    @property
    def fits_once(self) -> bool:
        """Whether a verdict takes one fit, on all the rows."""
        return True

    @property
    def reads_rows(self) -> bool:
        """Whether it looks at the training rows one by one, so that they cannot be condensed."""
        return True

    def shortened(self, model: Model, paths: Collection[str], data: Data) -> tuple[Data, "Judge"]:
        """Fewer rows and their judge, if any give the same verdicts while only `paths` move."""
        return data, self

    def can_factor(self, model: Model, paths: Collection[str], data: Data) -> bool:
        """Whether `factor` serves all values of `paths`."""
        return self.loss is None and model.factors(paths, data)

    def factor(self, model: Model, data: Data, often: bool) -> Factored:
        """The work that those values share. `often` says that it will be used many times."""
        raise NotImplementedError

    def from_factors(self, factors: Factored, models: Model, data: Data) -> Verdict:
        """The verdicts on a batch of models."""
        scores, resolved = self._by_target(factors, models, data)
        resolved = jnp.broadcast_to(resolved, scores.shape)
        if not self.per_target:
            scores, resolved = jnp.sum(scores, axis=1), jnp.all(resolved, axis=1)
        return Verdict.of(scores, first_status((~resolved, Status.ILL_CONDITIONED)))

    def one_from_factors(self, factors: Factored, model: Model, data: Data) -> Verdict:
        """The verdict on a single model."""
        verdicts = self.from_factors(factors, map_leaves(lambda a: a[None], model), data)
        return map_leaves(lambda a: a[0], verdicts)

    def _by_target(self, factors: Factored, models: Model, data: Data) -> Scores:
        raise NotImplementedError

    def total_loss(self, fit: Fit, x: Array, t: Array, weights: Float[Array, " n"]) -> Array:
        """The weighted sum of a fit's losses on some rows."""
        if self.loss is None:
            losses = fit.placed_model.row_losses(fit, x, t)
        else:
            classes = classes_of(fit.placed_model)
            if classes is not None:
                t = jnp.nan_to_num(t).astype(int)
                t = classes.labels_at(t) if classes.are_numbers else t
            losses = jnp.asarray(self.loss(fit, x, t), x.dtype)
        if losses.shape != t.shape and (self.per_target or losses.shape != t.shape[:1]):
            shape = t.shape if self.per_target else t.shape[:1]
            raise ValueError(
                f"loss(fit, x, t) must give a value per row, of shape {shape}, but it gave "
                f"shape {losses.shape}. Leave out the mean: the criterion takes it."
            )
        losses = losses.reshape(len(t), -1)
        totals = weights @ finite_where_absent(losses, weights)
        return totals if self.per_target else jnp.sum(totals)


def plain_score(model: Model, data: Data, judge: Judge) -> Array:
    """The score without any shortcut, which is where a best score's derivatives come from."""
    return judge.score(model, data.without_wild_rows()).score


class LeftOut(Judge):
    """The mean loss of the rows, each left out in turn."""

    def score(self, model: Model, data: Data, init: Any = None, careful: bool = True) -> Verdict:
        fit = model.fit_leaving_out(data, init, Limits(careful=careful))
        total = self.total_loss(fit, data.x, data.t, data.frequencies)
        return Verdict.of(total / jnp.sum(data.frequencies), fit.status, fit.warm_start())

    def advice(self, status: Any) -> str | None:
        return _SWAYED if np.max(status) == Status.ILL_CONDITIONED.value else None

    def factor(self, model: Model, data: Data, often: bool) -> Factored:
        return model.factored(data, None, often)

    def _by_target(self, factors: Factored, models: Model, data: Data) -> Scores:
        totals, resolved = factors.left_out_errors(models)
        return totals / jnp.sum(data.frequencies), resolved


class MinusEvidence(Judge):
    """-ln p(t | x)."""

    def score(self, model: Model, data: Data, init: Any = None, careful: bool = True) -> Verdict:
        evidence, fit = model.log_evidence(data, init, Limits(careful=careful))
        score = -evidence if self.per_target else -jnp.sum(evidence)
        return Verdict.of(score, fit.status, fit.warm_start())

    def check(self, model: Model) -> None:
        model.check_prior()

    def unit(self, score: Array) -> Array:
        return jnp.ones_like(score)  # One nat: a change of units only shifts the score.

    @property
    def reads_rows(self) -> bool:
        return False

    def factor(self, model: Model, data: Data, often: bool) -> Factored:
        return model.factored(data, None, often=False).without_rows()

    def _by_target(self, factors: Factored, models: Model, data: Data) -> Scores:
        evidence, resolved = factors.log_evidence(models)
        return -evidence, resolved
