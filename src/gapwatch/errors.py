"""The errors that gapwatch raises on purpose."""


class GapwatchError(Exception):
    """The root of every error that carries a message for the user."""


class InputError(GapwatchError, ValueError):
    """Input that cannot be used. The message gives the place, the problem and the remedy."""
