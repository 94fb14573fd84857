"""Detect changes in numeric columns, by betting on the rank of each prompt group's mean among earlier ones."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gapwatch.arrays import Floats, Ints
from gapwatch.detect.alerts import LEAST_THRESHOLD, Alert, log_mean_exp, threshold
from gapwatch.jit import inline, kernel

REFERENCE = 8192
"""Values kept for ranking. Past this many, ranks are known far better than the smallest bet can resolve."""

_TILTS = np.array([1.0, 3.0, 8.0, 24.0])
_UNIFORM_STAKE = np.log(np.sinh(_TILTS / 2) / (_TILTS / 2))
_STAKE_PER_VARIANCE = 4 * (np.expm1(_TILTS / 2) - _TILTS / 2)  # Bennett's bound, for values with many ties
_SIZE, _CUBES, _SINCE = range(3)


@dataclass
class RankTest:
    """One metric in one slice."""

    name: str
    slice: int
    _kept: Floats = field(default_factory=lambda: np.empty(REFERENCE))  # sorted
    _state: Ints = field(default_factory=lambda: np.zeros(3, np.int64))
    _bets: NDArray[np.float32] = field(default_factory=lambda: np.zeros((2, len(_TILTS)), np.float32))

    def update(self, values: Floats, steps: Ints, tests: Ints, alpha: float) -> list[Alert]:
        """Take in group means, their logged steps, and how many tests share the level at each."""
        raised, scores = _update(self._kept, self._state, self._bets, values, steps, tests, alpha)
        rows = zip(raised.tolist(), scores.tolist(), strict=True)
        return [Alert(self.name, None, self.slice, *row, score) for row, score in rows]  # type: ignore[call-arg]


@inline
def _rank(kept: Floats, size: int, value: float) -> tuple[int, int]:
    """How many kept values are below `value`, and how many equal it."""
    below = upto = 0
    span = size
    while span > 1:
        half = span // 2
        below += half * (kept[np.uint64(below + half - 1)] < value)
        upto += half * (kept[np.uint64(upto + half - 1)] <= value)
        span -= half
    if size:
        below, upto = below + (kept[below] < value), upto + (kept[upto] <= value)
    return below, upto - below


@kernel
def _update(
    kept: Floats,
    state: Ints,
    bets: NDArray[np.float32],
    values: Floats,
    steps: Ints,
    tests: Ints,
    alpha: float,
) -> tuple[Ints, Floats]:
    raised, scores, count = np.empty((len(values), 3), np.int64), np.empty(len(values)), 0
    rises, falls = bets[0], bets[1]
    stop = 0
    while stop < len(values):
        start, step = stop, steps[stop]
        while stop < len(values) and steps[stop] == step:
            stop += 1
        stride = 1 + 2 * (stop - start) // REFERENCE
        if state[_SIZE] + (stop - start) // stride < REFERENCE:
            for i in range(start, stop, stride):
                below, equal = _rank(kept, state[_SIZE], values[i])
                for j in range(state[_SIZE], below + equal, -1):
                    kept[np.uint64(j)] = kept[np.uint64(j - 1)]
                kept[below + equal] = values[i]
                state[_SIZE] += 1
                state[_CUBES] += 3 * equal * (equal + 1) + 1
        size, excess = float(state[_SIZE]), 0.0
        for i in range(start, stop):
            below, equal = _rank(kept, state[_SIZE], values[i])
            excess += (below + equal / 2) / size - 0.5
        variance = (1 - state[_CUBES] / size**3) / 12 + 1 / (4 * REFERENCE)
        best_rise = best_fall = 0.0
        for bet in range(len(_TILTS)):
            stake = (stop - start) * min(_UNIFORM_STAKE[bet], variance * _STAKE_PER_VARIANCE[bet])
            rises[bet] = max(rises[bet] + _TILTS[bet] * excess - stake, 0)
            falls[bet] = max(falls[bet] - _TILTS[bet] * excess - stake, 0)
            best_rise, best_fall = max(best_rise, rises[bet]), max(best_fall, falls[bet])
        top = max(best_rise, best_fall)
        if top > LEAST_THRESHOLD:
            score = log_mean_exp(rises, falls, top)
            if score >= threshold(alpha, step, 1 / tests[start]):
                raised[count, 0], raised[count, 1] = 1 if best_rise > best_fall else -1, state[_SINCE]
                raised[count, 2], scores[count] = step, score
                count += 1
                state[_SIZE], state[_CUBES], state[_SINCE] = 0, 0, step + 1
                rises[:], falls[:] = 0, 0
    return raised[:count], scores[:count]


class MetricDetector:
    def __init__(self, alpha: float) -> None:
        self._alpha = alpha
        self._tests: dict[tuple[str, int], RankTest] = {}

    @property
    def metrics(self) -> int:
        return len({name for name, _ in self._tests})

    def update(self, means: dict[str, Floats], steps: Ints, slices: Ints) -> list[Alert]:
        """Take in each metric's group means, and each group's logged step and slices."""
        members = {int(s): axis == s for axis in slices.T for s in np.flatnonzero(np.bincount(axis + 1)[1:])}
        known, work, opened = len(self._tests), [], []
        for name, values in means.items():
            measured = ~np.isnan(values)
            for number, member in members.items():
                if (chosen := member & measured).any():
                    if (name, number) not in self._tests:
                        self._tests[name, number] = RankTest(name, number)
                        opened.append(steps[chosen.argmax()])
                    work.append((self._tests[name, number], values, chosen))
        tests = known + np.searchsorted(np.sort(opened), steps, side="right")
        return [
            alert
            for test, values, chosen in work
            for alert in test.update(values[chosen], steps[chosen], tests[chosen], self._alpha)
        ]
