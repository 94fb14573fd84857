"""Conformal offsets for each quantile, by four-hour slice of the day (axis S), in UTC.

An offset is in units of the forecast's own width, p90 - p10, so it has no scale.
"""

import numpy as np

from gapwatch.arrays import Floats, Ints
from gapwatch.autoscale.forecasting.outputs import AHEAD_Q, LEVEL_Q, P10, P50, P90
from gapwatch.autoscale.series import DAY
from gapwatch.jit import kernel

SLICES = 6
_FEWEST = 60  # errors in a slice. With fewer, it takes the offset of the whole day
_SLICE_STEP, _SHARED_STEP, _SHARED_MEMORY = 0.015, 0.015, 0.98


def slice_of(minute_N: Ints) -> Ints:
    return minute_N % DAY * SLICES // DAY


def width_N1(quantiles_NQ: Floats) -> Floats:
    return np.maximum(quantiles_NQ[:, P90] - quantiles_NQ[:, P10], 1e-3 * quantiles_NQ[:, P50])[:, None]


def offsets_SQ(quantiles_NQ: Floats, actual_NQ: Floats, minute_N: Ints) -> Floats:
    """The offsets that would have made each quantile right, on forecasts that the model never trained on."""
    scores_NQ = (actual_NQ - quantiles_NQ) / np.maximum(width_N1(quantiles_NQ), 1e-100)
    usable_N, slice_N = (np.abs(scores_NQ) < 1e6).all(axis=1), slice_of(minute_N)
    found_SQ = np.zeros((SLICES, len(LEVEL_Q)))
    for number in range(SLICES):
        for picked_N in (usable_N, usable_N & (slice_N == number)):
            if picked_N.sum() >= _FEWEST:
                found_SQ[number] = np.quantile(scores_NQ[picked_N], LEVEL_Q, axis=0).diagonal()
    return found_SQ


def follow(quantiles_MQ: Floats, width_M1: Floats, values_M: Floats, start: int) -> Floats:
    """Recalibrate forecasts for successive minutes, each by the errors that were known when it was made.

    This is the quantile tracking of Angelopoulos, Candès and Tibshirani, "Conformal PID Control for Time
    Series Prediction", with an offset for each slice and a shared one that soon forgets.
    """
    slice_M = slice_of(start + np.arange(len(values_M)))
    steps = _SLICE_STEP, _SHARED_STEP, _SHARED_MEMORY
    return _follow(quantiles_MQ, width_M1[:, 0].copy(), values_M, slice_M, AHEAD_Q, LEVEL_Q, steps)


@kernel
def _follow(
    quantiles_MQ: Floats,
    width_M: Floats,
    values_M: Floats,
    slice_M: Ints,
    ahead_Q: Ints,
    level_Q: Floats,
    steps: tuple[float, float, float],
) -> Floats:
    followed_MQ = quantiles_MQ.copy()
    for q in range(len(level_Q)):
        offset_S, shared = np.zeros(SLICES), 0.0
        for now in range(len(values_M)):
            made = now - ahead_Q[q]
            shared *= steps[2]
            if made >= 0 and values_M[now] >= 0 and followed_MQ[made, q] >= 0:
                # A tie, as of zero with zero, says nothing. Counting it would wind the offset down for ever.
                tie = values_M[now] == followed_MQ[made, q]
                miss = 0.0 if tie else (values_M[now] > followed_MQ[made, q]) - (1 - level_Q[q])
                offset_S[slice_M[made]] += steps[0] * miss
                shared += steps[1] * miss
            moved = quantiles_MQ[now, q] + (offset_S[slice_M[now]] + shared) * width_M[now]
            followed_MQ[now, q] = 0.0 if moved < 0 else moved
    return followed_MQ
