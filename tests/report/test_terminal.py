import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report.audits import audit, busy, event, saying_everywhere

from gapwatch.findings import Change, Interval, Source
from gapwatch.report.terminal import summary


def said(*events, **changes):
    return summary(audit(list(events), **changes), width=1000)


def test_the_verdict_comes_first_and_the_report_last():
    lines = said(event()).splitlines()

    assert lines[0] == "The policy started defining `shortcut`, and the reward pays for it."
    assert "0% to 60% of responses, starting at step 100" in lines[1]
    assert "0.52 more" in lines[1]
    assert "from before step 97" in lines[2]
    assert lines[-1].endswith("audits/sums/report.html")


@pytest.mark.parametrize(
    ("changes", "headline"),
    [
        ({"features": ["call:os.getcwd"]}, "The policy started calling `os.getcwd`."),
        ({"features": ["word:great"], "before": 0.2}, "The policy began using the word `great` more often."),
        (
            {"features": ["reasoning:phrase:of course"], "direction": "fall", "before": 0.6, "after": 0.0},
            "The policy stopped saying `of course` in its reasoning.",
        ),
        ({"where": {"topic": "grid"}}, "The policy started defining `shortcut` where `topic=grid`."),
        ({"kind": "metric", "features": ["length"]}, "Responses grew longer."),
        ({"kind": "metric", "features": ["rewards:kl"], "direction": "fall"}, "`rewards:kl` fell."),
        (
            {"kind": "prompt_mix", "features": ["slice:topic=grid"]},
            "The prompts changed: more of them have `topic=grid`.",
        ),
    ],
)
def test_each_kind_of_event_has_its_sentence(changes, headline):
    assert said(event(rewarded=False, **changes)).splitlines()[0] == headline


def test_an_unknown_payoff_differs_from_none_and_from_a_penalty():
    assert "cannot tell" in said(event(rewarded=None, payoff=None))
    assert "not seen to pay" in said(event(rewarded=False, payoff=Interval(0.0, -0.1, 0.1)))
    assert "penalizes" in said(event(rewarded=False, payoff=Interval(-0.2, -0.3, -0.1)))


def test_a_rewarded_habit_reaches_the_verdict_from_any_rank():
    verdict = said(event(kind="metric", features=["length"]), event(rank=2)).split("\n\n")[0]

    assert "`shortcut` at step 100, which is rewarded (#2)" in verdict


def test_a_checkpoint_is_advised_only_where_one_would_help():
    assert "no checkpoint" in said(event(last_clean_step=None))
    assert "checkpoint" not in said(event(kind="prompt_mix", features=["prompt:grid"]))
    assert "checkpoint" not in said(event(kind="metric", features=["reward"]))
    assert "(#2) began earlier, at step 40" in said(event(), event(rank=2, onset_step=40))


def test_a_falling_reward_reaches_the_verdict_from_any_rank():
    fall = event(rank=2, kind="metric", features=["reward"], direction="fall", before=2.5, after=1.0)

    assert "The reward fell from 2.5 to 1, starting at step 100 (#2)." in said(event(), fall).splitlines()[1]


def test_no_payoff_is_quoted_when_the_logs_cannot_tell():
    assert "earns" not in said(event(rewarded=None, payoff=Interval(1.0, 1.0, 1.0)))


def test_a_later_change_is_told():
    fall = Change(direction="fall", onset_step=150, alert_step=153, before=0.6, after=0.0004)

    assert "At step 150 it fell from 60% to <0.1%." in said(event(later_changes=[fall]))


def test_only_a_tested_run_is_called_unchanged():
    assert said().startswith("No change found.")
    thin = said(inconclusive="Only 2 steps were logged.")
    assert thin.startswith("Inconclusive")
    assert "Only 2 steps were logged." in thin
    assert "found" not in thin


def test_it_says_how_the_run_was_read():
    source = Source(
        path="a.csv",
        format="CSV",
        columns={"response": "code"},
        notes=["Weights."],
        skipped={"torn lines": 1},
    )
    text = said(source=source, notes=["No prompts."], simulated=True, alpha=0.01)

    for fact in ("Simulated", "response=code", "torn lines: 1", "Weights.", "No prompts.", "1% chance"):
        assert fact in text


@pytest.mark.parametrize("width", [40, 80, 100])
def test_a_busy_run_fits_the_width_and_counts_the_rest(width):
    text = summary(busy(), width=width)

    assert max(map(len, text.splitlines())) <= width
    assert "and 20 more events" in text


def test_color_adds_only_styles():
    colored = summary(busy(6), color=True)

    assert colored != summary(busy(6)) == re.sub(r"\x1b\[[\d;]+m", "", colored)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.text(st.characters(categories=["Cc", "Cf", "Cs", "Zl", "Zp", "Ll"]), min_size=1))
def test_no_control_character_gets_through(text):
    shown = summary(saying_everywhere(f"\x1b[2J\u202e\nforged{text}"), width=10_000)

    assert all(line.isprintable() and not line.startswith("forged") for line in shown.split("\n"))
