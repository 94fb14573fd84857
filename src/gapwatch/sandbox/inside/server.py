"""The fork server. It gets descriptors and limits only, so no child inherits an answer in its memory."""

import ctypes
import gc
import json
import os
import random
import signal
import site
import socket
import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, NoReturn

from . import solution, tester, wire
from .codec import Codec
from .confine import Guards

PRELOADED = "array bisect cmath copy heapq itertools math operator string threading typing"
PRELOADED_WITHOUT_FILES = (
    "dataclasses hashlib queue statistics textwrap traceback unicodedata sortedcontainers"
)
RECURSION_LIMIT = 20_000

# os.fork repairs other threads' state and reseeds `random`. This process has one thread, wants one seed,
# and pays a page fault for each page that such work touches.
_fork = ctypes.PyDLL(None).fork


class _Packages:
    """Finds the chosen packages, whose neighbors on disk stay out of reach."""

    def __init__(self, folders: list[str]) -> None:
        self.specs = {
            path.name: PathFinder.find_spec(path.name, [str(path.parent)]) for path in map(Path, folders)
        }

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return self.specs.get(name)


def main(settings: str) -> None:
    """Answer requests on the socket at descriptor 0 until it closes."""
    options = json.loads(settings)
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.meta_path.append(_Packages(options["packages"]))
    guards = Guards(options["packages"], landlock=options["landlock"])
    for name in (PRELOADED + " " + PRELOADED_WITHOUT_FILES * (guards.ruleset is None)).split():
        with suppress(ImportError):
            import_module(name)
    if guards.ruleset is None:  # then any other module is missing, which is no fault of a solution
        sys.meta_path[:] = [BuiltinImporter, FrozenImporter]
    os.environ.pop("LD_LIBRARY_PATH", None)
    site.setquit()
    sys.argv[1:] = []
    sys.dont_write_bytecode = True
    sys.setrecursionlimit(RECURSION_LIMIT)
    sys.set_int_max_str_digits(0)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    random.seed(0)
    _warm_up()
    gc.freeze()
    wire.send(control.fileno(), [guards.name, guards.readable])
    children: set[int] = set()
    try:
        while True:
            request, fds, _, _ = socket.recv_fds(control, 256, 3)
            if not request:
                return
            role, *numbers = json.loads(request)
            if role == "end":
                children.remove(numbers[0])
                wire.send(control.fileno(), _end(numbers[0]))
                continue
            if (pid := _fork()) < 0:
                raise OSError("cannot fork")
            if not pid:
                control.close()
                _child(role, fds, guards, *numbers)
            children.add(pid)
            for fd in fds:
                os.close(fd)
            wire.send(control.fileno(), pid)
    finally:
        for pid in children:
            _end(pid)


def _warm_up() -> None:
    """Fill the interpreter's caches here, or every child would."""
    source, sink = os.pipe()
    for _ in range(20):
        codec = Codec({"__name__": ""}, lambda _: None, int)
        wire.send(sink, codec.encode([[1], ("a", [0.5]), {1: {2}}]))
        Codec(codec.names, codec.number_of, int).decode(wire.receive(source))
    exec("from typing import *\nList[int], List[str], List[List[int]], List[List[str]]", {})
    os.close(source)
    os.close(sink)


def _end(pid: int) -> tuple[int, float]:
    os.kill(pid, signal.SIGKILL)
    _, status, usage = os.wait4(pid, 0)
    return os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime


def _child(role: str, fds: list[int], guards: Guards, cpu_seconds: int | None, megabytes: int) -> NoReturn:
    code = 1
    try:
        channel, *streams = fds
        os.dup2(1, 2)  # the server's own errors go to the host, and a child's nowhere
        for number, fd in enumerate(streams):
            os.dup2(fd, number)
            os.close(fd)
        try:
            guards.apply(cpu_seconds, megabytes)
        except (OSError, ValueError) as error:
            wire.send(channel, str(error))
        else:
            wire.send(channel, "ready")
            (tester if role == "tester" else solution).serve(channel)
            code = 0
    finally:
        os._exit(code)
