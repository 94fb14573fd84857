"""Any table, in memory, in a file or spread over a folder."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers import columns, values, verl
from gapwatch.readers.files import KINDS, read_file, read_or_skip, suffix
from gapwatch.readers.folders import drop_abandoned, is_evaluation, series_and_step
from gapwatch.readers.frames import coalesce, from_pandas, from_records, in_slices
from gapwatch.readers.log import Log, note, nothing_read, scratch, skip
from gapwatch.readers.resumes import last_attempt, resume_steps
from gapwatch.readers.timed import in_time_order

FILE_NAME, ROW_ORDER = "file name", "row order"


@dataclass(frozen=True)
class _Series:
    """Files that differ in name only by a step or a shard number."""

    name: str
    files: dict[Path, int | None]  # with the step that each name gives
    sample: pl.DataFrame  # the first rows
    sample_step: int | None


def from_memory(data: Any, chosen: Mapping[str, str], source: Source) -> Log:
    frame = as_frame(data)
    if not frame.height:
        raise nothing_read(source)
    sample = next(in_slices(frame.slice))
    roles = find_roles(sample, chosen, source, lambda: [])
    unsorted = None
    if "step" in roles:
        steps = steps_of(in_slices(frame.slice), roles["step"])
        unsorted = unsorted_steps(steps, roles, source)
    elif "time" in roles and not columns.has_text(roles):
        return in_time_order(lambda *_: in_slices(frame.slice), roles, source)
    return _log(in_slices(frame.slice), sample, roles, source, frame.height, unsorted)


def as_frame(data: Any) -> pl.DataFrame:
    library = type(data).__module__.partition(".")[0]
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.lazy().collect()
    if library == "pandas" and hasattr(data, "columns"):
        return from_pandas(data)
    if hasattr(data, "__arrow_c_stream__"):
        return pl.DataFrame(data)
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        return from_records(data)
    raise InputError(
        f"Cannot read a run from this {type(data).__name__}. Pass a path, a Polars or pandas DataFrame, "
        "an Arrow table or a list of dicts."
    )


def open_log(root: Path, found: Sequence[Path], chosen: Mapping[str, str], source: Source) -> Log:
    alone = len(found) == 1
    read = read_file if alone else read_or_skip
    series = _choose(_survey(root, found, source), chosen, source)
    files = {file: step for one in series for file, step in one.files.items()}
    sample = series[0].sample
    source.format = KINDS[suffix(next(iter(files)))]
    roles = find_roles(
        sample, chosen, source, lambda: (f for file in files for f in read(file, scratch(source)))
    )

    named = root.is_dir() and None not in files.values()
    if "step" not in roles and (named or (None not in files.values() and columns.has_text(roles))):
        roles["step"] = FILE_NAME
    by_name = roles.get("step") == FILE_NAME or (
        named and not alone and _named_by_step(series, roles, source)
    )
    order, rows, unsorted = list(files), None, None
    resumes: list[int] = []
    if by_name:
        _refuse_overlap({s.name: pl.Series(list(s.files.values())) for s in series}, series, source)
        order.sort(key=lambda file: files[file] or 0)
        if len(set(files.values())) == len(files):
            order = drop_abandoned(order, source)
    elif "step" in roles:
        step = roles["step"]
        steps = {file: steps_of(read(file, scratch(source), only=step), step) for file in files}
        _refuse_overlap({s.name: pl.concat(steps[file] for file in s.files) for s in series}, series, source)
        ranked = sorted(filter(len, steps.values()), key=lambda found: found[0])
        if all(before[-1] <= after[0] for before, after in pairwise(ranked)):
            order.sort(key=lambda file: steps[file][0] if len(steps[file]) else 0)
        else:
            note(
                source,
                f"{len(ranked):,} files overlap in steps, and were pooled as shards of one run. If they are "
                "separate runs, give the path of one.",
            )
        every = pl.concat(steps[file] for file in order)
        if len(files) == 1 and "episode" not in roles:
            resumes = resume_steps(every)
        rows, unsorted = len(every), None if resumes else unsorted_steps(every, roles, source)
    elif "time" in roles and not columns.has_text(roles):
        return in_time_order(
            lambda tally, only: (f for file in files for f in read(file, tally, only=only)), roles, source
        )

    def frames() -> Iterator[pl.DataFrame]:
        for file in order:
            for frame in read(file, source):
                if roles["step"] == FILE_NAME:
                    frame = frame.with_columns(pl.Series(FILE_NAME, [files[file]] * frame.height))
                yield frame

    kept = last_attempt(frames(), roles["step"], resumes, source) if resumes else frames()
    return _log(coalesce(kept), sample, roles, source, rows, unsorted)


def has_rollouts(root: Path, files: Sequence[Path], chosen: Mapping[str, str], source: Source) -> bool:
    """Whether any of the files holds responses from training, and not just numbers or tasks."""
    try:
        series = _survey(root, files, scratch(source))
    except InputError:
        return False
    return any(_holds_rollouts(one, columns.recognise(one.sample, chosen)) for one in series)


def _holds_rollouts(one: _Series, roles: Mapping[str, str]) -> bool:
    return columns.has_text(roles) and ("step" in roles or "reward" in roles or one.sample_step is not None)


def _survey(root: Path, files: Sequence[Path], source: Source) -> list[_Series]:
    """Group the files into series, and look at the start of each series."""
    grouped: defaultdict[tuple[str, str], dict[Path, int | None]] = defaultdict(dict)
    start = len(root.parts) if root.is_dir() else len(root.parts) - 1
    for file in files:
        name, step = series_and_step("/".join(file.parts[start:]))
        grouped[name, suffix(file)][file] = step
    series, failure, tally = [], None, scratch(source)
    for (name, extension), members in grouped.items():
        for file, step in members.items():
            try:
                sample = next(read_file(file, tally, head=True), None)
            except InputError as error:
                failure, sample = failure or error, None
            if sample is not None:
                series.append(_Series(name + extension, members, sample, step))
                break
        else:
            skip(source, "files that are empty or cannot be read", len(members))
    if not series:
        raise failure or nothing_read(tally)
    if failure and source.skipped:
        note(source, f"Skipped {failure}")
    return series


def _choose(series: list[_Series], chosen: Mapping[str, str], source: Source) -> list[_Series]:
    """Keep the series that look most like a training run."""

    def merit(one: _Series) -> tuple[bool, ...]:
        roles = columns.recognise(one.sample, chosen)
        stepped = "step" in roles or one.sample_step is not None
        return (
            all(name in one.sample for name in roles.values()),
            _holds_rollouts(one, roles),
            stepped,
            not is_evaluation(one.name),
            "reward" in roles,
        )

    merits = [merit(one) for one in series]
    kept = [one for one, found in zip(series, merits, strict=True) if found == max(merits)]
    others = [one for one, found in zip(series, merits, strict=True) if found != max(merits)]
    if others:
        note(source, f"Left out, as not the training run: {columns.listing(_names(others, source), 5)}.")
    return kept


def _names(series: Iterable[_Series], source: Source) -> list[str]:
    root = Path(source.path).expanduser()
    return [
        str(next(iter(one.files)).relative_to(root)) + (" and the like" if len(one.files) > 1 else "")
        for one in series
    ]


def _named_by_step(series: Sequence[_Series], roles: Mapping[str, str], source: Source) -> bool:
    """Whether the names give the files' steps, which saves a pass over the files to find their order."""
    if "step" not in roles:
        return False
    for one in series:
        files = list(one.files)
        for file in {files[0], files[len(files) // 2], files[-1]}:
            steps = steps_of(read_or_skip(file, scratch(source), only=roles["step"]), roles["step"])
            if (steps != one.files[file]).any():
                return False
    return True


def _refuse_overlap(steps: Mapping[str, pl.Series], series: Sequence[_Series], source: Source) -> None:
    """Differently named files that cover the same steps are separate runs, which must not be pooled."""
    spans = sorted((found.min(), found.max(), name) for name, found in steps.items() if len(found))
    for (low, high, first), (next_low, next_high, second) in pairwise(spans):
        if next_low < high or (low, high) == (next_low, next_high):  # type: ignore[operator]
            names = _names((one for one in series if one.name in (first, second)), source)
            raise InputError(
                f"{source.path}: {' and '.join(map(repr, names))} cover the same steps, so they look like "
                "separate runs. Give the path of one. If they are shards of one run, name them "
                "part-0, part-1 and so on."
            )


def find_roles(
    sample: pl.DataFrame,
    chosen: Mapping[str, str],
    source: Source,
    rest: Callable[[], Iterable[pl.DataFrame]],
) -> dict[str, str]:
    """Recognise the columns. `rest` is searched for a chosen column that the first rows lack."""
    names = dict.fromkeys(sample.columns)
    for role, name in chosen.items():
        frames = iter(rest())
        while columns.find(name, names) is None:
            if (frame := next(frames, None)) is None:
                raise columns.no_such_column(source.path, role, name, list(names))
            names |= dict.fromkeys(frame.columns)
    if verl.matches(sample):
        source.format = "verl"
        chosen = verl.roles(sample) | dict(chosen)
    roles = columns.recognise(sample, chosen)
    if not columns.has_text(roles) and ("prompt" in roles or _has_prose(sample)):
        if "prompt" in roles:
            raise InputError(
                f"{source.path}: there is a prompt, but no column for the response. Name it with "
                f"--column response=NAME. The columns are {columns.listing(sample.columns)}."
            )
        note(
            source, "No response column was found, so no text was read. Name one with --column response=NAME."
        )
    if "time" not in roles and (stamp := columns.find("timestamp", sample.columns)):
        days = values.numbers(sample[stamp].head(256))[0].alias("date")
        if values.times(days)[0].count():
            note(
                source,
                f"{stamp!r} was left out, since its numbers could be seconds or a spreadsheet's days. "
                "If they are days, name the column `date`.",
            )
    advantage = columns.find("advantage", sample.columns) or columns.find("advantages", sample.columns)
    if "reward" not in roles and advantage and columns.has_text(roles):
        roles["reward"] = advantage
        note(source, "There is no total reward, so the advantages stand in for it.")
    return roles


def _has_prose(sample: pl.DataFrame) -> bool:
    return any(
        column.str.len_bytes().sum() > 64 * len(column) for column in sample if column.dtype == pl.String
    )


def steps_of(frames: Iterable[pl.DataFrame], name: str) -> pl.Series:
    found = [pl.Series("step", dtype=pl.Int64)]
    for frame in frames:
        if (column := columns.find(name, frame.columns)) is not None:
            found.append(values.steps(frame[column]).drop_nulls())
    return pl.concat(found, rechunk=True)


def unsorted_steps(steps: pl.Series, roles: Mapping[str, str], source: Source) -> pl.Series | None:
    if not len(steps):
        raise InputError(
            f"{source.path}: the column {roles['step']!r} holds no whole numbers, so it cannot be the step. "
            "Name another with --column step=NAME."
        )
    if steps.is_sorted():
        return None
    if "episode" not in roles:
        note(source, "The rows were not in step order. Rows with the same step were taken as one step.")
    return steps


def _log(
    frames: Iterator[pl.DataFrame],
    sample: pl.DataFrame,
    roles: dict[str, str],
    source: Source,
    rows: int | None,
    unsorted: pl.Series | None,
) -> Log:
    if "step" not in roles:
        if columns.has_text(roles):
            raise InputError(
                f"{source.path}: no column gives the training step. Name it with --column step=NAME, or put "
                f"each step in a file such as 12.jsonl. The columns are {columns.listing(sample.columns)}."
            )
        if not any(values.numbers(column)[0].count() for column in sample):
            raise InputError(
                f"{source.path}: found no step, response or numbers. Check that the first row names the "
                f"columns, or name them with --column ROLE=NAME. They are {columns.listing(sample.columns)}."
            )
        note(source, "There is no step column, so each row is a step, counted from 0.")
        roles["step"], frames = ROW_ORDER, _counted(frames)
    if verl.matches(sample):
        frames = (verl.prepare(frame, source) for frame in frames)
    return Log(frames, {role: roles[role] for role in columns.NAMES if role in roles}, rows, unsorted)


def _counted(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    start = 0
    for frame in frames:
        yield frame.with_columns(pl.int_range(start, start + frame.height).alias(ROW_ORDER))
        start += frame.height
