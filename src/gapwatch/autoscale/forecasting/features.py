"""What the boosted trees read (axis F). Nothing here has a scale."""

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.autoscale.forecasting.inputs import Inputs
from gapwatch.autoscale.forecasting.outputs import HORIZONS
from gapwatch.autoscale.series import DAY

# Means of the ordinary level, each as minutes ago and length.
_RECENT = [(0, 2), (0, 4), (0, 8), (0, 15), (0, 30), (0, 60), (0, 180), (0, DAY), (5, 3), (15, 3)]
_RECENT += [(period - ahead, 1) for period in (30, 60) for ahead in HORIZONS]
_YESTERDAY = [(DAY, 1), (DAY, 8), (DAY, 30)]
_YESTERDAY += [(DAY - ahead - length // 2, length) for ahead in HORIZONS for length in (1, 7, 31)]
_AGO, _LENGTH = np.array(_RECENT + _YESTERDAY).T

LEVELS = len(_AGO)
"""The first features are this many changes of level, of which a forecast is roughly a weighted sum."""
YESTERDAY = slice(len(_RECENT), LEVELS)


def features_NF(inputs: Inputs, domain: float) -> Floats:
    at_N, events = inputs.at_N, inputs.events
    levels_NF = inputs.change(inputs.track.mean(at_N[:, None] - _AGO, _LENGTH))
    # Yesterday counts by its shape, and by how far today is from it.
    yesterday_NF = levels_NF[:, YESTERDAY]
    yesterday_NF[:, [0, *range(2, yesterday_NF.shape[1])]] -= yesterday_NF[:, 1:2]
    rough_NF = inputs.roughness.mean(at_N[:, None], np.array([5, 30, 240])) / inputs.now_N1
    minute_N, present_N = inputs.start + at_N, events.present_M[at_N]
    columns = [
        levels_NF,
        rough_NF,
        levels_NF[:, 2] - levels_NF[:, 4],
        levels_NF[:, 4] - levels_NF[:, 6],
        inputs.expected_NH - present_N[:, None],
        present_N,
        present_N - events.announced_M[at_N],
        events.wait_N(at_N),
        minute_N % DAY,
        minute_N % 60,
        (minute_N // DAY + 3) % 7 >= 5,
        np.full(len(at_N), domain),
    ]
    # Rounding keeps the last bits of a sum, which depend on scale, from deciding a split.
    return np.column_stack(columns).round(6)
