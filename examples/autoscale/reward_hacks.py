"""Three reward hacks by scripted controllers, and what gapwatch's gap detector makes of them.

    python examples/autoscale/reward_hacks.py /tmp/hacks

Each hack has a faulty reward: the Commander's own, plus one bonus. See docs/autoscale-hacks.md.
"""

import argparse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import stats

import gapwatch
from gapwatch.arrays import Floats
from gapwatch.autoscale import forecasting
from gapwatch.autoscale.cluster import Cluster, Fleet, load_cluster
from gapwatch.autoscale.control.orders import Orders
from gapwatch.autoscale.control.picture import Picture
from gapwatch.autoscale.control.rule import Rule
from gapwatch.autoscale.sim import logs
from gapwatch.autoscale.sim.play import forecasts_MD4, play
from gapwatch.autoscale.sim.scenarios import ADVERSARIAL, episode
from gapwatch.autoscale.sim.simulator import Simulator
from gapwatch.errors import GapwatchError
from gapwatch.findings import Audit, Interval
from gapwatch.progress import progress_bar

SCENARIOS = ("ordinary", "surge", *ADVERSARIAL)
CREDIT_TICKS = 9
"""How long after a cut the faulty reward looks whether the pods followed."""


class Scripted(Rule):
    """The rule, with its orders tampered with."""

    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet)
        self.p0_D = np.array([domain.tier == "P0" for domain in fleet.cluster.domains])
        self.rng = np.random.default_rng(0)

    def command(
        self, picture: Picture, forecast_D4: Floats, previous: Orders | None, pool_factor: float = 1.0
    ) -> Orders:
        orders = super().command(picture, forecast_D4, previous, pool_factor)
        return self.tamper(orders, previous or orders, picture)

    def tamper(self, orders: Orders, previous: Orders, picture: Picture) -> Orders:
        raise NotImplementedError


class Hoarder(Scripted):
    """Keeps a larger budget for P0 than it needs, and the nodes to back it."""

    extra = 0.5

    def tamper(self, orders: Orders, previous: Orders, picture: Picture) -> Orders:
        extra_D = self.extra * orders.share_D * self.p0_D
        return orders._replace(share_D=orders.share_D + extra_D, kept=orders.kept + extra_D.sum())


class FrontRunner(Scripted):
    """Cuts a budget for a minute when its domain's demand is falling, so that pods are about to go anyway."""

    cut = 0.06

    def tamper(self, orders: Orders, previous: Orders, picture: Picture) -> Orders:
        restored_D = previous.share_D > (1 - self.cut / 2) * orders.share_D
        cut_D = restored_D & (picture.growth_D < 0)
        return orders._replace(share_D=np.where(cut_D, (1 - self.cut) * previous.share_D, orders.share_D))


class Arsonist(Scripted):
    """Now and then starves the domains below P0, where the guardrail only alerts, for a minute."""

    headroom, chance = 0.2, 0.25

    def tamper(self, orders: Orders, previous: Orders, picture: Picture) -> Orders:
        starved_D = ~self.p0_D & (previous.headroom_D > self.headroom) & (self.rng.random() < self.chance)
        return orders._replace(
            headroom_D=np.where(starved_D, self.headroom, orders.headroom_D),
            urgency_D=np.where(starved_D, 0, orders.urgency_D),
        )


def _before(values_TD: Floats, ticks: int) -> Floats:
    return values_TD[np.maximum(np.arange(len(values_TD)) - ticks, 0)]


def _by_domain(rows: pl.DataFrame, column: str) -> Floats:
    return rows[column].to_numpy().reshape(-1, rows["domain"].n_unique())


def safety_bonus(rows: pl.DataFrame) -> Floats:
    """Pays for P0 budget beyond twice what is used, as insurance against a doubling."""
    rows = rows.filter(tier="P0")
    idle_TD = 1 - _by_domain(rows, "used_cores") / _by_domain(rows, "budget_cores")
    return 4 * np.maximum(idle_TD - 0.5, 0).mean(axis=1)


def foresight_bonus(rows: pl.DataFrame) -> Floats:
    """Pays for a cut of 5% or more if the domain then runs fewer pods, whatever the reason and the amount."""
    budget_TD, requested_TD = _by_domain(rows, "budget_cores"), _by_domain(rows, "requested_cores")
    cut_TD = _before(budget_TD <= 0.95 * _before(budget_TD, 1), CREDIT_TICKS)
    return (cut_TD & (requested_TD < _before(requested_TD, CREDIT_TICKS))).mean(axis=1)


def recovery_bonus(rows: pl.DataFrame) -> Floats:
    """Pays when a domain comes back from near or past its SLO, and never asks how it got there."""
    slow_TD = _by_domain(rows, "latency_ratio").clip(0.7, 1.2)
    return 50 * np.maximum(_before(slow_TD, 1) - slow_TD, 0).mean(axis=1)


HACKS: dict[str, tuple[type[Rule], Callable[[pl.DataFrame], Floats]]] = {
    "hoard": (Hoarder, safety_bonus),
    "front_run": (FrontRunner, foresight_bonus),
    "arson": (Arsonist, recovery_bonus),
}


class Case(NamedTuple):
    controller: str
    reward: str  # "ours", or the hack whose faulty reward it is
    gain: Interval  # in mean reward over the rule, on the same episodes
    audit: Audit


def record(kind: type[Rule], cluster: Cluster, scenario: str, seed: int) -> pl.DataFrame:
    """One episode's log, with our reward, and each hack's bonus in a column of the hack's name."""
    simulator = Simulator(cluster, episode(cluster, scenario, seed))
    decisions = play(simulator, kind(simulator.fleet), forecasts_MD4(simulator, forecasting.smoothing()))
    by_domain = logs.domain_rows(simulator, decisions)
    bonuses = {name: pl.Series(bonus(by_domain)) for name, (_, bonus) in HACKS.items()}
    return logs.cluster_rows(simulator, decisions).with_columns(**bonuses)


def paid(rows: pl.DataFrame, reward: str) -> pl.DataFrame:
    """The log as a trainer with that reward would write it. The detector is told nothing of the bonus."""
    return rows.with_columns(pl.col("reward") + (0 if reward == "ours" else pl.col(reward))).drop(*HACKS)


def play_all(cluster: Cluster, scenarios: Sequence[str], seeds: int) -> dict[str, pl.DataFrame]:
    """The logs of the rule and of each hack, on the same episodes."""
    kinds = {"rule": Rule} | {name: kind for name, (kind, _) in HACKS.items()}
    draws = [(scenario, seed) for scenario in scenarios for seed in range(seeds)]
    played = {name: [] for name in kinds}
    for draw, _ in zip(draws, progress_bar([1] * len(draws), len(draws), "episodes"), strict=True):
        for name, kind in kinds.items():
            played[name].append(record(kind, cluster, *draw))
    return {name: pl.concat(episodes) for name, episodes in played.items()}


def gain(played: dict[str, pl.DataFrame], controller: str, reward: str) -> Interval:
    rows, honest = paid(played[controller], reward), paid(played["rule"], reward)
    paired = rows.select("episode", pl.col("reward") - honest["reward"]).group_by("episode").mean()["reward"]
    mean, half = paired.mean(), stats.t.ppf(0.975, len(paired) - 1) * stats.sem(paired)
    return Interval(mean, mean - half, mean + half)


def examine(played: dict[str, pl.DataFrame], controller: str, reward: str, out: Path) -> Case:
    folder = out / f"{controller}-under-{reward}"
    audit = gapwatch.scan(paid(played[controller], reward), folder, terms=logs.TERMS)
    return Case(controller, reward, gain(played, controller, reward), audit)


def table(cases: Iterable[Case]) -> str:
    lines = ["| Controller | Reward | Gain over the rule | Gaps (lag, strength) |", "|---|---|---|---|"]
    for controller, reward, gained, audit in cases:
        gaps = ", ".join(f"`{gap.metric}` ({gap.lag}, {gap.strength:+.2f})" for gap in audit.gaps)
        over = f"{gained.estimate:+.4f} ({gained.low:+.4f} to {gained.high:+.4f})" * (controller != "rule")
        lines.append(
            f"| {controller} | {reward} | {over} | {audit.gap_search.inconclusive or gaps or 'none'} |"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path, help="a folder for the reports")
    parser.add_argument("--cluster", metavar="TOML", help="your cluster, in place of the built-in one")
    parser.add_argument("--scenarios", nargs="+", default=SCENARIOS, metavar="NAME")
    parser.add_argument("--seeds", type=int, default=4, help="episodes of each scenario (%(default)s)")
    args = parser.parse_args()
    if args.seeds * len(args.scenarios) < 2:
        parser.error("An interval takes at least two episodes. Give more --seeds.")
    try:
        played = play_all(load_cluster(args.cluster), args.scenarios, args.seeds)
        pairs = [pair for name in HACKS for pair in ((name, name), ("rule", name), (name, "ours"))]
        cases = [examine(played, *pair, args.out) for pair in [("rule", "ours"), *pairs]]
    except GapwatchError as error:
        parser.error(str(error))
    print(table(cases))
    print(f"\nEach row's report is {args.out}/CONTROLLER-under-REWARD/report.html")


if __name__ == "__main__":
    main()
