"""A long text as a short passage around what matters, with the rest folded away on either side."""

from bisect import bisect_right
from html import escape

from markupsafe import Markup
from msgspec import Struct

from gapwatch.findings import Excerpt
from gapwatch.report.text import count, readable

_LINES, _CHARACTERS = 16, 800  # the passage holds no more than either
_LEAD = 0.25  # the share of the passage that comes before its focus
_SLACK = 0.25  # less than this share of a passage is not worth a fold


class Passage(Struct, frozen=True):
    html: Markup
    focus: float  # how far into the text the focus lies, from 0 to 1


def _merged(excerpt: Excerpt) -> list[tuple[int, int]]:
    marks: list[tuple[int, int]] = []
    for start, end in sorted(excerpt.marks):
        start, end = max(start, 0), min(end, len(excerpt.text))
        if marks and start <= marks[-1][1]:
            marks[-1] = (marks[-1][0], max(end, marks[-1][1]))
        elif start < end:
            marks.append((start, end))
    return marks


def _reach(text: str, share: float) -> int:
    """How much of the text's beginning fits in this share of a passage, cut between lines or words."""
    lines, limit = int(_LINES * share), int(_CHARACTERS * share)
    head = "\n".join(text[:limit].split("\n", lines)[:lines])
    if len(head) < limit:
        return len(head)
    return next((at for gap in "\n " if (at := head.rfind(gap)) > limit * 0.6), limit)


def _marked(text: str, marks: list[tuple[int, int]], start: int, end: int) -> str:
    parts = []
    for left, right in marks[bisect_right(marks, start, key=lambda mark: mark[1]) :]:
        if left >= end:
            break
        left, right = max(left, start), min(right, end)
        parts.append(f"{escape(text[start:left])}<mark>{escape(text[left:right])}</mark>")
        start = right
    return readable("".join(parts) + escape(text[start:end]))


def passage(excerpt: Excerpt, feature_text: str = "", focus: float = 0.0) -> Passage:
    """Open the text at the mark that holds `feature_text`, else at its first mark, else at `focus`."""
    text, marks, wanted = excerpt.text, _merged(excerpt), feature_text.casefold()

    def distance(mark: tuple[int, int]) -> tuple[bool, bool]:
        found = text[mark[0] : mark[1]].casefold()
        return found != wanted, wanted not in found

    at = min(marks, key=distance)[0] if marks else int(focus * len(text))

    def fits(start: int, end: int, share: float) -> bool:
        return end - start <= _CHARACTERS * share and text.count("\n", start, end) <= _LINES * share

    lead = 0.7 if fits(at, len(text), 0.3) else _LEAD
    start = 0 if fits(0, at, lead + _SLACK) else at - _reach(text[at - 1 :: -1], lead)
    end = len(text) if fits(start, len(text), 1 + _SLACK) else start + _reach(text[start:], 1)
    if end <= at < len(text):
        end = at + _reach(text[at:], _LEAD)

    def fold(left: int, right: int, side: str) -> str:
        if left >= right:
            return ""
        size = count(right - left, f"{side} character")
        return f"<details><summary>{size}</summary><div>{_marked(text, marks, left, right)}</div></details>"

    shown = f"<div>{_marked(text, marks, start, end)}</div>" if text else ""
    html = fold(0, start, "earlier") + shown + fold(end, len(text), "later")
    return Passage(Markup(html), at / max(len(text), 1))
