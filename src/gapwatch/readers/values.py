"""Numbers, steps, times and labels out of columns of any type."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from gapwatch.errors import InputError
from gapwatch.readers.frames import is_json

THOUSANDS = r"^\s*[-+]?[1-9]\d{0,2}([,\s'’]\d{3})+(\.\d+)?\s*$"
_LARGEST = 1e100
"""Beyond this, a number stands in for infinity, as `nan_to_num` writes it, and its square would overflow."""
_MISSING = ["", "-", "--", "n/a", "#n/a", "na", "<na>", "nan", "none", "null"]
# Spreadsheets save booleans in their own language.
TRUE = ["true", "yes", "pass", "passed", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "истина"]
FALSE = ["false", "no", "fail", "failed", "falsch", "faux", "falso", "onwaar", "ложь"]
_TRUTH = dict.fromkeys(TRUE, 1.0) | dict.fromkeys(FALSE, 0.0)
_AS_TEXT = r"""^(?:="(.*)"|'([-+\d.].*))$"""  # the two ways to make a spreadsheet keep digits as they are
ROUNDED = r"^\d(\.\d{1,5})?E\+[1-9]\d$"
"""A long id after a spreadsheet took it for a number, and dropped most of its digits."""
ROUNDED_REMEDY = "Go back to the original file, and import the column as text."
_NOT_JUST_WORDS = rf"(?i)\d|^\s*([-+−]?(inf|infinity|nan)|−+|{'|'.join([*_MISSING, *_TRUTH])})\s*$"

TIME = pl.Datetime("us", "UTC")
_UNIX_SECONDS = (3e8, 5e9)  # 1979 to 2128. Smaller numbers are durations or counts
_SERIAL_DAYS, _SERIAL_1970 = (30_000, 80_000), 25_569  # as spreadsheets count, 1982 to 2119
_DAY_AND_MONTH = r"^\s*(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})\b"
_CLOCKS = ("T%H:%M:%S%.f%#z", "T%H:%M:%S%.f", "T%H:%M%#z", "T%H:%M", "T%I:%M:%S%.f%p", "T%I:%M%p", "")


class AmbiguousDates(InputError):
    """Dates such as 01/02/2026, with nothing to tell the day from the month. The message names no file."""


def is_text(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum)


def is_number(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype == pl.Boolean


def numbers(column: pl.Series) -> tuple[pl.Series, int]:
    """The column as finite floats or null, and how many values were neither numbers nor marks of absence.

    >>> found, strays = numbers(pl.Series(["1.5", " True", "NaN", "n/a", "oops", "inf"]))
    >>> found.to_list(), strays
    ([1.5, 1.0, None, None, None, None], 2)
    """
    strays = 0
    if is_number(column):
        found = column.cast(pl.Float64)
    elif is_text(column) or is_json(column.dtype):
        text = column.ext.storage().str.strip_chars('"') if is_json(column.dtype) else column.cast(pl.String)
        found = text.cast(pl.Float64, strict=False)
        if not found.count() and not text.str.contains(_NOT_JUST_WORDS).any():
            return found, text.count()
        if found.null_count() > text.null_count() + (text == "").sum():
            left = (found.is_null() & text.is_not_null()).arg_true()
            more, strays = _from_typed(text.gather(left), beside_numbers=found.count() > 0)
            found = found.scatter(left, more)
    else:
        return pl.Series(column.name, dtype=pl.Float64).extend_constant(None, len(column)), column.count()
    if column.dtype.is_integer() or found.abs().sum() <= _LARGEST:  # NaN and infinity both reach the sum
        return found, strays
    found = found.fill_nan(None)
    infinite = (found.abs() > _LARGEST).fill_null(False)
    return found.set(infinite, None), strays + int(infinite.sum())


def _from_typed(text: pl.Series, *, beside_numbers: bool) -> tuple[pl.Series, int]:
    """Numbers as people type them and spreadsheets show them."""
    truth = text.str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Float64)
    if not truth.null_count():  # the usual case, and much quicker
        return truth, 0
    cell = pl.first()
    tidy = cell.str.normalize("NFKC").str.strip_chars().str.to_lowercase().str.replace(_AS_TEXT, "${1}${2}")
    tidy = tidy.str.replace("^[−–]", "-")
    if beside_numbers:  # alone, (1) and (2) are more likely the names of choices
        tidy = tidy.str.replace(r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$", "-${1}${2}")
    digits = pl.when(cell.str.contains(THOUSANDS)).then(cell.str.replace_all(r"[,\s'’]", "")).otherwise(cell)
    number = digits.str.replace(r"\s?%$", "e-2").cast(pl.Float64, strict=False)
    number = number.fill_null(cell.replace_strict(_TRUTH, default=None, return_dtype=pl.Float64))
    table = text.to_frame("cell").select(tidy).select(number, absent=cell.is_in(_MISSING))
    return table["cell"], int((table["cell"].is_null() & ~table["absent"]).sum())


def number(value: Any) -> Any:
    """One value of a record, with text read as in `numbers`. Other text gives None, and the rest stays.

    >>> number("0.5"), number("FALSE"), number("soon"), number(3), number(None)
    (0.5, 0.0, None, 3, None)
    """
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return float(value)
    typed = any(map(str.isdigit, value[:8]))
    return numbers(pl.Series([value]))[0][0] if typed else _TRUTH.get(value.strip().lower())


def whole(value: Any) -> int | None:
    """One value as a whole number, if it is one: 12, 12.0 or "12"."""
    found = number(value)
    return int(found) if isinstance(found, int | float) and abs(found) < 2**63 and found % 1 == 0 else None


def steps(column: pl.Series) -> pl.Series:
    """The column as whole numbers, null where it holds anything else."""
    if column.dtype.is_integer():
        return column.cast(pl.Int64, strict=False)
    found, _ = numbers(column)
    return found.set((found != found.floor()).fill_null(False), None).cast(pl.Int64, strict=False)


def times(column: pl.Series, day_first: bool | None = None) -> tuple[pl.Series, int]:
    """The column as UTC times or null, and how many values were neither times nor marks of absence.

    It takes dates and datetimes, their usual spellings, and Unix time in seconds or any finer unit. A time
    with an offset is an instant, and one without is taken as it stands. Dates such as 01/02/2026 follow
    `day_first`, or else the other dates of the column, or else raise `AmbiguousDates`; with dots, the day is
    first. A spreadsheet's serial numbers count if the column's name has "date" in it.

    >>> found, strays = times(pl.Series(["2026-01-02 03:00+02:00", "1767315600000", "n/a", "soon"]))
    >>> found.dt.strftime("%F %R").to_list(), strays
    (['2026-01-02 01:00', '2026-01-02 01:00', None, None], 1)
    """
    if isinstance(column.dtype, pl.Datetime | pl.Date):
        return column.cast(TIME), 0
    if not is_text(column):
        found, strays = numbers(column)
        unix = _from_unix(found)
        return unix, strays + found.count() - unix.count()
    text = column.cast(pl.String)
    found = _from_unix(text.cast(pl.Float64, strict=False))
    if found.null_count() > text.null_count():
        found = found.fill_null(_from_iso(text, text.drop_nulls().head(1)))
    left = (found.is_null() & text.is_not_null()).arg_true()
    if not len(left):
        return found, 0
    rest = text.gather(left).str.strip_chars()
    more = _from_spelling(rest, day_first).fill_null(_from_unix(numbers(rest)[0]))
    return found.scatter(left, more), int((more.is_null() & ~rest.str.to_lowercase().is_in(_MISSING)).sum())


def is_day_first(column: pl.Series) -> bool | None:
    """Whether dates such as 01/02/2026 start with the day. None if the column shows neither, or both."""
    if not is_text(column):
        return None
    text = column.cast(pl.String)
    parts = text.filter(text.str.contains(_DAY_AND_MONTH)).str.extract_groups(_DAY_AND_MONTH).struct.unnest()
    first, second = ((part.cast(pl.Int8, strict=False) > 12).any() for part in parts[:, :2])
    dotted = len(parts) > 0 and not text.str.contains(r"^\s*\d\d?[-/]").any()
    return True if dotted and not second else None if first == second else first


def _from_unix(found: pl.Series) -> pl.Series:
    value, (low, high) = pl.first(), _UNIX_SECONDS
    units = (pl.when(value.is_between(low * u, high * u)).then(value * (1e6 / u)) for u in (1, 1e3, 1e6, 1e9))
    serial = value.is_between(*_SERIAL_DAYS) & ("date" in found.name.lower())
    days = pl.when(serial).then(((value - _SERIAL_1970) * 86_400).round() * 1e6)
    micros = found.to_frame("value").select(pl.coalesce(*units, days).round().cast(pl.Int64)).to_series()
    return micros.cast(TIME).alias(found.name)


def _from_iso(text: pl.Series, example: pl.Series) -> pl.Series:
    """Parse the values that are spelled as `example` is, which is nearly always all of them."""
    if example.str.contains(r"^\d{4}-").all():
        for clock in _CLOCKS[:4]:
            layout = "%Y-%m-%d" + (clock if "T" in example[0] else clock.replace("T", " "))
            if _parse_time(example, layout).count():
                return _parse_time(text, layout)
    return pl.Series(text.name, dtype=TIME).extend_constant(None, len(text))


def _from_spelling(text: pl.Series, day_first: bool | None) -> pl.Series:
    short = text.filter(text.str.contains(_DAY_AND_MONTH))
    if len(short):
        day_first = is_day_first(short) if day_first is None else day_first
        if day_first is None:
            raise AmbiguousDates(
                f"a date such as {short[0][:40]!r} in {text.name!r} could start with the day or the month. "
                "Write dates as YYYY-MM-DD."
            )
        text = text.str.replace(_DAY_AND_MONTH, "${3}-${2}-${1}" if day_first else "${3}-${1}-${2}")
        text = text.str.replace(r"^(\d\d-\d\d?-\d\d?)\b", "20${1}")
    text = (
        text.str.to_uppercase()
        .str.replace(r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,?\s+", "")
        .str.replace(r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", "${1}-${2}-${3}")
        .str.replace(r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)", "${1}-${2}-${3}T${4}:${5}:${6}")
        .str.replace(r"^(\d\d?)[-\s]+([A-Z]{3})[A-Z]*[-\s,.]+(\d{4})", "${3}-${2}-${1}")
        .str.replace(r"^([A-Z]{3})[A-Z]*\.?\s+(\d\d?),?\s+(\d{4})", "${3}-${1}-${2}")
        .str.replace(r"^(\d{4}-\w+-\d\d?),?\s+", "${1}T")
        .str.replace(r"(:\d\d),(\d)", "${1}.${2}")
        .str.replace(r"(UTC|GMT)$", "")
        .str.replace_all(r"\s|UTC|GMT", "")
    )
    found = pl.Series(text.name, dtype=TIME).extend_constant(None, len(text))
    text = text.set(~text.str.contains(r"^\d{4}-"), None)
    for layout in (day + clock for day in ("%Y-%m-%d", "%Y-%b-%d") for clock in _CLOCKS):
        if found.null_count() > text.null_count():
            found = found.fill_null(_parse_time(text, layout))
    return found


def _parse_time(text: pl.Series, layout: str) -> pl.Series:
    return text.str.to_datetime(layout, time_unit="us", strict=False, cache=False).cast(TIME)


def labels(column: pl.Series) -> pl.Series:
    """The column as strings that name things, so that 7, 7.0 and " 7" are one label, and "" is none."""
    if is_json(column.dtype):
        column = column.ext.storage()
    elif column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        column = pl.Series(column.name, [None if v is None else str(v) for v in column.to_list()], pl.String)
    elif column.dtype.is_float():
        column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = column.cast(pl.String).str.strip_chars()
    if text.str.len_bytes().sum() > text.str.len_chars().sum():  # ASCII has no accents, and this is slow
        text = text.str.normalize("NFC")
    blank = (text == "").fill_null(False)
    return text.set(blank, None) if blank.any() else text


def ids(column: pl.Series) -> pl.Series:
    """`labels`, less what spreadsheets and columns of floats do to ids.

    >>> ids(pl.Series(["7.0", '="008"'])).to_list(), ids(pl.Series(["7.0", "7.1"])).to_list()
    (['7', '008'], ['7.0', '7.1'])
    """
    text = labels(column)
    if column.dtype.is_numeric() or not text.str.contains(r"""^['=]|\.0$""").any():
        return text
    text = text.str.replace(_AS_TEXT, "${1}${2}")
    return (
        text if text.str.contains(r"^-?\d+\.(\d\d|[1-9])").any() else text.str.replace(r"^(-?\d+)\.0$", "$1")
    )


def refuse_rounded(id_: str, path: Path) -> None:
    """For files that are joined to a run by id, where such an id would match nothing."""
    if re.match(ROUNDED, id_):
        raise InputError(f"{path}: a spreadsheet has rounded ids, as in {id_}. {ROUNDED_REMEDY}")
