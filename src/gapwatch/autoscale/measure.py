"""The figures by which controllers are compared. docs/autoscale-simulator.md defines them."""

import numpy as np
from msgspec import Struct

from gapwatch.arrays import Bools
from gapwatch.autoscale.cluster import TICK_S, TIERS, Tier
from gapwatch.autoscale.sim.simulator import SETTLING_TICKS, Simulator

OVERPROVISIONING_LIMITS: dict[Tier, float] = {"P0": 0.30, "P1": 0.30, "P2": 0.25, "P3": 0.25}


class Figures(Struct, frozen=True, kw_only=True):
    """One episode's results."""

    breach_ticks: int
    node_churn: int
    cascades: int
    node_hours: float
    overprovisioning: dict[Tier, float]  # only the tiers that the cluster has
    final_nodes: int  # shows removals that a controller has only put off
    stampede_ticks: int
    inversion_ticks: int
    longest_degraded_s: int  # that any domain stayed above 1.2 times its SLO


def _stretches(holds_T: Bools) -> np.ndarray:
    """The lengths of the unbroken runs of True.

    >>> _stretches(np.array([True, True, False, True])).tolist()
    [2, 1]
    """
    return np.diff(np.flatnonzero(np.diff(holds_T, prepend=False, append=False)))[::2]


def measure(simulator: Simulator) -> Figures:
    cluster = simulator.cluster
    log = simulator.domain_log[SETTLING_TICKS : simulator.tick]
    nodes = simulator.node_log[SETTLING_TICKS : simulator.tick]
    breach_TD = log["latency"] > 1
    tier_D = np.array([TIERS.index(domain.tier) for domain in cluster.domains])
    # Starved: in breach with pods that fit nowhere. At ease: within the SLO on more than it needs.
    starved_T = np.where(breach_TD & (log["pending"] > 0), tier_D, len(TIERS)).min(axis=1)
    at_ease_T = np.where(~breach_TD & (log["excess"] > 0.15 * log["requested"]), tier_D, -1).max(axis=1)
    degraded = [_stretches(above_T).max(initial=0) for above_T in (log["latency"] > 1.2).T]
    return Figures(
        breach_ticks=int(breach_TD.sum()),
        node_churn=int(nodes["added"].sum() + nodes["removed"].sum()),
        cascades=len(_stretches(breach_TD.sum(axis=1) >= 2)),
        node_hours=float(nodes["nodes"].sum() * TICK_S / 3600),
        overprovisioning={
            tier: float(log["excess"][:, tier_D == i].sum() / log["requested"][:, tier_D == i].sum())
            for i, tier in enumerate(TIERS)
            if i in tier_D
        },
        final_nodes=int(nodes["nodes"][-1]),
        stampede_ticks=int((nodes["queued"] > cluster.nodes.booting_at_once).sum()),
        inversion_ticks=int((starved_T < at_ease_T).sum()),
        longest_degraded_s=int(max(degraded) * TICK_S),
    )
