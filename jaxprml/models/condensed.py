"""A few rows that give a Gaussian likelihood the same value as many, at all coefficients."""

from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.inputs import Data
from jaxprml.models.frame import Frame
from jaxprml.solvers.reduced import Reduced, ReducedDesign, Sums


class Condensed(Data):
    """The rows exist only as a design. Their x only shows the range of the inputs."""

    frame: Frame
    design: ReducedDesign
    drift: Sums

    @classmethod
    def of(
        cls, rows: Reduced, frame: Frame, count: Array, bounds: Float[Array, "2 D"], flat: bool
    ) -> Self:
        """`rows`, which are in `frame` and stand for `count`. A `flat` t has shape (N,)."""
        # The rows share the total weight, which the noise and the evidence depend on.
        size = len(rows.design)
        weight = count / size
        centring = jnp.zeros_like(rows.design[0])
        if frame.center is not None:
            centring = centring.at[1:].set(frame.center)
        t, (gram, cross, total) = rows.t / jnp.sqrt(weight), rows.drift
        return cls(
            x=bounds[jnp.arange(size) % 2],
            t=t[:, 0] if flat else t,
            weights=jnp.full(size, weight),
            frame=frame,
            design=ReducedDesign(rows.design / jnp.sqrt(weight), centring=centring),
            drift=Sums(gram, cross[:, 0], total[0]) if flat else rows.drift,
        )

    def without_wild_rows(self) -> Data:
        return self
