"""Slices: the parts of a run that share a category, a time of day, a weekday or a stage of training."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from gapwatch.arrays import Ints
from gapwatch.layout import Layout
from gapwatch.run import SLICE

MOST_VALUES = 16
"""A column with more values than this names things rather than sorting them."""

STAGES = 4
STAGE, MISSING = "stage", "(missing)"
CLOCKS = {
    "time_of_day": [f"{hour:02}:00-{hour + 4:02}:00" for hour in range(0, 24, 4)],
    "weekday": ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"],
}

WHOLE = 0
"""The number of the slice that holds every row."""


@dataclass
class Slicer:
    """Numbers slices as their values turn up, using no later step.

    A column is an axis from the step that brings its second value. It stops being one at the step
    where it has too many, or where it differs within a prompt group: then it describes the response,
    and comparing within it would hide the very changes that we look for.
    """

    slices: list[tuple[str, str]] = field(default_factory=lambda: [("", "")])  # column and value
    dropped: set[str] = field(default_factory=set)
    _numbers: dict[str, dict[str, int]] = field(default_factory=dict)

    @property
    def axes(self) -> list[str]:
        return [
            name for name, values in self._numbers.items() if len(values) > 1 and name not in self.dropped
        ]

    def where(self, number: int) -> dict[str, str]:
        return {} if number == WHOLE else dict([self.slices[number]])

    def assign(self, batch: pl.DataFrame, layout: Layout) -> Ints:
        """For each group, the slices that hold it: WHOLE, then one for each axis, or -1."""
        names = [name.removeprefix(SLICE) for name in batch.columns if name.startswith(SLICE)]
        axes = [self._axis(n, batch[SLICE + n], layout) for n in names if n not in self.dropped]
        return np.stack([np.full(len(layout.row_of_group) - 1, WHOLE), *axes], axis=1)

    def _axis(self, name: str, column: pl.Series, layout: Layout) -> Ints:
        values = column.gather(layout.row_of_group[:-1])
        step_of = layout.step_holding_group
        numbers = self._numbers.setdefault(name, {})
        differs = (column != values.gather(layout.group_holding_row)).arg_true()
        stop = step_of[layout.group_holding_row[differs[0]]] if len(differs) else len(layout.steps)
        start = 0 if len(numbers) > 1 else len(layout.steps)
        for first in values.arg_unique().sort().head(2 * MOST_VALUES + 2):
            if (value := values[first]) is None or value in numbers:
                continue
            if len(numbers) == MOST_VALUES:
                stop = min(stop, step_of[first])
                break
            numbers[value] = len(self.slices)
            self.slices.append((name, value))
            start = step_of[first] if len(numbers) == 2 else start
        if stop < len(layout.steps):
            self.dropped.add(name)
        found = values.replace_strict(numbers, default=-1, return_dtype=pl.Int64).fill_null(-1).to_numpy()
        return np.where((start <= step_of) & (step_of < stop), found, -1)


def stages(steps: Ints) -> Ints:
    """For each row, which of the `STAGES` equal bands of logged steps it is in.

    >>> stages(np.array([1, 1, 2, 3, 4, 50, 60, 70, 80])).tolist()
    [0, 0, 0, 1, 1, 2, 2, 3, 3]
    """
    logged, place = dense(steps)
    return place * STAGES // len(logged)


@dataclass(frozen=True)
class Axis:
    """Rows sorted into slices: row i is in the slice called labels[codes[i]]."""

    labels: list[str]
    codes: Ints


def dense(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys in rising order, and each key's place among them."""
    least = int(keys.min())
    if int(keys.max()) - least > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    shifted = keys - least
    used = np.bincount(shifted) > 0
    return np.flatnonzero(used) + least, shifted if used.all() else (used.cumsum() - 1)[shifted]


def axis(column: pl.Series) -> Axis:
    """A slice for each value, and one for the rows that have none.

    >>> axis(pl.Series([10.0, None, 2.0]))
    Axis(labels=['2', '10', '(missing)'], codes=array([1, 2, 0]))
    """
    found = column.drop_nulls().unique().sort()
    if column.dtype == pl.String:
        codes, labels = column.cast(pl.Enum(found)).to_physical(), found.to_list()
    else:
        codes, labels = column.rank("dense") - 1, found.cast(pl.String).str.strip_suffix(".0").to_list()
    return Axis(
        labels + [MISSING] * column.has_nulls(), codes.cast(pl.Int64).fill_null(len(found)).to_numpy()
    )


def clock_axis(name: str, times: pl.Series) -> Axis:
    """Slices along one of the `CLOCKS`, in UTC."""
    labels = CLOCKS[name]
    codes = times.dt.weekday() - 1 if name == "weekday" else times.dt.hour() // 4
    return Axis([*labels, MISSING], codes.cast(pl.Int64).fill_null(len(labels)).to_numpy())


def stage_axis(steps: Ints) -> Axis:
    """The `stages`, each named by its steps.

    >>> stage_axis(np.arange(1, 101)).labels
    ['steps 1-25', 'steps 26-50', 'steps 51-75', 'steps 76-100']
    """
    logged, place = dense(steps)
    bands, band = dense(stages(logged))
    parts = (logged[band == number] for number in range(len(bands)))
    return Axis([f"steps {part[0]}-{part[-1]}" for part in parts], band[place])
