"""The judge of `Linear` fits and of streams."""

import numpy as np
from scipy.optimize import linprog

import jaxprml as jp
from stress import objective
from stress.data import Rows
from stress.objective import Objective, Penalty
from stress.verdict import NULL, Verdict, condition_number, share, unit_columns


def judge(model: jp.Linear, given: Rows, fit: jp.LinearFit) -> Verdict:
    """Wrong if a better point exists, if no optimum does, or if the norm is not the least."""
    rows, eps, penalty = given.present(), np.finfo(given.x.dtype).eps, _penalty(model.penalty)
    design = np.pad(rows.x, ((0, 0), (1, 0)), constant_values=1) * np.sqrt(rows.weights)[:, None]
    condition = _condition(design, rows)
    overlap = np.inf if penalty.kink or penalty.lam else _overlap(model, design, rows.t)
    posed = condition if overlap == np.inf else np.inf
    if given.x.shape[1] > len(given.x):  # Scaling the columns changes which interpolant is least.
        posed = max(posed, condition_number(design[:, 1:]))
    if model.penalty and model.penalty.has_kink and _rank(rows) < rows.x.shape[1]:
        posed = max(posed, _weakness(rows, penalty))
    if not fit.ok:
        return Verdict(posed, {})

    coef = np.asarray(fit.coef, np.longdouble).reshape(rows.x.shape[1], -1)
    intercept = np.asarray(fit.intercept, np.longdouble)
    found = Objective(rows, _loss(model.likelihood), penalty, coef, intercept)
    gain = found.gain_by_newton() if penalty.q > 1 or not penalty.lam else 0
    if isinstance(model.penalty, jp.penalties.Lq):
        gain = max(gain, found.gain_by_one_coefficient())
    # What rounding the outputs would cost, and what rounding the inputs would.
    blur = 30 * eps * (np.abs(rows.x) @ np.abs(coef) + np.abs(intercept))
    blur += 10 * eps**0.75 * np.abs(found.f - np.average(found.f, 0, rows.weights))
    slopes = [found.loss(found.f + sign * blur, rows.t)[1] for sign in (1, -1)]
    roots = found.loss(found.f, rows.t)[2]
    bends = np.abs(slopes[0] - slopes[1]) * blur + np.sum(roots**2, axis=1) * blur**2
    allowed = rows.weights @ bends.sum(axis=1)
    allowed += (eps**0.6 + (100 * eps * condition) ** 2) * found(found.still)
    errors = {"objective": share(gain, allowed)}
    if not penalty.kink and penalty.q == 2 and (penalty.lam or not model.penalty):
        errors["norm"] = _excess_norm(found) / (eps**0.3 + 100 * eps * condition)
    if overlap < 1e-13 and condition < eps**-0.5:  # Beyond that, rounding decides which rows tie.
        errors["no optimum"] = np.inf
    return Verdict(posed, errors)


def _rank(rows: Rows) -> int:
    """That of the centred design, since an offset can make independence look like rounding."""
    return int(np.linalg.matrix_rank(unit_columns(rows.centred())[0], rtol=NULL))


def _condition(design: np.ndarray, rows: Rows) -> float:
    values = np.linalg.svd(unit_columns(design)[0], compute_uv=False)
    return values[0] / max(values[_rank(rows)], 1e-20)


def _weakness(rows: Rows, penalty: Penalty) -> float:
    """The condition number where only the penalty tells solutions apart: √(lam_max / lam).

    For any q, lam_max balances the pull at the size that a coefficient would have alone.
    """
    x = rows.centred()[:, rows.centred().any(axis=0)]
    pull = np.abs((rows.weights * rows.t) @ x)
    strength, q = (penalty.kink, 1) if penalty.kink else (penalty.lam, penalty.q)
    sizes = np.where(pull > 0, pull / (rows.weights @ x**2), 1)
    lam_max = 2 * np.max(pull * sizes ** (1 - q), initial=0)
    return float(np.sqrt(lam_max / strength)) if strength else np.inf


def _loss(likelihood: jp.likelihoods.Likelihood) -> objective.Loss:
    return {
        jp.likelihoods.Bernoulli: objective.logistic,
        jp.likelihoods.Categorical: objective.softmax,
        jp.likelihoods.Poisson: objective.poisson,
    }.get(type(likelihood), objective.huber(float(getattr(likelihood, "delta", np.inf))))


def _penalty(penalty: jp.penalties.Penalty | None) -> Penalty:
    if penalty is None:
        return Penalty()
    lam = float(penalty.lam)
    if isinstance(penalty, jp.penalties.ElasticNet):
        return Penalty(lam * float(penalty.l1_ratio), lam * (1 - float(penalty.l1_ratio)))
    q = float(getattr(penalty, "q", 2 if isinstance(penalty, jp.penalties.Ridge) else 1))
    return Penalty(kink=lam) if q == 1 else Penalty(lam=lam, q=q)


def _excess_norm(found: Objective) -> float:
    """The share of the gradient of |coef|² that lies in the design's null space."""
    matrix, norms = unit_columns(found.design[:, 1:] * np.sqrt(found.rows.weights)[:, None])
    _, values, axes = np.linalg.svd(matrix)
    null, pull = axes[np.sum(values > NULL / 10) :], (found.coef / norms[:, None]).astype(float)
    return share(null @ pull, np.linalg.norm(pull))


def _overlap(model: jp.Linear, design: np.ndarray, t: np.ndarray) -> float:
    """A linear programme seeks a direction that improves some row for ever and harms none.

    Returns the harm that its tolerance let through, or infinity if it finds no direction.
    """
    basis, values, _ = np.linalg.svd(unit_columns(design)[0], full_matrices=False)
    basis = basis[:, values > NULL * values[0]]
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    if isinstance(model.likelihood, jp.likelihoods.Poisson):
        gains, ceiling = -basis, 1.0 * (t == 0)
    elif model.classes:
        classes = np.eye(len(model.classes))
        leads = classes[t.astype(int), None] - classes[None]
        gains = np.einsum("njk,np->njkp", leads, basis).reshape(len(t) * len(classes), -1)
        ceiling = np.ones(len(gains))
    else:
        return np.inf
    limits = np.vstack([gains, -gains]), np.append(ceiling, 0 * ceiling)
    attempts = (linprog(-gains.sum(axis=0), *limits, bounds=(-b, b)) for b in (1e4, 1e3, 1e2))
    best = next(attempt for attempt in attempts if attempt.success)
    return -np.min(gains @ best.x) if -best.fun > 0.5 else np.inf
