"""Numbers, steps, times and labels out of columns of any type."""

import polars as pl

from gapwatch.errors import InputError
from gapwatch.readers.frames import is_json

THOUSANDS = r"^\s*[-+]?[1-9]\d{0,2}([,\s]\d{3})+(\.\d+)?\s*$"
_LARGEST = 1e100
"""Beyond this, a number stands in for infinity, as `nan_to_num` writes it, and its square would overflow."""
_MISSING = ["", "-", "--", "n/a", "#n/a", "na", "<na>", "nan", "none", "null"]
_TRUTH = dict.fromkeys(["true", "yes", "pass", "passed"], 1.0) | dict.fromkeys(
    ["false", "no", "fail", "failed"], 0.0
)
_NOT_JUST_WORDS = rf"(?i)\d|^\s*([-+−]?(inf|infinity|nan)|−+|{'|'.join([*_MISSING, *_TRUTH])})\s*$"

TIME = pl.Datetime("us", "UTC")
_UNIX_SECONDS = (3e8, 5e9)  # 1979 to 2128. Smaller numbers are durations or counts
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
            text = text.str.strip_chars().str.to_lowercase().str.replace("−", "-", literal=True)
            grouped = text.str.contains(THOUSANDS).fill_null(False)
            text = text.str.replace_all(r"[,\s]", "").zip_with(grouped, text)
            truth = text.replace_strict(_TRUTH, default=None, return_dtype=pl.Float64)
            found = text.cast(pl.Float64, strict=False).fill_null(truth)
            strays = int((found.is_null() & ~text.is_in(_MISSING)).sum())
    else:
        return pl.Series(column.name, dtype=pl.Float64).extend_constant(None, len(column)), column.count()
    if column.dtype.is_integer() or found.abs().sum() <= _LARGEST:  # NaN and infinity both reach the sum
        return found, strays
    found = found.fill_nan(None)
    infinite = (found.abs() > _LARGEST).fill_null(False)
    return found.set(infinite, None), strays + int(infinite.sum())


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
    `day_first`, or else the other dates of the column, or else raise `AmbiguousDates`.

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
    return None if first == second else first


def _from_unix(found: pl.Series) -> pl.Series:
    value, (low, high) = pl.first(), _UNIX_SECONDS
    units = (pl.when(value.is_between(low * u, high * u)).then(value * (1e6 / u)) for u in (1, 1e3, 1e6, 1e9))
    micros = found.to_frame("value").select(pl.coalesce(units).round().cast(pl.Int64)).to_series()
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
    blank = (text == "").fill_null(False)
    return text.set(blank, None) if blank.any() else text
