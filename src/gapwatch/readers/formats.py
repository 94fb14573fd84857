"""Which of a folder's logs to read. Rollouts say the most, then episodes, then logged means."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers import columns, dumps, monitor, tables, trainer_state, trl
from gapwatch.readers.files import EVENTS, KINDS, first_record, read_file, read_start, suffix
from gapwatch.readers.folders import is_evaluation, one_run
from gapwatch.readers.frames import JSON
from gapwatch.readers.log import Log, note, scratch, skip
from gapwatch.readers.trainers import areal, art, inspect, nemo, skyrl, swift, tinker, verifiers, wandb

_DUMPS = (*verifiers.FORMATS, nemo.FORMAT, skyrl.FORMAT, areal.FORMAT, art.FORMAT, tinker.FORMAT)
_NAMES = {
    "sb3 monitor": re.compile(r".*monitor\.csv(\.gz)?", re.I),
    "sb3 progress": re.compile(r"progress\.csv(\.gz)?", re.I),
    "metrics.jsonl": re.compile(r"(metrics|history|logging)\.jsonl(\.gz)?", re.I),
    "trainer state": re.compile(r"trainer_state\.json", re.I),
    "tensorboard": EVENTS,
}
_MARKS = {
    "sb3 monitor": ("csv", re.compile(rb'(?m)^\W*#\{.*t_start"')),
    "sb3 progress": ("csv", re.compile(rb"time/total_timesteps")),
    "metrics.jsonl": ("jsonl", re.compile(rb'"global_step/max_steps":')),
    "trainer state": ("json", re.compile(rb'^[^[]*"log_history"\s*:')),
}


def open_log(root: Path, files: Sequence[Path], chosen: Mapping[str, str], source: Source) -> Log:
    if log := trl.open_log(files, chosen, source):
        return log
    if (batched := swift.find(files)) and (log := swift.open_log(batched, chosen, source)):
        return log
    dumped = dumps.find(_DUMPS, files)
    for form, places in dumped:
        if not all(place.evaluation for place in places):
            return dumps.open_log(form, places, chosen, source)

    # Evaluations and a tracker's samples give way to any table of training rollouts.
    logs, samples = list(filter(inspect.is_log, files)), list(filter(wandb.is_table, files))
    taken = {*logs, *samples, *(file for _, places in dumped for some in places.values() for file in some)}
    rest = [file for file in files if file not in taken and (len(files) == 1 or not _is_stray(file))]
    if taken and not tables.has_rollouts(
        root, [file for file in rest if suffix(file) in KINDS], chosen, source
    ):
        if samples and (log := wandb.open_log(samples, chosen, source)):
            return log
        if dumped:
            return dumps.open_log(*dumped[0], chosen, source)
        if logs:
            return inspect.open_log(logs, chosen, source)
    elif taken:
        skip(source, "files of evaluations or a tracker's tables", len(taken))
    if not rest:
        raise InputError(
            f"{source.path}: no file here is a whole log with responses. If a table holds them, name their "
            "column with --column response=NAME."
        )
    return _open_tables(root, rest, chosen, source)


def _is_stray(file: Path) -> bool:
    """Whether a file was listed only because it is named like one of Inspect's."""
    return suffix(file) == ".json" and file.name != "trainer_state.json"


def _open_tables(root: Path, files: Sequence[Path], chosen: Mapping[str, str], source: Source) -> Log:
    found: defaultdict[str | None, list[Path]] = defaultdict(list)
    for file in files:
        found[_format(file, alone=len(files) == 1)].append(file)
    plain = found.pop(None, [])
    if not found or (plain and tables.has_rollouts(root, plain, chosen, source)):
        return tables.open_log(root, plain, chosen, source)
    for kind in (kind for kind in _NAMES if kind in found):
        source.format = kind
        if log := _open(kind, found[kind], root, chosen, source):
            others = [*(some[-1] for other, some in found.items() if other != kind), *plain]
            if names := [str(file.relative_to(root)) for file in others]:
                note(source, f"Also here, and read if you give its path: {columns.listing(names, 5)}.")
            return log
        plain += found[kind]
        if tables.has_rollouts(root, found.pop(kind), chosen, source):
            break
    return tables.open_log(root, plain, chosen, source)


def _format(file: Path, *, alone: bool) -> str | None:
    """The scalar format that a file's name gives or, if it was renamed and given alone, its first bytes."""
    kind = next((kind for kind, name in _NAMES.items() if name.fullmatch(file.name)), None)
    if kind or not alone:
        return kind
    if (record := first_record(file)).keys() == {"step", "data"} and isinstance(record["data"], dict):
        return "metrics.jsonl"  # verl's file logger
    start = read_start(file)
    return next(
        (k for k, (of, mark) in _MARKS.items() if of == KINDS[suffix(file)] and mark.search(start)), None
    )


def _open(kind: str, files: list[Path], root: Path, chosen: Mapping[str, str], source: Source) -> Log | None:
    """None if the file has a scalar log's name, but holds a plain table."""
    if kind == "sb3 monitor":
        return monitor.open_log(files, chosen, source)
    if kind == "trainer state":
        return trainer_state.open_log(files, chosen, source)
    # These imports bring NumPy and protobuf, which are slow to load.
    if kind == "tensorboard":
        try:
            from gapwatch.readers import tensorboard
        except ImportError as error:
            raise InputError(
                f"{source.path}: reading TensorBoard event files needs an extra ({error}). "
                "Install it with: pip install 'gapwatch[tensorboard]'"
            ) from None
        return tensorboard.open_log(files, chosen, source)
    from gapwatch.readers.scalars import from_entries

    if tables.has_rollouts(root, files, chosen, source):
        return None
    training = [file for file in files if not is_evaluation(str(file.relative_to(root)))] or files
    one_run((file.parent for file in training), source)
    tally = scratch(source)
    flat = ~pl.selectors.by_dtype(JSON)
    frames = [_as_entries(frame.select(flat)) for frame in read_file(training[0], tally)]
    log = from_entries(pl.concat(frames, how="diagonal_relaxed"), chosen, source) if frames else None
    if log:
        for what, count in tally.skipped.items():
            skip(source, what, count)
        if others := [str(file.relative_to(root)) for file in files if file != training[0]]:
            note(source, f"Left out, as not the training run: {columns.listing(others, 5)}.")
    return log


def _as_entries(frame: pl.DataFrame) -> pl.DataFrame:
    """verl nests its values under `data`. ms-swift logs its step as "10/500", and ends with a summary."""
    if all(name == "step" or name.startswith("data.") for name in frame.columns) and "data.step" not in frame:
        return frame.rename(lambda name: name.removeprefix("data."))
    if frame.schema.get(progress := "global_step/max_steps") == pl.String:
        frame = frame.filter(pl.col("train_runtime").is_null()) if "train_runtime" in frame else frame
        step = pl.col(progress).str.extract(r"^(\d+)/")
        clocks = pl.selectors.by_name("percentage", "elapsed_time", "remaining_time", require_all=False)
        return frame.with_columns(step=step).filter(step.is_not_null()).drop(progress, clocks)
    return frame
