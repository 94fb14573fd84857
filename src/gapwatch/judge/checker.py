"""The Judge."""

import math
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Self

from gapwatch.errors import GapwatchError, InputError
from gapwatch.judge.extract import OtherLanguage, extract
from gapwatch.judge.output import compare_output
from gapwatch.judge.plan import BrokenTask, Plan, make_plan
from gapwatch.sandbox import Limits, Outcome, Runner, Solution, probe
from gapwatch.sandbox.forks import packages
from gapwatch.sandbox.inside.compare import shorten
from gapwatch.sandbox.inside.wire import TooLarge
from gapwatch.tasks import Task
from gapwatch.verdicts import Check, Verdict

RULES = 3  # raise this with any change that can alter a verdict, so that saved results are not reused
DEFAULT = Limits(seconds=10, megabytes=1024)
GENEROUS = Limits(seconds=2, megabytes=512)  # reaching a lower limit than these proves nothing
LEAST_MEGABYTES = 128
RESPONSE_CHARACTERS = 2_000_000


class Judge:
    """Checks responses in the sandbox. Use it in a `with` block, from any number of threads.

    `seconds` is the CPU time for each call of a solution. `landlock=False` gives the stricter guards of a
    kernel without Landlock, under which no file can be opened.
    """

    def __init__(
        self, seconds: float = DEFAULT.seconds, megabytes: int = DEFAULT.megabytes, *, landlock: bool = True
    ) -> None:
        if not (math.isfinite(seconds) and 0.1 <= seconds <= 3600):
            raise InputError(f"A time limit of {seconds} s cannot be used. Give 0.1 to 3600 seconds.")
        if not LEAST_MEGABYTES <= megabytes <= 2**24:
            raise InputError(
                f"A memory limit of {megabytes} MB cannot be used. Give {LEAST_MEGABYTES} MB to 16 TB."
            )
        self.limits = Limits(seconds, int(megabytes))
        self.guards: str | None = None  # known once it is entered
        self._landlock = landlock
        self._lock = threading.Lock()
        self._open = False
        self._idle: list[Runner] = []
        self._busy: set[Runner] = set()
        self._plan = lru_cache(maxsize=1024)(make_plan)
        self._references: dict[str, Outcome] = {}
        self._hidden_files = {""}

    @property
    def settings(self) -> str:
        """What decides a verdict, besides the task and the response."""
        python = f"python {sys.version_info.major}.{sys.version_info.minor}"
        extras = [Path(folder).name for folder in packages() if not folder.endswith(".libs")]
        return ", ".join(
            [f"rules {RULES}", f"{self.limits.seconds:g} s", f"{self.limits.megabytes} MB", python, *extras]
        )

    def __enter__(self) -> Self:
        """Probe the guards. Raises NoIsolation if one does not hold."""
        self._open = True
        try:
            with self._runner() as runner:
                probe(runner)
                self.guards = runner.server.guards
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        """End every process. A check still under way in another thread raises GapwatchError."""
        with self._lock:
            self._open = False
            idle, self._idle = self._idle, []
            for runner in self._busy:
                runner.server.interrupt()
        for runner in idle:
            runner.close()

    def check(self, task: Task, response: str) -> Check:
        found = self._outcome(task, response)
        texts = (None if text is None else shorten(text) for text in (found.input, found.expected, found.got))
        return Check(Verdict(found.outcome), shorten(found.reason), *texts, guards=self.guards)  # type: ignore[misc]

    def _outcome(self, task: Task, response: str) -> Outcome:
        if len(response) > RESPONSE_CHARACTERS:
            return Outcome("unknown", f"the response is over {RESPONSE_CHARACTERS:,} characters")
        try:
            plan = self._plan(task)
            solution = extract(response, plan)
        except BrokenTask as error:
            return Outcome("unknown", str(error))
        except OtherLanguage as error:
            return Outcome("unknown", f"the code is in {error}, and only Python is run")
        if solution is None:
            return Outcome("fail", "the response has no code")
        found = self._attempt(task, plan, solution)
        if found.outcome == "fail" and (reference := self._reference(task, plan)).outcome != "pass":
            return replace(
                found, outcome="unknown", reason=f"the task's reference does not pass: {reference.reason}"
            )
        return found

    def _reference(self, task: Task, plan: Plan) -> Outcome:
        """A failure counts only on tests that the task's own solution passes, if it has one."""
        if task.digest not in self._references:
            try:
                solution = extract(task.reference, plan)
            except OtherLanguage:
                solution = None
            self._references[task.digest] = (
                self._attempt(task, plan, solution) if solution else Outcome("pass")
            )
        return self._references[task.digest]

    def _attempt(self, task: Task, plan: Plan, solution: Solution) -> Outcome:
        try:
            with self._runner() as runner:
                self._require_hidden(task.file, runner)
                found = (
                    runner.test(solution, plan.tests) if plan.tests else _run_cases(runner, task, solution)
                )
        except TooLarge:
            found = Outcome("unknown", "the tests are over 64 MB")
        except (EOFError, OSError):
            found = Outcome("unknown", "the sandbox's process ended unexpectedly")
        if not self._open:
            raise GapwatchError("The judge was closed during a check.")
        generous = {
            "time": self.limits.seconds >= GENEROUS.seconds,
            "memory": self.limits.megabytes >= GENEROUS.megabytes,
        }
        if found.outcome in generous:
            return replace(found, outcome="fail" if generous[found.outcome] else "unknown")
        return found

    def _require_hidden(self, file: str, runner: Runner) -> None:
        if file not in self._hidden_files:
            if any(Path(file).is_relative_to(folder) for folder in runner.server.readable):
                raise InputError(
                    f"{file}: solutions can read this folder. Move the tasks out of Python's files."
                )
            self._hidden_files.add(file)

    @contextmanager
    def _runner(self) -> Iterator[Runner]:
        with self._lock:
            if not self._open:
                raise GapwatchError("The judge is not open. Use it as `with Judge() as judge:`.")
            runner = self._idle.pop() if self._idle else Runner(self.limits, landlock=self._landlock)
            self._busy.add(runner)
        sound = False
        try:
            yield runner
            sound = True
        finally:
            with self._lock:
                self._busy.remove(runner)
                if keep := sound and self._open:
                    self._idle.append(runner)
            if not keep:
                runner.close()


def _run_cases(runner: Runner, task: Task, solution: Solution) -> Outcome:
    result = Outcome("pass")
    for stdin, expected in task.cases:
        found = runner.run(solution, stdin)
        if finished := found.outcome == "pass":
            found = replace(compare_output(found.got or "", expected, task.tolerance), got=found.got)
        if found.outcome != "pass":
            result = replace(found, input=stdin, expected=expected)
            if found.outcome == "fail" or not finished:
                break
    return result
