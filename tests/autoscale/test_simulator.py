import numpy as np
import pytest
from autoscale.small import CLUSTER, loop_on, simulate

from gapwatch.autoscale.cluster import TICK_S, load_cluster
from gapwatch.autoscale.measure import measure
from gapwatch.autoscale.sim import hpa, play
from gapwatch.autoscale.sim.scenarios import ADVERSARIAL, episode
from gapwatch.autoscale.sim.simulator import Simulator


def synced(replicas, syncs, behavior=False):
    """Replicas after each sync of a new HPA, whose pods request a core and whose target is 50%."""
    window, seen = np.full(30, replicas), []
    for slot, sync in enumerate(syncs):
        ready = sync.get("ready", replicas)
        bounds = sync.get("low", 1), sync.get("high", 100)
        window[slot] = hpa.NONE
        utilization = sync.get("cores", 0) / max(ready, 1)
        replicas = hpa.sync(replicas, *bounds, ready, utilization, 50, behavior, window, slot)
        seen.append(replicas)
    return seen


BUSY, IDLE = {"cores": 10}, {"cores": 0}
CUT = [{"cores": 5}, {"high": 4}, IDLE, IDLE, IDLE]


@pytest.mark.parametrize(
    ("replicas", "syncs", "behavior", "observed"),
    [
        (1, [BUSY] * 5, False, [4, 8, 16, 20, 20]),
        (1, [BUSY] * 4, True, [5, 10, 20, 20]),
        (1, [BUSY, *[IDLE] * 4], False, [4, 8, 16, 20, 20]),
        (1, [BUSY, IDLE, IDLE], True, [5, 5, 5]),
        (10, CUT, False, [10, 4, 8, 10, 10]),
        (10, CUT, True, [10, 4, 4, 4, 4]),
        (3, [{"low": 40, "ready": 0}], False, [40]),
        (40, [{"high": 3, "ready": 0}], False, [3]),
        (4, [{"cores": 4, "ready": 4}] * 3, False, [8, 8, 8]),
        (0, [{"low": 2}] * 2, False, [0, 0]),
    ],
)
def test_the_hpa_repeats_what_kubernetes_1_34_did(replicas, syncs, behavior, observed):
    assert synced(replicas, syncs, behavior) == observed


@pytest.mark.parametrize(("percent", "observed"), [(55.9, 20), (56.0, 23), (45.0, 20), (44.9, 18)])
def test_the_tolerance_is_on_whole_percents_as_in_kubernetes(percent, observed):
    assert hpa.sync(20, 1, 100, 20, percent / 100, 50, False, np.full(30, hpa.NONE), 0) == observed


def test_nothing_scales_down_until_the_stabilization_window_has_passed():
    assert synced(20, [{"cores": 2}] * 30) == [20] * 29 + [4]


def finished(simulator):
    while not simulator.done:
        simulator.step()
    return simulator


def test_a_seed_fixes_the_episode():
    logs = []
    for seed in (3, 3, 4):
        simulator = simulate("flash", seed)
        play.follow(simulator, loop_on(simulator))
        logs.append(simulator.domain_log.tobytes() + simulator.node_log.tobytes())
    assert logs[0] == logs[1] != logs[2]


def test_controllers_meet_the_same_traffic():
    plain, ruled = finished(simulate("flash")), simulate("flash")
    play.follow(ruled, loop_on(ruled))
    assert np.array_equal(plain.domain_log["demand"], ruled.domain_log["demand"])
    assert not np.array_equal(plain.domain_log["requested"], ruled.domain_log["requested"])


def test_held_out_episodes_differ_from_training_ones():
    held_out, training = (episode(CLUSTER, "flash", 0, held_out=held_out) for held_out in (True, False))
    assert not np.array_equal(held_out.traffic.level_MD, training.traffic.level_MD)


def test_controllers_see_only_the_past():
    simulator, rates, ages = simulate(), [], set()
    while simulator.tick < 60:
        rates.append(simulator.cores_A()[0] / simulator.apps["cost"])
        seen = simulator.observe()
        if simulator.tick > 12:
            ages.add(seen.now_s - seen.requests_at_s)
            assert seen.rate_A == pytest.approx(rates[int(seen.requests_at_s - simulator.start_s) // TICK_S])
        simulator.step()
    assert ages == {60, 70, 80, 90, 100, 110}


def test_pods_never_take_more_than_the_nodes_have():
    simulator = finished(simulate("shock", minutes=60))
    nodes = simulator.node_log[: simulator.tick]
    assert simulator.domain_log["pending"].any()
    assert (simulator.domain_log["requested"].sum(axis=1) <= nodes["nodes"] * CLUSTER.nodes.cores).all()
    assert np.array_equal(np.diff(nodes["nodes"]), (nodes["added"] - nodes["removed"])[1:])


def under_hpa(scenario, seed, **options):
    cluster = load_cluster()
    return measure(finished(Simulator(cluster, episode(cluster, scenario, seed, **options))))


def test_under_hpa_an_ordinary_day_is_healthy():
    figures = under_hpa("ordinary", 0, minutes=24 * 60)
    assert figures.breach_ticks < 0.001 * 5 * 24 * 360
    assert (figures.cascades, figures.stampede_ticks, figures.inversion_ticks) == (0, 0, 0)


def test_under_hpa_the_adversarial_set_shows_all_three_failures():
    figures = [under_hpa(scenario, seed) for scenario in ADVERSARIAL for seed in range(2)]
    for failure in ("stampede_ticks", "cascades", "inversion_ticks"):
        assert sum(getattr(one, failure) > 0 for one in figures) >= 2, failure
