"""Compare what a program printed with what a task expects."""

import re

from gapwatch.sandbox import Outcome
from gapwatch.sandbox.inside.compare import ONLY_ROUNDING, close

_DECIMAL = re.compile(r"[-+]?\d++(?:\.\d++(?:[eE][-+]?\d+)?|[eE]-\d+)")


def compare_output(got: str, expected: str, tolerance: float | None) -> Outcome:
    """Compare word by word. A difference that many graders accept, and others do not, is unknown."""
    theirs = expected.split()
    ours = got.split(maxsplit=len(theirs))
    if len(ours) != len(theirs):
        return Outcome("fail", "wrong answer")
    doubt = ""
    for word, right in zip(ours, theirs, strict=True):
        if word == right:
            continue
        inexact = _DECIMAL.fullmatch(right) or (tolerance is not None and _DECIMAL.fullmatch(word))
        if inexact and (number := _number(word)) is not None and (wanted := _number(right)) is not None:
            if close(number, wanted, tolerance or 0):
                continue
            if tolerance is None and close(number, wanted, None):
                doubt = ONLY_ROUNDING
                continue
        elif word.lower() == right.lower() in ("yes", "no"):
            doubt = "the output differs only in the letter case of yes or no"
            continue
        return Outcome("fail", "wrong answer")
    return Outcome("unknown", doubt) if doubt else Outcome("pass")


def _number(word: str) -> float | None:
    try:
        return float(word)
    except ValueError:
        return None
