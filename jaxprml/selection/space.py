"""The hyperparameters that `jp.tune` moves, as one vector without constraints."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from jaxprml.inputs import Data
from jaxprml.models.base import Model
from jaxprml.pytree import REAL, Domain, Module, Record, is_traced, lookup, replace, static

type Values = dict[str, Any]

# Shifts to try along a whole path, in its free coordinate, with and without the model's advice.
_NEAR, _FAR = (-3.0, -1.0, 1.0, 3.0), (-6.0, -3.0, -1.5, -0.7, 0.7, 1.5, 3.0, 6.0)


def read_paths(model: Model, over: Any, bounds: Any) -> Values:
    """The (lower, upper) bounds of each path, all checked."""
    if isinstance(over, Mapping) or not isinstance(over, Sequence) or not over:
        raise TypeError(
            "over must list paths, as in ['penalty.lam']. To try given values, use jp.sweep."
        )
    paths = (over,) if isinstance(over, str) else tuple(dict.fromkeys(over))
    for path in paths:
        value, metadata = lookup(model, path)
        parts = jax.tree.leaves(value, is_leaf=lambda part: isinstance(part, Module))
        if metadata.get("static"):
            raise ValueError(f"{path} has no gradient, as it shapes the program. Use jp.sweep.")
        if any(isinstance(p, Module) for p in parts) or not (parts or "domain" in metadata):
            raise ValueError(f"{path} is a part of the model. Name a number, as in penalty.lam.")
    if not isinstance(bounds or {}, Mapping) or set(bounds or ()) - set(paths):
        raise ValueError(f"bounds must map paths of over to (lower, upper), but it is {bounds!r}.")
    return {path: _read_bounds(model, path, (bounds or {}).get(path)) for path in paths}


def _read_bounds(model: Model, path: str, pair: Any) -> tuple[Any, Any]:
    domain, pair = _domain(model, path), (None, None) if pair is None else pair
    if is_traced(pair) or not isinstance(pair, Sequence) or len(pair) != 2:
        raise TypeError(f"bounds[{path!r}] must be a concrete pair (lower, upper), not {pair!r}.")
    low = np.maximum(domain.lower, -np.inf if pair[0] is None else pair[0])
    high = np.minimum(domain.upper, np.inf if pair[1] is None else pair[1])
    if not np.all((low <= high) & (low < domain.upper) & (high > domain.lower)):
        raise ValueError(
            f"bounds[{path!r}] is {pair}, which leaves no value between {domain.lower} and "
            f"{domain.upper}, where {path} is searched."
        )
    return low, high


def _domain(model: Model, path: str) -> Domain:
    return lookup(model, path)[1].get("domain", REAL)  # type: ignore[no-any-return]


class Space(Record):
    """x (lanes, size) stands for the values at some paths. Each target may have its own lane."""

    #: The model, with a value at each path.
    model: Model
    #: For one lane: the size of a unit step, where the domain does not set it.
    units: Values
    low: Float[Array, " size"]
    high: Float[Array, " size"]
    #: The number of targets if each has its own lane, else 0.
    targets: int = static()

    @classmethod
    def of(cls, model: Model, data: Data, bounds: Values, targets: int) -> "Space":
        """The space of the paths in `bounds`. A path left `None` is placed once, on all rows."""
        unset = [path for path in bounds if lookup(model, path)[0] is None]
        placed = model.placed(data) if unset else model
        found = {path: lookup(placed, path)[0] for path in unset}
        one = jnp.ones((), data.x.dtype)
        model = replace(model, {p: one if value is None else value for p, value in found.items()})
        values = {path: lookup(model, path)[0] for path in bounds}
        if targets:
            values = {p: _spread(model, p, value, targets)[..., 0] for p, value in values.items()}
        space = cls(model, jax.tree.map(_typical_size, values), one, one, targets)
        low = space._flatten({path: _like(bounds[path][0], values[path]) for path in bounds})
        high = space._flatten({path: _like(bounds[path][1], values[path]) for path in bounds})
        # A logarithm must stay where its exponential does not overflow.
        logarithms = space._indicator(space._bounded) > 0
        limit = jnp.where(logarithms, 0.8 * jnp.log(jnp.finfo(one.dtype).max), jnp.inf)
        return space.updated(low=jnp.maximum(low, -limit), high=jnp.minimum(high, limit))

    @property
    def _bounded(self) -> list[str]:
        return [path for path in self.units if _domain(self.model, path).lower > -np.inf]

    def _indicator(self, paths: Collection[str]) -> Float[Array, " size"]:
        """1 at the coordinates of `paths`, and 0 elsewhere."""
        return ravel_pytree({p: _like(p in paths, part) for p, part in self.units.items()})[0]

    def _convert(
        self, transform: Callable[[Domain, Array, Array], Array], values: Values
    ) -> Values:
        return {
            path: jax.tree.map(partial(transform, _domain(self.model, path)), values[path], units)
            for path, units in self.units.items()
        }

    def _flatten(self, values: Values) -> Float[Array, " size"]:
        return ravel_pytree(self._convert(_to_free, values))[0]

    def _unflatten(self, x: Float[Array, " size"]) -> Values:
        return self._convert(_from_free, ravel_pytree(self.units)[1](x))

    def encode(self, model: Model) -> Float[Array, "lanes size"]:
        """The point for a model's values. One on the edge of its domain moves inside."""
        values = {
            path: jax.tree.map(_domain(model, path).interior, lookup(model, path)[0])
            for path in self.units
        }
        if not self.targets:
            return self._flatten(values)[None]
        lanes = {p: _spread(model, p, value, self.targets) for p, value in values.items()}
        return jax.vmap(self._flatten, -1)(lanes)

    def decode(self, x: Float[Array, "lanes size"]) -> Values:
        """The value at each path."""
        if not self.targets:
            return self._unflatten(x[0])
        values = jax.vmap(self._unflatten, out_axes=-1)(x)
        return {path: self.model.per_target(path, value) for path, value in values.items()}

    def at(self, x: Float[Array, "lanes size"]) -> Model:
        """The model at x."""
        return replace(self.model, self.decode(x))

    def defaults(self, data: Data) -> Model:
        """The model with each positive path that can be placed, such as a width, placed afresh."""
        fields = {path: lookup(self.model, path) for path in self.units}
        paths = [
            p
            for p, (_, about) in fields.items()
            if about.get("placed") and about["domain"].lower == 0
        ]
        placed = replace(self.model, dict.fromkeys(paths)).placed(data) if paths else self.model
        changes = {}
        for path in paths:
            own, value = fields[path][0], lookup(placed, path)[0]
            if value is not None:
                changes[path] = _like(
                    value if jnp.ndim(own) else jnp.exp(jnp.mean(jnp.log(value))), own
                )
        return replace(self.model, changes)

    def shifts(self, advised: Any) -> list[Float[Array, "count size"]]:
        """Stages of moves along one bounded path at a time. The `advised` paths come last."""
        others = [path for path in self._bounded if path not in advised]
        stages: list[tuple[str, Any]] = [(path, _FAR) for path in others]
        stages += [(path, _NEAR) for path in self._bounded if others and path in advised]
        dtype = self.low.dtype
        return [jnp.outer(jnp.asarray(s, dtype), self._indicator([path])) for path, s in stages]


def _like(number: Any, tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.full_like(leaf, number), tree)


def _spread(model: Model, path: str, value: Array, targets: int) -> Float[Array, "... K"]:
    """A value with a last axis for the targets, whether or not it had one."""
    has_axis = jnp.ndim(value) >= jnp.ndim(model.per_target(path, jnp.zeros(targets)))
    value = value if has_axis else value[..., None]
    return model.per_target(path, jnp.broadcast_to(value, (*value.shape[:-1], targets)))


def _typical_size(value: Array) -> Array:
    spread = jnp.std(value, axis=0, keepdims=True) if jnp.ndim(value) else jnp.zeros_like(value)
    size = jnp.where(spread > 0, spread, jnp.abs(value))
    return jnp.where(size > 0, size, 1)


def _to_free(domain: Domain, value: Array, unit: Array) -> Array:
    """Identity, log or logit, as the domain is bounded on no side, below or on both."""
    if domain.lower == -np.inf:
        return value / unit
    above = jnp.log(value - domain.lower)
    return above if domain.upper == np.inf else above - jnp.log(domain.upper - value)


def _from_free(domain: Domain, x: Array, unit: Array) -> Array:
    if domain.lower == -np.inf:
        return x * unit
    if domain.upper == np.inf:
        return domain.lower + jnp.exp(x)
    return domain.lower + (domain.upper - domain.lower) * jax.nn.sigmoid(x)
