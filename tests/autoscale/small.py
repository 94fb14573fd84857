"""A cluster that is quick to simulate."""

import tempfile
from pathlib import Path

import numpy as np

from gapwatch.autoscale.cluster import load_cluster
from gapwatch.autoscale.control.loop import Loop
from gapwatch.autoscale.control.rule import Rule
from gapwatch.autoscale.forecasting import smoothing
from gapwatch.autoscale.sim import play
from gapwatch.autoscale.sim.scenarios import HISTORY, episode
from gapwatch.autoscale.sim.simulator import Simulator

TOML = """
[nodes]
cores = 16
most = 400

[[domain]]
name = "shop"
tier = "P0"
weight = 1.0
floor = 0.1
slo_ms = 200
apps = 20
pods = 2000

[[domain]]
name = "jobs"
tier = "P2"
weight = 0.5
floor = 0.05
slo_ms = 5000
apps = 10
pods = 1000
"""

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "cluster.toml").write_text(TOML)
    CLUSTER = load_cluster(Path(folder, "cluster.toml"))


def simulate(scenario="ordinary", seed=0, minutes=10, kind=Simulator):
    return kind(CLUSTER, episode(CLUSTER, scenario, seed, minutes=minutes))


def stepped_up(minutes, kind=Simulator):
    """Traffic rises by half from minute 20 to 30, and stays there."""
    drawn = episode(CLUSTER, "ordinary", 0, minutes=minutes)
    level_MD = drawn.traffic.level_MD
    level_MD *= np.interp(np.arange(len(level_MD)) - HISTORY, [20, 30], [1, 1.5])[:, None]
    return kind(CLUSTER, drawn)


def loop_on(simulator, controller=None, kind=Loop):
    outlook = play.outlook(simulator, play.forecasts_MD4(simulator, smoothing()))
    return kind(simulator, controller or Rule(simulator.fleet), outlook)


def run(loop, ticks):
    decisions = []
    for _ in range(ticks):
        decisions.append(loop.tick())
        play.step(loop.plant, loop)
    return decisions
