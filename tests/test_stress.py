"""A problem for each kind of fault that `make stress` has found, and checks of its judges."""

import pytest

from stress.families import problem
from stress.run import run

#: Rerun one with `python -m stress NUMBER`.
FAULTS = {
    "rows of weight 0 that make a wide design ill-conditioned": (10082, "verified"),
    "rows of weight 0 that blur the rank of a wide design": (10060, "verified"),
    "a strong ridge on wide classes, which are centred on medians": (100160, "verified"),
    "a lasso whose support is nearly dependent, with no small pivot": (40166, "refused"),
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
