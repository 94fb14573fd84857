"""One controller on one episode."""

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from gapwatch.arrays import Floats
from gapwatch.autoscale.cluster import TICK_S, Cluster
from gapwatch.autoscale.control.guardrail import Rung
from gapwatch.autoscale.control.loop import Decision
from gapwatch.autoscale.controllers import make_controller
from gapwatch.autoscale.measure import Figures, measure
from gapwatch.autoscale.sim import logs
from gapwatch.autoscale.sim.play import play
from gapwatch.autoscale.sim.scenarios import Episode
from gapwatch.autoscale.sim.simulator import SETTLING_TICKS, Simulator
from gapwatch.autoscale.threads import one_thread

BASELINES = ("hpa", "hpa_tuned")


class Match(NamedTuple):
    controller: str
    cluster: Cluster
    episode: Episode
    forecast_MD4: Floats | None  # the baselines read none
    checkpoint: Path | None = None


class Score(NamedTuple):
    controller: str
    scenario: str
    seed: int
    figures: Figures
    interventions: int
    times_real_time: float


class Played(NamedTuple):
    score: Score
    logs: dict[str, pl.DataFrame]  # "domains", and "cluster" unless it is a baseline
    nodes_T: Floats


def play_match(match: Match) -> Played:
    name, episode = match.controller, match.episode
    simulator = Simulator(match.cluster.with_tuned_hpa() if name == "hpa_tuned" else match.cluster, episode)
    controller = None if name in BASELINES else make_controller(name, simulator.fleet, match.checkpoint)
    decisions: list[Decision] = []
    with one_thread():
        began = time.thread_time()
        if controller is not None:
            assert match.forecast_MD4 is not None
            decisions = play(simulator, controller, match.forecast_MD4)
        while not simulator.done:
            simulator.step()
        speed = simulator.ticks * TICK_S / max(time.thread_time() - began, 1e-6)
    tables = {"domains": logs.domain_rows(simulator, decisions)}
    if decisions:
        tables["cluster"] = logs.cluster_rows(simulator, decisions)
    return Played(
        Score(name, episode.scenario, episode.seed, measure(simulator), _interventions(decisions), speed),
        tables,
        simulator.node_log["nodes"][SETTLING_TICKS : simulator.tick].astype(np.float64),
    )


def _interventions(decisions: list[Decision]) -> int:
    """The times that the guardrail took a domain from the policy, or held one as measuring began."""
    held_TD = np.array([decision.rung_D for decision in decisions[SETTLING_TICKS - 1 :]]) >= Rung.FREEZE
    return int((np.diff(held_TD, axis=0, prepend=False) & held_TD).sum())
