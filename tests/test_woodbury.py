"""Wide fits under a firm ridge, and the hand-over to the span of the rows under a weak one."""

import numpy as np
import pytest
from common import T_WIDE, X_WIDE, assert_close, ridge
from scipy.special import expit

import jaxprml as jp
from jaxprml.penalties import Ridge
from jaxprml.solvers.design import Design
from jaxprml.solvers.problem import Problem
from jaxprml.solvers.woodbury import RidgeKernel

ROWS, COLUMNS = X_WIDE.shape
WEIGHTS, LAM = np.arange(ROWS) % 4 / 2, np.geomspace(0.1, 10, COLUMNS)


@pytest.mark.parametrize("free", [0, 1])
def test_it_inverts_the_hessian(free):
    design, r = Design(X_WIDE + 1, constant=bool(free)), np.cos(np.arange(COLUMNS + free))
    problem = Problem(design, T_WIDE, WEIGHTS, jp.likelihoods.Gaussian(), Ridge(LAM), free=free)
    factor, matrix = RidgeKernel.of(problem).factor(WEIGHTS), np.asarray(design.matrix())
    hessian = matrix.T * WEIGHTS @ matrix + np.diag(np.pad(LAM, (free, 0)))
    assert factor.resolved
    assert_close(factor.solve(r), np.linalg.solve(hessian, r), 1e-11)


@pytest.mark.parametrize("lam", np.geomspace(1e3, 1e-9, 7))
def test_a_row_that_is_repeated_with_another_target(lam):
    x = np.vstack([X_WIDE[:-1], X_WIDE[0]])
    fit = jp.fit(jp.Linear(penalty=Ridge(lam)), x, T_WIDE)
    merged = np.append((T_WIDE[0] + T_WIDE[-1]) / 2, T_WIDE[1:-1])
    assert_close(fit.coef, ridge(x[:-1], merged, lam, np.append(2, np.ones(ROWS - 2)))[0], 1e-7)


@pytest.mark.parametrize("scale", [1e3, 1, 1e-4, 1e-10])
def test_logistic_regression_is_stationary(scale):
    t, model = T_WIDE > 1, jp.Linear(None, jp.likelihoods.Bernoulli(), Ridge(scale * LAM))
    fit = jp.fit(model, X_WIDE, t, weights=WEIGHTS)
    signs = np.where(t, 1, -1)
    pulls = WEIGHTS * signs * expit(-signs * (X_WIDE @ fit.coef + fit.intercept))
    assert_close(pulls @ X_WIDE, scale * LAM * fit.coef)
    assert abs(pulls.sum()) < 1e-10 * np.abs(pulls).sum()
