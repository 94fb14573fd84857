"""CSV and TSV. Cells stay text here, for `values` to read, except as `_measurements` says."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers import columns, values
from gapwatch.readers.log import skip

RECORD_LIMIT_BYTES = 256_000_000
_LARGE_BYTES = 4_000_000
_DECIMAL = r"^(\s*[-+−]?(?:\d*|\d{1,3}(?:\s\d{3})+)),(\d+(?:[eE][-+]?\d+)?\s*)$"
_QUOTED_DECIMAL = re.compile(rb'"[-+]?\d*,\d')


class Header(NamedTuple):
    names: list[str]
    separator: str
    lines: int  # up to and including the header


def read(path: Path, blocks: Iterator[bytes], source: Source, only: str | None) -> Iterator[pl.DataFrame]:
    first = next(blocks, b"").removeprefix(b"\xef\xbb\xbf")
    header = _header(path, first)
    if header is None:
        return
    blocks = chain([b"".join(first.split(b"\n", header.lines)[header.lines :])], blocks)
    del first
    floats: set[str] | None = None
    commas = False
    for block in _whole_records(path, blocks, header, source):
        frame = _parse_floats(block, header, floats) if floats else None
        if frame is None:
            frame = _parse(path, block, header, only)
            if not commas and (header.separator != "," or _QUOTED_DECIMAL.search(block)):
                commas = _has_decimal_commas(frame, header.separator)
            if commas:
                frame = _with_decimal_points(path, frame)
            elif only is None and header.separator == "," and len(block) > _LARGE_BYTES:
                floats = _measurements(frame) if floats is None else floats & _measurements(frame)
        if frame.height:
            yield frame


def _measurements(frame: pl.DataFrame) -> set[str]:
    """The columns of fractions that name nothing. Later blocks parse these straight to floats, for speed."""
    named = {name for usual in columns.NAMES.values() for name in usual} - {"reward", "outcome"}
    return {
        column.name
        for column in frame
        if not (columns.plain(column.name) in named or columns.is_label(column.name))
        and column.str.contains(".", literal=True).any()
        and column.cast(pl.Float64, strict=False).count() == (column != "").sum()
    }


def _parse_floats(block: bytes, header: Header, floats: set[str]) -> pl.DataFrame | None:
    """None if anything in the block is irregular, which `_parse` then deals with."""
    schema = {f"c{n}": pl.Float64 if name in floats else pl.String for n, name in enumerate(header.names)}
    try:
        frame = pl.read_csv(block, has_header=False, schema=schema, empty_string_is_null=False)
    except pl.exceptions.PolarsError:
        return None
    frame.columns = header.names
    maybe_blank = frame.select(pl.all_horizontal(pl.selectors.float().is_null()).any()).item()
    return None if maybe_blank else frame


def _header(path: Path, block: bytes) -> Header | None:
    """Find the separator, and the header: the first line, titles aside, that names most of the columns."""
    sample = block[: 2**17 - 1].decode(errors="replace")  # within the csv module's limit on a field
    if "\r" in sample.partition("\n")[0].strip():
        raise InputError(f"{path}: its lines end in a bare carriage return. Save it as CSV UTF-8.")
    found = []
    for separator in ",\t;|":
        lines = (re.sub(r"\r(?!\n)", " ", line) for line in io.StringIO(sample, newline="\n"))
        reader = csv.reader(lines, delimiter=separator)
        rows = [(row, reader.line_num) for row in islice(reader, 50) if any(map(str.strip, row))]
        rows = [(row, line) for row, line in rows if not row[0].startswith(("#{", "# ", "sep="))]
        filled = [sum(bool(cell.strip()) for cell in row) for row, _ in rows]
        widths = Counter(len(row) for row, _ in rows)
        for (row, line), count in zip(rows[:10], filled, strict=False):
            usual = max(widths, key=lambda width: (widths[width], width))
            if count > max(filled[:10]) / 2 and (len(row) >= usual or count > 2):
                found.append((len(row) > 1, -line, len(row), Header(_distinct(row), separator, line)))
                break
    return max(found, key=lambda entry: entry[:3])[3] if found else None


def _distinct(cells: list[str]) -> list[str]:
    names: list[str] = []
    for number, cell in enumerate(cells):
        name = cell.strip() or f"Unnamed: {number}"
        names.append(f"{name}.{number}" if name in names else name)
    return names


def _whole_records(path: Path, blocks: Iterator[bytes], header: Header, source: Source) -> Iterator[bytes]:
    """Cut the blocks again at line ends that are outside quotes."""
    rest = b""
    for block in blocks:
        block = rest + block
        end = block.rfind(b"\n") + 1
        quotes = block.count(b'"', 0, end) if b'"' in block else 0
        while quotes % 2 and end:
            start = block.rfind(b"\n", 0, block.rfind(b'"', 0, end)) + 1
            quotes -= block.count(b'"', start, end)
            end = start
        rest = block[end:]
        if len(rest) > RECORD_LIMIT_BYTES:
            raise _malformed(path, "a quote is never closed")
        yield block[:end]
    if not rest.strip():
        return
    unquoted = b"".join(rest.split(b'"')[::2])
    open_quote = rest.count(b'"') % 2
    # A record that was cut inside a quoted cell has its open quote at the start of that cell.
    separator = re.escape(header.separator.encode())
    if open_quote and not re.fullmatch(
        rb'(?:(?:"(?:[^"]++|"")*+"|[^"\n%s]*+)%s)*+"(?:[^"]++|"")*+' % (separator, separator), rest
    ):
        raise _malformed(path, "a cell that is not in quotes holds a quote")
    if open_quote or unquoted.count(header.separator.encode()) < len(header.names) - 1:
        skip(source, "torn last lines")
    else:
        yield rest


def _parse(path: Path, block: bytes, header: Header, only: str | None) -> pl.DataFrame:
    # The header goes back on so that a short or blank first row does not set the width.
    top = header.separator.join(f"c{number}" for number in range(len(header.names))).encode() + b"\n"
    scan = pl.scan_csv(
        top + block,
        separator=header.separator,
        infer_schema=False,
        empty_string_is_null=False,
        encoding="utf8-lossy",
    )
    wanted = [only] if only in header.names else header.names
    try:
        frame = scan.select(pl.nth(header.names.index(name)).alias(name) for name in wanted).collect()
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0][:200]
        raise _malformed(
            path, "a row has more cells than the header" if "more fields" in cause else cause
        ) from None
    if frame.select((pl.first().fill_null("").str.strip_chars() == "").any()).item():
        frame = frame.filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))
    return frame


def _decimal_columns(frame: pl.DataFrame) -> list[str]:
    """The columns of numbers in which some cell is written as 0,5. A response can be "1,5" too, and stays."""
    texts = {name for role in columns.TEXT_ROLES for name in columns.NAMES[role]}
    names = []
    for column in frame:
        if columns.plain(column.name) not in texts and (commas := column.str.contains(_DECIMAL)).any():
            found, strays = values.numbers(column.filter(~commas))
            if commas.sum() + found.count() >= strays:
                names.append(column.name)
    return names


def _has_decimal_commas(frame: pl.DataFrame, separator: str) -> bool:
    """Spreadsheets in many countries write 0,5 for 0.5. Without semicolons, 1,200 alone does not show it."""
    found = [frame[name] for name in _decimal_columns(frame)]
    if separator == ";" or not found:
        return bool(found)
    sure = any((c.str.contains(_DECIMAL) & ~c.str.contains(values.THOUSANDS)).any() for c in found)
    # Beside decimal points, a cell such as "0,1" is a list.
    points = (c.str.contains(r"^-?(0\.\d+|\d+\.(\d\d?|\d{4,}))$").mean() for c in frame)
    return sure and not (separator == "," and any(share > 0.5 for share in points))  # type: ignore[operator]


def _with_decimal_points(path: Path, frame: pl.DataFrame) -> pl.DataFrame:
    cell = pl.all()
    numeric = cell.filter(cell != "").str.contains(r"^-?[\d.,]+$").mean() > 0.5
    for column in frame.select(numeric & cell.str.contains(r"^-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$").any()):
        if column.item():
            raise InputError(
                f"{path}: the file has decimal commas, so a value such as 1.200 in {column.name!r} is "
                "ambiguous. Save it without thousands separators."
            )
    return frame.with_columns(
        frame[name].str.replace(_DECIMAL, "${1}.${2}") for name in _decimal_columns(frame)
    )


def _malformed(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path}: not valid CSV: {cause}. Put quotes around cells that hold separators, quotes or line "
        "breaks, or save the table as JSONL or Parquet."
    )
