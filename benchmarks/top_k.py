"""Train the Soldiers with K = 10, 20 and 40 as the second stage does, and compare them on new episodes.

These have training's tight budgets, since on the gate's easier ones the rule already meets the SLO.

python benchmarks/top_k.py
"""

import argparse
import time

import numpy as np
import torch
from scipy import stats

from gapwatch.autoscale.learning import ppo
from gapwatch.autoscale.learning.envs import Setting, SoldiersEnv
from gapwatch.autoscale.learning.networks import SoldierNetwork
from gapwatch.autoscale.learning.plan import Plan
from gapwatch.autoscale.learning.policy import Actors, actor
from gapwatch.autoscale.learning.soldiers import action_size
from gapwatch.autoscale.sim.simulator import SETTLING_TICKS

stage = Plan().soldiers
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tops", type=int, nargs="+", default=[10, 20, 40])
parser.add_argument("--updates", type=int, default=stage.soldier_updates)
parser.add_argument("--episodes", type=int, default=30)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.set_num_threads(1)


def play(env, act, episode):
    """The Soldiers' mean reward, and the share of domain-ticks within the SLO."""
    views, rewards, done = env.reset(options={"episode": episode})[0], [], False
    while not done:
        views, reward, _, done, _ = env.step(act(views))
        rewards.append(reward)
    return np.mean(rewards), (env.simulator.domain_log["latency"][SETTLING_TICKS:] <= 1).mean()


print("| K | Actions | Reward over the rule (95%) | Ticks within the SLO | CPU seconds to train |")
print("|---:|---:|---:|---:|---:|")
for top in args.tops:
    setting = Setting(
        scenarios=stage.scenarios, minutes=stage.minutes, fixed_budgets=True, actors=Actors(top=top)
    )
    env = SoldiersEnv(setting)
    episodes = range(2**31, 2**31 + args.episodes)  # past those that training draws
    torch.manual_seed(args.seed)
    network = SoldierNetwork(len(setting.cluster.domains))
    rule = np.array([play(env, actor(network), episode) for episode in episodes])  # untrained, it is the rule
    began = time.process_time()
    list(ppo.improve(ppo.LEVELS["soldiers"], network, setting, range(args.updates), args.seed))
    seconds = time.process_time() - began
    learned = np.array([play(env, actor(network), episode) for episode in episodes])
    gains = learned[:, 0] - rule[:, 0]
    low, high = stats.ttest_1samp(gains, 0).confidence_interval()
    print(
        f"| {top} | {action_size(top)} | {gains.mean():+.4f} ({low:+.4f} to {high:+.4f}) "
        f"| {learned[:, 1].mean():.2%} (rule {rule[:, 1].mean():.2%}) | {seconds:.0f} |",
        flush=True,
    )
