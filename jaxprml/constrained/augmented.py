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
        values = self.program.values(x)
        c = self.shifts(values)
        objective = self.weight * values[0] / self.units.objective
        return objective + c @ (self.multipliers + self.rho / 2 * c)

    def expand(self, x: Array) -> tuple[Array, Array, Array]:
        """The gradient, its rounding error and the Hessian, with x in its units."""
        program, units = self.program, self.units
        point, sizes = program.at(x), jnp.append(units.objective, units.constraints)
        weights = jnp.append(self.weight, self.pulls(point.values))
        slopes = point.slopes * units.x[None] / sizes[:, None]
        walls = jnp.where(program.binding(weights[1:])[:, None], slopes[1:], 0)
        hessian = program.hessian(x, weights / sizes) * units.x[None] * units.x[:, None]
        hessian += self.rho * walls.T @ walls
        terms = jnp.abs(weights) @ jnp.abs(slopes) + jnp.abs(hessian) @ jnp.abs(x / units.x)
        return weights @ slopes, 2 * epsilon(x) * terms, hessian


class Descent(NamedTuple):
    """Where Newton's method is. `NO_OPTIMUM` means that it is running off."""

    x: Float[Array, " n"]
    status: Array
    steps: Array
    #: The size of the last step, and how many in a row have achieved nothing.
    size: Array
    stalls: Array


def descend(merit: Augmented, start: Array, radius: Array, max_steps: Array) -> Descent:
    """A local minimum of `merit`. The first step is about `radius` units at most."""
    eps, lengths, limits = epsilon(start), merit.units.x, jnp.finfo(start.dtype)

    def step(state: Descent) -> Descent:
        x = state.x
        gradient, noise, hessian = merit.expand(x)
        reach = radius + jnp.abs(x - start) / lengths
        direction, saddle = _direction(gradient, noise, hessian, reach, state.stalls)
        longest = ratio(_GROWTH, jnp.max(jnp.abs(direction) / reach))
        length, gained, value = _search(merit, x, direction * lengths, longest)
        move = length * direction
        new, size = x + move * lengths, jnp.max(jnp.abs(move))

        settled = jnp.all(jnp.abs(move) <= eps * (jnp.abs(x) / lengths + eps**0.25))
        stalls = jnp.where(settled | (~gained & (size >= state.size)), state.stalls + 1, 0)
        finished = stalls > saddle

        # Far out, rounding ends the descent of an unbounded problem too, so look further along.
        travel = jnp.max(jnp.abs(new - start) / lengths)
        ahead = jnp.where(finished, new - start, ratio(travel / eps, size) * move * lengths)
        far = travel > jnp.where(finished, eps**-0.25, eps**-0.5)
        runs_off = (far & (merit.value(new + ahead) < value)) | (value < -(limits.max**0.4))
        # So does underflow, on the way to an infimum that is never reached.
        steepest = jnp.max(jnp.abs(gradient))
        runs_off |= (steepest > 0) & (steepest < limits.tiny**0.7) & (size > 1e-4 * travel)
        status = first_status(
            (~(jnp.isfinite(hessian).all() & jnp.isfinite(gradient).all()), Status.DIVERGED),
            (runs_off, Status.NO_OPTIMUM),
            (finished, Status.CONVERGED),
            (state.steps + 1 >= max_steps, Status.MAX_STEPS),
            otherwise=RUNNING,
        )
        return Descent(jnp.where(length > 0, new, x), status, state.steps + 1, size, stalls)

    zero = jnp.int32(0)
    status = first_status((max_steps <= 0, Status.MAX_STEPS), otherwise=RUNNING)
    first = Descent(start, status, zero, jnp.asarray(jnp.inf, start.dtype), zero)
    return lax.while_loop(lambda state: state.status == RUNNING, step, first)


def _direction(
    gradient: Array, noise: Array, hessian: Array, reach: Array, stalls: Array
) -> tuple[Array, Array]:
    """Newton's step, within `reach` along each eigenvector, and whether any curves downwards."""
    eps = epsilon(gradient)
    rows = (jnp.abs(hessian) @ reach + jnp.abs(gradient)) / reach
    scale = ratio(1, jnp.sqrt(rows))
    curvatures, axes = jnp.linalg.eigh(hessian * scale[None] * scale[:, None])
    axes = scale[:, None] * axes
    slopes = gradient @ axes
    slopes = jnp.where(jnp.abs(slopes) > noise @ jnp.abs(axes), slopes, 0)
    limit = ratio(1, jnp.max(jnp.abs(axes) / reach[:, None], axis=0))
    steps = jnp.clip(-slopes / jnp.maximum(jnp.abs(curvatures), eps), -limit, limit)
    # Leave a saddle even if it is level: one way, or after a stall the other.
    saddle = curvatures[0] < -(eps**0.5)
    way = jnp.where(slopes[0] != 0, -jnp.sign(slopes[0]), jnp.where(stalls == 0, 1, -1))
    steps = steps.at[0].set(jnp.where(saddle, way * limit[0], steps[0]))
    return axes @ steps, saddle


def _search(
    merit: Augmented, x: Array, direction: Array, longest: Array
) -> tuple[Array, Array, Array]:
    """A length at which the slope has all but vanished, whether it gains, and the value there.

    Going by slopes takes the step across the wall of an inequality, so that the next Hessian
    sees it, and still works when the values differ only by rounding.
    """

    def trial(state: Any) -> Any:
        count, length, low, high, best, first, steepest, _ = state
        value, slope = jax.jvp(merit.value, (x + length * direction,), (direction,))
        first, best = jnp.where(count == 0, value, first), jnp.where(count == 0, value, best)
        ok = jnp.isfinite(value) & jnp.isfinite(slope) & (value <= best + blur(first))
        level = ok & (count > 0) & (jnp.abs(slope) <= steepest / 10)
        taken = level | (ok & (slope < 0)) | (count == 0)
        low, high = jnp.where(taken, length, low), jnp.where(taken, high, length)
        best = jnp.where(taken, value, best)
        steepest = jnp.where(taken, jnp.maximum(steepest, -slope), steepest)
        longer = jnp.minimum(jnp.where(count == 0, 1, 4 * low), longest)
        length = jnp.where(high == jnp.inf, longer, jnp.where(low == 0, high / 4, (low + high) / 2))
        again = ~level & (length > low) & (length < high) & (count < _MAX_TRIALS)
        return count + 1, length, low, high, best, first, steepest, again

    def blur(value: Array) -> Array:
        return 16 * epsilon(x) * jnp.abs(value)

    zero = jnp.zeros((), x.dtype)
    start = 0, zero, zero, zero + jnp.inf, zero, zero, zero, True
    _, _, length, _, value, first, _, _ = lax.while_loop(lambda state: state[-1], trial, start)
    return length, value < first - blur(first), value
