"""A range of penalties that suits the data."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml import solvers
from jaxprml.arrays import compiled, ratio
from jaxprml.inputs import Data
from jaxprml.models.fitting import raise_if_failed, read_call
from jaxprml.models.linear import Linear
from jaxprml.models.setup import Setup
from jaxprml.solvers.design import Design
from jaxprml.solvers.least_squares import LeastSquares
from jaxprml.solvers.optimality import next_to_zero
from jaxprml.solvers.problem import Limits, Problem
from jaxprml.status import Status, first_status, nan_unless

# A penalty that never zeroes a coefficient counts as having done so at this share of its size.
_NEGLIGIBLE = 1e-3


def lambda_grid(
    model: Linear, x: Any, t: Any, num: int = 100, *, weights: Any = None
) -> Float[Array, " num"]:
    """`num` values of a scalar `lam`, falling geometrically from the largest useful one.

    With a kink, that is the least `lam` that zeroes every coefficient: 2 max|Φᵀt| for the lasso,
    on centred data. The grid ends at 1e-3 of it, or 1e-2 with fewer rows than columns. For ridge
    it runs from 1e3 times the largest sum of squares of a column to 1e-6 times the least.

    >>> model = jp.Linear(penalty=jp.penalties.Lasso(1.0))
    >>> print(np.round(jp.lambda_grid(model, [-1, 0, 1], [0, 1, 5], num=4), 6))
    [10.    1.    0.1   0.01]
    """
    model, inputs = read_call(model, x, t, weights)
    if not hasattr(getattr(model, "penalty", None), "lam"):
        raise ValueError("lambda_grid needs a penalty with a lam, such as penalties.Lasso(1.0).")
    if num != int(num) or num < 1:
        raise ValueError(f"num must be a whole number of at least 1, not {num}.")
    grid, status = _grid(model, inputs.data, num=int(num))
    raise_if_failed(status, model, inputs, "The fit of the intercept alone")
    return grid


@compiled
def _grid(model: Linear, data: Data, *, num: int) -> tuple[Array, Array]:
    assert model.penalty is not None
    data = data.without_wild_rows()
    unit = model.penalty.updated(lam=jnp.ones((), data.x.dtype))
    # The penalty sits on the raw coefficients.
    setup = Setup.of(model.updated(penalty=unit), data, raw=True)
    if not setup.design.features.shape[1]:
        raise ValueError("lambda_grid needs a basis function to penalise, but there is none.")
    tops, bottoms, status = setup.by_target(lambda problem, _: _ends(problem))
    status = first_status(
        (~setup.is_valid(suspect=jnp.asarray(True)), Status.INVALID_INPUT),
        otherwise=jnp.max(status),
    )
    top = jnp.max(tops)
    fall = ratio(jnp.min(jnp.where(bottoms > 0, bottoms, top)), top)
    grid = top * jnp.where(top > 0, fall, 1) ** jnp.linspace(0, 1, num, dtype=top.dtype)
    return nan_unless(status == Status.CONVERGED.value, grid), status


def _ends(problem: Problem) -> tuple[Array, Array, Array]:
    """The grid's ends for one target, from each coefficient's fit on its own."""
    penalty, u, status = problem.penalty, problem.zeros(), first_status()
    assert penalty is not None
    reference: Any = 0
    if not problem.likelihood.quadratic:
        if problem.free:
            bare = Design(problem.design.features[:, :0], constant=True)
            null = solvers.solve(problem.updated(design=bare, penalty=None), None, Limits())
            u, status = u.at[0].set(null.u[0]), null.status
        reference = problem.expand(u).reference
    model = LeastSquares.around(problem, u, 1e-3, reference)
    pull = jnp.where(model.squares > 0, jnp.abs(model.columns @ model.response), 0)
    alone = jnp.where(pull > 0, ratio(pull, model.squares), 1)

    slope = jax.grad(penalty.value)
    tiny = next_to_zero(pull)
    kinked = (slope(tiny) > 0) & (slope(2 * tiny) <= slope(tiny) * (1 + 1e-6))
    share = jnp.where(kinked, penalty.probe(), _NEGLIGIBLE).astype(pull.dtype)
    at = jnp.where(share > 0, share * alone, tiny)
    # Stationarity at w = share * alone, solved for lam.
    lams = ratio(pull * (1 - share), jnp.abs(slope(at)))
    top = jnp.max(lams)

    # 0 for a kink and 1 for ridge, which shrinks slowly and so needs a longer fall.
    bend = jnp.log2(jnp.max(jnp.clip(ratio(slope(2 * at), slope(at)), 1, 2)))
    spread = jnp.where(top > 0, ratio(jnp.min(jnp.where(lams > 0, lams, top)), top), 1)
    fall = jnp.where(jnp.sum(problem.weights) < len(pull), 1e-2, 1e-3).astype(pull.dtype)
    return top, top * fall * (1e-6 * spread) ** bend, status
