"""Make one event of one habit, however many features it brings.

The strongest shift founds a habit. Another shift joins it if it is explained: the feature goes with the
habit among siblings, and the habit moved enough, at that time, to account for much of the shift.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from gapwatch.arrays import Floats, Words
from gapwatch.events import bits
from gapwatch.events.history import History
from gapwatch.events.payoff import Payoff
from gapwatch.events.shifts import Shift
from gapwatch.features import kinds
from gapwatch.slices import WHOLE

MOST_HABITS = 100
EXPLAINED = 0.4
"""The share of a shift that habits must account for. An alert's own size is inflated by luck."""
TWINS = 0.8
"""The correlation above which two features are two names for one thing."""


@dataclass(eq=False)
class Candidate:
    """A shift in a feature of the responses."""

    shift: Shift
    key: int
    carriers: Words
    before: float
    after: float
    payoff: Payoff
    explained: dict["Habit", float] = field(default_factory=lambda: defaultdict(float))


@dataclass(eq=False)
class Habit:
    leader: Candidate
    slice: int  # WHOLE, unless the change is confined to one
    carriers: Words
    members: list[Candidate] = field(default_factory=list)


def group(candidates: list[Candidate], history: History) -> tuple[list[Habit], list[Candidate]]:
    """Return the habits, and the candidates that were left once there were `MOST_HABITS`."""
    left = sorted(candidates, key=_precedence)
    habits: list[Habit] = []
    while left and len(habits) < MOST_HABITS:
        habit = _found(_best_name(left, history), history)
        habits.append(habit)
        sums: dict[int, Floats] = {}
        unexplained = []
        for candidate in left:
            number = candidate.shift.alert.slice
            if number not in sums:
                sums[number] = history.running_shares(habit.carriers, history.scope(number)[0])
            candidate.explained[habit] = _share_explained(candidate, habit, sums[number], history)
            if candidate is habit.leader or candidate is left[0]:
                habit.members.append(candidate)
            elif sum(candidate.explained.values()) >= EXPLAINED:
                max(candidate.explained, key=candidate.explained.__getitem__).members.append(candidate)
            else:
                unexplained.append(candidate)
        left = unexplained
    return habits, left


def _precedence(candidate: Candidate) -> tuple[bool, float, str, int]:
    shift = candidate.shift
    return not candidate.payoff.drives(shift.alert.sign), -shift.strength, shift.alert.name, shift.alert.at


def _association(one: Words, other: Words, shift: Shift, history: History) -> tuple[float, float, float]:
    """Compare two features around a shift: as far before its onset as the horizon is after."""
    start = max(2 * shift.onset - shift.horizon, shift.alert.since)
    strata = history.strata[history.stratum_of_step[start] : history.stratum_of_step[shift.horizon] + 1]
    return bits.association(one, other, history.scope(shift.alert.slice)[0], strata)


def _share_explained(candidate: Candidate, habit: Habit, sums: Floats, history: History) -> float:
    shift, moved = candidate.shift, candidate.after - candidate.before
    before, after = shift.levels(sums, history.scope(shift.alert.slice)[1])
    if not moved or abs(after - before) < 0.1 * abs(moved):
        return 0.0
    variance, _, covariance = _association(habit.carriers, candidate.carriers, shift, history)
    return max(covariance / variance * (after - before) / moved, 0.0) if variance else 0.0


def _best_name(left: list[Candidate], history: History) -> Candidate:
    """Of the strongest shift and its twins, the one that says most and is least used for anything else."""
    first = left[0]

    def is_twin(other: Candidate) -> bool:
        shift = other.shift
        if shift.onset > first.shift.alert.at or first.shift.onset > shift.alert.at:
            return False
        if shift.strength < first.shift.strength / 2:
            return False
        aa, bb, ab = _association(first.carriers, other.carriers, first.shift, history)
        return shift.alert.sign * first.shift.alert.sign * ab > TWINS * math.sqrt(aa * bb)

    def preference(twin: Candidate) -> tuple[bool, int, float, int]:
        alert = twin.shift.alert
        return alert.sign < 0, kinds.kind(twin.key), bits.count(twin.carriers), -len(alert.name)

    return min([first, *filter(is_twin, left[1:])], key=preference)


def _found(leader: Candidate, history: History) -> Habit:
    number = leader.shift.alert.slice
    if number != WHOLE:
        inside = history.scope(number)[0]
        outside = history.scope(WHOLE)[0] & ~inside
        sums, counts = (history.running_shares(rows, outside) for rows in (leader.carriers, outside))
        before, after = leader.shift.levels(sums, counts)
        if leader.shift.alert.sign * (after - before) < abs(leader.after - leader.before) / 4:
            return Habit(leader, number, leader.carriers & inside)
    return Habit(leader, WHOLE, leader.carriers)
