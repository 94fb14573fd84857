"""The `*monitor.csv` files of Stable-Baselines3: one row an episode, and one file an environment."""

import csv
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers import columns, delimited, values
from gapwatch.readers.files import read_blocks
from gapwatch.readers.folders import is_evaluation, one_run
from gapwatch.readers.log import Log, note, nothing_read, skip

STEP, TIME, LENGTH = "timesteps so far", "t_start + t", "episode_length"
_LAUNCH = "launch number"


def open_log(found: Sequence[Path], chosen: Mapping[str, str], source: Source) -> Log:
    root = Path(source.path).expanduser()
    files = [file for file in found if not is_evaluation(str(file.relative_to(root)))] or found
    if others := [str(file.relative_to(root)) for file in found if file not in files]:
        note(source, f"Left out, as not the training run: {columns.listing(others, 5)}.")
    one_run((file.parent for file in files), source)
    parts = [part for file in files if (part := _episodes(file, source)) is not None]
    if not parts:
        raise nothing_read(source)
    table = pl.concat(parts, how="diagonal_relaxed")
    # Only the first launch has a known start. Environments of a later one start together.
    table = table.sort(_LAUNCH, TIME, "t", maintain_order=True).drop(_LAUNCH, "t")
    table = table.with_columns(pl.col(LENGTH).cum_sum().alias(STEP))
    if table["env_id"].n_unique() == 1:
        table = table.drop("env_id")
    roles = {"step": STEP, "reward": "r"} | ({"time": TIME} if table[TIME].count() else {})
    for role, name in chosen.items():
        if (column := columns.find(LENGTH if name == "l" else name, table.columns)) is None:
            raise columns.no_such_column(source.path, role, name, table.columns)
        roles[role] = column
    note(
        source, "Each row is an episode. Its step is the total length of the episodes that had ended by then."
    )
    steps = values.steps(table[roles["step"]]).drop_nulls()
    table = table if "time" in roles else table.drop(TIME)
    return Log(iter([table]), roles, table.height, None if steps.is_sorted() else steps)


def _episodes(path: Path, source: Source) -> pl.DataFrame | None:
    blocks = read_blocks(path, source)
    first = next(blocks, b"").removeprefix(b"\xef\xbb\xbf")
    # A spreadsheet splits the header's JSON into cells and doubles its quotes.
    top = first[:4096].decode(errors="replace").replace('"', "")
    start, env = re.search(r"#\{.*?t_start: *([\d.]+)", top), re.search(r"env_id: *([^,;\t}\n]+)", top)
    if re.match(r"-?[\d.]+(e[-+]?\d+)?,\d+,", top):  # with override_existing=False, a new file has no header
        extras = range(1, len(next(csv.reader([top.partition("\n")[0].strip()]))) - 2)
        first = ",".join(["r,l,t", *(f"info_{number}" for number in extras)]).encode() + b"\n" + first

    first = re.sub(rb'(?m)^"?#\{[^\n]*\n', b"", first, count=1)
    frames = list(delimited.read(path, chain([first], blocks), source, None))
    if not frames:
        return None
    table = pl.concat(frames, how="vertical_relaxed")
    names = [columns.find(name, table.columns) for name in "rlt"]
    if None in names:
        raise InputError(
            f"{path}: a monitor file has the columns r, l and t, but this has "
            f"{columns.listing(table.columns)}. To read it as a plain table, rename it."
        )
    table = table.rename(dict(zip(filter(None, names), ("r", LENGTH, "t"), strict=True)))
    table = table.with_columns(values.steps(table[LENGTH]), values.numbers(table["t"])[0])
    sound = table.filter(pl.col(LENGTH) > 0, pl.col("t").is_not_null())
    skip(source, "episodes with no length or time", table.height - sound.height)
    if not sound.height:
        return None
    # `t` starts again when a new launch appends to the file.
    launch = (pl.col("t").diff() < 0).fill_null(False).cum_sum()
    began = pl.lit(float(start[1]) if start else None, pl.Float64)
    return sound.with_columns(
        launch.alias(_LAUNCH),
        pl.when(launch == 0).then(began + pl.col("t")).alias(TIME),
        env_id=pl.lit(env[1].strip() if env else None, pl.String),
    )
