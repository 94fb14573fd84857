import numpy as np
import pytest
from autoscale.small import CLUSTER, loop_on, run, simulate, stepped_up
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gapwatch.autoscale.control.allocate import Bounds, Wants, allocate
from gapwatch.autoscale.control.orders import Orders, settle
from gapwatch.autoscale.sim.simulator import Simulator
from gapwatch.autoscale.sim.state import make_apps

pytestmark = pytest.mark.filterwarnings("error")

FLEET, _ = make_apps(CLUSTER)
WILD = st.floats() | st.floats(0, 1) | st.floats(0, 5000) | st.sampled_from([np.nan, np.inf, -np.inf, -1.0])
BY_DOMAIN, BY_APP = arrays(float, 2, elements=WILD), arrays(float, 30, elements=WILD)
ACTIONS = st.tuples(
    st.builds(Orders, BY_DOMAIN, BY_DOMAIN, BY_DOMAIN, WILD), st.builds(Wants, BY_APP, BY_APP)
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(ACTIONS, min_size=1, max_size=3))
def test_no_action_breaks_the_simplex_the_floors_or_the_cap(actions):
    orders, bounds = None, Bounds(FLEET.least_A, FLEET.most_A)
    for proposed, wants in actions:
        orders = settle(proposed, orders, FLEET.floor_D)
        low_A, high_A = bounds = allocate(FLEET, wants, orders, bounds)
        assert (orders.share_D >= FLEET.floor_D - 1e-12).all()
        assert orders.reserve >= 0.03 - 1e-12
        assert 0.03 - 1e-12 <= orders.kept - orders.share_D.sum() <= 0.05 + 1e-12
        assert ((FLEET.least_A <= low_A) & (low_A <= high_A) & (high_A <= FLEET.most_A)).all()
        cap_D = 1.1 * orders.share_D * CLUSTER.pool_cores
        assert (FLEET.total_D(high_A * FLEET.request_A) <= cap_D + 1e-6).all()


def test_a_change_under_two_percent_is_dropped():
    def orders(*shares):
        return Orders(np.array(shares), np.ones(2), np.ones(2), 0)

    settled = settle(orders(0.407, 0.205), orders(0.4, 0.2), FLEET.floor_D)
    assert settled.share_D.tolist() == [0.4, 0.205]


def test_only_changed_bounds_are_written():
    loop = loop_on(simulate())
    patches = [decision.patches for decision in run(loop, 60)]
    assert patches[0] == 30
    assert np.median(patches) == 0
    assert np.array_equal(loop.plant.apps["low"], loop.written.low_A)


class Patchy(Simulator):
    """`lost` gives the values that replace some telemetry, for the applications in `dark`."""

    lost, dark, kept = None, slice(None), 0

    def observe(self):
        seen = super().observe()._asdict()
        for name, value in (self.lost or {}).items():
            if name.endswith("_A"):
                seen[name] = seen[name].copy()
                seen[name][self.dark] = value
            else:
                seen[name] = seen[name] * 0 + value
        return type(super().observe())(**seen)

    def keep_nodes(self, nodes):
        super().keep_nodes(nodes)
        self.kept = nodes


LOSSES = [
    *({name: np.nan} for name in ("rate_A", "cpu_A", "replicas_A", "pending_A", "requests_at_s")),
    {"rate_A": -1},
    {"cpu_A": np.inf},
    {"rate_A": np.inf, "cpu_A": -np.inf},
    {"requests_at_s": 0},
    dict.fromkeys(("rate_A", "cpu_A", "replicas_A", "pending_A", "latency_A", "latency_D", "nodes"), np.nan),
]
DARK = [slice(None), slice(20, None), slice(None, None, 3)]


@pytest.mark.parametrize("dark", DARK[::2])
@pytest.mark.parametrize("lost", LOSSES, ids=str)
def test_what_cannot_be_seen_is_never_scaled_down(lost, dark):
    plant = simulate(kind=Patchy)
    loop = loop_on(plant)
    before, kept = run(loop, 20)[-1].bounds, plant.kept
    plant.lost, plant.dark = lost, dark
    for decision in run(loop, 60):
        assert (decision.bounds.low_A >= before.low_A)[dark].all()
        assert (decision.bounds.high_A == FLEET.most_A)[dark].all()
    assert plant.kept >= kept
    plant.lost = None
    assert not run(loop, 10)[-1].blind_A.any()


def requested(lost, dark, first, last):
    """The cores that each domain requests, when telemetry is lost between two ticks."""
    plant = simulate(kind=Patchy)
    loop = loop_on(plant)
    if first == 0 and dark == DARK[2]:  # a forecaster knows nothing of traffic that was never measured
        loop.outlook = lambda _: np.outer(loop.picture.rate_D, [1, 1, 1, 0])
    run(loop, first)
    plant.lost, plant.dark = lost, dark
    run(loop, last - first)
    plant.lost = None
    run(loop, 70 - last)
    return plant.domain_log["requested"][:70]


@pytest.mark.parametrize("lost", [{"latency_A": np.nan, "latency_D": np.nan}, {"nodes": np.nan}], ids=str)
def test_losing_latencies_or_the_node_count_changes_little(lost):
    assert (requested(lost, slice(None), 20, 60) > 0.97 * requested(None, None, 0, 0)).all()


@pytest.mark.parametrize("dark", DARK[1:])
def test_the_others_do_not_pay_for_what_goes_dark(dark):
    assert (requested(LOSSES[0], dark, 20, 50) / requested(None, None, 0, 0)).min() > 0.95


@pytest.mark.parametrize("last", [15, 26])
@pytest.mark.parametrize(
    ("lost", "dark"), [*((LOSSES[0], dark) for dark in DARK), (LOSSES[4], DARK[0]), (LOSSES[-1], DARK[0])]
)
def test_starting_blind_causes_no_scale_down_then_or_when_sight_returns(lost, dark, last):
    plain = simulate()
    while plain.tick < 70:
        plain.step()
    least_TD = np.minimum(plain.domain_log["requested"][:70], requested(None, None, 0, 0))
    assert (requested(lost, dark, 0, last) / least_TD).min() > 0.95


def test_a_blind_start_with_no_node_count_causes_no_scale_down():
    plant = simulate(kind=Patchy)
    loop = loop_on(plant)
    plant.lost = LOSSES[-1]
    run(loop, 15)
    plant.lost = {"nodes": np.nan}
    run(loop, 55)
    assert (plant.domain_log["requested"][:70] / requested(None, None, 0, 0)).min() > 0.9


def test_an_application_with_no_latency_is_not_taken_for_a_fast_one():
    def floors_A(lost):
        plant = simulate(minutes=40, kind=Patchy)
        plant.lost, plant.dark = lost, DARK[2]
        return run(loop_on(plant), 300)[-1].bounds.low_A

    assert floors_A({"latency_A": np.nan})[DARK[2]].sum() > 0.96 * floors_A(None)[DARK[2]].sum()


def test_headroom_comes_back_after_a_lasting_step_up():
    plant = stepped_up(minutes=100)
    run(loop_on(plant), 660)
    work_A, requested_A = plant.cores_A()
    assert requested_A.sum() > 1.4 * work_A.sum()
