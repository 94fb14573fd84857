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
# How far one error moves an offset: far while a slice has seen few, and then ever less, down to a limit.
_FIRST_STEP, _LAST_STEP, _SETTLING = 0.03, 0.005, 500
_PACE_Q = np.where(LEVEL_Q == 0.5, 0.1, 1.0)  # the median is judged by its error, which every step adds to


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

    This is quantile tracking (Angelopoulos, Candès and Tibshirani, "Conformal PID Control for Time Series
    Prediction"), with an offset for each slice.
    """
    slice_M = slice_of(start + np.arange(len(values_M)))
    seen_M = np.arange(len(values_M)) / SLICES
    step_M = np.maximum(_FIRST_STEP / np.sqrt(1 + seen_M / _SETTLING), _LAST_STEP)
    columns = (
        _follow(
            np.ascontiguousarray(column_M), width_M1.ravel(), values_M, slice_M, step_M * pace, ahead, level
        )
        for column_M, pace, ahead, level in zip(quantiles_MQ.T, _PACE_Q, AHEAD_Q, LEVEL_Q, strict=True)
    )
    return np.column_stack(list(columns))


@kernel
def _follow(
    forecast_M: Floats,
    width_M: Floats,
    values_M: Floats,
    slice_M: Ints,
    step_M: Floats,
    ahead: int,
    level: float,
) -> Floats:
    followed_M, offset_S = np.empty_like(forecast_M), np.zeros(SLICES)
    for now in range(len(values_M)):
        made = now - ahead
        # NaN is neither above nor below. Nor is a tie, as of zero with zero, which would wind an offset down
        # for ever.
        if made >= 0 and values_M[now] > followed_M[made]:
            offset_S[slice_M[made]] += step_M[now] * level
        elif made >= 0 and values_M[now] < followed_M[made]:
            offset_S[slice_M[made]] -= step_M[now] * (1 - level)
        moved = forecast_M[now] + offset_S[slice_M[now]] * width_M[now]
        followed_M[now] = 0.0 if moved < 0 else moved
    return followed_M
