"""Which of a folder's logs to read. Rollouts say the most, then episodes, then logged means."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers import columns, monitor, tables, trainer_state, trl
from gapwatch.readers.files import EVENTS, KINDS, read_file, suffix
from gapwatch.readers.folders import is_evaluation, one_run
from gapwatch.readers.frames import JSON
from gapwatch.readers.log import Log, note, scratch, skip

_NAMES = {
    "sb3 monitor": re.compile(r".*monitor\.csv(\.gz)?", re.I),
    "sb3 progress": re.compile(r"progress\.csv(\.gz)?", re.I),
    "metrics.jsonl": re.compile(r"metrics\.jsonl(\.gz)?", re.I),
    "trainer state": re.compile(r"trainer_state\.json", re.I),
    "tensorboard": EVENTS,
}
_MARKS = {
    "sb3 monitor": ("csv", re.compile(rb'(?m)^\W*#\{.*t_start"')),
    "sb3 progress": ("csv", re.compile(rb"time/total_timesteps")),
    "trainer state": ("json", re.compile(rb'^[^[]*"log_history"\s*:')),
}


def open_log(root: Path, files: Sequence[Path], chosen: Mapping[str, str], source: Source) -> Log:
    if log := trl.open_log(files, chosen, source):
        return log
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
    with file.open("rb") as stream:
        start = stream.read(4096)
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
    frames = [frame.select(flat) for frame in read_file(training[0], tally)]
    log = from_entries(pl.concat(frames, how="diagonal_relaxed"), chosen, source) if frames else None
    if log:
        for what, count in tally.skipped.items():
            skip(source, what, count)
        if others := [str(file.relative_to(root)) for file in files if file != training[0]]:
            note(source, f"Left out, as not the training run: {columns.listing(others, 5)}.")
    return log
