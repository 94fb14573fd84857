"""Inspect AI's evaluation logs, as `.eval` archives or JSON. Each log of a task is one step."""

import copy
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers.dumps import Row, chat, fields, from_rows, guarded
from gapwatch.readers.files import DamagedFile, read_document, read_start, suffix
from gapwatch.readers.folders import step_in
from gapwatch.readers.frames import parse_json
from gapwatch.readers.log import Log, note, skip

MEMBER_LIMIT_BYTES = 500_000_000
_ZSTD = 93
_HEADER = re.compile(rb'\W*\{\s*"version"\s*:\s*\d+\s*,\s*"status"\s*:\s*"\w+"\s*,\s*"eval"\s*:')
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # words such as "yes" are read as in any column


def is_log(file: Path) -> bool:
    return suffix(file) == ".eval" or (suffix(file) == ".json" and bool(_HEADER.match(read_start(file))))


def open_log(files: Sequence[Path], chosen: Mapping[str, str], source: Source) -> Log:
    source.format = "inspect"
    specs = {}
    for file in files:
        with _unless_damaged(source, alone=len(files) == 1):
            specs[file] = _spec(file)
    # A retry keeps its task's id, and copies the samples that were finished.
    by_age = sorted(specs, key=lambda file: str(specs[file].get("created")))
    latest = {specs[file].get("task_id") or file: file for file in by_age}
    skip(source, "logs that a retry replaced", len(specs) - len(latest))
    steps = _steps({file: specs[file] for file in latest.values()}, source)

    firsts: dict[Any, str] = {}  # for each task, the score that is its reward

    def rows(tally: Source) -> Iterator[Row]:
        for file in sorted(steps, key=steps.__getitem__):
            task = specs[file].get("task")
            with _unless_damaged(tally, alone=len(files) == 1):
                for row in (row for sample in _samples(file, tally) for row in guarded(_rows, sample, tally)):
                    scores = [name for name in row if name.startswith("scores.")]
                    if scores and task not in firsts:
                        firsts[task] = scores[0]
                        if "reward" not in chosen and scores[0] not in source.components:
                            source.components.append(scores[0])
                            note(source, f"Inspect has no total, so the reward is {scores[0]}.")
                    place = {"step": steps[file], "eval": task, "group_id": f"{task} {row['task_id']}"}
                    yield row | place | {"reward": row.get(firsts.get(task, ""))}

    return from_rows(rows, {}, chosen, source, own_text=True)


def _steps(specs: Mapping[Path, Row], source: Source) -> dict[Path, int]:
    named = {file: step_in(f"{file.parent} {spec.get('model')}") for file, spec in specs.items()}
    if None not in named.values() and len(set(named.values())) > 1:
        note(source, "Each log's step is the checkpoint that its model or folder names.")
        return {file: step or 0 for file, step in named.items()}
    note(source, "Inspect logs no training step, so each task's logs are steps from 0, in order of creation.")
    steps, seen = {}, Counter[Any]()
    for file, spec in specs.items():
        steps[file] = seen[spec.get("task")]
        seen[spec.get("task")] += 1
    return steps


def _rows(sample: Row, source: Source) -> Iterator[Row]:
    turns = [(message, message.get("source") != "input") for message in sample["messages"]]
    if not any(own and message["role"] == "assistant" for message, own in turns):
        skip(source, "samples that ended before the model wrote anything")
        return
    attached = sample.get("attachments") or {}
    text = {
        name: said and re.sub(r"attachment://(\w+)", lambda found: attached.get(found[1], found[0]), said)
        for name, said in chat(turns).items()
    }
    scores: Row = {}
    for name, score in (sample.get("scores") or {}).items():
        value = score["value"]
        scores |= (
            fields(f"scores.{name}", value) if isinstance(value, dict) else fields("scores", {name: value})
        )
    yield {
        "task_id": sample["id"],  # `epoch` counts repeats of the sample, which make its group
        "limit": (sample.get("limit") or {}).get("type"),
        **text,
        **{name: _GRADES.get(value, value) for name, value in scores.items()},
    }


@contextmanager
def _unless_damaged(source: Source, *, alone: bool) -> Iterator[None]:
    try:
        yield
    except DamagedFile as error:
        if alone:
            raise
        note(source, f"Skipped {error}")
        skip(source, "damaged or unfinished files")


def _spec(file: Path) -> Row:
    if suffix(file) == ".json":
        return dict(read_document(file)["eval"])
    with _archive(file) as archive:
        name = "header.json" if "header.json" in archive.namelist() else "_journal/start.json"
        return dict(_member(archive, name)["eval"])


def _samples(file: Path, source: Source) -> Iterator[Row]:
    if suffix(file) == ".json":
        yield from read_document(file).get("samples") or []
        return
    with _archive(file) as archive:
        for name in dict.fromkeys(archive.namelist()):  # names can repeat, and the archive gives the last
            if name.startswith("samples/") and name.endswith(".json"):
                yield _member(archive, name)


@contextmanager
def _archive(file: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, LookupError, TypeError) as error:
        raise DamagedFile(
            f"{file}: cannot be read as an Inspect log ({error}). Wait for its writer, or copy it again."
        ) from None


def _member(archive: zipfile.ZipFile, name: str) -> Any:
    info = archive.getinfo(name)
    if info.file_size > MEMBER_LIMIT_BYTES:
        raise InputError(f"{archive.filename}: {name} is over 500 MB. Save the samples as JSONL.")
    if info.compress_type != _ZSTD:
        return parse_json(archive.read(info))
    import pyarrow as pa  # slow to import

    # zipfile has no Zstandard before Python 3.14, and a member can hold several frames: take it as stored.
    packed = copy.copy(info)
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, info.compress_size
    del packed.CRC
    document = pa.decompress(archive.read(packed), info.file_size, "zstd", asbytes=True)
    if zlib.crc32(document) != info.CRC:
        raise zipfile.BadZipFile(f"bad checksum for {name}")
    return parse_json(document)
