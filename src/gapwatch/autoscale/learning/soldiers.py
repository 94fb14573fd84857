"""The Soldiers' view and actions, one row for each domain. An action of zeros leaves the rule's wants."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapwatch.arrays import Floats, Ints
from gapwatch.autoscale.cluster import MOST_GROUPS, Fleet
from gapwatch.autoscale.control.allocate import Wants
from gapwatch.autoscale.control.orders import Orders
from gapwatch.autoscale.control.picture import Picture
from gapwatch.jit import kernel

TOP = 20
APP_FEATURES, GROUP_FEATURES, DOMAIN_FEATURES = 8, 8, 7
MEMORY = 0.9
"""An action is a change to a correction that fades, since an application may leave the top K at any tick."""
APP_STEP, ROOM_STEP, GROUP_STEP, TOTAL_STEP = 0.008, 0.03, 0.002, 0.002

Floats32 = NDArray[np.float32]


class View(NamedTuple):
    """Soldiers never see the forecast. Rows of zeros pad the applications and groups."""

    domain: Floats32  # its features, then which domain it is
    groups: Floats32
    top: Floats32  # the K applications most at risk, the worst first
    apps: Floats32


def action_size(top: int) -> int:
    """A floor and a ceiling for each of the top K, a logit for each group, and the domain's total."""
    return 2 * top + MOST_GROUPS + 1


def shapes(fleet: Fleet, top: int) -> dict[str, tuple[int, ...]]:
    domains = len(fleet.cluster.domains)
    return {
        "domain": (domains, DOMAIN_FEATURES + domains),
        "groups": (domains, MOST_GROUPS, GROUP_FEATURES),
        "top": (domains, top, APP_FEATURES),
        "apps": (domains, max(int(np.diff(fleet.first_D).max()), 1), APP_FEATURES),
    }


class Soldiers:
    def __init__(self, fleet: Fleet, top: int = TOP) -> None:
        self.fleet, self._shapes = fleet, shapes(fleet, top)
        domains = len(fleet.cluster.domains)
        self._top_DK = np.full((domains, top), -1)
        self._lean_2A, self._lean_DG = (
            np.zeros((2, len(fleet.domain_A))),
            np.zeros((domains, MOST_GROUPS + 1)),
        )

    def see(self, picture: Picture, orders: Orders) -> View:
        view = View(*(np.zeros(shape, np.float32) for shape in self._shapes.values()))
        _see(
            self.fleet.first_D,
            self.fleet.group_A,
            picture.demand_A,
            picture.usual_A,
            picture.latency_A,
            picture.strain_A,
            picture.requested_A,
            picture.pending_A,
            np.stack(
                [
                    orders.share_D * self.fleet.cluster.pool_cores,
                    *orders[1:3],
                    picture.latency_D,
                    picture.growth_D,
                ]
            ),
            self._lean_2A,
            self._lean_DG,
            self._top_DK,
            *view,
        )
        return view

    def want(self, action_DX: Floats32, base: Wants) -> Wants:
        """Correct `base` by the actions that answer the latest view."""
        wants, action_DX = (
            Wants(base.cores_A.copy(), base.room_A.copy()),
            np.nan_to_num(action_DX).clip(-5, 5),
        )
        _want(
            self.fleet.first_D,
            self.fleet.group_A,
            self._top_DK,
            action_DX,
            self._lean_2A,
            self._lean_DG,
            *wants,
        )
        return wants


@kernel
def _see(
    first_D: Ints,
    group_A: Ints,
    demand_A: Floats,
    usual_A: Floats,
    latency_A: Floats,
    strain_A: Floats,
    requested_A: Floats,
    pending_A: Floats,
    given_5D: Floats,
    lean_2A: Floats,
    lean_DG: Floats,
    top_DK: Ints,
    domain: Floats32,
    groups: Floats32,
    top: Floats32,
    apps: Floats32,
) -> None:
    risk_K = np.empty(top_DK.shape[1])
    for d in range(len(top_DK)):
        first, count = first_D[d], first_D[d + 1] - first_D[d]
        demand, requested = (
            demand_A[first : first + count].sum() + 1e-9,
            requested_A[first : first + count].sum(),
        )
        top_DK[d], risk_K[:] = -1, -np.inf
        for a in range(first, first + count):
            row, size = apps[d, a - first], demand_A[a] / demand
            busy = min(demand_A[a] / (requested_A[a] - pending_A[a] + 1e-9), 1.3)
            row[0], row[1] = 1, min(np.sqrt(size * count) - 1, 5)
            row[2], row[3] = 6 * (busy - 0.65), min(4 * (latency_A[a] - 0.5), 5)
            row[4], row[5] = 5 * (strain_A[a] - 1), min(5 * (demand_A[a] / (usual_A[a] + 1e-9) - 1), 5)
            row[6], row[7] = min(5 * pending_A[a] / (requested_A[a] + 1e-9), 5), 0.2 * lean_2A[0, a]
            for f in range(APP_FEATURES):
                groups[d, group_A[a], f] += size * row[f]
            # Large applications count for more, since a domain's p99 is over requests.
            risk, k = row[2] + 0.5 * row[3] + 0.3 * row[5] + 0.3 * row[1], len(risk_K)
            while k and risk > risk_K[k - 1]:
                k -= 1
                if k + 1 < len(risk_K):
                    risk_K[k + 1], top_DK[d, k + 1] = risk_K[k], top_DK[d, k]
                risk_K[k], top_DK[d, k] = risk, a
        for k in range(min(count, len(risk_K))):
            top[d, k] = apps[d, top_DK[d, k] - first]
        for g in range(MOST_GROUPS):
            groups[d, g, 1:] /= groups[d, g, 0] + 1e-9
            groups[d, g, 7] = 0.2 * lean_DG[d, g]
        budget, urgency, headroom, latency, growth = given_5D[:, d]
        row = domain[d]
        row[0], row[1], row[2] = 4 * (budget / demand - 1.55), urgency - 0.5, 4 * (headroom - 0.5)
        row[3], row[4], row[5] = 4 * (latency - 0.5), 15 * growth, 10 * (requested / (budget + 1e-9) - 1)
        row[6], row[DOMAIN_FEATURES + d] = 0.2 * lean_DG[d, -1], 1
        for f in range(DOMAIN_FEATURES):
            row[f] = min(max(row[f], -5), 5)


@kernel
def _want(
    first_D: Ints,
    group_A: Ints,
    top_DK: Ints,
    action_DX: Floats32,
    lean_2A: Floats,
    lean_DG: Floats,
    cores_A: Floats,
    room_A: Floats,
) -> None:
    top = top_DK.shape[1]
    lean_2A *= MEMORY
    for d in range(len(top_DK)):
        lean_DG[d] = MEMORY * lean_DG[d] + action_DX[d, 2 * top :]
        for k in range(top):
            if top_DK[d, k] >= 0:
                lean_2A[0, top_DK[d, k]] += action_DX[d, k]
                lean_2A[1, top_DK[d, k]] += action_DX[d, top + k]
        # Scaling groups and then restoring the total is a softmax over groups, whose logits start from the
        # rule's split. Within a group, the applications outside the top K share in proportion.
        apps, factor_G = slice(first_D[d], first_D[d + 1]), np.exp(GROUP_STEP * lean_DG[d])
        total = cores_A[apps].sum() * np.exp(TOTAL_STEP * lean_DG[d, -1])
        for a in range(first_D[d], first_D[d + 1]):
            cores_A[a] *= factor_G[group_A[a]] * (1 + APP_STEP * lean_2A[0, a])
            room_A[a] *= max(1 + ROOM_STEP * lean_2A[1, a], 0.1)
        cores_A[apps] *= total / (cores_A[apps].sum() + 1e-9)
