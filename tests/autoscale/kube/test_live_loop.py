"""Fleets unlike the simulator's: many tiny applications, and minReplicas far above need."""

from functools import partial
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from autoscale.kube.shop import CLUSTER
from autoscale.small import loop_on, run, simulate, stepped_up

from gapwatch.autoscale.cluster import Cluster, Fleet
from gapwatch.autoscale.control.rule import Rule
from gapwatch.autoscale.kube.loop import LiveLoop
from gapwatch.autoscale.plant import Telemetry
from gapwatch.autoscale.sim.simulator import Simulator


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


class NoBallast(Simulator):
    def keep_nodes(self, nodes):
        pass


def test_with_no_ballast_a_rise_is_served_no_worse_than_by_plain_hpa():
    plain, steered = stepped_up(minutes=30), stepped_up(minutes=30, kind=NoBallast)
    while not plain.done:
        plain.step()
    run(loop_on(steered, kind=LiveLoop), steered.ticks - 1)
    assert (steered.domain_log["latency"] > 1).sum() <= (plain.domain_log["latency"] > 1).sum()


def distorted(distort, minutes=10):
    """A loop with ballast, whose telemetry has the fields that `distort` gives for it and the tick."""

    class Plant(Simulator):
        def observe(self):
            seen = super().observe()
            return seen._replace(**distort(seen, self.tick))

    return loop_on(simulate(minutes=minutes, kind=Plant), kind=partial(LiveLoop, ballast=True))


def test_too_low_a_node_count_squeezes_nothing():
    loop = distorted(lambda seen, _: {"nodes": seen.nodes / 2})
    ceilings_A = run(loop, 1)[-1].bounds.high_A * loop.fleet.request_A
    assert ceilings_A.sum() > 1.4 * loop.plant.cores_A()[0].sum()


def test_an_application_that_is_fast_by_nature_keeps_headroom():
    fast_A = np.arange(30) % 3 == 2
    loop = distorted(lambda seen, _: {"latency_A": np.where(fast_A, 0.01, 0.4)}, minutes=60)
    floors_A = run(loop, 450)[-1].bounds.low_A * loop.fleet.request_A
    jobs_A = fast_A & (loop.fleet.domain_A == 1)
    assert floors_A[jobs_A].sum() > 1.18 * loop.picture.demand_A[jobs_A].sum()


def test_an_application_first_seen_idle_does_not_claim_the_pool_when_it_wakes():
    def idle_at_first(seen, tick):
        idle_A = (np.arange(30) == 29) & (tick < 20)
        return {"rate_A": np.where(idle_A, 1e-4, seen.rate_A), "cpu_A": np.where(idle_A, 0.1, seen.cpu_A)}

    loop = distorted(idle_at_first)
    run(loop, 40)
    assert loop.picture.demand_A[29] < 3.5 * loop.plant.cores_A()[0][29]


def test_a_new_loop_decides_as_the_one_that_it_inherits_from():
    def bounds(heir):
        loop = loop_on(stepped_up(minutes=90), kind=LiveLoop)
        run(loop, 400)
        if heir:
            old, loop = loop, loop_on(loop.plant, kind=LiveLoop)
            loop.inherit(old, np.arange(30), np.arange(30))
            loop.adopt(old.written, np.zeros(30, bool))
        return [decision.bounds for decision in run(loop, 200)]

    assert np.array_equal(bounds(heir=True), bounds(heir=False))
