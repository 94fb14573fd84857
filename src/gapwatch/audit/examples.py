"""Fetch the text of chosen rollouts, and mark where an event's features stand in it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gapwatch.audit.text import read_text
from gapwatch.events.exemplars import Choice
from gapwatch.events.grouping import Habit
from gapwatch.events.history import History
from gapwatch.features.custom import CustomFeature
from gapwatch.features.extract import marks
from gapwatch.findings import Example, Excerpt, Rollout

MOST_CHARACTERS, MOST_PROMPT_CHARACTERS, MOST_MARKS = 6000, 1500, 200


def examples_of(
    chosen: Sequence[tuple[Habit | None, list[Choice]]],
    history: History,
    folder: Path,
    custom: Sequence[CustomFeature],
    first_row: int = 0,
) -> list[list[Example]]:
    """`first_row` is the number under which the folder holds the history's first row."""
    rows = [
        first_row + row for _, some in chosen for c in some for row in (c.row, c.sibling) if row is not None
    ]
    texts = {row - first_row: text for row, text in read_text(folder, rows).items()} if rows else {}

    def show(habit: Habit | None, choices: list[Choice]) -> list[Example]:
        members = habit.members if habit else []
        # Only features that hardly occur without the habit, or common words would light up everywhere.
        telling = [
            m
            for m in members[:60]
            if min(m.before, m.after) < 0.1 * max(m.before, m.after) and m.shift.alert.since == 0
        ]
        keys = {member.key for member in members[:1] + telling}
        leading = list(dict.fromkeys(member.shift.alert.name for member in members))[:3]
        own = [feature for feature in custom if f"custom:{feature.name}" in leading]

        def rollout(row: int, *, carries: bool) -> Rollout:
            text, found = marks(texts[row], keys if carries else set())
            found += [span for feature in own for span in feature.spans(text)]
            id_, step, reward = (history.rows[name][row] for name in ("id", "step", "reward"))
            return Rollout(id=id_, step=step, reward=reward, response=excerpt(text, found, MOST_CHARACTERS))

        return [
            Example(
                role=choice.role,
                prompt=excerpt(texts[choice.row]["prompt"] or "", [], MOST_PROMPT_CHARACTERS),
                carrier=rollout(choice.row, carries=True),
                sibling=None if choice.sibling is None else rollout(choice.sibling, carries=False),
            )
            for choice in choices
        ]

    return [show(*one) for one in chosen]


def quote(feature: str, examples: list[Example]) -> str | None:
    """The marked passage around a word pair, if most of the examples have the same one."""
    family, _, words = feature.removeprefix("reasoning:").partition(":")
    shown = [example.carrier.response for example in examples]
    passages = Counter(p for r in shown for p in {r.text[a:b] for a, b in r.marks} if words in p.lower())
    if family != "phrase" or not passages:
        return None
    passage = max(passages, key=lambda passage: (passages[passage], len(passage), passage))
    return passage if 2 * passages[passage] > len(examples) > 1 and len(passage) > len(words) else None


def excerpt(text: str, spans: list[tuple[int, int]], most: int) -> Excerpt:
    """Merge the marks, and cut a long text down to its start and what surrounds the longest mark.

    >>> excerpt("abcdefghijklmnopqrstuvwxyz", [(20, 22), (21, 23)], 9)
    Excerpt(text='abc [… 14 characters …] rstuvw [… 3 characters …] ', marks=[(27, 30)])
    """
    merged: list[tuple[int, int]] = []
    for start, stop in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        elif stop > start:
            merged.append((start, stop))
    if len(text) <= most:
        return Excerpt(text, merged[:MOST_MARKS])
    head = most // 3
    focus = max(merged, key=lambda span: span[1] - span[0])[0] if merged else len(text)
    start = min(max(focus - head, head), len(text) - 2 * head)
    stop = start + 2 * head

    def gap(length: int) -> str:
        return f" [… {length:,} characters …] " if length else ""

    lead = text[:head] + gap(start - head)
    moved = [(a, min(b, head)) for a, b in merged if a < head]
    moved += [
        (max(a, start) - start + len(lead), min(b, stop) - start + len(lead))
        for a, b in merged
        if a < stop and b > start
    ]
    return Excerpt(lead + text[start:stop] + gap(len(text) - stop), moved[:MOST_MARKS])
