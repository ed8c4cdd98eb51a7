"""Estimates of the mutual information of two variables, for each pairing of their kinds."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.special import digamma
from jaxtyping import Array, Float, Int

from jaxprml.arrays import take
from jaxprml.information.neighbors import (
    Line,
    both_ways,
    keep_nearest,
    places_within,
    plane_radius,
    row_numbers,
)


class Groups(NamedTuple):
    """A discrete variable: each row's group, and the number of rows in that group."""

    ids: Int[Array, " N"]
    sizes: Int[Array, " N"]


def group(*columns: Array) -> Groups:
    """Group the rows that agree in every column."""
    *ordered, rows = lax.sort((*columns, row_numbers(len(columns[0]))), num_keys=len(columns))
    changes = jnp.any(jnp.stack([values[1:] != values[:-1] for values in ordered]), axis=0)
    ids = jnp.zeros_like(rows).at[rows[1:]].set(jnp.cumsum(changes, dtype=rows.dtype))
    return Groups(ids, take(jnp.zeros_like(ids).at[ids].add(1), ids))


def estimate(x: Line | Groups, y: Line | Groups, k: int, dtype: jnp.dtype) -> Float[Array, ""]:
    """The mutual information in nats. Sampling noise can make it negative."""
    if isinstance(x, Line):
        return _continuous(x, y, k) if isinstance(y, Line) else _mixed(x, y, k)
    return _mixed(y, x, k) if isinstance(y, Line) else _discrete(x, y, dtype)


def _discrete(x: Groups, y: Groups, dtype: jnp.dtype) -> Array:
    """That of the table of counts, as a mean over rows, so that no table is formed."""
    both, in_x, in_y = (groups.sizes.astype(dtype) for groups in (group(x.ids, y.ids), x, y))
    return jnp.mean(jnp.log(both * len(both) / (in_x * in_y)))


def _continuous(x: Line, y: Line, k: int) -> Array:
    """Kraskov, Stögbauer and Grassberger's first estimator: ψ(N) + ψ(k) - <ψ(nx) + ψ(ny)>.

    nx counts the rows, a row's own included, that are nearer to it in x than its kth neighbour
    is in the plane.
    """
    radius = plane_radius(x, y, k)
    nats = jnp.sum(digamma(jnp.asarray([len(radius), k], radius.dtype)))
    for line in (x, y):
        first, last = places_within(line.values, take(radius, line.rows))
        nats -= jnp.mean(digamma((last - first + 1).astype(radius.dtype)))
    return jnp.where(x.varies & y.varies, nats, 0)


def _mixed(x: Line, y: Groups, k: int) -> Array:
    """Ross's estimator: ψ(N) + <ψ(k) - ψ(size of the group) - ψ(m)>.

    m counts the rows, a row's own included, that are nearer to it than its kth neighbour in its
    own group. A small group lowers k, and a row that is alone in its group is left out.
    """
    count, dtype = len(x.values), x.values.dtype
    sizes = take(y.sizes, x.rows)
    ranks, kept = jnp.clip(sizes - 1, 1, k), sizes > 1

    ids, places = lax.sort((take(y.ids, x.rows), row_numbers(count)), num_keys=1)
    values, others = take(x.values, places), row_numbers(count)[None] + both_ways(k)
    inside = jnp.clip(others, 0, count - 1)
    fellows = (others == inside) & (take(ids, inside) == ids[None])
    distances = jnp.where(fellows, jnp.abs(take(values, inside) - values[None]), jnp.inf)
    nearest = keep_nearest(jnp.full((k, count), jnp.inf, dtype), distances)
    radius = (
        jnp.zeros_like(values).at[places].set(nearest[take(ranks, places) - 1, row_numbers(count)])
    )

    first, last = places_within(x.values, radius)
    before = jnp.cumulative_sum(kept, dtype=first.dtype, include_initial=True)
    nearer = take(before, last + 1) - take(before, first)
    psi = digamma(jnp.stack([ranks, sizes, nearer]).astype(dtype))
    nats = digamma(before[-1].astype(dtype)) + jnp.mean(psi[0] - psi[1] - psi[2], where=kept)
    return jnp.where(x.varies, nats, 0)
