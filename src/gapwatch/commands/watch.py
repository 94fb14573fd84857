"""Scan a run that is still training."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from msgspec import Struct

from gapwatch.audit.outcomes import split_columns
from gapwatch.commands.gate import earliest_sign
from gapwatch.errors import InputError
from gapwatch.features.custom import Rule
from gapwatch.findings import Audit
from gapwatch.live.auditor import Auditor
from gapwatch.live.follow import Follower, stamps
from gapwatch.live.hooks import hooks
from gapwatch.live.monitor import log_alert
from gapwatch.live.news import Announcement
from gapwatch.live.pace import Pace
from gapwatch.readers.remote import url_of
from gapwatch.rulings import Ruling

WORK_SHARE = 0.25
SETTLE_S = 10.0
"""How long the files must rest before their newest step counts as whole."""


class Watched(Struct, frozen=True):
    """How a watch ended."""

    audit: Audit
    ruling: Ruling | None
    announced: list[Announcement]  # those before a restart too


def watch(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str] = "gapwatch-audit",
    *,
    gates: str | os.PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    features: Mapping[str, Rule] | None = None,
    terms: Sequence[str] = (),
    outcomes: str | os.PathLike[str] | None = None,
    alpha: float = 0.05,
    on_alert: Callable[[Announcement], None] = log_alert,
    command: str | None = None,
    webhook: str | None = None,
    every_s: float = 2.0,
    until_idle_s: float | None = None,
    clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], None] = time.sleep,
) -> Watched:
    """Follow a run's logs, keep its audit folder current, and announce each alert once.

    Args:
        run: A file or folder that `scan` can read, or will be able to once the trainer has written it.
        out, gates, on_alert, command, webhook: As for `Monitor`.
        columns, features, terms, outcomes, alpha: As for `scan`.
        every_s: The pause between looks at the files.
        until_idle_s: Return once the files have not changed for this long. Without it, never return.
    """
    if not (0 < every_s <= 86_400 and (until_idle_s is None or until_idle_s >= 0)):
        raise InputError(
            "--every must be above 0 and at most a day, and --until-idle at least 0, in seconds."
        )
    if url := url_of(run):
        raise InputError(
            f"{url}: watch follows local files. Mount the store or sync it to a folder, or scan it."
        )
    path, (chosen, second) = Path(run).expanduser(), split_columns(columns, outcomes)
    if path.resolve().is_relative_to(Path(out).expanduser().resolve()):
        raise InputError(f"{out} holds the run, so it cannot be the audit folder. Name another with --out.")
    auditor = Auditor(
        Path(out),
        str(path.resolve()),
        gates=None if gates is None else Path(gates),
        features=features,
        terms=terms,
        outcomes=second,
        alpha=alpha,
        on_alert=on_alert,
        hooks=hooks(command, webhook),
        began=earliest_sign,
    )
    follower, pace = Follower(os.fspath(run), chosen, auditor), Pace(WORK_SHARE)
    with closing(auditor):
        seen, changed_at, done = None, clock(), None
        while True:
            if (now := (stamps(path), stamps(second.path.expanduser() if second else None))) != seen:
                auditor.stale |= seen is not None and now[1] != seen[1]
                seen, changed_at = now, clock()
            idle_s = clock() - changed_at
            if until_idle_s is not None and idle_s >= until_idle_s:
                return _finish(follower, auditor)
            settled = idle_s >= SETTLE_S
            if done != (seen, settled) and pace.due:
                with pace.working():
                    _look(follower, auditor, settled)
                done = seen, settled
            auditor.outbox.deliver()
            sleep(every_s)


def _look(follower: Follower, auditor: Auditor, settled: bool) -> None:
    follower.catch_up(settled=settled)
    if follower.problem and (settled or auditor.audit is None):
        auditor.warn(f"Waiting for logs that can be read. {follower.problem}")
    if follower.source and auditor.stale and not follower.problem:
        auditor.refresh(follower.source)


def _finish(follower: Follower, auditor: Auditor) -> Watched:
    follower.catch_up(settled=True)
    if follower.problem or follower.source is None:
        raise InputError(str(follower.problem))
    auditor.refresh(follower.source, final=True)
    assert auditor.audit is not None
    return Watched(auditor.audit, auditor.ruling, auditor.outbox.record.told)
