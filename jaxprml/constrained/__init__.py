"""Small smooth problems with constraints, and Lagrange duality: PRML appendix E."""

from jaxprml.constrained.duality import dual_function, lagrangian
from jaxprml.constrained.minimum import Minimum, minimize

__all__ = ["Minimum", "dual_function", "lagrangian", "minimize"]
