"""A pipeline that can go back to an earlier step, as a trainer does when it resumes."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

import polars as pl

from gapwatch.audit.pipeline import Pipeline, batches_of
from gapwatch.features.custom import Rule


class Journal:
    def __init__(self, work: Path, alpha: float, features: Mapping[str, Rule] | None) -> None:
        self._work, self._alpha, self._features = work, alpha, features
        self._pipeline = self._fresh()
        self._torn = False

    @property
    def last_step(self) -> int | None:
        return self._pipeline.last_step

    def pipeline(self) -> Pipeline:
        """The pipeline, built again from its rows if a fault stopped it in the middle of a batch."""
        if self._torn:
            self.rewind(2**62)
        return self._pipeline

    def feed(self, batches: Iterable[pl.DataFrame]) -> Iterator[int]:
        """As `Pipeline.feed`. What was fed from the first batch's first step on is forgotten."""
        batches = iter(batches)
        if (first := next(batches, None)) is None:
            return
        if self.last_step is not None and first["step"][0] <= self.last_step:
            self.rewind(first["step"][0])
        pipeline = self.pipeline()
        self._torn = True
        yield from pipeline.feed(chain([first], batches))
        self._torn = False

    def rewind(self, step: int) -> None:
        """Keep only the steps before this one."""
        rows = pl.DataFrame(schema={"step": pl.Int64}) if self.last_step is None else self._pipeline.rows()
        self.restore(rows.filter(pl.col("step") < step), self._pipeline.folder / "text")

    def restore(self, rows: pl.DataFrame, text: Path) -> None:
        """Start again from the first rows of an audit, whose text is in the folder `text`."""
        old, new = self._pipeline, self._fresh()
        for _ in new.feed(batches_of(rows, text)):
            pass
        self._pipeline, self._torn = new, False
        old.close()
        shutil.rmtree(old.folder, ignore_errors=True)

    def close(self) -> None:
        self._pipeline.close()

    def _fresh(self) -> Pipeline:
        # A folder of its own, because the published audit shares the files of the last one.
        return Pipeline(Path(tempfile.mkdtemp(dir=self._work)), self._alpha, self._features)
