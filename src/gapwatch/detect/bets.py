"""The bets that one feature places against "nothing has changed".

If nothing changes, the prompt groups seen so far could have come in any order, so each group is a random
draw from them. A feature bets against that at several odds and levels, and a CUSUM keeps the winnings of
the best stretch that ends now. See docs/method.md.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapwatch.arrays import Floats
from gapwatch.detect.levels import ANY, LEVELS
from gapwatch.jit import inline

U = np.uint64
F: Any = np.float32  # keeps a kernel's arithmetic in single precision
Singles = NDArray[np.float32]

_TILTS = np.log([1.6, 3.5, 12.0, 150.0]).astype(F)  # the log odds ratios that are bet on
_BETS = len(_TILTS)
_GRID = 4096

TEST = np.dtype(
    [
        ("since", "i4"),  # the first step of the current stretch
        ("next", "i4"),  # the first step that the bets have not yet seen
        ("slice", "i2"),
        ("family", "i2"),
        ("sightings", "i4"),
        ("new", "f4", LEVELS),  # this step's sum at each level
        ("total", "f4", LEVELS),
        ("rise", "f4", LEVELS * _BETS),
        ("fall", "f4", LEVELS * _BETS),
    ],
    align=True,
)


def stake_table() -> Singles:
    """What a bet costs per group, at [int(sqrt(rate) * _GRID), rise or fall, bet], rounded against it."""
    edges = np.minimum(np.arange(_GRID + 2) / _GRID, 1)[:, None] ** 2
    rise, fall = np.log1p(edges[1:] * np.expm1(_TILTS)), np.log1p(edges[:-1] * np.expm1(-_TILTS))
    return np.stack([rise, fall], axis=1).astype(F)


@inline
def _cell(rate: float) -> np.uint64:
    return U(np.int32(min(math.sqrt(F(rate)), F(1)) * F(_GRID)))


@inline
def _mean_reciprocal(before: float, more: float) -> float:
    """The mean of 1 / (before + 1), ..., 1 / (before + more), to second order."""
    middle = 1 / (before + (more + 1) / 2)
    return middle * (1 + ((more - 1) / 2 * middle) ** 2 * (1 / 3))


@inline
def settle(test: Any, stakes: Singles, seen: Floats, step: int) -> tuple[float, float]:
    """Settle the bets up to and including `step`. Return the best rise and the best fall.

    `seen[step, slice, level]` counts the groups before each step.
    """
    zero = best_rise = best_fall = F(0)
    slice_, counted = U(test.slice), -1.0
    absent = groups = away = kept = added = zero
    for level in range(LEVELS):
        new, old = test.new[level], test.total[level]
        if new + old == 0:
            continue
        if seen[U(step + 1), slice_, level] != counted:  # levels differ only where groups are uneven
            counted, origin = seen[U(step + 1), slice_, level], seen[U(test.since), slice_, level]
            settled, before = (
                seen[U(test.next), slice_, level] - origin,
                seen[U(step), slice_, level] - origin,
            )
            absent, groups = F(before - settled), F(counted - origin - before)
            # A stake follows the rate so far. Averaged over the step's groups in any order, that is a
            # mix of the old total and the new one.
            away, kept = F(_mean_reciprocal(settled, absent)), F(_mean_reciprocal(before, groups))
            added = F(max(1 - before * kept, 0) / max(groups, 1))
        gap, now = _cell(old * away), _cell(old * kept + new * added)
        for bet in range(_BETS):
            i, gain = level * _BETS + bet, _TILTS[bet] * new
            rise = max(test.rise[i] - absent * stakes[gap, 0, bet], zero)
            rise = max(rise + gain - groups * stakes[now, 0, bet], zero)
            fall = max(
                test.fall[i] - absent * stakes[gap, 1, bet] - gain - groups * stakes[now, 1, bet], zero
            )
            test.rise[i], test.fall[i] = rise, fall
            best_rise, best_fall = max(best_rise, rise), max(best_fall, fall)
        test.new[level], test.total[level] = 0, old + new
    test.next = step + 1
    return best_rise, best_fall


@inline
def restart(test: Any, step: int) -> None:
    """Forget the past, so that a second change is measured against the new normal."""
    test.since = step
    for level in range(LEVELS):
        test.total[level] = 0
    for i in range(LEVELS * _BETS):
        test.rise[i] = test.fall[i] = 0


@inline
def patience(test: Any, stakes: Singles, seen: Floats, step: int) -> int:
    """How many steps of silence would be worth about three nats to the boldest bet on a fall."""
    groups = seen[U(step + 1), U(test.slice), ANY] - seen[U(test.since), U(test.slice), ANY]
    gain = -stakes[_cell(test.total[ANY] / max(groups, 1)), 1, _BETS - 1] * groups
    return int(min(3 * (step + 1 - test.since) / gain, 1e9)) if gain > 0 else 10**9
