"""Basis functions with a centre and a width: Gaussians and sigmoids (PRML 3.4 to 3.6)."""

from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxprml.bases import fields, placing
from jaxprml.bases.base import Basis, require_placed
from jaxprml.pytree import POSITIVE, REAL, parameter, static


class _Local(Basis):
    """The fields that both kinds share, and their placing along each input."""

    count: int | None = static(default=None)
    centers: Float[ArrayLike, "..."] | None = parameter(REAL, default=None)
    width: Float[ArrayLike, "..."] | None = parameter(POSITIVE, default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        name = type(self).__name__
        fields.check_per_input(self, "width")
        if self.count is not None:
            fields.set_integer(self, "count", minimum=1)
        if self.centers is None:
            if self.count is None:
                raise ValueError(f"{name} needs count or centers, as in {name}(count=10).")
            return
        fields.check_points(self, "centers", minimum=1)
        if self.count not in (None, self._count):
            raise ValueError(
                f"{name}.count is {self.count}, but there are {self._count} centers. Set one of "
                "the two to None."
            )

    @property
    def _count(self) -> int:
        return (self.count or 0) if self.centers is None else np.shape(self.centers)[0]

    def _place_evenly(
        self, x: Float[Array, "N D"], weights: Float[Array, " N"], gaps: float
    ) -> Self:
        """Centres from end to end of each input, and a width of `gaps` times their spacing."""
        if self.centers is None:
            grid = placing.even_grid(x, weights, self._count)
            return self.updated(centers=fields.as_field(grid))._place_evenly(x, weights, gaps)
        if self.width is not None:
            return self
        spacing = jnp.ptp(fields.points(self, "centers", x), axis=0) / max(self._count - 1, 1)
        low, high = placing.extent(x, weights)
        reach = jnp.where(high > low, (high - low) / 2, 1)[0]
        return self.updated(width=fields.as_field(gaps * jnp.where(spacing > 0, spacing, reach)))


class Gaussian(_Local):
    """`exp(-sum_d ((x[d] - centers[j, d]) / width[d])**2 / 2)`: (N, D) to (N, count).

    Args:
        count: the number of functions, however many inputs there are. Optional with `centers`.
        centers: (count, D), or (count,) for one input. `None` spaces them evenly over one input,
            and puts them at the means of soft clusters of several.
        width: a scalar or (D,), in the units of x. `None` takes the spacing of the centres for one
            input, and `2 * sqrt(D) / count**(1/D)` standard deviations of each of several.

    >>> x = jnp.array([[0.0], [1.0], [4.0]])
    >>> basis = jp.bases.Gaussian(count=3).place(x, jnp.ones(3))
    >>> basis
    Gaussian(count=3, centers=[0, 2, 4], width=2)
    >>> print(np.round(basis([2.0]), 3))
    [[0.607 1.    0.607]]
    """

    def features(self, x: Float[Array, "N D"]) -> Float[Array, "N M"]:
        require_placed(self)
        if x.shape[1] != 1 and np.ndim(cast(Array, self.centers)) == 1:
            raise ValueError(
                f"Gaussian.centers has shape ({self._count},), but x has {x.shape[1]} inputs. Each "
                f"centre is a point with a value per input: give shape (count, {x.shape[1]})."
            )
        centers, width = fields.points(self, "centers", x), fields.per_input(self, "width", x)
        return jnp.exp(-0.5 * _squared_distances(x, centers, width))

    def place(self, x: Float[Array, "N D"], weights: Float[Array, " N"]) -> Self:
        num_inputs = x.shape[1]
        if num_inputs == 0:
            raise ValueError("Gaussian needs an input to be placed on, but x has no columns.")
        if num_inputs == 1 or self.is_placed:
            return self._place_evenly(x, weights, gaps=1.0)
        mean, scale = placing.moments(x, weights)
        centers, width = self.centers, self.width
        if centers is None:
            centers = mean + scale * placing.cluster_means((x - mean) / scale, weights, self._count)
        if width is None:
            # Each centre has a cell count**(-1/D) across, whose diagonal is sqrt(D) times that.
            width = scale[0] * (2 * num_inputs**0.5 / self._count ** (1 / num_inputs))
        return self.updated(centers=centers, width=width)

    def size(self, num_inputs: int) -> int:
        return self._count


class Sigmoid(_Local):
    """`1 / (1 + exp(-(x[d] - centers[j, d]) / width[d]))`: (N, D) to (N, D * count).

    Each input gets its own `count` functions, and the first input's come first.

    Args:
        count: the number of functions per input. Optional with `centers`.
        centers: (count, D), or (count,) for all inputs alike. `None` spaces them evenly over each.
        width: a scalar or (D,), in the units of x. `None` takes half the spacing of the centres.

    >>> print(np.round(jp.bases.Sigmoid(centers=[0, 1, 2], width=0.5)([1.0]), 3))
    [[0.881 0.5   0.119]]
    """

    def features(self, x: Float[Array, "N D"]) -> Float[Array, "N M"]:
        require_placed(self)
        centers, width = fields.points(self, "centers", x), fields.per_input(self, "width", x)
        values = jax.nn.sigmoid((x[..., None] - centers.T[None]) / width[..., None])
        return values.reshape(len(x), self.size(x.shape[1]))

    def place(self, x: Float[Array, "N D"], weights: Float[Array, " N"]) -> Self:
        return self._place_evenly(x, weights, gaps=0.5)

    def size(self, num_inputs: int) -> int:
        return num_inputs * self._count

    def names(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(f"sigmoid{j}({name})" for name in inputs for j in range(self._count))


@jax.jit
def _squared_distances(
    x: Float[Array, "N D"], centers: Float[Array, "M D"], width: Float[Array, "1 D"]
) -> Float[Array, "N M"]:
    def along(x: Float[Array, " N"], centers: Float[Array, " M"], width: Array) -> Array:
        # Subtract first: expanding the square would lose every digit to an offset in x.
        return ((x[:, None] - centers[None]) / width) ** 2

    if x.shape[1] == 1:
        return along(x[:, 0], centers[:, 0], width[0, 0])
    # One input at a time, and recomputed for derivatives, so that nothing has size N * M * D.
    total, _ = jax.lax.scan(
        lambda total, parts: (total + jax.checkpoint(along)(*parts), None),
        jnp.zeros((len(x), len(centers)), x.dtype),
        (x.T, centers.T, width[0]),
    )
    return total
