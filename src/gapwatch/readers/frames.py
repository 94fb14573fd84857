"""Raw frames: a source's rows under its own column names, a few megabytes at a time."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec
import polars as pl

CHUNK_BYTES = 8_000_000
_NARROW_BYTES = 1024
JSON = pl.Extension("arrow.json", pl.String(), "")
"""The type of a column that holds one JSON document a cell, as uneven chat messages need."""

ASIDE = r"[ \t]*(?://|#|```)[^\n]*"
"""A line that people add to a file of JSON: a comment or a code fence."""
_NOT_JSON = re.compile(rf'("(?:[^"\\]++|\\.?)*+"?)|,(?=\s*+[]}}])|^{ASIDE}', re.MULTILINE | re.DOTALL)


def is_json(dtype: Any) -> bool:
    return isinstance(dtype, pl.Extension) and dtype.ext_name() == "arrow.json"


def parse_json(document: bytes | str) -> Any:
    """Parse JSON as Python writes it, with bare NaN and lone surrogates. Raises ValueError."""
    try:
        return msgspec.json.decode(document)
    except (ValueError, RecursionError):
        text = document if isinstance(document, str) else document.decode("utf-8-sig", "replace")
        try:
            return json.loads(text, strict=False)
        except RecursionError:
            raise ValueError("nested too deeply") from None


def parse_saved(document: bytes) -> Any:
    """`parse_json` for a file's own text, which a person may have edited or saved again.

    >>> parse_saved(b'// mine\\n{"a": [1, ",]",],}')
    {'a': [1, ',]']}
    """
    try:
        return parse_json(document)
    except ValueError:
        return parse_json(_NOT_JSON.sub(r"\1", document.decode("utf-8-sig", "replace")))


def strings(name: str, values: Sequence[str | None]) -> pl.Series:
    """A String column. A lone surrogate, which Arrow cannot hold, becomes U+FFFD."""
    try:
        return pl.Series(name, values, pl.String)
    except (UnicodeError, TypeError):
        return pl.Series(name, [value and _mend(value) for value in values], pl.String)


def _mend(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def from_records(records: Sequence[Mapping[Any, Any]]) -> pl.DataFrame:
    """A frame from dicts whose keys and value types may differ from one to the next."""
    keys = dict.fromkeys(chain.from_iterable(records))
    return from_columns((_mend(str(key)), [record.get(key) for record in records]) for key in keys)


def from_columns(columns: Iterable[tuple[str, list[Any] | pl.Series]]) -> pl.DataFrame:
    flat = (series for name, values in columns for series in _column(name, values))
    return pl.DataFrame({series.name: series for series in flat})


def _column(name: str, values: list[Any] | pl.Series) -> Iterator[pl.Series]:
    if isinstance(values, pl.Series):
        yield values.alias(name)
        return
    types = set(map(type, values))
    if any(hasattr(kind, "tolist") for kind in types):  # NumPy's scalars and arrays
        values = [_plain(value) if hasattr(value, "tolist") else value for value in values]
        types = set(map(type, values))
    types.discard(type(None))
    if types <= {str}:
        yield strings(name, values)
    elif types == {bool}:
        yield pl.Series(name, values, pl.Boolean)
    elif types == {int} and all(value is None or abs(value) < 2**63 for value in values):
        yield pl.Series(name, values, pl.Int64)
    elif float in types and types <= {int, float}:
        yield pl.Series(name, values, pl.Float64, strict=False)
    elif types == {dict} and _is_record(keys := dict.fromkeys(k for v in values if v for k in v)):
        for key in keys:
            yield from _column(
                _mend(f"{name}.{key}"), [value.get(key) if value else None for value in values]
            )
    elif types & {list, tuple, dict}:
        yield strings(name, [None if value is None else to_json(value) for value in values]).ext.to(JSON)
    else:
        yield strings(name, [None if value is None or value != value else str(value) for value in values])


def _is_record(keys: Iterable[Any]) -> bool:
    """Whether these are the fields of a small record of values, and not of a message or a look-up table."""
    names = set(keys)
    return len(names) <= 256 and not names & {"role", "content"}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def to_json(value: Any) -> str:
    try:
        return msgspec.json.encode(value, enc_hook=_plain).decode()
    except (UnicodeError, TypeError):
        return json.dumps(value, default=_plain, ensure_ascii=False, separators=(",", ":"), skipkeys=True)


def unnest(frame: pl.DataFrame) -> pl.DataFrame:
    """Spread struct columns out as `outer.inner`, as `from_records` does with dicts."""
    for name, dtype in frame.schema.items():
        if isinstance(dtype, pl.Struct) and _is_record(field.name for field in dtype.fields):
            fields = frame[name].struct.unnest().select(pl.all().name.prefix(f"{name}."))
            frame = frame.drop(name).with_columns(unnest(fields))
    return frame


def from_pandas(frame: Any) -> pl.DataFrame:
    """Convert by column, because one object column of mixed values would make Arrow refuse the whole."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if named:
        frame = frame.reset_index(named)
    return from_columns(
        (str(name), pl.Series(pl.from_pandas(column.reset_index(drop=True))))
        if column.dtype != object
        else (str(name), column.where(column.notna(), None).tolist())
        for name, column in frame.items()
    )


def in_slices(take: Callable[[int, int], pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Call `take(offset, length)` until the rows run out, with lengths that give about CHUNK_BYTES.

    Narrow rows come in larger slices, because each call on a Parquet file decodes whole row groups.
    """
    offset, length = 0, 512
    while (frame := take(offset, length)).height:
        yield unnest(frame)
        if frame.height < length:
            return
        offset += length
        row_bytes = (frame.estimated_size() + 1) / length
        if row_bytes <= _NARROW_BYTES and _is_mostly_numbers(frame):
            length = int(min(length * 512, 16 * CHUNK_BYTES / row_bytes))
        else:
            length = max(1, min(length * 16, int(CHUNK_BYTES / row_bytes)))


def _is_mostly_numbers(frame: pl.DataFrame) -> bool:
    """Text can grow a thousandfold over a run, so the first rows say little of the size of later ones."""
    return 2 * sum(c.estimated_size() for c in frame if c.dtype.is_numeric()) > frame.estimated_size()


def coalesce(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join small neighbors that have one schema, since converting a frame has a fixed cost."""
    held: list[pl.DataFrame] = []
    size, schema = 0.0, None
    for frame in frames:
        shape = frame.columns, frame.dtypes
        if held and shape != schema:
            yield pl.concat(held, rechunk=len(held) > 8)
            held, size = [], 0
        held.append(frame)
        size, schema = size + frame.estimated_size(), shape
        if size >= CHUNK_BYTES * 0.75:
            yield pl.concat(held, rechunk=len(held) > 8)
            held, size = [], 0
    if held:
        yield pl.concat(held, rechunk=len(held) > 8)
