"""Fleets unlike the simulator's: many tiny applications, and minReplicas far above need."""

from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from autoscale.kube.shop import CLUSTER

from gapwatch.autoscale.cluster import Cluster, Fleet
from gapwatch.autoscale.control.rule import Rule
from gapwatch.autoscale.kube.loop import LiveLoop
from gapwatch.autoscale.plant import Telemetry


@pytest.mark.parametrize("seed", range(20))
def test_no_ceiling_falls_below_demand_while_the_pool_has_room(seed):
    rng, apps = np.random.default_rng(seed), 60
    cluster = msgspec.toml.decode(CLUSTER.replace("most = 20", "most = 600"), type=Cluster)
    request_A, pods_A = rng.choice([0.25, 1, 2], apps), rng.lognormal(0, 1.5, apps)
    least_A = np.where(rng.random(apps) < 0.2, 20, 1)
    fleet = Fleet(cluster, np.repeat([0, 2], apps // 2), 0 * least_A, request_A, least_A, least_A + 1000)
    replicas_A = np.maximum(np.ceil(pods_A / 0.65), least_A)
    seen = Telemetry(
        now_s=60,
        requests_at_s=0,
        rate_A=100 * pods_A,
        latency_A=np.full(apps, 0.5),
        latency_D=np.full(3, 0.5),
        cpu_A=pods_A * request_A,
        replicas_A=replicas_A,
        pending_A=np.zeros(apps),
        nodes=np.ceil(replicas_A @ request_A / cluster.nodes.cores),
    )
    plant = SimpleNamespace(fleet=fleet, observe=lambda: seen, write=lambda apps, *_: apps, keep_nodes=int)

    decision = LiveLoop(plant, Rule(fleet), lambda _: np.full((3, 4), np.nan)).tick()
    low_A, high_A = decision.bounds

    assert (high_A >= 1.1 * pods_A).all()
    assert (least_A <= low_A).all()
    cap_D = 1.1 * decision.orders.share_D * cluster.pool_cores
    assert (fleet.total_D((high_A - least_A - 1.2) * request_A) <= cap_D).all()
