"""The one path that every step takes, whether the run is finished or still training."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import polars as pl

from gapwatch.audit.spool import PostingsSpool
from gapwatch.audit.text import write_text
from gapwatch.detect.alerts import Alert
from gapwatch.detect.metrics import MetricDetector
from gapwatch.detect.prevalence import PrevalenceDetector
from gapwatch.errors import InputError
from gapwatch.events.history import History, metric_columns
from gapwatch.features.custom import CustomFeature, Rule, compile_rules
from gapwatch.features.extract import Postings, extract
from gapwatch.layout import Layout
from gapwatch.parallel import HERE, Workers, ordered_map
from gapwatch.run import METRIC, OWN_TEXT, TEXT, has_text, is_detail
from gapwatch.slices import Slicer

MOST_THREADS = 4
"""More than this only wait for the detector, which takes steps in order."""
MOST_IN_FLIGHT = 32
"""Batches out with other workers, which pays where a user's features are slow. Each is held in memory."""

_MEASURED = (f"{METRIC}length", f"{METRIC}repetition")
_REPLAY_ROWS = 4096


@dataclass(frozen=True)
class Prepared:
    """A batch whose text has been stored and turned into postings."""

    rows: pl.DataFrame
    layout: Layout
    postings: Postings | None


def check_level(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise InputError(f"The false-alarm level is {alpha}. Give a share between 0 and 1, such as 0.05.")


def prepared(
    batches: Iterable[pl.DataFrame],
    first_row: int,
    text: Path,
    custom: Sequence[CustomFeature],
    workers: Workers = HERE,
) -> Iterator[Prepared]:
    """Store each batch's text in the folder `text`, and find its features."""

    def numbered(row: int) -> Iterator[tuple[pl.DataFrame, int]]:
        for batch in batches:
            yield batch, row
            row += len(batch)

    return ordered_map(
        lambda item: _prepare(*item, text, custom, workers),
        numbered(first_row),
        workers.slots(MOST_THREADS if workers is HERE else MOST_IN_FLIGHT),
        abandon=workers.abandon,
    )


def _prepare(
    batch: pl.DataFrame, first_row: int, text: Path, custom: Sequence[CustomFeature], workers: Workers
) -> Prepared:
    layout = Layout.of(batch)
    # Without a prompt or a task, all that is known is that a group's rows answer the same thing.
    group = pl.Series(layout.row_of_group[layout.group_holding_row] + first_row).hash()
    named = pl.coalesce("prompt", "task").gather(layout.row_of_group[:-1])
    rows = batch.select(
        pl.exclude(TEXT),
        has_text=has_text(),
        prompt_id=pl.when(named.is_not_null()).then(named.hash()).gather(layout.group_holding_row),
    ).with_columns(pl.col("prompt_id").fill_null(group))
    if not rows["has_text"].any():
        return Prepared(rows, layout, None)
    write_text(text, batch, first_row)
    postings, repetition = workers.call(extract, batch, layout, custom)
    length = pl.sum_horizontal(batch.select(pl.col(OWN_TEXT).str.len_chars())).cast(pl.Float64)
    measured: dict[str, pl.Expr] = {
        "length": pl.when("has_text").then(length),
        "repetition": pl.lit(pl.Series(repetition, nan_to_null=True)),
    }
    rows = rows.with_columns(values.alias(METRIC + name) for name, values in measured.items())
    return Prepared(rows, layout, postings)


class Pipeline:
    """Takes batches of whole steps, in order. Later steps never change an earlier alert."""

    def __init__(self, folder: Path, alpha: float = 0.05, features: Mapping[str, Rule] | None = None) -> None:
        check_level(alpha)
        self.folder, self.alpha = folder, alpha
        self.custom = compile_rules(features or {})
        self.alerts: list[Alert] = []
        self.postings = PostingsSpool(folder)
        self._slicer = Slicer()
        self._prevalence, self.metrics = PrevalenceDetector(alpha), MetricDetector(alpha)
        self._tables: list[pl.DataFrame] = []
        self._rows = self._steps = 0
        self.last_step: int | None = None

    @property
    def features_tested(self) -> int:
        return self._prevalence.features + self.metrics.metrics

    def feed(self, batches: Iterable[pl.DataFrame], workers: Workers = HERE) -> Iterator[int]:
        """Take in batches, and yield each one's number of rows once its alerts are in `alerts`."""
        for batch in prepared(batches, self._rows, self.folder / "text", self.custom, workers):
            self._detect(batch)
            yield len(batch.rows)

    def rows(self) -> pl.DataFrame:
        """Every row so far, without its text."""
        self._tables = [pl.concat(self._tables, how="diagonal", rechunk=True)]
        return self._tables[0]

    def history(self) -> History:
        """The rows, arranged for measuring."""
        return History.of(self.rows(), self._slicer)

    def close(self) -> None:
        self.postings.close()

    def _detect(self, prepared: Prepared) -> None:
        rows, layout = prepared.rows, prepared.layout
        slices = self._slicer.assign(rows, layout)
        watched = {name: values for name, values in metric_columns(rows).items() if not is_detail(name)}
        written, episode = rows["has_text"].to_numpy(), rows["episode"]
        episodes = (episode.hash().reinterpret(signed=True) * episode.is_not_null()).to_numpy()
        found = self.metrics.update(self._steps, layout, watched, slices, written, episodes)
        if prepared.postings:
            found += self._prevalence.update(self._steps, layout, prepared.postings, written, slices)
            self.postings.add(prepared.postings, self._rows + layout.row_of_block)
        self.alerts += sorted(found, key=lambda a: (a.at, a.name, self._slicer.slices[a.slice]))
        self._tables.append(rows)
        self._rows += len(rows)
        self._steps += len(layout.steps)
        self.last_step = int(layout.steps[-1])


def batches_of(rows: pl.DataFrame, text: Path) -> Iterator[pl.DataFrame]:
    """Give back the batches that made the first `rows` of a pipeline or an audit, with their text."""
    if rows.is_empty():
        return
    rows = rows.drop("row", "has_text", "prompt_id", *_MEASURED, strict=False)
    rows = rows.with_columns(id=pl.when(pl.col("id") != pl.format("{}:{}", "step", "position")).then("id"))
    files = sorted(text.glob("*.parquet"))
    firsts = [int(file.stem) for file in files]
    # Each file of text starts a step, so batches can be cut there.
    cuts = [0]
    for first in firsts:
        if cuts[-1] + _REPLAY_ROWS <= first < len(rows):
            cuts.append(first)
    for start, stop in pairwise([*cuts, len(rows)]):
        held = files[bisect_left(firsts, start) : bisect_left(firsts, stop)]
        batch = rows.slice(start, stop - start)
        if held:
            texts = pl.scan_parquet(held, glob=False, hive_partitioning=False).collect()
            yield (
                batch.with_row_index("row", start)
                .join(texts, "row", "left", maintain_order="left")
                .drop("row")
            )
        else:
            yield batch.with_columns(pl.lit(None, pl.String).alias(name) for name in TEXT)
