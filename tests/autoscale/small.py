"""A cluster that is quick to simulate."""

import tempfile
from pathlib import Path

from gapwatch.autoscale.cluster import load_cluster
from gapwatch.autoscale.control.loop import Loop
from gapwatch.autoscale.control.rule import Rule
from gapwatch.autoscale.forecasting import smoothing
from gapwatch.autoscale.sim import play
from gapwatch.autoscale.sim.scenarios import episode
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


def loop_on(simulator, controller=None):
    outlook = play.outlook(simulator, play.forecasts_MD4(simulator, smoothing()))
    return Loop(simulator, controller or Rule(simulator.fleet), outlook)


def run(loop, ticks):
    decisions = []
    for _ in range(ticks):
        decisions.append(loop.tick())
        play.step(loop.plant, loop)
    return decisions
