"""A posterior as a table."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprml.distributions import Normal, StudentT
from jaxprml.printing import listed
from jaxprml.pytree import Record, is_traced, static

_COLUMNS = "estimate", "std_error", "statistic", "p_value", "lower", "upper"


class Summary(Record):
    """A row for each of `names`, and with several outputs a table for each on the last axis.

    `statistic` is estimate / std_error, and `p_value` its two-sided tail under Student's t, or
    under a Gaussian if the noise is known. `pandas.DataFrame(summary.columns)` makes a frame.
    """

    estimate: Float[Array, "P *K"]
    std_error: Float[Array, "P *K"]
    statistic: Float[Array, "P *K"]
    p_value: Float[Array, "P *K"]
    lower: Float[Array, "P *K"]
    upper: Float[Array, "P *K"]
    names: tuple[str, ...] = static()
    #: What each output is called. `None` if there is only one.
    outputs: tuple[Any, ...] | None = static()

    @classmethod
    def of(
        cls, names: tuple[str, ...], marginals: Normal | StudentT, level: Any, outputs: Any
    ) -> "Summary":
        """The table of the coefficients' marginal distributions."""
        mean, scale = marginals.mean, marginals.scale
        statistic = jnp.where(mean == 0, 0, mean / scale)
        if isinstance(marginals, StudentT):  # With no degrees of freedom, the scale is infinite.
            marginals = marginals.updated(dof=jnp.where(marginals.dof <= 0, 1, marginals.dof))
        outputs = (outputs or tuple(range(mean.shape[-1]))) if marginals.target_axes > 1 else None
        ends = marginals.interval(level)
        return cls(mean, scale, statistic, marginals.tail(statistic), *ends, names, outputs)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The table in long form, with a `name` column and, for several outputs, an `output`."""
        labels = {"name": np.repeat(self.names, len(self.outputs or [0]))}
        if self.outputs:
            labels["output"] = np.tile(self.outputs, len(self.names))
        return labels | {name: np.ravel(np.asarray(getattr(self, name))) for name in _COLUMNS}

    def __getitem__(self, name: str) -> dict[str, Array]:
        """The row of one coefficient."""
        if name not in self.names:
            raise KeyError(f"{name!r} is not among the names {listed(self.names)}.")
        axis, row = -2 if self.outputs else -1, self.names.index(name)
        return {column: jnp.take(getattr(self, column), row, axis) for column in _COLUMNS}

    def __repr__(self) -> str:
        if is_traced(self) or self.estimate.ndim > 1 + bool(self.outputs):
            return f"Summary(shape={self.estimate.shape})"
        cells = [
            [heading, *(f"{v:.4g}" if heading in _COLUMNS else str(v) for v in values)]
            for heading, values in self.columns.items()
        ]
        cells[0][0] = ""
        widths = [max(map(len, column)) for column in cells]
        lines = (
            [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
            for row in zip(*cells, strict=True)
        )
        return "\n".join(map("  ".join, lines))
