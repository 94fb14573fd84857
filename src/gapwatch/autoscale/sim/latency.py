"""Queueing latency, as a ratio to the SLO."""

import math

from gapwatch.arrays import Floats
from gapwatch.jit import inline

IDLE, TIMEOUT = 0.35, 10.0
BINS = 40
_TAIL = math.log(100)


@inline
def own_latency(utilization: float, steepness: float) -> float:
    """An application's p99, flat at low load and 1 at its knee. Past saturation, requests time out."""
    busy = min(utilization, 0.99)
    return min(IDLE + (1 - IDLE) * steepness * busy**3 / (1 - busy), TIMEOUT)


@inline
def tally(bins: Floats, latency: float, weight: float) -> None:
    place = min(int(12 * math.sqrt(latency)), BINS - 1)
    bins[place, 0] += weight
    bins[place, 1] += weight * latency


@inline
def pooled_p99(bins: Floats) -> float:
    """The p99 over all the requests tallied, when each application's latencies have an exponential tail.

    So a domain breaches when a little over 1% of its traffic goes to saturated applications.
    """
    total = 0.0
    for i in range(BINS):
        total += bins[i, 0]
    p99 = 0.0
    for _ in range(20):  # Newton's method on the logarithm of the tail, which is convex
        tail = slope = 0.0
        for i in range(BINS):
            if bins[i, 0] > 0:
                decay = _TAIL * bins[i, 0] / bins[i, 1]
                part = bins[i, 0] * math.exp(-decay * p99)
                tail += part
                slope += part * decay
        step = (math.log(tail / total) + _TAIL) * tail / slope
        p99 += step
        if step < 1e-3:
            break
    return p99
