"""Say each thing once, across restarts, and keep it until every hook has taken it."""

import logging
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic

import msgspec

from gapwatch.audit import folder
from gapwatch.errors import InputError
from gapwatch.live.hooks import Hook, Undelivered
from gapwatch.live.news import Announcement

FORMAT, PART = 1, "announced"
FIRST_RETRY_S, LONGEST_RETRY_S = 15.0, 900.0
FAILURES_A_ROUND = 2

log = logging.getLogger("gapwatch")


class _Stamp(msgspec.Struct):
    format: int


class Record(_Stamp):
    """`announced.json`."""

    run: str
    looks: int = 0  # how often gaps and gates have been judged
    began: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))
    told: list[Announcement] = msgspec.field(default_factory=list)
    owed: dict[str, list[Announcement]] = msgspec.field(default_factory=dict)  # by hook


class Outbox:
    def __init__(
        self, out: Path, run: str, show: Callable[[Announcement], None], hooks: Mapping[str, Hook]
    ) -> None:
        self._out, self._show, self._hooks = out, show, hooks
        self._retry_at, self._wait_s = 0.0, FIRST_RETRY_S
        stamp = folder.read_part(out, PART, _Stamp)
        if stamp and stamp.format > FORMAT:
            raise InputError(f"{out} was written by a later gapwatch. Upgrade, or name another with --out.")
        saved = folder.read_part(out, PART, Record)
        self.record = saved if saved and saved.run == run else Record(FORMAT, run)

    def start_over(self) -> None:
        """A new run has taken the old one's place."""
        self.record = Record(FORMAT, self.record.run, owed=self.record.owed)

    def tell(self, news: Iterable[Announcement]) -> None:
        for item in news:
            # Shown before it is saved: a kill between the two repeats it, where the reverse would lose it.
            self._show(item)
            self.record.told.append(item)
            for name in self._hooks:
                self.record.owed.setdefault(name, []).append(item)
            self._retry_at = 0.0
            self.save()

    def deliver(self, *, now: bool = False) -> None:
        """Send what is owed, unless a hook failed a short while ago."""
        if not now and monotonic() < self._retry_at:
            return
        if all([self._send(name) for name in self._hooks]):  # noqa: C419 (every hook gets its turn)
            self._wait_s = FIRST_RETRY_S
        else:
            self._retry_at, self._wait_s = monotonic() + self._wait_s, min(2 * self._wait_s, LONGEST_RETRY_S)

    def save(self) -> None:
        folder.write_part(self._out, PART, self.record)

    def _send(self, name: str) -> bool:
        owed, failures = self.record.owed.get(name, []), 0
        while len(owed) > failures < FAILURES_A_ROUND:
            try:
                self._hooks[name](msgspec.to_builtins(owed[0]))
                del owed[0]
            except Undelivered as error:
                if not failures:
                    log.warning(
                        "The %s failed (%s). Its alerts are kept, and will be sent again.", name, error
                    )
                owed.append(owed.pop(0))  # so that one which always fails holds up no other
                failures += 1
            self.save()
        return not owed
