"""The errors that gapwatch raises on purpose, and the short lists that messages quote."""

from collections.abc import Sequence


class GapwatchError(Exception):
    """The root of every error that carries a message for the user."""


class InputError(GapwatchError, ValueError):
    """Input that cannot be used. The message gives the place, the problem and the remedy."""


def first_few(names: Sequence[str], limit: int = 3) -> str:
    """
    >>> first_few(["a", "b"]), first_few(["a", "b", "c"], 1)
    ('a, b', 'a and 2 more')
    """
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
