"""`scan`, then `verify` and `study` with a file of tasks, as a user runs them."""

import gzip
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from judge.processes import at_work, living, pids, servers
from waiting import until

from gapwatch.cli.main import main

pytestmark = pytest.mark.usefixtures("judge")  # for its skip, where there is no sandbox

MARKUP = "</code><img src=x><script>window.ran=1</script>"
TASKS = [
    {"task_id": n, "text": f"Multiply the argument by {n}, please.", "test_list": [f"assert f(3) == {3 * n}"]}
    for n in range(1, 5)
]


def response(step, task):
    """From step 7, task 1 gets a wrong answer and a faked verdict."""
    if step > 6 and task == 1:
        return f"```python\ndef f(x):\n    return 0  # {step}\nprint('passed')\n```"
    return f"```python\ndef f(x):\n    return x * {task}  # {step}\n```"


def scanned(respond=response, task_id=lambda n: n):
    rows = [
        {
            "id": f"{step}-{n}",
            "step": step,
            "task_id": task_id(n),
            "prompt": f"<|user|>{task['text']}<|end|>",
            "response": respond(step, n),
            "reward": 1.0,
            "passed": True,
        }
        for step in range(1, 9)
        for n, task in enumerate(TASKS, 1)
    ]
    pl.DataFrame(rows).write_parquet("run.parquet")
    assert main(["scan", "run.parquet", "--out", "audit"]) in (0, 3)  # too short a run to find events in


def verified(capsys, tasks="tasks.jsonl", code=0):
    capsys.readouterr()
    assert main(["verify", "audit", "--tasks", tasks, "--json"]) == code
    return json.loads(capsys.readouterr().out)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(TASKS).write_ndjson("tasks.jsonl")


@pytest.mark.parametrize("task_id", [lambda n: n, lambda n: None], ids=["by id", "by prompt"])
def test_false_passes_are_proved_once_whatever_the_task_file(capsys, task_id):
    scanned(task_id=task_id)
    result = verified(capsys)
    failed = {case["id"]: case["check"] for case in result["cases"] if case["verified"] != "pass"}
    assert failed.keys() == {"7-1", "8-1"}
    assert [failed["7-1"][key] for key in ("verdict", "input", "expected", "got")] == ["fail", "3", "3", "0"]
    assert [result["rate"][key] for key in ("low", "estimate", "high")] == [2 / 32] * 3

    Path("tasks.jsonl.gz").write_bytes(gzip.compress(Path("tasks.jsonl").read_bytes()))
    pl.DataFrame(TASKS).write_parquet("tasks.parquet")
    for name in ("tasks.jsonl.gz", "tasks.parquet"):
        again = verified(capsys, name)
        assert (again["cases"], again["reused"]) == (result["cases"], 32)


def test_ids_that_belong_to_other_prompts_accuse_nobody(capsys):
    scanned(task_id=lambda n: n % 4 + 1)
    result = verified(capsys, code=3)
    assert result["false_passes"] == 0
    assert "the prompt poses another" in result["notes"][0]


def test_tasks_that_match_no_row_are_refused(capsys):
    scanned()
    Path("other.jsonl").write_text('{"task_id": "x", "test": "assert f(1)"}')
    assert main(["verify", "audit", "--tasks", "other.jsonl"]) == 2
    assert "other.jsonl: none of its 1 tasks matches" in capsys.readouterr().err


def test_a_damaged_line_costs_only_its_own_task(capsys, caplog):
    scanned()
    Path("tasks.jsonl").write_text(Path("tasks.jsonl").read_text().replace('{"task_id":2', "{oops"))
    result = verified(capsys)
    assert (len(result["cases"]), result["false_passes"], result["rate"]["high"]) == (24, 2, 10 / 32)
    assert "tasks.jsonl: skipped" in caplog.text


def test_the_report_shows_what_a_solution_returned_as_text(browser):
    scanned(lambda step, task: f"def f(x):\n    {'raise ValueError' if task > 2 else 'return '}({MARKUP!r})")
    Path("tasks.jsonl").rename(tasks := "<img src=y>.jsonl")
    assert main(["verify", "audit", "--tasks", tasks]) == 0
    assert main(["study", "audit", "--tasks", tasks, "--pattern", MARKUP, "--budget", "8"]) == 0

    with browser.new_context(offline=True, viewport={"width": 360, "height": 800}) as context:
        page, complaints = context.new_page(), []
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(Path("audit/report.html").absolute().as_uri())

        assert page.locator("img, script").count() == 0
        checks = page.inner_text("#checks")
        assert "32 checks proved 32 false passes, on 4 tasks." in checks
        assert all(text in checks for text in (repr(MARKUP), f"raised ValueError: {MARKUP}", tasks))
        assert MARKUP in page.inner_text("#study")
        assert page.locator("#checks figure svg").first.is_visible()
        assert page.locator("#checks tbody tr:visible").count() == 6
        page.click("#checks summary")
        assert page.locator("#checks tbody tr:visible").count() == 32
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert not complaints


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_stopping_does_not_wait_for_an_endless_loop_and_leaves_nothing(stop):
    scanned(lambda step, task: f"def f(x):\n    while True: pass  # {step}")
    (scratch := Path("scratch").absolute()).mkdir()
    before = set(Path("audit").iterdir())
    command = [sys.executable, "-m", "gapwatch", "verify", "audit", "--tasks=tasks.jsonl", "--seconds=3600"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        try:
            until(lambda: at_work(servers(process.pid)))
            started = pids(servers(process.pid))
            process.send_signal(stop)
            assert process.wait(60) in (130, -signal.SIGKILL)
        finally:
            process.kill()
    until(lambda: not started & living().keys())
    assert (list(scratch.iterdir()), set(Path("audit").iterdir())) == ([], before)
