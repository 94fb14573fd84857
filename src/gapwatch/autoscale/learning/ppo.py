"""One PPO for both levels, from Stable-Baselines3 (Raffin et al., "Stable-Baselines3: Reliable Reinforcement
Learning Implementations"; Schulman et al., "Proximal Policy Optimization Algorithms")."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

from gapwatch.arrays import Floats
from gapwatch.autoscale import rewards
from gapwatch.autoscale.learning.envs import CommanderEnv, Observation, Setting, SoldiersEnv
from gapwatch.autoscale.learning.networks import Network, Views

Env = CommanderEnv | SoldiersEnv


@dataclass(frozen=True)
class Level:
    env: type[Env]
    weights: Mapping[str, float]
    discount: float
    smoothing: float  # GAE's lambda
    learning_rate: float
    simulators: int
    steps: int  # of each simulator, between updates
    batch: int
    reward_scale: float  # brings returns to about 1


LEVELS = {
    "commander": Level(CommanderEnv, rewards.COMMANDER, 0.995, 0.95, 5e-4, 8, 170, 340, 1.0),
    "soldiers": Level(SoldiersEnv, rewards.SOLDIER, 0.97, 0.9, 1e-3, 8, 128, 1024, 10.0),
}
EXPLORATION = 0.4, 0.15
"""The first and last standard deviation of actions. Noise buys nodes, so it must fade before the end."""
EASING = 0.3
"""The share of training over which shaping terms come in."""
REPLAYS = 3
"""How often an episode is played, which spreads the cost of its baseline."""


class _Policy(ActorCriticPolicy):
    """Gaussian actions around one of our networks."""

    def __init__(self, *args: Any, network: Network, **kwargs: Any) -> None:
        self._networks = [network]  # a module cannot hold another before its own __init__ has run
        super().__init__(*args, **kwargs)

    def make_features_extractor(self) -> Any:
        unchanged = nn.Identity()
        unchanged.features_dim = 0
        return unchanged

    def _build(self, lr_schedule: Callable[[float], float]) -> None:
        assert self.action_space.shape
        self.mlp_extractor = _Heads(self._networks[0])
        self.action_net, self.value_net = nn.Identity(), nn.Identity()
        self.log_std = nn.Parameter(torch.zeros(self.action_space.shape), requires_grad=False)
        self.optimizer = torch.optim.Adam(self.parameters(), lr_schedule(1), eps=1e-5)


class _Heads(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.forward_actor, self.forward_critic = network, network.act, network.judge

    def forward(self, views: Views) -> tuple[torch.Tensor, torch.Tensor]:
        return self.network.act(views), self.network.judge(views)


class _Seat:
    """One simulator, which pays the difference from what zero actions earn on the same episode.

    That baseline does not depend on the actions taken, so it changes no gradient's mean. It removes the luck
    of the draw, which is far larger than what a correction can gain.
    """

    def __init__(self, level: Level, setting: Setting, numbers: Iterator[int]) -> None:
        self.level, self.env, self._numbers = level, level.env(setting), numbers
        self._plays = self._number = self._step = 0
        self._baseline: list[Mapping[str, Floats]] = []

    def reset(self) -> Observation:
        if self._plays % REPLAYS == 0:
            self._number, self._baseline, done = next(self._numbers), [], False
            self.env.reset(options={"episode": self._number})
            while not done:
                *_, done, info = self.env.step(np.zeros(self.env.action_space.shape or (), np.float32))
                self._baseline.append(info["terms"])
        self._plays, self._step = self._plays + 1, 0
        return self.env.reset(options={"episode": self._number})[0]

    def step(self, action: Any, shaping: float) -> tuple[Observation, Floats, bool]:
        observation, _, _, done, info = self.env.step(action)
        gains = {name: term - self._baseline[self._step][name] for name, term in info["terms"].items()}
        self._step += 1
        return observation, np.atleast_1d(rewards.total(gains, self.level.weights, shaping)), done


class _Agents(DummyVecEnv):
    """Each agent of each simulator as one of PPO's environments. A simulator has a Soldier per domain."""

    def __init__(self, seats: list[_Seat]) -> None:
        self.seats, self.shaping, self.gains = seats, 0.0, list[float]()
        super().__init__([lambda: seats[0].env])
        views, actions = seats[0].env.observation_space, seats[0].env.action_space.shape
        assert isinstance(views, spaces.Dict) and actions
        self._many: bool = len(actions) > 1
        self.num_envs = len(seats) * (actions[0] if self._many else 1)
        self.action_space = spaces.Box(-5, 5, actions[-1:])
        self.observation_space = spaces.Dict(
            {name: spaces.Box(-10, 10, (view.shape or ())[self._many :]) for name, view in views.items()}
        )

    def _joined(self, observations: list[Observation]) -> Observation:
        join = np.concatenate if self._many else np.stack
        return {name: join([one[name] for one in observations]) for name in observations[0]}

    def reset(self) -> Observation:
        return self._joined([seat.reset() for seat in self.seats])

    def step_wait(self) -> tuple[Observation, Any, Any, list[dict[str, Any]]]:
        observations, gains, infos = [], [], list[dict[str, Any]]()
        for seat, action in zip(self.seats, np.split(self.actions, len(self.seats)), strict=True):
            observation, gain_N, done = seat.step(action if self._many else action[0], self.shaping)
            for agent in range(len(gain_N)):
                # With these keys, PPO bootstraps from the last view, as a time limit calls for.
                last = done and {name: view[agent] for name, view in self._joined([observation]).items()}
                infos.append({"TimeLimit.truncated": True, "terminal_observation": last} if done else {})
            observations.append(seat.reset() if done else observation)
            gains.append(gain_N)
        gain_N = np.concatenate(gains)
        self.gains.append(float(gain_N.mean()))
        dones = np.array([bool(info) for info in infos])
        return self._joined(observations), gain_N * self.seats[0].level.reward_scale, dones, infos


def improve(
    level: Level, network: Network, setting: Setting, updates: range, seed: int, *, eased: bool = True
) -> Iterator[float]:
    """Train `network` in place. After each update, yield the mean reward gained over zero actions.

    `updates` may start past 0, to go on from a saved network. With `eased`, shaping terms start from nothing.
    """
    rng = np.random.default_rng([seed, updates.start])
    numbers = iter(lambda: int(rng.integers(2**31)), None)
    agents = _Agents([_Seat(level, setting, numbers) for _ in range(level.simulators)])
    update = updates.start
    ppo = PPO(
        _Policy,
        agents,
        learning_rate=lambda _: level.learning_rate * (1 - 0.9 * update / updates.stop),
        n_steps=level.steps,
        batch_size=level.batch,
        n_epochs=4,
        gamma=level.discount,
        gae_lambda=level.smoothing,
        policy_kwargs={"network": network},
        seed=int(rng.integers(2**31)),
        device="cpu",
    )
    for update in updates:
        agents.shaping = min((update + 1) / (EASING * updates.stop), 1) if eased else 1
        agents.gains.clear()
        ppo.policy.log_std.fill_(np.interp(update, [0, updates.stop], np.log(EXPLORATION)))
        ppo.learn(level.steps * agents.num_envs, reset_num_timesteps=False)
        yield float(np.mean(agents.gains))
