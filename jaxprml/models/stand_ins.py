"""Made-up rows with the weight, the means and the sums of products of each part of the real ones.

To a Gaussian likelihood on x itself they are the same data, whichever parts it trains or tests on.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxprml.arrays import compiled, dot, epsilon, map_in_turn, take
from jaxprml.inputs import Data
from jaxprml.solvers.design import Design
from jaxprml.solvers.moments import Parts
from jaxprml.solvers.reduced import by_cholesky

# They cost a program of their own, and so must save this many entries, and this factor of the rows.
_LEAST_ENTRIES, _LEAST_FACTOR = 2**18, 8


def stand_ins(data: Data, parts: Parts) -> Data | None:
    """2 (D + 1) rows for each part in turn, unless they would gain little or lose digits."""
    count = 2 * (data.x.shape[1] + 1) * len(parts[0])
    if data.x.size < _LEAST_ENTRIES or len(data.x) < _LEAST_FACTOR * count:
        return None
    if data.x.itemsize <= 4:  # Sums in float32 keep fewer digits than a fit on the rows does.
        return None
    rows, faithful = _stand_ins(data, parts)
    return rows if faithful else None


@compiled
def _stand_ins(data: Data, parts: Parts) -> tuple[Data, Bool[Array, ""]]:
    data = data.without_wild_rows()

    def of_part(part: Parts) -> tuple[Array, Array, Array]:
        index, weights = part[0], part[1] * take(data.frequencies, part[0])
        x, t = take(data.x, index), take(data.t, index).reshape(len(index), -1)
        total = jnp.sum(weights)
        x_mean, t_mean = dot(weights / total, x), dot(weights / total, t)
        (r, inside), accurate = by_cholesky(Design(x, x_mean, True), t - t_mean[None], weights)
        # The first row holds what rounding left of the means, and the others the spread about them.
        means, rows = jnp.append(x_mean, t_mean), jnp.hstack([r[:, 1:], inside])
        spread = rows[1:] / jnp.sqrt(total)
        steps = jnp.vstack([spread, -spread]) * len(spread) ** 0.5
        # These rows are rounded relative to their mean, and their residuals relative to their t.
        sizes, least = jnp.linalg.norm(spread, axis=0), epsilon(x) ** 0.25
        accurate &= jnp.all(sizes >= least * jnp.abs(means))
        accurate &= jnp.all(inside[-1] >= least * jnp.linalg.norm(inside, axis=0))
        shares = jnp.full(len(steps), total / len(steps))
        return means[None] + (rows[:1] / r[0, 0] + steps), shares, accurate

    rows, weights, accurate = map_in_turn(of_part, parts)
    x, t = jnp.split(rows.reshape(weights.size, -1), [data.x.shape[1]], axis=1)
    faithful = accurate.all() & data.is_valid()
    return Data(x, t.reshape(-1, *data.t.shape[1:]), weights.ravel()), faithful
