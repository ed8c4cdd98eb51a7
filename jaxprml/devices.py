"""Work on a mesh of devices: lanes spread over it, and rows sharded over it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec, auto_axes

_REPLICATED = PartitionSpec()


def require_mesh(mesh: Any) -> None:
    """Refuse what is neither a mesh nor `None`."""
    if not isinstance(mesh, Mesh | None):
        raise TypeError(f"mesh must be like jax.make_mesh((4,), ('devices',)), not {mesh!r}.")


def mesh_of(tree: Any) -> AbstractMesh | None:
    """The mesh that the arrays lie on, unless each device is already working on its own."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    meshes = (jax.typeof(array).sharding.mesh for array in arrays)
    return next((m for m in meshes if not (m.empty or m.manual_axes)), None)


def auto_sharded[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """`function`, with the compiler placing its work even on a mesh whose axes are explicit."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        if (mesh := mesh_of(args)) is None or not mesh.explicit_axes:
            return function(*args, **kwargs)
        with jax.sharding.use_abstract_mesh(mesh):
            bound = functools.partial(function, **kwargs)
            result = auto_axes(bound, out_sharding=_REPLICATED)(*args)
            # jit drops unused arguments, and learns the devices only from those that it keeps.
            anchor = lax.stop_gradient(next(filter(mesh_of, jax.tree.leaves(args))))
            return lax.optimization_barrier((result, anchor))[0]  # type: ignore[no-any-return]

    return wrapper


def row_of(values: jax.Array, index: Any) -> jax.Array:
    """`values[index]`. Of sharded rows, each device offers its own, so that none are gathered."""
    if mesh_of(values) is None:
        return values[index]
    chosen = jnp.arange(len(values)) == jnp.asarray(index)[..., None]
    chosen = chosen.reshape(chosen.shape + (1,) * (values.ndim - 1))
    return jnp.sum(jnp.where(chosen, values[(None,) * jnp.ndim(index)], 0), axis=jnp.ndim(index))


def on_host(values: Any) -> np.ndarray:
    """`np.asarray`, also of an array that other processes hold a part of."""
    if isinstance(values, jax.Array) and not values.is_fully_addressable:
        values = jax.device_put(values, NamedSharding(values.sharding.mesh, _REPLICATED))  # type: ignore[attr-defined]
    return np.asarray(values)


def padded[A: (np.ndarray, jax.Array)](values: A, multiple: int, mode: str) -> A:
    """`values`, with its first axis padded to a multiple."""
    xp: Any = jnp if isinstance(values, jax.Array) else np
    widths = [(0, -len(values) % multiple)] + [(0, 0)] * (values.ndim - 1)
    return xp.pad(values, widths, mode) if widths[0][1] else values


def shard_rows(values: Any, dtype: Any, mesh: Mesh, mode: str) -> jax.Array:
    """`values`, `padded`, with an equal part of its rows on each device."""
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    with np.errstate(over="ignore"):  # Rows of weight 0 may hold anything.
        values = values.astype(dtype, copy=False)
    if isinstance(values, jax.core.Tracer) and mesh.explicit_axes and len(values) % mesh.size:
        # A gradient must be whole again before its padding can be cut off.
        values = jax.device_put(values, NamedSharding(mesh, _REPLICATED))
    return jax.device_put(padded(values, mesh.size, mode), sharding)  # type: ignore[no-any-return]


def spread_lanes[T](function: Callable[[Any, Any], T], shared: Any, lanes: Any, mesh: Any) -> T:
    """`function(shared, lanes)`, with an equal run of the lanes on each device of `mesh`, if any.

    Each leaf of the result starts with the lanes. Every device ends with all of it.
    """
    if mesh is None or not jax.tree.leaves(lanes):
        return function(shared, lanes)
    count, axes = len(jax.tree.leaves(lanes)[0]), mesh.axis_names
    size = -(-count // mesh.size)

    def on_device(shared: Any, lanes: Any) -> Any:
        own = jnp.minimum(lax.axis_index(axes) * size + jnp.arange(size), count - 1)
        results = function(shared, jax.tree.map(lambda a: a[own], lanes))
        return jax.tree.map(lambda a: lax.all_gather(a, axes, tiled=True)[:count], results)

    return jax.shard_map(  # type: ignore[no-any-return]
        on_device,
        mesh=mesh.update(axis_types=(mesh_of((shared, lanes)) or mesh).axis_types),
        in_specs=_REPLICATED,
        out_specs=_REPLICATED,
        check_vma=False,
    )(shared, lanes)
