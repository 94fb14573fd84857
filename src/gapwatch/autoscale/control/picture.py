"""The best guess at the present that stale telemetry allows."""

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.autoscale.cluster import Fleet
from gapwatch.autoscale.plant import Telemetry

STALE_S = 300
"""Request metrics older than this count as missing."""
ASSUMED_UTILIZATION = 0.65
"""Of an application whose traffic has never been seen."""
_TINY = 1e-9


class Picture:
    """Demand is in cores. It is taken from request rates, because CPU stops rising when pods saturate."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.most_over_cpu = np.inf  # the most that a request is taken to cost, over what is now measured
        apps, domains = len(fleet.domain_A), len(fleet.cluster.domains)
        self.now_s = self.measured_s = -np.inf
        self.nodes = 0.0
        self.blind_A = np.ones(apps, np.bool_)  # these keep their last known values below
        self.demand_A, self.latency_A, self.requested_A, self.pending_A = np.zeros((4, apps))
        self.usual_A = np.zeros(apps)  # demand, averaged over the last few minutes
        self.strain_A = np.ones(apps)  # latency over its domain's, averaged for longer
        self.demand_D, self.rate_D, self.latency_D, self.cpu_D = np.zeros((4, domains))
        self.growth_D, self.acceleration_D = np.zeros((2, domains))  # of log demand, by the minute
        self._cost_A = np.full(apps, np.nan)  # core-seconds a request
        self._rate_A, self._cpu_A = np.zeros((2, apps))
        self._unmet_A = np.ones(apps, np.bool_)
        self.revealed = 0.0  # the largest share of a domain's demand that has just come into sight

    @property
    def age_minutes(self) -> float:
        return min(self.now_s - self.measured_s, STALE_S) / 60

    @property
    def requested_D(self) -> Floats:
        return self.fleet.total_D(self.requested_A)

    @property
    def pending_D(self) -> Floats:
        return self.fleet.total_D(self.pending_A)

    def update(self, seen: Telemetry) -> None:
        self.now_s, self.revealed = seen.now_s, 0.0
        fresh = seen.now_s - seen.requests_at_s <= STALE_S
        counted_A = np.isfinite(seen.replicas_A) & np.isfinite(seen.pending_A)
        known_A = counted_A & np.isfinite(seen.rate_A) & np.isfinite(seen.cpu_A) & fresh
        known_A &= np.minimum(seen.rate_A, seen.cpu_A) >= 0
        np.multiply(seen.replicas_A, self.fleet.request_A, out=self.requested_A, where=counted_A)
        np.multiply(seen.pending_A, self.fleet.request_A, out=self.pending_A, where=counted_A)
        self.nodes = seen.nodes if np.isfinite(seen.nodes) else self.nodes
        if fresh and seen.requests_at_s > self.measured_s:
            self._measure(seen, known_A)
            self.blind_A = ~known_A
        else:
            self.blind_A = self.blind_A | ~known_A

    def _measure(self, seen: Telemetry, known_A: np.ndarray) -> None:
        total_D, domain_A = self.fleet.total_D, self.fleet.domain_A
        minutes = min((seen.requests_at_s - self.measured_s) / 60, 60)
        self.measured_s = seen.requests_at_s
        self._rate_A = rate_A = np.where(known_A, seen.rate_A, self._rate_A)
        self._cpu_A = cpu_A = np.where(known_A, seen.cpu_A, self._cpu_A)
        cost_A = cpu_A / np.where(rate_A > 0, rate_A, np.nan)
        self._cost_A = np.where(np.isnan(self._cost_A), cost_A, self._cost_A)
        most_A = self.most_over_cpu * np.where(known_A & (cost_A > 0), cost_A, np.inf)
        np.minimum(self._cost_A, most_A, out=self._cost_A)
        self._unmet_A &= ~known_A
        guess_A = np.where(self._unmet_A, ASSUMED_UTILIZATION * self.requested_A, self.demand_A)
        demand_A = np.where(known_A, np.fmax(rate_A * self._cost_A, 0.9 * cpu_A), guess_A)

        before_A = np.where(self.blind_A, demand_A, self.demand_A)  # coming into sight is not growth
        revealed_D = total_D(before_A - self.demand_A)
        self.demand_A, self.demand_D = demand_A, total_D(demand_A)
        self.revealed = float((revealed_D / (self.demand_D + _TINY)).max())
        growth_D = np.log((self.demand_D + _TINY) / (total_D(before_A) + _TINY)) / max(minutes, 0.5)
        self.acceleration_D, self.growth_D = growth_D - self.growth_D, growth_D

        # The two feeds differ in age, so their ratio tells the cost only while traffic is steady.
        steady_A = (np.abs(growth_D) + np.abs(self.acceleration_D) < 0.04)[domain_A]
        steady_A &= known_A & (cpu_A < 0.9 * (self.requested_A - self.pending_A)) & np.isfinite(cost_A)
        np.add(self._cost_A, min(minutes / 15, 1) * (cost_A - self._cost_A), out=self._cost_A, where=steady_A)

        self.rate_D, self.cpu_D = total_D(rate_A), total_D(cpu_A)
        timed_A = np.isfinite(seen.latency_A)  # an application with no latency is not a fast one
        self.latency_A = np.where(timed_A, seen.latency_A.clip(0, 10), self.latency_A)
        self.latency_D = np.where(np.isfinite(seen.latency_D), seen.latency_D.clip(0, 10), self.latency_D)
        typical_D = total_D(self.latency_A * demand_A * timed_A) / (total_D(demand_A * timed_A) + _TINY)
        strain_A = ((self.latency_A + 0.01) / (typical_D + 0.01)[domain_A]).clip(0.7, 1.4)
        # In a squeeze a few cores move latency far, so those minutes count for less.
        calm_A = ((0.45 / typical_D.clip(0.45)) ** 3)[domain_A]
        self.strain_A += min(minutes / 20, 0.1) * calm_A * timed_A * (strain_A - self.strain_A)
        self.usual_A += min(minutes / 5, 1) * (demand_A - self.usual_A)
