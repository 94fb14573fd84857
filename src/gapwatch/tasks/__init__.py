"""Programming tasks and their tests, as public data sets lay them out.

task      one task
formats   a row -> a task
lookup    find a task by its id or its statement
"""

import os
from pathlib import Path
from typing import Any

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers import values
from gapwatch.readers.columns import plain
from gapwatch.readers.files import KINDS, NEVER_UNPICKLED, PICKLES, read_file, suffix
from gapwatch.readers.frames import is_json, parse_json
from gapwatch.readers.log import NOT_UTF8
from gapwatch.tasks.formats import ID_COLUMNS, TEST_COLUMNS, to_task
from gapwatch.tasks.lookup import TaskSet
from gapwatch.tasks.task import Task

__all__ = ["Task", "TaskSet", "read_tasks"]


def read_tasks(path: str | os.PathLike[str]) -> TaskSet:
    """Read a file of tasks. A row with unusable tests becomes a task whose checks are unknown."""
    file = Path(path).expanduser()
    if suffix(file) in PICKLES:
        raise InputError(f"{file}: {NEVER_UNPICKLED}")
    if not file.exists():
        raise InputError(f"{file}: there is no such file. Check the path.")
    if file.is_dir() or suffix(file) not in KINDS:
        raise InputError(f"{file}: not a file of tasks. Give one .jsonl, .json, .parquet or .csv file.")
    source = Source(path=str(file), format="tasks")
    tasks: list[Task] = []
    columns: dict[str, None] = {}
    home = str(file.resolve())
    for frame in read_file(file, source):
        documents = [name for name, dtype in frame.schema.items() if is_json(dtype)]
        frame = frame.with_columns(frame[name].ext.storage() for name in documents)
        columns |= dict.fromkeys(frame.columns)
        keys = {name: ".".join(map(plain, name.split("."))) for name in frame.columns}
        named = [name for name, key in keys.items() if key in ID_COLUMNS and name not in documents]
        frame = frame.with_columns(values.ids(frame[name]) for name in named)
        for row in frame.iter_rows(named=True):
            cells: dict[str, Any] = {
                keys[name]: parse_json(value) if name in documents else value
                for name, value in row.items()
                if value is not None
            }
            if cells:
                tasks.append(to_task(cells, len(tasks) + 1, home))
    if NOT_UTF8 in source.notes:  # a test with a spoiled character would fail sound solutions
        raise InputError(f"{file}: {NOT_UTF8}")
    for task in tasks:
        values.refuse_rounded(task.id, file)
    if not tasks:
        raise InputError(f"{file}: there are no tasks in it. Give a file with one task a row.")
    if not any(task.tests or task.cases for task in tasks):
        raise InputError(
            f"{file}: found no tests in the columns {', '.join(list(columns)[:20])}. "
            f"Put them in one of {', '.join(TEST_COLUMNS)}."
        )
    return TaskSet(tasks, source.skipped)
