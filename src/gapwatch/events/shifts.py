"""Place an alert in time: when the change began, and how large it grew."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.detect.alerts import Alert
from gapwatch.jit import inline, kernel

MOST_SPLITS = 16_384


@dataclass(frozen=True, eq=False)
class Shift:
    """An alert, placed. Steps count logged steps from 0."""

    alert: Alert
    onset: int
    horizon: (
        int  # the end of the stretch in which the change is clearest; the alert's own is flattered by luck
    )
    strength: float  # the log likelihood ratio of the change over that stretch

    @cached_property
    def frame(self) -> tuple[int, int, int, int]:
        """The slice, and the steps that bound the stretches before and after."""
        return self.alert.slice, self.alert.since, self.onset, self.horizon

    def levels(self, sums: Floats, counts: Floats) -> tuple[float, float]:
        """The means before the onset and from it to the horizon, given running sums and counts."""
        since, onset, horizon, sums = self.alert.since, self.onset, self.horizon, sums[0]
        before = (sums[onset] - sums[since]) / max(counts[onset] - counts[since], 1)
        return before, (sums[horizon] - sums[onset]) / max(counts[horizon] - counts[onset], 1)


def place(alert: Alert, sums: Floats, counts: Floats) -> Shift:
    """`sums` has a row of running sums for each view of the values, which lie in [0, 1].

    The onset uses no step after the alert.
    """
    scores = onset_scores(sums, counts, alert.since, alert.at + 1, alert.sign)
    ruled_out = max(alert.earliest - alert.since - 1, 0)
    onset = alert.since + 1 + ruled_out + int(scores[ruled_out:].argmax())
    return Shift(alert, onset, *_clearest(sums, counts, alert.since, onset, alert.at, alert.sign))


@inline
def _fit(total: float, count: float) -> float:
    share = total / count
    return total * math.log(share) + (count - total) * math.log1p(-share) if 0 < share < 1 else 0.0


@inline
def _score(sums: Floats, counts: Floats, start: int, split: int, stop: int, sign: int) -> float:
    """The log likelihood ratio for a change in this direction at `split`, averaged over views."""
    m, n, score = counts[split] - counts[start], counts[stop] - counts[split], 0.0
    for view in range(len(sums)):
        a, b = sums[view, split] - sums[view, start], sums[view, stop] - sums[view, split]
        if m and n and sign * (b * m - a * n) > 0:
            score += _fit(a, m) + _fit(b, n) - _fit(a + b, m + n)
    return score / len(sums)


@kernel
def onset_scores(sums: Floats, counts: Floats, start: int, stop: int, sign: int) -> Floats:
    """The score of an onset at each of start + 1, ..., stop - 1.

    In a long stretch, neighbours share a score, except near the best.
    """
    scores, stride = np.zeros(max(stop - start - 1, 1)), 1 + (stop - start) // MOST_SPLITS
    best = start + 1
    for split in range(start + 1, stop, stride):
        scores[split - start - 1 :][:stride] = _score(sums, counts, start, split, stop, sign)
        best = split if scores[split - start - 1] > scores[best - start - 1] else best
    for split in range(max(best - 2 * stride, start + 1), min(best + 2 * stride, stop)):
        scores[split - start - 1] = _score(sums, counts, start, split, stop, sign)
    return scores


@kernel
def _clearest(sums: Floats, counts: Floats, start: int, onset: int, at: int, sign: int) -> tuple[int, float]:
    stop = len(counts) - 1
    horizon, best = stop, 0.0
    while stop > at:
        score = _score(sums, counts, start, onset, stop, sign)
        if score > best:
            horizon, best = stop, score
        stop = onset + (stop - onset) * 3 // 4
    split = onset + 1
    while split < horizon:  # a slow rise is clearest from its middle
        best = max(best, _score(sums, counts, start, split, horizon, sign))
        split += 1 + (split - onset) // 3
    return horizon, best
