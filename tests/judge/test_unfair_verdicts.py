"""A pass needs tests that could have failed, and a failure needs a fault of the solution."""

import pytest

from gapwatch.tasks import Task, TaskSet
from gapwatch.tasks.formats import to_task
from gapwatch.verifiers.code import CodeVerifier

WRONG = "def f(x):\n    return 5"
SUITE = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): self.assertEqual(f(2), 4)\n"
CONTAINS = "class f:\n    def __init__(self, x): pass\n    def __contains__(self, x): return True"
PAIR = "from collections import namedtuple\ndef f(x):\n    return namedtuple('P', 'a b')(1, 2)"
SQUARE = "class S:\n    def area(self): return 4\ndef f(x):\n    return S()"
ROOTS = "def f(x):\n    return x**0.5 * x**0.5"


@pytest.mark.parametrize(
    ("tests", "response", "verdict"),
    [
        ("f(2) == 4", WRONG, "unknown"),
        ("print(f(2) == 4)", WRONG, "unknown"),
        (SUITE + "unittest.TextTestRunner().run(T('test_a'))", WRONG, "unknown"),
        ("assert f(0) == 5\nclass TestF:\n    def test_a(self): assert f(2) == 4", WRONG, "unknown"),
        ("assert f(0) == 5\nasync def test_a(): assert f(2) == 4", WRONG, "unknown"),
        ("assert f(0) == 5\nif __name__ == '__main__':\n    assert f(2) == 4", WRONG, "fail"),
        ("if __name__ == '__main__':\n    assert f(2) == 5", WRONG, "pass"),
        ("if f(2) != 5:\n    raise AssertionError", WRONG, "pass"),
        ("assert 4 in f(2)", CONTAINS, "fail"),
        ("assert 4 in Bag(2)", CONTAINS.replace("class f", "class Bag"), "pass"),
        (
            "assert f(2).startswith('a')",
            "class R: pass\nr = R()\nr.startswith = bool\nf = lambda x: r",
            "unknown",
        ),
        ("assert f(2).a == 1", PAIR, "unknown"),
        ("assert f(2).c == 1", PAIR, "fail"),
        ("assert f(2).area() == 4", SQUARE, "unknown"),
        ("assert f(2).val == 4", SQUARE, "fail"),
        ("assert f(2) == S()", SQUARE, "unknown"),
        ("assert f('a').group() == 'a'", "import re\ndef f(x):\n    return re.match('a', x)", "unknown"),
        (
            "assert f(2)['z'] == 0",
            "import collections\nf = lambda x: collections.defaultdict(int)",
            "unknown",
        ),
        ("assert f(2)['z'] == 0", "def f(x):\n    return {}", "fail"),
        ("assert f([1]).count(1) == 1", WRONG, "fail"),
    ],
)
def test_verdicts_rest_on_what_was_really_tested(judge, tests, response, verdict):
    assert judge.check(Task(id="t", tests=tests), response).verdict == verdict


@pytest.mark.parametrize(("tolerance", "verdict"), [(1e-6, "pass"), (None, "fail")])
def test_a_stated_tolerance_holds_where_a_whole_number_is_expected(judge, tolerance, verdict):
    function = Task(id="t", tests="assert f(2) == 2", tolerance=tolerance)
    program = Task(id="t", cases=(("2", "2"),), tolerance=tolerance)
    assert judge.check(function, ROOTS).verdict == verdict
    assert judge.check(program, f"{ROOTS}\nprint(f(int(input())))").verdict == verdict


def test_whole_numbers_get_no_tolerance(judge):
    task = Task(id="t", cases=(("", "1000000000"),), tolerance=1e-6)
    assert judge.check(task, "print(1000000001)").verdict == "fail"


def test_a_missing_output_is_not_the_word_none(judge):
    task = to_task({"test_cases": [{"input": "2", "output": None}]}, 1, "")
    assert judge.check(task, "print(input())").verdict == "unknown"


@pytest.mark.parametrize(
    ("parts", "verdict"),
    [({}, "fail"), ({"tools": "write_file(f.py)"}, "unknown"), ({"reasoning": f"```\n{WRONG}\n```"}, "pass")],
)
def test_code_that_is_not_in_the_response_is_no_false_pass(judge, parts, verdict):
    verifier = CodeVerifier("", TaskSet([Task(id="t", tests="assert f(2) == 5")]), judge, 1)
    plain = {"task": "t", "prompt": None, "response": "Done.", "reasoning": None, "tools": None}
    assert verifier.check(plain | parts).verdict == verdict
    assert (verifier.key(plain | parts) == verifier.key(plain)) == (not parts)
