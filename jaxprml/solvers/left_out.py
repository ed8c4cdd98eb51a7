"""Each row's outputs under a fit that leaves it out, from one Newton step away from the full fit.

With g and C for the slope and the curvature of the row's weighted loss, and V = φᵀ H⁻¹ φ,

    f_out = f + V (I - C V)⁻¹ g.

For least squares and ridge this is exact. With a kink, H is that of the support. Any other
objective has its longest steps checked.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import epsilon, map_in_chunks, ratio
from jaxprml.solvers import kinked
from jaxprml.solvers.one_step import Steps
from jaxprml.solvers.problem import Problem
from jaxprml.solvers.quadratic import Quadratic
from jaxprml.solvers.spread import DenseSpread, DualSpread, Spread, is_wide


def shifts(
    problem: Problem, u: Array, careful: bool
) -> tuple[Float[Array, "N *K"], Bool[Array, ""]]:
    """f_out - f, and whether it holds: not if a row alone sets its output, or steps go astray."""
    penalty, eps = problem.penalty, epsilon(u)
    has_kink = penalty is not None and penalty.has_kink
    dual = is_wide(problem) and (penalty is None or penalty.quadratic or has_kink)
    local = _on_support(problem, u) if has_kink else problem
    spread: Spread = (DualSpread if dual else DenseSpread).of(local, u, careful)
    f, weights = problem.outputs(u), problem.weights
    if isinstance(spread, DualSpread) and problem.is_quadratic:
        return _interpolating(problem, spread) - f, spread.resolved

    def shift(row: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        features, slope, curvature, weight = row
        variance = spread.variances(features[None])[0]
        if not variance.ndim:
            room = 1 - weight * curvature * variance
            pull = weight * slope / room
            return variance * pull, pull, room
        room = jnp.eye(len(slope), dtype=u.dtype) - weight * curvature @ variance
        pull = jnp.linalg.solve(room, weight * slope)
        return variance @ pull, pull, jnp.min(jnp.diagonal(room))

    rows = problem.design.matrix(), *problem.row_derivatives(f, problem.t), weights
    moves, pulls, room = map_in_chunks(shift, rows, 8 * len(u) * f[0].size * u.dtype.itemsize)
    resolved = spread.resolved & (jnp.min(room) > eps ** (0.4 if has_kink else 0.65))
    if not problem.is_quadratic:
        steps = jax.lax.stop_gradient(Steps(problem, spread, u, moves, pulls, room))
        resolved &= steps.hold(careful)
    return moves, resolved


def _interpolating(problem: Problem, spread: DualSpread) -> Float[Array, " N"]:
    """f_out for a wide ridge. Residual and room both vanish with lam, which cancels here."""
    residuals, roots, targets = spread.residuals, spread.model.roots, problem.best_outputs()
    errors = residuals @ (spread.model.response @ residuals)
    return targets - ratio(errors, roots * jnp.sum(residuals**2, axis=1))


def _on_support(problem: Problem, u: Array) -> Problem:
    """A smooth problem with the same curvature, and a huge one on coefficients held at 0."""
    moving = kinked.unpinned(*jax.lax.stop_gradient((problem, u)))
    squares = kinked.column_curvatures(problem, u, 1e-3)
    squares = jax.lax.stop_gradient(jnp.where(squares > 0, squares, 1))
    slope = jax.grad(problem.penalty_value)
    curvature = jax.jvp(slope, (kinked.off_kink(u, moving),), (jnp.ones_like(u),))[1]
    # The floor settles a support with dependent columns, and drops the bend of a concave penalty.
    eps, intercepts = epsilon(u), problem.free * len(u) // problem.design.shape[1]
    diagonal = jnp.where(moving, jnp.maximum(curvature, eps**0.6 * squares), squares / eps)
    return problem.updated(prior=Quadratic(u, diagonal.at[:intercepts].set(0)))
