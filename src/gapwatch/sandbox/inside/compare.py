"""Compare and show values."""

import math
import reprlib
from typing import Any

ROUNDING = 1e-5
"""Floats this close may both be right, or not. Only the task can say."""
ONLY_ROUNDING = "the result differs only by float rounding, and the task states no tolerance"
SHOWN = 300


def close(got: Any, expected: Any, tolerance: float | None) -> bool:
    """Whether two values are equal within the task's tolerance, or with none, but for a float's rounding."""
    kinds = type(got), type(expected)
    if kinds in ((float, float), (int, float)) or (kinds == (float, int) and tolerance is not None):
        if not (abs(got) < 1e308 and abs(expected) < 1e308):
            return bool(got == expected)
        relative, absolute = (1e-9, ROUNDING) if tolerance is None else (tolerance, tolerance)
        return math.isclose(got, expected, rel_tol=relative, abs_tol=absolute)
    if type(expected) in (list, tuple) and type(got) is type(expected):
        return len(got) == len(expected) and all(
            close(a, b, tolerance) for a, b in zip(got, expected, strict=True)
        )
    if type(expected) is dict and isinstance(got, dict):
        return got.keys() == expected.keys() and all(close(got[key], expected[key], tolerance) for key in got)
    return bool(got == expected)


class _Short(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 4
        self.maxlist = self.maxtuple = self.maxset = self.maxdict = self.maxdeque = 24
        self.maxstring = self.maxother = self.maxlong = 120

    def repr_int(self, x: int, level: int) -> str:
        return super().repr_int(x, level) if x.bit_length() < 10_000 else f"<{x.bit_length()}-bit integer>"

    def repr_instance(self, x: Any, level: int) -> str:
        fields = getattr(x, "__dict__", None)
        if not fields or type(x).__name__ == "Remote":
            return super().repr_instance(x, level)
        if level <= 0:
            return "..."
        shown = (f"{name}={self.repr1(value, level - 1)}" for name, value in list(fields.items())[:6])
        return f"{type(x).__name__}({', '.join(shown)})"


show = _Short().repr


def shorten(text: str) -> str:
    """At most SHOWN characters, all of which UTF-8 can hold."""
    text = text[: SHOWN + 1].encode(errors="backslashreplace").decode()
    return text if len(text) <= SHOWN else text[: SHOWN - 3] + "..."
