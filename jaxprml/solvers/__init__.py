"""Solvers. They see arrays, a likelihood and a penalty, and never a model."""

from jaxtyping import Array

from jaxprml.arrays import shortcut
from jaxprml.solvers import kinked, smooth
from jaxprml.solvers.problem import Limits, Problem, Solution


def solve(problem: Problem, init: Array | None, limits: Limits) -> Solution:
    """Minimise by the method that the penalty calls for. `u`, `loss` and `misfit` differentiate."""
    penalty = problem.penalty
    if penalty is None or not penalty.has_kink:
        solution = smooth.solve(problem, init, limits)
    else:
        solution = kinked.solve(problem, init, limits)
    return solution._replace(
        loss=shortcut(type(problem).loss, solution.loss, problem, solution.u),
        misfit=shortcut(type(problem).misfit, solution.misfit, problem, solution.u),
    )
