"""A row, in the layout of HumanEval, MBPP, LeetCodeDataset, APPS and the like, as a task."""

import re
from ast import literal_eval
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from typing import Any

from gapwatch.readers.frames import parse_json
from gapwatch.readers.values import number
from gapwatch.tasks.task import Task

ID_COLUMNS = ("task_id", "id", "problem_id", "question_id", "task", "name")
STATEMENT_COLUMNS = (
    "text",
    "question",
    "problem",
    "problem_description",
    "description",
    "statement",
    "query",
)
TEST_COLUMNS = ("test", "test_list", "tests", "asserts", "test_cases", "input_output", "inputs")
REFERENCE_COLUMNS = ("canonical_solution", "code", "reference", "solution", "completion")
_SIDES = (("inputs", "outputs"), ("input", "output"), ("stdin", "stdout"), ("input", "expected_output"))

Row = Mapping[str, Any]


def to_task(row: Row, place: int, file: str) -> Task:
    """`row` has lower-case names and no nulls."""
    given = next((row[name] for name in ID_COLUMNS if name in row), None)
    prompt = _text(row.get("prompt"))
    entry_point = _first(row, "entry_point", "fn_name", "function_name").strip()
    tests, cases = "", []
    for name in TEST_COLUMNS:
        value = _parsed(row.get(name))
        record = {key.partition(".")[2]: row[key] for key in row if key.startswith(f"{name}.")}
        record = row if name == "inputs" else value if isinstance(value, dict) else record  # type: ignore[assignment]
        pairs = _pairs(record)
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            pairs = pairs or [pair for item in value for pair in _pairs(item, single=True)]
        if pairs and (function := _text(record.get("fn_name")) or entry_point):
            entry_point, tests = function, _calls(pairs)
        elif pairs and not any(side is None for pair in pairs for side in pair):
            cases = [(_lines(stdin), _lines(stdout)) for stdin, stdout in pairs]
        elif name != "inputs":
            tests = _text(value)
        if tests.strip() or cases:
            break
    statements = [_text(row.get(name)) for name in STATEMENT_COLUMNS]
    if not (entry_point.startswith("Solution(") and "class Solution" not in prompt and "import " in prompt):
        statements.append(prompt)  # LeetCodeDataset's prompt is a preamble that many tasks share
    return Task(
        id=f"row {place}" if given is None else str(given),
        numbered=given is None,
        file=file,
        statements=tuple(dict.fromkeys(text for text in statements if text.strip())),
        prompt=prompt,
        starter=_first(row, "starter_code"),
        entry_point=entry_point,
        setup="\n".join(
            filter(None, (_first(row, name) for name in ("test_imports", "test_setup_code", "setup")))
        ),
        tests=tests if tests.strip() else "",
        cases=tuple(cases),
        reference=_first(row, *REFERENCE_COLUMNS),
        tolerance=_tolerance(row),
    )


def _first(row: Row, *names: str) -> str:
    return next((text for name in names if (text := _text(_parsed(row.get(name))))), "")


def _text(value: Any) -> str:
    """A string, a list of lines, or the contents of chat messages."""
    if isinstance(value, list):
        return "\n".join(filter(None, (_text(v.get("content") if isinstance(v, dict) else v) for v in value)))
    return value.replace("\r\n", "\n") if isinstance(value, str) else ""


def _parsed(value: Any) -> Any:
    if isinstance(value, str) and re.match(r"\s*[\[{]", value):
        with suppress(ValueError):
            return parse_json(value)
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return literal_eval(value.strip())  # as pandas writes a list to CSV
    return value


def _pairs(record: Row, single: bool = False) -> list[tuple[Any, Any]]:
    for left, right in _SIDES:
        if left in record and right in record:
            if single:
                return [(record[left], record[right])]
            inputs, outputs = _parsed(record[left]), _parsed(record[right])
            if isinstance(inputs, list) and isinstance(outputs, list) and len(inputs) == len(outputs):
                return list(zip(inputs, outputs, strict=True))
    return []


def _lines(value: Any) -> str:
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value).replace("\r\n", "\n")


def _calls(pairs: list[tuple[Any, Any]]) -> str:
    """Tests from lists of arguments and results in JSON. Arguments in another form give no tests."""
    if not all(isinstance(arguments, list) for arguments, _ in pairs):
        return ""
    # JSON has no tuples, and APPS wraps some results in a list of one.
    return (
        "from math import inf, nan\n"
        "def plain(value):\n"
        "    return [plain(item) for item in value] if isinstance(value, (list, tuple)) else value\n"
        "def check(candidate):\n"
        f"    for arguments, expected in {pairs!r}:\n"
        "        got = plain(candidate(*arguments))\n"
        "        if [got] != expected:\n"
        "            assert got == expected\n"
    )


def _tolerance(row: Row) -> float | None:
    for name in ("tolerance", "atol"):
        if isinstance(value := number(row.get(name)), int | float) and 0 <= value < inf:
            return float(value)
    return None
