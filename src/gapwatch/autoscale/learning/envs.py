"""The simulator as Gymnasium environments, one for each level. Episodes end by time limit alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gapwatch.arrays import Floats
from gapwatch.autoscale import rewards
from gapwatch.autoscale.cluster import Cluster, load_cluster
from gapwatch.autoscale.control.allocate import STICKINESS
from gapwatch.autoscale.control.loop import Loop
from gapwatch.autoscale.control.orders import Orders
from gapwatch.autoscale.control.picture import Picture
from gapwatch.autoscale.forecasting import Forecaster, smoothing
from gapwatch.autoscale.learning import commander, soldiers
from gapwatch.autoscale.learning.policy import Actors, Learned
from gapwatch.autoscale.sim import play, state
from gapwatch.autoscale.sim.scenarios import ADVERSARIAL, HISTORY, MEASURED, episode
from gapwatch.autoscale.sim.simulator import Simulator
from gapwatch.autoscale.sim.traffic import wander

Observation = dict[str, NDArray[np.float32]]
Action = NDArray[np.float32]
Step = tuple[Observation, float, bool, bool, dict[str, Any]]


@dataclass(frozen=True)
class Setting:
    """What episodes are drawn from, and who plays the level that is not learning."""

    cluster: Cluster = field(default_factory=load_cluster)
    scenarios: Sequence[str] = ADVERSARIAL
    forecaster: Forecaster = field(default_factory=smoothing)
    actors: Actors = field(default_factory=Actors)
    minutes: int = MEASURED
    held_out: bool = False
    fixed_budgets: bool = False
    forecast_noise: tuple[float, float] = 0.0, 0.0
    largest_of: int = 1  # so many episodes are drawn, and the one with the largest spike is played

    def start(self, number: int) -> tuple[Simulator, Learned, Floats]:
        """Episode `number`: its simulator, its controller and its forecasts."""
        seed, which = divmod(number, len(self.scenarios))
        draw = partial(
            episode, self.cluster, self.scenarios[which], held_out=self.held_out, minutes=self.minutes
        )
        seeds = range(seed * self.largest_of, (seed + 1) * self.largest_of)
        drawn = max(map(draw, seeds), key=lambda one: one.spike)
        simulator, rng = Simulator(self.cluster, drawn), np.random.default_rng(drawn.noise_seed + 1)
        if self.fixed_budgets:
            blank_MD4 = np.full((drawn.minutes + 1, len(self.cluster.domains), 4), np.nan)
            return simulator, _OnFixedBudgets(simulator, self.actors, rng, self.held_out), blank_MD4
        forecast_MD4 = play.forecasts_MD4(simulator, self.forecaster)
        noise_MD = wander(rng, forecast_MD4.shape[:2], rng.uniform(*self.forecast_noise), 10)
        forecast_MD4[:, :, :3] *= np.exp(noise_MD)[:, :, None]
        return simulator, Learned(simulator.fleet, self.actors), forecast_MD4


class _OnFixedBudgets(Learned):
    """Budgets that hold all episode, between tight and easy for each domain's peak.

    Training gets less headroom than the gate does, since only then does it matter how a budget is spent.
    """

    def __init__(
        self, simulator: Simulator, actors: Actors, rng: np.random.Generator, held_out: bool
    ) -> None:
        super().__init__(simulator.fleet, actors)
        peak_D = np.array(
            [series.values[HISTORY:].max() for series in simulator.episode.traffic.series().values()]
        )
        cores_D = peak_D * simulator.rate_D * simulator.cost_D * rng.uniform(1.25, 1.6, len(peak_D))
        urgency_D = rng.uniform(0, 1 if held_out else 0.1, len(peak_D))
        headroom_D = rng.uniform(*((0.3, 0.65) if held_out else (0.2, 0.35)), len(peak_D))
        self._orders = Orders(cores_D / simulator.cluster.pool_cores, urgency_D, headroom_D, 1.0)

    def command(self, picture: Picture, forecast_D4: Floats, previous: Orders | None) -> Orders:
        return self._orders


class _Env(gymnasium.Env[Observation, Action]):
    """`reset(options={"episode": n})` picks an episode. `info["terms"]` has the reward's terms by name."""

    def __init__(
        self, setting: Setting, shapes: dict[str, tuple[int, ...]], actions: tuple[int, ...]
    ) -> None:
        self.setting = setting
        self.shaping = 1.0
        self.observation_space = spaces.Dict(
            {name: spaces.Box(-10, 10, shape) for name, shape in shapes.items()}
        )
        self.action_space = spaces.Box(-1, 1, actions)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        number = options["episode"] if options else int(self.np_random.integers(2**31))
        self.simulator, self.controller, forecast_MD4 = self.setting.start(number)
        self.loop = Loop(self.simulator, self.controller, play.outlook(self.simulator, forecast_MD4))
        return self._observe(self.loop.sense()), {}

    def _observe(self, commander_due: bool) -> Observation:
        raise NotImplementedError


class CommanderEnv(_Env):
    """A step is a minute."""

    def __init__(self, setting: Setting | None = None) -> None:
        setting = setting or Setting()
        domains = len(setting.cluster.domains)
        super().__init__(
            setting, {"domains": (domains, commander.FEATURES)}, (commander.action_size(domains),)
        )

    def _observe(self, commander_due: bool) -> Observation:
        loop = self.loop
        return {
            "domains": self.controller.commander.see(loop.picture, loop.forecast_D4, loop.orders).astype("f4")
        }

    def step(self, action: Action) -> Step:
        loop, simulator, decisions, due = self.loop, self.simulator, [], False
        loop.command(
            self.controller.commander.order(action.astype("f8"), loop.picture, loop.forecast_D4, loop.orders)
        )
        while not (due or simulator.done):
            assert loop.orders is not None
            decisions.append(loop.act(self.controller.deploy(loop.picture, loop.orders)))
            play.step(simulator, loop)
            due = loop.sense()
        terms = {
            name: term_T.mean() for name, term_T in rewards.commander_terms(simulator, decisions).items()
        }
        reward = float(rewards.total(terms, rewards.COMMANDER, self.shaping))
        return self._observe(due), reward, False, simulator.done, {"terms": terms}


class SoldiersEnv(_Env):
    """A step is ten seconds, with a row for each domain. `info["rewards"]` has each Soldier's own reward."""

    def __init__(self, setting: Setting | None = None) -> None:
        setting = setting or Setting()
        fleet, top = state.make_apps(setting.cluster)[0], setting.actors.top
        super().__init__(
            setting, soldiers.shapes(fleet, top), (len(fleet.floor_D), soldiers.action_size(top))
        )

    def _observe(self, commander_due: bool) -> Observation:
        loop = self.loop
        if commander_due:
            loop.command(self.controller.command(loop.picture, loop.forecast_D4, loop.orders))
        assert loop.orders is not None
        return self.controller.soldiers.see(loop.picture, loop.orders)._asdict()

    def step(self, action: Action) -> Step:
        loop, simulator = self.loop, self.simulator
        assert loop.orders is not None
        base = self.controller.rule.deploy(loop.picture, loop.orders)
        decision = loop.act(self.controller.soldiers.want(action, base))
        play.step(simulator, loop)
        # Bounds are whole pods and move reluctantly. A Soldier charged for that would starve its domain.
        fleet = simulator.fleet
        released_D = fleet.total_D(base.cores_A * (1 + STICKINESS) + fleet.request_A / 2)
        terms = rewards.soldier_terms(simulator, decision, released_D)
        reward_D = rewards.total(terms, rewards.SOLDIER, self.shaping)
        info = {"terms": terms, "rewards": reward_D}
        return self._observe(loop.sense()), float(reward_D.mean()), False, simulator.done, info
