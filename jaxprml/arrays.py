"""Small tools for writing numerical code that survives `jit`, `vmap` and `grad`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from jaxprml.devices import auto_sharded

# Bytes of temporaries that the lanes of one batch may hold together.
MEMORY_BUDGET = 256 * 2**20
# A CPU is fastest when a chunk stays in cache, at this fraction of the budget.
_CACHE_FRACTION = 16


def precise[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Trace `function` with full-precision matrix products, since GPUs default to TF32."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapper


def compiled[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """`jax.jit` of the `precise` function. Its keyword-only arguments are static."""
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    return jax.jit(auto_sharded(precise(function)), static_argnames=names)


@compiled
def dot(a: Array, b: Array) -> Array:
    """`a @ b` in full precision, for the products with a vector that solvers spend their time in.

    A CPU always has full precision, but asking for it there makes such a product 5 times slower.
    """

    def on_cpu(a: Array, b: Array) -> Any:
        product = jnp.matmul(a, b, precision="default")
        # Under `vmap` over b, XLA would transpose the matrix sooner than the few results.
        return lax.optimization_barrier(product) if a.ndim > b.ndim else product

    exact = functools.partial(jnp.matmul, precision="highest")
    return lax.platform_dependent(a, b, cpu=on_cpu, default=exact)  # type: ignore[no-any-return]


def under_jit() -> bool:
    """Whether even work on concrete arrays is being staged, so that no result can be read."""
    return isinstance(_touch(False), jax.core.Tracer)


_touch = jax.jit(lambda flag: ~flag)


def epsilon(array: Any) -> float:
    """The relative rounding error of `array`'s dtype."""
    return float(jnp.finfo(array.dtype).eps)


def ratio(numerator: Any, denominator: Array) -> Array:
    """A quotient that is 0, with finite derivatives, where the denominator is 0."""
    nonzero = denominator != 0
    return jnp.where(nonzero, numerator / jnp.where(nonzero, denominator, 1), 0)


def square_root(values: Array) -> Array:
    """A square root whose derivative at 0 is 0, not infinite."""
    return jnp.where(values == 0, 0, jnp.sqrt(jnp.where(values == 0, 1, values)))


def take(array: Array, index: Any) -> Array:
    """`array[index]` for an index known to be in bounds, which spares the code that checks it."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def map_leaves[T](function: Callable[..., Any], tree: T, *others: Any) -> T:
    """`jax.tree.map`, for a function that leaves the tree's type as it is."""
    mapped: T = jax.tree.map(function, tree, *others)
    return mapped


def fill_holes[T](tree: T, spare: T) -> T:
    """`tree`, with each `None` replaced by what `spare` holds in its place."""
    filled: T = jax.tree.map(
        lambda a, b: b if a is None else a, tree, spare, is_leaf=lambda a: a is None
    )
    return filled


def select[T](condition: Any, chosen: T, otherwise: T) -> T:
    """`jnp.where` over two pytrees."""
    return map_leaves(functools.partial(jnp.where, condition), chosen, otherwise)


def when[T, U](condition: Array, compute: Callable[[U], T], operand: U, otherwise: T) -> T:
    """`compute(operand)` if `condition`, else `otherwise`.

    A loop of zero or one turns: under `vmap` it runs only if some lane needs it, whereas
    `lax.cond` would always run both branches. XLA hoists whatever is constant out of a loop, so
    the costly part of `compute` must depend on `operand`, which is tied to the loop.
    """

    def turn(state: tuple[Any, T]) -> tuple[Any, T]:
        return False, compute(lax.optimization_barrier((state[0], operand))[1])

    return lax.while_loop(lambda state: state[0], turn, (condition, otherwise))[1]


# The largest of a whole number or a flag over the lanes of any `vmap`. A `lax.cond` on it runs one
# branch, and can be reversed inside a derivative rule, which one that differs by lane cannot.
most_of_any_lane: Any = custom_vmap(lambda value: value)
most_of_any_lane.def_vmap(lambda _, __, values: (most_of_any_lane(jnp.max(values)), False))


def moving_leaves(primals: Any, tangents: Any) -> tuple[Any, Any]:
    """Both, with `None` for each leaf whose tangent is a symbolic zero."""
    dots = jax.tree.map(lambda d: None if isinstance(d, SymbolicZero) else d, tuple(tangents))
    return jax.tree.map(lambda a, d: None if d is None else a, tuple(primals), dots), dots


def partial_jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp` in the `moving_leaves` alone."""
    moving, dots = moving_leaves(primals, tangents)
    return jax.jvp(lambda *moved: function(*fill_holes(moved, tuple(primals))), moving, dots)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def shortcut(formula: Callable[..., Any], value: Any, *args: Any) -> Any:
    """`formula(*args)`, given its `value` found in a faster way. Derivatives use the formula."""
    del formula, args
    return value


@precise
def _shortcut_jvp(formula: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    return shortcut(formula, *primals), partial_jvp(formula, primals[1:], tangents[1:])[1]


shortcut.defjvp(_shortcut_jvp, symbolic_zeros=True)


def with_fallback[T](
    quick: Callable[..., T],
    plain: Callable[..., T],
    failed: Callable[[T], Array] | None,
    *args: Any,
) -> T:
    """`quick(*args)`, or `plain(*args)` if that `failed`. Derivatives are those of `plain`."""
    fixed = lax.stop_gradient(args)
    result = quick(*fixed)
    if failed is not None:
        result = when(jnp.any(failed(result)), lambda args: plain(*args), fixed, result)
    return shortcut(plain, result, *args)  # type: ignore[no-any-return]


def unshared(lane_bytes: int) -> int:
    """What to charge for a lane that shares no work with the others, so that chunks stay small."""
    return lane_bytes * (_CACHE_FRACTION if jax.default_backend() == "cpu" else 1)


def lanes_per_chunk(count: int, lane_bytes: int) -> int:
    """The size of the fewest equal chunks of `count` lanes that each fit the memory budget."""
    chunks = -(-count // max(1, MEMORY_BUDGET // max(1, lane_bytes)))
    return -(-count // max(1, chunks))


def map_in_turn[T](function: Callable[[Any], T], lanes: Any) -> T:
    """`vmap(function)(lanes)`, one lane after another."""
    return lax.scan(lambda _, lane: (None, function(lane)), None, lanes)[1]


def map_in_chunks[T](function: Callable[[Any], T], lanes: Any, lane_bytes: int) -> T:
    """`vmap(function)(lanes)`, a chunk at a time, in the forward and the backward pass."""
    count = len(jax.tree.leaves(lanes)[0])
    size = lanes_per_chunk(count, lane_bytes)
    if count == 1 and size == 1:  # Without a batch axis, loops and branches keep their shortcuts.
        return map_leaves(lambda a: a[None], function(jax.tree.map(lambda a: a[0], lanes)))
    if size == count:
        return jax.vmap(function)(lanes)
    if size == 1:
        return map_in_turn(jax.checkpoint(function), lanes)  # type: ignore[no-any-return]
    if count % size:  # Repeating the last lane fills the last chunk, so one program serves all.
        index = jnp.minimum(jnp.arange(count + -count % size), count - 1)
        lanes = jax.tree.map(lambda a: a[index], lanes)
    chunks = -(-count // size)
    lanes = jax.tree.map(lambda a: a.reshape(chunks, size, *a.shape[1:]), lanes)
    results = map_in_turn(jax.checkpoint(jax.vmap(function)), lanes)
    return map_leaves(lambda a: a.reshape(chunks * size, *a.shape[2:])[:count], results)  # type: ignore[no-any-return]


def finite_where_absent(values: Array, weights: Array) -> Array:
    """`values` (N, M) with 0 for NaN and inf in rows of weight 0, since 0 * inf is NaN."""
    return jnp.where((weights == 0)[:, None] & ~jnp.isfinite(values), 0, values)
