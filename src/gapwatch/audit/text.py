"""The text of an audit's rollouts: Parquet files, each named for its first row."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from gapwatch.arrays import Bools
from gapwatch.errors import InputError
from gapwatch.run import TEXT, has_text, whole_text

ROW_GROUP_BYTES = 1 << 18
"""Small, because text is read back a row at a time."""
NEAR = 64
"""Rows this close together are read in one piece."""


def write_text(folder: Path, batch: pl.DataFrame, first_row: int) -> None:
    text = batch.select(*TEXT).with_row_index("row", first_row)
    rows = max(int(ROW_GROUP_BYTES * len(text) / text.estimated_size()), 1)
    folder.mkdir(exist_ok=True)
    path = folder / f"{first_row:010d}.parquet"
    text.write_parquet(path, compression="lz4", statistics=False, row_group_size=rows)


def read_text(folder: Path, rows: Sequence[int]) -> dict[int, dict[str, str | None]]:
    """The prompt, response, reasoning and tool calls of some rows."""
    files = sorted(folder.glob("*.parquet"))
    firsts, wanted = [int(file.stem) for file in files], sorted(set(rows))
    pieces = defaultdict(list)
    for row, part in zip(wanted, np.searchsorted(firsts, wanted, side="right").tolist(), strict=True):
        if part:
            pieces[part - 1, row // NEAR].append(row)
    reads = [
        pl.scan_parquet(files[part], glob=False).slice(some[0] - firsts[part], some[-1] - some[0] + 1)
        for (part, _), some in pieces.items()
    ]
    texts: dict[int, dict[str, str | None]] = {row: dict.fromkeys(TEXT) for row in wanted}
    for frame, some in zip(pl.collect_all(reads), pieces.values(), strict=True):
        texts |= {
            row: frame.drop("row").row(row - some[0], named=True)
            for row in some
            if row - some[0] < len(frame)
        }
    return texts


def matching(folder: Path, rows: int, pattern: str) -> Bools:
    """Which of the audit's rows have text of the policy's own that matches a regular expression."""
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}.") from error
    found = np.zeros(rows, np.bool_)
    for file in folder.glob("*.parquet"):
        part = pl.scan_parquet(file, glob=False).filter(has_text()).select("row", text=whole_text()).collect()
        found[part["row"].to_numpy()] = [search(text) is not None for text in part["text"]]
    return found
