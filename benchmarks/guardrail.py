"""Seconds from a P0 breach to each rung of the guardrail, with its bounds written.

python benchmarks/guardrail.py

In the `shock` scenario, a breach starts with the first tick in which the top domain's true latency or errors
reach the rung's level. The last row is on the wall clock: a real Sentry beside a policy that never returns.
"""

import argparse
import threading
import time
from statistics import median

import numpy as np

from gapwatch.autoscale.cluster import TICK_S, load_cluster
from gapwatch.autoscale.control.guardrail import LADDERS, Rung
from gapwatch.autoscale.control.loop import Loop
from gapwatch.autoscale.control.rule import Rule
from gapwatch.autoscale.control.sentry import Sentry
from gapwatch.autoscale.forecasting import smoothing
from gapwatch.autoscale.plant import Pulse
from gapwatch.autoscale.sim import play
from gapwatch.autoscale.sim.scenarios import episode
from gapwatch.autoscale.sim.simulator import SETTLING_TICKS, Simulator

TARGET_S, TOP = 25, 0
LEVELS = {rung: level for rung, level, _ in LADDERS["P0"]}
cluster = load_cluster()


class StaleFeed(Simulator):
    """The guardrail gets the policy's telemetry, as in HiRL-Scale."""

    def pulse(self):
        old = self.domain_log[int(self.observe().requests_at_s - self.start_s) // TICK_S]
        return Pulse(old["latency"], old["errors"])


class TimedLoop(Loop):
    def __init__(self, simulator):
        forecast_MD4 = play.forecasts_MD4(simulator, smoothing())
        super().__init__(simulator, Rule(simulator.fleet), play.outlook(simulator, forecast_MD4))
        self.reached_s = {}

    def guard(self, now_s):
        changed = super().guard(now_s)
        top_A = self.fleet.domain_A == TOP
        plain = np.array_equal(self.plant.apps["high"][top_A], self.fleet.most_A[top_A])
        for rung in LEVELS:
            if self.guardrail.rung_D[TOP] >= rung and (plain or rung < Rung.REVERT):
                self.reached_s.setdefault(rung, now_s)
        return changed


def simulated(seed, kind=Simulator, hung=False):
    simulator = kind(cluster, episode(cluster, "shock", seed, minutes=30))
    loop = TimedLoop(simulator)
    while not simulator.done:
        if not hung or simulator.tick < SETTLING_TICKS:
            loop.tick()
        play.step(simulator, loop)
    log = simulator.domain_log[:, TOP]
    strain_T = np.maximum(log["latency"], log["errors"] / cluster.domains[TOP].error_limit)
    began_s = {
        rung: simulator.start_s + TICK_S * np.argmax(strain_T >= level) for rung, level in LEVELS.items()
    }
    return {rung: loop.reached_s.get(rung, np.inf) - began_s[rung] for rung in LEVELS}


def on_the_wall_clock():
    simulator = Simulator(cluster, episode(cluster, "ordinary", 0, minutes=30))
    loop, reverted = TimedLoop(simulator), threading.Event()
    loop.tick()
    loop.controller.deploy = lambda *_: threading.Event().wait()
    threading.Thread(target=loop.tick, daemon=True).start()
    with Sentry(loop, on_change=lambda _, rung_D: rung_D[TOP] == Rung.REVERT and reverted.set()):
        time.sleep(0.05)  # just after a reading, which is the worst moment
        simulator.domain_log["latency"][simulator.tick - 1, TOP] = 3
        began_s = time.time()
        reverted.wait(60)
        waited_s = time.time() - began_s
    return {rung: waited_s if rung in loop.reached_s else np.inf for rung in LEVELS}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=20)
seeds = range(parser.parse_args().seeds)
print(f"{'median (longest)':<26}", *(f"{rung.name.lower():>14}" for rung in LEVELS))
rows = {
    "fast feed": [simulated(seed) for seed in seeds],
    "the policy's stale feed": [simulated(seed, StaleFeed) for seed in seeds],
    "fast feed, policy hung": [simulated(seed, hung=True) for seed in seeds],
    "the same, wall clock": [on_the_wall_clock()],
}
for name, runs in rows.items():
    columns = [[run[rung] for run in runs] for rung in LEVELS]
    print(f"{name:<26}", *(f"{median(one):.0f} s ({max(one):.0f} s)".rjust(14) for one in columns))
if max(max(run.values()) for name, runs in rows.items() if "stale" not in name for run in runs) > TARGET_S:
    raise SystemExit(f"That is over the target of {TARGET_S} s.")
