"""The errors whose messages are written for users."""

from collections.abc import Sequence


class Sep28kError(Exception):
    """An operation failed. The message gives the cause and the remedy."""


class InputError(Sep28kError, ValueError):
    """A file or an argument is invalid. The message names it and the cause."""


def format_truncated_list(items: Sequence[object], limit: int = 5) -> str:
    """Return the first `limit` items, separated by commas, and the count of the rest."""
    listed = ", ".join(str(item) for item in items[:limit])
    return listed if len(items) <= limit else f"{listed} and {len(items) - limit:,} more"
