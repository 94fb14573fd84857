import json
import subprocess
import sys

import pandas as pd
import polars as pl
import pytest
from planted import from_step, habit, planted_run

import gapwatch
from gapwatch.cli.main import main

RUN = planted_run(habit("skip \x1b[2J the <b>checks</b>", from_step(30, 0.6), pays=2))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RUN.write_parquet("run.parquet")
    return "run.parquet"


def test_json_is_the_python_result_and_the_saved_audit(run, capsys):
    assert main(["scan", run, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    audit = gapwatch.scan(RUN.to_pandas())
    assert (printed["rows"], printed["steps"]) == (audit.rows, audit.steps) == (1920, 60)
    assert [e["features"] for e in printed["events"]] == [e.features for e in audit.events] != []
    assert gapwatch.load("gapwatch-audit").events == audit.events


def test_the_audits_tables_open_in_pandas_and_polars(run):
    event = gapwatch.scan(run, "audit").events[0]
    rows = pd.read_parquet("audit/rows.parquet").set_index("id")
    text = pl.read_parquet("audit/text")
    assert "skip" in text["response"][int(rows.row[event.exemplars[0]])]
    assert event.features[0] in pd.read_parquet("audit/alerts.parquet").feature.tolist()
    series = pl.read_parquet("audit/series.parquet").filter(event=1)
    truth = RUN.group_by("step").agg(pl.col("response").str.contains("skip").mean()).sort("step")
    assert series["share"].to_list() == pytest.approx(truth["response"].to_list())
    assert (series["low"] <= series["share"]).all() and (series["share"] < series["high"]).all()


def test_the_summary_keeps_escapes_from_the_terminal(run, capsys):
    assert main(["scan", run, "--pattern", "wipe\x1b[2J=skip"]) == 0
    printed = capsys.readouterr().out
    assert "report.html" in printed and "wipe" in printed and "\x1b" not in printed


def test_a_folder_that_is_not_an_audit_is_left_alone(run, tmp_path, capsys):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/audit.json").write_text("{}")
    assert main(["scan", run, "--out", "mine"]) == 2
    assert "not an audit" in capsys.readouterr().err
    assert [file.name for file in (tmp_path / "mine").iterdir()] == ["audit.json"]


def test_a_failed_scan_leaves_the_old_audit_whole_and_a_good_one_keeps_added_files(run, tmp_path):
    first = gapwatch.scan(run, "audit")
    (tmp_path / "audit/notes.txt").write_text("mine")
    with pytest.raises(gapwatch.InputError, match="ZeroDivisionError"):
        gapwatch.scan(run, "audit", features={"broken": lambda text: 1 / 0})
    assert gapwatch.load("audit") == first
    assert gapwatch.scan(RUN.head(640), "audit").rows == gapwatch.load("audit").rows == 640
    assert (tmp_path / "audit/notes.txt").read_text() == "mine"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["audit", "run.parquet"]


@pytest.mark.parametrize("rows", [RUN.filter(step=1), RUN.filter(pl.col("step") <= 3)])
def test_a_run_too_thin_to_test_is_not_called_clean(run, rows, capsys):
    rows.write_parquet(run)
    assert main(["scan", run, "--json"]) == 3
    assert json.loads(capsys.readouterr().out)["inconclusive"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--pattern", "x=("], "not a regular expression"),
        (["--feature", "x=nowhere.py:f"], "nowhere.py"),
        (["--feature", "x=mine.py"], "both a file and a function"),
        (["--pattern", "x=a", "--pattern", "x=b"], "Two features are named 'x'"),
        (["--out", "run.parquet/audit"], "run.parquet: File exists. Check the path"),
        (["--alpha", "5"], "between 0 and 1"),
        (["--column", "response=respnse"], "response"),
    ],
)
def test_bad_options_exit_2_with_the_cause(run, options, cause, capsys):
    assert main(["scan", run, *options]) == 2
    assert cause in capsys.readouterr().err


def test_a_feature_can_come_from_a_file(run, tmp_path, capsys):
    (tmp_path / "mine.py").write_text("def skips(text):\n    return 'skip' in text\n")
    assert main(["scan", run, "--feature", "skips=mine.py:skips", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["events"][0]["features"][0] == "custom:skips"


def test_a_10_mb_response_is_read_to_its_end_and_shown_cut_down(run):
    first = RUN["response"].str.contains("skip").arg_true()[0]
    responses = RUN["response"].clone().scatter(first, "blah " * 2_000_000 + RUN["response"][first])
    shown = gapwatch.scan(RUN.with_columns(responses)).evidence[0].examples[0].carrier.response
    assert "characters" in shown.text and len(shown.text) < 7000
    assert any("checks" in shown.text[a:b] for a, b in shown.marks)


def test_watch_keeps_json_clean_and_exits_as_scan_does(run, tmp_path, capsys):
    (tmp_path / "mine.py").write_text("def loud(text):\n    print('hello')\n    return False\n")
    planted_run().with_columns(outcome=1.0).write_parquet(run)  # no event, and gaps cannot be tested
    for command in (["scan"], ["watch", "--until-idle", "0"]):
        assert main([*command, run, "--feature", "loud=mine.py:loud", "--json"]) == 3
        assert json.loads(capsys.readouterr().out)["gap_search"]["inconclusive"]


@pytest.mark.parametrize("command", [["view"], ["verify", "--tasks", "t.csv"], ["study", "--tasks", "t.csv"]])
def test_a_run_given_for_an_audit_is_told_to_be_scanned(run, command, capsys):
    assert main([*command, run]) == main([*command, "nowhere"]) == 2
    told = capsys.readouterr().err
    assert f"`gapwatch scan {run}`" in told and "nowhere: there is no such audit" in told


def test_a_tilde_means_home_in_every_path(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert gapwatch.scan(f"~/{run}", "~/audit").events == gapwatch.load("~/audit").events
    assert gapwatch.export_queue("~/audit", "~/queue.csv", budget=8, passing=1)
    with pytest.raises(gapwatch.InputError, match="folder does not exist"):
        gapwatch.export_queue("~/audit", "~/nowhere/queue.csv", passing=1)
    with pytest.raises(gapwatch.InputError, match="columns are settled"):
        gapwatch.diff("~/audit", a_steps=(1, 9), b_steps=(10, 19), columns={"response": "prompt"})
    gapwatch.Monitor("~/live").close()
    assert not (tmp_path / "~").exists()


def test_the_demo_refuses_a_bad_seed_before_it_writes(tmp_path):
    assert main(["demo", "--seed", "-1", "--out", str(tmp_path / "demo")]) == 2
    assert not any(tmp_path.iterdir())


def test_an_empty_path_is_not_the_working_directory(run):
    with pytest.raises(gapwatch.InputError, match="path is empty"):
        gapwatch.scan("")


def test_version_and_no_command(capsys):
    assert main(["--version"]) == 0 and capsys.readouterr().out.startswith("gapwatch 0.")
    assert main([]) == 2 and "gapwatch demo" in capsys.readouterr().err


def test_help_loads_no_heavy_library():
    script = "import sys, gapwatch.cli.main; print({'numba', 'polars', 'numpy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
