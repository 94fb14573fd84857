"""The settings file of `gapwatch autoscale run`: queries, timing and announced events."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from json import dumps
from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import asdict

from gapwatch.autoscale.cluster import TICK_S, Section

Seconds = Annotated[float, Meta(ge=0.05, le=3600)]
Moment = Annotated[datetime, Meta(tz=True)]
Query = Annotated[str, Meta(min_length=1)]

_HTTP = "http_server_request_duration_seconds"
_NAME = re.compile(r"\$([a-z_]+)")


def _by_workload(by_pod: str, also: str = "") -> str:
    return (
        f"sum by (namespace, workload{also}) (sum by (namespace, pod{also}) ({by_pod}) "
        "* on (namespace, pod) group_left (workload) $owners)"
    )


class Queries(Section, frozen=True, kw_only=True):
    """PromQL for kube-state-metrics, cAdvisor and OpenTelemetry's HTTP server metrics."""

    owners: Query = (
        "max by (namespace, pod, workload) ("
        'label_replace(kube_pod_owner{owner_kind="ReplicaSet"}, "workload", "$1", "owner_name", "(.+)-[^-]+")'
        ' or label_replace(kube_pod_owner{owner_kind="StatefulSet"}, "workload", "$1", "owner_name", "(.+)"))'
    )
    requests: Query = _by_workload(f"$rate({_HTTP}_count[$window])")
    failures: Query = _by_workload(f'$rate({_HTTP}_count{{http_response_status_code=~"5.."}}[$window])')
    buckets: Query = _by_workload(f"$rate({_HTTP}_bucket[$window])", ", le")
    latency: Query = "histogram_quantile(0.99, $buckets)"
    cpu: Query = _by_workload(
        "max by (namespace, pod, container) "
        '(rate(container_cpu_usage_seconds_total{container!="", container!="POD"}[$long_window]))'
    )
    cpu_request: Query = (
        "max by (namespace, workload) (sum by (namespace, pod) (max by (namespace, pod, container) "
        '(kube_pod_container_resource_requests{resource="cpu"})) '
        "* on (namespace, pod) group_left (workload) $owners)"
    )
    replicas: Query = _by_workload('max without (instance) (kube_pod_status_phase{phase=~"Pending|Running"})')
    pending: Query = _by_workload('max without (instance) (kube_pod_status_phase{phase="Pending"})')
    domain_latency: Query = "histogram_quantile(0.99, $domain_buckets)"
    domain_errors: Query = "($domain_failures or 0 * $domain_requests) / $domain_requests"
    nodes: Query = "count(max by (node) (kube_node_info))"
    age: Query = f"time() - max(timestamp({_HTTP}_count))"
    longest_gap: Query = "max_over_time((max($age) or vector(Inf))[$long_window:$step])"
    newest: Query = "time() - $age"


class Source(Section, frozen=True, kw_only=True):
    """How to reach a Prometheus."""

    token_file: str | None = None
    ca_file: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    timeout_s: Seconds = 5
    stale_s: Seconds = 120


class Probe(Source, frozen=True, kw_only=True):
    """The guardrail's feed. With no `url` it is the same Prometheus, on a connection of its own."""

    url: str | None = None
    every_s: Seconds = 5
    timeout_s: Seconds = 4
    stale_s: Seconds = 45
    latency: Query = "$domain_latency"
    errors: Query = "$domain_errors"
    requests: Query = "$domain_requests"
    age: Query = "$age"


class Event(Section, frozen=True, kw_only=True):
    """Something announced, such as a sale."""

    domain: str
    start: Moment
    end: Moment
    factor: Annotated[float, Meta(gt=0, le=100)]

    def __post_init__(self) -> None:
        if self.end <= self.start:
            raise ValueError("An event ends before it starts")


class Settings(Section, frozen=True, kw_only=True):
    tick_s: Seconds = TICK_S
    lease_s: Annotated[int, Meta(ge=1, le=600)] = 45
    yield_s: Annotated[float, Meta(ge=0, le=10**6)] = 600
    window_s: Annotated[int, Meta(ge=1, le=300)] = 60
    history_days: Annotated[float, Meta(gt=0, le=90)] = 14
    prometheus: Source = Source()
    queries: Queries = Queries()
    probe: Probe = Probe()
    events: tuple[Event, ...] = field(name="event", default=())

    def __post_init__(self) -> None:
        if self.lease_s < 3 * self.tick_s:
            raise ValueError("lease_s must be at least three times tick_s")
        probe = self.probe
        for query in (*asdict(self.queries).values(), probe.latency, probe.errors, probe.requests, probe.age):
            self.expand(query, {})

    def expand(self, query: str, workloads: Mapping[str, Sequence[str]], rate: str = "rate") -> str:
        """Fill in each $name. `workloads` lists each domain's, as namespace/name."""
        plain = {
            "rate": rate,
            "window": f"{self.window_s}s",
            "long_window": f"{2 * self.window_s}s",
            "step": f"{100 * self.window_s}ms",
        }
        queries: dict[str, str] = asdict(self.queries)

        def fill(text: str, within: tuple[str, ...]) -> str:
            return _NAME.sub(lambda found: value(found[1], within), text)

        def value(name: str, within: tuple[str, ...]) -> str:
            if name in plain:
                return plain[name]
            if name in within:
                raise ValueError(f"The query ${name} refers to itself")
            if name in queries:
                return f"({fill(queries[name], (*within, name))})"
            if name in ("domain_requests", "domain_failures", "domain_buckets"):
                return _by_domain(value(name.removeprefix("domain_"), within), workloads)
            raise ValueError(f"A query uses ${name}, which is not defined")

        return fill(query, ())


def _by_domain(query: str, workloads: Mapping[str, Sequence[str]]) -> str:
    """Add up by domain inside Prometheus, which knows nothing of the labels on HPAs."""
    query = f'label_join(sum by (namespace, workload, le) {query}, "app", "/", "namespace", "workload")'
    for domain, names in workloads.items():
        name, pattern = (
            dumps(text, ensure_ascii=False) for text in (domain, "|".join(map(re.escape, names)))
        )
        query = f'label_replace({query}, "domain", {name}, "app", {pattern})'
    return f"(sum by (domain, le) ({query}))"
