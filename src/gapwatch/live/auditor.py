"""Keep an audit folder current while steps come in."""

import logging
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout
from msgspec.structs import replace

from gapwatch.audit import folder
from gapwatch.audit.conclude import conclude
from gapwatch.audit.outcomes import Outcomes
from gapwatch.errors import InputError
from gapwatch.features.custom import Rule
from gapwatch.findings import Audit, Source
from gapwatch.gates import judge, load
from gapwatch.live import news
from gapwatch.live.hooks import Hook
from gapwatch.live.journal import Journal
from gapwatch.live.outbox import Outbox
from gapwatch.progress import progress_bar
from gapwatch.report.page import render
from gapwatch.report.text import one_line
from gapwatch.rulings import Ruling
from gapwatch.run import METRIC
from gapwatch.verdicts import Verification

_VERIFIED_FACTS = ("step", "id", "task", "reward", "claim", f"{METRIC}length", f"{METRIC}repetition")

log = logging.getLogger("gapwatch")


class Auditor:
    """The only writer of an audit folder, from its creation until `close`."""

    def __init__(
        self,
        out: Path,
        run: str,
        *,
        gates: Path | None,
        features: Mapping[str, Rule] | None,
        terms: Sequence[str],
        outcomes: Outcomes | None,
        alpha: float,
        on_alert: Callable[[news.Announcement], None],
        hooks: Mapping[str, Hook],
        began: Callable[[Source, pl.DataFrame], datetime | None] | None = None,
    ) -> None:
        self.audit: Audit | None = None
        self.ruling: Ruling | None = None
        self._gates, self._began = None if gates is None else load(gates), began
        self.stale = False  # whether steps have come since the last refresh
        self.newest_step: int | None = None  # that the source has; it may not have been fed yet
        self.out = out.expanduser().resolve()
        self._shown_as, self._terms, self._outcomes = str(out), terms, outcomes
        self._redone_from: int | None = None
        self._warned: set[str] = set()
        folder.check_replaceable(self.out)
        self._work = self.out.with_name(f".{self.out.name}.live")
        with ExitStack() as stack:
            stack.enter_context(_locked(self.out))
            shutil.rmtree(self._work, ignore_errors=True)  # left by a process that was killed
            self._work.mkdir()
            stack.callback(shutil.rmtree, self._work, ignore_errors=True)
            self.journal = Journal(self._work, alpha, features)
            stack.callback(self.journal.close)
            self.outbox = Outbox(self.out, run, on_alert, hooks)
            self._held = stack.pop_all()

    def feed(self, batches: Iterable[pl.DataFrame], expected_rows: int | None = None) -> None:
        """Take in whole steps. They replace what was fed from their first step on."""

        def noted(batch: pl.DataFrame) -> pl.DataFrame:
            self._changed_from(batch["step"][0])
            return batch

        for _ in progress_bar(self.journal.feed(map(noted, batches)), expected_rows, "rows"):
            pass

    def rewind(self, step: int) -> None:
        """Keep only the steps before this one."""
        self.journal.rewind(step)
        self._changed_from(step)

    def refresh(self, source: Source, *, final: bool = False) -> None:
        """Conclude, judge the gates, publish and announce.

        A column that the gates or the terms name may be logged only later, so until the `final` refresh its
        absence is a warning. Even then the audit is saved before the error is raised.
        """
        if self.journal.last_step is None:
            return
        pipeline, problems = self.journal.pipeline(), []
        record = self.outbox.record
        record.looks += 1
        # Gaps and gates are tests for one look. However many looks follow, these shares sum to alpha.
        alpha = pipeline.alpha if final else pipeline.alpha / (record.looks * (record.looks + 1))
        try:
            audit, tables = conclude(pipeline, source, self._terms, self._outcomes, gap_alpha=alpha)
        except InputError as error:
            problems.append(error)
            audit, tables = conclude(pipeline, source)
            audit = replace(audit, gaps=[], gap_search=None)
            audit = replace(audit, notes=[*audit.notes, f"Gaps were not checked as asked. {error}"])
        audit = replace(audit, folder=self._shown_as)
        ruling, checked = None, self._verification(tables["rows"])
        if self._gates:
            began = self._began(source, tables["rows"]) if self._began else record.began
            try:
                ruling = judge(
                    self._gates,
                    tables["rows"],
                    audit=audit,
                    verification=checked,
                    began=began,
                    alpha=alpha,
                    growing=not final,
                )
            except InputError as error:
                problems.append(error)
        self.audit, self.ruling = audit, ruling  # first, so that a full disk does not hide a failed gate
        with folder.replacing(self.out, self._work) as draft:
            folder.share_text(pipeline.folder, draft)
            folder.save(draft, audit, tables, render(audit, checked, ruling=ruling))
            for name, part in (("verification", checked), ("ruling", ruling)):
                if part:
                    folder.write_part(draft, name, part)
        self.stale = False
        record.told = news.surviving(record.told, audit, self._redone_from, self.newest_step)
        self._redone_from = None
        self.outbox.save()
        self.outbox.tell(news.news(audit, ruling, record.told))
        self.outbox.deliver(now=final)
        for problem in problems:
            if final:
                raise problem
            self.warn(f"{problem} Going on without it for now.")

    def warn(self, message: str) -> None:
        """Log a message, the first time only."""
        if message not in self._warned:
            self._warned.add(message)
            log.warning("gapwatch: %s", one_line(message))

    def close(self) -> None:
        self._held.close()

    def _verification(self, rows: pl.DataFrame) -> Verification | None:
        """What `verify` added to the folder, for as long as the steps that it covered stay the same."""
        try:
            if (checked := folder.read_part(self.out, "verification", Verification)) is None:
                return None
            saved, last = folder.read_table(self.out, "rows"), checked.rate.last_step
        except InputError as error:
            self.warn(str(error))
            return None
        facts = [name for name in _VERIFIED_FACTS if name in saved.columns and name in rows.columns]
        then, now = (table.select(facts).filter(pl.col("step") <= last) for table in (saved, rows))
        if not then.equals(now):
            self.warn(f"The run changed at or before step {last}, so run `gapwatch verify` again.")
            return None
        note = f"This covers the run up to step {last}. Verify again to take in the steps since."
        grown = rows["step"][-1] > last
        return replace(checked, notes=[n for n in checked.notes if n != note] + [note] * grown)

    def _changed_from(self, step: int) -> None:
        self.stale = True
        self._redone_from = step if self._redone_from is None else min(step, self._redone_from)


def _locked(out: Path) -> ExitStack:
    out.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out.with_name(f".{out.name}.lock"), thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{out} is being written by another `gapwatch watch` or Monitor. Stop it, or name another folder."
        ) from None
    stack = ExitStack()
    stack.callback(lock.release)
    return stack
