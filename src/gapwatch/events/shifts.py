"""Place an alert in time: when the change began, and how large it grew."""

import math
from dataclasses import dataclass

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.detect.alerts import Alert
from gapwatch.jit import inline, kernel


@dataclass(frozen=True, eq=False)
class Shift:
    """An alert, placed. Steps count logged steps from 0."""

    alert: Alert
    onset: int
    horizon: int  # the end of the alert's window, doubled so that its size is not flattered by luck
    strength: float  # the log likelihood ratio of the change at its largest

    def levels(self, sums: Floats, counts: Floats) -> tuple[float, float]:
        """The means before the onset and from it to the horizon, given running sums and counts."""
        since, onset, horizon = self.alert.since, self.onset, self.horizon
        before = (sums[onset] - sums[since]) / max(counts[onset] - counts[since], 1)
        return before, (sums[horizon] - sums[onset]) / max(counts[horizon] - counts[onset], 1)


def place(alert: Alert, sums: Floats, counts: Floats) -> Shift:
    """`sums` and `counts` run over values in [0, 1]. The onset uses no step after the alert."""
    steps = len(sums) - 1
    onset = alert.since + 1 + int(onset_scores(sums, counts, alert.since, alert.at + 1, alert.sign).argmax())
    horizon = min(2 * (alert.at + 1) - onset + 1, steps)
    return Shift(alert, onset, horizon, _peak(sums, counts, alert.since, onset, alert.sign))


@inline
def _fit(total: float, count: float) -> float:
    share = total / count
    return total * math.log(share) + (count - total) * math.log1p(-share) if 0 < share < 1 else 0.0


@inline
def _score(sums: Floats, counts: Floats, start: int, split: int, stop: int, sign: int) -> float:
    """The Bernoulli log likelihood ratio for a change in the given direction at `split`."""
    a, m = sums[split] - sums[start], counts[split] - counts[start]
    b, n = sums[stop] - sums[split], counts[stop] - counts[split]
    if m == 0 or n == 0 or sign * (b * m - a * n) <= 0:
        return 0.0
    return _fit(a, m) + _fit(b, n) - _fit(a + b, m + n)


@kernel
def onset_scores(sums: Floats, counts: Floats, start: int, stop: int, sign: int) -> Floats:
    """The score of an onset at each of start + 1, ..., stop - 1."""
    scores = np.zeros(max(stop - start - 1, 1))
    for split in range(start + 1, stop):
        scores[split - start - 1] = _score(sums, counts, start, split, stop, sign)
    return scores


@kernel
def _peak(sums: Floats, counts: Floats, start: int, onset: int, sign: int) -> float:
    best, stop = 0.0, len(sums) - 1
    while stop > onset:
        best = max(best, _score(sums, counts, start, onset, stop, sign))
        stop = onset + (stop - onset) * 7 // 8
    return best
