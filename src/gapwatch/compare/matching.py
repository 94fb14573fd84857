"""Match the prompt groups of two sides, and test a value between them.

A matched set has one unit from one side and one or more from the other. Where the sides do not differ,
any of its units could as well have been the lone one, and the evidence rests on nothing else.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gapwatch.arrays import Bools, Floats, Ints
from gapwatch.findings import Interval
from gapwatch.stats import t95


@dataclass(frozen=True)
class Matching:
    """A unit (axis U) is a group on a shared prompt, or else all the groups on a prompt that one side has."""

    groups: Ints  # those that are compared
    unit_of_group: Ints
    set_of_unit: Ints
    in_b_U: Bools

    @cached_property
    def sets(self) -> int:
        return int(self.set_of_unit.max(initial=-1)) + 1

    @cached_property
    def _sizes(self) -> Floats:
        return np.bincount(self.set_of_unit).astype(float)

    @cached_property
    def _b_share(self) -> Floats:
        return np.bincount(self.set_of_unit, self.in_b_U) / self._sizes

    @cached_property
    def _weights(self) -> Floats:
        return self._sizes * self._b_share * (1 - self._b_share)

    @cached_property
    def _unit_weights(self) -> Floats:
        return self.in_b_U - self._b_share[self.set_of_unit]

    @cached_property
    def _groups_U(self) -> Floats:
        return np.bincount(self.unit_of_group).astype(float)

    @cached_property
    def set_of_group(self) -> Ints:
        return self.set_of_unit[self.unit_of_group]

    @cached_property
    def group_weights(self) -> Floats:
        """Summed over a set with these, the groups' values give B's mean less A's, times the set's weight."""
        return (self._unit_weights / self._groups_U)[self.unit_of_group]

    def _contrasts(self, values: Floats) -> Floats:
        return np.bincount(self.set_of_group, self.group_weights * values[self.groups]).astype(float)

    def levels(self, values: Floats) -> tuple[float, float]:
        """The means of A and of B, weighted alike."""
        parts = np.bincount(self.group_weights > 0, np.abs(self.group_weights) * values[self.groups])
        a, b = (parts / self._weights.sum()).tolist()
        return a, b

    def change(self, values: Floats) -> Interval:
        """B's mean less A's, with errors clustered by set."""
        contrasts, total = self._contrasts(values), float(self._weights.sum())
        change = float(contrasts.sum()) / total
        squares = ((contrasts - change * self._weights) ** 2).sum() * self.sets / max(self.sets - 1, 1)
        half = float(t95(np.array(self.sets - 1))) * math.sqrt(squares) / total
        return Interval(change, change - half, change + half)

    def evidence(self, values: Floats) -> float:
        """Twice exp(-evidence) bounds the two-sided p-value of the randomization test.

        It is the lesser of two figures. Chernoff's bound is exact for sets of any size, however rare the
        feature. Hoeffding's is the same for pairs or less, and holds up where one side is the noisier.
        """
        x_U = np.bincount(self.unit_of_group, values[self.groups]) / self._groups_U
        excess_U = x_U - (np.bincount(self.set_of_unit, x_U) / self._sizes)[self.set_of_unit]
        excess_U[np.abs(excess_U) <= 1e-12 * np.abs(x_U)] = 0
        contrasts = np.bincount(self.set_of_unit, self._unit_weights * excess_U)
        if not (total := float(contrasts.sum())):
            return 0.0
        # What each set would have added to the total, had this unit been its lone one.
        could_U = excess_U * np.where(self._b_share <= 0.5, 1, -1)[self.set_of_unit]
        tilt = total / (could_U**2 / self._sizes[self.set_of_unit]).sum()
        with np.errstate(over="ignore"):
            chernoff = max(
                t * total - np.log(np.bincount(self.set_of_unit, np.exp(t * could_U)) / self._sizes).sum()
                for t in (tilt, tilt / 4)
            )
        return max(min(float(chernoff), total**2 / (2 * float((contrasts**2).sum()))), 0.0)


def shared(prompts: Ints, in_b: Bools, usable: Bools) -> Bools:
    """Which usable groups are on a prompt that both sides have. Prompts are numbered from 0."""
    on_a, on_b = (np.bincount(prompts, usable & side) > 0 for side in (~in_b, in_b))
    return usable & (on_a & on_b)[prompts]


def match(prompts: Ints, in_b: Bools, usable: Bools, *, across_prompts: bool) -> Matching:
    """Match the groups on each shared prompt in order of step, and if asked, the other prompts likewise.

    >>> prompts, in_b = np.array([0, 0, 0, 1, 0, 0, 2]), np.arange(7) > 3
    >>> found = match(prompts, in_b, np.ones(7, bool), across_prompts=False)
    >>> found.groups.tolist(), found.set_of_group.tolist()
    ([0, 1, 2, 4, 5], [0, 0, 1, 0, 1])
    """
    paired = shared(prompts, in_b, usable)
    rest = usable & ~paired
    across_prompts = across_prompts and bool(in_b[rest].any() and not in_b[rest].all())
    groups = np.flatnonzero(usable if across_prompts else paired)
    # A unit is known by its first group.
    found, first = np.unique(prompts[groups], return_index=True)
    leader = np.where(paired[groups], groups, groups[first][np.searchsorted(found, prompts[groups])])
    units, unit_of_group = np.unique(leader, return_inverse=True)
    strata, stratum = np.unique(np.where(paired[units], prompts[units], -1), return_inverse=True)
    cell = 2 * stratum + in_b[units]
    sizes = np.bincount(cell, minlength=2 * len(strata))
    place = np.argsort(np.argsort(cell, kind="stable")) - (np.cumsum(sizes) - sizes)[cell]
    sets = sizes.reshape(-1, 2).min(axis=1)
    set_of_unit = (np.cumsum(sets) - sets)[stratum] + place * sets[stratum] // sizes[cell]
    return Matching(groups, unit_of_group, set_of_unit, in_b[units])
