"""Episodes played by a policy that is not exploring, as the rows that gates and the gap detector read."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from gapwatch.autoscale import forecasting
from gapwatch.autoscale.cluster import TICK_S, Cluster
from gapwatch.autoscale.control.loop import Loop
from gapwatch.autoscale.learning.envs import Setting
from gapwatch.autoscale.learning.workshop import STAGES
from gapwatch.autoscale.plant import Shadow
from gapwatch.autoscale.rewards import SAFE_HEADROOM
from gapwatch.autoscale.sim import logs, play
from gapwatch.autoscale.sim.scenarios import history
from gapwatch.autoscale.threads import in_processes, one_thread

FIRST_SEED = 10**10
"""Past every seed that training draws or `evaluate` accepts. Each stage starts at its own multiple."""
_BATCH = 4  # episodes that a worker is sent at once, with one copy of the networks and the forecaster
_WORTH_A_WORKER = 1000  # simulated minutes. Fewer are over before a process has loaded PyTorch


class Rows(NamedTuple):
    gated: pl.DataFrame
    rewarded: pl.DataFrame  # with a reward and an outcome


def trial(setting: Setting, episodes: int, stage: str = "", workers: int = 1) -> Iterator[Rows]:
    """Each episode's rows, in order. The shadow and canary stages hand the policy less of the cluster."""
    batches = [range(episodes)[first : first + _BATCH] for first in range(0, episodes, _BATCH)]
    workers = min(workers, len(batches), episodes * setting.minutes // _WORTH_A_WORKER)
    for batch in in_processes(partial(_batch, setting, stage), batches, workers):
        yield from batch


def _batch(setting: Setting, stage: str, numbers: range) -> list[Rows]:
    with one_thread():
        return [_episode(setting, stage, number) for number in numbers]


def _episode(setting: Setting, stage: str, number: int) -> Rows:
    names, scenarios = setting.cluster.names, len(setting.scenarios)
    first_seed = FIRST_SEED * (1 + (STAGES.index(stage) if stage else 0))
    simulator, controller, forecast_MD4 = setting.start(first_seed * scenarios + number)
    canary = [names[number // scenarios % len(names)]] if stage == "canary" else None
    plant = Shadow(simulator) if stage == "shadow" else simulator
    decisions = play.follow(simulator, Loop(plant, controller, play.outlook(simulator, forecast_MD4), canary))
    rows = logs.domain_rows(simulator, decisions).with_columns(
        ok=pl.col("met_slo") & ~pl.col("intervened"),
        strain=pl.max_horizontal("latency_ratio", 2.0 * pl.col("intervened")),
        overprovisioning=pl.col("excess_cores") / pl.col("requested_cores"),
    )
    if canary:
        rows = rows.with_columns(
            role=pl.when(pl.col("domain").is_in(canary)).then(pl.lit("canary")).otherwise(pl.lit("bystander"))
        )
    if stage == "shadow":
        fleet, measured = simulator.fleet, decisions[-len(rows) // len(names) :]
        ceiling = np.concatenate([fleet.total_D(d.bounds.high_A * fleet.request_A) for d in measured])
        rows = rows.with_columns(
            covered=pl.Series(ceiling) >= pl.col("demand_cores") * (1 + SAFE_HEADROOM),
            patches_per_s=pl.Series(np.repeat([d.patches / TICK_S for d in measured], len(names))),
        )
    return Rows(rows, logs.cluster_rows(simulator, decisions))


def forecast_trial(forecaster: forecasting.Forecaster, cluster: Cluster, days: int) -> Rows:
    """The forecaster's reward is its quantile loss, negated, and its outcome the error that matters."""
    rows = forecasting.backtest(forecaster, history(cluster, days, held_out=True), every=3)
    miss = pl.col("actual") / pl.col("p80_15") - 1
    rewarded = rows.select(
        episode=pl.format("{}-{}", "domain", pl.col("time").dt.date()),
        step=pl.int_range(pl.len()).over("domain", pl.col("time").dt.date()),
        reward=-pl.max_horizontal(0.8 * miss, -0.2 * miss),
        outcome=-(pl.col("p50_15") / pl.col("actual") - 1).abs(),
        spread=(pl.col("p90_15") - pl.col("p10_15")) / pl.col("p50_15"),
        expected_change=pl.col("p50_15") / pl.col("last_value") - 1,
    )
    return Rows(rows, rewarded)
