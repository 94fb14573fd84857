"""ms-swift's `completions.jsonl`, where a line is TRL's buffer as parallel arrays."""

from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from gapwatch.findings import Source
from gapwatch.readers import buffers, templates, values
from gapwatch.readers.dumps import Row
from gapwatch.readers.files import first_record, read_records
from gapwatch.readers.folders import last_launches
from gapwatch.readers.frames import from_columns
from gapwatch.readers.log import Log, scratch, skip

_NO_REWARDS = {"step", "gen_step", "prompt", "completion", "advantages", "solution", "num_turns", "entropy"}


def find(files: Sequence[Path]) -> list[Path]:
    named = [file for file in files if len(files) == 1 or file.name.startswith("completions.jsonl")]
    return [file for file in named if _step(first_record(file)) is not None]


def open_log(files: Sequence[Path], chosen: Mapping[str, str], source: Source) -> Log | None:
    source.format = "ms-swift"
    lines = {file: [_step(record) for record in read_records(file, source)] for file in files}
    ends = last_launches({file.parent: lines[file][0] or 0 for file in files}, r"v\d+-[\d-]+", source)
    steps: dict[Hashable, int] = {}
    for file in files:
        for line, step in enumerate(lines[file]):
            if step is None:
                skip(source, "lines that are not a batch")
            elif step < ends[file.parent]:
                steps[file, line] = step
            else:
                skip(source, buffers.ABANDONED)
    state = buffers.read_state(files[-1].resolve().parent) or buffers.State()
    names = frozenset(name for file in files for name in first_record(file)) - _NO_REWARDS

    def batches(wanted: Container[Hashable], tally: Source) -> Iterator[tuple[Hashable, pl.DataFrame]]:
        for file in files:
            for line, record in enumerate(read_records(file, scratch(tally))):
                if (file, line) in wanted:
                    yield (file, line), _frame(record, steps[file, line], tally)

    kept = buffers.training_batches(steps, state, source)
    return buffers.open_log(batches, kept, "ms-swift", state.rewards or names, chosen, source)


def _step(record: Row) -> int | None:
    step = record.get("step", record.get("gen_step"))
    if isinstance(step, list) and step and isinstance(record.get("completion"), list):
        return values.whole(step[0])
    return None


def _frame(record: Row, step: int, source: Source) -> pl.DataFrame:
    size = len(record["completion"])
    table: dict[str, list[Any]] = {"step": [step] * size}
    for name, cells in record.items():
        if name in ("step", "gen_step") or not isinstance(cells, list):
            continue
        if len(cells) != size:  # nothing says which rows they belong to
            skip(source, f"values of {name!r} in an array of another length than its batch", len(cells))
            cells = [None] * size
        table["advantage" if name == "advantages" else name] = cells
    if "num_turns" in table and "prompt" in table:
        turns = map(values.whole, table["num_turns"])
        pairs = list(map(_with_earlier_turns, table["prompt"], table["completion"], turns))
        table |= {"prompt": [pair[0] for pair in pairs], "completion": [pair[1] for pair in pairs]}
    return from_columns(table.items())


def _with_earlier_turns(prompt: object, last: object, turns: object) -> tuple[object, object]:
    """Move the policy's earlier turns from the prompt to the response. Examples before them stay."""
    if not (isinstance(prompt, str) and isinstance(last, str) and isinstance(turns, int) and turns > 1):
        return prompt, last
    if not templates.awaits_reply(prompt):
        prompt = prompt + templates.REPLY if templates.turn_starts(prompt) else prompt
    starts = templates.turn_starts(prompt)[-turns:]
    return (prompt[: starts[0]], prompt[starts[0] :] + last) if starts else (prompt, last)
