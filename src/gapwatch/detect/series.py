"""Detect a change in a series whose successive values may resemble each other. See docs/method.md."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapwatch.arrays import Floats, Ints
from gapwatch.detect.alerts import Alert, threshold
from gapwatch.detect.ranks import RankTest
from gapwatch.detect.whitening import change_evidence
from gapwatch.jit import inline, kernel

MOST_BLOCKS = 256
"""When a stretch has this many blocks, they are merged in pairs."""
FEWEST_BLOCKS = 12
GROWTH = 32
"""Once blocks are longer than a step, a stretch is looked at when it has grown by one part in this many."""

SLACK = 3.5
"""Successive looks share most of their data, so each asks for this much less log evidence than its share of
the level would. benchmarks/series.py measures the level that results."""

CROWDING = 1.5
"""Strong false evidence is less rare than an e-value's would be, so many tests count as more still."""

_TICKS, _EPISODES = range(2)
_BLOCKS = np.dtype(
    [
        ("size", "i8"),  # the values that make a block
        ("count", "i8"),  # of full blocks
        ("held", "i8"),  # values in the block after those
        ("sums", "f8", MOST_BLOCKS),
        ("firsts", "i8", MOST_BLOCKS),  # logged steps
    ]
)
_STATE = np.dtype(
    [
        ("looks", "i8"),
        ("waited", "i8"),  # blocks since the last look
        ("episode", "i8"),  # the one under way
        ("episodes", "i8"),  # that have ended, in the whole run
        ("episode_first", "i8"),
        ("episode_sum", "f8"),
        ("episode_ticks", "i8"),
    ]
)


@dataclass
class SeriesTest:
    """One metric in one slice, as block means over the stretch since its last alert."""

    name: str
    slice: int
    _since: int = 0
    _sign: int = 0
    _blocks: NDArray[Any] = field(default_factory=lambda: np.zeros(2, _BLOCKS))
    _state: NDArray[Any] = field(default_factory=lambda: np.zeros(1, _STATE))

    def __post_init__(self) -> None:
        self._blocks["size"] = 1

    @property
    def episodes(self) -> int:
        return int(self._state["episodes"][0]) + 1

    def update(self, values: Floats, episodes: Ints, steps: Ints, tests: Ints, alpha: float) -> list[Alert]:
        """Take in groups in order of step. `tests` is how many tests share the level at each."""
        found, stop = [], 0
        while stop < len(values):
            stop, evidence, sign, earliest = _advance(
                self._blocks, self._state, values, episodes, steps, tests, alpha, stop
            )
            if sign and self._ranks_agree(sign, int(tests[stop - 1]), alpha):
                at = int(steps[stop - 1])
                found.append(Alert(self.name, None, self.slice, sign, self._since, at, evidence, earliest))
                self._restart(at + 1, sign)
        return found

    def _ranks_agree(self, sign: int, tests: int, alpha: float) -> bool:
        """Whether bets on the blocks' ranks find the change too. Rare values cannot fool those."""
        ticks = self._blocks[_TICKS]
        order = np.arange(ticks["count"])
        bets = RankTest(self.name, self.slice)
        raised = bets.update(ticks["sums"][order], 0 * order, order, np.full(len(order), tests), alpha)
        return any(alert.sign == sign for alert in raised)

    def _restart(self, since: int, sign: int) -> None:
        """A movement that only goes on is followed in ever longer blocks, so it raises few alerts."""
        size = self._blocks["size"][_TICKS]
        self._blocks[:] = 0
        self._blocks["size"] = 2 * size if sign == self._sign else max(size // 2, 1), 1
        self._since, self._sign = since, sign


@inline
def _add(blocks: Any, value: float, step: int) -> bool:
    """Add a value that dates from this step. Return whether it filled a block."""
    if blocks.count == MOST_BLOCKS:
        for i in range(MOST_BLOCKS // 2):
            blocks.sums[i] = blocks.sums[2 * i] + blocks.sums[2 * i + 1]
            blocks.firsts[i] = blocks.firsts[2 * i]
        blocks.count, blocks.size = MOST_BLOCKS // 2, 2 * blocks.size
    if not blocks.held:
        blocks.sums[blocks.count], blocks.firsts[blocks.count] = 0.0, step
    blocks.sums[blocks.count] += value
    blocks.held += 1
    if blocks.held < blocks.size:
        return False
    blocks.count, blocks.held = blocks.count + 1, 0
    return True


@kernel
def _advance(
    blocks: NDArray[Any],
    states: NDArray[Any],
    values: Floats,
    episode_of: Ints,
    steps: Ints,
    tests: Ints,
    alpha: float,
    stop: int,
) -> tuple[int, float, int, int]:
    """Take in steps from the group `stop` on. Return where it stopped, and what `_look` saw there."""
    ticks, episodes, state = blocks[_TICKS], blocks[_EPISODES], states[0]
    while stop < len(values):
        start, total = stop, 0.0
        while stop < len(values) and steps[np.uint64(stop)] == steps[np.uint64(start)]:
            total += values[np.uint64(stop)]
            stop += 1
        mean = total / (stop - start)
        if episode_of[start] != state.episode and state.episode_ticks:
            _add(episodes, state.episode_sum / state.episode_ticks, state.episode_first)
            state.episode_sum, state.episode_ticks, state.episodes = 0.0, 0, state.episodes + 1
        if not state.episode_ticks:
            state.episode, state.episode_first = episode_of[start], steps[start]
        state.episode_sum += mean
        state.episode_ticks += 1
        if not _add(ticks, mean, steps[start]):
            continue
        state.waited += 1
        if ticks.count < FEWEST_BLOCKS or (ticks.size > 1 and state.waited * GROWTH < ticks.count):
            continue
        needed = threshold(alpha, state.looks, tests[start] ** -CROWDING) - SLACK
        state.looks, state.waited = state.looks + 1, 0
        evidence, sign, earliest = _look(ticks, True, needed)
        if evidence >= needed and state.episodes:  # each episode may have a level of its own
            evidence = min(evidence, _look(episodes, False, needed)[0])
        if evidence < needed and episodes.count >= FEWEST_BLOCKS:
            looks = min(state.looks, state.episodes)  # only a new episode changes what is seen here
            needed = threshold(alpha, looks, tests[start] ** -CROWDING / 2) - SLACK  # halved for a second try
            evidence, sign, earliest = _look(episodes, True, needed)
        if evidence >= needed:
            return stop, evidence, sign, earliest
    return stop, 0.0, 0, 0


@kernel
def _look(blocks: Any, memory: bool, needed: float) -> tuple[float, int, int]:
    """The log evidence of a change, its sign, and the earliest step at which it can have begun."""
    evidence, sign, jump = change_evidence(blocks.sums[: blocks.count], memory, needed)
    return evidence, sign, blocks.firsts[jump - 1] if jump else 0
