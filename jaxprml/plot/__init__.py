"""Pictures of fits, sweeps and decisions.

Each function draws on the matplotlib axes `ax`, or on a new figure without it, and returns the
axes. matplotlib is imported only when something is drawn.
"""

from jaxprml.plot.one_input import basis, fit
from jaxprml.plot.searches import heat_map, path, sweep, tuning
from jaxprml.plot.trade_offs import bias_variance, lq_contours, reject_curve
from jaxprml.plot.two_inputs import regions

__all__ = [
    "basis",
    "bias_variance",
    "fit",
    "heat_map",
    "lq_contours",
    "path",
    "regions",
    "reject_curve",
    "sweep",
    "tuning",
]
