"""Read two runs, or two ranges of steps, into one table with A's rows first."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from gapwatch.arrays import Bools
from gapwatch.audit.pipeline import prepared
from gapwatch.audit.spool import PostingsSpool
from gapwatch.errors import InputError
from gapwatch.events.history import History
from gapwatch.features.custom import CustomFeature
from gapwatch.findings import Source
from gapwatch.progress import progress_bar
from gapwatch.run import Run
from gapwatch.slices import Slicer

Steps = tuple[int | None, int | None]
"""The first and the last step, both included. None leaves that end open."""


@dataclass(frozen=True)
class Sides:
    histories: tuple[History, History]
    sources: tuple[Source, Source]
    postings: PostingsSpool
    text: Path
    custom: Sequence[CustomFeature]

    @cached_property
    def joined(self) -> History:
        """Both sides as a run of two steps, so that a difference is a shift like any other."""
        parts = [
            side.rows.with_columns(step=number, group=side.layout.group_holding_row)
            for number, side in enumerate(self.histories)
        ]
        return History(pl.concat(parts, how="diagonal", rechunk=True), Slicer())

    @cached_property
    def in_b(self) -> Bools:
        """For each group."""
        return self.joined.layout.step_holding_group.astype(np.bool_)

    def rows_of(self, side: int) -> slice:
        return slice(*self.joined.layout.row_of_step[side : side + 2].tolist())


@contextmanager
def read_sides(
    runs: Sequence[Run], ranges: Sequence[Steps], custom: Sequence[CustomFeature], work: Path
) -> Iterator[Sides]:
    with closing(PostingsSpool(work)) as postings:

        def read(run: Run, steps: Steps, first_row: int) -> History:
            tables: list[pl.DataFrame] = []

            def take(row: int) -> Iterator[int]:
                for batch in prepared(_within(run, steps), row, work / "text", custom):
                    if batch.postings:
                        postings.add(batch.postings, row + batch.layout.row_of_block)
                    tables.append(batch.rows)
                    row += len(batch.rows)
                    yield len(batch.rows)

            for _ in progress_bar(take(first_row), None if any(steps) else run.expected_rows, "rows"):
                pass
            rows = pl.concat(tables, how="diagonal", rechunk=True)
            if not rows["has_text"].any():
                raise InputError(
                    f"{run.source.path}: there are no responses to compare. "
                    "If a column holds them, name it with --column response=NAME."
                )
            return History.of(rows.with_columns(prompt_hash="prompt_id"), Slicer())

        a = read(runs[0], ranges[0], 0)
        b = read(runs[1], ranges[1], len(a.rows))
        yield Sides((a, b), (runs[0].source, runs[1].source), postings, work / "text", custom)


def _within(run: Run, steps: Steps) -> Iterable[pl.DataFrame]:
    first, last = -np.inf if steps[0] is None else steps[0], np.inf if steps[1] is None else steps[1]
    least, most, found = None, None, False
    for batch in run.batches:
        least, most = batch["step"][0] if least is None else least, batch["step"][-1]
        if len(kept := batch.filter(pl.col("step").is_between(first, last))):
            found = True
            yield kept
        if found and most >= last:
            break
    if not found:
        asked = "-".join("" if end is None else str(end) for end in steps)
        raise InputError(
            f"{run.source.path}: no logged step lies in {asked}. Its steps run from {least} to {most}."
        )
