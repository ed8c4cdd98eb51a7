"""Class labels of any type, and the indices that stand for them inside compiled code."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np

from jaxprml.devices import on_host
from jaxprml.pytree import is_traced

# More distinct fractional values than this are a regression target, passed by mistake.
_MOST_FRACTIONAL_CLASSES = 20
# The types that one NumPy dtype can hold together. Other labels stay objects.
_NATIVE = {bool}, {int, float}, {str}, {bytes}, {np.datetime64}, {np.timedelta64}


class Classes(tuple[Any, ...]):
    """Labels in the order of their indices. `column` says that they came as (N, 1).

    Types count in comparisons, or (0, 1) and (False, True) would share a compiled program.
    """

    column: bool = False

    @classmethod
    def of(cls, labels: Any, column: bool = False) -> Self:
        """The checked form of a `classes=` argument."""
        if is_traced(labels) or isinstance(labels, str) or np.ndim(labels) != 1:
            raise TypeError(f"classes must be a concrete sequence of labels, not {labels!r}.")
        classes = cls(map(plain, np.asarray(labels) if hasattr(labels, "dtype") else labels))
        if any(map(is_missing, classes)) or len(set(classes)) < max(2, len(classes)):
            raise ValueError(f"classes must hold two or more labels, each once, not {classes}.")
        classes.column = column
        return classes

    def _key(self) -> tuple[Any, ...]:
        return self.column, *((type(label), label) for label in self)

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, Classes) else tuple(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(tuple(self))

    @property
    def array(self) -> np.ndarray:
        """The labels as a (K,) array."""
        if any({type(label) for label in self} <= kinds for kinds in _NATIVE):
            array = np.array(self)
            if all(plain(held) == label for held, label in zip(array, self, strict=True)):
                return array
        return np.array(self, object)

    @property
    def are_numbers(self) -> bool:
        """Whether a JAX array can hold the labels."""
        return self.held_in(jax.dtypes.canonicalize_dtype(self.array.dtype)) is not None

    def held_in(self, dtype: Any) -> np.ndarray | None:
        """The labels in `dtype`, if they stay apart and only fractions are rounded."""
        if (array := self.array).dtype.kind not in "biuf":
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            held = array.astype(dtype)
            kept = np.all((held.astype(array.dtype) == array) | (array % 1 != 0))
        return held if kept and len(set(held.tolist())) == len(self) else None

    def _rounded_like(self, labels: Any) -> np.ndarray | None:
        """The labels as a narrow float holds them, since float32(0.1) stands for 0.1."""
        return self.held_in(labels.dtype) if jnp.issubdtype(labels.dtype, jnp.floating) else None

    def labels_at(self, index: Any) -> Any:
        """The label of each index. A traced index of -1, from a failed fit, gives no class."""
        index = index[..., None] if self.column else index
        if not is_traced(index):
            if ((index := np.asarray(index)) < 0).any():
                raise ValueError(
                    "There is no class to give, because a fit failed or x overflowed it. Of a "
                    "batch, keep those that converged with fits[fits.ok]."
                )
            return self.array[index]
        if not self.are_numbers:
            raise TypeError(
                f"A traced array cannot hold labels such as {self[0]!r}. Use predict_index(x), "
                "and look its result up in classes afterwards."
            )
        labels = jnp.asarray(self.array)
        fill = False if labels.dtype == bool else None  # NaN, or the least integer.
        return labels.at[index].get(mode="fill", fill_value=fill, wrap_negative_indices=False)

    def indices_of(self, argument: str, t: Any) -> Any:
        """The index of each label as a float. It is NaN if missing, or if traced and unknown."""
        labels = read_labels(argument, t)[0]
        rounded = self._rounded_like(labels) if labels.dtype.kind not in "OUSTmM" else None
        if is_traced(labels):
            if not self.are_numbers:
                raise TypeError(
                    f"{argument} is traced, so classes must be numbers that JAX's dtypes can "
                    f"hold, not {self}. Pass the labels' positions in classes instead."
                )
            with jax.numpy_dtype_promotion("standard"):
                match = (
                    labels[:, None] == jnp.asarray(self.array if rounded is None else rounded)[None]
                )
            return jnp.where(match.any(axis=-1), jnp.argmax(match, axis=-1).astype(float), jnp.nan)
        found, inverse = distinct(labels)
        known = {c: k for k, c in enumerate(self if rounded is None else rounded.tolist())}
        for label in found:
            if not is_missing(label) and label not in known:
                raise ValueError(
                    f"{argument} holds the label {label!r}, which is not among the classes "
                    f"{self}. List every label in classes=."
                )
        return np.array([np.nan if is_missing(c) else known[c] for c in found], float)[inverse]


def as_classes(given: Any) -> Classes | None:
    """A `classes=` field, checked unless it has been already."""
    return given if isinstance(given, Classes | None) else Classes.of(given)


def find_classes(t: Any, given: Classes | None, binary: bool = False) -> Classes:
    """The classes of a call: those `given`, or else the sorted labels in t.

    A `binary` model assumes 0 and 1 where the labels cannot be read, or show only one of those.
    """
    labels, column = read_labels("t", t)
    if given is not None:
        return Classes.of(given, column)
    found = [] if is_traced(labels) else [c for c in distinct(labels)[0] if not is_missing(c)]
    if binary and len(found) < 2 and set(found) <= {0, 1}:
        numbers = labels.dtype.kind in "biuf"
        return Classes.of(np.array([0, 1], labels.dtype if numbers else int), column)
    if is_traced(labels):
        raise ValueError("t is traced, so its labels cannot be read. List them in classes=.")
    if len(found) < 2:
        raise ValueError(
            f"t must hold two or more classes, but its labels are {found}. If some are absent "
            "from these rows, list them all in classes=."
        )
    if sum(isinstance(c, float) and not c.is_integer() for c in found) > _MOST_FRACTIONAL_CLASSES:
        raise ValueError(
            f"t holds {len(found)} distinct values such as {found[0]!r}, which look like a "
            "regression target. If they are labels, list them in classes=."
        )
    try:
        return Classes.of(sorted(found), column)
    except TypeError as error:
        raise TypeError(
            "The labels in t cannot be sorted. Give their order in classes=."
        ) from error


def read_labels(argument: str, t: Any) -> tuple[Any, bool]:
    """The labels as an (N,) array, and whether they came as a column."""
    is_array = isinstance(t, np.ndarray | jax.Array)
    wrapped = t if is_array else nw.from_native(t, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.DataFrame) and len(wrapped.columns) == 1:
        return read_labels(argument, wrapped.get_column(wrapped.columns[0]).to_native())[0], True
    labels: Any
    if isinstance(wrapped, nw.Series):
        labels = series_array(wrapped)
        if wrapped.null_count() and labels.dtype.kind not in "mM":
            labels = np.array(wrapped.to_list(), object)  # Or integers would turn into floats.
    elif is_traced(t):
        labels = jnp.asarray(t)
    elif np.ma.isMaskedArray(t):
        labels = np.array(t.tolist(), object)
    else:
        labels = on_host(t)
        if labels.dtype.kind in "US" and not isinstance(t, np.ndarray):
            labels = np.array(t, object)  # NumPy would turn a NaN among words into "nan".
    if labels.ndim != 1 and labels.shape[1:] != (1,):
        raise ValueError(
            f"{argument} must hold one label per row, with shape (N,), but it has shape "
            f"{labels.shape}. For one-hot rows, pass their argmax."
        )
    return labels.reshape(-1), labels.ndim == 2


def series_array(series: nw.Series[Any]) -> np.ndarray:
    """The values of `series`, even if they are too wide for polars to give to NumPy."""
    too_wide = series.dtype in (nw.Int128, nw.UInt128)
    return np.array(series.to_list()) if too_wide else series.to_numpy()


def distinct(labels: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The different labels, and which of them each row holds."""
    if labels.dtype != object:
        found, inverse = np.unique(labels, return_inverse=True)
        return list(found) if labels.dtype.kind in "mM" else found.tolist(), inverse
    seen: dict[Any, int] = {}
    inverse = np.array([seen.setdefault(label, len(seen)) for label in labels.tolist()], int)
    return list(map(plain, seen)), inverse


def plain(label: Any) -> Any:
    """A Python value for a NumPy or JAX scalar. Times stay, since they could turn into integers."""
    is_scalar = isinstance(label, np.generic | np.ndarray | jax.Array)
    return label.item() if is_scalar and label.dtype.kind not in "mM" else label


def is_missing(label: Any) -> bool:
    """Whether `label` is one of the ways to write no value."""
    differs = label != label  # NaN and NaT differ from themselves, and pandas' NA answers NA.
    return label is None or not isinstance(differs, bool | np.bool_) or bool(differs)
