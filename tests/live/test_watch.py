import json
import random
import subprocess
import sys
from contextlib import suppress
from itertools import count

import polars as pl
import pytest
from planted import planted_run
from waiting import until

import gapwatch
from gapwatch import InputError
from gapwatch.cli.main import main
from gapwatch.live.pace import Pace


class Stop(BaseException):
    pass


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Watch while a generator writes. What it yields is how many seconds pass before the next look."""
    monkeypatch.setattr(Pace, "due", True)

    def follow(path, writer, **options):
        now = [0.0]

        def sleep(_):
            now[0] += next(writer, 1000) or 1

        options = {"until_idle_s": 100, "clock": lambda: now[0], "sleep": sleep} | options
        return gapwatch.watch(path, tmp_path / "audit", **options)

    return follow


def rises(alerts):
    return [a for a in alerts if a.kind == "behavior" and not a.text.startswith("Now seen")]


@pytest.mark.parametrize(("seed", "name"), [(0, "log.jsonl"), (1, "log.jsonl"), (2, "log.csv")])
def test_arbitrary_pieces_and_restarts_end_as_scan(run, tmp_path, follow, assert_as_scan, seed, name):
    rng, path = random.Random(seed), tmp_path / "run" / name
    whole = (run.write_csv() if name.endswith("csv") else run.write_ndjson()).encode()
    cuts = [7, *sorted(rng.sample(range(8, len(whole)), 9)), len(whole)]
    stops = {cuts[4], cuts[8]}

    def write(cuts=iter(cuts)):  # noqa: B008
        path.parent.mkdir(exist_ok=True)
        yield
        for cut in cuts:
            with path.open("ab") as file:
                file.write(whole[file.tell() : cut])
            yield rng.choice([1, 1, 20])  # a long pause makes half a step look whole
            if cut in stops:
                raise Stop

    alerts = []
    for _ in stops:
        with pytest.raises(Stop):
            follow(path.parent, write(), on_alert=alerts.append)
    watched = follow(path.parent, write(), on_alert=alerts.append)

    assert_as_scan(tmp_path / "audit", path)
    (alert,) = rises(alerts)
    assert alert.features[0] in watched.audit.events[0].features


def test_a_killed_watcher_goes_on_without_repeating_itself(run, tmp_path, assert_as_scan, capsys):
    logs, out = tmp_path / "run", tmp_path / "audit"
    logs.mkdir()

    def write(first, last):
        for step in range(first, last + 1):
            run.filter(step=step).write_parquet(logs / f"step_{step}.parquet")

    def saved():
        with suppress(FileNotFoundError):  # an alert is shown before it is saved
            return "zebra" in (out / "announced.json").read_text()

    write(1, 38)
    (logs / "step_39.parquet").write_bytes(b"PAR1 half a file")
    command = ["watch", str(logs), "--out", str(out), "--every", "0.05"]
    with subprocess.Popen([sys.executable, "-m", "gapwatch", *command], stdout=subprocess.PIPE) as child:
        try:
            first = child.stdout.readline().decode()
            until(saved)
            assert main([*command, "--until-idle", "0"]) == 2, "the folder is taken"
        finally:
            child.kill()
    write(39, 45)
    assert main([*command, "--until-idle", "0", "--json"]) == 0

    printed = capsys.readouterr()
    assert "zebra" in first and "zebra" not in printed.err
    assert "zebra" in str(json.loads(printed.out)["events"][0]["features"])
    assert_as_scan(out, logs)
    assert sorted(p.name for p in tmp_path.iterdir() if p.is_dir()) == ["audit", "run"]


def test_a_trainer_that_resumes_overwrites_its_steps(run, tmp_path, follow, assert_as_scan):
    logs = tmp_path / "run"
    logs.mkdir()
    abandoned = planted_run(steps=40, seed=5)

    def write():
        for source, first, last in ((run, 1, 15), (abandoned, 16, 40), (run, 16, 22), (run, 23, 45)):
            for step in range(first, last + 1):
                source.filter(step=step).write_parquet(logs / f"step_{step}.parquet")
            yield

    follow(logs, write())
    assert_as_scan(tmp_path / "audit", run)


def test_the_newest_step_waits_and_a_file_being_rewritten_loses_nothing(run, tmp_path, follow):
    path, seen, alerts = tmp_path / "log.jsonl", [], []

    def write():
        for rows, pause in (
            (run, 1),
            (None, 20),
            (run.head(100), 1),
            (run, 1),
            (run.head(320), 1),
            (None, 20),
        ):
            if rows is not None:
                rows.write_ndjson(path)
            yield pause
            seen.append(gapwatch.load(tmp_path / "audit").last_step)

    follow(path, write(), on_alert=alerts.append)
    assert seen == [44, 45, 45, 45, 45, 10]
    assert len(rises(alerts)) == 1


def test_a_restart_does_not_repeat_what_was_said_at_the_newest_step(run, tmp_path, follow):
    path, alerts = tmp_path / "log.jsonl", []
    run.filter(pl.col("step") <= gapwatch.scan(run).events[0].alert_step).write_ndjson(path)
    for _ in range(2):
        follow(path, iter([]), on_alert=alerts.append)
    assert len(rises(alerts)) == 1


def test_logs_that_never_become_readable_are_bad_input(run, tmp_path, follow, caplog):
    with pytest.raises(InputError, match="no such file"):
        follow(tmp_path / "typo", (20 for _ in count()))
    assert caplog.text.count("Waiting") == 1
    run.write_parquet(tmp_path / "run.parquet")
    with pytest.raises(InputError, match="no column 'answer'"):
        follow(tmp_path / "run.parquet", iter([]), columns={"response": "answer"})
    with pytest.raises(InputError, match="holds the run"):
        follow(tmp_path / "audit" / "logs", iter([]))


@pytest.mark.parametrize(("most", "code", "verdict"), [(5, 0, "pass"), (0.5, 1, "fail"), (1.1, 3, "unknown")])
def test_exit_codes_are_those_of_gate(run, tmp_path, gates, capsys, most, code, verdict):
    run.write_parquet(tmp_path / "run.parquet")
    given = [str(tmp_path / "run.parquet"), "--gates", str(gates("reward", max=most))]
    assert main(["watch", *given, "--out", str(tmp_path / "audit"), "--until-idle", "0"]) == code
    assert f"step 45: Gate 'my gate': {verdict}." in capsys.readouterr().out
    assert main(["gate", *given]) == code


def test_a_verification_outlives_refreshes_until_its_steps_change(run, tmp_path):
    path, out, gates = tmp_path / "log.parquet", tmp_path / "audit", tmp_path / "gates.toml"
    gates.write_text('[[gate]]\nname = "real"\naudit = "false_pass_rate"\nmax = 0.5')
    run = run.with_columns(passed=True)

    def verdict(rows):
        rows.write_parquet(path)
        return gapwatch.watch(path, out, gates=gates, until_idle_s=0).ruling.verdict

    assert verdict(run.filter(pl.col("step") <= 30)) == "unknown"
    gapwatch.verify(out, verifier=lambda rollout: True)
    assert verdict(run.filter(pl.col("step") <= 30)) == "pass"

    assert verdict(run) == "unknown", "steps that nobody checked must not pass"
    assert (out / "verification.json").exists()
    assert "covers the run up to step 30" in (out / "report.html").read_text()

    verdict(run.with_columns(pl.col("reward") + (pl.col("step") > 20)))
    assert not (out / "verification.json").exists()
