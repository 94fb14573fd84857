"""Numbers and untrusted text, made fit to show."""

import re

# Controls, bidi overrides and lone surrogates. Line breaks, tabs and the joiners that emoji and
# Persian need are left alone.
_HIDDEN = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def _spell(character: str) -> str:
    return ascii(character)[1:-1]


def one_line(text: str) -> str:
    r"""Spell out every character that is not printable, line breaks included.

    >>> print(one_line("a\x1b[2J\n好"))
    a\x1b[2J\n好
    """
    return text if text.isprintable() else "".join(c if c.isprintable() else _spell(c) for c in text)


def readable(text: str) -> str:
    """Spell out the characters that would hide or reorder text on a page, and keep its layout."""
    return _HIDDEN.sub(lambda match: _spell(match[0]), text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def percent(share: float) -> str:
    """A share that is never rounded to none or all.

    >>> [percent(x) for x in (0, 0.00001, 0.0312, 0.05, 0.5, 0.9999, 1)]
    ['0%', '<0.1%', '3.1%', '5%', '50%', '>99%', '100%']
    """
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.99 < share < 1 - 1e-9:
        return ">99%"
    return f"{share * 100:.2g}%" if share < 0.1 else f"{share:.0%}"


def number(value: float, digits: int = 3) -> str:
    """
    >>> [number(x) for x in (0.12345, -2.0, 1234.6, 3e-7, -0.0)]
    ['0.123', '-2', '1,235', '3e-07', '0']
    """
    if 10**digits - 0.5 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"


def signed(value: float) -> str:
    return ("+" if value > 0 else "") + number(value, 2)


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
