"""The `completions/completions_<step>.parquet` files of TRL's GRPOTrainer."""

import re
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from gapwatch.findings import Source
from gapwatch.readers import buffers
from gapwatch.readers.files import read_file, read_or_skip
from gapwatch.readers.folders import drop_abandoned, one_run
from gapwatch.readers.log import Log, note

_NAME = re.compile(r"completions_(\d+)\.parquet")


def open_log(found: Sequence[Path], chosen: Mapping[str, str], source: Source) -> Log | None:
    files = {file: int(match[1]) for file in found if (match := _NAME.fullmatch(file.name))}
    if not files:
        return None
    folder = one_run((file.parent for file in files), source)
    source.format = "trl"
    if (state := buffers.read_state(folder.resolve())) is None:
        state = buffers.State()
        note(
            source,
            "There is no readable trainer_state.json, so evaluation batches cannot be told from training.",
        )
    kept = drop_abandoned(sorted(files, key=files.__getitem__), source)
    evaluations = {file for file in kept if state.is_evaluation(files[file])}
    if len(evaluations) == len(kept):
        note(source, "Evaluation overwrote every file, so these are evaluation rollouts, not training ones.")
        evaluations = set()

    read = read_file if len(kept) == 1 else read_or_skip

    def batches(wanted: Container[Hashable], tally: Source) -> Iterator[tuple[Hashable, pl.DataFrame]]:
        for file in kept:
            if file in wanted and (parts := list(read(file, tally))):
                yield file, pl.concat(parts)

    return buffers.open_log(batches, files, "TRL", state.rewards, chosen, source, evaluations)
