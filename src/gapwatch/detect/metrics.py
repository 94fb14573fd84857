"""Detect changes in numeric columns, with the test that suits each.

A column that differs among the rollouts of a step is a sample, whose prompt groups are independent. Any
other is a series: its rows may share a step's luck, and each step may resemble the last.
"""

from dataclasses import dataclass

import numpy as np

from gapwatch.arrays import Bools, Floats, Ints
from gapwatch.detect.alerts import Alert
from gapwatch.detect.ranks import CLASSES, RankTest
from gapwatch.detect.series import SeriesTest
from gapwatch.layout import Layout
from gapwatch.parallel import cores, ordered_map
from gapwatch.slices import WHOLE

WORTH_THREADS = 4096  # groups in a batch

_NEVER = 2**62


@dataclass(frozen=True)
class _Groups:
    """A batch's prompt groups."""

    steps: Ints
    episodes: Ints
    sampled: Bools  # whether it holds rollouts


class MetricDetector:
    def __init__(self, alpha: float) -> None:
        self._alpha = alpha
        self._tests: dict[tuple[str, int], tuple[SeriesTest, RankTest]] = {}
        self._sample_from: dict[str, int] = {}  # the logged step at which a column proved to be a sample

    @property
    def metrics(self) -> int:
        return len({name for name, _ in self._tests})

    @property
    def series_only(self) -> bool:
        return not self._sample_from

    @property
    def episodes_in_turn(self) -> int:
        """The most episodes that one series has passed through."""
        return max((series.episodes for series, _ in self._tests.values()), default=0)

    def update(
        self,
        first: int,
        layout: Layout,
        columns: dict[str, Floats],
        slices: Ints,
        has_text: Bools,
        episodes: Ints,
    ) -> list[Alert]:
        """Take in whole steps, from the logged step `first` on.

        `slices` are those that hold each group. `has_text` and `episodes` are of rows, with 0 for no episode.
        """
        episodes = episodes[layout.row_of_group[:-1]]
        sampled = (layout.group_sums(has_text) > 0) | ((np.diff(layout.row_of_group) > 1) & (episodes == 0))
        groups = _Groups(first + layout.step_holding_group, episodes, sampled)
        members = {int(s): axis == s for axis in slices.T for s in np.flatnonzero(np.bincount(axis + 1)[1:])}
        known, work, opened = len(self._tests), [], []
        for name, values in columns.items():
            if name not in self._sample_from and (step := _first_spread(layout, values, sampled)) is not None:
                self._sample_from[name] = first + step
            means, classes = layout.group_means(values), np.zeros(len(slices), np.int64)
            if len(slices) < len(values):
                classes = np.searchsorted(2 ** np.arange(CLASSES - 1), layout.group_sums(~np.isnan(values)))
            present = ~np.isnan(means)
            for number, member in members.items():
                if (chosen := present if number == WHOLE else present & member).any():
                    if (name, number) not in self._tests:
                        self._tests[name, number] = SeriesTest(name, number), RankTest(name, number)
                        opened.append(groups.steps[chosen.argmax()])
                    work.append((name, number, means, classes, chosen))
        tests = known + np.searchsorted(np.sort(opened), groups.steps, side="right")

        def update(job: tuple[str, int, Floats, Ints, Bools]) -> list[Alert]:
            return self._update(*job, groups, tests)

        few = len(slices) < WORTH_THREADS
        found = map(update, work) if few else ordered_map(update, work, cores(), len(work))
        return [alert for alerts in found for alert in alerts]

    def _update(
        self,
        name: str,
        number: int,
        means: Floats,
        classes: Ints,
        chosen: Bools,
        groups: _Groups,
        tests: Ints,
    ) -> list[Alert]:
        (series, ranks), steps = self._tests[name, number], groups.steps
        sample_from, found = self._sample_from.get(name, _NEVER), []
        early = steps < sample_from
        if (mask := chosen & early).any():
            some = slice(None) if mask.all() else mask
            found += series.update(means[some], groups.episodes[some], steps[some], tests[some], self._alpha)
        # Ranks are kept from the start, for a column such as a reward that is 0 until the first success.
        if len(order := np.flatnonzero(chosen & (groups.sampled | ~early))):
            order = order[np.lexsort((classes[order], steps[order]))]
            raised = ranks.update(
                _rounded(means[order]), classes[order], steps[order], tests[order], self._alpha
            )
            found += [alert for alert in raised if alert.at >= sample_from]
        return found


def _rounded(means: Floats) -> Floats:
    """To twelve digits or so. The mean of equal values depends on their number, and ranks would show that."""
    fraction, exponent = np.frexp(means)
    return np.asarray(np.ldexp(np.rint(fraction * 2**40), exponent - 40))


def _first_spread(layout: Layout, values: Floats, sampled: Bools) -> int | None:
    """The first of the batch's steps in which two rollouts have different values."""
    if not sampled.any():
        return None
    values, firsts = np.where(sampled[layout.group_holding_row], values, np.nan), layout.row_of_step[:-1]
    spread = np.fmax.reduceat(values, firsts) > np.fmin.reduceat(values, firsts)
    return int(spread.argmax()) if spread.any() else None
