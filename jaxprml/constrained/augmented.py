"""The augmented Lagrangian at fixed multipliers, and Newton's method on it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon, ratio
from jaxprml.constrained.program import Program
from jaxprml.constrained.units import Units
from jaxprml.solvers.problem import RUNNING
from jaxprml.status import Status, first_status

_MAX_TRIALS = 60
# One step goes at most this many times the distance that the search has already covered.
_GROWTH = 4
_DAMPING = 0.03
# Steps that neither gain nor shrink, before rounding is taken to be the cause.
_PATIENCE = 6


class Expansion(NamedTuple):
    """The derivatives of the augmented Lagrangian, with x in its units."""

    gradient: Float[Array, " n"]
    hessian: Float[Array, "n n"]
    #: Independent rounding errors of the gradient, as rows.
    noise: Float[Array, "n+m n"]
    #: The rounding error of the value, if its terms cancel.
    cancellation: Array


class Augmented(NamedTuple):
    """weight f + sum(clip(multipliers + rho c)² - multipliers²) / (2 rho), all in `units`."""

    program: Program
    units: Units
    multipliers: Float[Array, " m"]
    rho: Array
    #: 1, or 0 to look for any feasible point.
    weight: Array

    def shifts(self, values: Array) -> Float[Array, " m"]:
        """The scaled constraints, each held above the level at which it stops pulling."""
        c = values[1:] / self.units.constraints
        return jnp.where(self.program.is_equality, c, jnp.maximum(c, -self.multipliers / self.rho))

    def pulls(self, values: Array) -> Float[Array, " m"]:
        """The multipliers after a step of ascent on the dual."""
        return self.program.clip(self.multipliers + self.rho * values[1:] / self.units.constraints)

    def value(self, x: Array) -> Array:
        """The function to minimise."""
        return self.combine(self.program.values(x))

    def combine(self, values: Float[Array, " 1+m"]) -> Array:
        """The same, given the program's values."""
        c = self.shifts(values)
        objective = self.weight * values[0] / self.units.objective
        return objective + c @ (self.multipliers + self.rho / 2 * c)

    def expand(self, x: Array) -> Expansion:
        """The quadratic model at x."""
        program, units = self.program, self.units
        point, sizes = program.at(x), jnp.append(units.objective, units.constraints)
        weights = jnp.append(self.weight, self.pulls(point.values))
        slopes = point.slopes * units.x[None] / sizes[:, None]
        walls = jnp.where(program.binding(weights[1:])[:, None], slopes[1:], 0)
        hessian = program.hessian(x, weights / sizes) * units.x[None] * units.x[:, None]
        extent = jnp.abs(x / units.x)
        terms = jnp.abs(weights) @ jnp.abs(slopes) + jnp.abs(hessian) @ extent
        # A constraint's rounding is magnified by rho, but only across its own wall.
        errors = [jnp.diag(terms), self.rho * (jnp.abs(walls) @ extent)[:, None] * walls]
        noise = epsilon(x) * jnp.concatenate(errors)
        hessian += self.rho * walls.T @ walls
        return Expansion(weights @ slopes, hessian, noise, epsilon(x) * terms @ extent)


class Descent(NamedTuple):
    """Where Newton's method is. `NO_OPTIMUM` means that it is running off."""

    x: Float[Array, " n"]
    status: Array
    steps: Array
    #: The least value so far, the size of the last step, and the vain steps since the last gain.
    least: Array
    size: Array
    stalls: Array


def descend(merit: Augmented, start: Array, radius: Array, max_steps: Array) -> Descent:
    """A local minimum of `merit`. The first step is about `radius` units at most."""
    eps, lengths, limits = epsilon(start), merit.units.x, jnp.finfo(start.dtype)

    def step(state: Descent) -> Descent:
        x = state.x
        gradient, hessian, noise, cancellation = merit.expand(x)
        reach = radius + jnp.abs(x - start) / lengths
        direction, saddle = _direction(gradient, noise, hessian, reach, state.stalls)
        longest = ratio(_GROWTH, jnp.max(jnp.abs(direction) / reach))
        length, before, value, edge = _search(merit, x, direction * lengths, longest, cancellation)
        least = jnp.minimum(state.least, before)
        gained = value < least - _blur(least)
        length = jnp.where(saddle & ~gained, 0, length)
        move = length * direction
        new, size = x + move * lengths, jnp.max(jnp.abs(move))

        settled = jnp.all(jnp.abs(move) <= eps * (jnp.abs(x) / lengths + eps**0.25))
        stalls = jnp.where(gained, 0, state.stalls + (settled | ~edge & (size >= 0.9 * state.size)))
        finished = (settled & (~saddle | (stalls > 1))) | (stalls > _PATIENCE)

        # Far out, rounding ends the descent of an unbounded problem too, so look further along.
        travel = jnp.max(jnp.abs(new - start) / lengths)
        spent = state.steps + 1 >= max_steps
        ahead = jnp.where(spent, 100 * (new - start), ratio(travel / eps, size) * move * lengths)
        ahead = jnp.where(finished, new - start, ahead)
        far = travel > jnp.where(finished, eps**-0.25, eps**-0.5)
        runs_off = (far & (merit.value(new + ahead) < value)) | (value < -(limits.max**0.4))
        # So does underflow, on the way to an infimum that is never reached.
        steepest = jnp.max(jnp.abs(gradient)) * jnp.minimum(merit.units.objective, 1)
        runs_off |= (steepest > 0) & (steepest < limits.tiny**0.7) & (size > 1e-3)
        status = first_status(
            (~(jnp.isfinite(hessian).all() & jnp.isfinite(gradient).all()), Status.DIVERGED),
            (runs_off, Status.NO_OPTIMUM),
            (finished, Status.CONVERGED),
            (spent, Status.MAX_STEPS),
            otherwise=RUNNING,
        )
        new = jnp.where(length > 0, new, x)
        return Descent(new, status, state.steps + 1, jnp.minimum(least, value), size, stalls)

    zero, infinite = jnp.int32(0), jnp.asarray(jnp.inf, start.dtype)
    status = first_status((max_steps <= 0, Status.MAX_STEPS), otherwise=RUNNING)
    first = Descent(start, status, zero, infinite, infinite, zero)
    return lax.while_loop(lambda state: state.status == RUNNING, step, first)


def _direction(
    gradient: Array, noise: Array, hessian: Array, reach: Array, stalls: Array
) -> tuple[Array, Array]:
    """Newton's step, within `reach` along each eigenvector, and whether any curves downwards."""
    eps = epsilon(gradient)
    # Damping shares a step along a flat valley by reach, so that small variables do not block it.
    force = jnp.maximum(jnp.abs(gradient) - jnp.linalg.norm(noise, axis=0), 0)
    hessian += jnp.diag(_DAMPING * jnp.max(force * reach) / reach / reach)
    rows = (jnp.abs(hessian) @ reach + jnp.abs(gradient)) / reach
    scale = ratio(1, jnp.sqrt(rows))
    curvatures, axes = jnp.linalg.eigh(hessian * scale[None] * scale[:, None])
    axes = scale[:, None] * axes
    slopes = gradient @ axes
    slopes = jnp.where(jnp.abs(slopes) > jnp.linalg.norm(noise @ axes, axis=0), slopes, 0)
    limit = ratio(1, jnp.max(jnp.abs(axes) / reach[:, None], axis=0))
    steps = jnp.clip(-slopes / jnp.maximum(jnp.abs(curvatures), eps), -limit, limit)
    # Leave a saddle even if it is level: one way, or after a stall the other.
    saddle = curvatures[0] < -(eps**0.5)
    way = jnp.where(slopes[0] != 0, -jnp.sign(slopes[0]), jnp.where(stalls == 0, 1, -1))
    steps = steps.at[0].set(jnp.where(saddle, way * limit[0], steps[0]))
    return axes @ steps, saddle


def _search(
    merit: Augmented, x: Array, direction: Array, longest: Array, cancellation: Array
) -> tuple[Array, Array, Array, Array]:
    """A length that levels the slope, the values before and after, and whether a NaN was met.

    Going by slopes takes the step across the wall of an inequality, so that the next Hessian
    sees it, and still works when the values differ only by rounding.
    """

    def trial(state: Any) -> Any:
        count, length, low, high, best, first, steepest, edge, _ = state
        value, slope = jax.jvp(merit.value, (x + length * direction,), (direction,))
        first, best = jnp.where(count == 0, value, first), jnp.where(count == 0, value, best)
        defined = jnp.isfinite(value) & jnp.isfinite(slope)
        ok = defined & (value <= best + _blur(first) + cancellation)
        # Closing in on the edge of a function's domain would leave no room for the next step.
        level = ok & (count > 0) & ((jnp.abs(slope) <= steepest / 10) | (edge & (slope < 0)))
        taken = level | (ok & (slope < 0)) | (count == 0)
        low, high = jnp.where(taken, length, low), jnp.where(taken, high, length)
        best = jnp.where(taken, value, best)
        steepest = jnp.where(taken, jnp.maximum(steepest, -slope), steepest)
        longer = jnp.minimum(jnp.where(count == 0, 1, 4 * low), longest)
        length = jnp.where(high == jnp.inf, longer, jnp.where(low == 0, high / 4, (low + high) / 2))
        again = ~level & (length > low) & (length < high) & (count < _MAX_TRIALS)
        return count + 1, length, low, high, best, first, steepest, edge | ~defined, again

    zero = jnp.zeros((), x.dtype)
    start = 0, zero, zero, zero + jnp.inf, zero, zero, zero, False, True
    _, _, length, _, value, first, _, edge, _ = lax.while_loop(
        lambda state: state[-1], trial, start
    )
    return length, first, value, jnp.asarray(edge)


def _blur(value: Array) -> Array:
    return 16 * epsilon(value) * jnp.abs(value)
