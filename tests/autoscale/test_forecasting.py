import importlib
import sys
import zlib
from dataclasses import replace

import numpy as np
import pytest
from conftest import need_extra
from hypothesis import given, settings
from hypothesis import strategies as st

import gapwatch
from gapwatch import InputError, Verdict
from gapwatch.autoscale.cluster import load_cluster
from gapwatch.autoscale.forecasting import GATES, HORIZONS, backtest, fit, from_bytes, smoothing
from gapwatch.autoscale.series import DAY, LOOKAHEAD, Series
from gapwatch.autoscale.sim import scenarios

CLUSTER = load_cluster()
TOP = CLUSTER.names[0]
AT = np.arange(scenarios.HISTORY, scenarios.HISTORY + 170)


def past(days, **options):
    return {TOP: scenarios.history(CLUSTER, days, **options)[TOP]}


def drawn(scenario, seed=0):
    return scenarios.episode(CLUSTER, scenario, seed).traffic.series()[TOP]


@pytest.fixture(scope="module")
def boosted():
    return fit(scenarios.history(CLUSTER, 60))


@pytest.fixture(scope="module")
def tft():
    need_extra("tft")
    with pytest.MonkeyPatch.context() as patch:
        module = importlib.import_module("gapwatch.autoscale.forecasting.tft")
        patch.setattr(module, "STEPS", 20)
        patch.setattr(module, "BATCH", 32)
        return fit(past(4), "tft")


@pytest.fixture(scope="module", params=["boosted", "smoothing", "tft"])
def forecaster(request):
    found = smoothing() if request.param == "smoothing" else request.getfixturevalue(request.param)
    assert found.name == request.param
    return found


@settings(max_examples=10, deadline=None, derandomize=True)
@given(now=st.integers(1500, 1660), seed=st.integers(0, 99), rolling_from=st.sampled_from([None, 1470]))
def test_a_forecast_never_looks_ahead(forecaster, now, seed, rolling_from):
    series, rng = drawn("early_sale", seed), np.random.default_rng(seed)
    values = np.where(rng.random(len(series.values)) < 0.05, np.nan, series.values)
    whole = forecaster.predict(TOP, replace(series, values=values), AT, rolling_from=rolling_from)

    values, planned = values.copy(), series.planned.copy()
    values[now + 1 :] = rng.uniform(0, 1e6, len(values) - now - 1)
    planned[now + LOOKAHEAD + 1 :] = 9
    changed = forecaster.predict(TOP, Series(series.start, values, planned), AT, rolling_from=rolling_from)
    cut = Series(series.start, values[: now + 1], planned[: now + LOOKAHEAD + 1])
    alone = forecaster.predict(TOP, cut, np.array([now]), rolling_from=rolling_from)

    assert np.isfinite(whole).all()
    np.testing.assert_allclose(changed[now >= AT], whole[now >= AT], rtol=1e-4)
    np.testing.assert_allclose(alone, whole[now == AT], rtol=1e-4)


@pytest.mark.parametrize("scale", [1e-6, 1e9])
def test_forecasts_scale_with_the_traffic(forecaster, scale):
    series = drawn("sale")
    scaled = forecaster.predict(TOP, replace(series, values=series.values * scale), AT)
    np.testing.assert_allclose(scaled / [scale, scale, scale, 1], forecaster.predict(TOP, series, AT), 1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_p80_rises_by_the_announced_factor_before_a_sale(forecaster, seed):
    series = drawn("sale", seed)
    start = int(np.argmax(series.planned > 1))
    for column, ahead in enumerate(HORIZONS):
        at = np.arange(start - ahead + 2, min(start - ahead + 12, start - 1))
        lift = forecaster.predict(TOP, series, at)[:, column] / series.values[at]
        np.testing.assert_allclose(lift, series.planned[start], rtol=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_a_sale_that_began_early_is_counted_once(forecaster, seed):
    series = drawn("early_sale", seed)
    at = int(np.argmax(series.planned > 1)) + np.arange(-17, -2)
    lift = forecaster.predict(TOP, series, at)[:, :2] / series.values[at, None]
    assert lift.min() > 0.9 and lift.max() < 1.2


def test_p80_hedges_for_a_sale_that_may_start_within_the_horizon(boosted):
    series = drawn("sale")
    at = np.array([np.argmax(series.planned > 1) - 34])
    soon, _, late, spread = boosted.predict(TOP, series, at)[0]
    assert soon < 1.1 * series.values[at] and late > 1.6 * series.values[at]
    assert spread > 2 * boosted.predict(TOP, replace(series, planned=None), at)[0, 3]


def test_a_saved_forecaster_is_small_and_the_same(forecaster):
    data, series = forecaster.to_bytes(), drawn("sale")
    loaded = from_bytes(data)
    assert len(data) < 300_000 and loaded.name == forecaster.name
    np.testing.assert_allclose(loaded.predict(TOP, series, AT), forecaster.predict(TOP, series, AT), 1e-6)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a saved forecaster"),
        (lambda data: data[:-2], "damaged"),
        (lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:], "damaged"),
        (lambda data: data[:22] + zlib.compress(b"words"), "damaged"),
        (lambda data: data.replace(b" 1\n", b" 2\n", 1), "another version"),
    ],
)
def test_other_bytes_are_refused(boosted, damage, message):
    with pytest.raises(InputError, match=message):
        from_bytes(damage(boosted.to_bytes()))


def test_a_missing_library_falls_back_and_says_so(boosted, monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, "gapwatch.autoscale.forecasting.boosted")
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    for found in (fit(past(4)), from_bytes(boosted.to_bytes())):
        assert found.name == "smoothing" and "pip install 'gapwatch[autoscale]'" in found.reason
    assert "exponential smoothing" in caplog.text


@pytest.mark.parametrize("history", [past(2), {}, {TOP: Series(0, np.full(9 * DAY, np.nan))}])
def test_too_little_history_falls_back_and_says_so(history):
    found = fit(history)
    assert found.name == "smoothing" and "needs 3 days" in found.reason


def test_gaps_never_read_as_no_traffic(forecaster):
    series = drawn("ordinary")
    values = series.values.copy()
    values[1501:] = np.nan
    bridged, lost = forecaster.predict(TOP, replace(series, values=values), np.array([1520, 1600]))
    np.testing.assert_allclose(bridged[:3], values[1500], rtol=0.15)
    assert np.isnan(lost).all()


@pytest.mark.parametrize("level", [0.0, 70.0])
def test_a_new_domain_has_a_forecast_from_its_first_minute(forecaster, level):
    found = forecaster.predict("new", Series(0, np.full(50, level)), np.arange(50))
    np.testing.assert_allclose(found[:, :3], level, rtol=0.15, atol=1e-9)
    assert np.isfinite(found).all()


def test_boosting_beats_smoothing_on_held_out_pinball_loss(boosted):
    def loss(forecaster):
        rows = backtest(forecaster, past(10, held_out=True), every=3)
        excess = (rows["actual"] - rows["p80_15"]).to_numpy()
        return np.maximum(0.8 * excess, -0.2 * excess).mean()

    assert loss(boosted) < loss(fit(past(60), "smoothing"))


def rough_mornings(seed, days):
    rng, minute = np.random.default_rng(seed), np.arange(days * DAY)
    morning = minute % DAY // 240 == 2
    return {"shop": Series(0, 100 + rng.normal(size=len(minute)) * np.where(morning, 6, 2))}


def test_calibration_passes_in_aggregate_fails_by_slice_and_passes_once_recalibrated(tmp_path):
    history, held_out = rough_mornings(0, 40), rough_mornings(1, 40)
    aggregate = tmp_path / "aggregate.toml"
    aggregate.write_text(GATES.read_text().replace('[["domain", "time_of_day"]]', "[]"))

    # Smoothing goes by its last four hours of errors, so it is too sure in the morning and too wide after.
    rows = backtest(smoothing(), held_out)
    assert gapwatch.gate(rows, aggregate).verdict is Verdict.PASS
    _, calibration = gapwatch.gate(rows, GATES).gates
    failed = {s.where["time_of_day"]: s.estimate for s in calibration.slices if s.verdict is Verdict.FAIL}
    assert failed["08:00-12:00"] > 0.25 and failed["12:00-16:00"] < 0.15 and calibration.cancels

    for rows in (
        backtest(fit(history, "smoothing"), held_out),
        backtest(smoothing(), held_out, rolling=True),
    ):
        assert gapwatch.gate(rows, GATES).verdict is Verdict.PASS
