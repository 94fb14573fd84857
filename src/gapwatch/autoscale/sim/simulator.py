"""One episode of a simulated cluster, behind the same interface as a real one."""

import math

import numpy as np

from gapwatch.arrays import Floats, Ints
from gapwatch.autoscale.cluster import MOST_GROUPS, TICK_S, Age, Cluster
from gapwatch.autoscale.plant import Pulse, Telemetry
from gapwatch.autoscale.sim import state
from gapwatch.autoscale.sim.scenarios import HISTORY, SETTLING, Episode
from gapwatch.autoscale.sim.state import CPU, LATENCY, PENDING, RATE, READY, REPLICAS, Records
from gapwatch.autoscale.sim.tick import GROUPS, LEVEL, NOISE_MEMORY, advance
from gapwatch.autoscale.sim.traffic import wander

TICKS_A_MINUTE = 60 // TICK_S
SETTLING_TICKS = SETTLING * TICKS_A_MINUTE
APP_NOISE, GROUP_NOISE, SURGE_SPREAD = 0.03, 0.02, 0.12


class Simulator:
    """Starts with every HPA at its target. Nothing random depends on the controller, so episodes pair up."""

    def __init__(self, cluster: Cluster, episode: Episode) -> None:
        self.cluster, self.episode = cluster, episode
        self.fleet, self.apps = state.make_apps(cluster)
        self.tick, self.ticks = 0, episode.minutes * TICKS_A_MINUTE
        self.start_s = (episode.traffic.start + HISTORY) * 60
        self.domain_log: Records = np.zeros((self.ticks, len(cluster.domains)), state.DOMAIN_LOG)
        self.node_log: Records = np.zeros(self.ticks + 1, state.NODE_LOG)
        size_A = self.apps["size"]
        self.rate_D = self.fleet.total_D(size_A / self.apps["cost"])  # requests a second, at a level of 1
        self.cost_D = self.fleet.total_D(size_A) / self.rate_D  # core-seconds a request
        self._calls_DD = cluster.calls_DD()
        self._retry_D = np.array([domain.retry for domain in cluster.domains])
        self._draw(np.random.default_rng(episode.noise_seed))
        self._settle()
        self.step()
        self._samples[:] = self._samples[0]

    @property
    def done(self) -> bool:
        return self.tick == self.ticks

    def step(self) -> None:
        tick = self.tick
        first = self._first_shock_T[tick]
        advance(
            tick,
            self.apps,
            self._pools,
            self._windows,
            self._samples,
            self._drive[tick],
            self._shocks[first : first + len(self.apps)],
            self._boot_ticks_T[tick],
            self._calls_DD,
            self._retry_D,
            self.domain_log,
            self.node_log,
        )
        self.tick += 1

    def observe(self) -> Telemetry:
        feeds = self.cluster.feeds
        requests, cpu, pods = self._seen(feeds.requests_s), self._seen(feeds.cpu_s), self._seen(feeds.pods_s)
        samples, kept = self._samples, len(self._samples)
        return Telemetry(
            now_s=self.start_s + self.tick * TICK_S,
            requests_at_s=self.start_s + requests * TICK_S,
            rate_A=samples[requests % kept, RATE],
            latency_A=samples[requests % kept, LATENCY],
            latency_D=self.domain_log["latency"][requests],
            cpu_A=samples[cpu % kept, CPU],
            replicas_A=samples[pods % kept, REPLICAS],
            pending_A=samples[pods % kept, PENDING],
            nodes=float(self.node_log["nodes"][pods]),
        )

    def pulse(self) -> Pulse:
        latest = self.domain_log[self.tick - 1]
        return Pulse(latest["latency"], latest["errors"])

    def write(self, apps: Ints, low_A: Ints, high_A: Ints) -> Ints:
        apps = apps[: math.ceil(self.cluster.hpa.patches_per_s * TICK_S)]
        self.apps["low"][apps], self.apps["high"][apps] = low_A[apps], high_A[apps]
        return apps

    def keep_nodes(self, nodes: int) -> None:
        self._pools["kept"] = nodes

    def cores_A(self) -> tuple[Floats, Floats]:
        """The latest tick's truth: the cores of work that each application got, and those it requested."""
        sample = self._samples[(self.tick - 1) % len(self._samples)]
        return sample[RATE] * self.apps["cost"], sample[REPLICAS] * self.fleet.request_A

    def _seen(self, age_s: Age) -> int:
        """The tick that a feed shows. Its age climbs from the least to the most, until the next scrape."""
        least, most = age_s[0] // TICK_S, age_s[1] // TICK_S
        return max(self.tick - least - (self.tick + self._phase) % max(most - least, 1), 0)

    def _draw(self, rng: np.random.Generator) -> None:
        traffic, apps = self.episode.traffic, self.apps
        minute_T = HISTORY + np.arange(self.ticks) / TICKS_A_MINUTE
        events_MDC = np.stack([traffic.level_MD, traffic.surge_MD, traffic.slowed_MD], axis=2)
        whole_T, part_T = minute_T.astype(np.int64), (minute_T % 1)[:, None, None]
        events_TDC = events_MDC[whole_T] * (1 - part_T) + events_MDC[whole_T + 1] * part_T
        groups_TDG = np.exp(wander(rng, (*events_TDC.shape[:2], MOST_GROUPS), GROUP_NOISE, 120))
        self._drive = np.concatenate([events_TDC, groups_TDG], axis=2)
        # Each tick takes its shocks from a random place in one table. Their heavy tails make small bursts.
        self._shocks = rng.standard_t(4, 2**15 + len(apps)) * APP_NOISE * math.sqrt((1 - NOISE_MEMORY**2) / 2)
        self._first_shock_T = rng.integers(2**15, size=self.ticks).tolist()
        boot_s = rng.integers(*self.cluster.nodes.boot_s, size=self.ticks, endpoint=True)
        self._boot_ticks_T = np.maximum(boot_s // TICK_S, 1).tolist()
        self._phase = int(rng.integers(360))
        apps["noise"] = rng.normal(0, APP_NOISE, len(apps))
        apps["sensitivity"] = rng.lognormal(-(SURGE_SPREAD**2) / 2, SURGE_SPREAD, len(apps))

    def _settle(self) -> None:
        apps, nodes, hpa, feeds = self.apps, self.cluster.nodes, self.cluster.hpa, self.cluster.feeds
        drive = self._drive[0, apps["domain"]]
        demand_A = apps["size"] * drive[:, LEVEL] * drive[np.arange(len(apps)), GROUPS + apps["group"]]
        apps["warm"] = np.ceil(demand_A * 100 / (apps["target"] * apps["request"])).clip(
            apps["low"], apps["high"]
        )
        needed = math.ceil((apps["warm"] * apps["request"]).sum() * (1 + nodes.spare) / nodes.cores)
        if needed > nodes.most:
            apps["warm"] = apps["warm"] * nodes.most // needed
            apps["pending"] = apps["warm"] == 0
        self._pools = np.zeros(1, state.POOL)
        for name, value in {
            "cores": nodes.cores,
            "spare": nodes.spare,
            "most": nodes.most,
            "booting_at_once": nodes.booting_at_once,
            "unneeded_ticks": nodes.unneeded_s // TICK_S,
            "pause_ticks": nodes.pause_after_add_s // TICK_S,
            "removed_at_once": nodes.removed_at_once,
            "sync_s": hpa.sync_s,
            "behavior": hpa.behavior,
            "metric_ticks": hpa.metric_age_s // TICK_S,
            "nodes": min(needed, nodes.most),
        }.items():
            self._pools[name] = value
        # An HPA that is first seen counts its replicas as a recommendation.
        self._windows = np.repeat(apps["warm"][:, None], max(hpa.stabilization_s // TICK_S, 1), axis=1)
        oldest_s = max(hpa.metric_age_s, feeds.pods_s[1], feeds.requests_s[1], feeds.cpu_s[1])
        self._samples = np.zeros((oldest_s // TICK_S + 1, READY + 1, len(apps)))
