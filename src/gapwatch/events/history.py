"""The run so far, without its text, arranged for measuring events."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from gapwatch.arrays import Bools, Floats, Ints, Words
from gapwatch.events import bits
from gapwatch.layout import Layout, blocks_of
from gapwatch.run import METRIC, SLICE
from gapwatch.slices import WHOLE, Slicer


def metric_columns(rows: pl.DataFrame) -> dict[str, Floats]:
    """Every numeric column that has values, by the name that users see."""
    names = [
        name for name in rows.columns if name in ("reward", "outcome", "claim") or name.startswith(METRIC)
    ]
    return {
        name.removeprefix(METRIC): rows[name].cast(pl.Float64).to_numpy()
        for name in names
        if rows[name].null_count() < len(rows)
    }


@dataclass
class History:
    rows: pl.DataFrame  # also has `has_text`, and `prompt_id`, which is equal where prompts are
    slicer: Slicer
    relative_reward: bool = False
    _scopes: dict[int, tuple[Words, Floats]] = field(default_factory=dict)

    @staticmethod
    def of(rows: pl.DataFrame, slicer: Slicer) -> "History":
        """Number the prompts, and give each row an id: the source's, only if all of those differ."""
        unique = not rows["id"].has_nulls() and rows["id"].n_unique() == len(rows)
        rows = rows.with_columns(
            id=pl.col("id") if unique else pl.format("{}:{}", "step", "position"),
            prompt_id=pl.col("prompt_id").rank("dense").cast(pl.Int64) - 1,
        )
        return History(rows, slicer)

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.rows)

    @cached_property
    def block_of_step(self) -> Ints:
        return self.layout.block_of_group[self.layout.group_of_step]

    @cached_property
    def strata(self) -> Ints:
        """Where the sets of comparable rows start: prompt groups, or steps if rows have no siblings."""
        groups = len(self.layout.row_of_group) - 1
        return (
            self.layout.row_of_block if len(self.rows) >= 1.5 * groups else blocks_of(self.layout.row_of_step)
        )

    @cached_property
    def stratum_of_step(self) -> Ints:
        return np.searchsorted(self.strata, self.layout.row_of_step)

    @cached_property
    def reward(self) -> Floats:
        return self.rows["reward"].to_numpy()

    @cached_property
    def group_reward(self) -> Floats:
        return self.layout.group_means(self.reward)

    @cached_property
    def reward_level(self) -> Floats:
        """Each group's reward as a measure of progress. Of advantages, the mean is only rounding error."""
        return np.full_like(self.group_reward, np.nan) if self.relative_reward else self.group_reward

    @cached_property
    def has_text(self) -> Bools:
        return self.rows["has_text"].to_numpy()

    @cached_property
    def length(self) -> Floats:
        return self.rows[METRIC + "length"].to_numpy()

    @cached_property
    def prompt_of_row(self) -> Ints:
        return self.rows["prompt_id"].to_numpy()

    @cached_property
    def prompt_of_group(self) -> Ints:
        return self.prompt_of_row[self.layout.row_of_group[:-1]]

    def in_slice(self, number: int) -> Bools:
        if number == WHOLE:
            return np.ones(len(self.rows), np.bool_)
        axis, value = self.slicer.slices[number]
        return self.rows[SLICE + axis].eq_missing(value).to_numpy()

    def scope(self, number: int) -> tuple[Words, Floats]:
        """The rows of a slice that have text, and how many blocks of them come before each step."""
        if number not in self._scopes:
            rows = bits.pack(self.in_slice(number) & self.has_text)
            self._scopes[number] = rows, self.running_shares(rows, rows)[0]
        return self._scopes[number]

    def running_shares(self, carriers: Words, scope: Words) -> Floats:
        return bits.running_shares(carriers, scope, self.layout.row_of_block, self.block_of_step)

    def group_shares(self, carriers: Words, number: int = WHOLE) -> Floats:
        """Each group's share of carriers; NaN outside the slice, or without text."""
        carried, within = (bits.unpack(rows, len(self.rows)) for rows in (carriers, self.scope(number)[0]))
        with np.errstate(invalid="ignore"):
            return self.layout.group_sums(carried & within) / self.layout.group_sums(within)

    def groups(self, start: int, stop: int) -> slice:
        """The groups of the logged steps start:stop."""
        return slice(self.layout.group_of_step[start], self.layout.group_of_step[stop])

    def mean(self, group_values: Floats, start: int, stop: int) -> float | None:
        known = self._known(group_values, start, stop)
        return float(known.mean()) if len(known) else None

    def median(self, group_values: Floats, start: int, stop: int) -> float | None:
        known = self._known(group_values, start, stop)
        return float(np.median(known)) if len(known) else None

    def _known(self, group_values: Floats, start: int, stop: int) -> Floats:
        values = group_values[self.groups(start, stop)]
        missing = np.isnan(values)
        return values[~missing] if missing.any() else values
