"""One file to which a resumed trainer appended, so that it holds some steps twice."""

from collections.abc import Iterable, Iterator

import polars as pl

from gapwatch.findings import Source
from gapwatch.readers import columns, values
from gapwatch.readers.log import note, skip

_MOST_RESUMES = 100


def resume_steps(steps: pl.Series) -> list[int]:
    """The step at which each resume began, given every row's step. Empty unless all disorder is of that kind.

    Workers that share a file also write out of order, so the whole pattern must fit: a resume goes back to
    a step after the first, logs as many rows for it as before and as for the step before, and logs every
    step again up to where the last attempt ended. The file then goes on past all earlier attempts.

    >>> resume_steps(pl.Series([1, 2, 3, 2, 3, 4])), resume_steps(pl.Series([1, 2, 3, 1, 2, 3, 4]))
    ([2], [])
    """
    runs = steps.rle().struct.unnest()
    falls = (runs["value"].diff() < 0).arg_true().to_list()
    if not 0 < len(falls) <= _MOST_RESUMES or steps[-1] <= runs["value"].head(falls[-1]).max():
        return []
    logged: list[tuple[int, int]] = list(runs.select("value", "len").iter_rows())
    kept = logged[: falls[0]]
    for start, stop in zip(falls, [*falls[1:], len(logged)], strict=True):
        attempt = logged[start:stop]
        if attempt[0] not in kept[1:]:
            return []
        cut = kept.index(attempt[0])
        repeats = all(old[0] == new[0] for old, new in zip(kept[cut:], attempt, strict=False))
        if not repeats or kept[cut - 1][1] != attempt[0][1]:
            return []
        kept[cut:] = attempt
    return [logged[start][0] for start in falls]


def last_attempt(
    frames: Iterable[pl.DataFrame], name: str, resumes: list[int], source: Source
) -> Iterator[pl.DataFrame]:
    """Leave out the rows whose step a later attempt did again. `name` is the step's column."""
    note(
        source,
        f"The steps go back to {' and to '.join(map(str, resumes))} and repeat, as after a resume, so only "
        "the last attempt at each step was read. To pool the attempts, sort the rows by step.",
    )
    ends = pl.Series([*resumes, None]).cum_min(reverse=True)
    attempt, last = 0, None
    for frame in filter(len, frames):
        if (column := columns.find(name, frame.columns)) is not None:
            step = values.steps(frame[column])
            known = pl.concat([pl.Series([last], dtype=pl.Int64), step]).forward_fill()
            attempts = attempt + (known.diff().slice(1) < 0).fill_null(False).cum_sum()
            attempt, last = attempts[-1], known[-1]
            redone = (step >= ends.gather(attempts.clip(0, len(resumes)))).fill_null(False)
            skip(source, "rows left from before a resume", int(redone.sum()))
            frame = frame.filter(~redone)
        yield frame
