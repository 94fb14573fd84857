"""What a format hands on, and how it accounts for what it leaves out."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Source

NOT_UTF8 = "Some text is not in UTF-8, so its accents and symbols were lost. Save the file as UTF-8."


@dataclass(frozen=True)
class Log:
    """A trainer's rows, still under the trainer's names."""

    frames: Iterator[pl.DataFrame]  # a step may span frames, and their columns may differ
    roles: dict[str, str]  # role -> column; has "step"
    expected_rows: int | None = None
    unsorted_steps: pl.Series | None = None  # every row's step, given only when the rows are out of order
    own_text: bool = False  # the responses are known to be the policy's alone, whatever they look like


def skip(source: Source, what: str, count: int = 1) -> None:
    if count:
        source.skipped[what] = source.skipped.get(what, 0) + count


def note(source: Source, sentence: str) -> None:
    if sentence not in source.notes:
        source.notes.append(sentence)


def check_utf8(source: Source, text: bytes) -> None:
    """Note bytes that are not UTF-8, as in Excel's plain CSV. A torn last character is not one."""
    try:
        if not text.isascii():
            codecs.getincrementaldecoder("utf-8")().decode(text)
    except UnicodeDecodeError:
        note(source, NOT_UTF8)


def scratch(source: Source) -> Source:
    """A tally to throw away, for a look ahead at rows that will be read and counted later."""
    return Source(path=source.path, format=source.format)


def nothing_read(source: Source) -> InputError:
    left_out = "; ".join(f"{what}: {count:,}" for what, count in source.skipped.items())
    return InputError(
        f"{source.path}: there are no rows to read{f' ({left_out})' if left_out else ''}. "
        "If the trainer is still writing, try again once it has logged a step."
    )
