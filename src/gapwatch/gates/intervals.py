"""Intervals for a ratio of sums, from each independent unit's part of the sums."""

import math
from dataclasses import dataclass

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.stats import student, wilson

FEWEST_UNITS = 5
SHORTEST_SPELL = 10
"""A series that never varies shows nothing of its memory, so this many rows are taken to move together."""
MOST_MEMORY = 0.8
_CALM = 0.05  # a random walk's squared moves average about a quarter of its spread


@dataclass(frozen=True)
class Estimate:
    value: float
    variance: float
    units: int
    rows: float
    trials: float  # independent chances that a rare kind of unit had to turn up
    memory: float = 1.0  # what the variance of a series is multiplied by
    steady_memory: float = 1.0  # the same, leaving a jump aside

    def mean_interval(self, alpha: float, inflation: float) -> tuple[float, float]:
        half = student(alpha, self.units - 1) * math.sqrt(self.variance * inflation)
        return self.value - half, self.value + half

    def worth(self, inflation: float) -> float:
        """How many independent rows would give a rate as precisely."""
        spread = self.value * (1 - self.value)
        return min(self.rows, spread / (self.variance * inflation)) if self.variance > 0 else self.rows

    def ceiling(self, alpha: float) -> float:
        """The highest rate that can be vouched for: rarer failures may just not have turned up."""
        return float(alpha ** (1 / self.trials))

    def rate_interval(self, alpha: float, inflation: float) -> tuple[float, float]:
        z = student(alpha, self.units - 1)
        low, high = wilson(np.array(self.value), np.array(self.worth(inflation)), z)
        return min(float(low), self.ceiling(alpha)), max(float(high), 1 - self.ceiling(alpha))


def estimate(tops: Floats, bottoms: Floats, rows: Floats, *, spell: int | None) -> Estimate | None:
    """sum(tops) / sum(bottoms), or None from too few units.

    With `spell`, the units are successive stretches of one series.
    """
    tops, bottoms, total = tops[rows > 0], bottoms[rows > 0], float(bottoms.sum())
    if len(tops) < FEWEST_UNITS or total <= 0:
        return None
    value = float(tops.sum()) / total
    errors = (tops - value * bottoms) / total
    # A unit pulls the estimate toward itself, and so hides part of its error. This is Bell and McCaffrey's
    # correction, which for equal units is the usual n / (n - 1).
    leverage = bottoms / total
    variance = float((errors**2 / np.maximum(1 - leverage, 1e-9)).sum())
    units = min(len(tops), max(2, round(1 / float(leverage @ leverage))))  # a few large units count as few
    count = float(rows.sum())
    if spell is None:
        return Estimate(value, variance, units, count, len(tops))
    return Estimate(value, variance, units, count, max(count / spell, 1), *_memory(errors))


def _memory(errors: Floats) -> tuple[float, float]:
    """How many times the variance grows because neighbouring stretches are alike, told in two ways.

    The second is 1 where the spread comes from one jump, which is a change and not memory.
    """
    spread = float(errors.var())
    alike = float(errors[1:] @ errors[:-1]) / (spread * len(errors)) if spread else 0.0
    alike = min(max(alike, 0.0), MOST_MEMORY)
    memory = (1 + alike) / (1 - alike)
    other_moves = np.sort(np.diff(errors) ** 2)[:-2]  # a jump inside a stretch shows as two moves
    return memory, memory if other_moves.mean() > _CALM * spread else 1.0
