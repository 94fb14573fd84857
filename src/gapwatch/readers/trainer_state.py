"""The `trainer_state.json` that Hugging Face trainers save in their output folder and in each checkpoint."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers.files import DamagedFile, read_document
from gapwatch.readers.folders import one_run
from gapwatch.readers.frames import from_records
from gapwatch.readers.log import Log, note, nothing_read

_CHECKPOINT = re.compile(r"checkpoint-(\d+)")


def latest(paths: Iterable[Path]) -> tuple[Path, dict[str, Any]] | None:
    """The newest state that can be read. Each holds the whole history up to its step."""

    written_s = {path: path.stat().st_mtime for path in paths}
    newest_s = max(written_s.values(), default=0)

    def recency(path: Path) -> tuple[float, int]:
        """A copy writes files in any order, so times within ten seconds of the newest count as equal."""
        checkpoint = _CHECKPOINT.fullmatch(path.parent.name)
        return -((newest_s - written_s[path]) // 10), int(checkpoint[1]) if checkpoint else 2**62

    for path in sorted(written_s, key=recency, reverse=True):
        try:
            state = read_document(path)
            if all(isinstance(entry, dict) for entry in state["log_history"]):
                return path, state
        except (InputError, KeyError, TypeError):
            continue  # it is written in place, so it can be torn; an earlier checkpoint's will do
    return None


def open_log(files: Sequence[Path], chosen: Mapping[str, str], source: Source) -> Log:
    from gapwatch.readers.scalars import from_entries  # NumPy is slow to import

    one_run((f.parent.parent if _CHECKPOINT.fullmatch(f.parent.name) else f.parent for f in files), source)
    if (found := latest(files)) is None:
        with suppress(DamagedFile):
            read_document(files[-1])  # raises if there is a plainer cause, such as a permission
        raise InputError(
            f"{files[-1]}: not a whole trainer state with a log_history. If the trainer is saving it, try "
            "again. Otherwise give the path of an earlier checkpoint."
        )
    path, state = found
    if len(files) > 1:
        note(source, f"Read {path.parent.name}/{path.name}, the newest whole state.")
    # The entry with `train_runtime` sums up the whole run.
    entries = [entry for entry in state["log_history"] if "train_runtime" not in entry]
    if "step" in chosen and chosen["step"] != "step":
        raise InputError(f"{path}: this log has steps of its own. Leave out --column step.")
    if not entries or (log := from_entries(from_records(entries), chosen, source)) is None:
        raise nothing_read(source)
    return log
