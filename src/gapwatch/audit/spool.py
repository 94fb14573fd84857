"""A run's postings, kept on disk until its events need them."""

import tempfile
from pathlib import Path

import numpy as np

from gapwatch.arrays import Ints, Words
from gapwatch.events import bits
from gapwatch.features.extract import Postings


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
