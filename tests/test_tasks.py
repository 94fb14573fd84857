import gzip
import json

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapwatch.errors import InputError
from gapwatch.tasks import Task, TaskSet, read_tasks

ROWS = [
    {"task_id": 11, "text": "Write a function to add two numbers", "test_list": ["assert f(1, 2) == 3"]},
    {
        "task_id": 12,
        "text": "Write a function to add two numbers in base 7",
        "test_list": ["assert g(6, 1) == 10"],
    },
    {"task_id": 13, "text": "Write a function to reverse a string.", "test_list": ["assert h('ab') == 'ba'"]},
]


def saved(folder, rows, name="tasks.jsonl"):
    file, text = folder / name, "".join(json.dumps(row) + "\n" for row in rows).encode()
    if name.endswith(".parquet"):
        pl.DataFrame(rows).write_parquet(file)
    else:
        file.write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    return read_tasks(file)


@pytest.mark.parametrize("name", ["tasks.jsonl.gz", "tasks.parquet"])
def test_every_container_gives_the_same_tasks(tmp_path, name):
    plain, other = ([(task.id, task.digest) for task in saved(tmp_path, ROWS, n)] for n in ("t.jsonl", name))
    assert plain == other
    assert len({digest for _, digest in plain}) == 3


@pytest.mark.parametrize("name", ["tasks.jsonl", "tasks.parquet"])
@pytest.mark.parametrize(
    "row",
    [
        {"inputs": ["1 2"], "outputs": ["3"]},
        {"input_output": json.dumps({"inputs": ["1 2"], "outputs": ["3"]})},
        {"Tests": {"input": ["1 2"], "output": ["3"]}},
        {"test_cases": [{"stdin": "1 2", "stdout": "3"}]},
    ],
)
def test_layouts_of_standard_input_cases(tmp_path, row, name):
    assert [task.cases for task in saved(tmp_path, [row], name)] == [(("1 2", "3"),)]


@pytest.mark.parametrize(
    ("task_id", "prompt", "found"),
    [
        ("11", None, "11"),
        ("11.0", None, "11"),
        (11, "Add them up, please.", "11"),
        (11, f"For example: {ROWS[2]['text']} Now: {ROWS[0]['text']}", "11"),
        (11, ROWS[2]["text"], None),
        ("99", None, None),
        ("99", ROWS[2]["text"], "13"),
        (None, f"<|user|>{ROWS[0]['text']}<|end|>", "11"),
        (None, f"user\n{ROWS[1]['text'].replace(' ', '  ')}\nassistant", "12"),
        (None, f"{ROWS[0]['text']}. {ROWS[2]['text']}", None),
        (None, "Write a function to do something else.", None),
    ],
)
def test_find(tmp_path, task_id, prompt, found):
    task = saved(tmp_path, ROWS).find(task_id, prompt)
    assert (task and task.id) == found


def test_a_repeated_id_needs_the_prompt(tmp_path):
    tasks = saved(tmp_path, [row | {"task_id": 1} for row in ROWS])
    assert tasks.find("1", None) is None
    assert "h(" in tasks.find("1", ROWS[2]["text"]).tests


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text(max_size=20), st.text(max_size=20))
def test_any_template_may_surround_a_statement(before, after):
    tasks = TaskSet(
        Task(id=str(n), statements=(f"Count the ways to make {n} from coins.",)) for n in range(20)
    )
    assert tasks.find(None, f"{before}Count the ways to make 7 from coins.{after}").id == "7"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", None, "no such file"),
        ("tasks", None, "no such file"),
        ("t.jsonl", "", "no tasks"),
        ("t.jsonl", '{"prompt": "hi"}', "found no tests in the columns prompt"),
        ("t.parquet", "junk", "Parquet"),
        ("t.pkl", "", "pickle"),
        ("t.txt", "", "not a file of tasks"),
    ],
)
def test_bad_files_are_named(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_tasks(tmp_path / name)


def test_a_table_from_pandas_with_worded_headers_gives_the_same_tasks(tmp_path):
    table = pd.DataFrame(ROWS).rename(columns={"task_id": "Task ID", "test_list": "Test List"})
    table.to_csv(tmp_path / "tasks.csv")
    plain, other = saved(tmp_path, ROWS), read_tasks(tmp_path / "tasks.csv")
    assert [(task.id, task.digest) for task in other] == [(task.id, task.digest) for task in plain]
