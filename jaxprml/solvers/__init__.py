"""Solvers. They see arrays, a likelihood and a penalty, and never a model."""

from jaxtyping import Array

from jaxprml.arrays import shortcut
from jaxprml.solvers import kinked, smooth
from jaxprml.solvers.problem import Limits, Problem, Solution


def solve(problem: Problem, init: Array | None, limits: Limits) -> Solution:
    """Minimise by the method that the penalty calls for. `u`, `loss` and `misfit` differentiate."""
    method = kinked if problem.penalty is not None and problem.penalty.has_kink else smooth
    solution: Solution = method.solve(problem, init, limits)
    return solution._replace(
        loss=shortcut(Problem.loss, solution.loss, problem, solution.u),
        misfit=shortcut(Problem.misfit, solution.misfit, problem, solution.u),
    )
