"""The solution as the tests see it: calls go out, and plain values come back."""

import builtins
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NoReturn

from . import wire
from .codec import Codec, Record, Unsupported


class Stop(BaseException):
    """The case is decided. The arguments are an outcome ("fail", "unknown", "died" ...) and a reason."""


def trouble(status: str, detail: Any) -> tuple[str, str]:
    """The outcome and the reason for a reply other than "ok". Raises if the reply is malformed."""
    if status == "unsupported":
        return "unknown", f"a result of type {detail[:80]} cannot be compared"
    if status == "refused":
        return "unknown", f"the sandbox does not allow what {detail[:80]} needs"
    if status == "large":
        return "fail", "the result is too large"
    name, message = (str(part)[:300] for part in detail)
    if status == "import":
        return "import", name.partition(".")[0]
    if name == "MemoryError":
        return "memory", ""
    if name == "SystemExit":
        return "fail", "the solution exited early"
    return "fail", f"raised {name}: {message}".removesuffix(": ")


def importable(name: str) -> bool:
    return name in sys.modules or find_spec(name) is not None


class Session:
    def __init__(self, channel: int, names: dict[str, Any], *, functions: bool) -> None:
        self.channel, self.names, self._functions = channel, names, functions
        self.calls = 0
        self.last_call: tuple[list[str], list[Any]] | None = None
        self.last_result: tuple[Any, ...] = ()  # empty unless the latest call returned
        self.stopped: Stop | None = None  # kept, because a test's bare `except` would swallow it
        self.raised: tuple[BaseException, tuple[str, str]] | None = None
        self._handles: dict[int, Remote] = {}

    def stop(self, outcome: str, reason: str = "") -> NoReturn:
        self.stopped = self.stopped or Stop(outcome, reason)
        raise self.stopped

    def load(self, job: dict[str, Any]) -> None:
        try:
            ready = wire.receive(self.channel)
        except (EOFError, OSError):
            ready = "it ended"
        if ready != "ready":
            self.stop("unknown", f"the sandbox did not start: {ready}")
        self._exchange(job, lambda _: None)

    def ask(self, action: str, target: Any, /, *arguments: Any, **keywords: Any) -> Any:
        # A function's result must be a value. One that stayed behind could answer `in` as it liked.
        inert = self._functions and action == "call"
        codec = Codec(self.names, _number_of, (lambda _: Record()) if inert else self._handle)
        try:
            request = codec.encode([target, *arguments, *keywords.values()])
        except (Unsupported, wire.TooLarge) as error:
            self.stop("unknown", f"an input cannot be sent to the solution: {str(error) or 'too large'}")
        if action == "call":
            self.calls += 1
            self.last_call, self.last_result = (list(keywords), request), ()
        result = self._exchange([action, list(keywords), request], lambda reply: codec.decode(reply)[0])
        if action == "call":
            self.last_result = (result,)
        return result

    def left_behind(self, attribute: str) -> bool:
        """Whether the class of a value that the solution sent has this attribute."""
        try:
            return self.ask("had", attribute) is True
        except (Stop, Exception):
            return False

    def last_arguments(self) -> tuple[list[Any], dict[str, Any]] | None:
        """The latest call's arguments as they were before it."""
        if self.last_call is None:
            return None
        keywords, request = self.last_call
        _, *arguments = Codec(self.names, _number_of, self._handle).decode(request)
        return arguments, {name: arguments.pop(place - len(keywords)) for place, name in enumerate(keywords)}

    def _exchange(self, message: Any, decode: Callable[[Any], Any]) -> Any:
        if self.stopped:
            raise self.stopped
        try:
            wire.send(self.channel, message)
            status, detail = wire.receive(self.channel)
            if status == "ok":
                return decode(detail)
            outcome = trouble(status, detail)
            kind = vars(builtins).get(detail[0]) if status == "raised" else None
        except (EOFError, OSError):
            self.stop("died")
        except (wire.TooLarge, MemoryError):
            self.stop("unknown", "a value is too large to compare")
        except Unsupported as refused:
            self.stop(*trouble("unsupported", str(refused)))
        except Exception:
            self.stop("fail", "the solution sent a malformed reply")
        # Tests may expect an exception. StopIteration would quietly end a loop of theirs.
        if outcome[0] != "fail" or not isinstance(kind, type) or not issubclass(kind, Exception):
            self.stop(*outcome)
        if issubclass(kind, StopIteration | ExceptionGroup):
            self.stop(*outcome)
        error = kind.__new__(kind)
        error.args = (str(detail[1]),)
        self.raised = error, outcome
        raise error

    def _handle(self, number: int) -> "Remote":
        if number not in self._handles:
            self._handles[number] = Remote(self, int(number))
        return self._handles[number]


def _number_of(value: Any) -> int | None:
    return value._number if type(value) is Remote else None


def _forward(action: str) -> Any:
    return lambda self, *arguments: self._session.ask(action, self, *arguments)


class Remote:
    """A function, class or instance that stays in the solution's process. It never decides an equality."""

    _session: Session
    _number: int

    def __init__(self, session: Session, number: int) -> None:
        vars(self).update(_session=session, _number=number)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._session.ask("call", self, *arguments, **keywords)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Remote | Record) and other is not self:
            self._session.stop("unknown", "the tests compare objects of the solution's own class")
        return other is self

    def __repr__(self) -> str:
        return "<an object of the solution>"

    __hash__ = object.__hash__
    __getattr__ = _forward("get")
    __setattr__ = _forward("set")
    __getitem__ = _forward("item")
    __contains__ = _forward("contains")
    __len__ = _forward("len")
    __iter__ = _forward("iter")
    __bool__ = _forward("bool")
    __str__ = _forward("str")
