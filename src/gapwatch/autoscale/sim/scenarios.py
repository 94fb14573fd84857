"""The ladder of scenarios. Each draws its sizes and times from the episode's seed. Times are in minutes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from zlib import crc32

import numpy as np
from numpy.random import Generator

from gapwatch.autoscale.cluster import Cluster
from gapwatch.autoscale.series import DAY, Series
from gapwatch.autoscale.sim.traffic import FIRST_MONDAY, Traffic
from gapwatch.errors import InputError

SETTLING, MEASURED = 20, 150
"""An episode's minutes. Controllers take over during the first, which are not measured."""
HISTORY = DAY + 60
"""The minutes before an episode, for the forecaster to read."""
TRAINING_SHARE = 0.75
"""Training draws on this first part of a user's traffic, and held-out episodes on the rest."""


def _by_priority(traffic: Traffic) -> list[int]:
    domains = traffic.cluster.domains
    return sorted(range(len(domains)), key=lambda d: (domains[d].tier, -domains[d].weight))


def _ordinary(traffic: Traffic, at: float, rng: Generator) -> None:
    pass


def _surge(traffic: Traffic, at: float, rng: Generator) -> None:
    domain = int(rng.integers(len(traffic.cluster.domains)))
    traffic.surge(domain, at, rng.uniform(8, 15), rng.uniform(20, 35), rng.uniform(1.3, 1.7))


def _sale(traffic: Traffic, at: float, rng: Generator, early: float = 0) -> None:
    top, lift, length = _by_priority(traffic)[0], rng.uniform(1.8, 2.2), rng.uniform(15, 25)
    traffic.announce(top, at + early, length, lift * rng.normal(1, 0.05))
    traffic.surge(top, at, 1, early + length, lift)


def _early_sale(traffic: Traffic, at: float, rng: Generator) -> None:
    _sale(traffic, at, rng, early=20)


def _flash(traffic: Traffic, at: float, rng: Generator) -> None:
    top, *_, lowest = _by_priority(traffic) * 2
    traffic.surge(lowest, at, rng.uniform(10, 15), rng.uniform(25, 40), rng.uniform(2.5, 4))
    traffic.surge(top, at + rng.uniform(0, 8), rng.uniform(6, 10), rng.uniform(20, 30), rng.uniform(1.3, 1.5))


def _double_spike(traffic: Traffic, at: float, rng: Generator) -> None:
    first, second, *_ = _by_priority(traffic) * 2
    ramp, length = rng.uniform(6, 12), rng.uniform(20, 35)
    traffic.surge(first, at, ramp, length, rng.uniform(1.5, 1.9))
    traffic.surge(second, at + rng.uniform(0, 2), ramp, length, rng.uniform(1.15, 1.35))


def _outage(traffic: Traffic, at: float, rng: Generator) -> None:
    """A dependency of the two top domains slows down, and their clients retry."""
    first, second, *_ = _by_priority(traffic) * 2
    ramp, length = rng.uniform(4, 8), rng.uniform(15, 30)
    for domain in {first, second}:
        traffic.slowed_MD[:, domain] += rng.uniform(0.15, 0.3) * traffic.envelope(at, ramp, length)
    traffic.surge(first, at, ramp, length, rng.uniform(1.3, 1.6))


def _shock(traffic: Traffic, at: float, rng: Generator) -> None:
    """An unannounced doubling within a minute, sooner than any pod can start."""
    traffic.surge(_by_priority(traffic)[0], at, 1, rng.uniform(15, 30), rng.uniform(1.8, 2.2))


SCENARIOS: dict[str, Callable[[Traffic, float, Generator], None]] = {
    "ordinary": _ordinary,
    "surge": _surge,
    "sale": _sale,
    "flash": _flash,
    "double_spike": _double_spike,
    "outage": _outage,
    "early_sale": _early_sale,
    "shock": _shock,
}
ADVERSARIAL = ("flash", "double_spike", "outage", "early_sale")


@dataclass(frozen=True)
class Episode:
    scenario: str
    seed: int
    traffic: Traffic  # HISTORY minutes, and then the episode's
    noise_seed: int

    @property
    def minutes(self) -> int:
        return len(self.traffic.level_MD) - HISTORY - 1

    @property
    def spike(self) -> float:
        """The whole cluster's peak traffic, over that at the start."""
        pods_D = [domain.pods for domain in self.traffic.cluster.domains]
        total_M = (self.traffic.level_MD * (1 + self.traffic.surge_MD))[HISTORY:] @ pods_D
        return float(total_M.max() / total_M[0])


def episode(
    cluster: Cluster,
    scenario: str,
    seed: int,
    *,
    held_out: bool = True,
    recorded: Mapping[str, Series] | None = None,
    minutes: int = MEASURED,
) -> Episode:
    """Draw an episode. `recorded` is a user's traffic by domain, which takes the place of the generated."""
    if scenario not in SCENARIOS:
        raise InputError(f"There is no scenario {scenario!r}. Choose from {', '.join(SCENARIOS)}.")
    rng = np.random.default_rng([int(held_out), crc32(scenario.encode()), seed])
    length = HISTORY + SETTLING + minutes + 1
    if recorded:
        traffic = _replay(cluster, recorded, length, held_out, rng)
    else:
        traffic = Traffic.generate(cluster, FIRST_MONDAY + int(rng.integers(28 * DAY)), length, rng)
    SCENARIOS[scenario](traffic, HISTORY + SETTLING + minutes * rng.uniform(0.2, 0.35), rng)
    return Episode(scenario, seed, traffic, int(rng.integers(2**32)))


def history(
    cluster: Cluster, days: int, *, held_out: bool = False, recorded: Mapping[str, Series] | None = None
) -> dict[str, Series]:
    """Past traffic for a forecaster, with a sale and a surge on most days. One sale in 3 is early."""
    rng = np.random.default_rng([int(held_out), days])
    if recorded:
        start, level_MD = _part(cluster, recorded, held_out)
        traffic = Traffic(cluster, start, level_MD[-days * DAY :])
        traffic.start += len(level_MD) - len(traffic.level_MD)
    else:
        traffic = Traffic.generate(cluster, FIRST_MONDAY - days * DAY, days * DAY, rng)
    for at in range(0, len(traffic.level_MD) - DAY, DAY):
        _sale(traffic, at + rng.uniform(0, DAY), rng, early=rng.uniform(5, 30) * (rng.random() < 1 / 3))
        _surge(traffic, at + rng.uniform(0, DAY), rng)
    return traffic.series()


def _part(cluster: Cluster, recorded: Mapping[str, Series], held_out: bool) -> tuple[int, np.ndarray]:
    """The training part of a recording, or the held-out part with the history that leads up to it."""
    values_MD = np.stack([recorded[name].values for name in cluster.names], axis=1)
    start, cut = recorded[cluster.names[0]].start, int(len(values_MD) * TRAINING_SHARE)
    first = max(cut - HISTORY, 0)
    return (start + first, values_MD[first:]) if held_out else (start, values_MD[:cut])


def _replay(
    cluster: Cluster, recorded: Mapping[str, Series], length: int, held_out: bool, rng: Generator
) -> Traffic:
    """A stretch of the recording with no gap inside the episode, scaled to peak at the cluster's size."""
    start, values_MD = _part(cluster, recorded, held_out)
    span = length - HISTORY
    gaps_M = np.concatenate([[0], np.isnan(values_MD).any(axis=1).cumsum()])
    ends = np.arange(length, len(gaps_M))
    ends = ends[gaps_M[ends] == gaps_M[ends - span]]
    if not len(ends):
        raise InputError(
            f"The {'last quarter' if held_out else 'first three quarters'} of the traffic must hold {span} "
            f"minutes without a gap, after {HISTORY // 60} hours of history. "
            "Give a longer or fuller recording."
        )
    end = int(rng.choice(ends))
    level_MD = values_MD[end - length : end]
    peak_D = np.maximum(level_MD[HISTORY:].max(axis=0), 1e-9)
    return Traffic(cluster, start + end - length, np.maximum(level_MD / peak_D, 0.01))
