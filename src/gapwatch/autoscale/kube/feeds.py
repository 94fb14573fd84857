"""Telemetry and the guardrail's pulse, from Prometheus. A failure is logged and reads as missing."""

import time
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from gapwatch.autoscale.control.loop import COMMANDER_TICKS
from gapwatch.autoscale.kube.notices import Notices
from gapwatch.autoscale.kube.prometheus import Answer, BadQuery, By, Prometheus, Unanswered, spread
from gapwatch.autoscale.kube.roster import Roster
from gapwatch.autoscale.kube.settings import Settings
from gapwatch.autoscale.plant import Pulse, Telemetry

_SIZES: dict[str, By] = {"cpu_request": "workload"}
_PODS: dict[str, By] = {"replicas": "workload", "pending": "workload", "nodes": "nothing", "age": "nothing"}
_NEWEST: dict[str, By] = {"newest": "nothing"}
_TRAFFIC: dict[str, By] = {
    "requests": "workload",
    "latency": "workload",
    "cpu": "workload",
    "domain_latency": "domain",
    "longest_gap": "nothing",
}
_PULSE: dict[str, By] = {"latency": "domain", "errors": "domain", "requests": "domain", "age": "nothing"}
_RESIZED = 0.01  # a smaller change in a pod's request is rounding
_LONGEST_GAP = 0.6  # of a window, which holds two scrapes or more


class Feeds:
    def __init__(self, url: str, settings: Settings) -> None:
        self.settings, self.prometheus, probe = settings, Prometheus(url, settings.prometheus), settings.probe
        access = {name: getattr(settings.prometheus, name) for name in ("token_file", "ca_file", "headers")}
        self._probe = Prometheus(probe.url or url, probe if probe.url else replace(probe, **access))
        self.requests: Answer = {}  # cores a pod, as last known
        self._notices = Notices()
        self._traffic: dict[str, Answer] = {}
        self._traffic_s, self._ticks = -np.inf, 0

    def check(self) -> None:
        """Refuse a query that Prometheus cannot parse. Being away is no reason not to start."""
        for prometheus, names, section in (
            (self.prometheus, _PODS | _NEWEST | _TRAFFIC | _SIZES, self.settings.queries),
            (self._probe, _PULSE, self.settings.probe),
        ):
            for name, by in names.items():
                try:
                    prometheus.ask({name: (self.settings.expand(getattr(section, name), {"any": [""]}), by)})
                except BadQuery:
                    raise
                except Unanswered:
                    break

    def size(self, workloads: set[str]) -> None:
        """Bring `requests` up to date. A workload keeps its last known request through an outage."""
        if self._ticks % COMMANDER_TICKS and workloads <= self.requests.keys():
            return
        try:
            found = self._ask(_SIZES, {})["cpu_request"]
        except Unanswered as error:
            self._notices.warn("Pod sizes", error)
            return
        self._notices.clear("Pod sizes")
        self.requests = {name: cores for name, cores in self.requests.items() if name in workloads}
        for name in workloads:
            cores = found.get(name, np.nan)
            if 0 < cores < np.inf and abs(cores - self.requests.get(name, 0)) > _RESIZED * cores:
                self.requests[name] = cores

    def observe(self, roster: Roster) -> Telemetry:
        """Pods are read every tick and traffic every sixth, at the pace of the simulator."""
        now_s, keys = time.time(), [hpa.workload for hpa in roster.hpas]
        due = self._ticks % COMMANDER_TICKS == 0 or not self._traffic
        self._ticks = 1 if due else self._ticks + 1
        try:
            found = self._ask(_PODS | _NEWEST if due else _PODS, roster.workloads)
            age_s = _fresh(found, self.prometheus)
            if due:
                self._traffic = self._rates(roster, found["newest"].get("", now_s - age_s))
                self._traffic_s = now_s - age_s - self.settings.window_s / 2
            found |= self._traffic
            self._tell_gaps(found, keys)
        except Unanswered as error:
            self._notices.warn("Telemetry", f"{error} Ceilings go back to the owners', and floors stay.")
            found, self._traffic = defaultdict(dict), {}
        slo_s = {domain.name: domain.slo_ms / 1000 for domain in roster.cluster.domains}
        return Telemetry(
            now_s=now_s,
            requests_at_s=self._traffic_s,
            rate_A=spread(found["requests"], keys),
            latency_A=spread(found["latency"], keys) / [slo_s[str(hpa.domain)] for hpa in roster.hpas],
            latency_D=spread(found["domain_latency"], list(slo_s)) / list(slo_s.values()),
            cpu_A=spread(found["cpu"], keys),
            replicas_A=spread(found["replicas"], keys),
            pending_A=spread(found["pending"], keys),
            nodes=found["nodes"].get("", np.nan),
        )

    def pulse(self, roster: Roster) -> Pulse:
        """Its $rate is irate, which follows the last two scrapes."""
        settings, domains, names = self.settings, roster.cluster.domains, roster.cluster.names
        queries = {
            name: (settings.expand(getattr(settings.probe, name), roster.workloads, "irate"), by)
            for name, by in _PULSE.items()
        }
        try:
            found = self._probe.ask(queries)
            _fresh(found, self._probe)
            self._notices.clear("Probe")
        except Unanswered as error:
            self._notices.warn("Probe", error)
            found = defaultdict(dict)
        # No requests means no percentile. That is rest for a batch domain, and could be an outage for others.
        quiet_D = (spread(found["requests"], names) == 0) & [
            domain.tier in ("P2", "P3") for domain in domains
        ]
        quiet_D |= [name not in roster.workloads for name in names]
        latency_D = spread(found["latency"], names) / [domain.slo_ms / 1000 for domain in domains]
        return Pulse(np.where(quiet_D, 0, latency_D), np.where(quiet_D, 0, spread(found["errors"], names)))

    def _rates(self, roster: Roster, newest_s: float) -> dict[str, Answer]:
        """Prometheus counts nothing for an end of a window that lacks samples, so traffic seems to fall.

        These windows therefore end at the newest sample, and are refused if they reach back into a gap.
        """
        found = self._ask(_TRAFFIC, roster.workloads, newest_s)
        if not found["longest_gap"].get("", np.nan) <= _LONGEST_GAP * self.settings.window_s:
            raise Unanswered(
                f"{self.prometheus.url} has a gap in its latest request metrics, so its rates are too low. "
                f"If this lasts over {2 * self.settings.window_s} s, raise window_s to two scrapes or more."
            )
        return found

    def _ask(
        self, names: Mapping[str, By], workloads: Mapping[str, list[str]], at_s: float | None = None
    ) -> dict[str, Answer]:
        expand, queries = self.settings.expand, self.settings.queries
        return self.prometheus.ask(
            {name: (expand(getattr(queries, name), workloads), by) for name, by in names.items()}, at_s
        )

    def _tell_gaps(self, found: Mapping[str, Answer], keys: list[str]) -> None:
        for name in ("requests", "cpu", "replicas", "pending"):
            if len(missing := np.flatnonzero(~np.isfinite(spread(found[name], keys)))):
                self._notices.warn(
                    "Telemetry",
                    f"The query `{name}` has nothing for {len(missing)} of {len(keys)} workloads, such as "
                    f"{keys[missing[0]]}. Their ceilings go back to the owners', and their floors stay.",
                )
                return
        self._notices.clear("Telemetry")


def _fresh(found: Mapping[str, Answer], prometheus: Prometheus) -> float:
    """The age of the newest sample, unless that is too great."""
    age_s, most_s = found["age"].get("", np.nan), prometheus.source.stale_s
    if np.isnan(age_s):
        raise Unanswered(f"{prometheus.url} has no request metrics: the query `age` gave nothing.")
    if age_s > most_s:
        raise Unanswered(f"{prometheus.url} is stale: its newest request metrics are over {most_s:g} s old.")
    return max(age_s, 0)
