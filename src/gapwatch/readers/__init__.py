"""Read what a trainer wrote as a `Run`.

files, jsonl, delimited, frames   bytes or objects -> raw frames, with the source's own columns
trl, verl, tables, monitor        a format: which files, in which order -> a `Log`
trainers/                         the same for other trainers, most as a `Format` that `dumps` reads
trainer_state, tensorboard        the same for logged means, which `scalars` joins by step
convert                           a raw frame -> rows of the run's table
batches                           rows -> batches of whole steps

To add a format, declare a `dumps.Format` in `trainers/`, and list it in `formats`.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers import formats, remote, tables
from gapwatch.readers.batches import BATCH_BYTES, in_batches, sort_by_step
from gapwatch.readers.columns import check_roles
from gapwatch.readers.convert import Converter
from gapwatch.readers.folders import find_files
from gapwatch.readers.log import Log, nothing_read
from gapwatch.run import Run

__all__ = ["read"]


def read(data: Any, columns: Mapping[str, str] | None = None, *, batch_bytes: int = BATCH_BYTES) -> Run:
    """Open a file or folder, here or in a store, a Polars or pandas DataFrame, an Arrow table or dicts.

    `columns` maps a role to the name of the column that plays it. Input that cannot be used raises
    `InputError`, here or while the batches are read. A run has at least one row.
    """
    chosen = check_roles(columns or {})
    if isinstance(data, str | os.PathLike):
        if data == "":  # as an unset shell variable gives, and Path would take for the working directory
            raise InputError("The run's path is empty. Give a file or a folder.")
        if url := remote.url_of(data):
            return remote.read(url, lambda copy: read(copy, chosen, batch_bytes=batch_bytes))
        source = Source(path=os.fspath(data), format="")
        log = _open(Path(data).expanduser(), chosen, source)
    else:
        source = Source(path=f"<{type(data).__name__}>", format="table")
        log = tables.from_memory(data, chosen, source)

    def batches() -> Iterator[pl.DataFrame]:
        converter = Converter(source, log.roles, own_text=log.own_text)
        rows: Iterator[pl.DataFrame] = map(converter.rows, log.frames)
        if log.unsorted_steps is not None:
            rows = sort_by_step(rows, log.unsorted_steps)
        empty = True
        for batch in in_batches(rows, source, batch_bytes):
            empty = False
            yield batch
        if empty:
            raise nothing_read(source)

    source.columns.update(log.roles)
    return Run(source, batches(), log.expected_rows)


def _open(path: Path, chosen: Mapping[str, str], source: Source) -> Log:
    try:
        return formats.open_log(path, find_files(path, source), chosen, source)
    except OSError as error:
        place = error.filename or path
        raise InputError(f"{place}: {error.strerror or error}. Check the path and its permissions.") from None
