"""How a table's rows fall into steps, prompt groups and blocks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from gapwatch.arrays import Bools, Floats, Ints

BLOCK_ROWS = 64
"""A block is as much of a prompt group as fits the bits of one machine word."""


def blocks_of(starts: Ints) -> Ints:
    """Cut the ranges starts[i]:starts[i + 1] into blocks, and return where those start.

    >>> blocks_of(np.array([0, 3, 133])).tolist()
    [0, 3, 67, 131, 133]
    """
    long = np.flatnonzero(np.diff(starts) > BLOCK_ROWS)
    cuts = [np.arange(starts[i] + BLOCK_ROWS, starts[i + 1], BLOCK_ROWS) for i in long]
    return np.sort(np.concatenate([starts, *cuts])) if cuts else starts


def owners(starts: Ints) -> Ints:
    """For each item, the range that holds it.

    >>> owners(np.array([0, 2, 3])).tolist()
    [0, 0, 1]
    """
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


@dataclass(frozen=True)
class Layout:
    """`x_of_y[i]` is the first x of the i-th y, and ends with the number of x."""

    steps: Ints  # the step numbers
    group_of_step: Ints
    row_of_group: Ints

    @staticmethod
    def of(rows: pl.DataFrame) -> "Layout":
        step, group = rows["step"].to_numpy(), rows["group"].to_numpy()
        new_step = np.concatenate([[True], step[1:] != step[:-1], [True]])
        new_group = new_step | np.concatenate([[True], group[1:] != group[:-1], [True]])
        return Layout(step[new_step[:-1]], np.flatnonzero(new_step[new_group]), np.flatnonzero(new_group))

    @cached_property
    def row_of_step(self) -> Ints:
        return self.row_of_group[self.group_of_step]

    @cached_property
    def row_of_block(self) -> Ints:
        return blocks_of(self.row_of_group)

    @cached_property
    def block_of_group(self) -> Ints:
        return np.searchsorted(self.row_of_block, self.row_of_group)

    @cached_property
    def step_holding_group(self) -> Ints:
        return owners(self.group_of_step)

    @cached_property
    def group_holding_row(self) -> Ints:
        return owners(self.row_of_group)

    def group_sums(self, values: Floats | Bools) -> Floats:
        return np.add.reduceat(values, self.row_of_group[:-1], dtype=np.float64)

    def group_means(self, values: Floats) -> Floats:
        """The mean of each group's values that are not NaN, and NaN where it has none."""
        if len(values) == len(self.row_of_group) - 1:
            return values
        known = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return self.group_sums(np.where(known, values, 0)) / self.group_sums(known)

    def step_totals(self, group_values: Floats) -> tuple[Floats, Floats]:
        """For each step, the sum and the count of its groups' values that are not NaN."""
        known, firsts = ~np.isnan(group_values), self.group_of_step[:-1]
        if len(firsts) == len(known):
            return np.where(known, group_values, 0), known * 1.0
        return np.add.reduceat(np.where(known, group_values, 0), firsts), np.add.reduceat(known * 1.0, firsts)
