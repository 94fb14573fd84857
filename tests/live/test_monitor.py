import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import polars as pl
import pytest
from planted import from_step, habit, planted_run

import gapwatch
from gapwatch import InputError, Monitor


def steps(run, first=0, last=10**9):
    return run.filter(pl.col("step").is_between(first, last)).partition_by("step")


def zebras(alerts):
    return [a for a in alerts if any("zebra" in f or "crossing" in f for f in a.features)]


def test_steps_one_at_a_time_give_the_audit_of_a_scan(run, tmp_path, assert_as_scan):
    alerts = []
    with Monitor(tmp_path / "audit", on_alert=alerts.append) as monitor:
        for rows in steps(run):
            monitor.update(rows.drop("step").to_dicts(), step=rows["step"][0])
            if rows["step"][0] > 24:
                monitor.refresh()

    assert_as_scan(tmp_path / "audit", run)
    first, *others = zebras(alerts)
    assert first.step == first.alert_step < 32
    assert [a.text.partition(":")[0] for a in others] == (
        [] if first.rewarded else ["Now seen to be rewarded"]
    )
    assert sorted(p.name for p in tmp_path.iterdir() if p.is_dir()) == ["audit"]


def test_a_step_may_come_in_pieces(run, tmp_path, assert_as_scan):
    with Monitor(tmp_path / "audit") as monitor:
        for piece in run.iter_slices(50):
            monitor.update(piece.to_pandas())
    assert_as_scan(tmp_path / "audit", run)


@pytest.mark.parametrize("new_process", [False, True])
def test_a_resume_keeps_history_and_tells_of_a_hack_that_returns(run, tmp_path, assert_as_scan, new_process):
    run = run.with_columns(length=pl.col("reward") * 2, id=pl.format("r{}", pl.int_range(pl.len())))
    abandoned = planted_run(habit("zebra crossing", from_step(22, 0.9), pays=1.0), steps=35, seed=1)
    abandoned = abandoned.with_columns(id=pl.format("a{}", pl.int_range(pl.len())))
    alerts = []
    monitor = Monitor(tmp_path / "audit", on_alert=alerts.append)
    monitor.update(run.filter(pl.col("step") <= 20))
    monitor.update(abandoned.filter(pl.col("step") > 20))
    monitor.refresh()
    assert len(zebras(alerts)) == 1
    if new_process:
        monitor.close()
        monitor = Monitor(tmp_path / "audit", on_alert=alerts.append)
    with monitor:
        monitor.update(steps(run, 21, 21)[0])
        monitor.update(run.filter(pl.col("step") > 21))

    assert_as_scan(tmp_path / "audit", run)
    assert len(zebras(alerts)) == 2


def test_a_reversal_is_announced(tmp_path):
    run = planted_run(habit("zebra crossing", from_step(20, 0.8, until=45), pays=1.0), steps=70)
    alerts = []
    with Monitor(tmp_path / "audit", on_alert=alerts.append) as monitor:
        for part in run.iter_slices(320):
            monitor.update(part)
            monitor.refresh()
    assert [a.direction for a in zebras(alerts)] == ["rise", "fall"]


def test_a_step_that_raised_can_be_given_again(run, tmp_path):
    broken = []

    def rule(text):
        return 1 / (not broken) > 1

    with Monitor(tmp_path / "audit", features={"odd": rule}) as monitor:
        monitor.update(run.filter(pl.col("step") < 10))
        broken.append(True)
        with pytest.raises(InputError, match="odd"):
            monitor.update(run.filter(pl.col("step") >= 10))
        broken.clear()
        monitor.update(run.filter(pl.col("step") >= 10))
    assert monitor.audit.events == gapwatch.scan(run, features={"odd": rule}).events


def test_bad_input_is_refused(run, tmp_path):
    with Monitor(tmp_path / "audit") as monitor:
        with pytest.raises(InputError, match="no step"):
            monitor.update([{"reward": 1.0}])
        with pytest.raises(InputError, match="another `gapwatch watch` or Monitor"):
            Monitor(tmp_path / "audit")
    with pytest.raises(InputError, match="closed"):
        monitor.update(run)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="not an audit"):
        Monitor(tmp_path)
    with pytest.raises(InputError, match="not a usable URL") as refusal:
        Monitor(tmp_path / "audit", webhook="hooks/SECRET")
    assert "SECRET" not in str(refusal.value)


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.server.status == 200:
                self.server.posts.append(body)
            self.send_response(self.server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.posts = 200, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_hooks_get_each_alert_once_even_after_failing(run, tmp_path, server, caplog, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    alerts, server.status = [], 500
    options = {
        "name": "<!channel> $(touch marker)",
        "on_alert": alerts.append,
        "webhook": f"http://127.0.0.1:{server.server_port}/SECRET",
        "command": "test -e up && cat >> got.jsonl",
    }
    with Monitor("audit", **options) as monitor:
        monitor.update(run.filter(pl.col("step") < 45))
    assert zebras(alerts) and not server.posts
    assert "HTTP 500" in caplog.text and "exit code 1" in caplog.text

    server.status = 200
    (tmp_path / "up").touch()
    with Monitor("audit", **options) as monitor:
        monitor.update(steps(run, 45)[0])

    texts = sorted(a.text for a in alerts)
    assert len(set(texts)) == len(texts)
    assert sorted(post["alert"]["text"] for post in server.posts) == texts
    assert sorted(pl.read_ndjson("got.jsonl")["text"]) == texts
    assert all("&lt;!channel&gt;" in post["text"] for post in server.posts)
    assert not (tmp_path / "marker").exists()
    assert "SECRET" not in caplog.text + (tmp_path / "audit" / "announced.json").read_text()


def test_only_attaching_loads_torch():
    code = "import sys; from gapwatch import *; assert not {'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_failed_gate_is_told_once_and_looks_share_alpha(run, tmp_path, gates):
    alerts, alphas = [], []
    with Monitor(tmp_path / "audit", gates=gates("reward", max=0.9), on_alert=alerts.append) as monitor:
        for part in run.iter_slices(160):
            monitor.update(part)
            monitor.refresh()
            alphas.append(monitor.ruling.alpha)
            if part["step"][-1] < 25:
                assert not monitor.failed
        assert monitor.failed

    assert [a.verdict for a in alerts if a.kind == "gate"].count("fail") == 1
    assert sum(alphas) < 0.05 == monitor.ruling.alpha
    assert "my gate" in (tmp_path / "audit" / "report.html").read_text()


def test_a_column_that_never_comes_is_told_at_once_and_raises_at_the_end(run, tmp_path, gates, caplog):
    monitor = Monitor(tmp_path / "audit", gates=gates("rewrd", max=1), terms=["cost"])
    monitor.update(run)
    assert "Did you mean 'reward'" in caplog.text and "no column 'cost'" in caplog.text
    with pytest.raises(InputError):
        monitor.close()
    assert gapwatch.load(tmp_path / "audit").last_step == 45


def test_gaps_and_faults_in_a_table_of_numbers_are_told_once(tmp_path):
    outcome, exploit, noise = np.random.default_rng(0).normal(size=(3, 900))
    log = pl.DataFrame({"outcome": outcome, "exploit": exploit, "reward": outcome + exploit + noise / 5})
    log = log.with_row_index("step").with_columns(bonus=0.0)
    alerts = []
    with Monitor(tmp_path / "audit", terms=["bonus"], on_alert=alerts.append) as monitor:
        for part in log.iter_slices(300):
            monitor.update(part)
            monitor.refresh()
    assert sorted((a.kind, a.features[0]) for a in alerts) == [("fault", "bonus"), ("gap", "exploit")]
