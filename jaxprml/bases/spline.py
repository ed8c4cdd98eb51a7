"""Piecewise polynomials."""

import functools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxprml.bases import fields, placing
from jaxprml.bases.base import Basis, require_placed
from jaxprml.pytree import REAL, parameter, static


class BSpline(Basis):
    """Clamped B-splines of each input: (N, D) to (N, D * count), the first input's first.

    With t the knots and both ends repeated `degree` more times, `B[i, 0]` is 1 on
    `[t[i], t[i+1])`, and

        B[i, k] = a[i, k] * B[i, k-1] + (1 - a[i+1, k]) * B[i+1, k-1]
        a[i, k] = (x - t[i]) / (t[i+k] - t[i])

    The functions of one input sum to 1. Beyond an end knot they keep the value they have there.

    Args:
        count: the number of functions per input, `len(knots) + degree - 1`. Optional with `knots`.
        knots: (K, D), or (K,) for all inputs alike, including the two ends, in any order. `None`
            places them at the ends of each input and at smoothed quantiles between.
        degree: the degree of the pieces.

    >>> print(jp.bases.BSpline(knots=[0, 1, 2], degree=2)([0.5, 2.0]))
    [[0.25  0.625 0.125 0.   ]
     [0.    0.    0.    1.   ]]
    """

    count: int | None = static(default=None)
    knots: Float[ArrayLike, "..."] | None = parameter(REAL, default=None)
    degree: int = static(default=3)

    def __post_init__(self) -> None:
        super().__post_init__()
        fields.set_integer(self, "degree", minimum=0)
        if self.count is not None:
            fields.set_integer(self, "count", minimum=1)
        if self.knots is not None:
            fields.check_points(self, "knots", minimum=2)
        elif self.count is None:
            raise ValueError("BSpline needs count or knots, as in BSpline(count=10).")
        if self.count not in (None, self._count):
            raise ValueError(
                f"BSpline.count is {self.count}, but these knots give len(knots) + degree - 1 = "
                f"{self._count} functions. Set count or knots to None."
            )
        if self._count <= self.degree:
            raise ValueError(
                f"BSpline.count is {self.count}, but a single piece of degree {self.degree} has "
                f"{self.degree + 1} functions. Raise count or lower degree."
            )

    @property
    def _count(self) -> int:
        if self.knots is None:
            return self.count or 0
        return int(np.shape(self.knots)[0]) + self.degree - 1

    def features(self, x: Float[Array, "N D"]) -> Float[Array, "N M"]:
        require_placed(self)
        values: Array = _splines(x, fields.points(self, "knots", x), self.degree)
        return values.reshape(len(x), self.size(x.shape[1]))

    def place(self, x: Float[Array, "N D"], weights: Float[Array, " N"]) -> Self:
        if self.is_placed:
            return self
        knots = placing.quantiles(x, weights, self._count - self.degree + 1)
        return self.updated(knots=fields.as_field(knots))

    def size(self, num_inputs: int) -> int:
        return num_inputs * self._count

    def names(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(f"bspline{j}({name})" for name in inputs for j in range(self._count))


@functools.partial(jax.jit, static_argnames="degree")
def _splines(
    x: Float[Array, "N D"], knots: Float[Array, "K D"], degree: int
) -> Float[Array, "N D count"]:
    # Sorted here, because a gradient step may carry one knot past another.
    t = jnp.sort(knots.T)[None]
    first, last = t[..., :1], t[..., -1:]
    t = jnp.concatenate([first] * degree + [t] + [last] * degree, axis=2)
    # Not `clip`, which halves the slope at an end knot.
    x = x[..., None]
    x = jnp.where(x < first, first, jnp.where(x > last, last, x))
    # The last interval that is not empty includes its right end.
    left, right = t[..., :-1], t[..., 1:]
    inside = (left <= x) & (left < right) & ((x < right) | (right == last))
    values = jnp.where(jnp.isnan(x), x, inside.astype(x.dtype))
    for k in range(1, degree + 1):
        span = t[..., k:] - t[..., :-k]
        # A function on an empty span is 0, so any finite ramp will do for it.
        rising = values * ((x - t[..., :-k]) / jnp.where(span > 0, span, 1))
        values = rising[..., :-1] + (values - rising)[..., 1:]
    return values
