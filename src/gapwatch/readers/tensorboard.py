"""The scalars in TensorBoard event files."""

import struct
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from google_crc32c import value as crc32c
from tensorboard.compat.proto.event_pb2 import Event

from gapwatch.findings import Source
from gapwatch.readers import columns
from gapwatch.readers.folders import is_evaluation, one_run
from gapwatch.readers.log import Log, note, nothing_read, skip
from gapwatch.readers.scalars import Scalar, to_log

STEP, TIME = "event step", "wall time"
_HEAD = struct.Struct("<QI")
_TENSORS = {
    1: ("<f", "float_val"),
    2: ("<d", "double_val"),
    3: ("<i", "int_val"),
    9: ("<q", "int64_val"),
    10: ("<?", "bool_val"),
}


@dataclass
class _File:
    """A file's scalars in the order written."""

    folder: Path
    tags: "array[int]" = field(default_factory=lambda: array("q"))
    steps: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    times: "array[float]" = field(default_factory=lambda: array("d"))


def open_log(paths: Sequence[Path], chosen: Mapping[str, str], source: Source) -> Log:
    numbers: defaultdict[str, int] = defaultdict(lambda: len(numbers))
    files = [file for path in paths if (file := _read(path, numbers, source)).tags]
    if not files:
        raise nothing_read(source)
    files = _training_run(sorted(files, key=lambda file: file.times[0]), source)
    tags, steps, values, times = (
        np.concatenate([getattr(file, part) for file in files])
        for part in ("tags", "steps", "values", "times")
    )
    places = np.split(tags.argsort(kind="stable"), np.bincount(tags, minlength=len(numbers)).cumsum()[:-1])
    names = _as_logged(list(numbers))
    scalars = {n: Scalar(at, steps[at], values[at]) for n, at in zip(names, places, strict=True) if len(at)}
    if "train_runtime" in scalars:  # the closing summary, whose loss is a mean over the whole run
        scalars.pop("train_loss", None)
    scalars[TIME] = Scalar(np.arange(len(steps)), steps, times)
    renamed = dict(zip(numbers, names, strict=True))
    chosen = {role: renamed.get(name, name) for role, name in chosen.items()}
    launches = np.cumsum([len(file.tags) for file in files]).tolist()
    return to_log(scalars, {"step": STEP, "time": TIME}, chosen, source, launches=launches)


def _as_logged(tags: list[str]) -> list[str]:
    """Undo the prefixes of Hugging Face trainers, so that names are those of `trainer_state.json`."""
    names = [tag.removeprefix("train/").replace("eval/", "eval_", 1) for tag in tags]
    if "train/epoch" not in tags or len(set(names)) < len(tags):
        return tags
    return names


def _training_run(files: list[_File], source: Source) -> list[_File]:
    """Folders are separate runs, unless each one resumes the one before it."""
    every = list(dict.fromkeys(file.folder for file in files))
    folders = [folder for folder in every if not any(other in folder.parents for other in every)]
    folders = [folder for folder in folders if not is_evaluation(folder.name)] or folders
    if others := [folder.name for folder in every if folder not in folders]:
        note(source, f"Left out, as not the training run: {columns.listing(others, 5)}.")
    files = [file for file in files if file.folder in folders]
    for before, after in pairwise(files):
        resumed = after.times[0] >= before.times[-1] and min(after.steps) > min(before.steps)
        if before.folder != after.folder and not resumed:
            one_run(folders, source)
    return files


def _read(path: Path, numbers: defaultdict[str, int], source: Source) -> _File:
    file = _File(path.parent)
    for record in _records(path, source):
        try:
            event = Event.FromString(record)
        except DecodeError:
            skip(source, "damaged records")
            continue
        for entry in event.summary.value:
            value = entry.simple_value if entry.HasField("simple_value") else _number(entry.tensor)
            if value is not None:
                file.tags.append(numbers[entry.tag])
                file.steps.append(event.step)
                file.values.append(value)
                file.times.append(event.wall_time)
    return file


def _number(tensor: Any) -> float | None:
    """The value of a tensor that is one number."""
    if tensor.dtype not in _TENSORS or tensor.tensor_shape.dim:
        return None
    layout, name = _TENSORS[tensor.dtype]
    if len(tensor.tensor_content) == struct.calcsize(layout):
        return float(struct.unpack(layout, tensor.tensor_content)[0])
    return next(map(float, getattr(tensor, name)), None)


def _records(path: Path, source: Source) -> Iterator[bytes]:
    """A record is a length, its checksum, the payload and its checksum."""
    left = path.stat().st_size
    with path.open("rb") as stream:
        while left >= _HEAD.size and len(head := stream.read(_HEAD.size)) == _HEAD.size:
            length, checksum = _HEAD.unpack(head)
            if checksum != _masked(head[:8]):
                skip(source, "damaged event files, read up to the damage")
                return
            if _HEAD.size + length + 4 > left:
                break
            left -= _HEAD.size + length + 4
            record = stream.read(length)
            if int.from_bytes(stream.read(4), "little") == _masked(record):
                yield record
            else:
                skip(source, "damaged records")
    skip(source, "torn last records", left > 0)


def _masked(data: bytes) -> int:
    crc: int = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
