"""What trainers' own formats share. A `Format` declares the files and the records, and this reads them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from gapwatch.findings import Source
from gapwatch.readers import columns, messages, tables
from gapwatch.readers.files import first_record, read_records
from gapwatch.readers.folders import drop_abandoned, is_evaluation, last_launches, one_run, step_in
from gapwatch.readers.frames import CHUNK_BYTES, from_records
from gapwatch.readers.log import Log, note, nothing_read, scratch, skip

Row = dict[str, Any]
TEXT = {"prompt": "prompt", "response": "response", "reasoning": "reasoning", "tools": "tool_calls"}
_MOST_ROWS = 8192


@dataclass(frozen=True)
class Format:
    """One trainer's files.

    `path` matches the end of a file's path. Its group `step` gives the step, and its group `spare` marks a
    second copy of the rollouts. A word such as `eval` or `val` in the match marks evaluation.
    """

    name: str
    path: str
    recognises: Callable[[Row], bool]  # given a file's first record
    rows: Callable[[Row, Source], Iterable[Row]]  # one record's rollouts, with text under the names of TEXT
    roles: Mapping[str, str] = field(default_factory=dict)
    shape: Any = Row  # a TypedDict here saves the parsing of other keys
    overwrites: bool = False  # a resume rewrites files, and leaves those above its checkpoint
    launches: str | None = None  # the name of a folder that each launch makes anew
    own_text: bool = True  # false if a response is flat text, which can hold the turns of others


class _Place(NamedTuple):
    evaluation: bool
    spare: bool
    run: Path


Found = dict[_Place, dict[Path, int | None]]


def find(formats: Sequence[Format], files: Sequence[Path]) -> list[tuple[Format, Found]]:
    """The formats that some of the files have, with those files and their steps."""
    named = [(form, found) for form in formats if (found := _find(form, files))]
    if named or len(files) > 1:
        return named
    (file,), record = files, first_record(files[0])  # a file given alone may have any name
    return [(form, {_Place(False, False, file): {file: None}}) for form in formats if form.recognises(record)]


def _find(form: Format, files: Sequence[Path]) -> Found:
    pattern = re.compile(rf"(?:{form.path})(?:\.gz)?$")
    found: defaultdict[tuple[bool, bool, str], dict[Path, int | None]] = defaultdict(dict)
    for file in files:
        path = file.absolute().as_posix()
        if match := pattern.search(path):
            parts = match.groupdict()
            step = int(parts["step"]) if parts.get("step") else None
            run = path[: path.rfind("/", 0, len(path) if step is None else match.start("step"))]
            found[step is None or is_evaluation(match[0]), bool(parts.get("spare")), run][file] = step
    return {
        _Place(evaluation, spare, Path(run)): steps
        for (evaluation, spare, run), steps in found.items()
        if form.recognises(next(filter(None, map(first_record, steps)), {}))
    }


def open_log(form: Format, found: Found, chosen: Mapping[str, str], source: Source) -> Log:
    source.format = form.name
    best = min(place[:2] for place in found)
    runs = {place.run: steps for place, steps in found.items() if place[:2] == best}
    for place, steps in found.items():
        if place[:2] != best:
            kind = "evaluation rollouts" if place.evaluation > best[0] else "the same rollouts again"
            skip(source, f"files of {kind}", len(steps))
    if best[0]:
        note(source, "By their names, these files hold evaluation rollouts, not training ones.")
    files = _in_order(form, runs, source)

    def rows(tally: Source) -> Iterator[Row]:
        for file, step in files.items():
            for record in read_records(file, tally, form.shape):
                for row in guarded(form.rows, record, tally):
                    yield row if step is None else row | {"step": step}

    ordered = None not in files.values()
    return from_rows(rows, form.roles, chosen, source, ordered=ordered, own_text=form.own_text)


def _in_order(
    form: Format, runs: Mapping[Path, Mapping[Path, int | None]], source: Source
) -> Mapping[Path, int | None]:
    files = {file: step for steps in runs.values() for file, step in steps.items()}
    if None in files.values():  # evaluations, which make one run if each names its checkpoint
        named = {run: step_in(str(run)) for run in runs}
        if len(runs) == 1 or None in named.values() or len(set(named.values())) < len(runs):
            return {file: step_in(file.name) for file in runs[one_run(runs, source)]}
        return {
            file: named[run] for run in sorted(runs, key=lambda run: named[run] or 0) for file in runs[run]
        }
    steps = {run: {file: step or 0 for file, step in some.items()} for run, some in runs.items()}
    ends = last_launches({run: min(some.values()) for run, some in steps.items()}, form.launches, source)
    kept = sorted(
        ((file, step) for run, some in steps.items() for file, step in some.items() if step < ends[run]),
        key=lambda item: item[1],
    )
    skip(source, "files left from before a resume", len(files) - len(kept))
    if form.overwrites:
        last = drop_abandoned(list({step: file for file, step in kept}.values()), source)[-1]
        kept = [(file, step) for file, step in kept if step <= (files[last] or 0)]
    return dict(kept)


def guarded(rows: Callable[[Row, Source], Iterable[Row]], record: Row, source: Source) -> list[Row]:
    """A record's rows. One of another shape is counted, and does not stop the reading."""
    try:
        return list(rows(record, source))
    except (AttributeError, LookupError, TypeError, ValueError):
        skip(source, f"records that do not have the shape that {source.format} writes")
        return []


def from_rows(
    rows: Callable[[Source], Iterable[Row]],
    roles: Mapping[str, str],
    chosen: Mapping[str, str],
    source: Source,
    *,
    ordered: bool = True,
    own_text: bool = False,
) -> Log:
    """`rows(tally)` reads the run from its start. Unless `ordered`, steps may be absent or in any order."""
    frames = _frames(rows(source))
    if (first := next(frames, None)) is None:
        raise nothing_read(source)
    again = partial(rows, scratch(source))
    declared = {role: name for role, name in (TEXT | dict(roles)).items() if name in first}
    found = tables.find_roles(first, declared | dict(chosen), source, lambda: _frames(again()))
    frames, unsorted = chain([first], frames), None
    if "step" not in found:
        note(source, "The log has no training step, so all of it is step 0.")
        found["step"], frames = "step", (frame.with_columns(step=0) for frame in frames)
    elif "step" in chosen or not ordered:
        unsorted = tables.unsorted_steps(tables.steps_of(_frames(again()), found["step"]), found, source)
    found = {role: found[role] for role in columns.NAMES if role in found}
    return Log(frames, found, None, unsorted, own_text and "response" not in chosen)


def _frames(rows: Iterable[Row]) -> Iterator[pl.DataFrame]:
    held, size = [], 0
    for row in rows:
        held.append(row)
        size += sum(len(text) for name in TEXT.values() if isinstance(text := row.get(name), str))
        if size >= CHUNK_BYTES or len(held) == _MOST_ROWS:
            yield from_records(held)
            held, size = [], 0
    if held:
        yield from_records(held)


def chat(turns: Iterable[tuple[Row, bool]]) -> Row:
    """The text columns of a conversation, given each message and whether the policy may have written it."""
    marked = [message if own else message | {"role": "context"} for message, own in turns]
    return dict(zip(TEXT.values(), messages.split(marked), strict=True))


def fields(name: str, record: Mapping[str, Any] | None) -> Row:
    """A nested record's plain values, as the columns `name.key`."""
    return {f"{name}.{k}": v for k, v in (record or {}).items() if not isinstance(v, dict | list)}


def has(*keys: str) -> Callable[[Row], bool]:
    return lambda record: all(key in record for key in keys)
