"""Audit a run from inside its training loop."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import polars as pl
from msgspec.structs import replace

from gapwatch.audit import folder
from gapwatch.audit.outcomes import split_columns
from gapwatch.errors import InputError
from gapwatch.features.custom import Rule
from gapwatch.findings import Audit, Source
from gapwatch.live.auditor import Auditor
from gapwatch.live.hooks import hooks
from gapwatch.live.news import Announcement
from gapwatch.live.pace import Pace
from gapwatch.readers import columns as column_names
from gapwatch.readers import tables
from gapwatch.readers.convert import Converter, number
from gapwatch.readers.log import nothing_read, scratch
from gapwatch.rulings import Ruling
from gapwatch.verdicts import Verdict

REFRESH_SHARE = 0.05
FORMAT = "live"

log = logging.getLogger("gapwatch")


def log_alert(alert: Announcement) -> None:
    log.warning("gapwatch: %s", alert.line())


class Monitor:
    """Takes a run step by step, keeps its audit folder current, and announces each alert once.

    ```
    with gapwatch.Monitor("gapwatch-audit", gates="gates.toml") as monitor:
        for step in range(steps):
            monitor.update(rollouts, step=step)
            if monitor.failed:
                break
    ```

    Args:
        out: The audit folder. If a Monitor wrote it before, its steps before the first new one are kept.
        gates: A gate file to judge the run against as it goes.
        columns, features, terms, outcomes, alpha: As for `scan`.
        components: Columns that are parts of the reward. They stay metrics whatever their names.
        name: What alerts and the report call the run. By default, the folder's name.
        on_alert: Called with each alert. By default it is logged as a warning.
        command: A shell command that gets each alert as JSON on standard input.
        webhook: A URL to which each alert is posted.
    """

    def __init__(
        self,
        out: str | os.PathLike[str] = "gapwatch-audit",
        *,
        gates: str | os.PathLike[str] | None = None,
        columns: Mapping[str, str] | None = None,
        features: Mapping[str, Rule] | None = None,
        terms: Sequence[str] = (),
        outcomes: str | os.PathLike[str] | None = None,
        alpha: float = 0.05,
        components: Sequence[str] = (),
        name: str | None = None,
        on_alert: Callable[[Announcement], None] = log_alert,
        command: str | None = None,
        webhook: str | None = None,
    ) -> None:
        self._chosen, second = split_columns(columns, outcomes)
        self._source = Source(path=name or Path(out).resolve().name, format=FORMAT, components=[*components])
        self._converter: Converter | None = None
        self._seen: set[str] = set()
        self._pace = Pace(REFRESH_SHARE)
        self._newest = pl.DataFrame()  # the rows of the newest step
        self._in_pieces = self._waiting = self._closed = False
        self._auditor = Auditor(
            Path(out),
            self._source.path,
            gates=None if gates is None else Path(gates),
            features=features,
            terms=terms,
            outcomes=second,
            alpha=alpha,
            on_alert=on_alert,
            hooks=hooks(command, webhook),
        )

    @property
    def audit(self) -> Audit | None:
        """The audit as of the last refresh."""
        return self._auditor.audit

    @property
    def ruling(self) -> Ruling | None:
        """The gates' verdicts as of the last refresh."""
        return self._auditor.ruling

    @property
    def failed(self) -> bool:
        """Whether a gate fails. Asking at every step does not raise the chance of a wrong failure."""
        return self.ruling is not None and self.ruling.verdict is Verdict.FAIL

    def update(self, rows: Any, step: int | None = None) -> None:
        """Take the rows of one step or more, and refresh if that keeps refreshing under 5% of the time.

        `rows` is a list of dicts, or a Polars, pandas or Arrow table. `step` serves rows with no step
        column. The newest step again adds rows to it. An earlier step means that training resumed: what
        came from that step on is forgotten.
        """
        if self._closed:
            raise InputError("This Monitor is closed. Open a new one on the same folder to go on.")
        frame = tables.as_frame(rows)
        if frame.is_empty():
            return
        converted = self._convert(frame, step)
        first, last = converted["step"][0], converted["step"][-1]
        newest = self._newest["step"][0] if len(self._newest) else None
        if newest is None:
            self._recall(first)
        elif first == newest:
            # From now on a step waits for the next, since adding to one that was fed means a replay.
            self._in_pieces = True
            converted = pl.concat([self._newest, converted], how="diagonal")
        else:
            self._flush()
        cut = converted["step"].search_sorted(last, side="left")
        if len(ready := converted.head(cut) if self._in_pieces else converted):
            self._auditor.feed([number(ready)])
        self._newest, self._waiting = converted.slice(cut), self._in_pieces
        self._auditor.newest_step = last
        if newest is not None and first < newest:
            self.refresh()
        elif self._auditor.stale and self._pace.due:
            self._refresh()
        else:
            self._auditor.outbox.deliver()

    def refresh(self) -> Audit | None:
        """Bring the folder up to date now. Call it when you save a checkpoint, so a resume loses nothing."""
        self._flush()
        if self._auditor.stale:
            self._refresh()
        return self.audit

    def close(self) -> None:
        """Write the final audit, and let go of the folder."""
        if self._closed:
            return
        self._closed = True
        try:
            self._flush()
            self._auditor.refresh(self._described(), final=True)
        finally:
            self._auditor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            self.close()
        except Exception as own:
            if error is None:
                raise
            self._auditor.warn(f"The last refresh failed: {own}")  # the caller's error matters more

    def _convert(self, frame: pl.DataFrame, step: int | None) -> pl.DataFrame:
        if step is not None:
            frame = frame.with_columns(pl.lit(int(step)).alias(self._chosen.get("step", "step")))
        self._seen.update(frame.columns)
        # An outcome may be measured only now and then. Any other chosen column must be in the first rows.
        chosen = {
            role: name
            for role, name in self._chosen.items()
            if column_names.find(name, frame.columns) or (self._converter is None and role != "outcome")
        }
        if self._converter is None and "step" not in column_names.recognise(frame.head(0), chosen):
            raise InputError(
                "The rows have no step. Give them a `step` column, or call update(rows, step=N)."
            )
        found = tables.from_memory(frame, chosen, scratch(self._source) if self._converter else self._source)
        if self._converter is None:
            roles = {role: name for role, name in found.roles.items() if name not in self._source.components}
            self._converter = Converter(self._source, roles | self._chosen)
        rows = pl.concat(map(self._converter.rows, found.frames), how="diagonal")
        if rows.is_empty():
            raise nothing_read(self._source)
        return rows if rows["step"].is_sorted() else rows.sort("step", maintain_order=True)

    def _recall(self, step: int) -> None:
        """Take up the steps before this one, if an earlier Monitor saved any."""
        out = self._auditor.out
        if (out / folder.INDEX).exists() and folder.load(out).source.format == FORMAT:
            rows = folder.read_table(out, "rows").filter(pl.col("step") < step)
            self._auditor.journal.restore(rows, out / "text")
        if self._auditor.journal.last_step is None:
            self._auditor.outbox.start_over()

    def _flush(self) -> None:
        if self._waiting:
            self._waiting = False
            self._auditor.feed([number(self._newest)])

    def _refresh(self) -> None:
        with self._pace.working():
            self._auditor.refresh(self._described())

    def _described(self) -> Source:
        notes = [
            f"No row had the column {name!r}, which was named as the {role}."
            for role, name in self._chosen.items()
            if not any(column_names.find(n, self._seen) for n in (name, name.partition(".")[0]))
        ]
        return replace(self._source, format=FORMAT, notes=[*self._source.notes, *notes])
