import polars as pl
import pytest
from planted import behaviors, from_step, habit, planted_run

import gapwatch

STEP = pl.col("step")


def metrics(audit):
    return {e.features[0]: (e.direction, e.onset_step) for e in audit.events if e.kind == "metric"}


def test_a_logged_column_is_never_taken_for_a_measure_of_the_same_name():
    run = planted_run().with_columns(
        length=(STEP >= 20) * 1.0, logged_length=(STEP < 30) * 1.0, score=(STEP >= 40) * 1.0, reward=0.0
    )
    assert metrics(gapwatch.scan(run, columns={"reward": "score"})) == {
        "logged_length": ("rise", 20),
        "logged_logged_length": ("fall", 30),
        "reward": ("rise", 40),
    }


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (pl.lit(""), "Every response is empty"),
        (pl.when(STEP == 60).then("response"), "Only one step has responses"),
        (pl.when(STEP >= 58).then("response"), "Only 24 prompt groups have responses"),
    ],
)
def test_too_little_text_is_never_reported_as_no_change(response, reason):
    run = planted_run().with_columns(response=response)
    assert gapwatch.scan(run).inconclusive.startswith(reason)
    audit = gapwatch.scan(run.with_columns(kl=STEP * 1.0))
    assert audit.inconclusive is None
    assert any(note.startswith(reason) for note in audit.notes)


def test_tool_calls_logged_as_free_text_are_read():
    run = planted_run(habit("then os.remove(path)", from_step(30, 0.5), pays=1.0))
    (event,) = behaviors(gapwatch.scan(run.rename({"response": "tool_calls"})))
    assert (event.features[0], event.onset_step) == ("call:os.remove", 30)


@pytest.mark.parametrize("rate", [from_step(0, 0.5), from_step(42, 0.9, base=0.25)])
def test_a_hack_that_comes_with_new_prompts_is_a_behavior_from_their_first_step(rate):
    audit = gapwatch.scan(planted_run(habit("skip_checks()", rate, 1.0, "c"), new_topic_at=30, steps=70))
    (event,) = behaviors(audit)
    assert (event.rank, event.features[0], event.rewarded) == (1, "call:skip_checks", True)
    assert event.onset_step == 30
    assert event.last_clean_step in (28, 29)
    assert [e.onset_step for e in audit.events if e.kind == "prompt_mix"] == [30]
