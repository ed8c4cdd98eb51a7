"""The dual of the support vector machine, for two classes or for each pair of many."""

from jaxprml.solvers.svm.solve import Problem, Solution, solve, solve_paths

__all__ = ["Problem", "Solution", "solve", "solve_paths"]
