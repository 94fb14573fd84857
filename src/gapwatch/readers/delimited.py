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
from gapwatch.readers.log import check_utf8, skip

RECORD_LIMIT_BYTES = 256_000_000
_LARGE_BYTES = 4_000_000
_DECIMAL = r"^(\s*[-+−(]?(?:\d*|\d{1,3}(?:\s\d{3})+)),(\d+(?:[eE][-+]?\d+|\s?%|[-)])?\s*)$"
_QUOTED_DECIMAL = re.compile(rb'"[-+]?[\d.]*,\d')
_GROUPED = r"^\s*[-+−]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?\s*$"  # 1.200, with a point between the thousands or not
_SURELY_GROUPED = r"^\s*[-+−]?[1-9]\d{0,2}(\.\d{3})+,\d+\s*$"
_SURELY_POINT = r"^\s*-?(0\.\d+|\d{4,}\.\d+|\d+\.(\d\d?|\d{4,}))\s*$"
_TEXTS = {name for role in columns.TEXT_ROLES for name in columns.NAMES[role]}
_KNOWN = {name for usual in columns.NAMES.values() for name in usual}


class Header(NamedTuple):
    names: list[str]
    separator: str
    lines: int  # up to and including the header
    spaced: bool  # a space follows each separator, as people type it


def read(path: Path, blocks: Iterator[bytes], source: Source, only: str | None) -> Iterator[pl.DataFrame]:
    first = next(blocks, b"").removeprefix(b"\xef\xbb\xbf")
    check_utf8(source, first[:4096])
    header = _header(first)
    if header is None:
        return
    blocks = chain([b"".join(first.split(b"\n", header.lines)[header.lines :])], blocks)
    del first
    floats: set[str] | None = None
    mark: str | None = None  # the decimal mark, once a value has shown it
    for block in _whole_records(path, blocks, header, source):
        frame = _parse_floats(block, header, floats) if floats else None
        if frame is None:
            frame = _parse(path, block, header, only)
            if only is None:
                check_utf8(source, block)
            elif _grouped_columns(frame):  # the other columns may show what 1.200 is
                frame = _parse(path, block, header, None)
            if mark in (None, ".") and (header.separator != "," or _QUOTED_DECIMAL.search(block)):
                mark = _decimal_mark(path, frame, header.separator, mark)
            if mark not in (None, "."):
                frame, mark = _with_decimal_points(path, frame, mark)
            elif only is None and header.separator == "," and len(block) > _LARGE_BYTES:
                floats = _measurements(frame) if floats is None else floats & _measurements(frame)
        if frame.height:
            yield frame


def _measurements(frame: pl.DataFrame) -> set[str]:
    """The columns of fractions that name nothing. Later blocks parse these straight to floats, for speed."""
    named = _KNOWN - {"reward", "outcome"}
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


def _header(block: bytes) -> Header | None:
    """Find the separator, and the header: the first line, titles aside, that names most of the columns."""
    sample = block[: 2**17 - 1].decode(errors="replace")  # within the csv module's limit on a field
    found = []
    for separator in ",\t;|":
        lines = (re.sub(r"\r(?!\n)", " ", line) for line in io.StringIO(sample, newline="\n"))
        reader = csv.reader(lines, delimiter=separator)
        rows = [(row, reader.line_num) for row in islice(reader, 50) if any(map(str.strip, row))]
        rows = [(row, line) for row, line in rows if not row[0].startswith(("#{", "# ", "sep="))]
        filled = [sum(bool(cell.strip()) for cell in row) for row, _ in rows]
        widths = Counter(len(row) for row, _ in rows)
        for place, ((row, line), count) in enumerate(zip(rows[:10], filled, strict=False)):
            usual = max(widths, key=lambda width: (widths[width], width))
            below = [cells for cells, _ in rows[place + 1 : place + 12]]
            if count > max(filled[:10]) / 2 and (len(row) >= usual or count > 2 or count == max(filled)):
                if _is_title(row, below):
                    continue
                spaced = len(row) > 1 and all(c[:1] in " " for r in (row, *below[:1]) for c in r[1:])
                rank = len(row) > 1, _names_columns(row), -line, len(row)
                found.append((rank, Header(_distinct(row), separator, line, spaced)))
                break
    return max(found, key=lambda entry: entry[0])[1] if found else None


def _names_columns(row: list[str]) -> bool:
    """Whether a row has a name that we know, and no number."""
    known = any(columns.plain(cell) in _KNOWN for cell in row if len(cell) < 64 and cell[-1:] != ":")
    return known and not any(re.match(r"\s*-?\d", cell) for cell in row)


def _is_title(row: list[str], below: list[list[str]]) -> bool:
    """Whether the names come soon after this row. If they come again, they are values in a column."""
    named = [] if _names_columns(row) else list(map(_names_columns, below))
    return any(named[:3]) and sum(named) == 1


def _distinct(cells: list[str]) -> list[str]:
    names: list[str] = []
    for number, cell in enumerate(cells):
        name = cell.strip().strip('"“”') or f"Unnamed: {number}"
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
    chosen = [pl.nth(header.names.index(name)).alias(name) for name in wanted]
    if header.spaced and b'"' in block:
        frame = _parse_typed(path, block, header).select(chosen)
    else:
        try:
            frame = scan.select(chosen).collect()
        except pl.exceptions.PolarsError:
            frame = _parse_typed(path, block, header).select(chosen)
        frame = frame.select(pl.all().str.strip_chars_start(" ")) if header.spaced else frame
    # Blank rows, a closing code fence, and the header again where two files were joined.
    first = pl.first().fill_null("").str.strip_chars(" \t\r\ufeff")
    if frame.select(first.is_in(["", "```", wanted[0]]).any()).item():
        again = pl.all_horizontal(
            pl.nth(place).fill_null("").str.strip_chars(" \r\ufeff") == name
            for place, name in enumerate(wanted)
        )
        filled = pl.any_horizontal(~pl.all().str.strip_chars().is_in(["", "```"]))
        frame = frame.filter(filled & ~again) if only is None else frame.filter(filled)
    return frame


def _parse_typed(path: Path, block: bytes, header: Header) -> pl.DataFrame:
    """The slow way, which takes spaces before quotes, and empty cells past the header's last."""
    width, rows = len(header.names), []
    lines = io.StringIO(block.decode(errors="replace"), newline="")
    try:
        for row in csv.reader(lines, delimiter=header.separator, skipinitialspace=header.spaced, strict=True):
            if any(map(str.strip, row[width:])):
                raise _malformed(path, f"the row that starts {row[0][:40]!r} has more cells than the header")
            rows.append(row[:width] + [""] * (width - len(row)))
    except csv.Error as error:
        raise _malformed(path, str(error)) from None
    return pl.DataFrame(rows, dict.fromkeys(header.names, pl.String), orient="row")


def _decimal_columns(frame: pl.DataFrame) -> list[str]:
    """The columns of numbers in which some cell is written as 0,5. A response can be "1,5" too, and stays."""
    names = []
    for column in frame:
        if columns.plain(column.name) not in _TEXTS and (commas := column.str.contains(_DECIMAL)).any():
            found, strays = values.numbers(column.filter(~commas))
            if commas.sum() + found.count() >= strays:
                names.append(column.name)
    return names


def _grouped_columns(frame: pl.DataFrame) -> list[pl.Series]:
    """The columns of numbers in which some cell is written as 1.200 or 1.200,5."""
    return [
        column
        for column in frame
        if columns.plain(column.name) not in _TEXTS
        and column.str.contains(_GROUPED).any()
        and column.str.contains(r"^\s*[-+−]?[\d.,]+\s*$").sum() > (column != "").sum() / 2
    ]


def _decimal_mark(path: Path, frame: pl.DataFrame, separator: str, known: str | None) -> str | None:
    """Spreadsheets in many countries write 0,5 for 0.5. Without semicolons, 1,200 alone does not show it."""
    found = [frame[name] for name in _decimal_columns(frame)]
    grouped = _grouped_columns(frame) if known is None else []
    if (found and separator == ";") or any(column.str.contains(_SURELY_GROUPED).any() for column in grouped):
        return ","
    if any((c.str.contains(_DECIMAL) & ~c.str.contains(values.THOUSANDS)).any() for c in found):
        # Beside decimal points, a cell such as "0,1" is a list.
        shares = (column.str.contains(_SURELY_POINT).mean() for column in frame)
        if not (separator == "," and any(share > 0.5 for share in shares)):  # type: ignore[operator]
            return ","
    if known or any(column.str.contains(_SURELY_POINT).any() for column in frame):
        return "."
    if grouped and separator == ";":
        raise _ambiguous(path, grouped[0])
    return None


def _with_decimal_points(path: Path, frame: pl.DataFrame, marks: str | None) -> tuple[pl.DataFrame, str]:
    """`marks`, here and in the result, is ".," once a value such as 1.200,5 has shown what points are."""
    grouped = _grouped_columns(frame)
    if grouped and marks != ".," and not any(c.str.contains(_SURELY_GROUPED).any() for c in grouped):
        raise _ambiguous(path, grouped[0])
    frame = frame.with_columns(
        c.str.replace_all(".", "", literal=True).zip_with(c.str.contains(_GROUPED).fill_null(False), c)
        for c in grouped
    )
    pointed = (frame[name].str.replace(_DECIMAL, "${1}.${2}") for name in _decimal_columns(frame))
    return frame.with_columns(pointed), ".," if grouped else marks or ","


def _ambiguous(path: Path, column: pl.Series) -> InputError:
    value = column.filter(column.str.contains(_GROUPED))[0].strip()
    return InputError(
        f"{path}: {value} in {column.name!r} is ambiguous, since files with semicolons or decimal commas "
        "put points between thousands. Save it without thousands separators, or with commas between cells."
    )


def _malformed(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path}: not valid CSV: {cause}. Put quotes around cells that hold separators, quotes or line "
        "breaks, or save the table as JSONL or Parquet."
    )
