"""The guardrail's own thread and timer."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Self

from gapwatch.autoscale.control.guardrail import Rung
from gapwatch.autoscale.control.loop import Loop

_log = logging.getLogger("gapwatch")


class Sentry:
    """While open, calls `loop.guard` every `every_s` seconds, whatever the policy is doing.

    `on_change` gets the time and each domain's rung whenever one has changed. It runs on the sentry's
    thread, so it must be quick.
    """

    def __init__(
        self,
        loop: Loop,
        every_s: float = 1.0,
        on_change: Callable[[float, list[Rung]], object] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._loop, self._every_s, self._on_change, self._clock = loop, every_s, on_change, clock
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="gapwatch-sentry", daemon=True)
        self._told_D = loop.guardrail.rung_D
        self._failure = ""

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Wait for the reading under way, so that nothing is written once the sentry is closed."""
        self._stopped.set()
        self._thread.join()

    def _watch(self) -> None:
        due_s = time.monotonic()
        while not self._stopped.wait(max(due_s - time.monotonic(), 0)):
            due_s = time.monotonic() + self._every_s
            try:
                self._read()
                self._failure = ""
            except Exception as error:
                if repr(error) != self._failure:
                    _log.warning("The guardrail met an error and keeps trying: %r", error)
                self._failure = repr(error)

    def _read(self) -> None:
        now_s = self._clock()
        try:
            self._loop.guard(now_s)
        finally:
            if (rung_D := self._loop.guardrail.rung_D) != self._told_D:
                self._told_D = rung_D
                if self._on_change:
                    self._on_change(now_s, rung_D)
