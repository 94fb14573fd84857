"""One sync of Kubernetes' Horizontal Pod Autoscaler on CPU, as of version 1.34."""

import math

from gapwatch.autoscale.sim.state import Records
from gapwatch.jit import inline

TOLERANCE = 0.1
NONE = -1


@inline
def _recommend(current: int, ready: int, utilization: float, target: int) -> int:
    ratio = int(utilization * 100 + 1e-9) / target  # Kubernetes cuts it to a whole percent
    counted = ready
    if ready < current and ratio > 1:
        # Pods that are not ready count as idle, which is why Pending pods stall growth.
        ratio, counted = int(utilization * 100 * ready / current + 1e-9) / target, current
        if ratio < 1:
            return current
    if 1 - TOLERANCE <= ratio <= 1 + TOLERANCE:
        return current
    return math.ceil(ratio * counted)


@inline
def sync(
    current: int,
    low: int,
    high: int,
    ready: int,
    utilization: float,
    target: int,
    behavior: bool,
    window: Records,
    slot: int,
) -> int:
    """The replicas after a sync, when `ready` pods were measured at `utilization` of their request.

    `window` holds the recommendations within the stabilization window, or NONE, and gets this one at `slot`.
    """
    if current == 0:
        return 0
    if not low <= current <= high:
        return min(max(current, low), high)
    if ready == 0:
        return current
    window[slot] = recommended = _recommend(current, ready, utilization, target)
    largest = window[0]
    for i in range(len(window)):
        largest = max(largest, window[i])
    if behavior:
        wanted = min(max(current, recommended), largest, max(current + 4, 2 * current))
    else:
        wanted = min(largest, max(2 * current, 4))
    return int(min(max(wanted, low), high))
