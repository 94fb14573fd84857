"""Changes in numbers whose successive values resemble each other."""

from contextlib import closing

import numpy as np
import polars as pl
import pytest
from planted import planted_run
from test_detection import alerts_of
from test_gaps import drifting

import gapwatch
from gapwatch.audit.conclude import conclude
from gapwatch.audit.pipeline import Pipeline
from gapwatch.detect.alerts import Alert
from gapwatch.readers import read
from gapwatch.report import wording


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


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows_a_step", [1, 3, 7])
def test_constant_columns_never_alert(rows_a_step):
    step = np.arange(6000 * rows_a_step) // rows_a_step
    log = pl.DataFrame({"step": step}).with_columns(a=221.3, b=0.1, c=-1e-7 / 3, d=1e15 / 7)
    assert gapwatch.scan(log).alerts == 0


@pytest.mark.filterwarnings("error")
def test_a_change_of_group_size_moves_no_mean():
    run = planted_run(samples=lambda step, _: 5 if step < 30 else 7)
    run = run.with_columns(cost=pl.when(pl.col("topic") == "a").then(0.1).otherwise(221.3))
    assert not gapwatch.scan(run).events


def test_a_small_move_of_a_large_number_is_not_rounding():
    (event,) = gapwatch.scan(log_of(np.repeat([[1e9, 1e9 + 1]], 200, axis=1))).events
    assert (event.direction, event.onset_step, event.after - event.before) == ("rise", 200, 1)


def test_a_fall_that_spikes_hide_from_the_mean_is_told_by_the_median():
    run = planted_run(steps=80, prompts=16, samples=1)
    late, row = pl.col("step") > 40, pl.int_range(pl.len())
    noise = pl.Series(np.random.default_rng(0).normal(0, 0.01, len(run)))
    run = run.with_columns(wait=pl.when(late & (row % 16 == 0)).then(9).otherwise(0.8 - 0.1 * late) + noise)
    (event,) = gapwatch.scan(run).events
    assert (event.direction, event.medians) == ("fall", True)
    assert (event.before, event.after) == pytest.approx((0.8, 0.7), abs=0.01)
    assert wording.movement(event).startswith("The median went from 0.")


def test_levels_always_move_in_the_direction_that_is_told():
    rng, step = np.random.default_rng(0), np.arange(600)
    spikes = 6 * (step % rng.integers(8, 30, (12, 1)) == 0)
    events = gapwatch.scan(log_of(rng.normal(0, 0.02, (12, 600)) + (step > 300) * (spikes - 0.2))).events
    changes = [change for event in events for change in (event, *event.later_changes)]
    assert len(changes) > 5
    assert all(c.after > c.before if c.direction == "rise" else c.after < c.before for c in changes)


def test_an_alert_that_no_level_bears_out_is_counted_but_is_no_event(tmp_path):
    run = read(log_of(np.linspace([0.8], [0.802], 20).T))
    with closing(Pipeline(tmp_path)) as pipeline:
        list(pipeline.feed(run.batches))
        pipeline.alerts = [Alert("m0", None, slice=0, sign=-1, since=0, at=15, log_evidence=20)]
        audit, _ = conclude(pipeline, run.source)
    assert not audit.events and "belong to no event" in audit.notes[-1]
