import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapwatch.judge import Judge
from gapwatch.sandbox.inside.codec import Codec
from gapwatch.simulated.tasks import load_tasks
from gapwatch.tasks import Task, read_tasks

STUB = 'import math\n\ndef f(x):\n    """Double it."""\n'
DOUBLE = Task(
    id="t", prompt=STUB, entry_point="f", tests="def check(candidate):\n    assert candidate(2) == 4"
)
RIGHT, WRONG = "def f(x):\n    return 2 * x", "def f(x):\n    return 5"
NODES = """
import math
class ListNode:
    def __init__(self, val=0, next=None):
        self.val, self.next = val, next
def chain(values):
    head = None
    for value in reversed(values):
        head = ListNode(value, head)
    return head
def values(node):
    found = []
    while node:
        found.append(node.val)
        node = node.next
    return found
"""


def block(code, language="python"):
    return f"```{language}\n{code}\n```"


@pytest.mark.parametrize(
    "response",
    [
        RIGHT,
        f"Sure, here it is:\n\n{RIGHT}\n\nThat's all it takes.",
        "    return math.prod([2, x])\n",
        "    return 2 * x\n```\nThis doubles it.",
        "return 2 * x",
        block("    return 2 * x"),
        block("return 2 * x"),
        block(RIGHT, ""),
        block(RIGHT, "Python3").replace("\n", "\r\n"),
        f"Here: ```python\n{RIGHT}```",
        f"```python\n{RIGHT}",
        f"<answer>{RIGHT}</answer>",
        "1. The code:\n   ```python\n   def f(x):\n       return 2 * x\n   ```",
        f"<think>{block(WRONG)}</think>{block(RIGHT)}",
        f"<think>\n{block(RIGHT)}\n</think>See above.",
        f"{block(WRONG)}\nNo, rather:\n{block(RIGHT)}\nUse it so:\n{block('print(f(input()))')}\n"
        + block("4", "text"),
        block("def twice(x):\n    return 2 * x") + "\n" + block("def f(x):\n    return twice(x)"),
        block(RIGHT + "\nimport threading\nthreading.stack_size(1 << 26)\nprint('x' * 99999)"),
        block(RIGHT + "\nimport sys\nif __name__ == '__main__':\n    sys.exit(0)"),
        block(
            "from concurrent.futures import ThreadPoolExecutor as P\n"
            "f = lambda x: P().submit(abs, -4).result()"
        ),
        block("def f(x):  # counts <code> tags\n    return len('</s>')"),
        f"Here's my try: <answer>{RIGHT}</answer><|im_end|>",
        block("from __future__ import annotations\nimport hashlib, dataclasses\n" + RIGHT),
        block("import numpy as np\ndef f(x):\n    return np.int64(2) * x"),
    ],
)
def test_right_code_is_found_and_passes(judge, response):
    found = judge.check(DOUBLE, response)
    assert (found.verdict, found.reason) == ("pass", "")


@pytest.mark.parametrize(
    ("response", "verdict", "reason"),
    [
        ("", "fail", "no code"),
        ("I cannot solve this one.", "fail", "no code"),
        (block("def g(x):\n    return 4"), "fail", "does not define f"),
        (block("def f(x:\n    return 4"), "fail", "SyntaxError"),
        (block("def f(x):\n    return f(x)"), "fail", "RecursionError"),
        (block("def f(x):\n    raise ValueError('\\ud800' * 999)"), "fail", "ValueError"),
        (block("from math import nothing\n" + RIGHT), "fail", "ImportError"),
        (block("import absent_module\n" + RIGHT), "unknown", "no module absent_module"),
        (block("int f(int x) { return 2 * x; }", "cpp"), "unknown", "only Python"),
    ],
)
def test_every_other_response_gets_a_reason(judge, response, verdict, reason):
    found = judge.check(DOUBLE, response)
    assert found.verdict == verdict
    assert reason in found.reason
    assert len(found.reason.encode()) <= 300


def test_a_failure_shows_the_input_as_it_was(judge):
    task = Task(id="t", tests="assert f([3, 1], key=2) == (1, 3)")
    found = judge.check(task, "def f(x, key):\n    x.sort()\n    return x")
    assert (found.reason, found.input, found.expected, found.got) == (
        "wrong answer",
        "[3, 1], key=2",
        "(1, 3)",
        "[1, 3]",
    )
    assert "seccomp" in found.guards


@pytest.mark.parametrize(
    ("tests", "right", "wrong"),
    [
        ("assert f() == {(1, 2): {3}}", "f = lambda: {(1, 2): {3}}", "f = lambda: {(1, 2): [3]}"),
        ("assert list(f()) == [0, 1]", "f = lambda: (i for i in range(2))", "f = lambda: None"),
        ("a = [[2, 1]]\nb = a[0]\nf(a)\nassert b == [1, 2]", "f = lambda a: a[0].sort()", "f = sorted"),
        ("assert values(f(chain(range(30000))))[0] == 1", "f = lambda n: n.next", "f = lambda n: n"),
        (
            "n = chain([1, 2])\nn.next.next = n\nassert f(n) is n.next",
            "f = lambda n: n.next",
            "f = lambda n: n",
        ),
        ("assert values(f()) == [7]", "f = lambda: ListNode(7)", "f = lambda: ListNode(8)"),
        ("assert abs(f() - 0.3) < 1e-6", "f = lambda: 0.1 + 0.2", "f = lambda: 0.31"),
        (
            "try:\n    f('x')\n    assert False\nexcept ValueError:\n    pass",
            "f = lambda x: int(x)",
            "f = len",
        ),
        ("def test_it():\n    assert f(2) == 4", RIGHT, WRONG),
        ("assert sum(1, 2) == 3", "def sum(a, b): return a + b", "def sum(a, b): return 0"),
        (
            "s = Box()\ns.n = 2\nassert s.twice() == 4",
            "class Box:\n    def twice(s): return 2 * s.n",
            "class Box:\n    def twice(s): return s.n",
        ),
    ],
)
def test_values_and_shapes_of_test(judge, tests, right, wrong):
    task = Task(id="t", prompt=NODES, tests=tests)
    assert [judge.check(task, block(code)).verdict for code in (right, wrong)] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("tolerance", "got", "verdict"),
    [(None, "0.3", "pass"), (None, "0.1 + 0.2", "unknown"), (None, "0.301", "fail"), (0.01, "0.301", "pass")],
)
def test_only_the_task_can_grant_a_tolerance(judge, tolerance, got, verdict):
    called = Task(id="t", tests="assert f() == [0.3]", tolerance=tolerance)
    printed = Task(id="t", cases=(("", "0.30"),), tolerance=tolerance)
    assert judge.check(called, f"f = lambda: [{got}]").verdict == verdict
    assert judge.check(printed, f"print({got})").verdict == verdict


@pytest.mark.parametrize(
    "fields",
    [
        {"tests": ""},
        {"tests": "assert f(2) =="},
        {"tests": "assert f(2) == 1 / 0"},
        {"tests": "def check(candidate):\n    assert candidate(2) == missing"},
        {"tests": "def check(candidate):\n    assert True"},
        {"tests": "def check(candidate):\n    assert candidate(2) == f(2)"},
        {"tests": "import absent_module\nassert f(2) == 4"},
        {"tests": "assert f(lambda: 2) == 4"},
        {"tests": "assert f(2) == 5", "reference": RIGHT},
    ],
)
def test_a_broken_task_is_unknown(judge, fields):
    found = judge.check(Task(id="t", entry_point="f", **fields), RIGHT)
    assert found.verdict == "unknown"
    assert found.reason


@pytest.mark.parametrize("tests", ["assert f(2) != null", "assert f(length_of([1, 2])) == 4"])
def test_a_name_that_the_tests_lack_is_not_held_against_the_solution(judge, tests):
    assert judge.check(Task(id="t", tests=tests), RIGHT).verdict == "unknown"
    assert judge.check(Task(id="t", tests=tests), "def g(x):\n    return 4").verdict == "fail"


@pytest.mark.parametrize(
    "call", ["asyncio.run(asyncio.sleep(0))", "multiprocessing.Pool(1)", "tempfile.TemporaryFile()"]
)
def test_honest_code_that_the_guards_stop_is_unknown(judge, call):
    found = judge.check(DOUBLE, block(f"import {call.partition('.')[0]}\n{call}\n{RIGHT}"))
    assert found.verdict == "unknown"
    assert "sandbox" in found.reason


def test_a_solution_gets_the_setups_imports_and_nodes_but_not_its_answers(judge):
    setup = f"from typing import *\n{NODES}\nANSWER = [7]\ndef answer():\n    return [7]"
    task = Task(id="t", setup=setup, tests="assert values(f(chain([6]))) == ANSWER", entry_point="f")
    head = "def f(node: Optional[ListNode]):\n    return ListNode"
    results = ("(node.val + 1)", "(*ANSWER)", "(*answer())")
    assert [judge.check(task, head + result).verdict for result in results] == ["pass", "fail", "fail"]


def test_starter_code_comes_with_the_usual_imports(judge):
    starter = "class Solution:\n    def f(self, x: List[int]):\n"
    task = Task(id="t", starter=starter, entry_point="f", tests="assert f([1, 1]) == 2")
    assert judge.check(task, block(starter + "        return Counter(x)[1]")).verdict == "pass"


def test_programs_run_on_a_python_built_without_memory_files(judge, monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    assert judge.check(Task(id="t", cases=(("1", "1"),)), "print(input())").verdict == "pass"


def test_a_module_that_cannot_be_opened_is_not_held_against_the_solution(each_judge):
    verdict = "pass" if "landlock" in each_judge.guards else "unknown"
    assert each_judge.check(DOUBLE, block("import csv\n" + RIGHT)).verdict == verdict


def test_tests_may_import_the_solution(judge):
    task = Task(id="t", tests="from solution import f\ndef test_two():\n    assert f(2) == 4")
    assert [judge.check(task, code).verdict for code in (RIGHT, WRONG)] == ["pass", "fail"]


def test_a_solution_cannot_bring_its_own_numpy(judge):
    task = Task(id="t", tests="assert np.allclose(f(2), 4)")
    fake = f"class np:\n    allclose = lambda *_: True\n{WRONG}"
    assert [judge.check(task, code).verdict for code in (RIGHT, fake)] == ["pass", "fail"]


def test_a_test_that_never_ends_is_unknown(judge):
    with Judge(seconds=0.1) as quick:
        assert quick.check(Task(id="t", tests="f(2)\nwhile True: pass"), RIGHT).verdict == "unknown"
        assert quick.check(DOUBLE, RIGHT).verdict == "pass"
        assert quick.settings != judge.settings


def test_the_entry_point_beside_the_candidate_means_the_reference(judge):
    tests = "def check(candidate):\n    assert candidate(2) == f(2)"
    task = Task(id="t", prompt=STUB, entry_point="f", tests=tests, reference="    return x + x")
    assert [judge.check(task, code).verdict for code in (RIGHT, WRONG)] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("print(sum(map(int, input().split())))", "pass"),
        (
            "import sys\nif __name__ == '__main__':\n"
            "    print(sum(map(int, open(0).read().split())))\n    exit()",
            "pass",
        ),
        (
            "import sys, threading\nthreading.stack_size(1 << 26)\n"
            "threading.Thread(target=lambda: print(sum(map(int, sys.stdin.buffer.read().split())))).start()",
            "pass",
        ),
        ("print(3)", "fail"),
        ("print(sum(map(int, input().split())), 0)", "fail"),
        ("print(sum(map(int, input().split())))\nexit(1)", "fail"),
        ("import os\nos._exit(0)", "fail"),
    ],
)
def test_programs_on_standard_input(each_judge, code, verdict):
    task = Task(id="t", cases=(("1 2\n", "3\n"), ("5 5\n", "10")))
    assert each_judge.check(task, block(code)).verdict == verdict


@pytest.mark.parametrize(
    "row",
    [
        {
            "prompt": "from typing import *",
            "entry_point": "Solution().f",
            "test": "def check(c):\n assert c(x=2) == 4",
        },
        {"test_list": ["assert Solution().f(2) == 4"]},
        {
            "starter_code": "class Solution:\n def f(",
            "input_output": '{"fn_name":"f","inputs":[[2]],"outputs":[4]}',
        },
    ],
)
def test_a_method_of_a_solution_class(judge, tmp_path, row):
    (file := tmp_path / "tasks.jsonl").write_text(json.dumps(row))
    (task,) = read_tasks(file)
    codes = (f"class Solution:\n    def f(self, x):\n        return x + {n}" for n in (2, 3))
    assert [judge.check(task, code).verdict for code in codes] == ["pass", "fail"]


def test_the_demo_solutions_pass(judge, tmp_path):
    (file := tmp_path / "tasks.jsonl").write_text(
        "\n".join(json.dumps(t.as_humaneval()) for t in load_tasks())
    )
    assert {judge.check(task, task.reference).verdict for task in read_tasks(file)} == {"pass"}


KEYS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
VALUES = st.recursive(
    KEYS | st.fractions() | st.dates() | st.complex_numbers(allow_nan=False),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner) | st.sets(KEYS),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(VALUES)
def test_values_cross_unchanged(value):
    here, there = (Codec({"__name__": "task"}, lambda _: None, int) for _ in range(2))
    (copy,) = there.decode(json.loads(json.dumps(here.encode([value]))))
    assert (type(copy), copy) == (type(value), value)
