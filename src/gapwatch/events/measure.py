"""Describe one thing that changed: its levels, how long it lasted, and the last step that looks clean."""

from dataclasses import dataclass, field

import numpy as np

from gapwatch.arrays import Floats, Ints
from gapwatch.detect.alerts import Alert
from gapwatch.detect.whitening import ROUNDING
from gapwatch.events.history import History
from gapwatch.events.shifts import Shift, onset_scores, place
from gapwatch.findings import Change, Event, Kind
from gapwatch.jit import kernel

MOST_CHANGES = 8
DOUBT = 3.0
"""An onset whose log likelihood is within this of the best one's cannot be ruled out."""
HINT = 2.0
"""The log likelihood ratio at which steps no longer look clean, though it would raise no alert."""


@dataclass(frozen=True)
class Track:
    """One value for each prompt group, NaN where there is none."""

    values: Floats
    views: list[Floats]  # the same within [0, 1]: a share and whether it is above 0 and is 1, or else a rank
    sums: Floats  # of each view, before each step
    counts: Floats
    share: bool
    _placed: dict[Alert, Shift] = field(default_factory=dict)

    @staticmethod
    def of(values: Floats, history: History, *, share: bool) -> "Track":
        if share:
            views = [values, np.ceil(values), np.floor(values)]
        else:
            missing = np.isnan(values)
            known = values[~missing] if missing.any() else values
            grid = np.sort(known[:: 1 + len(known) // 256])
            below, upto = (np.searchsorted(grid, grid, side) for side in ("left", "right"))
            views = [np.empty(len(values))]
            _rank_among(grid, upto - below, values, views[0])
        running = np.zeros((len(views) + 1, len(history.layout.steps) + 1))
        for view, sums in zip(views, running, strict=False):
            _accumulate(view, history.layout.group_of_step, sums, running[-1])
        return Track(values, views, running[:-1], running[-1], share)

    def place(self, alert: Alert) -> Shift:
        if alert not in self._placed:
            self._placed[alert] = place(alert, self.sums, self.counts)
        return self._placed[alert]


@kernel
def _rank_among(grid: Floats, ties: Ints, values: Floats, ranks: Floats) -> None:
    """Write each value's rank in a sorted grid, from 0 to 1, and NaN for NaN."""
    for start in range(0, len(values), 256):  # searches in step with each other do not wait for memory
        some, span = values[start : start + 256], len(grid) + 1
        below = np.zeros(len(some), np.uint64)
        while span > 1:
            half, last = np.uint64(span // 2), np.uint64(span // 2 - 1)
            for i in range(len(some)):
                below[i] += half * np.uint64(grid[below[i] + last] < some[i])
            span -= span // 2
        for i in range(len(some)):
            at = np.int64(below[i])
            equal = ties[at] if at < len(grid) and grid[at] == some[i] else 0
            ranks[start + i] = (2 * at + equal) / (2 * len(grid)) if some[i] == some[i] else np.nan


@kernel
def _accumulate(values: Floats, group_of_step: Ints, sums: Floats, counts: Floats) -> None:
    """Write the sum and the count of the values before each step that are not NaN."""
    running, count = 0.0, 0
    for step in range(1, len(group_of_step)):
        total = 0.0
        for group in range(group_of_step[step - 1], group_of_step[step]):
            value = values[np.uint64(group)]
            if value == value:
                total, count = total + value, count + 1
        running += total
        sums[step], counts[step] = running, count


def borne_out(alerts: list[Alert], track: Track, history: History) -> list[Alert]:
    """A metric's alerts, less those that start a movement which neither its mean nor its median makes."""
    while alerts:
        moves = _moves(alerts, track, history)
        if not (void := {s.alert for s, end in moves if not _agrees(_change(s, end, track, history))}):
            break
        alerts = [alert for alert in alerts if alert not in void]
    return alerts


def describe(kind: Kind, features: list[str], track: Track, alerts: list[Alert], history: History) -> Event:
    """`alerts` are the track's own, in order. The first is the event, and the rest are what followed."""
    steps, moves = history.layout.steps, _moves(alerts, track, history)
    first, *later = (_change(shift, end, track, history) for shift, end in moves)
    shift, end = moves[0]
    reward_before = history.mean(history.reward_level, shift.alert.since, shift.onset)
    reward_after = history.mean(history.reward_level, shift.onset, end)
    clean = _last_clean(shift, track, history)
    return Event(
        rank=0,
        kind=kind,
        features=features,
        direction=first.direction,
        onset_step=first.onset_step,
        alert_step=first.alert_step,
        last_clean_step=None if clean is None else int(steps[clean]),
        before=first.before,
        after=first.after,
        medians=first.medians,
        later_changes=later,
        persistence=None if first.medians else _persistence(shift, first, track, history),
        reward_change=None if reward_before is None or reward_after is None else reward_after - reward_before,
    )


def _moves(alerts: list[Alert], track: Track, history: History) -> list[tuple[Shift, int]]:
    """The alerts that start a movement, each with the step at which the next one starts.

    An alert that follows its like without a pause only continues it.
    """
    shifts, last = [track.place(alerts[0])], alerts[0]
    for alert in alerts[1:]:
        if len(shifts) == MOST_CHANGES:
            break
        shift = track.place(alert)
        paused = shift.onset - last.at > max(3 * (alert.at - shift.onset + 1), last.at - shifts[-1].onset, 10)
        if shift.onset > shifts[-1].alert.at and (alert.sign != last.sign or paused):
            shifts.append(shift)
        last = alert
    return list(zip(shifts, [*(shift.onset for shift in shifts[1:]), len(history.layout.steps)], strict=True))


def _agrees(change: Change) -> bool:
    """Whether the levels differ in the direction that is claimed."""
    rise = (change.after - change.before) * (1 if change.direction == "rise" else -1)
    return rise > ROUNDING * abs(change.before)


def _change(shift: Shift, end: int, track: Track, history: History) -> Change:
    """Alerts come from ranks, so a few extreme values can take a metric's mean the other way."""
    means = _levels(shift, end, track, history, medians=False)
    return means if track.share or _agrees(means) else _levels(shift, end, track, history, medians=True)


def _levels(shift: Shift, end: int, track: Track, history: History, *, medians: bool) -> Change:
    """`after` is the level that the movement reached: by the alert, or late on before the next one."""
    since, onset, steps = shift.alert.since, shift.onset, history.layout.steps
    level = history.median if medians else history.mean
    before = level(track.values, since, onset)
    reached = level(track.values, onset, shift.alert.at + 1), level(track.values, (onset + end) // 2, end)
    after = max((x for x in reached if x is not None), key=lambda x: shift.alert.sign * x, default=None)
    return Change(
        direction=shift.alert.direction,
        onset_step=int(steps[onset]),
        alert_step=int(steps[shift.alert.at]),
        before=float("nan") if before is None else before,
        after=float("nan") if after is None else after,
        medians=medians,
    )


def _persistence(shift: Shift, change: Change, track: Track, history: History) -> float | None:
    """The share of later steps that kept half of the change seen at the alert, judged a stretch at a time."""
    start, length = shift.alert.at + 1, shift.alert.at + 1 - shift.onset
    seen = history.mean(track.values, shift.onset, start)
    edges = np.append(np.arange(start, len(history.layout.steps), length), len(history.layout.steps))
    counts, firsts = np.diff(track.counts[edges]), history.layout.group_of_step[edges[:-1]]
    if seen is None or not counts.any():
        return None
    sums = np.add.reduceat(np.where(np.isnan(track.values), 0, track.values), firsts)
    held = shift.alert.sign * (sums - counts * (change.before + seen) / 2) > 0
    return float(counts[held].sum() / counts.sum())


def _last_clean(shift: Shift, track: Track, history: History) -> int | None:
    """The step before the earliest onset that the data up to the alert cannot rule out."""
    since, stop, sign = shift.alert.since, shift.alert.at + 1, shift.alert.sign
    views = [
        (sums[None], _dispersion(view, shift, history))
        for view, sums in zip(track.views, track.sums, strict=True)
    ]

    def scores(stop: int) -> Floats:
        return np.array(
            [onset_scores(sums, track.counts, since, stop, sign) / worth for sums, worth in views]
        )

    until_alert = scores(stop)
    clear = [view for view in until_alert if view.max() >= until_alert.max() / 2]
    clean = min(shift.onset - 1, *(since + int((view >= view.max() - DOUBT).argmax()) for view in clear))
    # A small first stage hides beside a large second one, so look at the steps just before on their own.
    lead_in = scores(clean + 1).max(axis=0)[-max(stop - shift.onset, 2) :]
    if lead_in.max() >= HINT:
        clean -= len(lead_in) - int(lead_in.argmax())
    return None if clean == 0 and shift.onset > 1 else clean


def _dispersion(view: Floats, shift: Shift, history: History) -> float:
    """A score treats a group as one coin toss. Groups that scatter less than that say more."""
    scatter = binomial = 0.0
    for start, stop in ((shift.alert.since, shift.onset), (shift.onset, shift.alert.at + 1)):
        x = view[history.groups(start, stop)]
        if len(x := x[~np.isnan(x)]):
            scatter, binomial = scatter + x.var() * len(x), binomial + x.sum() * (1 - x.mean())
    return min(max(scatter / binomial, 1 / 64), 1) if binomial else 1.0
