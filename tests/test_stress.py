"""A problem for each kind of fault that `make stress` has found, and checks of its judges."""

import numpy as np
import pytest

import jaxprml as jp
from stress.families import LARGE, TALL, problem
from stress.run import run

#: Rerun one with `python -m stress NUMBER`.
FAULTS = {
    "rows of weight 0 that make a wide design ill-conditioned": (10082, "verified"),
    "rows of weight 0 that blur the rank of a wide design": (10060, "verified"),
    "a strong ridge on wide classes, which are centred on medians": (100160, "verified"),
    "a lasso whose support is nearly dependent, with no small pivot": (
        40166,
        "verified or refused",
    ),
    "a weak lasso on a wide design, whose gap rounding keeps open": (50035, "verified"),
    "a warm start whose support nobody has examined": (110107, "refused"),
    "a weak penalty on a design that rows of weight 0 make look tall": (70219, "verified"),
    "separable classes whose creep drowns in rounding": (80089, "refused"),
    "the same on a wide design": (100153, "refused"),
    # Its draw rounds differently with some BLAS kernels, and is then separable.
    "collinear columns whose medians inflate the tolerance": (80169, "verified or refused"),
    "a softmax lasso that must shift a row of coefficients": (130000, "verified"),
    "a softmax lasso with a valley along which its penalty is flat": (130279, "verified"),
    "a lasso so weak that rounding the coefficients blurs its pulls": (50212, "verified"),
    "a lasso whose whole residual is under the tolerance": (51633, "verified"),
    "a gap that widens while the objective still falls": (53244, "verified"),
    "a concave penalty of strength 0 on nearly dependent columns": (71034, "refused"),
    "an elastic net whose strong ridge makes coefficients tiny": (61247, "verified"),
    "the same, with more of them than enter in a round": (60809, "verified"),
    "a valley that the least damping makes a crawl of": (60972, "verified"),
    "a near tie, whose entrant is too small to count as a change of sign": (61455, "verified"),
    "sweeps that move a last digit, under a weak ridge": (60588, "verified"),
    "the same, under a weak kink": (61729, "verified"),
    "a tie whose gap has a floor": (65328, "verified"),
    "a small gap that is still closing": (66920, "verified or refused"),
    "a last entrant that the pivot has not seen": (64924, "verified or refused"),
    "a faint ridge whose gap closes before it has shared out": (63162, "verified or refused"),
    "the same, on a tall design": (74406, "verified or refused"),
    "a penalty that steepens far beyond its curvature": (71711, "verified"),
    "a violation that a small pivot magnifies": (78320, "verified or refused"),
    "Newton steps on a support that run out": (78023, "verified or refused"),
    "a softmax whose shifts only a weak ridge resists": (130753, "verified"),
    "an elastic net that is all but a lasso, with a pull of 0": (130111, "verified"),
    "a creep that rounding drowns before it ends": (300007, "refused"),
    "a level Huber loss, whose curvature fades with the damping alone": (150010, "verified"),
    "SVM rounds that rounding undoes": (170274, "verified"),
    "float32 kernels whose rounding adds to the violation": (180024, "verified"),
    "a hard margin with rows far from the rest": (180135, "verified"),
}


@pytest.mark.parametrize(("number", "outcome"), FAULTS.values(), ids=FAULTS)
def test_a_fault_stays_mended(number, outcome):
    assert run(number).outcome in outcome.split(" or ")


@pytest.mark.parametrize("number", [10082, 50035, 100160, 130000, 180135])
def test_a_judge_rejects_the_fit_of_slightly_other_data(number):
    family, model, rows = problem(number)
    other = rows._replace(x=rows.x + 0.02 * (rows.x[::-1] - rows.x))
    fit = family.fit(model, other)
    assert fit.ok
    assert max(family.judge(model, rows, fit).errors.values()) > 1


@pytest.mark.parametrize("shape", [TALL, LARGE])
def test_rows_of_tiny_weight_decide_a_column_that_only_they_have(shape):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=shape), np.ones(shape[0])
    t = 1.0 * (x[:, 1] + rng.logistic(size=len(x)) > 0)
    x[:, 0], x[:4], weights[:4], t[:4] = 0, np.eye(shape[1])[0], 1e-20, 1
    model = jp.Linear(likelihood=jp.likelihoods.Bernoulli(classes=range(2)))
    assert jp.fit(model, x, t, weights=weights, strict=False).status == jp.Status.NO_OPTIMUM
    t[0] = 0  # Now the odds on those rows are 3 to 1.
    fit = jp.fit(model, x, t, weights=weights, strict=False)
    assert fit.ok
    np.testing.assert_allclose(fit.coef[0] + fit.intercept, np.log(3), rtol=1e-6)
