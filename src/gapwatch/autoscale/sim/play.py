"""Play an episode under a controller."""

from collections.abc import Collection

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.autoscale.cluster import TICK_S
from gapwatch.autoscale.control.loop import Controller, Decision, Loop, Outlook
from gapwatch.autoscale.forecasting import Forecaster
from gapwatch.autoscale.series import Series
from gapwatch.autoscale.sim.scenarios import HISTORY
from gapwatch.autoscale.sim.simulator import Simulator

GUARD_S = 5


def forecasts_MD4(simulator: Simulator, forecaster: Forecaster) -> Floats:
    """The forecast for each minute of an episode, from traffic as old as the request feed ever gets.

    Traffic does not depend on the controller, so these can all be made at once.
    """
    episode = simulator.episode
    at_M = HISTORY + np.arange(episode.minutes + 1) - -(-simulator.cluster.feeds.requests_s[1] // 60)
    rows = [
        forecaster.predict(name, Series(series.start, series.values * rate, series.planned), at_M)
        for (name, series), rate in zip(episode.traffic.series().items(), simulator.rate_D, strict=True)
    ]
    return np.stack(rows, axis=1)


def outlook(simulator: Simulator, forecast_MD4: Floats) -> Outlook:
    return lambda now_s: forecast_MD4[int(now_s - simulator.start_s) // 60]


def step(simulator: Simulator, loop: Loop) -> None:
    """Let ten seconds pass, with the guardrail's timer running."""
    begun_s = simulator.start_s + simulator.tick * TICK_S
    simulator.step()
    for seconds in range(GUARD_S, TICK_S + 1, GUARD_S):
        loop.guard(begun_s + seconds)


def follow(simulator: Simulator, loop: Loop) -> list[Decision]:
    """Run to the episode's end. The decisions are those for every tick but the first."""
    decisions = []
    while not simulator.done:
        decisions.append(loop.tick())
        step(simulator, loop)
    return decisions


def play(
    simulator: Simulator, controller: Controller, forecast_MD4: Floats, canary: Collection[str] | None = None
) -> list[Decision]:
    return follow(simulator, Loop(simulator, controller, outlook(simulator, forecast_MD4), canary))
