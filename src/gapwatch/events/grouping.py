"""Make one event of one habit, however many features it brings.

The strongest shift founds a habit. Another shift joins it if it is explained: the feature goes with the
habit among siblings, and the habit moved enough, at that time, to account for much of the shift.
"""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from gapwatch.arrays import Floats, Ints, Words
from gapwatch.events import bits
from gapwatch.events.history import History
from gapwatch.events.payoff import Payoff
from gapwatch.events.shifts import Shift, onset_scores, place
from gapwatch.features import kinds
from gapwatch.slices import WHOLE

MOST_HABITS = 100
KEPT_FOR_REWARDED = 30
"""The last places go only to behaviors that the reward pays for, however weak."""
EXPLAINED = 0.4
"""The share of a shift that habits must account for. An alert's own size is inflated by luck."""
SWEEP = 0.6
"""The share of all rollouts that a habit must win or lose within a few steps to sweep through."""
GONE = 4.0
"""The score under which a shift that once raised an alert is no longer there."""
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
    explained: dict["Habit", float] = field(default_factory=dict)  # shares of the shift

    @property
    def likeliest_cause(self) -> "Habit":
        return max(self.explained, key=self.explained.__getitem__)


@dataclass(eq=False)
class Habit:
    leader: Candidate
    slice: int  # WHOLE, unless the change is confined to one
    carriers: Words
    members: list[Candidate] = field(default_factory=list)

    def tell(self, sign: int) -> None:
        """Put the members first that tell most about a move in this direction."""
        leader = self.leader

        def telling(member: Candidate) -> tuple[bool, bool, int, float]:
            weak = member.shift.strength < leader.shift.strength / 2 or member.shift.alert.sign != sign
            return member is not leader, weak, 0 if weak else kinds.kind(member.key), -member.shift.strength

        self.members.sort(key=telling)


def group(candidates: list[Candidate], history: History) -> tuple[list[Habit], list[Candidate]]:
    """Return the habits, and the candidates that were left once there were `MOST_HABITS`."""
    left = sorted(candidates, key=_precedence)
    habits: list[Habit] = []
    while left and len(habits) < MOST_HABITS:
        if len(habits) == MOST_HABITS - KEPT_FOR_REWARDED:
            left.sort(key=lambda candidate: not candidate.payoff.rewarded)
        if cause := _cause(left[0], history):
            cause.members.append(left.pop(0))
            continue
        habit = _found(_best_name(left, history), history)
        habits.append(habit)
        _credit(habit, left, history)
        unexplained = []
        for candidate in left:
            if candidate is habit.leader or candidate is left[0]:
                habit.members.append(candidate)
            elif sum(candidate.explained.values()) >= EXPLAINED:
                candidate.likeliest_cause.members.append(candidate)
            else:
                unexplained.append(candidate)
        left = unexplained
    return habits, left


def _precedence(candidate: Candidate) -> tuple[float, str, int]:
    """A habit is best told by what the policy started doing, and by code or markup rather than wording."""
    alert = candidate.shift.alert
    weight = (1.5 if alert.sign > 0 else 1) * (1.5 if kinds.kind(candidate.key) <= kinds.TAG else 1)
    return -weight * candidate.shift.strength, alert.name, alert.at


def _credit(habit: Habit, candidates: list[Candidate], history: History) -> None:
    """Record the share of each shift that the habit accounts for."""
    number, since, onset, horizon = np.array([c.shift.frame for c in candidates]).T
    moved = np.array([c.after - c.before for c in candidates])
    numbers, row = np.unique(number, return_inverse=True)
    scopes = [history.scope(n) for n in numbers.tolist()]
    sums = np.array([history.running_shares(habit.carriers, scope)[0] for scope, _ in scopes])
    counts = np.array([counts for _, counts in scopes])

    def level(start: Ints, stop: Ints) -> Floats:
        start, stop = np.clip([start, stop], 0, len(history.layout.steps))
        with np.errstate(invalid="ignore"):
            return np.asarray((sums[row, stop] - sums[row, start]) / (counts[row, stop] - counts[row, start]))

    @cache
    def slope(key: int) -> float:
        return bits.association(habit.carriers, carriers[key], history.scope(WHOLE)[0], history.strata)[0]

    carriers = {c.key: c.carriers for c in candidates}
    push = (level(onset, horizon) - level(since, onset)) / np.where(moved == 0, np.nan, moved)
    swept = np.abs(level(onset + 1, onset + 3) - level(onset - 3, np.maximum(onset - 1, 1))) >= SWEEP
    for i in np.flatnonzero(np.abs(push) >= 0.1).tolist():
        candidate = candidates[i]
        # What vanishes as a habit sweeps through was crowded out, though few siblings can show it.
        crowded_out = swept[i] and candidate.shift.alert.sign < 0 and not candidate.payoff.rewarded
        if (share := 1.0 if crowded_out else slope(candidate.key) * float(push[i])) > 0:
            candidate.explained[habit] = share


def _cause(candidate: Candidate, history: History) -> Habit | None:
    """The habit to blame, if the shift is gone among the rollouts that have no habit linked to it.

    This catches common words, which several habits push up a little each.
    """
    if sum(candidate.explained.values()) < EXPLAINED / 3:
        return None
    shift, rest = candidate.shift, history.scope(candidate.shift.alert.slice)[0]
    for habit in candidate.explained:
        rest = rest & ~habit.carriers
    sums, counts = history.running_shares(candidate.carriers, rest), history.running_shares(rest, rest)[0]
    remains = onset_scores(sums, counts, shift.alert.since, shift.horizon, shift.alert.sign).max()
    return candidate.likeliest_cause if remains < max(GONE, shift.strength / 4) else None


def _best_name(left: list[Candidate], history: History) -> Candidate:
    """Of the strongest shift and its twins, the one that says most and is least used for anything else."""
    first = left[0]
    # Only the steps around the alert, since a later habit may share one of the names.
    reach = 2 * (first.shift.alert.at + 2 - first.shift.onset)
    start, stop = np.clip(
        [first.shift.onset - reach, first.shift.onset + reach], 0, len(history.layout.steps)
    )
    strata = history.strata[history.stratum_of_step[start] : history.stratum_of_step[stop] + 1]
    scope = history.scope(first.shift.alert.slice)[0]

    def is_twin(other: Candidate) -> bool:
        shift = other.shift
        if shift.onset > first.shift.alert.at or first.shift.onset > shift.alert.at:
            return False
        if shift.strength < first.shift.strength / 2:
            return False
        _, correlation = bits.association(first.carriers, other.carriers, scope, strata)
        return shift.alert.sign * first.shift.alert.sign * correlation > TWINS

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
        elsewhere = place(leader.shift.alert, sums, counts[0])
        before, after = elsewhere.levels(sums, counts[0])
        if elsewhere.strength < GONE or abs(after - before) < abs(leader.after - leader.before) / 4:
            return Habit(leader, number, leader.carriers & inside)
    return Habit(leader, WHOLE, leader.carriers)
