"""A grid of fits that cannot be one batch, because they differ in shape or kind."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprml.models.fitted import Fit
from jaxprml.printing import statuses
from jaxprml.pytree import Record, is_traced, static


def merge_axes(parts: list[Any], shape: tuple[int, ...], looped: tuple[int, ...]) -> Any:
    """One array over the grid, from an array for each point of its `looped` axes."""
    if not looped:
        return parts[0]
    xp: Any = jnp if is_traced(parts) else np
    stacked = xp.stack(parts).reshape(tuple(shape[axis] for axis in looped) + parts[0].shape)
    return xp.moveaxis(stacked, tuple(range(len(looped))), looped)


class FitGrid(Record):
    """The `fits` of a sweep over a static field, such as `basis.degree`.

    Whole numbers and slices index it like a batch of fits. Methods and attributes map over the
    grid wherever their results agree in shape: `predict` does, and `coef` may not.
    """

    batches: tuple[Fit, ...]
    shape: tuple[int, ...] = static()
    looped: tuple[int, ...] = static()

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"FitGrid({statuses(self.status, 'shape')})"

    def __getitem__(self, index: Any) -> Any:
        index = index if isinstance(index, tuple) else (index,)
        index = tuple(i if isinstance(i, slice) else operator.index(i) for i in index)
        shape = np.broadcast_to(0, self.shape)[index].shape
        index += (slice(None),) * (len(self.shape) - len(index))
        numbers = np.arange(len(self.batches)).reshape([self.shape[axis] for axis in self.looped])
        chosen = np.ravel(numbers[tuple(index[axis] for axis in self.looped)])
        inner = tuple(i for axis, i in enumerate(index) if axis not in self.looped)
        batches = tuple(self.batches[number][inner] for number in chosen)
        kept = [axis for axis, i in enumerate(index) if isinstance(i, slice)]
        looped = tuple(new for new, old in enumerate(kept) if old in self.looped)
        return FitGrid(batches, shape, looped) if looped else batches[0]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        values = [getattr(batch, name) for batch in self.batches]
        if callable(values[0]):
            return lambda *args, **kwargs: self._merge(name, [f(*args, **kwargs) for f in values])
        return self._merge(name, values)

    def _merge(self, name: str, values: list[Any]) -> Any:
        try:
            return jax.tree.map(
                lambda *parts: merge_axes(list(parts), self.shape, self.looped), *values
            )
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"{name} differs in shape across this grid. Pick a fit first: fits[i].{name}."
            ) from error
