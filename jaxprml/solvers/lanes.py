"""How a solver runs under `vmap`."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import custom_vmap

from jaxprml.arrays import compiled, fill_holes, map_in_chunks, unshared
from jaxprml.solvers.problem import Problem


def in_chunks[T](solver: Callable[..., T], problem: Problem, *args: Any) -> T:
    """`solver(problem, *args)`, which under `vmap` takes its lanes a chunk at a time.

    That bounds the memory, and a slow lane holds up only its own chunk. Quadratic problems on
    the same rows stay together, so that they share a Gram matrix too. There is no derivative.
    """
    solver = compiled(solver)
    call: Any = custom_vmap(solver)

    def batched_call(_: int, batched: Any, *args: Any) -> Any:
        lanes = jax.tree.map(lambda leaf, flag: leaf if flag else None, args, tuple(batched))
        cost = _lane_bytes(problem, batched[0])
        results = map_in_chunks(lambda lane: solver(*fill_holes(lane, args)), lanes, cost)
        return results, jax.tree.map(lambda _: True, results)

    call.def_vmap(batched_call)
    result: T = call(problem, *args)
    return result


def _lane_bytes(problem: Problem, batched: Problem) -> int:
    (rows, columns), itemsize = problem.design.shape, problem.t.dtype.itemsize
    factor = 8 * min(rows, columns) ** 2 * itemsize
    if problem.is_quadratic and not any(jax.tree.leaves((batched.design, batched.weights))):
        return factor * any(jax.tree.leaves((batched.penalty, batched.likelihood)))
    return unshared(2 * rows * columns * itemsize + factor)
