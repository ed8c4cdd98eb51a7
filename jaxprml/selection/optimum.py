"""The derivatives of `jp.tune`'s best point, which is where the score's gradient is zero."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import compiled, epsilon, shortcut
from jaxprml.pytree import replace
from jaxprml.selection.descend import Task
from jaxprml.selection.judges import plain_score
from jaxprml.selection.space import Space
from jaxprml.solvers.conjugate import conjugate_gradients
from jaxprml.solvers.implicit import Inverse, stationary
from jaxprml.status import nan_unless


@compiled
def differentiable(
    task: Task, space: Space, x: Float[Array, "lanes size"], score: Array
) -> tuple[Array, Array]:
    """x and its score, with derivatives in the task. They are NaN if x lies on a kink."""
    args = task, space, x, lax.stop_gradient(task.judge.unit(score))
    point = stationary(_relative_score, _invert, x.ravel(), args, args).reshape(x.shape)
    return point, shortcut(_score, score, task, space, point)


def _score(task: Task, space: Space, x: Array) -> Array:
    return plain_score(replace(task.model, space.decode(x)), task.data, task.judge)


def _relative_score(point: Array, args: Any) -> Array:
    task, space, x, unit = args
    held = (x <= space.low[None]) | (x >= space.high[None])
    return jnp.sum(_score(task, space, jnp.where(held, x, point.reshape(x.shape))) / unit)


def _invert(args: Any) -> Inverse:
    point = args[2].ravel()
    gradient, bend = jax.linearize(lambda point: jax.grad(_relative_score)(point, args), point)

    def solve(r: Array) -> Array:
        return conjugate_gradients(bend, lambda r: r, r, epsilon(r) ** 0.5)

    # Newton's step would gain next to nothing, unless the search ended early or on a kink.
    settled = jnp.abs(gradient @ solve(gradient)) <= len(args[2]) * epsilon(point) ** 0.4

    def inverse(r: Array) -> tuple[Array, Array]:
        step = nan_unless(settled, solve(r))
        return step, jnp.abs(r @ step)

    return inverse
