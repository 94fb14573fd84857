"""The named reward terms of the Commander and the Soldiers, each about -1 to 1.

They are paid from the simulator's truth, which no policy sees. Arrays have ticks (T) on their first axis.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.autoscale.cluster import MOST_GROUPS, TICK_S, Fleet
from gapwatch.autoscale.control.guardrail import Rung
from gapwatch.autoscale.control.loop import Decision
from gapwatch.autoscale.measure import OVERPROVISIONING_LIMITS
from gapwatch.autoscale.sim.simulator import Simulator

COMMANDER = {
    "adherence": 1.0,
    "degradation": 0.9,
    "guardrail": 0.9,
    "margin": 0.8,
    "cost": 0.45,
    "thrash": 0.44,
    "waste": 0.15,
    "foresight": 0.1,
    "floor": 0.05,
}
SOLDIER = {
    "adherence": 1.0,
    "guardrail": 0.5,
    "alignment": 0.4,
    "budget": 0.3,
    "oscillation": 0.1,
    "cold": 0.1,
}
SHAPING = frozenset({"thrash", "waste", "foresight", "alignment", "oscillation", "cold"})
"""These are eased in over training. The others, the floor among them, count from the first step."""

SAFE_HEADROOM = 0.25


def adherence(latency: Floats) -> Floats:
    """
    >>> adherence(np.array([0.75, 1, 1.5, 9])).tolist()
    [0.5, 0.0, -0.5, -1.0]
    """
    return np.sqrt(np.maximum(1 - latency, 0)) - np.clip(latency - 1, 0, 1)


def total(terms: Mapping[str, Floats], weights: Mapping[str, float], shaping: float = 1.0) -> Floats:
    weighed = [terms[name] * weight * (shaping if name in SHAPING else 1) for name, weight in weights.items()]
    return np.asarray(sum(weighed))


def commander_terms(simulator: Simulator, decisions: Sequence[Decision]) -> dict[str, Floats]:
    """The terms for the simulator's latest ticks, one for each of the decisions."""
    cluster, fleet, ticks = (
        simulator.cluster,
        simulator.fleet,
        slice(simulator.tick - len(decisions), simulator.tick),
    )
    log, nodes = simulator.domain_log[ticks], simulator.node_log[ticks]
    weight_D = np.array([domain.weight for domain in cluster.domains])
    limit_D = np.array([OVERPROVISIONING_LIMITS[domain.tier] for domain in cluster.domains])
    share_TD = np.array([decision.orders.share_D for decision in decisions])
    forecast_TD = np.array([decision.forecast_D4[:, 1] for decision in decisions]) * simulator.cost_D
    # Foresight is the part of a forecast spike that the budget does not yet cover. It is never positive,
    # so no cut earns it, and it grows with the size of the spike.
    uncovered_TD = forecast_TD * (1 + SAFE_HEADROOM) - share_TD * cluster.pool_cores
    uncovered_TD = np.fmin(np.fmax(uncovered_TD, 0), np.fmax(forecast_TD - log["demand"], 0))
    most_booted = cluster.nodes.booting_at_once * TICK_S / max(sum(cluster.nodes.boot_s) / 2, TICK_S)
    return {
        "adherence": adherence(log["latency"]).mean(axis=1),
        "degradation": -(weight_D * np.clip(log["latency"] - 1, 0, 1)).max(axis=1),
        "guardrail": -np.array([max(decision.rung_D) >= Rung.FREEZE for decision in decisions], np.float64),
        # Breaches are too rare to learn from, so nearly having one counts too.
        "margin": -np.clip((log["latency"].max(axis=1) - 0.9) / 0.2, 0, 1),
        "cost": 1 - 2 * nodes["nodes"] / cluster.nodes.most,
        # Nodes come in batches, so this is about -1 on average while the provisioner runs flat out.
        "thrash": -(nodes["added"] + nodes["removed"]) / most_booted,
        "waste": -np.clip((log["excess"] / (log["requested"] + 1e-9) - limit_D) * 10, 0, 1).mean(axis=1),
        "foresight": -np.minimum(5 * uncovered_TD.sum(axis=1) / log["demand"].sum(axis=1), 1),
        "floor": -np.exp(-10 * (share_TD / np.maximum(fleet.floor_D, 1e-9) - 1)).mean(axis=1),
    }


def _by_group(fleet: Fleet, values_A: Floats) -> Floats:
    domains = len(fleet.cluster.domains)
    sums = np.bincount(fleet.domain_A * MOST_GROUPS + fleet.group_A, values_A, domains * MOST_GROUPS)
    return sums.reshape(domains, MOST_GROUPS).astype(np.float64, copy=False)


def soldier_terms(simulator: Simulator, decision: Decision, released_D: Floats) -> dict[str, Floats]:
    """The terms of the latest tick, for each domain.

    A Soldier answers for the part of its budget that the Commander's headroom releases; the rest stands by as
    empty nodes. Both budget terms peak where it spends just that.
    """
    fleet, log, orders = simulator.fleet, simulator.domain_log[simulator.tick - 1], decision.orders
    demand_A, requested_A = simulator.cores_A()
    demand_DG, spent_DG = _by_group(fleet, demand_A), _by_group(fleet, requested_A)
    budget_D = np.minimum(orders.share_D * fleet.cluster.pool_cores, released_D)
    off_D = np.abs(spent_DG.sum(axis=1) / (budget_D + 1e-9) - 1)
    norms_D = np.linalg.norm(spent_DG, axis=1) * np.linalg.norm(demand_DG, axis=1) + 1e-9
    return {
        "adherence": adherence(log["latency"]),
        "guardrail": -1.0 * (np.array(decision.rung_D) >= Rung.FREEZE),
        "alignment": (spent_DG * demand_DG).sum(axis=1) / norms_D * np.maximum(1 - off_D, 0),
        "budget": -np.minimum(5 * off_D, 1),
        "oscillation": -np.minimum(20 * log["moved"] / (log["requested"] + 1e-9), 1),
        "cold": -np.minimum(4 * log["cold"] / (log["requested"] + 1e-9), 1),
    }
