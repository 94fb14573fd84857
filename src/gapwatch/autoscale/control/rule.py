"""The rule: budgets in proportion to forecast demand, within a pool of nodes that changes reluctantly.

Every domain runs with slack. In a spike the rule lends that slack to whichever domain needs it, which takes
seconds, and buys nodes, which takes minutes, only for what the slack cannot cover.
"""

from collections import deque

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.autoscale.cluster import WARM_POINTS, Fleet, Knobs
from gapwatch.autoscale.control.allocate import EMERGENCY, Wants
from gapwatch.autoscale.control.orders import Orders
from gapwatch.autoscale.control.picture import Picture

LASTING_MINUTES, LASTING_RISE = 60, 1.1
"""Demand that stays this long, this far above the usual, is no spike. It becomes the usual."""


def _fill(levels: list[Floats], total: float) -> Floats:
    """Grant the first level whole, and each further one in proportion as far as `total` goes.

    >>> _fill([np.array([1, 1]), np.array([3, 1]), np.array([3, 9])], 6).tolist()
    [3.0, 3.0]
    """
    granted_D = levels[0]
    for level_D in levels[1:]:
        claim_D = np.maximum(level_D - granted_D, 0)
        granted_D = granted_D + claim_D * np.clip((total - granted_D.sum()) / max(claim_D.sum(), 1e-9), 0, 1)
    return granted_D


class Rule:
    def __init__(self, fleet: Fleet, knobs: Knobs | None = None) -> None:
        self.fleet = fleet
        self.knobs = knobs = knobs or fleet.cluster.rule
        high_D = np.array([domain.tier in ("P0", "P1") for domain in fleet.cluster.domains])
        self._easy_D = 1 + np.where(high_D, knobs.high_tier_headroom, knobs.low_tier_headroom)
        self._favor_D = np.array([domain.weight for domain in fleet.cluster.domains]) ** knobs.favor
        self._favor_D /= self._favor_D.mean()
        called_DD = fleet.cluster.calls_DD().T
        self._callers_DD = called_DD / np.maximum(called_DD.sum(axis=1, keepdims=True), 0.25)
        self._foreseen_D = np.zeros(len(high_D))  # the demand at the top of a spike that was forecast
        cover = {"P0": knobs.p0_pool_headroom, "P3": knobs.p3_pool_headroom}
        self._cover_D = 1 + np.array([cover.get(d.tier, knobs.pool_headroom) for d in fleet.cluster.domains])
        # A little over the least warm reserve, so that the dead zone's leavings move no node.
        self._warm = (WARM_POINTS[0] + 0.004) * fleet.cluster.pool_cores
        self._usual_D = np.zeros(len(high_D))  # cores
        self._demands: deque[Floats] = deque(maxlen=LASTING_MINUTES)
        self._pools: deque[float] = deque(maxlen=max(fleet.cluster.nodes.boot_s[0] // 60, 1))  # still booting
        self._needs: deque[float] = deque(maxlen=round(knobs.hold_minutes))

    def lead_D(self, picture: Picture, minutes: float, most: float) -> Floats:
        """The factor by which demand will have grown in `minutes` from now, if it goes on growing."""
        knobs = self.knobs
        growth_D = picture.growth_D + knobs.acceleration * picture.acceleration_D - knobs.calm_growth
        growth_D = np.maximum(growth_D, knobs.caller_growth * (self._callers_DD @ growth_D))
        lead_D = np.exp(np.minimum(np.maximum(growth_D, 0) * (picture.age_minutes + minutes), most))
        # A spike that was forecast has a known top.
        top_D = self._foreseen_D / (picture.demand_D + 1e-9)
        return np.asarray(np.minimum(lead_D, np.where(top_D > 0.85, np.maximum(top_D, 1), np.inf)))

    def command(
        self, picture: Picture, forecast_D4: Floats, previous: Orders | None, pool_factor: float = 1.0
    ) -> Orders:
        """`pool_factor` scales the pool that a spike is thought to need. In calm it moves no node."""
        knobs, cluster = self.knobs, self.fleet.cluster
        demand_D = picture.demand_D + 1e-9
        lift_D = np.fmax.reduce(forecast_D4[:, :3], axis=1) / np.maximum(picture.rate_D, 1e-9)
        lift_D = 1 + knobs.forecast_trust * np.fmax(lift_D - 1 - knobs.calm_lift, 0).clip(max=10)
        self._foreseen_D = np.where(lift_D > 1.4, demand_D * lift_D, 0.99 * self._foreseen_D)
        self._foreseen_D[self._foreseen_D < 0.85 * demand_D] = 0
        lead_D = self.lead_D(picture, knobs.pod_lead_minutes, knobs.most_pod_lead)
        now_lead_D = self.lead_D(picture, knobs.tight_lead_minutes, knobs.most_pod_lead)
        load_D = demand_D * (1 + knobs.slow_gain * (picture.latency_D - knobs.slow_from).clip(0, 0.3))
        soon_D = load_D * np.maximum(lift_D**knobs.event_power, lead_D) * self._favor_D
        ahead_D = self.lead_D(picture, knobs.node_lead_minutes, knobs.most_node_lead)
        # Growth is not followed without end: the larger a spike is already, the less is likely to be left.
        ahead = min(load_D @ ahead_D, self._usual_D.sum() * knobs.largest_spike)
        later = max(ahead, load_D @ np.maximum(lift_D**knobs.event_buy_power, now_lead_D))
        pool = self._resize(picture, float(later), pool_factor)
        kept = min(pool + self._warm, cluster.pool_cores)

        # Pods share the nodes that exist, so that none is left Pending behind another domain's slack.
        at_hand = min(kept, picture.nodes * cluster.nodes.cores) if picture.nodes else kept
        fair_D = soon_D * at_hand / soon_D.sum()
        if at_hand < soon_D.sum() * (1 + knobs.tight_headroom):
            # Too little for what is coming, so the present is served first.
            levels = [
                level_D * (1 + knobs.tight_headroom) for level_D in (load_D, load_D * now_lead_D, soon_D)
            ]
            fair_D = _fill(levels, at_hand * (1 + knobs.queueing))
        easy_D = np.maximum(load_D * lead_D * self._easy_D, load_D * lift_D * (1 + knobs.event_headroom))
        floors_D = np.minimum(easy_D, fair_D)
        spare = max(at_hand * (1 + knobs.overbooking) - floors_D.sum(), 0)
        ceilings_D = floors_D + spare * soon_D / soon_D.sum()
        budget_D = ceilings_D * pool / ceilings_D.sum()
        budget_D = np.maximum(budget_D, floors_D / (1 + EMERGENCY / 2))
        return Orders(
            share_D=budget_D / cluster.pool_cores,
            urgency_D=(ceilings_D - floors_D) / (budget_D * (1 + EMERGENCY) - floors_D),
            headroom_D=floors_D / (demand_D * lead_D) - 1,
            kept=kept / cluster.pool_cores,
        )

    def _resize(self, picture: Picture, later: float, factor: float) -> float:
        """The cores for all budgets together. They grow by a batch of nodes, and shrink after a wait."""
        knobs, demand_D, usual_D = self.knobs, picture.demand_D, self._usual_D
        usual_D += (np.minimum(demand_D, (1 + knobs.usual_rise) * usual_D) - usual_D) / knobs.usual_minutes
        revealed = picture.revealed > 0.05
        if revealed or not 0.5 * demand_D.sum() < usual_D.sum() < 2 * demand_D.sum():
            usual_D[:] = demand_D
        self._demands.append(demand_D)
        if len(self._demands) == LASTING_MINUTES:
            lasting_D = np.min(np.array(self._demands), axis=0)
            if lasting_D.sum() > LASTING_RISE * usual_D.sum():
                np.maximum(usual_D, lasting_D, out=usual_D)
        need = max(float(usual_D @ self._cover_D), factor * later * (1 + knobs.buy_headroom))
        if self._pools and not revealed:
            # Orders cannot be taken back, and those beyond what can boot at once come no sooner.
            nodes = self.fleet.cluster.nodes
            arrived = max(self._pools[0], picture.nodes * nodes.cores - self._warm)
            need = min(need, arrived + knobs.batches * nodes.booting_at_once * nodes.cores)
        self._needs.append(need)
        needed = max(self._needs)
        pool = min(max(self._pools[-1], needed), needed * (1 + knobs.pool_band)) if self._pools else needed
        self._pools.append(pool)
        return pool

    def deploy(self, picture: Picture, orders: Orders) -> Wants:
        scale_D = (1 + orders.headroom_D) * self.lead_D(
            picture, self.knobs.pod_lead_minutes, self.knobs.most_pod_lead
        )
        cores_A = picture.demand_A * scale_D[self.fleet.domain_A]
        cores_A *= 1 + self.knobs.strain_gain * (picture.strain_A - 1)
        return Wants(cores_A, cores_A)
