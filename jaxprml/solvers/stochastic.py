"""One step of any optax optimiser on a loss plus a share of a penalty, which may have a kink.

The optimiser is shown the loss's gradient plus a subgradient of the penalty. Its step is then
taken without the subgradient's part, and the penalty's `prox` follows. Under plain gradient
descent that is the proximal gradient method, and under any other the fixed point is the same.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.arrays import ratio
from jaxprml.penalties import Penalty

_MEMORY = 0.9


def require_optimizer(optimizer: Any) -> None:
    """Refuse what is not an optax optimiser."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be like optax.adam(0.1), not {optimizer!r}.")


class Kink(NamedTuple):
    """What the proximal step remembers of each coordinate."""

    subgradient: Float[Array, "P *K"]
    #: The recent sizes of the optimiser's steps, and of the gradients behind them.
    moves: Float[Array, "P *K"]
    pulls: Float[Array, "P *K"]


class Walk(NamedTuple):
    """The weights u, whose first `free` rows are unpenalised, and the optimiser's own state."""

    u: Float[Array, "P *K"]
    memory: Any
    steps: Array
    kink: Kink | None

    @classmethod
    def start(cls, u: Array, penalty: Penalty | None, optimizer: Any) -> "Walk":
        """A walk from u, which is 0."""
        kink = Kink(u, u, u) if penalty and penalty.has_kink else None
        return cls(u, optimizer.init(u), jnp.int32(0), kink)

    def step(
        self,
        loss: Callable[[Array], Array],
        penalty: Penalty | None,
        free: int,
        share: Array,
        optimizer: Any,
    ) -> "Walk":
        """A step on `loss(u) + share * penalty(u[free:])`."""
        import optax

        kink, penalty = self.kink, penalty if len(self.u) > free else None

        def objective(u: Array) -> Array:
            if kink is not None:
                return loss(u) + share * jnp.vdot(kink.subgradient, u)
            if penalty is None:
                return loss(u)
            return loss(u) + share * jnp.sum(_by_column(penalty, "value", u[free:]))

        value, gradient = jax.value_and_grad(objective)(self.u)
        move, memory = optax.with_extra_args_support(optimizer).update(
            gradient, self.memory, self.u, value=value, grad=gradient, value_fn=objective
        )
        u = self.u + move.astype(self.u.dtype)
        if kink is None or penalty is None:
            return Walk(u, memory, self.steps + 1, kink)

        # An optimiser does not say what its step size is, so that is read off its steps.
        moves = jnp.where(gradient == 0, kink.moves, _MEMORY * kink.moves + jnp.abs(move))
        pulls = jnp.where(gradient == 0, kink.pulls, _MEMORY * kink.pulls + jnp.abs(gradient))
        size = (share * ratio(moves, pulls)).astype(u.dtype)
        before = u + size * kink.subgradient
        shrunk = _by_column(penalty, "prox", before[free:], size[free:])
        u = before.at[free:].set(shrunk.reshape(u[free:].shape))
        subgradient = jnp.where(size > 0, ratio(before - u, size), kink.subgradient)
        return Walk(u, memory, self.steps + 1, Kink(subgradient, moves, pulls))


def _by_column(penalty: Penalty, method: str, *arrays: Float[Array, "M *K"]) -> Array:
    tables = [array.reshape(len(array), -1) for array in arrays]
    own, axes = penalty.by_target(tables[0].shape)
    return jax.vmap(getattr(type(own), method), (axes, *[1] * len(tables)), -1)(own, *tables)  # type: ignore[no-any-return]
