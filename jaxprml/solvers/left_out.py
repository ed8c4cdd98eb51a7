"""Each row's outputs under a fit that leaves it out, from one Newton step away from the full fit.

With g and C for the slope and the curvature of the row's weighted loss, and V = φᵀ H⁻¹ φ,

    f_out = f + V (I - C V)⁻¹ g.

For least squares and ridge this is exact. With a kink, H is that of the support. Any other
objective is checked at the end of the longest steps, to see if its quadratic model still holds.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import epsilon, map_in_chunks, ratio
from jaxprml.devices import row_of
from jaxprml.solvers import kinked
from jaxprml.solvers.problem import Problem
from jaxprml.solvers.quadratic import Quadratic
from jaxprml.solvers.spread import DenseSpread, DualSpread, Spread, is_wide

_CHECKED_ROWS = 8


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
        resolved &= _steps_hold(*jax.lax.stop_gradient((problem, spread, u, moves, pulls, room)))
    return moves, resolved


def _steps_hold(
    problem: Problem, spread: Spread, u: Array, moves: Array, pulls: Array, room: Array
) -> Bool[Array, ""]:
    """False if much of the score rests on steps that miss the fall in the objective they promise.

    High leverage alone does no harm, since a step is right while the objective stays quadratic.
    The limits were set against refits.
    """
    f, t, weights = problem.outputs(u), problem.t, problem.weights
    features, slopes = problem.design.matrix(), problem.row_derivatives(f, t)[0]
    losses, charge = problem.row_loss(f, t), problem.penalty_value(u)

    def by_row(values: Array) -> Float[Array, " N"]:
        return jnp.where(weights > 0, weights * values.reshape(len(f), -1).sum(axis=1), 0)

    def change(row: Array) -> Array:
        """In the objective without this row, over its step."""
        step = _solve(spread, row_of(features, row), row_of(pulls, row))
        rises = by_row(problem.row_loss(f + features @ step, t) - losses)
        others = jnp.sum(rises, where=jnp.arange(len(f)) != row)
        return others + problem.penalty_value(u + step.ravel()) - charge

    promised, rows = jax.lax.top_k(by_row(slopes * moves) / 2, min(_CHECKED_ROWS, len(f)))
    errors = jax.vmap(change)(rows) + promised
    rounding = 16 * epsilon(u) * (charge + jnp.sum(by_row(jnp.abs(slopes * f))))
    miss = ratio(jnp.sum(jnp.abs(errors) - rounding), jnp.sum(promised))

    rises = by_row(problem.row_loss(f + moves, t) - losses)
    # The training loss, free of any constant. Coupled outputs are classes, whose loss has none.
    training = problem.misfit_at(f) / 2 if f.ndim == 1 else jnp.sum(by_row(losses))
    shares = ratio(rises, training + jnp.sum(rises))
    leverage = shares @ (1 - room)
    # Across kinks, or under a squared loss, an error grows with 1 / room.
    magnified = problem.likelihood.quadratic or (problem.penalty and problem.penalty.has_kink)
    overshoots = ~(jnp.fmin(miss, 20) * leverage <= 2 * (1 - leverage if magnified else 1))
    # Without some rows the classes are separable. A step down an endless tail gains 26% too much.
    falls_short = jnp.sum(row_of(shares, rows), where=errors + rounding < -0.18 * promised) > 0.02
    return ~(overshoots | falls_short)


def _solve(spread: Spread, features: Float[Array, " P"], pull: Array) -> Float[Array, "P *K"]:
    """H⁻¹ φ pull: the step in the coordinates."""
    whitened, pull_back = jax.vjp(lambda row: spread.whiten(row[None])[0], features)
    if not pull.ndim:
        return pull_back(pull * whitened)[0]  # type: ignore[no-any-return]
    assert isinstance(spread, DenseSpread)
    return spread.root @ (pull @ whitened.reshape(len(pull), -1))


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
