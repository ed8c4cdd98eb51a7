"""Refusing, before any work is done, a request that could not fit in memory."""

from decimal import Decimal

MAX_BYTES = 64 * 10**9
MAX_POINTS = 10**7


def require_room(what: str, size: int, remedy: str) -> None:
    """Refuse `what` if its `size` in bytes is over the limit."""
    if size > MAX_BYTES:
        raise ValueError(
            f"{what} would take {in_bytes(size)}, and the limit is {in_bytes(MAX_BYTES)}. {remedy}"
        )


def require_few_points(points: int, remedy: str) -> None:
    """Refuse a grid with too many points."""
    if points > MAX_POINTS:
        raise ValueError(
            f"The grid would have {points:,} points, and the limit is {MAX_POINTS:,}. {remedy}"
        )


def in_bytes(size: int) -> str:
    """A size to three digits, in the unit that suits it."""
    units = "bytes", "kB", "MB", "GB", "TB", "PB"
    power = min(Decimal(size).adjusted() // 3, len(units) - 1)
    return f"{Decimal(size) / 1000**power:.3g} {units[power]}"
