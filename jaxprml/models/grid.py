"""A range of penalties that suits the data."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml import solvers
from jaxprml.arrays import compiled, ratio
from jaxprml.inputs import Data
from jaxprml.likelihoods import Gaussian
from jaxprml.models.fitting import raise_if_failed, read_call
from jaxprml.models.setup import Setup
from jaxprml.penalties import Scaled
from jaxprml.sizes import require_few_points
from jaxprml.solvers.coupled import CoupledProblem
from jaxprml.solvers.design import Design
from jaxprml.solvers.least_squares import LeastSquares
from jaxprml.solvers.optimality import next_to_zero
from jaxprml.solvers.problem import Limits, Problem
from jaxprml.status import Status, first_status, nan_unless

if TYPE_CHECKING:
    from jaxprml.models.linear import Linear

SUGGESTIONS = 12
# A penalty that never zeroes a coefficient counts as having done so at this share of its size.
_NEGLIGIBLE = 1e-3


def lambda_grid(
    model: "Linear", x: Any, t: Any, num: int = 100, *, weights: Any = None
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
    require_few_points(int(num), "Lower num.")
    grid, status = _grid(model, inputs.data, num=int(num))
    raise_if_failed(status, model, inputs, "The fit of the intercept alone")
    return grid


@compiled
def _grid(model: "Linear", data: Data, *, num: int) -> tuple[Array, Array]:
    assert model.penalty is not None
    data = data.without_wild_rows()
    unit = model.penalty.updated(lam=jnp.ones((), data.x.dtype))
    # The penalty sits on the raw coefficients.
    setup = Setup.of(model.updated(penalty=unit), data, raw=True)
    if not setup.design.features.shape[1]:
        raise ValueError("lambda_grid needs a basis function to penalise, but there is none.")
    tops, bottoms, *_, status = setup.by_target(lambda problem, _: _ends(problem))
    status = first_status(
        (~setup.is_valid(suspect=jnp.asarray(True)), Status.INVALID_INPUT),
        otherwise=jnp.max(status),
    )
    top = jnp.max(tops)
    fall = ratio(jnp.min(jnp.where(bottoms > 0, bottoms, top)), top)
    grid = top * jnp.where(top > 0, fall, 1) ** jnp.linspace(0, 1, num, dtype=top.dtype)
    return nan_unless(status == Status.CONVERGED.value, grid), status


def suggest(model: "Linear", paths: Collection[str], data: Data) -> dict[str, Array]:
    """Noise that is half the variance of t, and penalties that go beyond `lambda_grid`."""
    values: dict[str, Array] = {}
    if "likelihood.beta" in paths and isinstance(model.likelihood, Gaussian):
        share = data.frequencies / jnp.sum(data.frequencies)
        variance = share @ (data.t - (share @ data.t)[None]) ** 2
        beta = 2 / (variance if jnp.ndim(model.likelihood.beta) else jnp.mean(variance))
        model = model.updated(likelihood=model.likelihood.updated(beta=beta))
        values["likelihood.beta"] = jnp.broadcast_to(beta, (SUGGESTIONS, *beta.shape))
    if "penalty.lam" in paths and isinstance(penalty := model.penalty, Scaled):
        shape, dtype = jnp.shape(penalty.lam), data.x.dtype
        unit = penalty.updated(lam=jnp.ones((), dtype), groups=None)
        setup = Setup.of(model.updated(penalty=unit), data, raw=True)
        # With a lam for each column, the columns' units must not matter.
        by_column = penalty.groups is None and shape[:1] == (setup.design.shape[1] - setup.free,)
        ends = setup.by_target(lambda problem, _: _ends(problem, by_column))
        top, bottom = (jnp.log(end).reshape(1, 1, -1) for end in (ends.top, ends.far))
        steps = jnp.linspace(0, 1, SUGGESTIONS + 1, dtype=dtype)[1:]
        logs = top + steps[:, None, None] * (bottom - top)
        if by_column:
            logs += jnp.log(ends.profile).reshape(1, shape[0], -1)
        if shape[1:] != logs.shape[2:]:
            logs = jnp.mean(logs, axis=2, keepdims=True, where=jnp.isfinite(logs))
        logs = logs.reshape(logs.shape[: 1 + len(shape)])
        values["penalty.lam"] = jnp.broadcast_to(jnp.exp(logs), (SUGGESTIONS, *shape))
    return values


def _null_model(problem: Problem) -> tuple[Array, Array, Array]:
    """Each column's pull and curvature once the intercept is fitted, and that fit's status."""
    u, status = problem.zeros(), first_status()
    reference: Any = 0
    if not problem.likelihood.quadratic:
        if problem.free:
            bare = Design(problem.design.features[:, :0], constant=True)
            bare_problem = problem.updated(design=bare, penalty=None, transform=None)
            null = solvers.solve(bare_problem, None, Limits())
            u, status = u.at[: len(null.u)].set(null.u), null.status
        reference = problem.expand(u).reference
    if isinstance(problem, CoupledProblem):
        pull = jnp.max(jnp.abs(problem.table(jax.grad(problem.loss)(u))), axis=1)
        return pull[problem.free :], problem.table(problem.squares(u))[problem.free :, 0], status
    model = LeastSquares.around(problem, u, 1e-3, reference)
    return jnp.abs(model.columns @ model.response), model.squares, status


class _Ends(NamedTuple):
    top: Array
    bottom: Array
    #: A penalty that leaves even the smallest column nearly free.
    far: Array
    profile: Float[Array, " M"]
    status: Array


def _ends(problem: Problem, by_column: bool = False) -> _Ends:
    """The grid's ends for one target, from each coefficient's fit on its own.

    `by_column` makes them multiples of a profile, which charges columns of any size alike.
    """
    pull, squares, status = _null_model(problem)
    penalty = problem.for_one_output().penalty
    assert penalty is not None
    pull, profile = jnp.where(squares > 0, pull, 0), jnp.ones_like(pull)
    alone = jnp.where(pull > 0, ratio(pull, squares), 1)
    if by_column:
        profile = 1 / penalty.each(jnp.where(squares > 0, squares, 1) ** -0.5)
        penalty = penalty.updated(lam=profile)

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
    bottom, sizes = top * fall * (1e-6 * spread) ** bend, jnp.sqrt(squares) / profile
    smallest = ratio(jnp.min(jnp.where(sizes > 0, sizes, jnp.max(sizes))), jnp.max(sizes))
    return _Ends(top, bottom, jnp.minimum(bottom, 1e-4 * top * smallest), profile, status)
