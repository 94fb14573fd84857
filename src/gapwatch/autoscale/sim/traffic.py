"""Generated traffic, a value a minute (axis M) for each domain. A level of 1 is the domain's usual size."""

from dataclasses import dataclass, field

import numpy as np
from scipy.signal import lfilter

from gapwatch.arrays import Floats
from gapwatch.autoscale.cluster import Cluster
from gapwatch.autoscale.series import DAY, LOOKAHEAD, Series

FIRST_MONDAY = 20_458 * DAY  # 5 January 2026


def wander(rng: np.random.Generator, shape: tuple[int, ...], spread: float, steps: float) -> Floats:
    """Noise along the first axis that forgets its past in about `steps`."""
    memory = np.exp(-1 / steps)
    shocks = rng.normal(0, spread * np.sqrt(1 - memory**2), shape)
    shocks[0] = rng.normal(0, spread, shape[1:])
    return np.asarray(lfilter([1], [1, -memory], shocks, axis=0))


def rhythm(kind: str, minute_M: Floats, rng: np.random.Generator) -> Floats:
    """The ordinary level of a kind of traffic at some minutes since the Unix epoch."""
    hour, day = minute_M % DAY / 60, minute_M / DAY

    def wave(peak_hour: float, times_a_day: int = 1) -> Floats:
        return np.cos((hour - peak_hour) * times_a_day * np.pi / 12)

    level = np.ones(len(minute_M))
    if kind == "retail":
        payday = np.exp(-(((day - 1.5) % 14 - 7) ** 2) * 4)  # every other Friday
        level = (1 + 0.22 * wave(17) + 0.05 * wave(9, 2)) * (1 + 0.15 * payday)
    elif kind == "office":
        weekday = np.clip(np.abs((day - 6.5) % 7 - 3.5) * 4 - 3.5, 0, 1)
        level = 0.72 + (0.25 + 0.35 * weekday) * ((1 + wave(13)) / 2) ** 1.5
    elif kind == "batch":
        level = 0.95 + 0.1 * wave(3)
    return level * np.exp(wander(rng, level.shape, 0.03, 240) + wander(rng, level.shape, 0.012, 8))


@dataclass
class Traffic:
    """Ordinary levels, and the events laid over them."""

    cluster: Cluster
    start: int  # minutes since the Unix epoch
    level_MD: Floats
    surge_MD: Floats = field(init=False)  # traffic is level * (1 + surge)
    slowed_MD: Floats = field(init=False)  # the share of the SLO that is lost to an outside dependency
    planned_MD: Floats = field(init=False)

    def __post_init__(self) -> None:
        self.surge_MD, self.slowed_MD = np.zeros_like(self.level_MD), np.zeros_like(self.level_MD)
        self.planned_MD = np.ones((len(self.level_MD) + LOOKAHEAD, len(self.cluster.domains)))

    @staticmethod
    def generate(cluster: Cluster, start: int, minutes: int, rng: np.random.Generator) -> "Traffic":
        minute_M = np.arange(start, start + minutes, dtype=np.float64)
        level_MD = np.stack([rhythm(domain.traffic, minute_M, rng) for domain in cluster.domains], axis=1)
        traffic = Traffic(cluster, start, level_MD)
        for d, domain in enumerate(cluster.domains):
            if domain.traffic == "called" and (callers := traffic.callers(d)):
                level_MD[:, d] = _smoothed(level_MD[:, callers].mean(axis=1)) * level_MD[:, d] ** 0.3
            for at in range(-start % 180 + 30, minutes, 180) if domain.traffic == "batch" else ():
                lift, length = rng.uniform(1.1, 1.25), rng.uniform(15, 30)
                traffic.announce(d, at, length, lift)
                traffic.surge(d, at, 6, length, lift * rng.normal(1, 0.03))
        return traffic

    def callers(self, d: int) -> list[int]:
        name = self.cluster.names[d]
        return [i for i, domain in enumerate(self.cluster.domains) if name in domain.calls]

    def surge(self, d: int, at: float, ramp: float, length: float, lift: float) -> None:
        """Traffic grows at a steady rate to `lift` times its level, stays, and ebbs over ten minutes."""
        extra_M = lift ** self.envelope(at, ramp, length) - 1
        self.surge_MD[:, d] += extra_M
        for follower in self._followers(d):
            self.surge_MD[:, follower] += 0.8 * _smoothed(extra_M)

    def announce(self, d: int, at: float, length: float, lift: float) -> None:
        minutes = slice(round(at), round(at + length))
        self.planned_MD[minutes, d] *= lift
        self.planned_MD[minutes, self._followers(d)] *= 1 + 0.8 * (lift - 1)

    def envelope(self, at: float, ramp: float, length: float) -> Floats:
        end = at + max(length, ramp)
        return np.interp(np.arange(len(self.level_MD)), [at, at + ramp, end, end + 10], [0, 1, 1, 0])

    def series(self) -> dict[str, Series]:
        values_MD = self.level_MD * (1 + self.surge_MD)
        return {
            name: Series(self.start, values_MD[:, d], self.planned_MD[:, d])
            for d, name in enumerate(self.cluster.names)
        }

    def _followers(self, d: int) -> list[int]:
        domains = self.cluster.domains
        return [i for i, domain in enumerate(domains) if domain.traffic == "called" and d in self.callers(i)]


def _smoothed(values_M: Floats) -> Floats:
    """Half at once, and half over the next few minutes."""
    later_M = lfilter([0.3], [1, -0.7], values_M - values_M[0]) + values_M[0]
    return np.asarray((values_M + later_M) / 2)
