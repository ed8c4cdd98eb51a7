"""Indicators of categories."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprml.bases.base import Basis, Finder, require_placed
from jaxprml.inputs import Names
from jaxprml.labels import Classes
from jaxprml.levels import Source, Uses, as_levels, codes_of, present_in
from jaxprml.pytree import static


class OneHot(Basis):
    """For each level of each input, 1 where the input has that level and otherwise 0.

    An input may hold text, categories, booleans or numbers. A value that is missing, or is not
    among its levels, is refused. Where it is traced, its features are NaN.

    Args:
        levels: a list for all inputs alike, or a list of lists with one for each. `None` takes the
            values in the training rows that have weight: sorted, or in the order of the column's
            categories. Folds share them, since they set the number of features.
        drop_first: leave out the first level, which the intercept then stands for. Without a
            penalty, coefficients have standard errors only if it is left out.

    >>> fit = jp.fit(jp.Linear(jp.bases.OneHot(drop_first=True)), ["b", "a", "c"], [3, 1, 7])
    >>> print(fit.feature_names, np.round(fit.coef, 6))
    ('x0=b', 'x0=c') [2. 6.]
    """

    levels: Any = static(default=None)
    drop_first: bool = static(default=False)

    reads_columns: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.drop_first, bool | np.bool_):
            raise TypeError(f"OneHot.drop_first must be True or False, not {self.drop_first!r}.")
        object.__setattr__(self, "drop_first", bool(self.drop_first))
        if (given := self.levels) is None:
            return
        nested = isinstance(given, list | tuple) and given and all(map(np.ndim, given))
        levels = tuple(map(as_levels, given)) if nested else as_levels(given)
        object.__setattr__(self, "levels", levels)

    def features(self, x: Float[Array, "N D"]) -> Float[Array, "N M"]:
        blocks = []
        for d, levels in enumerate(self._by_input(x.shape[1])):
            match = x[:, d, None].astype(jnp.float32) == codes_of(levels).astype(np.float32)[None]
            known = match.any(axis=1, keepdims=True)
            blocks.append(jnp.where(known, match[:, self.drop_first :].astype(x.dtype), jnp.nan))
        return jnp.hstack([x[:, :0], *blocks])

    def place(self, x: Float[Array, "N D"], weights: Float[Array, " N"]) -> Self:
        source = Source.of("x", x, None, present_in(weights))
        return self.with_inputs(len(source.columns), None, source.levels)

    def size(self, num_inputs: int) -> int:
        return sum(len(levels) - self.drop_first for levels in self._by_input(num_inputs))

    def names(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        pairs = zip(inputs, self._by_input(len(inputs)), strict=True)
        return tuple(f"{name}={v}" for name, levels in pairs for v in levels[self.drop_first :])

    def unplaced(self) -> list[str]:
        return ["levels"] if self.levels is None else []

    def with_inputs(self, count: int, names: Names, find: Finder | None) -> Self:
        if self.levels is not None:
            return self
        if find is None:
            raise ValueError(
                "OneHot follows another basis, so its levels cannot be read from x. Make it the "
                "first stage that sees its columns, or list them in OneHot(levels=)."
            )
        return self.updated(levels=find(0) if count == 1 else tuple(map(find, range(count))))

    def uses(self, num_inputs: int) -> Uses:
        return list(enumerate(self._by_input(num_inputs)))

    def _by_input(self, num_inputs: int) -> tuple[Classes, ...]:
        require_placed(self)
        if isinstance(self.levels, Classes):
            return (self.levels,) * num_inputs
        if len(self.levels) != num_inputs:
            raise ValueError(
                f"OneHot has levels for {len(self.levels)} input(s), but x has {num_inputs}."
            )
        return self.levels  # type: ignore[no-any-return]
