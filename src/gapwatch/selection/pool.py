"""The rollouts of an audit that cases are chosen from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from gapwatch.arrays import Bools, Ints
from gapwatch.events.history import History
from gapwatch.findings import Audit
from gapwatch.slices import stages
from gapwatch.verdicts import Verdict


@dataclass(frozen=True)
class Pool:
    audit: Audit
    history: History
    members: pl.DataFrame  # the audit's table of that name
    claims: pl.Series  # for each row: true, false, or null where the logs do not say
    claim_rule: str
    matching: Callable[[str], Bools]  # the rows whose own text matches a regular expression

    @cached_property
    def ids(self) -> list[str]:
        return self.history.rows["id"].to_list()

    @cached_property
    def steps(self) -> Ints:
        return self.history.rows["step"].to_numpy()

    @cached_property
    def stage(self) -> Ints:
        """For each row, which quarter of the logged steps it is in."""
        return stages(self.steps)

    @cached_property
    def claimed(self) -> Bools:
        return self.claims.fill_null(False).to_numpy()

    @cached_property
    def task_of_row(self) -> Ints:
        """Equal for rows of one task, or of one prompt where no task is named."""
        task = self.history.rows["task"]
        named = task.rank("dense").fill_null(0).to_numpy().astype(np.int64)
        return np.where(named > 0, named - 1, named.max() + self.history.prompt_of_row)

    def claim(self, row: int) -> Verdict:
        return {True: Verdict.PASS, False: Verdict.FAIL, None: Verdict.UNKNOWN}[self.claims[row]]

    def carriers(self, member: int) -> Bools:
        """The rows that carry the feature in this row of `members`."""
        packed = np.frombuffer(self.members["carriers"][member], np.uint8)
        return np.unpackbits(packed, count=len(self.steps), bitorder="little").view(np.bool_)


@dataclass(frozen=True)
class Stratum:
    """Rows that were drawn at random from a population, so that they can speak for it."""

    population: Bools
    sample: list[int]


@dataclass(frozen=True)
class Queue:
    """Distinct rows to check, in order, each with the name of the allocation that it fills."""

    slots: dict[int, str]
    strata: list[Stratum]  # whose populations do not overlap
