"""What every model forecasts: six quantiles (axis Q) over three horizons (axis H), for N moments."""

import numpy as np

from gapwatch.arrays import Floats

HORIZONS = (5, 15, 30)
HORIZON_Q = np.array([0, 1, 2, 1, 1, 1])
LEVEL_Q = np.array([0.8, 0.8, 0.8, 0.1, 0.5, 0.9])
AHEAD_Q = np.array(HORIZONS)[HORIZON_Q]
NAMES = ("p80_5", "p80_15", "p80_30", "p10_15", "p50_15", "p90_15")
P80, P10, P50, P90 = 1, 3, 4, 5
"""Places on axis Q of the quantiles at 15 minutes."""


def uncrossed(quantiles_NQ: Floats) -> Floats:
    """No quantile below zero or below a lower one."""
    rising = [P10, P50, P80, P90]
    quantiles_NQ = np.maximum(quantiles_NQ, 0)
    quantiles_NQ[:, rising] = np.sort(quantiles_NQ[:, rising], axis=1)
    return quantiles_NQ
