"""Exponential smoothing, which needs no training. Its quantiles come from its own recent errors."""

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtri

from gapwatch.arrays import Floats
from gapwatch.autoscale.forecasting.inputs import Inputs, Track
from gapwatch.autoscale.forecasting.outputs import HORIZON_Q, HORIZONS, LEVEL_Q

_MEMORY = 0.5  # of the level, from one minute to the next
_ERRORS = 240  # minutes
_FIRST_ERROR = 0.1  # relative, until there are errors to go by


class Smoothed:
    def change_NQ(self, domain: str, inputs: Inputs) -> Floats:
        values_M, at_N = inputs.ordinary_M, inputs.at_N
        sums_M, weights_M = lfilter([1], [1, -_MEMORY], [np.nan_to_num(values_M), ~np.isnan(values_M)])
        level_M = sums_M / np.where(np.isnan(values_M), np.nan, weights_M)
        errors = []
        for ahead in HORIZONS:
            earlier_M = np.concatenate([np.full(ahead, np.nan), level_M])[:-ahead]
            errors.append(Track(np.abs(values_M - earlier_M)).mean(at_N, _ERRORS))
        level_N1 = level_M[at_N, None]
        error_NH = np.where(np.isnan(errors).T, _FIRST_ERROR * level_N1, np.transpose(errors))
        deviation_NQ = error_NH[:, HORIZON_Q] * np.sqrt(np.pi / 2)
        return inputs.change(np.maximum(level_N1 + ndtri(LEVEL_Q) * deviation_NQ, 0))

    def dump(self) -> bytes:
        return b""


def load(data: bytes) -> Smoothed:
    return Smoothed()
