"""Many rows reduced to a few that give a Gaussian likelihood the same value everywhere."""

import jax.numpy as jnp

from jaxprml.models.setup import Condensed, Setup
from jaxprml.solvers.design import Design


def condense(setup: Setup) -> Condensed:
    """With design = Q R, |t - design @ u|² = |Qᵀt - R u|² + |t - Q Qᵀt|²: P rows, and one more."""
    data, size = setup.data, setup.design.shape[1] + 1
    root = jnp.sqrt(data.frequencies)[:, None]
    t = root * data.t.reshape(len(root), -1)
    q, r = jnp.linalg.qr(root * setup.design.matrix())
    inside = q.T @ t
    t = jnp.vstack([inside, jnp.linalg.norm(t - q @ inside, axis=0)])
    # The rows share the total weight, which the noise and the evidence depend on.
    weight = jnp.sum(data.frequencies) / size
    return Condensed(
        x=jnp.zeros_like(data.x[:size]),
        t=t.reshape(size, *data.t.shape[1:]) / jnp.sqrt(weight),
        weights=jnp.full(size, weight),
        frame=setup.frame,
        design=Design(jnp.pad(r, ((0, 1), (0, 0))) / jnp.sqrt(weight)),
    )
