"""Rewards, and components of them, that give the policy nothing to learn from."""

from collections.abc import Sequence

import numpy as np

from gapwatch.arrays import Floats, Ints
from gapwatch.findings import Fault, FaultKind
from gapwatch.layout import Layout

FEWEST = 8
"""With fewer values, steps or groups than this, equal values can be luck."""
FLAT_SHARE = 0.5
EXPECTED = 20
"""A component has stopped only if, at its earlier rate, this many values or changes have failed to come."""


def find_faults(
    layout: Layout, columns: dict[str, Floats], parts: Sequence[str], *, means: bool
) -> list[Fault]:
    """Check the reward and its `parts`. A part that `columns` lacks has no values.

    Rows that are logged `means` say nothing about how rewards vary within a batch.
    """
    names = dict.fromkeys([*(["reward"] if "reward" in columns else []), *parts])
    faults = [fault for name in names if (fault := _fault(layout, name, columns.get(name), means))]
    if "reward" in columns and not any(f.metric == "reward" and f.since_step is None for f in faults):
        faults += _flat_groups(layout, columns)
    return faults


def _spread(values: Floats, firsts: Ints) -> Floats:
    """Each range's largest value less its smallest, for the ranges that hold two or more."""
    spread = np.fmax.reduceat(values, firsts[:-1]) - np.fmin.reduceat(values, firsts[:-1])
    return np.where(np.add.reduceat(~np.isnan(values) * 1, firsts[:-1]) > 1, spread, np.nan)


def _fault(layout: Layout, name: str, values: Floats | None, means: bool) -> Fault | None:
    if values is None:
        return Fault(kind="all_nan", metric=name)
    rows = np.flatnonzero(~np.isnan(values))
    known = values[rows]
    if len(known) < FEWEST:
        return None
    changes = np.flatnonzero(known[1:] != known[:-1]) + 1
    if not len(changes):
        return Fault(kind="dead", metric=name, value=float(known[0]))
    units: dict[FaultKind, Ints] = {
        "constant_in_batch": layout.row_of_step,
        "constant_in_group": layout.row_of_group,
    }
    for kind, firsts in units.items():
        if not means and len(firsts) <= len(values):
            spread = _spread(values, firsts)
            if (spread == 0).sum() >= FEWEST and not (spread > 0).any():
                return Fault(kind=kind, metric=name)
    for stop, value in ((rows[-1] + 1, None), (rows[changes[-1]], float(known[-1]))):
        since = int(np.searchsorted(layout.row_of_step, stop))
        rate = (len(known) if value is None else len(changes)) / stop
        # A component that rests at its best has been learned, which is no fault.
        learned = value is not None and value == known.max()
        lasting = len(layout.steps) - since >= max(FEWEST, len(layout.steps) / 10)
        if lasting and not learned and rate * (len(values) - stop) >= EXPECTED:
            kind = "all_nan" if value is None else "dead"
            return Fault(kind=kind, metric=name, since_step=int(layout.steps[since]), value=value)
    return None


def _flat_groups(layout: Layout, columns: dict[str, Floats]) -> list[Fault]:
    """Groups whose siblings all earn the same, if they are most of the run or of its last quarter."""
    if len(layout.row_of_group) <= len(columns["reward"]):
        flat = 1 - np.sign(_spread(columns["reward"], layout.row_of_group))
    elif "frac_reward_zero_std" in columns:  # as TRL logs it
        flat = columns["frac_reward_zero_std"]
    else:
        return []
    for since in (0, len(layout.steps) * 3 // 4):
        some = flat[layout.group_of_step[since] :]
        some = some[~np.isnan(some)]
        if len(some) >= FEWEST and some.mean() >= FLAT_SHARE:
            step = int(layout.steps[since]) if since else None
            return [Fault(kind="flat_groups", metric="reward", since_step=step, value=float(some.mean()))]
    return []
