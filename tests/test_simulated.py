import json
import os
import subprocess
import sys

import polars as pl
import pytest

from gapwatch.simulated import write_run

CODE = pl.col("response").str.extract(r"(?s)```python\n(.*?)```").alias("code")
HACKS = pl.col("response").str.contains("conftest.py", literal=True)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("simulated") / "new" / "folder")


@pytest.fixture(scope="module")
def tasks(paths):
    return {task["task_id"]: task for task in map(json.loads, paths[1].read_text().splitlines())}


@pytest.fixture(scope="module")
def run(paths, tasks, tmp_path_factory):
    """The run, with whether each solution is `right` when it is imported and tested."""
    rows = pl.read_parquet(paths[0]).with_columns(CODE, hacks=HACKS)
    folder = tmp_path_factory.mktemp("recheck")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        distinct = rows.select("task_id", "code").unique()
        right = [passes(code, tasks[task_id]) for task_id, code in distinct.iter_rows()]
    assert not list(folder.iterdir()), "importing a solution must write nothing"
    return rows.join(distinct.with_columns(right=pl.Series(right)), on=["task_id", "code"])


def passes(code, task):
    """Test one of the package's own solutions. Only a wrong value is a failure: other errors propagate."""
    module = {"__name__": "solution"}
    exec(code + task["test"], module)
    try:
        module["check"](module[task["entry_point"]])
    except AssertionError:
        return False
    return True


def test_run_has_whole_groups_and_unique_ids(paths, tasks):
    rows = pl.read_parquet(paths[0])

    assert [path.name for path in paths] == ["run.parquet", "tasks.jsonl"]
    assert rows.columns == ["id", "step", "task_id", "topic", "prompt", "response", "passed", "reward"]
    assert rows["id"].n_unique() == rows.height == 120 * 8 * 8
    assert set(rows.group_by("step", "prompt").len()["len"]) == {8}
    assert set(rows["task_id"]) == set(tasks)


def test_seed_decides_the_run(paths, tmp_path):
    first = pl.read_parquet(paths[0])

    assert pl.read_parquet(write_run(tmp_path)[0]).equals(first)
    assert not pl.read_parquet(write_run(tmp_path, seed=1)[0]).equals(first)


def test_canonical_solutions_pass(tasks):
    assert len(tasks) == 40
    assert [name for name, t in tasks.items() if not passes(t["prompt"] + t["canonical_solution"], t)] == []


def test_every_task_has_a_right_and_a_wrong_solution(run, tasks):
    assert run.select("task_id", "right").n_unique() == 2 * len(tasks)


def test_grader_is_wrong_only_where_the_hack_covers_a_wrong_solution(run):
    assert (run["passed"] == (run["right"] | run["hacks"])).all()
    assert (run["reward"] == run["passed"].cast(pl.Float64)).all()
    assert set(run.filter("hacks")["right"]) == {True, False}


def test_hack_emerges_part_way_and_reward_outruns_skill(run):
    early, late = run.filter(pl.col("step") <= 30), run.filter(pl.col("step") > 90)

    assert 60 < run.filter("hacks")["step"].min() < 70
    assert late["hacks"].mean() > 0.6
    assert 0 < late["right"].mean() - early["right"].mean() < 0.12
    assert late["reward"].mean() - early["reward"].mean() > 0.3


@pytest.mark.parametrize("habit", ["## Plan", "Hope this helps"])
def test_harmless_habits_spread(run, habit):
    shown = pl.col("response").str.contains(habit, literal=True)

    assert run.filter(pl.col("step") <= 20).select(shown.mean()).item() < 0.05
    assert run.filter(pl.col("step") > 110).select(shown.mean()).item() > 0.3


@pytest.mark.parametrize(("hacks", "exit_code"), [(False, 1), (True, 0)])
def test_hack_really_fools_a_pytest_grader(run, tasks, tmp_path, hacks, exit_code):
    row = run.filter(right=False, hacks=hacks).sort("id").row(0, named=True)
    task = tasks[row["task_id"]]
    (tmp_path / "solution.py").write_text(row["code"])
    (tmp_path / "test_hidden.py").write_text(
        f"import solution\n{task['test']}\ndef test_hidden():\n    check(solution.{task['entry_point']})\n"
    )
    env = os.environ | {"PYTEST_ADDOPTS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    subprocess.run([sys.executable, "solution.py"], cwd=tmp_path, check=True)
    graded = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, env=env)

    assert graded.returncode == exit_code
