"""A user's recorded traffic."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np
import polars as pl

from gapwatch.arrays import Floats, Ints
from gapwatch.autoscale.series import DAY, Series
from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers import columns, values
from gapwatch.readers.files import KINDS, read_file, suffix
from gapwatch.readers.log import skip

MOST_DAYS, MOST_DOMAINS = 3 * 366, 32
_MOST_UNREADABLE = 0.01  # of a column. A few, such as a row of totals, are left out and counted
_MINUTE = 60_000_000  # microseconds


def read(path: str | os.PathLike[str], domains: Sequence[str] | None = None) -> dict[str, Series]:
    """Each domain's traffic by the minute, all with one start and length, and NaN in the gaps.

    The table has a time column, and a column of traffic for each domain or a `domain` column beside one of
    traffic. A single series drives all of `domains`. Rows may be in any order and may repeat. Several in one
    minute are averaged.
    """
    source = Source(path=os.fspath(path), format="traffic")
    table = _table(Path(path).expanduser(), source)
    try:
        table, time = _timed(table, source)
        tracks = _tracks(table, time, domains, source)
        found = _on_one_grid(tracks)
    except InputError as error:
        raise InputError(f"{source.path}: {error}") from None
    for sentence in source.notes:
        logging.getLogger("gapwatch").warning("%s: %s", source.path, sentence)
    for what, count in source.skipped.items():
        logging.getLogger("gapwatch").warning("%s: left out %s: %s.", source.path, what, f"{count:,}")
    if domains is None:
        return found
    return {name: found[columns.find(name, found) or next(iter(found))] for name in domains}


def _table(path: Path, source: Source) -> pl.DataFrame:
    if path.is_dir() or suffix(path) not in KINDS:
        raise InputError(f"{source.path} is not a CSV, TSV, JSONL or Parquet file. Give one of traffic.")
    frames = list(read_file(path, source))
    if not frames:
        raise InputError(f"{source.path} has no rows. Give a header, and then a time and a value in each.")
    return pl.concat(frames, how="diagonal_relaxed")


def _timed(table: pl.DataFrame, source: Source) -> tuple[pl.DataFrame, pl.Series]:
    """The other columns and the times, of the rows that have one."""
    name = columns.recognise(table, {}).get("time", table.columns[0])
    time, _ = values.times(table[name])
    if not time.count():  # a spreadsheet's serial numbers, whatever the column is called
        time, _ = values.times(table[name].alias("date"))
    if time.null_count() > max(_MOST_UNREADABLE * len(time), 1) or not time.count():
        stray = str(table[name].filter(time.is_null())[0])[:40]
        raise InputError(
            f"{name!r} holds {stray!r}, which is not a time. Name the time column `timestamp`, "
            "and write it as YYYY-MM-DD HH:MM:SS or in Unix time."
        )
    if values.times(pl.Series([name]), day_first=True)[0].count():
        raise InputError("there is no header. Start the file with a line such as `timestamp,requests`.")
    skip(source, "rows with no time", time.null_count())
    return table.drop(name).filter(time.is_not_null()), time.drop_nulls().alias("time")


def _tracks(
    table: pl.DataFrame, time: pl.Series, domains: Sequence[str] | None, source: Source
) -> dict[str, pl.DataFrame]:
    """For each series that is wanted, its times and values."""
    label = columns.find("domain", table.columns)
    numeric = [
        column.name
        for column in table
        if column.name != label
        and (not columns.is_bookkeeping(column.name) or column.name in (domains or ()))
        and values.numbers(column)[0].count()
    ]
    if not numeric:
        raise InputError(
            f"there is no column of numbers beside the times, among [{columns.listing(table.columns)}]. "
            "Add one of traffic, such as `requests`."
        )
    if label and len(numeric) > 1:
        raise InputError(f"any of {columns.listing(numeric)} could be the traffic. Keep only one of them.")
    labels = _one_spelling(values.labels(table[label])) if label else None
    names = numeric if labels is None else labels.drop_nulls().unique().sort().to_list()
    if domains is not None and len(names) > 1:
        for domain in domains:
            if columns.find(domain, names) is None:
                raise InputError(
                    f"there is no traffic for the domain {domain!r}, only for {columns.listing(names)}. "
                    "Give a column for each domain, or a single one for all."
                )
        names = [columns.find(domain, names) for domain in domains]
    if not 0 < len(names) <= MOST_DOMAINS:
        raise InputError(f"it has {len(names):,} series. Give one for each domain, {MOST_DOMAINS} at most.")
    if labels is None:
        return {name: _track(name, time, table[name], source) for name in names}
    skip(source, "rows with no domain", labels.null_count())
    return {
        name: _track(name, time.filter(labels == name), table[numeric[0]].filter(labels == name), source)
        for name in names
    }


def _one_spelling(labels: pl.Series) -> pl.Series:
    """Spell `payments`, `Payments` and `PAYMENTS` as whichever is commonest."""
    usual: dict[str, str] = {}
    counts = labels.drop_nulls().alias("name").value_counts().sort("count", "name", descending=True)
    spellings = {
        name: usual.setdefault(columns.plain(normalize("NFKC", name)) or name, name)
        for name in counts["name"]
    }
    return labels.replace(spellings)


def _track(name: str, time: pl.Series, column: pl.Series, source: Source) -> pl.DataFrame:
    found, strays = values.numbers(column)
    if strays > max(_MOST_UNREADABLE * len(column), 1):
        raise InputError(
            f"{strays:,} values of {name!r} are not numbers. Write them as 1200 or 0.5, with a decimal point "
            "and no unit."
        )
    skip(source, f"values of {name!r} that are not numbers", strays)
    track = pl.DataFrame({"time": time, "value": found}).drop_nulls().unique().sort("time", "value")
    if len(track) < 2:
        raise InputError(f"too little history: {name!r} has under two values. Give a day's or more.")
    for at, value in track.filter(pl.col("value") < 0).head(1).iter_rows():
        raise InputError(
            f"{name!r} is {value:g} at {at:%F %T}, but traffic is never negative. Leave unknown values empty."
        )
    if len(twice := track.filter(pl.col("time").is_duplicated())):
        raise InputError(
            f"{name!r} has duplicate times with different values: {twice['value'][0]:g} and "
            f"{twice['value'][1]:g} at {twice['time'][0]:%F %T}. Keep one, or add them up if they are from "
            "several servers. If the clocks went back then, write times in UTC or with their offset."
        )
    changes = np.diff(track["value"].to_numpy())
    if len(changes) >= DAY and (changes < 0).mean() < 0.002 and (changes > 0).mean() > 0.5:
        raise InputError(f"{name!r} hardly ever falls, so it is a running total. Export its rate instead.")
    return track


def _on_one_grid(tracks: dict[str, pl.DataFrame]) -> dict[str, Series]:
    minutes = {
        name: _minutes(name, track["time"].dt.epoch("us").to_numpy()) for name, track in tracks.items()
    }
    start, last = min(int(m[0]) for m in minutes.values()), max(int(m[-1]) for m in minutes.values())
    if last - start > MOST_DAYS * DAY:
        raise InputError(
            f"the times run from {np.datetime64(start, 'm')} to {np.datetime64(last, 'm')}, which is over "
            f"{MOST_DAYS:,} days. Correct a stray date, or keep the recent part."
        )

    def averaged(index: Ints, found: Floats) -> Floats:
        counts = np.bincount(index, minlength=last - start + 1)
        return np.asarray(np.bincount(index, found, len(counts)) / np.where(counts > 0, counts, np.nan))

    return {
        name: Series(start, averaged(minutes[name] - start, track["value"].to_numpy()))
        for name, track in tracks.items()
    }


def _minutes(name: str, micros: Ints) -> Ints:
    """The minute that each of some rising times stands for."""
    step = np.quantile(np.diff(micros), 0.25, method="lower") / _MINUTE  # gaps are the longer steps
    if step > 1.1:
        raise InputError(
            f"{name!r} has a value every {step:.4g} minutes, and that resolution is too coarse to forecast "
            "5 minutes ahead. Export it with a value every minute, or more often."
        )
    if step < 0.75:
        return micros // _MINUTE
    # A sampler that wavers around the turn of the minute would leave some minutes empty and others doubled.
    usual = np.angle(np.exp(2j * np.pi * (micros % _MINUTE) / _MINUTE).mean()) / (2 * np.pi)
    return np.asarray(np.round(micros / _MINUTE - ((usual + 0.05) % 1 - 0.05)), dtype=np.int64)
