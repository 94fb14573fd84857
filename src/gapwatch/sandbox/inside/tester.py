"""The child that holds a task's tests. It never runs the model's code, so it serves case after case."""

import ast
import os
import random
import signal
import socket
import sys
from contextlib import suppress
from functools import lru_cache
from types import CodeType, ModuleType, TracebackType
from typing import Any

from . import wire
from .compare import ONLY_ROUNDING, close, shorten, show
from .remote import Session, Stop, importable

_FILE = "<tests>"
# What tests raise on a result of the wrong shape, such as len(None).
_UNUSABLE = (TypeError, AttributeError, LookupError, ValueError, RecursionError, StopIteration)


def serve(channel: int) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, channel) as host:
        while True:
            _, fds, _, _ = socket.recv_fds(host, 1, 1)
            job = wire.receive(channel)
            if "importable" in job:
                wire.send(channel, importable(job["importable"]))
                continue
            signal.setitimer(signal.ITIMER_PROF, job["seconds"])
            wire.send(channel, _Case(job["tests"], fds[0]).run(job["solution"]))
            os.close(fds[0])


class _Case:
    def __init__(self, tests: dict[str, Any], channel: int) -> None:
        sys.modules["task"] = module = ModuleType("task")
        self.tests, self.names = tests, vars(module)
        self.session = Session(channel, self.names, functions=tests["functions"])
        self.unequal: tuple[Any, Any] | None = None  # got and expected, if the latest comparison failed
        self.rounded: dict[str, str] | None = None

    def run(self, solution: dict[str, Any]) -> dict[str, str]:
        """The outcome, the reason, and for a failed test its input, what it expected and what it got."""
        session = self.session
        try:
            self._test(solution)
        except BaseException as error:
            return self._explain(session.stopped or error)
        if session.stopped:
            return self._explain(session.stopped)
        if not session.calls:
            return {"outcome": "unknown", "reason": "the tests never call the solution"}
        return self.rounded or {"outcome": "pass", "reason": ""}

    def _test(self, solution: dict[str, Any]) -> None:
        tests, names = self.tests, self.names
        random.seed(int.from_bytes(tests["seed"].encode()))  # seeding with text may import hashlib
        code = _compile(tests["code"])
        exec(_compile(tests["setup"]), names)
        self.session.load(solution)
        missing = []
        for name, expression in tests["wanted"].items():
            try:
                names[name] = self.session.ask("find", expression)
            except (NameError, AttributeError):
                missing.append(expression)
        if missing and len(missing) < len(tests["wanted"]) and set(missing) <= set(tests["guessed"]):
            self.session.stop("unknown", f"neither the tests nor the solution define {missing[0]}")
        if missing:
            self.session.stop("fail", f"the solution does not define {missing[0]}")
        names["__equal__"] = self._equal
        exec(code, names)

    def _equal(self, got: Any, expected: Any) -> Any:
        self.unequal = None
        if (same := got == expected) is not False:
            return same
        self.unequal = got, expected
        if (tolerance := self.tests["tolerance"]) is not None:
            return close(got, expected, tolerance)
        if not close(got, expected, None):
            return False
        self.rounded = self.rounded or {"outcome": "unknown", "reason": ONLY_ROUNDING, **self._evidence()}
        self.unequal = None
        return True  # a later test may still be plainly wrong

    def _explain(self, error: BaseException) -> dict[str, str]:
        session = self.session
        what = f"{type(error).__name__}: {error}"
        if isinstance(error, Stop) or (session.raised and session.raised[0] is error):
            outcome, reason = (
                session.raised[1] if session.raised and session.raised[0] is error else error.args
            )
            self.unequal = None
        elif session.calls and isinstance(error, AssertionError):
            outcome, reason = "fail", "wrong answer"
        elif session.calls and (needed := _attribute_behind(error)) and session.left_behind(needed):
            outcome, reason = (
                "unknown",
                f"the tests use the result's {needed}, which cannot leave the sandbox",
            )
        elif session.calls and isinstance(error, _UNUSABLE):
            outcome, reason = "fail", f"the tests cannot use the result: {what}"
        else:
            return {"outcome": "unknown", "reason": shorten(f"the tests are broken: {what}")}
        return {"outcome": outcome, "reason": shorten(reason), **self._evidence(error.__traceback__)}

    def _evidence(self, trace: TracebackType | None = None) -> dict[str, str]:
        found = {}
        with suppress(Exception):  # a value that cannot be shown must not cost the verdict
            if call := self.session.last_arguments():
                found["input"] = ", ".join(
                    [*map(show, call[0]), *(f"{k}={show(v)}" for k, v in call[1].items())]
                )
            while call and trace:
                if trace.tb_frame.f_code.co_filename == _FILE and "expected" not in found:
                    line = self.tests["code"].split("\n")[trace.tb_lineno - 1].strip()
                    found |= {"expected": line} if line.startswith("assert") else {}
                trace = trace.tb_next
            if self.unequal:
                found["got"], found["expected"] = map(show, self.unequal)
            elif self.session.last_result:
                found["got"] = show(*self.session.last_result)
        return {key: shorten(text) for key, text in found.items()}


def _attribute_behind(error: BaseException) -> str | None:
    """The attribute whose absence may have caused an error."""
    if isinstance(error, AttributeError) and error.obj is not None:
        return error.name
    return "default_factory" if isinstance(error, KeyError) else None


@lru_cache(maxsize=64)
def _compile(source: str) -> CodeType:
    """Compile tests so that each `assert a == b` reports its two sides."""
    tree = ast.parse(source, _FILE)
    statements: list[ast.AST] = [tree]
    for node in statements:
        for field in ("body", "orelse", "finalbody", "handlers"):
            statements += getattr(node, field, ())
        match node:
            case ast.Assert(test=ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]) as test):
                if isinstance(right, ast.Call) and not isinstance(left, ast.Call | ast.Name | ast.Attribute):
                    left, right = right, left
                name = ast.copy_location(ast.Name("__equal__", ast.Load()), test)
                node.test = ast.copy_location(ast.Call(name, [left, right], []), test)
    return compile(tree, _FILE, "exec")
