"""The simulator's records, and a fleet made up to fit a config file.

Kernels take arrays of records, because a call with a few of them costs far less than one with dozens of
plain arrays.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gapwatch.autoscale.cluster import TICK_S, Cluster, Fleet

Records: TypeAlias = NDArray[Any]
Record: TypeAlias = Any

COHORTS = 16
"""Pods are followed by age for this many ticks, by when they have started and warmed up."""


def _record(*, ints: str, floats: str, more: tuple[Any, ...] = ()) -> np.dtype[np.void]:
    fields = [(name, "f8") for name in floats.split()] + [(name, "i4") for name in ints.split()]
    return np.dtype([*fields, *more], align=True)


APP = _record(
    # `size` is the cores of work at a traffic level of 1, and `knee` the utilization that reaches the SLO.
    floats="request size cost knee steepness sensitivity noise retried",
    ints="domain group target start_ticks warm_ticks sync_due_s low high pending starting cold warm",
    more=(("cohorts", "i4", (COHORTS,)),),
)
POOL = _record(
    floats="cores spare",
    ints="most booting_at_once unneeded_ticks pause_ticks removed_at_once sync_s behavior metric_ticks "
    "kept nodes queued booting last_add",
)
# What happened in one tick: to each domain, in cores unless a ratio, and to the nodes.
DOMAIN_LOG = _record(floats="latency errors demand used requested excess pending cold moved", ints="")
NODE_LOG = _record(floats="", ints="nodes added removed queued arriving surplus")
# One tick's measurements of each application, which reach the HPA and the controllers later.
RATE, LATENCY, CPU, REPLICAS, PENDING, READY = range(6)


def make_apps(cluster: Cluster) -> tuple[Fleet, Records]:
    """The same applications for the same file: a few large ones and a long tail in each domain."""
    rng = np.random.default_rng(0)
    counts = [domain.apps for domain in cluster.domains]
    apps = np.zeros(sum(counts), APP)
    apps["domain"] = domain_A = np.repeat(np.arange(len(counts)), counts)
    apps["group"] = np.concatenate([np.arange(domain.apps) % domain.groups for domain in cluster.domains])
    apps["request"] = rng.choice([0.5, 1.0, 2.0], len(apps), p=[0.3, 0.5, 0.2])
    apps["target"] = np.array([domain.hpa_target for domain in cluster.domains])[domain_A]
    pods_A = rng.lognormal(0, 1, len(apps))
    pods_A *= (np.array([domain.pods for domain in cluster.domains]) / np.bincount(domain_A, pods_A))[
        domain_A
    ]
    apps["size"] = pods_A * apps["request"] * 0.63
    apps["cost"] = rng.lognormal(np.log(0.01), 0.5, len(apps))
    apps["knee"] = rng.uniform(0.8, 0.9, len(apps))
    apps["steepness"] = (1 - apps["knee"]) / apps["knee"] ** 3
    apps["start_ticks"] = rng.integers(20 // TICK_S, 60 // TICK_S, len(apps), endpoint=True)
    apps["warm_ticks"] = rng.integers(20 // TICK_S, 60 // TICK_S, len(apps), endpoint=True)
    apps["sync_due_s"] = rng.integers(cluster.hpa.sync_s, size=len(apps))
    apps["low"] = least_A = np.maximum(pods_A // 10, 2).astype(np.int64)
    apps["high"] = most_A = np.ceil(pods_A * 10).astype(np.int64) + 10
    group_A = apps["group"].astype(np.int64)
    return Fleet(cluster, domain_A, group_A, apps["request"].copy(), least_A, most_A), apps
