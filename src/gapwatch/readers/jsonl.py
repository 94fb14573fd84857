"""JSON Lines as trainers write it."""

import io
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers.frames import ASIDE, from_records, parse_saved
from gapwatch.readers.log import check_utf8, skip

ARRAY_LIMIT_BYTES = 500_000_000
_ARRAY = re.compile(rb"(\xef\xbb\xbf)?(\s*+%s\n)*+\s*+\[\s*\{" % ASIDE.encode())
_NO_RECORD = re.compile(rb"(\xef\xbb\xbf)?(%s)?[\s\x1a]*+" % ASIDE.encode())


def read(path: Path, blocks: Iterator[bytes], source: Source, only: str | None) -> Iterator[pl.DataFrame]:
    return map(from_records, in_lists(path, blocks, source, only))


def in_lists(
    path: Path, blocks: Iterator[bytes], source: Source, only: str | None = None, shape: Any = dict[str, Any]
) -> Iterator[list[dict[str, Any]]]:
    """The records, some at a time. With `only`, or a TypedDict for `shape`, other keys may be left out."""
    first = next(blocks, b"")
    blocks = chain([first], blocks)
    if _ARRAY.match(first):
        yield from _array(path, blocks, source)
        return
    del first
    for block in blocks:
        if records := _records(block, source, only, shape):
            yield records


def first_of(blocks: Iterator[bytes], source: Source) -> dict[str, Any]:
    """The first record, if it is near the start."""
    start = next(blocks, b"")
    if not (array := _ARRAY.match(start)):
        lines = chain([start], islice(blocks, 2))
        return next((record for block in lines for record in _records(block, source, None)), {})
    text = b"".join([start[array.end() - 1 :], *islice(blocks, 256)]).decode(errors="replace")
    try:
        return dict(json.JSONDecoder(strict=False).raw_decode(text)[0])
    except (ValueError, RecursionError):
        return {}


def _records(
    block: bytes, source: Source, only: str | None, shape: Any = dict[str, Any]
) -> list[dict[str, Any]]:
    try:
        if only is None or "." in only:
            return msgspec.json.Decoder(shape).decode_lines(block)
        row = msgspec.defstruct("Row", [("value", Any, None)], rename={"value": only})
        return [{only: found.value} for found in msgspec.json.Decoder(row).decode_lines(block)]  # type: ignore[attr-defined]
    except (ValueError, RecursionError):
        pass  # a bare NaN or a bad line: take the lines one at a time
    records = []
    check_utf8(source, block)
    for line in io.BytesIO(block):
        if not _NO_RECORD.fullmatch(line):
            try:
                record = parse_saved(line.rstrip(b", \t\r\n"))
            except ValueError:
                record = None
            if isinstance(record, dict):
                records.append(record)
            else:
                skip(source, "lines that are not JSON objects" if line[-1:] == b"\n" else "torn last lines")
    return records


def _array(path: Path, blocks: Iterator[bytes], source: Source) -> Iterator[list[dict[str, Any]]]:
    document = io.BytesIO()
    for block in blocks:
        if document.write(block) and document.tell() > ARRAY_LIMIT_BYTES:
            raise InputError(f"{path}: a JSON array over 500 MB is too large. Save it as JSONL or Parquet.")
    check_utf8(source, document.getvalue())
    try:
        items = parse_saved(document.getvalue())
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error}). Save it as JSONL, one object a line.") from None
    records = [item for item in items if isinstance(item, dict)]
    skip(source, "items that are not JSON objects", len(items) - len(records))
    for start in range(0, len(records), 2048):
        yield records[start : start + 2048]
