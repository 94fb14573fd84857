"""From what the Soldiers want to HPA bounds that fit the budgets."""

import math
from typing import NamedTuple

import numpy as np

from gapwatch.arrays import Floats, Ints
from gapwatch.autoscale.cluster import Fleet
from gapwatch.autoscale.control.orders import Orders
from gapwatch.jit import inline, kernel

EMERGENCY = 0.10
"""How far past its budget a domain may go."""
SOFTNESS = 0.02
"""The width of the projection's bend, as a share of the budget."""
STICKINESS = 0.015
"""A bound moves only by more than this share, since each change is a call to the API server."""


class Wants(NamedTuple):
    """What the Soldiers decide."""

    cores_A: Floats  # to run at the least
    room_A: Floats  # weights, by which the room between floors and ceilings is shared out


class Bounds(NamedTuple):
    low_A: Ints
    high_A: Ints


def allocate(fleet: Fleet, wants: Wants, orders: Orders, previous: Bounds) -> Bounds:
    """Bounds within the owners' own, whose ceilings add up to at most 10% over each domain's budget."""
    bounds = Bounds(previous.low_A.copy(), previous.high_A.copy())
    budget_D = orders.share_D * fleet.cluster.pool_cores
    _allocate(
        fleet.first_D,
        fleet.request_A,
        fleet.least_A,
        fleet.most_A,
        *wants,
        budget_D,
        orders.urgency_D,
        *bounds,
    )
    return bounds


@inline
def project(wanted: float, budget: float, cap: float) -> float:
    """Bend a total smoothly under the cap. Wanting more always gets a little more, so a learner feels it."""
    width = SOFTNESS * budget + 1e-9
    gap = (cap - wanted) / width
    return cap - width * (max(gap, 0) + math.log1p(math.exp(-abs(gap))))


@inline
def _usable(value: float, most: float) -> float:
    return min(value, most) if value > 0 else 0.0  # NaN too


@inline
def _stick(exact: float, previous: int) -> int:
    return previous if abs(previous - exact - 0.5) <= 0.7 + STICKINESS * exact else math.ceil(exact)


@kernel
def _allocate(
    first_D: Ints,
    request_A: Floats,
    least_A: Ints,
    most_A: Ints,
    cores_A: Floats,
    room_A: Floats,
    budget_D: Floats,
    urgency_D: Floats,
    low_A: Ints,
    high_A: Ints,
) -> None:
    extra_A = np.empty(len(cores_A))
    for d in range(len(budget_D)):
        apps, budget = range(first_D[d], first_D[d + 1]), budget_D[d]
        cap = budget * (1 + EMERGENCY)
        minimum = wanted = weights = 0.0
        for a in apps:
            extra_A[a] = max(_usable(cores_A[a], most_A[a] * request_A[a]) - least_A[a] * request_A[a], 0)
            minimum += least_A[a] * request_A[a]
            wanted += extra_A[a]
            weights += _usable(room_A[a], 1e12)
        granted = max(project(minimum + wanted, budget, cap) - minimum, 0)
        room = max(cap - minimum - granted, 0) * urgency_D[d]
        spent = 0.0
        for a in apps:
            low = least_A[a] + extra_A[a] * min(granted / max(wanted, 1e-9), 1) / request_A[a]
            high = low + room * _usable(room_A[a], 1e12) / max(weights, 1e-9) / request_A[a]
            low_A[a] = min(max(_stick(low, low_A[a]), least_A[a]), most_A[a])
            high_A[a] = min(max(_stick(high, high_A[a]), low_A[a]), most_A[a])
            spent += high_A[a] * request_A[a]
        # Rounding may have passed the cap. The largest applications, which miss a pod least, give it back.
        cut = 0.002
        while spent > cap and cut < 2:
            for a in apps:
                pods = int((high_A[a] - least_A[a]) * min(cut, 1)) if spent > cap else 0
                high_A[a] -= pods
                low_A[a] = min(low_A[a], high_A[a])
                spent -= pods * request_A[a]
            cut *= 1.5
