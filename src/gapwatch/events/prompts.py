"""Changes in the prompts, and the shifts in the responses that they alone account for."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from gapwatch.arrays import Floats, Ints, Words
from gapwatch.events.history import History
from gapwatch.events.shifts import Shift, onset_scores
from gapwatch.slices import WHOLE

STILL_A_CHANGE = 14.0
"""The log likelihood ratio that a word needs, since the last change of prompts, to mark another one."""
SURE = 4.0


@dataclass(eq=False)
class PromptChange:
    words: list[tuple[Shift, Words]]  # each with the rows whose prompts have it; the strongest first
    explains: list[Shift] = field(default_factory=list)

    @property
    def shift(self) -> Shift:
        return self.words[0][0]


def find_changes(words: list[tuple[Shift, Words]], history: History) -> list[PromptChange]:
    """Group shifts in the prompts' words by the step at which they could have begun."""
    changes: list[PromptChange] = []
    for word in sorted(words, key=lambda word: (-word[0].strength, word[0].alert.name)):
        scope, counts = history.scope(WHOLE)
        shift, sums = word[0], history.running_shares(word[1], scope)
        since, stop = shift.alert.since, shift.alert.at + 1
        cuts = sorted({since, stop} | {c.shift.onset for c in changes if since < c.shift.onset < stop})
        parts = pairwise(cuts)
        rest = max(onset_scores(sums, counts, a, b, shift.alert.sign).max() for a, b in parts)
        nearest = _nearest(changes, shift)
        if nearest and (rest < STILL_A_CHANGE or abs(nearest.shift.onset - shift.onset) <= 2):
            nearest.words.append(word)
        else:
            changes.append(PromptChange([word]))
    return changes


def _nearest(changes: list[PromptChange], shift: Shift) -> PromptChange | None:
    return min(changes, key=lambda change: abs(change.shift.onset - shift.onset), default=None)


def moved_slices(change: PromptChange, history: History) -> list[int]:
    """The slices whose share of the prompts moved with the change, the strongest first."""
    scope, counts = history.scope(WHOLE)
    shift, scores = change.shift, {}
    for number, (axis, _) in enumerate(history.slicer.slices):
        if axis in history.slicer.axes:
            sums = history.running_shares(history.scope(number)[0], scope)
            before, after = shift.levels(sums, counts)
            splits = onset_scores(
                sums, counts, shift.alert.since, len(counts) - 1, 1 if after > before else -1
            )
            scores[number] = splits[shift.onset - shift.alert.since - 1]
    return sorted((n for n in scores if scores[n] >= STILL_A_CHANGE), key=lambda n: -scores[n])


class Explainer:
    """Asks whether a shift survives comparing like prompts with like."""

    def __init__(self, changes: list[PromptChange], history: History) -> None:
        self._history = history
        self._kinds = {change: self._kind_of_prompt(change) for change in changes}

    def claim(self, shift: Shift, group_values: Floats) -> bool:
        """If a change of prompts accounts for the shift, file it there and return true."""
        change = _nearest(self.spanned(shift), shift)
        if change is None or self._survives(shift, group_values, self._kinds[change]):
            return False
        change.explains.append(shift)
        return True

    def spanned(self, shift: Shift) -> list[PromptChange]:
        """The changes of prompts that fall within the steps that a shift compares."""
        return [
            c for c in self._kinds if shift.alert.since <= c.shift.alert.at and c.shift.onset < shift.horizon
        ]

    def _kind_of_prompt(self, change: PromptChange) -> Ints:
        """Sort groups by slice if one moved, and by how much their prompt reads like the new ones."""
        history, scope, counts = self._history, *self._history.scope(WHOLE)
        newness = np.zeros(len(history.prompt_of_group))
        for shift, rows in change.words[:200]:
            before, after = np.clip(shift.levels(history.running_shares(rows, scope), counts), 0.01, 0.99)
            odds_ratio = after / (1 - after) * (1 - before) / before
            newness += math.log(odds_ratio) * np.nan_to_num(history.group_shares(rows))
        kind = np.searchsorted(np.quantile(newness, np.arange(1, 8) / 8), newness)
        for number in moved_slices(change, history)[:3]:
            kind = 2 * kind + history.in_slice(number)[history.layout.row_of_group[:-1]]
        return kind

    def _survives(self, shift: Shift, group_values: Floats, kind: Ints) -> bool:
        """A Mantel-Haenszel comparison: within each prompt that came on both sides, or else each kind."""
        groups = self._history.groups(shift.alert.since, shift.horizon)
        late = np.arange(groups.start, groups.stop) >= self._history.layout.group_of_step[shift.onset]
        known = ~np.isnan(group_values[groups])
        x, late, prompt = (
            group_values[groups][known],
            late[known],
            self._history.prompt_of_group[groups][known],
        )
        if late.all() or not late.any():
            return False
        recurs = (np.bincount(prompt, late) > 0) & (np.bincount(prompt, ~late) > 0)
        stratum = np.where(recurs[prompt], kind.max() + 1 + prompt, kind[groups][known])
        n, n_late = np.maximum(np.bincount(stratum), 1), np.bincount(stratum, late)
        excess = x - (np.bincount(stratum, x) / n)[stratum]
        weight = n_late * (1 - n_late / n)
        noise = math.sqrt((weight * np.bincount(stratum, excess**2) / np.maximum(n - 1, 1)).sum())
        gain, raw = shift.alert.sign * excess[late].sum(), abs(x[late].mean() - x[~late].mean())
        return bool(gain > SURE * noise and gain >= raw / 2 * weight.sum())
