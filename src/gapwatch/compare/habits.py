"""The features that differ, grouped into habits as a scan groups them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from gapwatch.arrays import Floats, Words
from gapwatch.audit.text import read_text
from gapwatch.compare.matching import Matching
from gapwatch.compare.sides import Sides
from gapwatch.compare.tally import tally
from gapwatch.detect import alerts
from gapwatch.detect.alerts import FAMILY, Alert
from gapwatch.events import bits
from gapwatch.events.build import MOST_FEATURES
from gapwatch.events.grouping import Candidate, Habit, group
from gapwatch.events.history import History
from gapwatch.events.payoff import Payoff, Payoffs
from gapwatch.events.shifts import place
from gapwatch.features import kinds
from gapwatch.features.extract import names_in
from gapwatch.slices import WHOLE, Slicer

FAMILIES = alerts.FAMILIES - 1
"""Those of a scan, less its slices. Each has an equal share of the level."""
PROMPT_WORDS = 12


def p_value(evidence: float, tests: float) -> float:
    """Bonferroni's, for one of so many tests in a family."""
    return min(2 * FAMILIES * tests * math.exp(-evidence), 1.0)


def needed(alpha: float, tests: Floats | int) -> Floats:
    """The evidence at which the `p_value` is alpha."""
    return np.asarray(np.log(2 * FAMILIES * np.maximum(tests, 1) / alpha))


class _Differing(Struct, frozen=True):
    key: int
    carriers: Words
    levels: tuple[float, float]
    evidence: float
    p_value: float
    payoff: Payoff  # on the side where it is more common

    @property
    def first_row(self) -> int:
        word = int(np.flatnonzero(self.carriers)[0])
        return 64 * word + int(bits.unpack(self.carriers[word : word + 1], 64).argmax())


class Found(NamedTuple):
    habits: list[Habit]
    p_values: dict[int, float]  # by key
    prompt_words: list[str]
    tested: int
    ungrouped: int


class Payer:
    """What each side's reward pays for a feature."""

    def __init__(self, sides: Sides) -> None:
        self._sides, self._payoffs = sides, [Payoffs(history) for history in sides.histories]

    def of(self, carriers: Words, side: int) -> Payoff:
        carried = bits.unpack(carriers, len(self._sides.joined.rows))
        return self._payoffs[side].of(bits.pack(carried[self._sides.rows_of(side)]))


def find_habits(sides: Sides, matching: Matching, payer: Payer, alpha: float) -> Found:
    counted = tally(sides.postings, matching, sides.joined)
    # A set adds at most a half to the evidence, so a feature in few sets could never pass and costs nothing.
    testable = counted.sets / 2 >= needed(alpha, 1)
    family = FAMILY[counted.keys & np.uint64(kinds.KIND_BITS)]
    tests = np.bincount(family, testable)[family]
    hopeful = np.flatnonzero(testable & (counted.evidence >= needed(alpha, tests)))
    hopeful = hopeful[np.argsort(counted.keys[hopeful])]

    def differing(keys: Words, tests: Floats) -> Iterator[_Differing]:
        sets = sides.postings.carriers(keys, len(sides.joined.rows))
        for key, rows, among in zip(keys.tolist(), sets, tests.tolist(), strict=True):
            shares = sides.joined.group_shares(rows)
            if (p := p_value(evidence := matching.evidence(shares), among)) <= alpha:
                a, b = matching.levels(shares)
                yield _Differing(key, rows.copy(), (a, b), evidence, p, payer.of(rows, int(b > a)))

    def precedence(one: _Differing) -> tuple[bool, bool, float]:
        return not one.payoff.rewarded, kinds.kind(one.key) > kinds.TAG, -one.evidence

    kept: list[_Differing] = []
    words: list[_Differing] = []
    dropped = 0
    for start in range(0, len(hopeful), MOST_FEATURES):
        some = hopeful[start : start + MOST_FEATURES]
        for one in differing(counted.keys[some], tests[some]):
            (words if kinds.kind(one.key) == kinds.PROMPT else kept).append(one)
        dropped += len(kept[MOST_FEATURES:])
        kept = sorted(kept, key=precedence)[:MOST_FEATURES]
        words = sorted(words, key=lambda word: -word.evidence)[:PROMPT_WORDS]

    names = _names(kept + words, sides)
    habits, left = _grouped(kept, names, sides, matching)
    return Found(
        habits,
        {one.key: one.p_value for one in kept},
        [names[word.key].removeprefix("prompt:") for word in words],
        int(testable.sum()),
        dropped + left,
    )


def _names(features: list[_Differing], sides: Sides) -> dict[int, str]:
    """Only hashes were kept, so each feature is looked up in the first rollout that carries it."""
    keys = np.array([one.key for one in features], np.uint64)
    names: dict[int, str] = {}
    for row in read_text(sides.text, [one.first_row for one in features]).values() if features else ():
        names |= names_in(row, keys, sides.custom)
    return names


def _grouped(
    features: list[_Differing], names: dict[int, str], sides: Sides, matching: Matching
) -> tuple[list[Habit], int]:
    joined = sides.joined
    compared = np.isin(joined.layout.group_holding_row, matching.groups)
    history = History(joined.rows.with_columns(has_text=joined.has_text & compared), Slicer())
    scope, counts = history.scope(WHOLE)
    candidates: dict[int, list[Candidate]] = {1: [], -1: []}
    for one in features:
        sign = 1 if one.levels[1] > one.levels[0] else -1
        alert = Alert(names[one.key], one.key, WHOLE, sign, 0, 1, one.evidence)
        shift = place(alert, history.running_shares(one.carriers, scope), counts)
        candidates[sign].append(Candidate(shift, one.key, one.carriers, *one.levels, one.payoff))
    # Apart, or a hack that is gone would pass for the mirror image of the one that took its place.
    (risen, left), (fallen, more_left) = (group(some, history) for some in candidates.values())
    return risen + fallen, len(left) + len(more_left)
