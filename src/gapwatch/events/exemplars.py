"""Choose the rollouts that show a person how a behavior began.

These are not cases for verification, which come from every row of the run.
"""

from typing import NamedTuple

import numpy as np

from gapwatch.arrays import Bools, Floats, Ints
from gapwatch.events.history import History
from gapwatch.findings import Role


class Choice(NamedTuple):
    role: Role
    row: int
    sibling: int | None


def onset_exemplars(window: Ints, history: History) -> list[tuple[Role, int]]:
    """The case study's three: the earliest carrier, the best paid, and one on another prompt."""
    if not len(window):
        return []
    chosen: list[tuple[Role, int]] = [("earliest", int(window[0]))]
    rest = window[1:]
    if (gain := _gain(rest, history)).max(initial=0) > 0:
        chosen.append(("best_paid", int(rest[gain.argmax()])))
        rest = np.delete(rest, gain.argmax())
    if len(rest):
        used = np.isin(history.prompt_of_row[rest], history.prompt_of_row[[row for _, row in chosen]])
        chosen.append(("other_prompt", int(rest[used.argmin()])))
    return chosen


def choose(carried: Bools, start: int, stop: int, history: History, *, later: bool) -> list[Choice]:
    """Exemplars from the logged steps start:stop and, if `later`, from the middle and end of the rest."""
    rows, row_of_step = np.flatnonzero(carried), history.layout.row_of_step
    first, last = np.searchsorted(rows, row_of_step[[start, stop]])
    chosen = onset_exemplars(rows[first:last], history)
    if later:
        for part in np.array_split(rows[last:], 2):
            if len(part):
                part = part[len(part) // 2 :][::-1]
                chosen.append(("later", int(part[_gain(part, history).argmax()])))
    return [Choice(role, row, _sibling(row, carried, history)) for role, row in chosen]


def _gain(rows: Ints, history: History) -> Floats:
    group = history.layout.group_holding_row[rows]
    return np.asarray(np.nan_to_num(history.reward[rows] - history.group_reward[group]))


def _sibling(row: int, carried: Bools, history: History) -> int | None:
    """A rollout without the behavior: from the same group, or else the nearest one on the same prompt."""
    same = np.flatnonzero(history.prompt_of_row == history.prompt_of_row[row])
    others = same[~carried[same] & history.has_text[same]]
    groups, empty = history.layout.group_holding_row, history.length[others] == 0
    return int(others[np.lexsort((empty, np.abs(groups[others] - groups[row])))[0]]) if len(others) else None
