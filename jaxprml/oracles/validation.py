"""Cross-validation as it is defined (PRML 1.3): a new fit for each row held out."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxprml.oracles._algebra import dot, problem
from jaxprml.oracles.least_squares import center, intercept_from_means
from jaxprml.oracles.penalized import ridge, ridge_dual


def leave_one_out(
    phi: ArrayLike,
    t: ArrayLike,
    lam: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    intercept: bool = False,
) -> Array:
    """Each row's prediction from a `ridge` fit to all the other rows, in the shape of `t`.

    A row is held out with all its weight. With `intercept`, each fit has its own unpenalised
    constant. `lam` must be positive where there are more columns than rows.

    >>> print(jp.oracles.leave_one_out([[1], [1], [1]], [1, 2, 6], lam=0.0).round(6))
    [4.  3.5 1.5]
    """
    phi, t, weights = problem(phi, t, weights)
    # On a wide design the M x M system loses the null space to rounding as lam falls.
    fit = ridge_dual if phi.shape[1] > len(phi) else ridge

    def predict(row: Array) -> Array:
        others = weights.at[row].set(0)
        if not intercept:
            return dot(phi[row], fit(phi, t, lam, weights=others))
        coef = fit(*center(phi, t, weights=others), lam, weights=others)
        return dot(phi[row], coef) + intercept_from_means(phi, t, coef, weights=others)

    return jnp.asarray(jax.lax.map(predict, jnp.arange(len(phi))))
