"""Follow files that a trainer is still writing.

They are read by the readers that `scan` uses, from the start, because a late file can change what the
early ones mean. Reading is cheap beside the pipeline, which gets only the steps that are new or different.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from zlib import crc32

import numpy as np
import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.layout import Layout
from gapwatch.live.auditor import Auditor
from gapwatch.readers import read
from gapwatch.readers.folders import find_files
from gapwatch.run import Run

Stamps = frozenset[tuple[Path, int, int]]


def stamps(path: Path | None) -> Stamps:
    """A value that changes when the logs do."""
    found = set()
    if path is not None:
        with suppress(InputError, OSError):
            for file in find_files(path):
                with suppress(OSError):
                    status = file.stat()
                    found.add((file, status.st_size, status.st_mtime_ns))
    return frozenset(found)


def digests(batch: pl.DataFrame) -> list[tuple[int, int]]:
    """Each step with a hash of its rows, which is the same in whatever batch the step comes."""
    layout = Layout.of(batch)
    rows = np.zeros(len(batch), np.uint64)
    for column in batch:
        if column.null_count() < len(column):
            hashes = column.hash().to_numpy() * np.uint64(2 * crc32(column.name.encode()) + 1)
            rows += hashes * column.is_not_null().to_numpy()
    sums = np.add.reduceat(pl.Series(rows).hash().to_numpy(), layout.row_of_step[:-1])
    return list(zip(layout.steps.tolist(), sums.tolist(), strict=True))


class Follower:
    def __init__(self, path: str, columns: Mapping[str, str], auditor: Auditor) -> None:
        self.source: Source | None = None
        self.problem: Exception | None = None  # why the last reading stopped short
        self._path, self._columns, self._auditor = path, columns, auditor
        self._fed: list[tuple[int, int]] = []
        self._agreed = 0

    def catch_up(self, *, settled: bool) -> None:
        """Make the auditor's steps those of the files.

        Until the files have `settled`, the newest step may be incomplete, so it is held back, and steps that
        are missing may be in a file that is being written again, so they are kept.
        """
        self.problem, self._agreed = None, 0
        self._auditor.feed(self._changed(self._whole_steps(settled)))
        if settled and self.problem is None and self._agreed < len(self._fed):
            self._auditor.rewind(self._fed[self._agreed][0])
            del self._fed[self._agreed :]

    def _whole_steps(self, settled: bool) -> Iterator[pl.DataFrame]:
        run: Run | None = None
        held = None
        try:
            run = read(self._path, self._columns)
            self.source = self.source or run.source
            for batch in run.batches:
                if held is not None:
                    yield held
                held = batch
        except (InputError, OSError, pl.exceptions.PolarsError) as error:  # files change under the reader
            self.problem = error
        else:
            self.source = run.source
        if held is not None:
            self._auditor.newest_step = held["step"][-1]
            newest = held["step"].search_sorted(held["step"][-1], side="left")
            yield held if settled and self.problem is None else held.head(newest)

    def _changed(self, batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for batch in filter(len, batches):
            found = digests(batch)
            known = self._fed[self._agreed : self._agreed + len(found)]
            same = next((i for i, old in enumerate(known) if old != found[i]), len(known))
            if same < len(known):
                self._auditor.rewind(min(known[same][0], found[same][0]))
            if same < len(found):
                self._fed[self._agreed + same :] = found[same:]
                yield batch.slice(batch["step"].search_sorted(found[same][0], side="left"))
            self._agreed += len(found)
