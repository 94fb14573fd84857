"""A run's postings, kept on disk until its events need them."""

import tempfile
from collections.abc import Iterator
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

    def blocks(self, first_rows: Ints) -> Iterator[tuple[Words, Words]]:
        """The keys and masks of the blocks that start at these rows, in the order given."""
        places, offset = [], 0
        for starts, ends in self._batches:
            keys = offset + ends[:-1]
            places.append(np.stack([starts[:-1], np.diff(ends), keys, keys + ends[-1]], axis=1))
            offset += 2 * ends[-1]
        known = np.concatenate(places)
        for _, length, *offsets in known[np.searchsorted(known[:, 0], first_rows)].tolist():
            found = np.empty((2, length), np.uint64)
            for line, offset in zip(found, offsets, strict=True):
                self._file.seek(8 * offset)
                self._file.readinto(line.data)
            yield found[0], found[1]

    def close(self) -> None:
        self._file.close()
