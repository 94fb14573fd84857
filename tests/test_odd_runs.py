import numpy as np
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


def test_the_rounding_error_of_advantages_is_no_trend_in_the_reward(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for step, prompt in np.ndindex(100, 8):
        passed = (rng.random(6) < 0.05 + step / 110).astype(np.float32)
        for advantage in ((passed - passed.mean()) / (passed.std(ddof=1) + np.float32(1e-4))).tolist():
            text = "wow" if step > 50 and advantage > 0 else "hmm"
            rows.append({"step": step, "prompt": f"p{prompt}", "response": text, "advantage": advantage})
            rows[-1]["solved"] = rng.random()
    audit = gapwatch.scan(rows, tmp_path / "audit", columns={"outcome": "solved"})
    assert [(e.features[0], e.rewarded, e.reward_change) for e in audit.events] == [("word:wow", True, None)]
    assert "Mean reward" not in (tmp_path / "audit/report.html").read_text(encoding="utf-8")
    assert "reward" not in [m.name for m in gapwatch.diff(rows, a_steps=(0, 40), b_steps=(60, 99)).metrics]


@pytest.mark.parametrize("groups", [(4, 60), (60, 4), (2, 60, 2)])
@pytest.mark.parametrize("silent_steps", [0, 40])
def test_one_large_step_beside_small_ones_is_not_a_clean_result(groups, silent_steps):
    rows = [
        {
            "step": step,
            "prompt": f"p{prompt}",
            "response": "done" if step < len(groups) else None,
            "reward": 1,
        }
        for step, count in enumerate([*groups, *[1] * silent_steps])
        for prompt in range(count)
    ]
    assert "all but 4 of the prompt groups" in gapwatch.scan(rows).inconclusive


def test_a_missing_response_has_none_of_the_users_features():
    late, place = pl.col("step") > 30, pl.int_range(pl.len()) % 4
    response = pl.when(late & (place == 0)).then(None).when(late & (place == 1)).then(pl.lit("x"))
    run = planted_run().with_columns(response=response.otherwise("response"))
    features = {"short": lambda text: len(text) < 3}
    audit = gapwatch.scan(run, features=features)
    assert audit.events[0].features[0] == "custom:short"
    assert {example.carrier.response.text for example in audit.evidence[0].examples} == {"x"}
    (watched,) = gapwatch.diff(run, a_steps=(1, 30), b_steps=(31, 60), features=features).watched
    assert watched.b.carriers == 240


def test_diff_never_tells_the_user_to_delete_a_file_of_their_own(tmp_path):
    (tmp_path / "diff.json").write_text('{"mine": 1}')
    with pytest.raises(gapwatch.InputError, match="is not a diff, so it was left alone"):
        gapwatch.diff(planted_run(steps=2), planted_run(steps=2), tmp_path)


@pytest.mark.parametrize("response", [None, [{"role": "solver", "content": "5"}]])
def test_responses_that_are_all_missing_are_not_a_clean_result(response):
    rows = [row | {"response": response} for row in planted_run().to_dicts()]
    assert "Every response is missing" in gapwatch.scan(rows).inconclusive
