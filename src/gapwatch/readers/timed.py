"""A table of numbers that has times and no step."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers import values
from gapwatch.readers.frames import coalesce
from gapwatch.readers.log import Log, note, scratch, skip

TIME_ORDER = "time order"


def in_time_order(
    frames: Callable[[Source, str | None], Iterable[pl.DataFrame]], roles: Mapping[str, str], source: Source
) -> Log:
    """Make each distinct time a step. `frames(tally, only)` reads the table, as `read_file` does."""
    name = roles["time"]
    parts = [frame[name].to_frame() for frame in frames(scratch(source), name) if name in frame]
    given = pl.concat(parts, how="vertical_relaxed", rechunk=True).to_series()
    day_first = values.is_day_first(given)

    def parse(column: pl.Series) -> pl.Series:
        try:
            return values.times(column, day_first)[0]
        except values.AmbiguousDates as error:
            raise InputError(f"{source.path}: {error}") from None

    every = parse(given).drop_nulls()
    if not len(every):
        raise InputError(
            f"{source.path}: the column {name!r} holds no times. Write them as YYYY-MM-DD HH:MM:SS or in "
            "Unix time, or name another column with --column time=NAME."
        )
    distinct = every.sort().unique(maintain_order=True)
    note(source, f"There is no step column, so each distinct time in {name!r} is a step, counted from 0.")

    def steps(times: pl.Series) -> pl.Series:
        return distinct.search_sorted(times, side="left").cast(pl.Int64).alias(TIME_ORDER)

    def timed() -> Iterator[pl.DataFrame]:
        for frame in frames(source, None):
            if name not in frame:
                skip(source, "rows with no time", frame.height)
                continue
            times = parse(frame[name])
            skip(source, "rows with no time", times.null_count())
            frame = frame.with_columns(times, steps(times))
            yield frame.filter(times.is_not_null()) if times.null_count() else frame

    unsorted = None if every.is_sorted() else steps(every)
    return Log(coalesce(timed()), {"step": TIME_ORDER, **roles}, len(every), unsorted)
