"""The expected loss E|y - t|**q = ∫ |y - quantile(p)|**q dp, and the y that minimises it."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln, ndtr, ndtri
from jaxtyping import Array, Float

from jaxprml.arrays import compiled, epsilon, map_in_chunks, ratio
from jaxprml.probabilities import first_place
from jaxprml.pytree import Record, is_traced
from jaxprml.status import ENABLE_X64, nan_unless

# A skewed distribution is cut into cells, and a coarse search tries every `_STRIDE`th of them.
_CELLS, _STRIDE = 512, 16
# The share of the risk that may lie beyond the outermost quantiles.
_UNSEEN_SHARE = 1e-3

# A double-exponential rule for ∫ f(s) ds over s > 0. It copes with any power of s at 0.
_STEP = 1 / 8
_GRID = np.arange(-3, 13, _STEP)
_DEPTHS = np.exp(_GRID - np.exp(-_GRID))
_LOG_WEIGHTS = np.log(_STEP * _DEPTHS * (1 + np.exp(-_GRID)))


def symmetric_risk(predictive: Any, mean: Array, q: Any) -> Array:
    """E|mean - t|**q: a closed form for a Gaussian or Student's t, and otherwise a quadrature.

    That takes the lower tail alone, where small probabilities keep their digits. With
    p = exp(-s) / 2 it is ∫ (mean - quantile(p))**q exp(-s) ds.
    """
    if isinstance(predictive, Record) and {"mean", "scale"} <= vars(predictive).keys():
        if hasattr(predictive, "dof"):
            return _absolute_moment(mean, predictive.scale, predictive.dof, q)  # type: ignore[attr-defined]
        # Moved to 0, a location-scale family loses no digits to a large mean.
        mean = 0 * mean
        predictive = predictive.updated(mean=mean)
    depths = _DEPTHS[-2 * np.log(epsilon(mean)) > _DEPTHS]
    levels = jnp.asarray(np.exp(-depths) / 2, mean.dtype)
    risk, resolved = _tail_integral(jax.vmap(lambda p: mean - predictive.quantile(p))(levels), q)
    _require_within_reach(resolved, q, mean.dtype)
    return risk


@compiled
def _absolute_moment(mean: Array, scale: Array, dof: Array, q: Array) -> Array:
    """scale**q dof**(q/2) Γ((q + 1) / 2) Γ((dof - q) / 2) / (√π Γ(dof / 2)), for q < dof."""
    parts = jnp.broadcast_arrays(mean, scale, dof, q)
    _, scale, dof, q = (part.astype(mean.dtype) for part in parts)
    diverges = q >= dof
    gaussian = jnp.isinf(dof) | diverges
    dof = jnp.where(gaussian, q + 1, dof)
    # What the heavy tails add, with the terms that cancel as dof grows taken out.
    heavy = (dof - q - 1) / 2 * jnp.log1p(-q / dof) + q / 2
    heavy += _beyond_stirling((dof - q) / 2) - _beyond_stirling(dof / 2)
    log = q * jnp.log(2**0.5 * jnp.where(scale == 0, 1, scale)) + gammaln((q + 1) / 2)
    moment = jnp.exp(log + jnp.where(gaussian, 0, heavy) - math.log(math.pi) / 2)
    moment = jnp.where(diverges, jnp.inf + scale, moment)
    return jnp.where(scale == 0, jnp.where(q == 2, scale**2, 0), moment)


def _beyond_stirling(z: Array) -> Array:
    """ln Γ(z) - (z - 1/2) ln z + z - ln √2π."""
    small, y = jnp.minimum(z, 11), 1 / jnp.maximum(z, 9)
    exact = gammaln(small) - (small - 0.5) * jnp.log(small) + small - math.log(2 * math.pi) / 2
    return jnp.where(
        z < 10, exact, y * (1 / 12 - y**2 * (1 / 360 - y**2 * (1 / 1260 - y**2 / 1680)))
    )


@compiled
def _tail_integral(distances: Float[Array, "S *N"], q: Array) -> tuple[Array, Array]:
    def column(values: Any) -> Array:
        return jnp.asarray(values, distances.dtype).reshape(-1, *(1,) * (distances.ndim - 1))

    seen, q = len(distances), q.astype(distances.dtype)
    none = distances <= 0
    log = jnp.log(jnp.where(none, 1, distances))
    # Past the last quantile the tail goes on as a power law. If it is none, little may lie there.
    before, slope = jnp.diff(log[-3:], axis=0) / column(np.diff(_DEPTHS[seen - 3 : seen]))
    bends = jnp.abs(slope - before) > _UNSEEN_SHARE * slope
    diverges = (q * slope > 1 - 1e-4) | jnp.isinf(distances[-1])
    beyond = column(_DEPTHS[seen:] - _DEPTHS[seen - 1]) * jnp.where(diverges, 0, slope)[None]
    log = jnp.concatenate([log, log[-1:] + beyond])
    none = jnp.concatenate([none, jnp.broadcast_to(none[-1:], beyond.shape)])
    terms = jnp.where(none, 0, jnp.exp(q * log + column(_LOG_WEIGHTS - _DEPTHS)))
    risk = jnp.sum(terms, axis=0)
    resolved = ~(bends & (diverges | (jnp.sum(terms[seen:], axis=0) > _UNSEEN_SHARE * risk)))
    return nan_unless(resolved, jnp.where(diverges, jnp.inf, risk)), resolved


def skewed_optimum(predictive: Any, mean: Array, q: Any) -> tuple[Array, Array]:
    """The best prediction and its risk, for a distribution of any shape."""
    likelihood = getattr(predictive, "likelihood", None)
    if getattr(predictive, "discrete", getattr(likelihood, "discrete", False)):
        tail = 16 * epsilon(mean)  # A computed CDF may never come nearer to 1.
        levels = jnp.asarray([tail, 0.5, 1 - tail], mean.dtype)
        marks = lax.stop_gradient(jax.vmap(predictive.quantile)(levels)).astype(mean.dtype)
        centers, counts = _whole_numbers(marks)
        log_masses = jax.vmap(predictive.log_prob)(jnp.maximum(centers, marks[:1]))
        reach = jnp.where(counts > 1, counts / 2, 0)
        return _optimum(centers - reach, centers + reach, counts * jnp.exp(log_masses), q)

    levels = _levels(dtype=mean.dtype)
    edges = jax.vmap(predictive.quantile)(levels).astype(mean.dtype)
    choice, risk, resolved = _optimum_between(edges, levels, q)
    _require_within_reach(resolved, q, mean.dtype)
    return choice, risk


def _require_within_reach(resolved: Array, q: Any, dtype: Any) -> None:
    if not is_traced(resolved) and first_place(~np.asarray(resolved)) is not None:
        remedy = f", or float64 data after {ENABLE_X64}" * (dtype == np.float32)
        raise ValueError(
            f"The tail of predictive is too heavy for q={q}: the expected loss is infinite, or "
            f"lies beyond the quantiles that {dtype} can reach. Use a smaller q{remedy}."
        )


@compiled
def _whole_numbers(marks: Float[Array, "3 *N"]) -> tuple[Array, Array]:
    """The middle of each cell and how many numbers it holds, from the least, median and greatest.

    Cells hold one number each. If that cannot span the support, they widen away from the median.
    """
    half = _CELLS // 2
    least, median, greatest = marks[:, None]
    pivot = jnp.maximum(median, least + half)
    outwards = jnp.indices((half, *marks.shape[1:]), marks.dtype, sparse=True)[0] / (half - 1)

    def side(span: Array) -> tuple[Array, Array]:
        growth = jnp.where(span > half, 2 * span / half - 1, 0)
        counts = 1 + 2 * jnp.round(growth * outwards**3)  # Odd, so that the middle is whole.
        return jnp.cumsum(counts, axis=0) - (counts + 1) / 2, counts

    (down, below), (up, above) = side(pivot - least), side(greatest + 1 - pivot)
    centers = jnp.concatenate([pivot - 1 - down[::-1], pivot + up])
    return centers, jnp.where(centers < least, 0, jnp.concatenate([below[::-1], above]))


@compiled
def _levels(*, dtype: Any) -> Array:
    """Probabilities that would cut a Gaussian into cells of equal width."""
    reach = -ndtri(jnp.finfo(dtype).eps)
    return ndtr(jnp.linspace(-reach, reach, _CELLS + 1, dtype=dtype))


@compiled
def _optimum_between(edges: Array, levels: Array, q: Array) -> tuple[Array, Array, Array]:
    masses = jnp.diff(levels).reshape(-1, *(1,) * (edges.ndim - 1))
    # A computed CDF may stop a few eps short of 1, which leaves the last quantiles infinite.
    lost = jnp.isposinf(edges)
    edges = jnp.where(lost, jnp.max(jnp.where(lost, edges[:1], edges), 0, keepdims=True), edges)
    unseen = levels[0] + jnp.sum(jnp.where(lost[1:], masses, 0), axis=0)
    choice, risk = _optimum(edges[:-1], edges[1:], jnp.broadcast_to(masses, edges[1:].shape), q)
    farthest = jnp.maximum(choice - edges[0], edges[-1] - choice)
    resolved = ~(unseen * farthest ** q.astype(risk.dtype) > _UNSEEN_SHARE * risk)
    return *nan_unless(resolved, (choice, risk)), resolved


@compiled
def _optimum(lower: Array, upper: Array, masses: Array, q: Array) -> tuple[Array, Array]:
    rows = [part.reshape(_CELLS, -1).T for part in (lower, upper, masses)]
    row_bytes = 8 * _CELLS * _CELLS // _STRIDE * lower.dtype.itemsize
    q = q.astype(lower.dtype)
    choice, risk = map_in_chunks(lambda row: _row_optimum(*row, q=q), rows, row_bytes)
    return choice.reshape(lower.shape[1:]), risk.reshape(lower.shape[1:])


def _row_optimum(lower: Array, upper: Array, masses: Array, *, q: Array) -> tuple[Array, Array]:
    """For one distribution, whose mass is even within each cell. A cell may be a single point."""
    masses /= jnp.sum(masses)
    # Work in units of the spread, so that no power overflows.
    origin = lax.stop_gradient(lower[jnp.argmax(masses)])
    spread = lax.stop_gradient(jnp.sum(masses * jnp.abs(upper - origin)))
    unit = jnp.where(spread > 0, spread, 1)
    low, high = (lower - origin) / unit, (upper - origin) / unit

    def risk(y: Array) -> Array:
        return jnp.sum(masses * _mean_power(low - y, high - y, q))

    def risks(candidates: Array) -> Array:
        return lax.stop_gradient(jax.vmap(risk)(candidates))

    # For q < 1 there may be many local minima, so a search comes before the bisection.
    coarse = lax.stop_gradient(jnp.append(low[::_STRIDE], high[-1]))
    best = jnp.argmin(risks(coarse))
    left = jnp.max(coarse, where=coarse < coarse[best], initial=coarse[0])
    right = jnp.min(coarse, where=coarse > coarse[best], initial=coarse[-1])
    nearby = jnp.clip(best * _STRIDE + jnp.arange(-_STRIDE, _STRIDE + 1), 0, _CELLS - 1)
    fine = risks(low[nearby])
    cell = nearby[jnp.argmin(fine)]
    root = _bisect(jax.grad(risk), left, right)

    # Up to q = 1 the risk has a cusp at every point that holds mass, and the minimum may be one.
    no_worse = jnp.min(fine) <= risks(root[None])[0] * (1 + 64 * epsilon(root))
    at_point = (q <= 1) & (low[cell] == high[cell]) & no_worse
    # The curvature ripples from cell to cell. Averaging over one cell's width removes that.
    width = lax.stop_gradient(jnp.max(high - low, where=(low <= root) & (root <= high), initial=0))

    def slope(y: Array) -> Array:
        average = ratio(risk(y + width / 2) - risk(y - width / 2), width)
        return jnp.where(width > 0, average, jax.grad(risk)(y))

    root = lax.custom_root(
        slope,
        jnp.where(at_point, lax.stop_gradient(low[cell]), root),
        solve=lambda _, found: found,
        tangent_solve=lambda linear, value: ratio(value, linear(jnp.ones_like(value))),
    )
    least = risk(jnp.where(at_point, low[cell], root)) * unit**q
    choice = jnp.where(at_point, lower[cell], origin + unit * root)
    return nan_unless(~jnp.isnan(least), choice), least


def _bisect(slope: Callable[[Array], Array], left: Array, right: Array) -> Array:
    """Where `slope` turns from negative to positive. The result carries no derivative."""

    def halve(_: Any, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        falling = slope(middle) < 0
        return jnp.where(falling, middle, ends[0]), jnp.where(falling, ends[1], middle)

    ends = lax.fori_loop(0, jnp.finfo(left.dtype).nmant + 4, halve, (left, right))
    return lax.stop_gradient(ends[0] + ends[1]) / 2  # type: ignore[no-any-return]


def _mean_power(low: Array, high: Array, q: Array) -> Array:
    """The mean of |z|**q for z between `low` and `high`."""
    middle, width = (low + high) / 2, high - low
    # Over a narrow cell the integral would cancel, and the middle is as good.
    narrow = width <= epsilon(width) ** (1 / 3) * jnp.abs(middle)
    integral = (high * _power(high, q) - low * _power(low, q)) / (q + 1)
    return jnp.where(narrow, _power(middle, q), integral / jnp.where(narrow, 1, width))


def _power(z: Array, q: Array) -> Array:
    """|z|**q, with finite derivatives at 0. `**` keeps more digits, but is 4 times slower."""
    power = jnp.exp(q * jnp.log(jnp.abs(jnp.where(z == 0, 1, z))))
    return jnp.where(z == 0, jnp.where(q == 2, z * z, 0), power)
