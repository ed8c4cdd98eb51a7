"""The values that JSON lacks, such as dates for labels, each as a tuple of simpler ones."""

import collections
import datetime as dt
import decimal
import fractions
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxprml.labels import Classes


class Kind(NamedTuple):
    """`join(*split(value))` is `value`, whose class is `source` as "package.Class"."""

    source: str
    split: Callable[[Any], tuple[Any, ...]]
    join: Callable[..., Any]


def _text(value: Any) -> tuple[str]:
    return (str(value),)


def _zone(value: Any) -> Any:
    """A zone that has no key in the IANA database is kept as its offset."""
    if value.utcoffset() is None:
        return None
    return getattr(value.tzinfo, "key", None) or value.utcoffset()


def _tzinfo(zone: Any) -> dt.tzinfo | None:
    if zone is None:
        return None
    return zoneinfo.ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(zone)


def _clock(cls: Any) -> Kind:
    return Kind(
        f"datetime.{cls.__name__}",
        lambda value: (value.replace(tzinfo=None).isoformat(), _zone(value), value.fold),
        lambda text, zone, fold: cls.fromisoformat(text).replace(tzinfo=_tzinfo(zone), fold=fold),
    )


def _classes(labels: tuple[Any, ...], column: bool) -> Classes:
    classes = Classes(labels)
    classes.column = column
    return classes


def _pandas() -> Any:
    import pandas as pd  # type: ignore[import-untyped, unused-ignore]

    return pd


def _timestamp(utc: Any, zone: Any) -> Any:
    stamp = _pandas().Timestamp(utc)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(_tzinfo(zone))


KINDS = {
    "float": Kind("builtins.float", _text, float),
    "bytes": Kind("builtins.bytes", lambda value: (value.hex(),), bytes.fromhex),
    "list": Kind("builtins.list", tuple, lambda *items: list(items)),
    "frozenset": Kind("builtins.frozenset", tuple, lambda *items: frozenset(items)),
    "ordered_dict": Kind(
        "collections.OrderedDict", lambda value: (dict(value),), collections.OrderedDict
    ),
    "classes": Kind("jaxprml.Classes", lambda value: (tuple(value), value.column), _classes),
    "dtype": Kind("numpy.dtype", _text, jnp.dtype),
    "decimal": Kind("decimal.Decimal", _text, decimal.Decimal),
    "fraction": Kind("fractions.Fraction", _text, fractions.Fraction),
    "uuid": Kind("uuid.UUID", _text, uuid.UUID),
    "date": Kind("datetime.date", _text, dt.date.fromisoformat),
    "time": _clock(dt.time),
    "datetime": _clock(dt.datetime),
    "timedelta": Kind(
        "datetime.timedelta",
        lambda value: (value.days, value.seconds, value.microseconds),
        dt.timedelta,
    ),
    "pandas.Timestamp": Kind(
        "pandas.Timestamp", lambda value: (value.to_datetime64(), _zone(value)), _timestamp
    ),
    "pandas.Timedelta": Kind(
        "pandas.Timedelta",
        lambda value: (value.to_timedelta64(),),
        lambda span: _pandas().Timedelta(span),
    ),
    "pandas.Period": Kind(
        "pandas.Period",
        lambda value: (value.ordinal, value.freqstr),
        lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
    ),
    "pandas.Interval": Kind(
        "pandas.Interval",
        lambda value: (value.left, value.right, value.closed),
        lambda *parts: _pandas().Interval(*parts),
    ),
}
_TAGS = {kind.source: tag for tag, kind in KINDS.items()}


def package_of(cls: type) -> str:
    """The top-level package that defines `cls`."""
    return cls.__module__.partition(".")[0]


def tag_of(cls: type) -> str | None:
    """The key of `KINDS` for exactly this class. It goes by name, so pandas need not be loaded."""
    cls = np.dtype if issubclass(cls, np.dtype) else cls  # Each dtype has a class of its own.
    return _TAGS.get(f"{package_of(cls)}.{cls.__name__}")
