"""Split a task into what the solution may see and what only the tests may. Task code is parsed, not run."""

import ast
import builtins
import re
import sys
import threading
import warnings
from dataclasses import dataclass, replace
from textwrap import indent

from gapwatch.sandbox import Tests
from gapwatch.tasks import Task

_PARSING = threading.Lock()  # catch_warnings is not safe in threads
_CANDIDATE = "__candidate__"
_FROM_SOLUTION = re.compile(r"^from solution import (?:\*|\w+(?:, ?\w+)*) *$", re.M)
_MAIN_GUARD = re.compile(r"""^if __name__ *== *["']__main__["'] *:""")
# Graders that hand out starter code import these first, and the starter itself relies on it.
_STARTER_IMPORTS = """
from typing import *
from bisect import *
import bisect, collections, functools, heapq, itertools, math, re, string, sys
from collections import *
from functools import *
from heapq import *
from itertools import *
from math import ceil, comb, floor, gcd, inf, isqrt, lcm, sqrt
"""


class BrokenTask(Exception):
    """No verdict can be had on this task. The message is the reason."""


@dataclass(frozen=True)
class Plan:
    tests: Tests | None = None  # None for a program that reads standard input
    names: tuple[str, ...] = ()  # what a solution has to define
    preamble: str = ""  # runs before the solution
    stub: str = ""  # what a bare function body continues


def make_plan(task: Task) -> Plan:
    if task.cases:
        return Plan()
    if not task.tests:
        raise BrokenTask("the task has no tests that can be read")
    task, seed = replace(task, tests=_FROM_SOLUTION.sub("", task.tests)), task.digest
    tree, setup_tree = _parse(task.tests), _parse(task.setup)
    if tree is None or setup_tree is None:
        raise BrokenTask("the tests are broken: they are not valid Python")
    entry = task.entry_point
    name = entry.rpartition(".")[2]
    preamble = next((code for code in (task.prompt, _closed(task.prompt)) if _is_code(code)), "")
    stub = next((text for text in (task.prompt, task.starter) if name and defines(text, name)), "")
    if entry.isidentifier() and re.search(r"^class Solution\b", task.starter, re.M):
        entry = f"Solution().{entry}"
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    given = preamble or (_STARTER_IMPORTS if task.starter else "")
    plan = Plan(preamble=given + _shared(setup_tree), stub=stub)
    tests = Tests(task.tests, setup=preamble, tolerance=task.tolerance, seed=seed)

    if not any(_can_fail(part) for part in (tree, setup_tree, _parse(preamble)) if part):
        raise BrokenTask("the tests are broken: they assert nothing")

    check = functions.get("check")
    if check and len(check.args.args) == 1 and entry and entry != "check":
        wanted, setup = {_CANDIDATE: entry}, preamble
        used = _used(tree)
        if name in used and check.args.args[0].arg in used - {name}:
            # The tests compare the candidate with the function of this name, so that is the reference.
            setup += "\n" + (task.reference if defines(task.reference, name) else stub + task.reference)
            if not task.reference:
                raise BrokenTask(f"the tests compare with {name}, and the task has no reference solution")
        elif entry.isidentifier():
            wanted[name] = entry
        code = f"{task.setup}\n{task.tests}"
        if not _calls(tree, "check"):
            code += f"\ncheck({_CANDIDATE})"
        elif "Solution" in used:
            wanted["Solution"] = "Solution"
        tests = replace(tests, code=code, setup=setup, wanted=wanted, functions=_functions(wanted, task))
        return replace(plan, names=(name,), tests=tests)

    uncalled = [each for each in functions if each.startswith("test") and not _calls(tree, each)]
    unusual = any(functions[each].args.args or functions[each].decorator_list for each in uncalled)
    if unusual or any(map(_needs_runner, tree.body)):
        raise BrokenTask("the tests need pytest or unittest, which the sandbox does not run")
    code = "\n".join([task.setup, _unguarded(task.tests, tree), *(f"{each}()" for each in uncalled)])
    if check and entry and not _calls(tree, "check") and not check.args.args:
        code += "\ncheck()"
    wanted, imports = _needs(_parse(code) or tree, task, preamble, entry)
    names = (name,) if name else tuple(wanted)
    guessed = [] if entry else [each for each in wanted if not defines(task.reference, each)]
    tests = replace(tests, code=code, setup=f"{preamble}\n{imports}", wanted=wanted, guessed=guessed)
    return replace(plan, names=names, tests=replace(tests, functions=_functions(wanted, task)))


def defines(code: str, name: str) -> bool:
    name = re.escape(name)
    return bool(re.search(rf"^(?:[ \t]*(?:def|class)[ \t]+{name}\b|{name}[ \t]*=[^=])", code, re.M))


def _functions(wanted: dict[str, str], task: Task) -> bool:
    """Whether the tests ask for functions alone. Where the task's own code does not say, capitals do."""
    code = "\n".join([task.prompt, task.starter, task.reference])

    def is_function(name: str) -> bool:
        found = re.search(rf"^[ \t]*(def|class)[ \t]+{re.escape(name)}[ \t]*[(:]", code, re.M)
        return found[1] == "def" if found else name[:1].islower()

    return all(is_function(expression.rpartition(".")[2]) for expression in wanted.values())


def _can_fail(tree: ast.AST) -> bool:
    """Whether the code has a way to reject a result."""
    return any(
        isinstance(node, ast.Assert | ast.Raise)
        or (isinstance(node, ast.Call) and re.search(r"assert|exit$", ast.unparse(node.func)))
        for node in ast.walk(tree)
    )


def _needs_runner(node: ast.stmt) -> bool:
    """Whether it is a test that would be skipped, or whose failure a runner would only print."""
    if isinstance(node, ast.ClassDef):
        is_suite = node.name.startswith("Test") or any("TestCase" in ast.unparse(base) for base in node.bases)
        return is_suite and any(getattr(member, "name", "").startswith("test") for member in node.body)
    return isinstance(node, ast.AsyncFunctionDef) and node.name.startswith("test")


def _unguarded(tests: str, tree: ast.Module) -> str:
    """The tests, made to run the asserts that they keep for when they are the main program."""
    asserting = {
        node.lineno
        for node in tree.body
        if isinstance(node, ast.If) and any(isinstance(inner, ast.Assert) for inner in ast.walk(node))
    }
    lines = enumerate(tests.split("\n"), 1)
    return "\n".join(_MAIN_GUARD.sub("if True:", line) if n in asserting else line for n, line in lines)


def _shared(setup: ast.Module) -> str:
    """The part of the tests' setup that a solution relies on, and that holds no answer: imports and nodes."""

    def is_node(node: ast.stmt) -> bool:
        if not isinstance(node, ast.ClassDef) or node.bases or node.decorator_list:
            return False
        members = [getattr(member, "name", "") for member in node.body if not isinstance(member, ast.Expr)]
        return "__init__" in members and {"__init__", "__repr__", "__str__", "__eq__"} >= set(members)

    kept = [node for node in setup.body if isinstance(node, ast.Import | ast.ImportFrom) or is_node(node)]
    return "".join(f"\n{ast.unparse(node)}" for node in kept if getattr(node, "module", "") != "__future__")


def _needs(tree: ast.Module, task: Task, preamble: str, entry: str) -> tuple[dict[str, str], str]:
    """The names that asserts take from the solution, and the imports that they take for granted.

    A built-in or a module is the solution's only if the task says so. Otherwise a solution could pass by
    bringing its own `abs` or `math`.
    """
    reference = _parse(task.reference) or ast.Module([], [])
    imported = ast.Module([n for n in reference.body if isinstance(n, ast.Import | ast.ImportFrom)], [])
    own = {n.name for n in reference.body if isinstance(n, ast.FunctionDef | ast.ClassDef)}
    given = _parse(preamble) or ast.Module([], [])
    head = entry.partition("(")[0]
    free = _used(tree) - _bound(tree) - (_bound(ast.Module(_outermost(given), [])) - {head})
    bases = {
        n.value.id for n in ast.walk(tree) if isinstance(n, ast.Attribute) and isinstance(n.value, ast.Name)
    }
    modules = (free & bases & {*sys.stdlib_module_names, "numpy", "np"}) - own - _bound(imported)
    imports = [f"import {'numpy as np' if module == 'np' else module}" for module in sorted(modules)]
    imports += [ast.unparse(n) for n in imported.body if _bound(n) & free]
    free -= modules | (_bound(imported) - own)
    names = {name for name in free if name in own or name == head or not hasattr(builtins, name)}
    if entry:
        wanted = {name: name for name in names if name == head or name in own}
        wanted |= dict.fromkeys(names & {"candidate", entry.rpartition(".")[2]}, entry)
    else:
        starred = "*" in _bound(tree) | _bound(given)  # then a free name may well come from that import
        asserted = _asserted(tree)
        names = (names & (own | asserted | {"Solution"}) if starred else names) or asserted & free
        wanted = {name: name for name in names}
    return dict(sorted(wanted.items())), "\n".join(imports)


def _asserted(tree: ast.Module) -> set[str]:
    """The functions that asserts call directly, as in `assert f(1) == 2`."""
    tests = (node.test for node in ast.walk(tree) if isinstance(node, ast.Assert))
    calls = (test.left if isinstance(test, ast.Compare) else test for test in tests)
    return {call.func.id for call in calls if isinstance(call, ast.Call) and isinstance(call.func, ast.Name)}


def _outermost(tree: ast.Module) -> list[ast.stmt]:
    """The module's statements, with each definition reduced to its name."""
    return [
        ast.Import([ast.alias(node.name)]) if isinstance(node, ast.FunctionDef | ast.ClassDef) else node
        for node in tree.body
    ]


def _used(tree: ast.AST) -> set[str]:
    return {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }


def _bound(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                names.add(name)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.ExceptHandler(name=str(name)):
                names.add(name)
            case ast.alias(name=name, asname=alias):
                names.add(alias or name.partition(".")[0])
    return names


def _calls(tree: ast.Module, name: str) -> bool:
    """Whether importing the module calls this function."""
    return any(
        name in _used(node) for node in tree.body if isinstance(node, ast.Expr | ast.Assign | ast.Assert)
    )


def _closed(stub: str) -> str:
    """A stub that ends at a signature, with a body."""
    last = stub.rstrip().rpartition("\n")[2]
    return f"{stub.rstrip()}\n{indent('    pass', last[: len(last) - len(last.lstrip())])}\n"


def _is_code(text: str) -> bool:
    tree = _parse(text)
    kinds = ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef
    return tree is not None and any(isinstance(node, kinds) for node in tree.body)


def _parse(code: str) -> ast.Module | None:
    with _PARSING, warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(code)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
