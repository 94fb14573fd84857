import itertools
import queue
import threading

import numpy as np
import pytest
from autoscale.small import CLUSTER, loop_on, run, simulate

from gapwatch.autoscale.control.allocate import Wants
from gapwatch.autoscale.control.guardrail import Guardrail, Rung
from gapwatch.autoscale.control.sentry import Sentry
from gapwatch.autoscale.plant import Pulse
from gapwatch.autoscale.sim.simulator import Simulator

NAN = float("nan")


def pulse(latency=0.5, errors=0.0, d=0):
    latency_D, errors_D = np.full(2, 0.5), np.zeros(2)
    latency_D[d], errors_D[d] = latency, errors
    return Pulse(latency_D, errors_D)


def changes(readings, d=0):
    """When a domain changes its rung, given a reading a second."""
    guardrail = Guardrail(CLUSTER)
    return {
        second: guardrail.rung_D[d] for second, one in enumerate(readings) if guardrail.check(second, one)
    }


@pytest.mark.parametrize(
    ("latency", "errors", "d", "expected"),
    [
        (1.19, 0, 0, {}),
        (1.2, 0, 0, {15: Rung.ALERT}),
        (1.5, 0, 0, {15: Rung.FREEZE}),
        (2.0, 0, 0, {15: Rung.REVERT}),
        (np.inf, 0, 0, {15: Rung.REVERT}),
        (0.5, 0.02, 0, {15: Rung.REVERT}),
        (NAN, 0.02, 0, {15: Rung.REVERT}),
        (1.49, 0, 1, {}),
        (9.0, 1, 1, {45: Rung.ALERT}),
        (NAN, 0, 0, {15: Rung.SILENT}),
        (0.5, NAN, 1, {15: Rung.SILENT}),
        (-1, 0, 0, {15: Rung.SILENT}),
    ],
)
def test_the_ladder(latency, errors, d, expected):
    assert changes([pulse(latency, errors, d)] * 100, d) == expected


def test_a_blip_does_nothing():
    assert changes(([pulse(3)] * 14 + [pulse()] + [pulse(NAN)] * 14 + [pulse()]) * 3) == {}


def test_dropped_readings_do_not_hide_a_breach():
    assert changes([pulse(3), pulse(NAN)] * 20) == {16: Rung.REVERT}


def test_the_policy_returns_only_after_five_calm_minutes():
    readings = [pulse(3)] * 20 + [pulse()] * 200 + [pulse(1.1)] + [pulse()] * 400
    assert changes(readings) == {15: Rung.REVERT, 520: Rung.CLEAR}


class Rigged(Simulator):
    reading, refusals = pulse(), 0

    def pulse(self):
        if self.reading is None:
            raise OSError("the feed is down")
        return self.reading

    def write(self, apps, low_A, high_A):
        if self.refusals:
            self.refusals -= 1
            raise OSError("the API server is down")
        return super().write(apps, low_A, high_A)


@pytest.fixture
def loop():
    loop = loop_on(simulate(kind=Rigged))
    run(loop, 10)
    return loop


def plain_A(loop):
    return (loop.plant.apps["low"] == loop.fleet.least_A) & (loop.plant.apps["high"] == loop.fleet.most_A)


def test_a_frozen_domain_may_be_raised_and_not_lowered(loop):
    loop.plant.reading, shop_A = pulse(1.6), loop.fleet.domain_A == 0
    before = run(loop, 2)[-1].bounds
    loop.controller.deploy = lambda *_: Wants(np.zeros(30), np.zeros(30))
    after = run(loop, 1)[-1].bounds
    assert np.array_equal(np.array(after)[:, shop_A], np.array(before)[:, shop_A])
    assert (after.low_A < before.low_A)[~shop_A].all()
    loop.controller.deploy = lambda *_: Wants(np.eye(30)[0] * 1e6, np.zeros(30))
    assert run(loop, 1)[-1].bounds.low_A[0] > before.low_A[0]


def watched(loop):
    """A sentry whose clock runs a second for each reading, and the rungs that it reports."""
    told = queue.Queue()
    return Sentry(loop, 0.001, lambda *news: told.put(news), itertools.count().__next__), told


def test_a_hung_policy_cannot_stop_the_revert(loop):
    entered, released = threading.Event(), threading.Event()
    deploy = loop.controller.deploy
    loop.controller.deploy = lambda *args: (entered.set(), released.wait(), deploy(*args))[-1]
    (policy := threading.Thread(target=loop.tick, daemon=True)).start()
    entered.wait()
    loop.plant.reading = pulse(3)
    sentry, told = watched(loop)
    with sentry:
        assert told.get(timeout=30) == (15, [Rung.REVERT, Rung.CLEAR])
    assert np.array_equal(plain_A(loop), loop.fleet.domain_A == 0)
    released.set()
    policy.join()
    assert np.array_equal(plain_A(loop), loop.fleet.domain_A == 0)  # its late decision undoes nothing


def test_a_feed_that_raises_is_silence_which_lifts_ceilings_and_keeps_floors(loop, caplog):
    before, loop.plant.reading = loop.written, None
    sentry, told = watched(loop)
    with sentry:
        assert told.get(timeout=30) == (15, [Rung.SILENT, Rung.SILENT])
    assert np.array_equal(loop.plant.apps["low"], before.low_A)
    assert np.array_equal(loop.plant.apps["high"], loop.fleet.most_A)
    assert caplog.text.count("the feed is down") == 1


def test_a_revert_that_could_not_be_written_is_tried_again(loop):
    loop.plant.reading, loop.plant.refusals = pulse(3), 2
    loop.guard(0)
    for second in (15, 16):
        with pytest.raises(OSError, match="API server"):
            loop.guard(second)
    assert not plain_A(loop).any()
    loop.guard(17)
    assert np.array_equal(plain_A(loop), loop.fleet.domain_A == 0)
