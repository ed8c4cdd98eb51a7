"""The textbook's closed forms, against which the solvers are checked.

They share no code with the rest of the package, check no inputs and favour the formula as printed
over speed or conditioning. Their conventions are those of `jp.fit`:

- `phi` is the (N, M) design matrix. `t` is (N,) or (N, K), and `coef` is then (M,) or (M, K).
- The objective is a sum, `1/2 * sum(weights * (t - phi @ coef)**2) + lam/2 * sum(abs(coef)**q)`.
- `weights` are (N,) frequencies: 2 equals the row twice and 0 equals no row.
- `lam` is a scalar, (M,) per basis function, or 2-D and broadcast against `coef`.
- There is no intercept, unless an oracle takes `intercept=True`. For an unpenalised one, `center`
  first and recover it afterwards:

>>> phi, t = jnp.array([[0.0], [1.0], [2.0]]), jnp.array([1.0, 3.0, 5.0])
>>> coef = jp.oracles.ridge(*jp.oracles.center(phi, t), lam=2.0)
>>> print(coef.round(6), jp.oracles.intercept_from_means(phi, t, coef).round(6))
[1.] 2.0
"""

from jaxprml.oracles.bayesian import (
    conditional_mean,
    evidence_update,
    log_evidence,
    posterior,
    predictive,
)
from jaxprml.oracles.least_squares import (
    center,
    intercept_from_means,
    minimum_norm,
    multi_output_least_squares,
    noise_precision,
    normal_equations,
    projection,
    pseudo_inverse,
)
from jaxprml.oracles.penalized import (
    kkt_violation,
    lasso_derivative,
    ridge,
    ridge_derivative,
    ridge_dual,
    soft_threshold,
)
from jaxprml.oracles.validation import leave_one_out

__all__ = [
    "center",
    "conditional_mean",
    "evidence_update",
    "intercept_from_means",
    "kkt_violation",
    "lasso_derivative",
    "leave_one_out",
    "log_evidence",
    "minimum_norm",
    "multi_output_least_squares",
    "noise_precision",
    "normal_equations",
    "posterior",
    "predictive",
    "projection",
    "pseudo_inverse",
    "ridge",
    "ridge_derivative",
    "ridge_dual",
    "soft_threshold",
]
