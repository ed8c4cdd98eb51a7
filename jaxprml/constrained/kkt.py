"""The Karush-Kuhn-Tucker conditions: how far a point is from them, and Newton's method on them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import epsilon, ratio, select
from jaxprml.constrained.program import Point, Program
from jaxprml.constrained.units import Units

_MAX_STEPS = 40
#: The strength of a mild penalty on the constraints, with everything in its units.
RHO = 10.0


def misses(point: Point, extent: Float[Array, " n"]) -> Float[Array, " m"]:
    """Each constraint's value, as a share of how much it changes over `extent`."""
    c = point.values[1:]
    return ratio(c, jnp.abs(c) + jnp.abs(point.slopes[1:]) @ extent)


class Candidate(NamedTuple):
    """A point with its multipliers, and the Hessian of the Lagrangian there."""

    point: Point
    multipliers: Float[Array, " m"]
    hessian: Float[Array, "n n"]

    @classmethod
    def at(cls, program: Program, x: Array, multipliers: Array) -> "Candidate":
        """Evaluate the program."""
        return cls(program.at(x), multipliers, program.hessian(x, _with_objective(multipliers)))

    @property
    def weights(self) -> Float[Array, " 1+m"]:
        """Of the objective and of each constraint in the Lagrangian."""
        return _with_objective(self.multipliers)

    def slope_along(self, program: Program, way: Float[Array, " n"], distance: Array) -> Any:
        """The Lagrangian's slope along `way`, at x + distance * way."""
        return self.weights @ jax.jvp(program.values, (self.point.x + distance * way,), (way,))[1]

    def residual(self, program: Program, units: Units, floor: Any) -> Array:
        """The worst KKT equation, each as a share of the terms that it sums.

        A variable or multiplier that is 0 has no size of its own, so each counts as larger by
        `floor` of its unit.
        """
        point, binding = self.point, program.binding(self.multipliers)
        extent, weights = jnp.abs(point.x) + floor * units.x, self.weights
        sizes = jnp.abs(weights).at[1:].add(jnp.where(binding, floor * units.multipliers, 0))
        terms = sizes @ jnp.abs(point.slopes) + jnp.abs(self.hessian) @ extent
        stationarity = ratio(jnp.abs(weights @ point.slopes), terms)
        miss = misses(point, extent)
        worst = jnp.max(jnp.append(stationarity, jnp.where(binding, jnp.abs(miss), miss)))
        return jnp.where(jnp.isfinite(point.values[0]) & ~jnp.isnan(worst), worst, jnp.inf)

    def stiffening(self, held: Bool[Array, " m"], units: Units) -> Float[Array, "n n"]:
        """The curvature that a penalty of `RHO` on the constraints that are `held` would add."""
        walls = jnp.where(held[:, None], self.point.slopes[1:] / units.constraints[:, None], 0)
        return RHO * units.objective * (walls.T @ walls)

    def reduced(self, held: Bool[Array, " m"], units: Units) -> "Reduced":
        """The Hessian within the null space of the constraints that are `held`.

        There, redundant constraints and flat directions are each judged on their own scale.
        """
        lengths, eps, n = units.x, epsilon(units.x), len(units.x)
        bends = lengths * (jnp.abs(self.hessian) @ lengths)
        pulls = lengths * (jnp.abs(self.weights) @ jnp.abs(self.point.slopes))
        rows = bends + jnp.max(pulls) + eps**0.5 * jnp.minimum(jnp.max(bends), units.objective)
        scale = lengths / jnp.sqrt(jnp.where(rows > 0, rows, 1))
        hessian = self.hessian * scale[None] * scale[:, None]
        walls = jnp.where(held[:, None], self.point.slopes[1:] * scale[None], 0)
        shrink = ratio(1, jnp.max(jnp.abs(walls), axis=1))
        walls *= shrink[:, None]
        across = jnp.linalg.pinv(walls, rtol=eps**0.75)
        tangent = jnp.eye(n, dtype=walls.dtype) - across @ walls
        curvatures, axes = jnp.linalg.eigh(tangent @ hessian @ tangent)
        return Reduced(scale, shrink, hessian, across, curvatures, tangent @ axes)


class Reduced(NamedTuple):
    """[[H, Jᵀ], [J, 0]], with the variables divided by `scale` and J's rows times `shrink`."""

    scale: Float[Array, " n"]
    shrink: Float[Array, " m"]
    hessian: Float[Array, "n n"]
    #: The pseudo-inverse of J.
    across: Float[Array, "n m"]
    #: The eigenvalues and eigenvectors of H in the null space of J, padded with zeros.
    curvatures: Float[Array, " n"]
    axes: Float[Array, "n n"]

    def inverse(self, r: Float[Array, " n+m"]) -> tuple[Array, Array]:
        """The pseudo-inverse times r, and the size of r, with any part that it cannot remove."""
        scale, shrink, hessian, across, curvatures, axes = self
        softness = ratio(1, jnp.where(jnp.abs(curvatures) > 8 * epsilon(r), curvatures, 0))
        force, gap = scale * r[: len(scale)], shrink * r[len(scale) :]
        step = across @ gap
        step += axes @ (softness * ((force - hessian @ step) @ axes))
        multipliers = (force - hessian @ step) @ across
        return jnp.append(scale * step, shrink * multipliers), force @ force + gap @ gap


def _with_objective(multipliers: Array) -> Float[Array, " 1+m"]:
    return jnp.pad(multipliers, (1, 0), constant_values=1)


def polish(
    program: Program, units: Units, x: Array, multipliers: Array, floor: Array
) -> tuple[Candidate, Array]:
    """The best point that Newton's method finds on the constraints that bind, and their conflict.

    Ascent alone leaves an error of rho times the rounding in the multipliers.
    """
    eps, n = epsilon(x), len(x)

    def step(state: Any) -> Any:
        x, multipliers, best, conflict, least, count, failures = state
        now = Candidate.at(program, x, multipliers)
        residual, point = now.residual(program, units, floor), now.point
        better = (residual < least) | (count == 0)
        held = program.binding(multipliers) | (misses(point, jnp.abs(x)) > 4 * eps)
        r = jnp.append(now.weights @ point.slopes, point.values[1:])
        move, _ = now.reduced(held, units).inverse(-r)
        return (
            x + move[:n],
            program.clip(multipliers + move[n:]),
            *select(
                better,
                (now, _conflict(point, held, move[:n], units), residual),
                (best, conflict, least),
            ),
            count + 1,
            jnp.where(residual < 0.9 * least, 0, failures + 1),
        )

    def unfinished(state: Any) -> Any:
        *_, least, count, failures = state
        return (least > eps) & (count < _MAX_STEPS) & (failures < 3)

    infinite = jnp.asarray(jnp.inf, x.dtype)
    start = x, multipliers, blank(program, x), infinite, infinite, 0, 0
    return lax.while_loop(unfinished, step, start)[2:4]


def _conflict(point: Point, held: Bool[Array, " m"], move: Array, units: Units) -> Array:
    """The worst miss that Newton's `move` leaves, as when dependent constraints disagree.

    The units of a far start would excuse it, so they shrink to the size of the constraint's own
    variables, unless that is 0.
    """
    size = jnp.max(jnp.where(point.slopes[1:] != 0, jnp.abs(point.x) / units.x, 0), axis=1)
    size = jnp.where(size > epsilon(size) ** 0.75, jnp.minimum(size, 1), 1)
    left, slopes = jnp.abs(point.values + point.slopes @ move)[1:], jnp.abs(point.slopes[1:])
    terms = left + slopes @ jnp.abs(point.x) + size * (slopes @ units.x)
    return jnp.max(jnp.where(held, ratio(left, terms), 0))


def blank(program: Program, x: Array) -> Candidate:
    """A candidate of the right shape to start a loop, which then compiles only one evaluation."""
    m, n = program.num_constraints, len(x)
    values, slopes, hessian = (jnp.zeros(s, x.dtype) for s in (1 + m, (1 + m, n), (n, n)))
    return Candidate(Point(x, values, slopes), values[1:], hessian)
