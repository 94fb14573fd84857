"""The journal's rows. NaN is written as null."""

from collections import deque
from collections.abc import Collection

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.autoscale.control.guardrail import Rung
from gapwatch.autoscale.control.loop import Decision, Loop
from gapwatch.autoscale.kube.hpas import Hpa
from gapwatch.autoscale.kube.plant import KubePlant
from gapwatch.autoscale.rewards import SAFE_HEADROOM

Row = dict[str, object]
Ceilings = deque[tuple[float, Floats]]
"""Those of the latest ticks, by time and domain."""


def change(old: Hpa, new: Hpa, reason: str) -> Row:
    names = "min", "max", "old_min", "old_max", "owner_min", "owner_max"
    numbers = dict(zip(names, (*new.bounds, *old.bounds, *new.owners), strict=True))
    return {"hpa": new.key, "domain": new.domain, "reason": reason, **numbers}


def decided_change(loop: Loop, a: int, old: Hpa, new: Hpa, left_out: str | None) -> Row:
    """With what was known of the application. The reasons come in the order in which the loop heeds them."""
    picture, d = loop.picture, loop.fleet.domain_A[a]
    rung, blind = loop.guardrail.rung_D[d], picture.blind_A[a]
    reasons = {
        left_out: left_out,
        "guardrail revert": rung == Rung.REVERT,
        "probe silent": rung == Rung.SILENT,
        "no telemetry": blind,
        "guardrail freeze": rung == Rung.FREEZE,
    }
    row = change(old, new, next((str(why) for why, holds in reasons.items() if holds), "policy"))
    if blind or loop.orders is None:
        return row
    return row | {
        "replicas": round(picture.requested_A[a] / loop.fleet.request_A[a]),
        "demand_cores": round(float(picture.demand_A[a]), 3),
        "headroom": round(float(loop.orders.headroom_D[d]), 3),
        "urgency": round(float(loop.orders.urgency_D[d]), 3),
    }


def domains(
    loop: Loop, plant: KubePlant, decision: Decision, live: Collection[str] | None, ceilings: Ceilings
) -> list[Row]:
    """One for each domain that has applications. `live` names those we write to, and is None in shadow."""
    fleet, picture, orders, pulse = loop.fleet, loop.picture, decision.orders, plant.last_pulse
    blind_D = fleet.total_D(decision.blind_A.astype(np.float64)) / np.maximum(np.diff(fleet.first_D), 1)
    seen_D = np.where(blind_D < 1, 1, np.nan)
    # Only what is in sight counts, or the ceilings handed back for the rest would pass for cover.
    demand_D, floor_D, ceiling_D, requested_D, pending_D = (
        fleet.total_D(np.where(decision.blind_A, 0, cores_A)) * seen_D
        for cores_A in (
            picture.demand_A,
            *(bound_A * fleet.request_A for bound_A in decision.bounds),
            picture.requested_A,
            picture.pending_A,
        )
    )
    # Demand is judged against the ceilings that stood when it came, and not those that were set from it.
    ceilings.append((decision.now_s, ceiling_D))
    then_D = next(
        (old_D for at_s, old_D in reversed(ceilings) if at_s <= picture.measured_s), np.nan * seen_D
    )
    numbers = {
        "latency_ratio": pulse.latency_D,
        "error_rate": pulse.errors_D,
        "demand_cores": demand_D,
        "requested_cores": requested_D,
        "pending_cores": pending_D,
        "floor_cores": floor_D,
        "ceiling_cores": ceiling_D,
        "budget_cores": orders.share_D * fleet.cluster.pool_cores,
        "urgency": orders.urgency_D,
        "headroom": orders.headroom_D * seen_D,
        "requests_per_s": picture.rate_D * seen_D,
        "forecast_15": decision.forecast_D4[:, 1],
        "blind_share": blind_D,
    }
    return [
        {
            "domain": domain.name,
            "tier": domain.tier,
            "role": "shadow" if live is None else "canary" if domain.name in live else "bystander",
            "guardrail": decision.rung_D[d].name.lower(),
            "intervened": decision.rung_D[d] >= Rung.FREEZE,
            "met_slo": _at_most(pulse.latency_D[d], 1),
            "covered": _at_most(demand_D[d] * (1 + SAFE_HEADROOM), then_D[d]),
            **{name: float(f"{values_D[d]:.6g}") for name, values_D in numbers.items()},
            "kept_nodes": plant.nodes,
        }
        for d, domain in enumerate(fleet.cluster.domains)
        if domain.name in plant.roster.workloads
    ]


def _at_most(value: float, limit: float) -> bool | None:
    return None if np.isnan(value + limit) else bool(value <= limit)
