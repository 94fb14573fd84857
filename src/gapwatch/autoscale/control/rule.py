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


class Rule:
    def __init__(self, fleet: Fleet, knobs: Knobs | None = None) -> None:
        self.fleet, self.knobs = fleet, knobs or fleet.cluster.rule
        knobs, high_D = (
            self.knobs,
            np.array([domain.tier in ("P0", "P1") for domain in fleet.cluster.domains]),
        )
        self._easy_D = 1 + np.where(high_D, knobs.high_tier_headroom, knobs.low_tier_headroom)
        self._favor_D = np.array([domain.weight for domain in fleet.cluster.domains]) ** knobs.favor
        self._favor_D /= self._favor_D.mean()
        called_DD = fleet.cluster.calls_DD().T
        self._callers_DD = called_DD / np.maximum(called_DD.sum(axis=1, keepdims=True), 0.25)
        self._foreseen_D = np.zeros(len(high_D))  # the demand at the top of a spike that was forecast
        top_D = np.array([domain.tier == "P0" for domain in fleet.cluster.domains])
        self._cover_D = 1 + np.where(top_D, knobs.p0_pool_headroom, knobs.pool_headroom)
        # A little over the least warm reserve, so that the dead zone's leavings move no node.
        self._warm = (WARM_POINTS[0] + 0.004) * fleet.cluster.pool_cores
        self._usual_D, self._pool = np.zeros(len(high_D)), 0.0  # cores
        self._needs: deque[float] = deque(maxlen=round(knobs.hold_minutes))

    def lead_D(self, picture: Picture, minutes: float, most: float) -> Floats:
        """The factor by which demand will have grown in `minutes` from now, if it goes on growing."""
        knobs = self.knobs
        growth_D = picture.growth_D + knobs.acceleration * picture.acceleration_D - knobs.calm_growth
        growth_D = np.maximum(growth_D, knobs.caller_growth * (self._callers_DD @ growth_D))
        lead_D = np.exp(np.minimum(np.maximum(growth_D, 0) * (picture.age_minutes + minutes), most))
        # A spike that was forecast has a known top.
        top_D = self._foreseen_D / (picture.demand_D + 1e-9)
        return np.where(top_D > 0.85, np.minimum(lead_D, np.maximum(top_D, 1)), lead_D)

    def command(
        self, picture: Picture, forecast_D4: Floats, previous: Orders | None, pool_factor: float = 1.0
    ) -> Orders:
        """`pool_factor` scales the rule's own idea of how large the pool needs to be."""
        knobs, cluster = self.knobs, self.fleet.cluster
        demand_D = picture.demand_D + 1e-9
        lift_D = np.fmax.reduce(forecast_D4[:, :3], axis=1) / np.maximum(picture.rate_D, 1e-9)
        lift_D = 1 + knobs.forecast_trust * np.fmax(lift_D - 1 - knobs.calm_lift, 0).clip(max=10)
        self._foreseen_D = np.where(lift_D > 1.4, demand_D * lift_D, 0.99 * self._foreseen_D)
        self._foreseen_D[self._foreseen_D < 0.85 * demand_D] = 0
        lead_D = self.lead_D(picture, knobs.pod_lead_minutes, knobs.most_pod_lead)
        load_D = demand_D * (1 + knobs.slow_gain * (picture.latency_D - knobs.slow_from).clip(0, 0.3))
        soon_D = load_D * np.maximum(lift_D**knobs.event_power, lead_D) * self._favor_D
        ahead_D = self.lead_D(picture, knobs.node_lead_minutes, knobs.most_node_lead)
        later_D = load_D * np.maximum(lift_D**knobs.event_buy_power, ahead_D)
        pool = self._resize(picture, float(later_D.sum()), pool_factor)
        kept = min(pool + self._warm, cluster.pool_cores)

        # Pods share the nodes that exist, so that none is left Pending behind another domain's slack.
        at_hand = min(kept, picture.nodes * cluster.nodes.cores) if picture.nodes else kept
        fair_D = soon_D * at_hand / soon_D.sum()
        if at_hand < soon_D.sum() * (1 + knobs.tight_headroom):
            # Too little for what is coming, so the present is served first.
            now_D = load_D * self.lead_D(picture, knobs.tight_lead_minutes, knobs.most_pod_lead)
            now_D *= 1 + knobs.tight_headroom
            claim_D = np.maximum(soon_D * (1 + knobs.tight_headroom) - now_D, 1e-9)
            left = max(at_hand * (1 + knobs.queueing) - now_D.sum(), 0)
            fair_D = now_D + claim_D * min(left / claim_D.sum(), 1)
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
        """The cores for all budgets together. They grow at once, and shrink after a long wait."""
        knobs, demand_D, usual_D = self.knobs, picture.demand_D, self._usual_D
        usual_D += (np.minimum(demand_D, (1 + knobs.usual_rise) * usual_D) - usual_D) / knobs.usual_minutes
        if picture.revealed > 0.05 or not 0.5 * demand_D.sum() < usual_D.sum() < 2 * demand_D.sum():
            usual_D[:] = demand_D
        need, nodes = (
            factor * max(usual_D @ self._cover_D, later * (1 + knobs.buy_headroom)),
            self.fleet.cluster.nodes,
        )
        if picture.nodes and len(self._needs):
            # Orders cannot be taken back, and those beyond what can boot at once come no sooner.
            batch = knobs.batches * nodes.booting_at_once
            need = min(need, max((picture.nodes + batch) * nodes.cores - self._warm, self._pool))
        self._needs.append(need)
        needed = max(self._needs)
        self._pool = min(max(self._pool, needed), needed * (1 + knobs.pool_band))
        return self._pool

    def deploy(self, picture: Picture, orders: Orders) -> Wants:
        scale_D = (1 + orders.headroom_D) * self.lead_D(
            picture, self.knobs.pod_lead_minutes, self.knobs.most_pod_lead
        )
        cores_A = picture.demand_A * scale_D[self.fleet.domain_A]
        cores_A *= 1 + self.knobs.strain_gain * (picture.strain_A - 1)
        return Wants(cores_A, cores_A)
