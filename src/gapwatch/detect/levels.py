"""What one prompt group says about a feature, whatever the group's size.

A level is the chance that at least j of m rollouts, drawn from the group, carry the feature. Its mean is
the same for a group of 8 as for one of 16, so a change of group size raises no alarm. "Any of m" shows a
rare habit early, "all of m" a rare lapse, and the ones between a shift in a common habit.
"""

from math import comb

import numpy as np
from numpy.typing import NDArray

from gapwatch.layout import BLOCK_ROWS

LEVELS = 5
ANY = 0
"""The level that is highest for any feature."""


def level_table(usual_size: int) -> NDArray[np.float32]:
    """The value at [n, k, level] for k carriers among n rollouts. It is 0 if the group is too small."""
    m = min(usual_size, BLOCK_ROWS)
    levels = [(1, m), (1, 1), (m, m), (max(m // 2, 1), m), (-(-m // 8), m) if m > 8 else (1, -(-m // 2))]
    table = np.zeros((BLOCK_ROWS + 1, BLOCK_ROWS + 1, LEVELS), np.float32)
    choose = np.array([[comb(a, b) for b in range(m + 1)] for a in range(BLOCK_ROWS + 1)], float)
    for level, (least, drawn) in enumerate(levels):
        hits = np.arange(least, drawn + 1)
        for n in range(drawn, BLOCK_ROWS + 1):
            ways = choose[: n + 1, hits] * choose[n::-1, drawn - hits]
            table[n, : n + 1, level] = ways.sum(axis=1) / choose[n, drawn]
    return table
