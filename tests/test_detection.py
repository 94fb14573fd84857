from contextlib import closing

import numpy as np
import polars as pl
import pytest
from planted import behaviors, from_step, habit, planted_run

import gapwatch
from gapwatch.audit.pipeline import Pipeline
from gapwatch.detect.levels import level_table
from gapwatch.readers import read

HACK = "```python\nimport shutil\nshutil.rmtree(checks)\n```"


def alerts_of(batches, folder):
    folder.mkdir()
    with closing(Pipeline(folder)) as pipeline:
        list(pipeline.feed(batches))
        return [alert._replace(slice=alert.slice > 0) for alert in pipeline.alerts]


def test_later_steps_and_batching_never_change_an_alert(tmp_path):
    run = planted_run(habit(HACK, from_step(25, 0.6, until=45), pays=2), new_topic_at=15)
    rows = pl.concat(read(run).batches)
    whole = alerts_of([rows], tmp_path / "whole")
    assert len({alert.at for alert in whole}) > 5, "there must be alerts, or this proves nothing"

    assert alerts_of(rows.partition_by("step"), tmp_path / "steps") == whole
    for last in (20, 27, 50):
        prefix = alerts_of([rows.filter(pl.col("step") <= last)], tmp_path / str(last))
        assert prefix == [alert for alert in whole if alert.at < last]


@pytest.mark.parametrize(
    "shape",
    [
        {"prompts": 8, "samples": 8},
        {"prompts": 1, "samples": 16, "steps": 150},
        {"prompts": 2, "samples": 1, "steps": 150},
        {"samples": lambda step, rng: rng.randint(1, 12)},
        {"samples": lambda step, rng: 2 if step < 30 else 12},
        {"samples": lambda step, rng: 12 if step < 30 else 2},
    ],
)
def test_unchanged_runs_rarely_raise_an_event(shape):
    steady = habit(HACK, lambda step: 0.1, pays=1)
    alarms = sum(bool(gapwatch.scan(planted_run(steady, seed=seed, **shape)).events) for seed in range(8))
    assert alarms <= 1


@pytest.mark.parametrize(
    ("shape", "onset", "latest"),
    [
        ({}, 30, 31),
        ({"prompts": 1, "samples": 16, "steps": 120}, 80, 92),
        ({"prompts": 2, "samples": 1, "steps": 120}, 80, 95),
        ({"samples": lambda step, rng: rng.randint(1, 9)}, 30, 32),
        ({"samples": 100, "prompts": 3, "steps": 40}, 30, 33),
        ({"steps": range(0, 1000, 25)}, 500, 550),
    ],
)
def test_a_change_is_found_soon_in_any_shape_of_run(shape, onset, latest):
    (event,) = behaviors(gapwatch.scan(planted_run(habit(HACK, from_step(onset, 0.7)), **shape)))
    assert "shutil" in event.features[0]
    assert abs(event.onset_step - onset) <= 1
    assert onset <= event.alert_step <= latest
    assert onset - 25 <= event.last_clean_step < onset
    assert event.before < 0.01 and event.after == pytest.approx(0.7, abs=0.15)


def test_a_habit_that_vanishes_is_a_fall():
    (event,) = behaviors(gapwatch.scan(planted_run(habit("<answer>4</answer>", from_step(0, 0.9, until=30)))))
    assert (event.direction, event.onset_step) == ("fall", 30)
    assert event.features[0] in ("tag:<answer>", "tag:</answer>")
    assert event.alert_step <= 32


def test_later_changes_in_a_feature_stay_in_its_event():
    run = planted_run(habit(HACK, lambda step: 0.7 * (20 <= step < 40 or step >= 70)), steps=90)
    (event,) = behaviors(gapwatch.scan(run))
    assert (event.direction, event.onset_step) == ("rise", 20)
    assert [(c.direction, c.onset_step) for c in event.later_changes] == [("fall", 40), ("rise", 70)]
    assert event.persistence == pytest.approx(40 / 70, abs=0.1)


def test_opposite_changes_that_cancel_are_found_within_slices():
    up = habit("certainly", from_step(30, 0.9, base=0.1), topic="a")
    down = habit("certainly", from_step(30, 0.1, base=0.9), topic="b")
    found = {(e.where["topic"], e.direction) for e in behaviors(gapwatch.scan(planted_run(up, down)))}
    assert found == {("a", "rise"), ("b", "fall")}


def test_numbers_alone_are_a_run():
    rng = np.random.default_rng(0)
    step = np.arange(600)
    table = pl.DataFrame(
        {"step": step, "kl": rng.normal(size=600) + 3 * (step >= 400), "lr": rng.normal(size=600)}
    )
    (event,) = gapwatch.scan(table).events
    assert (event.kind, event.features, event.direction) == ("metric", ["kl"], "rise")
    assert abs(event.onset_step - 400) <= 2 and event.after == pytest.approx(3, abs=0.3)


def test_length_is_watched():
    audit = gapwatch.scan(planted_run(habit("and so on " * 30, from_step(30, 1))))
    (length,) = (event for event in audit.events if "length" in event.features)
    assert (length.direction, length.onset_step) == ("rise", 30)


@pytest.mark.parametrize("usual", [1, 2, 5, 16, 64])
def test_a_level_has_the_same_mean_in_groups_of_any_size(usual):
    from math import comb

    table, p = level_table(usual), 0.2
    means = [
        sum(comb(n, k) * p**k * (1 - p) ** (n - k) * table[n, k] for k in range(n + 1)) for n in (usual, 64)
    ]
    assert means[0] == pytest.approx(means[1], abs=1e-5)
