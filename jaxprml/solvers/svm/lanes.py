"""How the solver runs under `vmap`."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import custom_vmap

from jaxprml.arrays import MEMORY_BUDGET, compiled, fill_holes, map_in_chunks

_LANES_AT_ONCE_OFF_CPU = 32


def lane_by_lane[T](solver: Callable[..., T], *args: Any) -> T:
    """`solver(*args)`, which under `vmap` on a CPU takes one lane after another.

    Lanes differ in their numbers of steps, tiles and support vectors. Together, each would pay
    for the most of all three, and every slice would become a gather. There is no derivative.
    """
    solver = compiled(solver)
    call: Any = custom_vmap(solver)

    def batched_call(_: int, batched: Any, *args: Any) -> Any:
        lanes = jax.tree.map(lambda leaf, flag: leaf if flag else None, args, tuple(batched))
        cost = MEMORY_BUDGET // (1 if jax.default_backend() == "cpu" else _LANES_AT_ONCE_OFF_CPU)
        results = map_in_chunks(lambda lane: call(*fill_holes(lane, args)), lanes, cost)
        return results, jax.tree.map(lambda _: True, results)

    call.def_vmap(batched_call)
    result: T = call(*args)
    return result
