"""Detect a change in a numeric column, by betting on each prompt group's rank among the groups so far."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gapwatch.arrays import Floats, Ints
from gapwatch.detect.alerts import LEAST_THRESHOLD, Alert, log_mean_exp, threshold
from gapwatch.jit import inline, move_up, tight_kernel

REFERENCE = 8192
"""Values kept for ranking. Past this many, ranks are known far better than the smallest bet can resolve."""

CLASSES = 7
"""Means of small groups scatter more, so groups are ranked among their like: 1, 2, up to 4, 8, ... rows."""

_TILTS = np.array([1.0, 3.0, 8.0, 24.0])
_UNIFORM_STAKE = np.log(np.sinh(_TILTS / 2) / (_TILTS / 2))
_STAKE_PER_VARIANCE = 4 * (np.expm1(_TILTS / 2) - _TILTS / 2)  # Bennett's bound, for values with many ties


@dataclass
class RankTest:
    """One metric in one slice."""

    name: str
    slice: int
    _since: int = 0
    _kept: Floats = field(default_factory=lambda: np.empty((CLASSES, REFERENCE)))  # each row is sorted
    _tallies: Ints = field(default_factory=lambda: np.zeros((CLASSES, 2), np.int64))  # size, sum of ties³
    _bets: NDArray[np.float32] = field(default_factory=lambda: np.zeros((2, len(_TILTS)), np.float32))

    def update(self, means: Floats, classes: Ints, steps: Ints, tests: Ints, alpha: float) -> list[Alert]:
        """Take in groups, in order of step and class. `tests` is how many tests share the level at each."""
        raised, found = np.empty((len(means), 3)), []
        count = _update(self._kept, self._tallies, self._bets, means, classes, steps, tests, alpha, raised)
        for sign, step, score in raised[:count].tolist():
            found.append(Alert(self.name, None, self.slice, int(sign), self._since, int(step), score))
            self._since = int(step) + 1
        return found


@inline
def _rank(kept: Floats, size: int, value: float) -> tuple[int, int]:
    """How many kept values are below `value`, and how many equal it."""
    below, span = 0, size + 1
    while span > 1:
        half = span // 2
        below += half * (kept[np.uint64(below + half - 1)] < value)
        span -= half
    if below == size or kept[below] != value:
        return below, 0
    upto, span = below, size - below + 1
    while span > 1:
        half = span // 2
        upto += half * (kept[np.uint64(upto + half - 1)] <= value)
        span -= half
    return below, upto - below


@inline
def _excess(kept: Floats, tally: Ints, values: Floats) -> tuple[float, float]:
    """Keep new values if there is room. Return their ranks' sum about a half, and a rank's variance."""
    stride, below, equal = 1 + 2 * len(values) // REFERENCE, -1, 0
    if tally[0] + (len(values) if stride == 1 else len(values) // stride) < REFERENCE:
        for i in range(0, len(values), stride):
            below, equal = _rank(kept, tally[0], values[i])
            move_up(kept, below + equal, tally[0])
            kept[below + equal] = values[i]
            tally[0] += 1
            tally[1] += 3 * equal * (equal + 1) + 1
    size, excess = float(tally[0]), 0.0
    just_kept = len(values) == 1 and below >= 0
    for value in values:
        below, equal = (below, equal + 1) if just_kept else _rank(kept, tally[0], value)
        excess += (below + equal / 2) / size - 0.5
    return excess, (1 - tally[1] / size**3) / 12 + 1 / (4 * REFERENCE)


@tight_kernel
def _update(
    kept: Floats,
    tallies: Ints,
    bets: NDArray[np.float32],
    means: Floats,
    classes: Ints,
    steps: Ints,
    tests: Ints,
    alpha: float,
    raised: Floats,
) -> int:
    rises, falls = bets[0], bets[1]
    least = LEAST_THRESHOLD
    stop = count = 0
    while stop < len(means):
        start, step, size_class = stop, steps[stop], classes[stop]
        while stop < len(means) and steps[stop] == step and classes[stop] == size_class:
            stop += 1
        excess, variance = _excess(kept[size_class], tallies[size_class], means[start:stop])
        for bet in range(len(_TILTS)):
            stake = (stop - start) * min(_UNIFORM_STAKE[bet], variance * _STAKE_PER_VARIANCE[bet])
            rises[bet] += _TILTS[bet] * excess - stake
            falls[bet] -= _TILTS[bet] * excess + stake
        if stop < len(means) and steps[stop] == step:
            continue
        best_rise = best_fall = 0.0
        for bet in range(len(_TILTS)):
            rises[bet], falls[bet] = max(rises[bet], 0), max(falls[bet], 0)
            best_rise, best_fall = max(best_rise, rises[bet]), max(best_fall, falls[bet])
        if max(best_rise, best_fall) >= least:
            least = threshold(alpha, step, 1 / tests[start])  # it only grows, and no mean passes the best
            score = log_mean_exp(rises, falls, max(best_rise, best_fall))
            if score >= least:
                raised[count, 0] = 1 if best_rise > best_fall else -1
                raised[count, 1], raised[count, 2] = step, score
                count += 1
                for bet in range(len(_TILTS)):
                    rises[bet] = falls[bet] = 0
                for size_class in range(CLASSES):
                    tallies[size_class, 0] = tallies[size_class, 1] = 0
    return count
