"""Units for the variables and the functions, read from the problem so that no scale matters."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon, ratio
from jaxprml.constrained.program import Point, Program


def lengths(program: Program, point: Point, bends: Float[Array, "1+m n"]) -> Float[Array, " n"]:
    """For each variable, a distance over which the problem changes appreciably."""
    values, slopes = jnp.abs(point.values), jnp.abs(point.slopes)

    def distance(change: Array) -> Array:
        """How far each variable must move to change each function by so much."""
        change = change[:, None]
        return ratio(change, slopes + jnp.sqrt(change) * jnp.sqrt(bends))

    # A bound that holds may be anywhere, so it counts only if nothing else does.
    slack = jnp.append(False, ~program.is_equality & (point.values[1:] < 0))[:, None]
    to_zero = distance(values)
    # A curvature that is all but 0, as that of softplus(50), tells nothing of where a slope ends.
    farthest = (to_zero + jnp.abs(point.x)[None]) / epsilon(values) ** 0.25
    to_level = jnp.minimum(ratio(slopes, bends), jnp.where(farthest > 0, farthest, jnp.inf))
    guess = _median(jnp.concatenate([jnp.where(slack, 0, to_zero), to_level]))
    guess = jnp.where(guess > 0, guess, _median(to_zero))
    # Variables that share a function then get lengths that change it equally.
    for _ in range(2):
        found = distance(jnp.maximum(values, _change(slopes, bends, guess)))
        least = jnp.min(jnp.where(found > 0, found, jnp.inf), axis=0)
        guess = jnp.where(least < jnp.inf, least, 0)
    return jnp.where(guess > 0, guess, jnp.where(point.x != 0, jnp.abs(point.x), 1))


def _median(candidates: Float[Array, "k n"]) -> Float[Array, " n"]:
    """The upper median of the positive entries of each column, or 0."""
    usable = (candidates > 0) & (candidates < jnp.inf)
    middle = jnp.nanquantile(jnp.where(usable, candidates, jnp.nan), 0.5, axis=0, method="higher")
    return jnp.nan_to_num(middle)


def _change(slopes: Array, bends: Array, lengths: Array) -> Float[Array, " 1+m"]:
    return jnp.max((jnp.abs(slopes) + bends * lengths[None]) * lengths[None], axis=1)


class Units(NamedTuple):
    """A length for each variable, and how much each function changes over those lengths."""

    x: Float[Array, " n"]
    objective: Float[Array, ""]
    constraints: Float[Array, " m"]

    @classmethod
    def at(cls, point: Point, bends: Array, lengths: Array, fallback: Array) -> "Units":
        """The units near `point`. An objective that is flat there has the unit `fallback`."""
        objective = _change(point.slopes, bends, lengths)[0]
        values = jnp.abs(point.values[1:])
        # About the slope that a constraint has where it reaches 0.
        slopes = jnp.abs(point.slopes[1:]) + jnp.sqrt(values[:, None]) * jnp.sqrt(bends[1:])
        constraints = jnp.max(slopes * lengths[None], axis=1)
        constraints = jnp.where(constraints > 0, constraints, jnp.where(values > 0, values, 1))
        return cls(lengths, jnp.where(objective > 0, objective, fallback), constraints)

    def moved(self, point: Point, bends: Array, lengths: Array, fallback: Array) -> "Units":
        """The units at a later point. A spike of curvature, as in p ln p near 0, is left out."""
        units = Units.at(point, bends, lengths, fallback)
        usual = 100 * self.objective * jnp.max(lengths / self.x) ** 2
        ceiling = jnp.maximum(usual, jnp.max(jnp.abs(point.slopes[0]) * lengths))
        return units._replace(objective=jnp.minimum(units.objective, ceiling))

    @property
    def multipliers(self) -> Float[Array, " m"]:
        """The size at which a multiplier's constraint balances the objective."""
        return self.objective / self.constraints
