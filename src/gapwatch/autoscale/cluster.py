"""A cluster as its config file describes it."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from gapwatch import toml_files
from gapwatch.arrays import Floats, Ints
from gapwatch.errors import InputError

TICK_S = 10
MOST_GROUPS = 8
WARM_POINTS = 0.03, 0.05
"""The least and the most of the pool that is kept as warm nodes outside every budget."""

Tier = Literal["P0", "P1", "P2", "P3"]
TIERS: tuple[Tier, ...] = ("P0", "P1", "P2", "P3")
Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Count = Annotated[int, Meta(ge=1, le=10**7)]
Window = Annotated[int, Meta(ge=0, le=3600)]
Age = tuple[Annotated[int, Meta(ge=TICK_S, le=600)], Annotated[int, Meta(ge=TICK_S, le=600)]]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


Settings = TypeVar("Settings", bound=Section)


class Nodes(Section, frozen=True, kw_only=True):
    """The node pool and its Cluster Autoscaler."""

    cores: Positive
    most: Count
    boot_s: tuple[Window, Window] = 180, 240
    booting_at_once: Count = 120
    unneeded_s: Window = 600
    pause_after_add_s: Window = 600
    removed_at_once: Count = 10
    spare: Share = 0.0  # placeholder pods, as a share of what the applications request


class Hpa(Section, frozen=True, kw_only=True):
    sync_s: Annotated[int, Meta(ge=15, le=600)] = 15
    stabilization_s: Window = 300
    behavior: bool = False  # whether the HPAs have a `behavior` field, which changes their rules
    metric_age_s: Annotated[int, Meta(ge=TICK_S, le=600)] = 20
    patches_per_s: Positive = 100


class Feeds(Section, frozen=True, kw_only=True):
    """The least and the greatest age of what controllers see."""

    pods_s: Age = 30, 60
    requests_s: Age = 60, 120
    cpu_s: Age = 60, 150


class Domain(Section, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1)]
    tier: Tier
    weight: Annotated[float, Meta(gt=0, le=1)]
    floor: Share  # of the whole pool
    slo_ms: Positive
    error_limit: Annotated[float, Meta(gt=0, le=1)] = 0.01
    calls: dict[str, Share] = field(default_factory=dict)  # domain -> share of the SLO spent waiting for it
    # The rest is for the simulator alone.
    apps: Annotated[int, Meta(ge=1, le=20_000)] = 100
    groups: Annotated[int, Meta(ge=1, le=MOST_GROUPS)] = 5
    pods: Count = 5000
    traffic: Literal["retail", "called", "office", "batch", "flat"] = "flat"
    hpa_target: Annotated[int, Meta(ge=10, le=100)] = 65
    retry: Annotated[float, Meta(ge=0, lt=1)] = 0.5


def _between(low: float, high: float) -> Meta:
    return Meta(ge=low, le=high)


class Knobs(Section, frozen=True, kw_only=True):
    """The rule's settings. Headrooms are shares of demand."""

    high_tier_headroom: Annotated[float, _between(0.3, 0.9)] = 0.545  # P0 and P1, at ease
    low_tier_headroom: Annotated[float, _between(0.3, 0.9)] = 0.35
    tight_headroom: Annotated[float, _between(0, 0.4)] = 0.215  # the least that a domain is squeezed to
    event_headroom: Annotated[float, _between(0.2, 0.8)] = 0.35  # over a forecast spike
    event_power: Annotated[float, _between(0.8, 1.5)] = 1.1  # its claim in a squeeze
    event_buy_power: Annotated[float, _between(0.8, 1.5)] = 1.2  # and on new nodes
    p0_pool_headroom: Annotated[float, _between(0.3, 1.2)] = 0.738  # nodes over the P0 domains' usual demand
    p3_pool_headroom: Annotated[float, _between(0.3, 2)] = 0.8
    pool_headroom: Annotated[float, _between(0.2, 0.9)] = 0.54  # and over the others'
    buy_headroom: Annotated[float, _between(0, 0.4)] = 0.105  # over a spike, when nodes must be bought
    largest_spike: Annotated[float, _between(1.3, 2.5)] = 1.56  # over usual demand, that is bought ahead for
    batches: Annotated[float, _between(0.5, 4)] = 1.0  # of nodes, that may be on order
    favor: Annotated[float, _between(0, 0.2)] = 0.015  # for weighty domains in a squeeze
    overbooking: Annotated[float, _between(0, 0.15)] = 0.011  # of nodes, by ceilings
    queueing: Annotated[float, _between(0, 0.15)] = 0.02  # and by floors, in a squeeze
    pool_band: Annotated[float, _between(0, 0.3)] = 0.01  # the pool shrinks only once this much too large
    hold_minutes: Annotated[float, _between(1, 90)] = 10.0  # and has been for this long
    usual_minutes: Annotated[float, _between(5, 120)] = 66.005
    usual_rise: Annotated[float, _between(0.02, 0.4)] = 0.04  # demand further above the usual is a spike
    calm_growth: Annotated[float, _between(0, 0.05)] = 0.007  # a minute; slower growth is noise
    calm_lift: Annotated[float, _between(0, 0.2)] = 0.055  # and so is a smaller forecast rise
    forecast_trust: Annotated[float, _between(0.5, 1.2)] = 1.066
    caller_growth: Annotated[float, _between(0, 1.2)] = 0.9  # that a called domain is expected to share
    acceleration: Annotated[float, _between(0, 1)] = 0.5
    pod_lead_minutes: Annotated[float, _between(0, 5)] = 2.2  # how far ahead growth is extrapolated
    tight_lead_minutes: Annotated[float, _between(0, 3)] = 1.0
    node_lead_minutes: Annotated[float, _between(0, 15)] = 9.0
    most_pod_lead: Annotated[float, _between(0, 0.6)] = 0.4
    most_node_lead: Annotated[float, _between(0, 1)] = 0.7
    slow_from: Annotated[float, _between(0.5, 1)] = 0.737  # a domain slower than this gets more headroom
    slow_gain: Annotated[float, _between(0, 1)] = 0.15
    strain_gain: Annotated[float, _between(0, 1.5)] = 0.65  # more for an application slower than its peers


class TunedHpa(Section, frozen=True, kw_only=True):
    """What the `hpa_tuned` baseline changes."""

    target_p0: Annotated[float, _between(40, 85)] = 64.0
    target_p1: Annotated[float, _between(40, 85)] = 75.0
    target_p2: Annotated[float, _between(40, 85)] = 72.0
    target_p3: Annotated[float, _between(40, 85)] = 62.0
    stabilization_s: Annotated[float, _between(0, 1800)] = 130
    unneeded_s: Annotated[float, _between(0, 3600)] = 260
    spare: Annotated[float, _between(0, 0.3)] = 0.13


class Cluster(Section, frozen=True, kw_only=True):
    nodes: Nodes
    domains: Annotated[tuple[Domain, ...], Meta(min_length=1, max_length=32)] = field(name="domain")
    hpa: Hpa = Hpa()
    feeds: Feeds = Feeds()
    rule: Knobs = Knobs()
    hpa_tuned: TunedHpa = TunedHpa()

    def __post_init__(self) -> None:
        if len(set(self.names)) < len(self.names):
            raise ValueError("Two domains have the same name")
        floors = sum(domain.floor for domain in self.domains)
        if floors > 1 - WARM_POINTS[0]:
            raise ValueError(
                f"The floors add up to {floors:.0%} of the cluster, and the warm reserve needs "
                f"{WARM_POINTS[0]:.0%} more"
            )
        for domain in self.domains:
            if strangers := set(domain.calls) - (set(self.names) - {domain.name}):
                raise ValueError(f"{domain.name} calls {min(strangers)!r}, which is not another domain")
            if sum(domain.calls.values()) >= 1:
                raise ValueError(f"The calls of {domain.name} take up its whole SLO")
        for name, (least, most) in {
            "boot_s": self.nodes.boot_s,
            **msgspec.structs.asdict(self.feeds),
        }.items():
            if least > most:
                raise ValueError(f"{name} goes from {least} down to {most}, but the smaller comes first")

    @property
    def names(self) -> list[str]:
        return [domain.name for domain in self.domains]

    @property
    def pool_cores(self) -> float:
        """All that the cluster can grow to. Budgets are shares of this."""
        return self.nodes.cores * self.nodes.most

    def with_tuned_hpa(self) -> "Cluster":
        tuned = self.hpa_tuned
        targets = dict(zip(TIERS, msgspec.structs.astuple(tuned), strict=False))
        return replace(
            self,
            domains=tuple(replace(domain, hpa_target=round(targets[domain.tier])) for domain in self.domains),
            hpa=replace(self.hpa, stabilization_s=round(tuned.stabilization_s)),
            nodes=replace(self.nodes, unneeded_s=round(tuned.unneeded_s), spare=tuned.spare),
        )

    def calls_DD(self) -> Floats:
        """Rows are callers."""
        return np.array([[domain.calls.get(name, 0.0) for name in self.names] for domain in self.domains])


def read_settings(path: Path, kind: type[Settings], base: Settings | None = None) -> Settings:
    """The file is laid over `base`, if given, so that setting one key of a table keeps its others."""
    merged = {} if base is None else msgspec.to_builtins(base)
    for key, value in toml_files.respell(toml_files.read(path)[1], kind, str(path)).items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both_tables else value
    try:
        return msgspec.convert(merged, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}. Correct it; the autoscaler's docs list the keys.") from None


def load_cluster(path: str | os.PathLike[str] | None = None) -> Cluster:
    """Read a cluster file, or the default one."""
    return read_settings(Path(__file__).with_name("cluster.toml") if path is None else Path(path), Cluster)


@dataclass(frozen=True)
class Fleet:
    """A cluster's applications (axis A), real or simulated, sorted by domain (axis D)."""

    cluster: Cluster
    domain_A: Ints
    group_A: Ints  # 0, 1, 2 ... within the domain
    request_A: Floats  # cores a pod
    least_A: Ints  # the owner's own HPA bounds, which ours stay within
    most_A: Ints

    def __post_init__(self) -> None:
        if self.floor_D.sum() > 1 - WARM_POINTS[0]:
            raise InputError(
                f"The domains' floors and their applications' minReplicas come to {self.floor_D.sum():.0%} "
                "of the cluster. Lower them, or raise `most` under [nodes]."
            )

    @cached_property
    def first_D(self) -> Ints:
        """Where each domain's applications start, and then their number."""
        return np.searchsorted(self.domain_A, np.arange(len(self.cluster.domains) + 1))

    @cached_property
    def floor_D(self) -> Floats:
        """The least share of the pool for each domain: its floor, or what its minReplicas take."""
        minimums_D = self.total_D(self.least_A * self.request_A) / self.cluster.pool_cores
        return np.maximum([domain.floor for domain in self.cluster.domains], minimums_D)

    def total_D(self, values_A: Floats) -> Floats:
        return np.bincount(self.domain_A, values_A, len(self.cluster.domains)).astype(np.float64, copy=False)
