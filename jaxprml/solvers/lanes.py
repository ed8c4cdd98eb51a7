"""How a solver runs under `vmap`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from jaxprml.arrays import map_in_chunks, precise
from jaxprml.solvers.problem import Problem

# A CPU is fastest when a chunk stays in cache, at this fraction of the memory budget.
_CACHE_FRACTION = 16


def in_chunks[T](solver: Callable[..., T], problem: Problem, *args: Any) -> T:
    """`solver(problem, *args)`, which under `vmap` takes its lanes a chunk at a time.

    That bounds the memory, and a slow lane holds up only its own chunk. Lanes that share their
    rows stay together, so that they share a Gram matrix too. There is no derivative.
    """
    solver = jax.jit(solver)
    call = custom_vmap(solver)

    @call.def_vmap
    @precise
    def _(_: int, batched: Any, *args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        flags = jax.tree.leaves(batched)
        lanes = [leaf if flag else None for leaf, flag in zip(leaves, flags, strict=True)]

        def solve(lane: list[Any]) -> Any:
            merged = [leaf if own is None else own for leaf, own in zip(leaves, lane, strict=True)]
            return solver(*structure.unflatten(merged))

        own_rows = any(jax.tree.leaves((batched[0].design, batched[0].weights)))
        results = map_in_chunks(solve, lanes, _lane_bytes(problem) if own_rows else 0)
        return results, jax.tree.map(lambda _: True, results)

    return call(problem, *args)  # type: ignore[no-any-return]


def _lane_bytes(problem: Problem) -> int:
    rows, columns = problem.design.shape
    size = (2 * rows * columns + 8 * min(rows, columns) ** 2) * jnp.dtype(problem.t.dtype).itemsize
    return size * (_CACHE_FRACTION if jax.default_backend() == "cpu" else 1)
