"""One file as raw frames."""

import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers import delimited, jsonl
from gapwatch.readers.frames import CHUNK_BYTES, in_slices, parse_saved, unnest
from gapwatch.readers.log import note, skip

KINDS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
}
EVENTS = re.compile(r".*\.tfevents\..*(?<!\.gz)(?<!\.profile-empty)")
_OLD_MAC = re.compile(rb"[\r\n]*+[^\r\n]++\r++[^\n]")  # lines that end in a bare carriage return
PICKLES = {".pt", ".pth", ".pkl", ".pickle", ".bin"}
NEVER_UNPICKLED = "gapwatch never opens a pickle, because loading one can run code. Save the rows as JSONL."
EXPORTS = "docs/inputs.md has a few lines that export the rollouts of slime and of OpenRLHF."


class DamagedFile(InputError):
    """A file from which no row can be had, such as one that its writer has not finished."""


def suffix(path: Path) -> str:
    return "." + path.name.lower().removesuffix(".gz").rpartition(".")[2]


def read_file(
    path: Path, source: Source, *, only: str | None = None, head: bool = False
) -> Iterator[pl.DataFrame]:
    """Yield a file's rows, counting in `source` what cannot be read.

    `only` and `head` say that the caller needs just that column, or just the first rows. They save time,
    and more may come back.
    """
    kind = KINDS[suffix(path)]
    if kind != "parquet":
        blocks = read_blocks(path, source, 2**16 if head else CHUNK_BYTES)
        yield from (delimited if kind == "csv" else jsonl).read(path, blocks, source, only)
        return
    with _opened(path) as stream:
        if path.suffix.lower() != ".gz":
            yield from _parquet(path, path, only, head)
            return
        with tempfile.TemporaryDirectory(prefix="gapwatch-") as folder:
            with (plain := Path(folder, "run.parquet")).open("wb") as copy:
                shutil.copyfileobj(stream, copy)
            yield from _parquet(path, plain, only, head)


def read_blocks(path: Path, source: Source, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    """A text file, gzipped or not, in blocks of whole lines."""
    with _opened(path) as stream:
        blocks = _blocks(path, stream, source, size)
        first = next(blocks, b"")
        if _OLD_MAC.match(first):
            yield from (re.sub(rb"\r\n?", b"\n", block) for block in chain([first], blocks))
        elif first:
            yield first
            del first
            yield from blocks


def read_start(path: Path) -> bytes:
    """A file's first bytes, to tell its format by. Empty if it cannot be read, which its reader will say."""
    try:
        with _opened(path) as stream:
            return stream.read(4096)
    except InputError:
        return b""


def read_records(path: Path, source: Source, shape: Any = dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The rows of one JSONL or Parquet file of many, as dicts."""
    if KINDS[suffix(path)] == "parquet":
        for frame in read_or_skip(path, source):
            yield from frame.iter_rows(named=True)
        return
    try:
        for records in jsonl.in_lists(path, read_blocks(path, source), source, shape=shape):
            yield from records
    except DamagedFile:
        skip(source, "damaged or unfinished files")


def first_record(path: Path) -> dict[str, Any]:
    """Empty if there is none. For Parquet, it holds the names of the columns and no values."""
    kind, tally = KINDS.get(suffix(path)), Source(path="", format="")
    try:
        if kind == "parquet" and path.suffix != ".gz":
            return dict.fromkeys(pl.scan_parquet(path.absolute(), glob=False).collect_schema())
        if kind in ("jsonl", "json"):
            return jsonl.first_of(read_blocks(path, tally, 4096), tally)
    except (InputError, OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        pass
    return {}


def read_document(path: Path) -> Any:
    """A file that holds one JSON value."""
    with _opened(path) as stream:
        document = stream.read(jsonl.ARRAY_LIMIT_BYTES + 1)
    if len(document) > jsonl.ARRAY_LIMIT_BYTES:
        raise InputError(f"{path}: a JSON document over 500 MB is too large. Save its rows as JSONL.")
    try:
        return parse_saved(document)
    except ValueError as error:
        raise DamagedFile(
            f"{path}: not valid JSON ({error}). Wait for its writer, or copy it again."
        ) from None


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with cast(IO[bytes], gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")) as stream:
            start = stream.peek(4)[:4]  # type: ignore[attr-defined]
            if start.startswith((b"\xff\xfe", b"\xfe\xff")):
                raise InputError(f"{path}: the file is in UTF-16. Save it as UTF-8.")
            if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                raise InputError(f"{path}: a workbook or an archive, despite its name. Save it as CSV UTF-8.")
            yield stream
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise DamagedFile(f"{path}: not a sound gzip file ({error}). Copy or compress it again.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}. Check the file and its permissions.") from None


def read_or_skip(
    path: Path, source: Source, *, only: str | None = None, head: bool = False
) -> Iterator[pl.DataFrame]:
    """`read_file` for one file of many, where a damaged or empty one is counted and passed over."""
    empty = True
    try:
        for frame in read_file(path, source, only=only, head=head):
            empty = False
            yield frame
    except DamagedFile as error:
        if "damaged or unfinished files" not in source.skipped:
            note(source, f"Skipped {error}")
        skip(source, "damaged or unfinished files")
    else:
        skip(source, "files with no rows", empty)


def _blocks(path: Path, stream: IO[bytes], source: Source, size: int) -> Iterator[bytes]:
    """Blocks of whole lines, split on the newline byte alone: model text can hold U+2028."""
    parts: list[bytes] = []
    held = 0
    try:
        # read1 hands over all that precedes a break in a gzip stream, where read would drop it.
        while part := stream.read1(min(size, 2**20)):  # type: ignore[attr-defined]
            held += len(part)
            if held >= size and (end := part.rfind(b"\n") + 1):
                yield b"".join([*parts, part[:end]])
                parts, part = [], part[end:]
                held = len(part)
            parts.append(part)
    except EOFError:
        skip(source, "gzip files cut short, read up to the cut")
        rest = b"".join(parts)
        parts = [rest[: rest.rfind(b"\n") + 1]]
    if rest := b"".join(parts):
        yield rest


def _parquet(name: Path, path: Path, only: str | None, head: bool) -> Iterator[pl.DataFrame]:
    try:
        scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        if only is not None:
            yield unnest(
                scan.select(pl.selectors.by_name(only, only.split(".")[0], require_all=False)).collect()
            )
        elif head:
            yield from filter(len, [unnest(scan.head(64).collect())])
        else:
            yield from in_slices(lambda offset, length: scan.slice(offset, length).collect())
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        if "PAR1" in cause or "footer" in cause:
            cause = "it has no footer, so it is unfinished, cut short or not Parquet"
        raise DamagedFile(
            f"{name}: cannot be read as Parquet: {cause}. Wait for its writer to close it, or copy it again."
        ) from None
