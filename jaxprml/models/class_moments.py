"""The weighted mean and covariance of each class, at the cost of one Gram product for them all."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxprml.arrays import dot, ratio, take

_BLOCK_ENTRIES = 2**16
_LEAST_GRAM_ROWS = 512
# Each class pads its last block, so this many blocks to a class waste at most a quarter.
_BLOCKS_PER_CLASS = 4


class ClassMoments(NamedTuple):
    """Maximum-likelihood estimates, PRML 4.75 to 4.80. A class without weight has zeros."""

    counts: Float[Array, " K"]
    means: Float[Array, "K M"]
    #: (K, M, M) if "full", (K, M) if "diagonal", and their weighted mean (1, M, M) if "shared".
    spread: Float[Array, "G M *M"]

    @classmethod
    def of(
        cls, features: Array, index: Int[Array, " N"], weights: Array, classes: int, covariance: str
    ) -> "ClassMoments":
        """The moments of (N, M) features, whose rows belong to the classes `index`."""
        columns = features.shape[1]
        owner, rows, inside = _blocks(index, classes, columns)
        blocks, weights = take(features, rows), jnp.where(inside, take(weights, rows), 0)
        counts = jax.ops.segment_sum(weights.sum(axis=1), owner, classes)
        within = ratio(weights, counts[owner, None])

        def average(
            term: Callable[[Array, Array], Array], origins: Array, pooled: bool = False
        ) -> Array:
            """The sum of `term(shares, rows - origin)` over each class's blocks, or over all."""

            def add(sums: Array, block: tuple[Array, Array, Array]) -> tuple[Array, None]:
                k, shares, values = block
                part = term(shares, values - origins[k][None])
                return sums.at[0 if pooled else k].add(part), None

            shares = ratio(weights, counts.sum()) if pooled else within
            shape = jax.eval_shape(term, shares[0], blocks[0]).shape
            zeros = jnp.zeros((1 if pooled else classes, *shape), features.dtype)
            return lax.scan(jax.checkpoint(add), zeros, (owner, shares, blocks))[0]

        # The second pass mends the rounding of the first, so a constant deviates by exactly 0.
        rough = lax.stop_gradient(average(dot, jnp.zeros((classes, columns), features.dtype)))
        means = rough + average(dot, rough)
        term = _squares if covariance == "diagonal" else _products
        return cls(counts, means, average(term, means, pooled=covariance == "shared"))


def _squares(shares: Float[Array, " n"], deviations: Float[Array, "n M"]) -> Array:
    return jnp.sum((shares[:, None] * deviations) * deviations, axis=0)


def _products(shares: Float[Array, " n"], deviations: Float[Array, "n M"]) -> Array:
    return (shares[None] * deviations.T) @ deviations


def _blocks(index: Int[Array, " N"], classes: int, columns: int) -> tuple[Array, Array, Array]:
    """Equal blocks of rows of one class each: their class, their rows, and which rows count."""
    count = len(index)
    size = min(
        -(-count // (_BLOCKS_PER_CLASS * classes)),
        max(_LEAST_GRAM_ROWS, _BLOCK_ENTRIES // columns),
    )
    members = jnp.bincount(index, length=classes)
    needed = -(-members // size)
    numbers = jnp.arange(count // size + classes)
    owner = jnp.searchsorted(jnp.cumsum(needed)[:-1], numbers, side="right")
    place = (numbers - (jnp.cumsum(needed) - needed)[owner])[:, None] * size
    place += jnp.arange(size)[None]
    position = jnp.minimum((jnp.cumsum(members) - members)[owner, None] + place, count - 1)
    return owner, take(jnp.argsort(index), position), place < members[owner, None]
