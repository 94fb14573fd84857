"""The child that runs the model's code. Nothing that it says is trusted, and it is told only inputs."""

import atexit
import builtins
import io
import operator
import resource
import signal
import sys
import threading
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

from . import wire
from .codec import Codec, Unsupported

_ACTIONS: dict[str, Any] = {
    "call": operator.call,
    "get": getattr,
    "set": setattr,
    "item": operator.getitem,
    "contains": operator.contains,
    "len": len,
    "iter": iter,
    "bool": bool,
    "str": str,
}
# An honest solution may use these, and the guards, not the solution, make them fail.
_HINDERED = ("asyncio", "multiprocessing", "tempfile")


def serve(channel: int) -> None:
    job = wire.receive(channel)
    # Contest programs raise their stack limit first. The filter forbids that, and the stack is large.
    resource.setrlimit = lambda *_: None
    signal.setitimer(signal.ITIMER_PROF, job["seconds"])
    module = ModuleType("__main__" if job["program"] else "solution")
    sys.modules[module.__name__] = module
    try:
        (_run if job["program"] else _load)(job, vars(module))
    except BaseException as error:
        wire.send(channel, _describe(error))
        return
    wire.send(channel, ["ok", None])
    if not job["program"]:
        _answer(channel, vars(module), job["seconds"])


def _load(job: dict[str, Any], names: dict[str, Any]) -> None:
    exec(job["preamble"], names)
    names.pop(job["defines"], None)  # the prompt's empty stub is no solution
    for helper in job["helpers"]:
        with suppress(Exception, SystemExit):
            exec(helper, names)
    exec(_compile(job["code"], job["bare"]), names)


def _compile(code: str, bare: bool) -> CodeType:
    """Code with no fence around it ends at the first unindented line that is not Python."""
    try:
        return compile(code, "<solution>", "exec")
    except SyntaxError as error:
        lines, place = code.split("\n"), (error.lineno or 1) - 1
        if not bare or not 0 < place < len(lines) or lines[place][:1].isspace():
            raise
        return _compile("\n".join(lines[:place]), bare)


def _run(job: dict[str, Any], names: dict[str, Any]) -> None:
    # The server's streams were opened on other files, and remember their positions.
    sys.stdin, sys.stdout = (
        io.TextIOWrapper(open(fd, mode, closefd=False), "utf-8")  # noqa: SIM115
        for fd, mode in ((0, "rb"), (1, "wb"))
    )
    vars(sys).update(__stdin__=sys.stdin, __stdout__=sys.stdout)
    try:
        _load(job, names)
    except SystemExit as exit_:
        if exit_.code not in (None, 0):
            raise
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.daemon:
            thread.join()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.__stdout__):
        with suppress(ValueError, AttributeError):
            stream.flush()  # type: ignore[union-attr]
    names.clear()  # closes, and so flushes, the files that the program opened on descriptor 1


def _answer(channel: int, names: dict[str, Any], seconds: float) -> None:
    held: list[Any] = []
    numbers: dict[int, int] = {}
    sent: set[type] = set()
    while True:
        action, keywords, request = wire.receive(channel)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        codec = Codec(names, lambda value: numbers.get(id(value)), held.__getitem__)
        try:
            target, *arguments = codec.decode(request)
            named = {name: arguments.pop(place - len(keywords)) for place, name in enumerate(keywords)}
            if action == "find":
                result = eval(target, names)
            elif action == "had":
                result = any(hasattr(kind, target) for kind in sent if kind.__module__ != "builtins")
            else:
                result = _ACTIONS[action](target, *arguments, **named)
            made_here = action == "call" and isinstance(target, type)
            if (made_here or (action in ("find", "get") and callable(result))) and id(result) not in numbers:
                numbers[id(result)] = len(held)
                held.append(result)
            wire.send(channel, ["ok", codec.encode([result])])
            sent |= codec.classes
        except BaseException as error:
            wire.send(channel, _describe(error))


def _describe(error: BaseException) -> list[Any]:
    if isinstance(error, Unsupported):
        return ["unsupported", str(error)]
    if isinstance(error, wire.TooLarge):
        return ["large", None]
    if isinstance(error, ImportError) and error.name:
        return ["import", [error.name, str(error)[:300]]]
    trace = error.__traceback__ if isinstance(error, OSError) else None
    while trace:
        if (package := trace.tb_frame.f_globals.get("__name__", "").partition(".")[0]) in _HINDERED:
            return ["refused", package]
        trace = trace.tb_next
    builtin = next(kind for kind in type(error).__mro__ if vars(builtins).get(kind.__name__) is kind)
    return ["raised", [builtin.__name__, str(error)[:300]]]
