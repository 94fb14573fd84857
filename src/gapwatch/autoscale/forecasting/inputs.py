"""A series as models see it: without its announced events, and without its scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gapwatch.arrays import Floats, Ints
from gapwatch.autoscale.forecasting.events import Events
from gapwatch.autoscale.forecasting.outputs import HORIZONS
from gapwatch.autoscale.series import DAY, LOOKAHEAD, Series

MEMORY = DAY + 240
"""No forecast depends on anything older than this many minutes."""
STALE = 60
"""There is no forecast from a value that is older than this many minutes."""
_SOFTENING = 0.02  # of the day's mean. It is added before taking logarithms, so that zero is a usable value


class Track:
    """Values by the minute, with quick means over stretches that may have gaps."""

    def __init__(self, values_M: Floats) -> None:
        known_M = ~np.isnan(values_M)
        self._sums = np.concatenate([[0], np.where(known_M, values_M, 0).cumsum()])
        self._counts = np.concatenate([[0], known_M.cumsum()])

    def mean(self, last: Ints, minutes: Ints | int) -> Floats:
        """Over the `minutes` up to and including `last`. NaN if none of them is known."""
        end, start = np.maximum(last + 1, 0), np.maximum(last + 1 - minutes, 0)
        counts = self._counts[end] - self._counts[start]
        return np.asarray((self._sums[end] - self._sums[start]) / np.where(counts > 0, counts, np.nan))


@dataclass(frozen=True)
class Inputs:
    """The part of a series that forecasts at N moments need. Models forecast its `change`."""

    start: int
    at_N: Ints
    values_M: Floats  # NaN where unknown
    ordinary_M: Floats  # the last known value, less the announced events in it
    events: Events

    @staticmethod
    def of(series: Series, at_N: Ints) -> "Inputs":
        first, end = max(int(at_N.min()) - MEMORY, 0), int(at_N.max()) + 1
        values_M = usable(series.values[first:end])
        planned_M = np.ones(len(values_M) + LOOKAHEAD)
        if series.planned is not None:
            given_M = series.planned[first : end + LOOKAHEAD]
            planned_M[: len(given_M)] = np.where(np.isfinite(given_M), np.maximum(given_M, 0.01), 1)
        minute_M = np.arange(len(values_M))
        last_M = np.maximum.accumulate(np.where(np.isnan(values_M), 0, minute_M))
        held_M = np.where(minute_M - last_M <= STALE, values_M[last_M], np.nan)
        events = Events.find(held_M, planned_M)
        ordinary_M = held_M / np.exp(events.present_M[last_M])
        return Inputs(series.start + first, at_N - first, values_M, ordinary_M, events)

    @cached_property
    def track(self) -> Track:
        return Track(np.where(np.isnan(self.values_M), np.nan, self.ordinary_M))

    @cached_property
    def roughness(self) -> Track:
        """Of the changes from one minute to the next."""
        return Track(np.abs(np.diff(self.ordinary_M, prepend=np.nan)) + 0 * self.values_M)

    @cached_property
    def expected_NH(self) -> Floats:
        return self.events.expected_NH(self.at_N)

    @cached_property
    def soft_N1(self) -> Floats:
        return np.maximum(_SOFTENING * self.track.mean(self.at_N, DAY), 1e-100)[:, None]

    @cached_property
    def now_N1(self) -> Floats:
        return self.ordinary_M[self.at_N, None] + self.soft_N1

    def change(self, ordinary_NX: Floats) -> Floats:
        """Ordinary levels as logarithms, relative to the present one."""
        return np.log((ordinary_NX + self.soft_N1) / self.now_N1)

    def target_NH(self, series: Series) -> Floats:
        """The change that came about at each horizon, beyond what was announced."""
        actual_NH = later(series, self.at_N + self.start - series.start, np.array(HORIZONS))
        return self.change(actual_NH / np.exp(self.expected_NH))

    def traffic(self, change_NX: Floats, horizon_X: Ints) -> Floats:
        """From forecasts of the target back to the series' units."""
        ordinary_NX = np.maximum(np.exp(change_NX) * self.now_N1 - self.soft_N1, 0)
        return np.asarray(ordinary_NX * np.exp(self.expected_NH[:, horizon_X]))


def usable(values: Floats) -> Floats:
    """NaN in place of what traffic cannot be."""
    return np.where(np.isfinite(values) & (values >= 0), values, np.nan)


def later(series: Series, at_N: Ints, ahead_X: Ints) -> Floats:
    """The values some minutes after each moment. NaN past the end."""
    index_NX, last = at_N[:, None] + ahead_X, len(series.values) - 1
    return np.where(index_NX <= last, usable(series.values[np.minimum(index_NX, last)]), np.nan)
