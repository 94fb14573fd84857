"""An episode as tables that `gapwatch scan` and `gapwatch gate` read."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from gapwatch.autoscale import rewards
from gapwatch.autoscale.cluster import TICK_S
from gapwatch.autoscale.control.guardrail import Rung
from gapwatch.autoscale.control.loop import Decision
from gapwatch.autoscale.sim.simulator import SETTLING_TICKS, Simulator

_COSTS = ("cost", "thrash", "waste", "floor")
TERMS = [f"{name}_term" for name in _COSTS]
"""The columns of `cluster_rows` to declare to the gap detector: what the reward charges for by design.

Its other components are meant to stand for the outcome. They are named `reward_*`, and stay in the search.
"""


def _index(simulator: Simulator, each: int) -> dict[str, pl.Series | pl.Expr]:
    episode, tick_T = simulator.episode, np.arange(SETTLING_TICKS, simulator.tick).repeat(each)
    return {
        "episode": pl.lit(f"{episode.scenario}-{episode.seed}"),
        "scenario": pl.lit(episode.scenario),
        "step": pl.Series(tick_T - SETTLING_TICKS),
        "time": pl.Series((simulator.start_s + tick_T * TICK_S) * 10**6).cast(pl.Datetime("us", "UTC")),
    }


def _measured(simulator: Simulator, decisions: Sequence[Decision]) -> Sequence[Decision]:
    return decisions[len(decisions) - (simulator.tick - SETTLING_TICKS) :] if decisions else []


def domain_rows(simulator: Simulator, decisions: Sequence[Decision] = ()) -> pl.DataFrame:
    """A row for each measured tick and domain. Plain HPA makes no decisions, and so has no budgets."""
    domains, log = simulator.cluster.domains, simulator.domain_log[SETTLING_TICKS : simulator.tick]
    columns = {
        "latency_ratio": log["latency"],
        "met_slo": log["latency"] <= 1,
        "error_rate": log["errors"],
        **{
            f"{name}_cores": log[name]
            for name in ("demand", "used", "requested", "excess", "pending", "cold")
        },
    }
    if decisions := _measured(simulator, decisions):
        columns |= {
            "budget_cores": np.array([d.orders.share_D for d in decisions]) * simulator.cluster.pool_cores,
            "urgency": np.array([d.orders.urgency_D for d in decisions]),
            "headroom": np.array([d.orders.headroom_D for d in decisions]),
            "intervened": np.array([d.rung_D for d in decisions]) >= Rung.FREEZE,
        }
    return pl.DataFrame().select(
        **_index(simulator, len(domains)),
        domain=pl.Series([domain.name for domain in domains] * len(log)),
        tier=pl.Series([domain.tier for domain in domains] * len(log)),
        **{name: pl.Series(values.ravel()) for name, values in columns.items()},
    )


def cluster_rows(simulator: Simulator, decisions: Sequence[Decision]) -> pl.DataFrame:
    """A row for each measured tick, with the Commander's reward, its terms and the outcome it stands for.

    The outcome is SLO adherence by degree, since the share of domains within the SLO hardly ever moves.
    """
    decisions, ticks = _measured(simulator, decisions), slice(SETTLING_TICKS, simulator.tick)
    log, nodes = simulator.domain_log[ticks], simulator.node_log[ticks]
    terms = rewards.commander_terms(simulator, decisions)
    share_TD = np.array([decision.orders.share_D for decision in decisions])
    budget_TD = share_TD * simulator.cluster.pool_cores
    columns = {
        "reward": rewards.total(terms, rewards.COMMANDER),
        "outcome": rewards.adherence(log["latency"]).mean(axis=1),
        **{f"{name}_term" if name in _COSTS else f"reward_{name}": term for name, term in terms.items()},
        "nodes": nodes["nodes"],
        "queued_nodes": nodes["queued"],
        "pending_cores": log["pending"].sum(axis=1),
        "budget_cut": np.maximum(-np.diff(share_TD, axis=0, prepend=share_TD[:1]), 0).sum(axis=1),
        "worst_latency_ratio": log["latency"].max(axis=1),
        "latency_swing": np.abs(np.diff(log["latency"], axis=0, prepend=log["latency"][:1])).mean(axis=1),
    }
    for d, name in enumerate(simulator.cluster.names):
        columns[f"{name}_idle_budget"] = 1 - log["used"][:, d] / budget_TD[:, d]
    return pl.DataFrame().select(
        **_index(simulator, 1), **{name: pl.Series(values) for name, values in columns.items()}
    )
