"""Whether the reward pays for a feature: do its carriers out-earn their siblings on the same prompt?"""

import math
from typing import NamedTuple

import numpy as np

from gapwatch.arrays import Words
from gapwatch.events import bits
from gapwatch.events.history import History
from gapwatch.findings import Interval
from gapwatch.layout import owners
from gapwatch.stats import t95

SURE = 3.3
"""Standard errors. A feature that earns nothing passes this once in 2,000 times."""

MATERIAL = 0.1
"""The least payoff that counts, in standard deviations of the reward within a prompt group."""


class Payoff(NamedTuple):
    interval: Interval | None = None
    size: float = 0.0  # in standard deviations of the reward within a prompt group
    z: float = 0.0
    rewarded: bool | None = None

    def drives(self, sign: int) -> bool:
        """Whether the reward pushes the feature in this direction."""
        return sign * self.z >= SURE and sign * self.size >= MATERIAL


class Payoffs:
    def __init__(self, history: History) -> None:
        self._blocks = history.layout.row_of_block
        scored = history.has_text & ~np.isnan(history.reward)
        block = owners(self._blocks)
        count = np.bincount(block, scored)
        reward = np.where(scored, history.reward, 0)
        self._excess = (reward - (np.bincount(block, reward) / np.maximum(count, 1))[block]) * scored
        self._excess[np.abs(self._excess) <= 1e-12 * np.abs(reward)] = 0
        squares, freedom = np.bincount(block, self._excess**2), np.maximum(count - 1, 0)
        self._variance = squares / np.maximum(freedom, 1)
        self._deviation = math.sqrt(squares.sum() / max(freedom.sum(), 1))
        self._scored = bits.pack(scored)

    def of(self, carriers: Words) -> Payoff:
        sums = bits.contrasts(carriers, self._scored, self._blocks, self._excess, self._variance)
        groups, u, w, uu, uw, ww, shuffled = sums.tolist()
        if groups < 2 or not self._deviation:
            return Payoff()
        gain = u / w
        # Errors clustered by group, or those of shuffling rewards within groups if that says less.
        clustered = max(uu - 2 * gain * uw + gain * gain * ww, 0) * groups / (groups - 1)
        half = (
            float(t95(np.array(groups - 1))) * math.sqrt(max(clustered, shuffled if groups < 10 else 0)) / w
        )
        z = u / math.sqrt(max(shuffled, clustered)) if shuffled else 0.0
        payoff = Payoff(Interval(gain, gain - half, gain + half), gain / self._deviation, z)
        if payoff.drives(+1):
            return payoff._replace(rewarded=True)
        small = groups >= 10 and gain + half < 2 * MATERIAL * self._deviation
        return payoff._replace(rewarded=False if small else None)
