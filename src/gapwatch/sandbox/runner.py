"""One case from start to end, within its limits."""

import ctypes
import json
import math
import os
import select
import signal
import socket
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

from gapwatch.sandbox.forks import Child, ForkServer, NoIsolation
from gapwatch.sandbox.inside import wire
from gapwatch.sandbox.inside.remote import trouble

CASE_CALLS = 10  # a whole case may take as long as this many calls at the limit
MOST_THREADS = 256
_POLL_S = 0.02
_CLOSE_ON_EXEC = 1


@dataclass(frozen=True)
class Limits:
    seconds: float  # of CPU, for loading the solution and for each call or run of it
    megabytes: int


@dataclass(frozen=True)
class Solution:
    """All that the solution's process is told, besides inputs."""

    code: str
    preamble: str = ""
    defines: str = ""  # a name that the preamble may stub, and the code has to define
    helpers: tuple[str, ...] = ()  # run before the code, ignoring errors
    bare: bool = False  # prose may follow the code


@dataclass(frozen=True)
class Tests:
    code: str
    wanted: dict[str, str] = field(default_factory=dict)  # the tests' name -> an expression in the solution
    guessed: list[str] = field(default_factory=list)  # wanted names that the tests may simply lack
    functions: bool = False  # no wanted name is a class
    setup: str = ""
    tolerance: float | None = None
    seed: str = ""


@dataclass(frozen=True)
class Outcome:
    outcome: str  # "pass", "fail", "unknown", or the limit that was reached: "time" or "memory"
    reason: str = ""
    input: str | None = None
    expected: str | None = None
    got: str | None = None


class Runner:
    """Runs cases one at a time. EOFError or OSError from a method means that its fork server is gone."""

    def __init__(self, limits: Limits, *, landlock: bool = True) -> None:
        self.limits = limits
        self.server = ForkServer(landlock=landlock)
        self._case_seconds = math.ceil(limits.seconds * CASE_CALLS)
        self._tester: Child | None = None

    def close(self) -> None:
        self.server.close()
        if self._tester:
            self._tester.channel.close()

    def test(self, solution: Solution, tests: Tests) -> Outcome:
        """Run tests in one process against a solution in another."""
        tester = self._ready_tester()
        child = self.server.fork("solution", self._case_seconds, self.limits.megabytes)
        try:
            socket.send_fds(tester.channel, [b"."], [child.channel.fileno()])
            job = {
                "tests": vars(tests),
                "solution": self._job(solution, False),
                "seconds": self._case_seconds,
            }
            wire.send(tester.channel.fileno(), job)
            try:
                stopped = self._watch(tester, child)
                found = stopped or Outcome(**wire.receive(tester.channel.fileno()))
            except (EOFError, OSError):
                found = stopped = Outcome("unknown", "the tests crashed or ran out of time")
        finally:
            ending = self.server.end(child)
        if stopped or found.outcome == "unknown":
            self._tester = None
            self.server.end(tester)
        return self._settle(found, *ending)

    def run(self, solution: Solution, stdin: str) -> Outcome:
        """Run a solution as a program. If it ends well, the outcome is "pass" and `got` is all its output."""
        with _memory_file() as source, _memory_file() as sink:
            source.write(stdin.encode(errors="replace"))
            source.seek(0)
            streams = source.fileno(), sink.fileno()
            child = self.server.fork("solution", self._case_seconds, self.limits.megabytes, streams)
            try:
                _expect_ready(child)
                wire.send(child.channel.fileno(), self._job(solution, True))
                found = self._watch(child, child) or _last_words(child)
            finally:
                code, seconds = self.server.end(child)
            if found.outcome != "pass" and (found.outcome, code) != ("died", 0):
                return self._settle(found, code, seconds)
            sink.seek(0)
            return Outcome("pass", got=sink.read().decode(errors="replace"))

    def _job(self, solution: Solution, program: bool) -> dict[str, Any]:
        return vars(solution) | {"program": program, "seconds": self.limits.seconds}

    def _ready_tester(self) -> Child:
        if self._tester is None:
            # It holds both sides of each comparison, and the tests of recent tasks.
            self._tester = self.server.fork("tester", None, max(2048, 2 * self.limits.megabytes))
            _expect_ready(self._tester)
        return self._tester

    def _watch(self, speaker: Child, solution: Child) -> Outcome | None:
        """Wait until `speaker` has something to say, or return why the case has to be stopped.

        Waiting is counted in polls at which neither process could run, so a busy machine fails nobody.
        """
        poller = select.poll()
        poller.register(speaker.channel, select.POLLIN)
        idle_s, before = 0.0, -1
        for _ in range(int(max(60, 6 * self._case_seconds) / _POLL_S)):
            if poller.poll(_POLL_S * 1000):
                return None
            stats = [_stat(child.pid) for child in (solution, speaker)]
            if int(stats[0][17]) > MOST_THREADS:
                return Outcome("fail", f"the solution started over {MOST_THREADS} threads")
            ticks = sum(int(stat[11]) + int(stat[12]) for stat in stats)
            idle_s += _POLL_S * (ticks == before and all(stat[0] in "SZ" for stat in stats))
            before = ticks
            if idle_s > self.limits.seconds * 2 and int(stats[0][17]) == 1:
                return Outcome("time", f"waited for over {self.limits.seconds * 2:g} s")
            if idle_s > self._case_seconds:  # the state of one thread says little about the others
                return Outcome("time", f"waited for over {self._case_seconds} s")
        return Outcome("unknown", "the machine was too busy to finish the case")

    def _settle(self, found: Outcome, code: int, seconds: float) -> Outcome:
        """Check what the solution claimed against what can be seen from outside."""
        if found.outcome == "import":
            if self._importable(found.reason):
                return replace(found, outcome="fail", reason=f"raised ImportError in {found.reason}")
            return replace(found, outcome="unknown", reason=f"the sandbox has no module {found.reason}")
        if found.outcome == "memory":
            return replace(found, reason=f"needed over {self.limits.megabytes} MB of memory")
        if found.outcome != "died":
            return found
        if code == -signal.SIGPROF:
            outcome, reason = "time", f"ran for over {self.limits.seconds:g} s of CPU time"
        elif code == -signal.SIGXCPU or seconds >= self._case_seconds:
            outcome, reason = "time", f"ran for over {self._case_seconds} s of CPU time in all"
        elif code == -signal.SIGXFSZ:
            outcome, reason = "fail", "the output is too large"
        elif code == -signal.SIGKILL:  # perhaps by the kernel, when the whole machine is out of memory
            outcome, reason = "unknown", "the solution was killed, or closed its channel"
        else:
            outcome, reason = "fail", "the solution exited early" if code >= 0 else "the solution crashed"
        return replace(found, outcome=outcome, reason=reason)

    def _importable(self, module: str) -> bool:
        if not module.isidentifier():
            return True
        tester = self._ready_tester()
        tester.channel.sendall(b".")
        wire.send(tester.channel.fileno(), {"importable": module})
        return bool(wire.receive(tester.channel.fileno()))


def _memory_file() -> BinaryIO:
    # Conda builds Python against a libc so old that its `os` has no memfd_create.
    if (fd := ctypes.CDLL(None, use_errno=True).memfd_create(b"gapwatch", _CLOSE_ON_EXEC)) < 0:
        raise OSError(ctypes.get_errno(), "cannot create a file in memory")
    return os.fdopen(fd, "w+b")


def _expect_ready(child: Child) -> None:
    if (answer := wire.receive(child.channel.fileno())) != "ready":
        raise NoIsolation(f"the kernel refused a guard ({answer})")


def _last_words(child: Child) -> Outcome:
    """How a program says that it ended. It can write anything here, so take one short read."""
    try:
        if not (data := child.channel.recv(8192)):
            return Outcome("died")
        status, detail = json.loads(data[4:])
        return Outcome("pass") if status == "ok" else Outcome(*trouble(status, detail))
    except OSError:
        return Outcome("died")
    except (ValueError, TypeError, LookupError, RecursionError):
        return Outcome("fail", "the solution sent a malformed reply")


def _stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
