"""Pieces of text for summaries and error messages. Each is short whatever it is given."""

from collections.abc import Sequence
from typing import Any

_MOST_LISTED = 8


def listed(items: Sequence[Any]) -> str:
    """The first few of `items`, and how many others there are."""
    shown = [repr(item) for item in items[:_MOST_LISTED]]
    more = [f"... {len(items) - len(shown):,} more"] if len(items) > len(shown) else []
    return f"[{', '.join(shown + more)}]"
