"""`jp.calibrate`: probabilities for a classifier that has only decision values."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import compiled, finite_where_absent, map_in_chunks, map_leaves
from jaxprml.bases import Standardize
from jaxprml.inputs import Data
from jaxprml.likelihoods import Bernoulli, Categorical
from jaxprml.models.base import Model, classes_of
from jaxprml.models.classifier import ClassifierFit
from jaxprml.models.fitting import in_dtype, quick_then_careful, raise_if_failed, read_call
from jaxprml.models.linear import Linear
from jaxprml.penalties import Ridge
from jaxprml.selection.criteria import HoldOut, KFold
from jaxprml.selection.splits import Splits
from jaxprml.solvers.problem import Limits
from jaxprml.status import Status, first_status

# Held-out values may well be separable. This prior on their standardised slope keeps it finite.
_WEAK_PRIOR = 0.1


class CalibratedFit(ClassifierFit):
    """A classifier's fit, `base`, and the logistic fit `link` on its decision values."""

    base: ClassifierFit
    link: ClassifierFit

    def log_proba(self, x: Float[Array, "N D"]) -> Float[Array, "N K"]:
        return self.link.log_proba(_decision_values(self.base, x))


def calibrate(
    model: Model, x: Any, t: Any, criterion: KFold | HoldOut = KFold(5), *, weights: Any = None
) -> CalibratedFit:
    """Fit a classifier, and turn its decision values f into probabilities (PRML 7.43).

    `p(classes[1] | x) = sigmoid(A * f(x) + B)`, or with more classes a softmax of their values.
    A and B are fitted to values of f on rows that `criterion` held out, since those of training
    rows are too sure of themselves. Each fold's values are first shifted to have the mean of the
    final fit's. `predict` gives the most probable class.

    >>> x, t = np.arange(20), np.repeat(["low", "high"], 10)
    >>> fit = jp.calibrate(jp.SVM(jp.kernels.Linear()), x, t)
    >>> print(fit.classes, fit.predict([0, 19]), np.round(fit.predict_proba([19]), 2))
    ['high' 'low'] ['low' 'high'] [[1. 0.]]
    """
    model, inputs = read_call(model, x, t, weights)
    if classes_of(model) is None:
        raise TypeError(f"calibrate needs a classifier such as jp.SVM, not {model!r}.")
    if not isinstance(criterion, KFold | HoldOut):
        raise TypeError(f"criterion must be a KFold or a HoldOut, not {criterion!r}.")
    fit = quick_then_careful(_calibrate, model, inputs.data, criterion.bind(inputs))
    raise_if_failed(fit.status, model, inputs, "A fit inside calibrate", explain=fit.base.explain)
    return fit.updated(
        input_names=inputs.x.names, base=fit.base.updated(input_names=inputs.x.names)
    )


@compiled
def _calibrate(model: Model, data: Data, splits: Splits, *, careful: bool) -> CalibratedFit:
    data, limits, count = data.without_wild_rows(), Limits(careful=careful), len(splits.test)
    weights = splits.folds(data).weights
    if not splits.fits_once:  # The last lane is the fit on all rows, so one program serves all.
        weights = jnp.vstack([weights, data.frequencies])

    def lane(split: Array) -> tuple[Any, Data, Array]:
        fit: Any = model.fit_arrays(data.updated(weights=weights[split]), None, limits)
        test = splits.testing(data, jnp.minimum(split, count - 1))
        level = jnp.zeros_like(data.x, shape=1) if splits.fits_once else _mean_value(fit, data)
        return fit, test.updated(x=_decision_values(fit, test.x)), level

    fits, tests, levels = map_in_chunks(lane, jnp.arange(len(weights)), model.footprint(data)[0])
    # A fold's intercept leans away from the labels that it holds out. Under a strong penalty that
    # outweighs all else in f, and would reverse the ranking.
    tests = tests.updated(x=tests.x + (levels[-1:] - levels)[:, None])
    held_out = map_leaves(lambda a: lax.collapse(a[:count], 0, 2), tests)
    classes = classes_of(model)
    likelihood = (Bernoulli if len(classes or ()) == 2 else Categorical)(classes)
    logistic = in_dtype(Linear(Standardize(), likelihood, Ridge(_WEAK_PRIOR)), data.x.dtype)
    link: Any = logistic.fit_arrays(held_out.without_wild_rows(), None, limits)

    worst = jnp.max(fits.status)
    base = map_leaves(lambda a: a[-1], fits).updated(status=worst)
    return CalibratedFit(
        status=first_status((worst != Status.CONVERGED.value, worst), otherwise=link.status),
        steps=link.steps,
        objective=link.objective,
        optimality=link.optimality,
        placed_model=base.placed_model,
        num_inputs=data.x.shape[1],
        base=base,
        link=link,
    ).nan_if_failed()


def _decision_values(fit: ClassifierFit, x: Float[Array, "N D"]) -> Float[Array, "N K"]:
    return fit.margins(x).reshape(len(x), -1)


def _mean_value(fit: ClassifierFit, data: Data) -> Float[Array, " K"]:
    values = finite_where_absent(_decision_values(fit, data.x), data.frequencies)
    return jnp.average(values, 0, data.frequencies)
