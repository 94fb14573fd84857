"""What a monitor keeps on disk, so that memory holds neither the run's text nor its postings."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from gapwatch.arrays import Ints, Words
from gapwatch.events import bits
from gapwatch.features.extract import Postings
from gapwatch.run import TEXT

ROW_GROUP_BYTES = 1 << 18
"""Small, because text is read back a row at a time."""


def write_text(folder: Path, batch: pl.DataFrame, first_row: int) -> None:
    text = batch.select(*TEXT).with_row_index("row", first_row)
    rows = max(int(ROW_GROUP_BYTES * len(text) / text.estimated_size()), 1)
    folder.mkdir(exist_ok=True)
    path = folder / f"{first_row:010d}.parquet"
    text.write_parquet(path, compression="lz4", statistics=False, row_group_size=rows)


def read_text(folder: Path, rows: Sequence[int]) -> dict[int, dict[str, str | None]]:
    """The prompt, response, reasoning and tool calls of some rows."""
    files = sorted(folder.glob("*.parquet"))
    firsts = [int(file.stem) for file in files]
    wanted = sorted(set(rows))
    parts = np.searchsorted(firsts, wanted, side="right") - 1
    reads = [
        pl.scan_parquet(files[part], glob=False).slice(row - firsts[part], 1)
        for row, part in zip(wanted, parts, strict=True)
    ]
    return {row.pop("row"): row for frame in pl.collect_all(reads) for row in frame.to_dicts()}


class PostingsSpool:
    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._batches: list[tuple[Ints, Ints]] = []

    def add(self, postings: Postings, row_of_block: Ints) -> None:
        self._file.seek(0, 2)
        self._file.writelines([postings.keys.data, postings.masks.data])
        self._batches.append((row_of_block, postings.ends))

    def carriers(self, keys: Words, rows: int) -> Words:
        """For each of the sorted keys, the set of rows that carry it."""
        sets = np.zeros((len(keys), bits.words_for(rows)), np.uint64)
        buffer = np.empty(2 * max(ends[-1] for _, ends in self._batches), np.uint64)
        self._file.seek(0)
        for starts, ends in self._batches:
            self._file.readinto(buffer[: 2 * ends[-1]].data)
            bits.collect(keys, sets, starts, ends, buffer[: ends[-1]], buffer[ends[-1] :])
        return sets

    def close(self) -> None:
        self._file.close()
