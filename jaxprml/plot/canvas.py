"""What every picture shares: axes, text, the legend and the marks of what is left out."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:
    Axes = Any

INK, GREY, RED = "0.15", "0.7", "#c1272d"
#: More curves than this would repeat colours, and so get no legend.
MOST_NAMED = 10
BEST: dict[str, Any] = {"marker": "*", "ms": 13, "mfc": "gold", "mec": INK, "ls": "", "zorder": 4}
_LEGEND: dict[str, Any] = {
    "fontsize": "small",
    "handlelength": 1.4,
    "handletextpad": 0.5,
    "labelspacing": 0.25,
    "columnspacing": 0.8,
}


def axes(ax: Axes | None) -> Axes:
    """`ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ModuleNotFoundError as error:
        error.add_note("jp.plot needs matplotlib: pip install matplotlib")
        raise
    return plt.subplots(layout="constrained")[1]


def text(name: Any) -> str:
    """A user's name as it is: matplotlib reads $ as maths, and hides a label that starts with _."""
    plain = str(name).replace("$", r"\$")
    return f" {plain}" if plain.startswith("_") else plain


def finish(ax: Axes, xlabel: Any, ylabel: Any) -> Axes:
    """Label the axes, and list whatever has a label in the legend."""
    ax.set(xlabel=text(xlabel), ylabel=text(ylabel))
    if labels := ax.get_legend_handles_labels()[1]:
        ax.legend(loc="best", ncols=1 + (len(labels) - 1) // 7, **_LEGEND)
    return ax


def mark_left_out(ax: Axes, places: np.ndarray, why: str) -> None:
    """Crosses on the horizontal axis, at the points that have no value to draw."""
    if len(places):
        ax.plot(
            places,
            np.zeros(len(places)),
            "x",
            color=RED,
            transform=ax.get_xaxis_transform(),
            clip_on=False,
            zorder=4,
            label=f"{why} ({len(places)})",
        )


def require(value: Any, kind: Any, expected: str) -> None:
    """Refuse an argument of the wrong kind. `expected` is a clause, as "plot.x takes a y"."""
    if not isinstance(value, kind):
        raise TypeError(f"{expected}, not a {type(value).__name__}.")
