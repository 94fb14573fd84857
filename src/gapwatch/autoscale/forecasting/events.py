"""Announced events: how much of one is already in the traffic, and how much is still to come.

Factors are logarithms here, on axis M of minutes. A rise is read from the traffic, because events do not
start on time. The rest of an event is taken from its announcement.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d
from scipy.special import betainc

from gapwatch.arrays import Floats, Ints
from gapwatch.autoscale.forecasting.outputs import AHEAD_Q, HORIZONS, LEVEL_Q

EARLIEST, LATEST, EBB = 45, 10, 10
"""How many minutes early or late an event may start, and how long its traffic takes to leave."""
LARGE = np.log(1.3)
"""A smaller rise cannot be told from noise well enough to say when it began."""
_DRIFT = 0.2  # traffic that has gone less than this share of the way has not started on a rise
_OLDEST_REFERENCE = 120


@dataclass(frozen=True)
class Events:
    announced_M: Floats  # runs LOOKAHEAD minutes past the others
    present_M: Floats  # the factor that is in the traffic now
    top_M: Floats  # the greatest that may be about to start

    @staticmethod
    def find(values_M: Floats, planned_M: Floats) -> "Events":
        minutes, due_M = len(values_M), np.log(planned_M)
        announced_M = due_M.copy()
        if not due_M.any():
            return Events(announced_M, due_M[:minutes], due_M[:minutes])
        for ago in range(1, EBB):
            ebbing_M = due_M[ago:] + (due_M[:-ago] - due_M[ago:]) * (1 - ago / EBB)
            np.maximum(announced_M[ago:], ebbing_M, out=announced_M[ago:])
        low_M = minimum_filter1d(announced_M, LATEST + 1, origin=LATEST // 2, mode="nearest")[:minutes]
        top_M, minute_M = _peak(announced_M, EARLIEST)[:minutes], np.arange(minutes)
        calm_M = np.maximum.accumulate(np.where(top_M <= low_M, minute_M, 0))
        calm_M = np.maximum(calm_M, minute_M - _OLDEST_REFERENCE)
        with np.errstate(divide="ignore", invalid="ignore"):
            seen_M = announced_M[calm_M] + np.log(values_M / values_M[calm_M])
        seen_M = np.clip(np.where(np.isfinite(seen_M), seen_M, announced_M[:minutes]), low_M, top_M)
        return Events(announced_M, np.where(seen_M - low_M < _DRIFT * (top_M - low_M), low_M, seen_M), top_M)

    def expected_NH(self, at_N: Ints) -> Floats:
        """The announced factor at each horizon. What began early stays until its announced end."""
        span_N = self.announced_M[at_N[:, None] + np.arange(HORIZONS[-1] + 1)]
        peak_NH = np.maximum.accumulate(span_N, axis=1)[:, HORIZONS]
        return np.asarray(span_N[:, HORIZONS] + np.maximum(self.present_M[at_N, None] - peak_NH, 0))

    def wait_N(self, at_N: Ints) -> Floats:
        """Minutes until the next announced rise. NaN if there is none in sight."""
        rises = np.append(np.flatnonzero(np.diff(self.announced_M) > 0) + 1, 2**40)
        wait_N = rises[np.searchsorted(rises, at_N, side="right")] - at_N
        return np.where(wait_N <= EARLIEST, wait_N, np.nan)

    def head_starts(self) -> list[int]:
        """By how many minutes each large event began before its time."""
        found = []
        for start in np.flatnonzero(np.diff(self.announced_M[: len(self.present_M)]) > LARGE) + 1:
            halfway = self.announced_M[start - 1 : start + 1].mean()
            begun = self.present_M[max(start - EARLIEST, 0) : start][::-1] > halfway
            found.append(int(begun.cumprod().sum()))
        return found

    def hedge_NQ(self, at_N: Ints, head_starts: list[int]) -> Floats:
        """How far, from 0 to 1, each quantile should go toward a large event that may start early.

        The quantile q covers the event if the chance that it starts within the horizon is over 1 - q. Past
        events give that chance only roughly, so the rise counts by the probability that this is so.
        """
        hedge_NQ, wait_N = np.zeros((len(at_N), len(LEVEL_Q))), self.wait_N(at_N)
        near = np.flatnonzero((self.top_M[at_N] - self.announced_M[at_N] > LARGE) & (wait_N > 0))
        if len(near) and any(head_starts):
            past, wait = np.sort(head_starts), wait_N[near, None]
            waiting, later = np.searchsorted(past, wait), np.searchsorted(past, wait - AHEAD_Q)
            weight = 1 - betainc(waiting - later + 0.01, later + 1, 1 - LEVEL_Q)
            hedge_NQ[near] = weight * (wait > AHEAD_Q)
        return hedge_NQ


def _peak(values_M: Floats, minutes: int) -> Floats:
    """The greatest value from each minute to `minutes` later."""
    return np.asarray(maximum_filter1d(values_M, minutes + 1, origin=-((minutes + 1) // 2), mode="nearest"))
