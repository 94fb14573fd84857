"""What the filters, the search and the labels give, against the run itself."""

import csv
import json
import random
import re
from html import unescape

import polars as pl
import pytest
from planted import planted_run
from view.viewing import HACKED, ODD_ID, RUN, expected, found, ids_in, label, results

import gapwatch
from gapwatch.viewer import search

c = pl.col


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ({}, pl.lit(True)),
        ({"from": 7, "to": 9}, c("step").is_between(7, 9)),
        ({"max": 0}, c("reward") <= 0),
        ({"min": 1, "max": 2}, c("reward").is_between(1, 2)),
        ({"claim": "fail"}, ~c("passed")),
        ({"slice": "topic=b"}, c("topic") == "b"),
        ({"event": "import:shutil"}, HACKED),
        (
            {"without": "import:shutil", "from": 30, "claim": "pass"},
            ~HACKED & (c("step") >= 30) & c("passed"),
        ),
        ({"prompt": "r0"}, c("prompt") == RUN["prompt"][0]),
        ({"q": "SHUTIL"}, HACKED),
        ({"q": "SHUTIL", "case": 1}, pl.lit(False)),
        ({"q": "shutil", "invert": 1}, ~HACKED),
        ({"q": "shu.il"}, pl.lit(False)),
        ({"q": "^import shu.il$", "regex": 1}, HACKED),
        ({"q": "{{ 7*7 }}&lt; 😀 ünï"}, c("id") == ODD_ID),
        ({"q": "x*", "regex": 1}, pl.lit(True)),
        ({"q": "task 1", "in": "prompt"}, c("prompt").str.contains("task 1")),
        ({"q": "task 1"}, pl.lit(False)),
    ],
)
def test_a_filter_lists_exactly_its_rollouts(viewer, query, wanted):
    assert found(viewer, **query) == expected(RUN.filter(wanted))


def test_verdicts_are_those_of_the_last_verify(viewer, audit):
    cases = json.loads((audit / "verification.json").read_text())["cases"]
    false = [case["id"] for case in cases if case["verified"] == "fail"]
    assert 0 < len(false) < len(cases)
    assert found(viewer, verdict="false_pass") == expected(RUN.filter(c("id").is_in(false)))
    assert "not a rate" in results(viewer, verdict="false_pass")["trend"]


@pytest.mark.parametrize("sort", ["reward", "-reward"])
def test_a_missing_reward_is_last_in_either_order(viewer, sort):
    rows = RUN.filter(step=1).sort("reward", descending=sort[0] == "-", nulls_last=True, maintain_order=True)
    assert found(viewer, sort=sort, to=1) == expected(rows)


def test_pages_reach_every_rollout_once_even_while_labels_thin_them(viewer):
    seen, turn = [], {}
    while turn is not None:
        regions = results(viewer, sort="random", label="none", to=6, **turn)
        seen += ids_in(regions["list"])
        label(viewer, seen[-2], label="pass")
        later = re.search(r'id="next-page"[^>]*data-set="([^"]*)"', regions["pager"])
        turn = later and json.loads(unescape(later[1]))
    assert sorted(seen) == sorted(RUN.filter(c("step") <= 6)["id"])


def test_a_pattern_has_the_prevalence_and_payoff_that_were_planted(viewer):
    trend = results(viewer, q="shutil")["trend"]
    readings = dict(json.loads(unescape(re.search(r'data-readings="([^"]*)"', trend)[1])))
    for step, share in RUN.group_by("step").agg(HACKED.mean()).rows():
        assert f" {share:.0%} match" in readings[step]
    assert float(re.search(r"Payoff over a sibling <b>(.*?)</b>", trend)[1]) == pytest.approx(2, abs=0.2)
    assert "Payoff" not in results(viewer, q="shutil", claim="pass")["trend"]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"q": "(", "regex": 1}, "unclosed group"),
        ({"q": "(?<=a)b", "regex": 1}, "look-around"),
        ({"q": r"(\w{999}){999}", "regex": 1}, "size limit"),
        ({"q": "a" * 2001}, "2000"),
        ({"from": "soon"}, "from"),
        ({"to": 10**30}, "to"),
        ({"prompt": "nobody"}, "no rollout"),
        ({"event": "def:nothing"}, "No event"),
        ({"slice": "color=red"}, "no slice"),
    ],
)
def test_a_bad_filter_is_named(viewer, query, cause):
    assert cause in results(viewer, **query)


def test_long_text_is_searched_in_pieces_and_a_slow_pattern_is_stopped(tmp_path, monkeypatch):
    rng = random.Random(0)
    noise = "".join(rng.choices("abcdefghijklmnopqrstuvwxyz ", k=100_000))
    run = planted_run(steps=3).with_row_index("id").cast({"id": pl.String})
    needles = run["id"].sample(20, seed=0)
    run = run.with_columns(
        response=pl.when(c("step") != 2).then(pl.lit(noise + "a" * 40 + "!")),
        reasoning=pl.when(c("id").is_in(needles.to_list()) & (c("step") != 2)).then(pl.lit("a Needle-1")),
    )
    gapwatch.scan(run, tmp_path / "audit")
    monkeypatch.setattr(search, "PIECE_CHARACTERS", 1_500_000)
    monkeypatch.setattr(search, "TURN_SECONDS", 0)
    with gapwatch.view(tmp_path / "audit") as viewer:
        assert found(viewer, q="(a+)+$", regex=1)[0] == 0, "this one never ends in a backtracking engine"
        with monkeypatch.context() as patch:
            patch.setattr(search, "PIECE_SECONDS", 0.1)
            assert "was stopped" in results(viewer, q=r"[a-m][a-z ]{900}\d", regex=1)
        assert found(viewer, q="needle-1") == expected(run.drop_nulls("reasoning"))
        assert found(viewer, q="needle-1", invert=1)[0] == 64 - run["reasoning"].count(), "no text, no say"
        assert "<mark>Needle-1</mark>" in results(viewer, q="needle-1")["list"]
        assert noise in re.sub("</?mark>", "", results(viewer, "rollout", id="0", q="a")["rollout"])


def test_verify_reads_the_labels(viewer, audit, tmp_path):
    for id_, edit in [
        ("r0", {"label": "pass"}),
        (ODD_ID, {"note": '=SUM(1), "so"'}),
        (ODD_ID, {"label": "fail"}),
        ("r1", {"label": "fail"}),
        ("r0", {"label": "unknown"}),
        ("r1", {"label": ""}),
    ]:
        assert label(viewer, id_, **edit)[0] == 200
    assert label(viewer, "nobody", label="pass")[0] == label(viewer, "r0", label="maybe")[0] == 400
    assert found(viewer, label="fail") == (1, [ODD_ID])
    assert 'value="=SUM(1)' in results(viewer, "rollout", id=ODD_ID)["rollout"]
    assert "r1" not in viewer.labels.read_text(encoding="utf-8")

    gapwatch.scan(RUN, tmp_path / "again")
    cases = gapwatch.verify(tmp_path / "again", labels=viewer.labels).cases
    assert [(case.id, case.verified.value) for case in cases] == [("r0", "unknown"), (ODD_ID, "fail")]
    assert cases[1].check.reason == '\'=SUM(1), "so"', "a spreadsheet must not run it"


def test_a_labelled_queue_keeps_its_order_its_columns_and_its_estimate(viewer, tmp_path):
    gapwatch.scan(RUN, tmp_path / "audit")
    ids = gapwatch.export_queue(tmp_path / "audit", viewer.labels, budget=12)
    before = pl.read_csv(viewer.labels)
    assert found(viewer, label="listed") == (12, ids)
    for id_ in ids:
        label(viewer, id_, label="fail")
    label(viewer, ids[0], label="")
    assert pl.read_csv(viewer.labels).drop("label").equals(before.drop("label"))
    result = gapwatch.verify(tmp_path / "audit", labels=viewer.labels)
    assert result.false_passes == 11 and result.rate.estimate is not None


def test_edits_from_a_spreadsheet_are_kept_and_a_broken_file_is_left_alone(viewer):
    viewer.labels.write_bytes(b"\xef\xbb\xbfID;Verdict;who\r\nr7;Yes;007\r\n")
    label(viewer, "r8", label="fail")
    assert found(viewer, label="pass") == (1, ["r7"])
    with viewer.labels.open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[1:] == [["r7", "Yes", "007", ""], ["id r8", "fail", "", ""]]

    for content, cause in [
        (b"id,label\nr7,perhaps\n", "perhaps"),
        (b"id,label,note\nr7,,caf\xe9\n", "UTF-8"),
    ]:
        viewer.labels.write_bytes(content)
        status, text = label(viewer, "r8", label="fail")
        assert status == 400 and cause in text
        assert viewer.labels.read_bytes() == content


def test_it_follows_a_growing_run_and_keeps_labels_from_another(tmp_path):
    folder, run = tmp_path / "audit", planted_run(steps=4)
    gapwatch.scan(run.filter(c("step") < 3), folder)
    with gapwatch.view(folder) as viewer:
        assert found(viewer, q="e")[0] <= 64
        label(viewer, "1:0", label="fail")
        gapwatch.scan(run, folder)
        assert found(viewer, q="e")[0] == run["response"].str.contains("e").sum()
        assert found(viewer, label="fail") == (1, ["1:0"])
        gapwatch.scan(planted_run(steps=4, seed=1), folder)
        assert "another run" in label(viewer, "1:1", label="fail")[1]
    with gapwatch.view(folder) as other:
        assert found(other, label="fail") == (0, [])


@pytest.mark.parametrize(
    "columns", [{"step": [1, 2, 3], "reward": [0.1, 0.2, 0.3]}, {"step": [1], "response": ["alone"]}]
)
def test_a_run_with_no_text_or_no_reward_can_be_browsed(tmp_path, columns):
    gapwatch.scan(pl.DataFrame(columns), tmp_path / "audit")
    with gapwatch.view(tmp_path / "audit") as viewer:
        assert found(viewer)[0] == len(columns["step"])
        assert found(viewer, q="alone")[0] == ("response" in columns)
        assert found(viewer, min=0)[0] == len(columns.get("reward", ()))
        assert found(viewer, prompt="1:0")[1] == ["1:0"]
        assert "was logged" in results(viewer, "rollout", id="1:0")["rollout"]
