"""The table files that Weights & Biases keeps in a run's folder."""

import re
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers import buffers, columns, values
from gapwatch.readers.dumps import Row, from_rows
from gapwatch.readers.files import EXPORTS, DamagedFile, read_document, read_start, suffix
from gapwatch.readers.folders import is_evaluation, one_run
from gapwatch.readers.frames import from_records
from gapwatch.readers.log import Log, note, scratch, skip

_NAME = re.compile(
    r"(?:(?P<run>.*)/media/table|(?P<folder>.*))/(?P<key>.*?)(?:_(?P<count>\d+)_[0-9a-f]{20})?"
)
_WIDE = re.compile(r"(input|output|score)_(\d+)")
_START = re.compile(rb'^[^{[]*\{\s*("columns"\s*:\s*\[|"data"\s*:\s*\[\s*\[)')
_CUT_AT = (10_000, 200_000)


def is_table(file: Path) -> bool:
    starts = suffix(file) == ".json" and _START.search(read_start(file))
    return file.name.endswith(".table.json") or bool(starts)


def open_log(found: Sequence[Path], chosen: Mapping[str, str], source: Source) -> Log | None:
    """None if no table holds rollouts. `found` is in natural order, and so in that of W&B's counter."""
    keys: defaultdict[tuple[str, str], dict[Path, int]] = defaultdict(dict)
    for file in found:
        name = _NAME.fullmatch(file.absolute().as_posix().removesuffix(".table.json"))
        assert name
        keys[name["key"], name["run"] or name["folder"]][file] = int(name["count"] or 0)
    samples = {}
    for key, files in keys.items():
        sample = from_records(next((rows for _, rows in _tables(list(files), scratch(source)) if rows), []))
        if columns.has_text(columns.recognise(sample, chosen)):
            samples[key] = sample
    if not samples:
        return None
    source.format = "wandb table"
    best = min(samples, key=lambda key: (is_evaluation(key[0]), -len(keys[key])))
    one_run((Path(run) for key, run in samples if key == best[0]), source)
    if others := sorted({key for key, _ in keys if key != best[0]}):
        note(source, f"Read the table {best[0]!r}, and not {columns.listing(others, 5)}.")
    files, names = keys[best], set(samples[best].columns)
    if names >= {"step", "completion"} and "advantage" in names:
        return _from_buffers(list(files), chosen, source)
    if "global_step" in names and best[0].endswith("generated_samples"):
        note(source, f"OpenRLHF logs one rollout a step, which is too few to find much. {EXPORTS}")
    counted = "step" not in columns.recognise(samples[best], chosen)
    if counted:
        note(source, "The table has no step column, so the steps are W&B's counter, not the trainer's.")

    def rows(tally: Source) -> Iterator[Row]:
        before: list[Row] = []
        for file, table in _tables(list(files), tally):
            # A cumulative table begins with all of the one before. repr makes NaN equal to itself.
            start = len(before) if repr(table[: len(before)]) == repr(before) else 0
            yield from ({"step": files[file]} | row if counted else row for row in table[start:])
            before = table

    return from_rows(rows, {}, chosen, source, ordered=counted)


def _from_buffers(files: Sequence[Path], chosen: Mapping[str, str], source: Source) -> Log | None:
    steps: dict[Hashable, int] = {}
    grouped = False
    for file, rows in _tables(files, source):
        if rows and (step := values.steps(pl.Series([str(rows[0].get("step"))]))[0]) is not None:
            steps[file] = step
            grouped = grouped or len({str(row.get("prompt")) for row in rows}) < len(rows)
    if not grouped:
        note(
            source,
            "No prompt has two rollouts, as with unique-prompt logging, so siblings cannot be compared.",
        )

    def batches(wanted: Container[Hashable], tally: Source) -> Iterator[tuple[Hashable, pl.DataFrame]]:
        for file, rows in _tables([file for file in files if file in wanted], scratch(tally)):
            yield file, from_records(rows)

    kept = buffers.training_batches(steps, buffers.State(), source)
    return buffers.open_log(batches, kept, "The trainer", frozenset(), chosen, source)


def _tables(files: Sequence[Path], source: Source) -> Iterator[tuple[Path, list[Row]]]:
    for file in files:
        try:
            table = read_document(file)
            rows = [dict(zip(table["columns"], map(_cell, row), strict=True)) for row in table["data"]]
        except (DamagedFile, LookupError, TypeError, ValueError) as error:
            if isinstance(error, InputError) and (len(files) == 1 or not isinstance(error, DamagedFile)):
                raise
            skip(source, "damaged or unfinished files")
            continue
        if len(rows) in _CUT_AT:
            note(
                source,
                f"W&B cuts a table at {len(rows):,} rows, and some here have that many: rows may be lost.",
            )
        yield file, [long for row in rows for long in _long(row)]


def _cell(value: Any) -> Any:
    return None if isinstance(value, dict) and "_type" in value else value  # an image or other media


def _long(row: Row) -> Iterator[Row]:
    """One row a rollout, under the names that TRL would give."""
    if "output_1" in row:  # verl puts a step's samples side by side
        samples: defaultdict[str, Row] = defaultdict(lambda: {"step": row.get("step")})
        for name, value in row.items():
            if wide := _WIDE.fullmatch(str(name)):
                samples[wide[2]][{"input": "prompt", "output": "response"}.get(wide[1], wide[1])] = value
        yield from samples.values()
    elif isinstance(row.get("text"), str) and "prompt" not in row and "assistant\n" in row["text"]:
        prompt, mark, response = row.pop("text").partition("assistant\n")  # OpenRLHF joins the two
        yield row | {"prompt": prompt + mark, "response": response}
    else:
        yield {"advantage" if name == "advantages" else name: value for name, value in row.items()}
