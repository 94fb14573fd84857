"""Changes in numbers whose successive values resemble each other."""

import numpy as np
import polars as pl
import pytest
from planted import planted_run
from test_detection import alerts_of
from test_gaps import drifting

import gapwatch
from gapwatch.readers import read


def log_of(series, **columns):
    return pl.DataFrame(
        {"step": range(series.shape[1])} | {f"m{i}": x for i, x in enumerate(series)} | columns
    )


def alerted(log, folder):
    return alerts_of(read(log).batches, folder)


@pytest.mark.parametrize("memory", [0, 0.5, 0.8, 0.95, 0.99])
def test_stationary_logs_keep_the_false_alarm_level(memory, tmp_path):
    rng = np.random.default_rng(0)
    logs = drifting(rng, (20 * 2, 300), memory).reshape(20, 2, 300)
    assert sum(bool(alerted(log_of(log), tmp_path / str(i))) for i, log in enumerate(logs)) <= 2


@pytest.mark.parametrize(("memory", "size"), [(0, 2), (0.5, -3), (0.9, 6), (0.99, -15)])
def test_a_shift_is_found_and_placed(memory, size):
    series = drifting(np.random.default_rng(1), (5, 700), memory)
    series[2, 400:] += size
    (event,) = gapwatch.scan(log_of(series)).events
    assert (event.features, event.direction) == (["m2"], "rise" if size > 0 else "fall")
    assert abs(event.onset_step - 400) <= 5 and 400 <= event.alert_step <= 470


def test_a_long_trend_is_one_event_with_few_alerts():
    series = drifting(np.random.default_rng(2), (2, 50_000), 0.8)
    audit = gapwatch.scan(log_of(series + np.outer([0, 1], np.linspace(0, 10, 50_000))))
    assert [(event.features, event.direction) for event in audit.events] == [(["m1"], "rise")]
    assert audit.alerts < 20


def test_episodes_may_each_have_their_own_level():
    rng, episode = np.random.default_rng(3), np.arange(40).repeat(100)
    series = drifting(rng, (3, 4000), 0.5) + 3 * rng.normal(size=(3, 40))[:, episode]
    series[1] += 20 * (episode >= 25)
    log = log_of(series, episode=episode)
    assert [event.features for event in gapwatch.scan(log).events] == [["m1"]]
    assert "passes through 5 episodes" in " ".join(gapwatch.scan(log.head(500)).notes)


def test_a_steps_number_copied_to_its_rollouts_counts_once():
    kl = drifting(np.random.default_rng(4), (1, 200), 0.8)[0]
    run = planted_run(steps=150)
    assert not gapwatch.scan(run.with_columns(kl=kl[run["step"].to_numpy()])).events


def test_a_reward_that_starts_constant_keeps_its_history():
    run = planted_run(steps=40)
    won = (pl.col("step") >= 30) & pl.Series(np.random.default_rng(5).random(len(run)) < 0.5)
    (event,) = gapwatch.scan(run.with_columns(reward=won * 1.0)).events
    assert (event.features, event.onset_step) == (["reward"], 30) and event.alert_step <= 32


def test_a_short_series_is_not_called_unchanged():
    log = pl.DataFrame({"step": np.arange(10).repeat(50), "loss": np.arange(500.0)})
    assert "10 logged steps" in gapwatch.scan(log).inconclusive


def test_batching_and_later_steps_never_change_an_alert(tmp_path):
    rng, step = np.random.default_rng(6), np.arange(900)
    series = drifting(rng, (2, 900), 0.6) + 6 * ((step >= 300) & (step < 600))
    series[1, rng.random(900) < 0.2] = np.nan
    rows = pl.concat(read(log_of(series, episode=step // 10, zone=rng.choice(["a", "b"], 900))).batches)
    whole = alerts_of([rows], tmp_path / "whole")
    assert {alert.sign for alert in whole} == {1, -1}

    assert alerts_of(rows.iter_slices(7), tmp_path / "pieces") == whole
    assert alerts_of([rows.head(500)], tmp_path / "prefix") == [alert for alert in whole if alert.at < 500]
