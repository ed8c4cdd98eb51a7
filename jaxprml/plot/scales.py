"""The values of a grid, laid along an axis of a picture."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxprml.plot.canvas import Axes, text


class Scale(NamedTuple):
    """One path of a grid. `places` rise, and `order` says which value sits at each."""

    name: str
    labels: list[str]
    order: np.ndarray
    places: np.ndarray
    #: "linear", "log", "symlog" for a 0 among values that rise by factors, or "names".
    kind: str

    def apply(self, ax: Axes, side: str) -> None:
        """Give the "x" or "y" axis this scale."""
        axis = getattr(ax, f"{side}axis")
        if self.kind == "names":
            axis.set_ticks(self.places, self.labels)
        elif self.kind == "linear":
            if not (self.places % 1).any():
                axis.get_major_locator().set_params(integer=True)
        else:
            options = {"linthresh": self.places[1]} if self.kind == "symlog" else {}
            getattr(ax, f"set_{side}scale")(self.kind, **options)

    def edges(self, ax: Axes, side: str) -> np.ndarray:
        """The ends of a cell round each place, half way to its neighbours on the applied scale."""
        transform = getattr(ax, f"{side}axis").get_transform()
        at = np.ravel(transform.transform(self.places))
        steps = np.diff(at) if len(at) > 1 else np.ones(1)
        ends = np.r_[at[0] - steps[0] / 2, (at[1:] + at[:-1]) / 2, at[-1] + steps[-1] / 2]
        return np.ravel(transform.inverted().transform(ends))


def read_scales(over: Any, shape: tuple[int, ...]) -> list[Scale]:
    """A scale for each path of `over`, which must describe a grid of `shape`."""
    if not isinstance(over, Mapping):
        raise TypeError(
            f"over must map names to values, as in {{'penalty.lam': lams}}, not be a "
            f"{type(over).__name__}."
        )
    values = {name: list(np.asarray(v) if hasattr(v, "dtype") else v) for name, v in over.items()}
    if (sizes := tuple(map(len, values.values()))) != shape:
        raise ValueError(
            f"over describes a grid of shape {sizes}, but the results have shape {shape}. Pass "
            "the same over that made them."
        )
    return [_scale(name, own) for name, own in values.items()]


def _scale(name: str, values: list[Any]) -> Scale:
    if len(values) > 1 and all(map(is_finite_number, values)):
        numbers = np.array(values, float)
        order = np.argsort(numbers, kind="stable")
        places = numbers[order]
        return Scale(name, [f"{place:.3g}" for place in places], order, places, _spacing(places))
    order = np.arange(len(values))
    return Scale(name, [_label(value) for value in values], order, 1.0 * order, "names")


def is_finite_number(value: Any) -> bool:
    """Whether a value of a grid has a place on a numeric axis."""
    array = np.asarray(value if np.isscalar(value) or hasattr(value, "dtype") else None)
    return not array.ndim and array.dtype.kind in "iuf" and bool(np.isfinite(array))


def _label(value: Any) -> str:
    with np.printoptions(precision=3, threshold=4, edgeitems=1):
        return f"{value:.3g}" if is_finite_number(value) else text(value)


def _spacing(places: np.ndarray) -> str:
    """The scale on which rising `places` are more evenly spread."""
    positive = np.unique(places[1:] if places[0] == 0 else places)
    if len(positive) < 3 or positive[0] <= 0:
        return "linear"
    widest = [np.diff(at).max() / np.ptp(at) for at in (np.log(positive), positive)]
    return "linear" if widest[0] >= widest[1] else "log" if places[0] else "symlog"


def value_scale(values: np.ndarray) -> str:
    """A logarithmic scale for positive values that differ by large factors."""
    finite = values[np.isfinite(values)]
    return "log" if finite.size and 0 < 30 * finite.min() < finite.max() else "linear"
