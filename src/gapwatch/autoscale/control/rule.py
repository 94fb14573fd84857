"""The rule: budgets in proportion to forecast demand, within a pool of nodes that changes reluctantly.

Every domain runs with slack. In a spike the rule lends that slack to whichever domain needs it, which takes
seconds, and buys nodes, which takes minutes, only for what the slack cannot cover.
"""

import numpy as np
from msgspec import Struct

from gapwatch.arrays import Floats
from gapwatch.autoscale.cluster import WARM_POINTS, Fleet
from gapwatch.autoscale.control.allocate import Wants
from gapwatch.autoscale.control.orders import Orders
from gapwatch.autoscale.control.picture import Picture


class Knobs(Struct, frozen=True):
    """Headrooms are shares of demand. benchmarks/tune_autoscale.py searches for these on training episodes."""

    high_tier_headroom: float = 0.62
    low_tier_headroom: float = 0.45
    tight_headroom: float = 0.33  # the least that a domain is squeezed to
    pool_headroom: float = 0.66  # over the cluster's usual demand
    pool_band: float = 0.06  # the pool shrinks only once it is this much too large
    usual_minutes: float = 60
    calm_growth: float = 0.015  # a minute; slower growth is noise
    pod_lead_minutes: float = 1.5
    budget_lead_minutes: float = 1.5
    most_lead: float = 0.35  # the furthest that growth is extrapolated
    far_trust: float = 1.0  # in the 30-minute forecast
    early_trust: float = 0.8  # how much of that forecast gets pods at once, in case an event starts early
    slow_gain: float = 0.3  # more headroom for a domain that is slow
    slow_from: float = 0.75
    strain_gain: float = 0.15  # more cores for an application that is slower than its neighbors


class Rule:
    def __init__(self, fleet: Fleet, knobs: Knobs | None = None) -> None:
        self.fleet, self.knobs = fleet, knobs or Knobs()
        high_D = np.array([domain.tier in ("P0", "P1") for domain in fleet.cluster.domains])
        self._easy_D = 1 + np.where(high_D, self.knobs.high_tier_headroom, self.knobs.low_tier_headroom)
        self._usual = self._pool = 0.0  # cores

    def lead_D(self, picture: Picture, minutes: float) -> Floats:
        """The factor by which demand will have grown in `minutes` from now, if it goes on growing."""
        growth_D = np.maximum(picture.growth_D - self.knobs.calm_growth, 0)
        return np.exp(np.minimum(growth_D * (picture.age_minutes + minutes), self.knobs.most_lead))

    def command(self, picture: Picture, forecast_D4: Floats, previous: Orders | None) -> Orders:
        knobs, cores = self.knobs, self.fleet.cluster.pool_cores
        demand_D = picture.demand_D + 1e-9
        lift_D3 = np.fmax(forecast_D4[:, :3] / np.maximum(picture.rate_D, 1e-9)[:, None], 1).clip(max=10)
        near_D, far_D = lift_D3[:, :2].max(axis=1), lift_D3[:, 2]
        pods_D = np.maximum(near_D, 1 + knobs.early_trust * (far_D - 1))
        nodes_D = np.maximum(pods_D, 1 + knobs.far_trust * (far_D - 1))
        slow_D = 1 + knobs.slow_gain * (picture.latency_D - knobs.slow_from).clip(0, 0.5)
        tight_D = (1 + knobs.tight_headroom) * slow_D
        least_D = demand_D * tight_D * np.maximum(nodes_D, self.lead_D(picture, knobs.budget_lead_minutes))

        demand = float(demand_D.sum())
        self._usual += (min(demand, 1.1 * self._usual) - self._usual) / knobs.usual_minutes
        if not 0.5 * demand < self._usual < 2 * demand:
            self._usual = demand
        needed = max(self._usual * (1 + knobs.pool_headroom), float(least_D.sum()))
        self._pool = min(max(self._pool, needed), needed * (1 + knobs.pool_band))

        # What the squeezed budgets leave goes first to those furthest from their easy headroom.
        easy_D = demand_D * self._easy_D * slow_D
        ease_D = np.maximum(1.15 * easy_D - least_D, 0.02 * demand_D)
        budget_D = least_D + (self._pool - least_D.sum()) * ease_D / ease_D.sum()
        ahead_D = demand_D * self.lead_D(picture, knobs.pod_lead_minutes)
        wanted_D = np.maximum(ahead_D * self._easy_D * slow_D, demand_D * pods_D * tight_D)
        rising_D = picture.growth_D > 2 * knobs.calm_growth
        return Orders(
            share_D=budget_D / cores,
            urgency_D=np.where(rising_D | (budget_D > 0.97 * easy_D) | (slow_D > 1), 1.0, 0.0),
            headroom_D=np.minimum(wanted_D, budget_D) / ahead_D - 1,
            kept=self._pool / cores + WARM_POINTS[0] + 0.004,
        )

    def deploy(self, picture: Picture, orders: Orders) -> Wants:
        scale_D = (1 + orders.headroom_D) * self.lead_D(picture, self.knobs.pod_lead_minutes)
        cores_A = picture.demand_A * scale_D[self.fleet.domain_A]
        cores_A *= 1 + self.knobs.strain_gain * (picture.strain_A - 1)
        return Wants(cores_A, cores_A)
