"""Slices: the parts of a run that share a value in a categorical column."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from gapwatch.arrays import Ints
from gapwatch.layout import Layout
from gapwatch.run import SLICE

MOST_VALUES = 16
"""A column with more values than this names things rather than sorting them."""

STAGES = 4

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
    logged, place = np.unique(steps, return_inverse=True)
    return place * STAGES // len(logged)
