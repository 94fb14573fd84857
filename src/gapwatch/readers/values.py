"""Numbers, steps and labels out of columns of any type."""

import polars as pl

from gapwatch.readers.frames import is_json

THOUSANDS = r"^\s*[-+]?[1-9]\d{0,2}([,\s]\d{3})+(\.\d+)?\s*$"
_LARGEST = 1e100
"""Beyond this, a number stands in for infinity, as `nan_to_num` writes it, and its square would overflow."""
_MISSING = ["", "-", "--", "n/a", "#n/a", "na", "<na>", "nan", "none", "null"]
_TRUTH = dict.fromkeys(["true", "yes", "pass", "passed"], 1.0) | dict.fromkeys(
    ["false", "no", "fail", "failed"], 0.0
)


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
