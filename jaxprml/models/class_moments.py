"""The weighted mean and covariance of each class, at the cost of one Gram product for them all."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxprml.arrays import dot, finite_where_absent, map_in_turn, ratio, take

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
        weights = jnp.where(inside, take(weights, rows), 0)
        counts = jax.ops.segment_sum(weights.sum(axis=1), owner, classes)
        origins = lax.stop_gradient(_origins(features, owner, rows, weights, classes))
        term, pooled = _squares if covariance == "diagonal" else _products, covariance == "shared"

        def add(sums: tuple[Array, Array], block: tuple[Array, Array, Array]) -> Any:
            (first, second), (k, rows, weights) = sums, block
            deviations, shares = take(features, rows) - origins[k][None], ratio(weights, counts[k])
            part = term(ratio(weights, counts.sum()) if pooled else shares, deviations)
            first = first.at[k].add(dot(shares, deviations))
            return (first, second.at[0 if pooled else k].add(part)), None

        shape = jax.eval_shape(term, counts, origins).shape
        zeros = jnp.zeros_like(origins), jnp.zeros((1 if pooled else classes, *shape), counts.dtype)
        shifts, second = lax.scan(jax.checkpoint(add), zeros, (owner, rows, weights))[0]
        if pooled:
            excess = term(ratio(counts, counts.sum()), shifts)[None]
        else:
            excess = jax.vmap(term)(jnp.ones_like(counts)[:, None], shifts[:, None])
        return cls(counts, origins + shifts, second - excess)


def _origins(features: Array, owner: Array, rows: Array, weights: Array, classes: int) -> Array:
    """The mean of each class's heaviest block: so near the class's own that little cancels.

    It is measured from the block's heaviest row, so that a constant deviates by exactly 0.
    """
    totals = weights.sum(axis=1)

    def mean(k: Array) -> Array:
        block = jnp.argmax(jnp.where(owner == k, totals, -1))
        values, shares = take(features, rows[block]), ratio(weights[block], totals[block])
        reference = values[jnp.argmax(shares)]
        present = (owner[block] == k) & (totals[block] > 0)
        return jnp.where(present, reference + dot(shares, values - reference[None]), 0)

    return map_in_turn(mean, jnp.arange(classes, dtype=owner.dtype))


def _squares(shares: Float[Array, " n"], deviations: Float[Array, "n M"]) -> Array:
    return dot(shares, finite_where_absent(deviations**2, shares))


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
