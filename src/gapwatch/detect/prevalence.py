"""Detect changes in how common each feature is.

If nothing changes, the prompt groups seen so far could have come in any order, so a step's groups are a
random draw from them. Each feature bets against that at several odds and levels, and a CUSUM keeps the
winnings of the best stretch that ends now. See docs/method.md.
"""

import math
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapwatch.arrays import Bools, Bytes, Ints, Words
from gapwatch.detect import alerts
from gapwatch.detect.alerts import LEAST_THRESHOLD, Alert, log_mean_exp, threshold
from gapwatch.detect.levels import ANY, LEVELS, level_table
from gapwatch.features import kinds
from gapwatch.features.extract import Postings
from gapwatch.jit import inline, kernel, popcount
from gapwatch.layout import Layout
from gapwatch.slices import WHOLE

U = np.uint64
Singles = NDArray[np.float32]

_TILTS = np.log([1.6, 3.5, 12.0, 150.0]).astype(np.float32)  # the log odds ratios that are bet on
_BETS = len(_TILTS)
_GRID = 4096


def _stakes() -> Singles:
    """What a bet costs per group, at [int(sqrt(rate) * _GRID), rise or fall, bet], rounded against it."""
    edges = np.minimum(np.arange(_GRID + 2) / _GRID, 1)[:, None] ** 2
    rise, fall = np.log1p(edges[1:] * np.expm1(_TILTS)), np.log1p(edges[:-1] * np.expm1(-_TILTS))
    return np.stack([rise, fall], axis=1).astype(np.float32)


_FAMILY = np.full(kinds.KIND_BITS + 1, alerts.STRUCTURE)
_FAMILY[[kinds.WORD, kinds.CODE]] = alerts.WORDS
_FAMILY[[kinds.PHRASE, kinds.CODE_PAIR]] = alerts.PAIRS
_FAMILY[kinds.PROMPT] = alerts.PROMPTS

_TEST = np.dtype(
    [
        ("since", "i4"),  # the first step of the current stretch
        ("next", "i4"),  # the first step that the bets have not yet seen
        ("sightings", "i4"),
        ("slice", "i2"),
        ("family", "i1"),
        ("new", "f4", LEVELS),  # this step's sum at each level
        ("total", "f4", LEVELS),
        ("rise", "f4", LEVELS * _BETS),
        ("fall", "f4", LEVELS * _BETS),
    ],
    align=True,
)
_TESTS, _KEYS, _NAME_BYTES = range(3)
_SEEN_ONCE = 1 << 62


class _State(NamedTuple):
    """A test is one feature in one slice. It is set up when the feature is seen for the second time."""

    table: Words  # rows of a hashed (key, slice) and its test, or else _SEEN_ONCE + its first sighting
    tests: NDArray[Any]
    due: NDArray[np.int32]  # the step at which to look at a test even if its feature stays away
    labels: Words  # for each test, the feature's key and the span of its name in `names`
    names: Bytes
    sizes: Ints
    family_sizes: Ints
    sightings: Ints  # of each family's tests


class PrevalenceDetector:
    def __init__(self, alpha: float) -> None:
        self._alpha = alpha
        self._next = 0
        self._levels: Singles | None = None
        self._stakes = _stakes()
        self._seen = np.zeros((1, 1, LEVELS))  # [step, slice, level]: the groups before that step
        self._state = _State(
            np.zeros((1 << 12, 2), U),
            np.zeros(0, _TEST),
            np.zeros(0, np.int32),
            np.zeros((0, 2), U),
            np.zeros(0, np.uint8),
            np.zeros(3, np.int64),
            np.zeros(alerts.FAMILIES, np.int64),
            np.zeros(alerts.FAMILIES, np.int64),
        )

    @property
    def features(self) -> int:
        return int(self._state.sizes[_TESTS] - self._state.family_sizes[alerts.SLICED])

    def update(
        self, first: int, layout: Layout, postings: Postings, has_text: Bools, slices: Ints
    ) -> list[Alert]:
        """Take in whole steps, from the logged step `first` on. A group larger than a block is judged by its first block."""
        first_block = layout.block_of_group[:-1]
        sizes = np.add.reduceat(has_text.astype(np.int64), layout.row_of_block[:-1])[first_block]
        starts, stops = postings.ends[first_block], postings.ends[first_block + 1]
        self._seen = _grown(self._seen, (first + len(layout.steps) + 1, slices.max() + 1, LEVELS))
        self._seen[self._next + 1 : first + 1] = self._seen[self._next]  # steps without text
        self._next = first + len(layout.steps)
        found: list[Alert] = []
        for step, (a, b) in enumerate(pairwise(layout.group_of_step), first):
            if self._levels is None and sizes[a:b].any():
                self._levels = level_table(int(np.median(sizes[a:b][sizes[a:b] > 0])))
            if self._levels is not None:
                self._reserve(int(stops[b - 1] - starts[a]) * slices.shape[1])
                groups = starts[a:b], stops[a:b], sizes[a:b], slices[a:b]
                tables = self._levels, self._stakes, self._seen
                raised, scores = _step(*self._state, *postings[1:], *groups, *tables, step, self._alpha)
                found += map(partial(self._alert, step), raised.tolist(), scores.tolist())
        return found

    def _alert(self, step: int, raised: list[int], log_evidence: float) -> Alert:
        test, slice_, sign, since = raised
        key, span = self._state.labels[test].tolist()
        spelling = self._state.names[span >> 8 : (span >> 8) + (span & 255)].tobytes()
        return Alert(kinds.name(key, spelling), key, slice_, sign, since, step, log_evidence)

    def _reserve(self, more: int) -> None:
        """Make room for the worst case. Pages that stay untouched cost no memory."""
        table, tests, due, labels, names, sizes, *_ = state = self._state
        if sizes[_KEYS] + more > 0.7 * len(table):
            table = _rehashed(table, 1 << int(2.5 * (sizes[_KEYS] + more)).bit_length())
        room = sizes[_TESTS] + more
        self._state = state._replace(
            table=table,
            tests=_grown(tests, (room,), sizes[_TESTS]),
            due=_grown(due, (room,), sizes[_TESTS]),
            labels=_grown(labels, (room, 2), sizes[_TESTS]),
            names=_grown(names, (sizes[_NAME_BYTES] + 255 * more,), sizes[_NAME_BYTES]),
        )


def _grown(array: NDArray[Any], least: tuple[int, ...], used: int | None = None) -> NDArray[Any]:
    if all(need <= have for need, have in zip(least, array.shape, strict=True)):
        return array
    length = len(array) if least[0] <= len(array) else 4 * least[0]
    bigger = np.zeros((length, *np.maximum(least[1:], array.shape[1:]).astype(int)), array.dtype)
    bigger[tuple(slice(n) for n in array[:used].shape)] = array[:used]
    return bigger


@inline
def _slot(table: Words, key: np.uint64) -> np.uint64:
    last = U(len(table) - 1)
    slot = (key >> U(24)) & last
    while table[slot, 0] != key and table[slot, 0] != 0:
        slot = (slot + U(1)) & last
    return slot


@kernel
def _rehashed(table: Words, size: int) -> Words:
    bigger = np.zeros((size, 2), U)
    for i in range(len(table)):
        if table[i, 0]:
            slot = _slot(bigger, table[i, 0])
            bigger[slot, 0], bigger[slot, 1] = table[i, 0], table[i, 1]
    return bigger


@inline
def _cell(total: float, groups: float) -> np.uint64:
    return U(
        min(math.sqrt(np.float32(total) / np.float32(max(groups, 1))), np.float32(1)) * np.float32(_GRID)
    )


@inline
def _rate(old: float, before: float, new: float, groups: float) -> float:
    """The rate among the groups so far, averaged over a step's groups arriving in any order."""
    middle = 1 / (before + (groups + 1) / 2)
    weight = middle * (
        1 + ((groups - 1) / 2 * middle) ** 2 / 3
    )  # the mean of 1 / (before + 1, 2, ... groups)
    return old * weight + new / max(groups, 1) * (1 - before * weight)


@inline
def _bet(test: Any, stakes: Singles, seen: NDArray[np.float64], step: int) -> tuple[float, float]:
    """Settle the bets up to and including `step`. Return the best rise and the best fall."""
    zero = best_rise = best_fall = np.float32(0)
    for level in range(LEVELS):
        new, old = test.new[level], test.total[level]
        if new + old == 0:
            continue
        origin = seen[U(test.since), U(test.slice), level]
        settled = seen[U(test.next), U(test.slice), level] - origin
        before = seen[U(step), U(test.slice), level] - origin
        now = seen[U(step + 1), U(test.slice), level] - origin
        absent, groups = np.float32(before - settled), np.float32(now - before)
        # The rate sank while the feature was away. Each side pays the end that is worse for it.
        high, low, cell = _cell(old, settled), _cell(old, before), _cell(_rate(old, before, new, groups), 1)
        for bet in range(_BETS):
            i, gain = level * _BETS + bet, _TILTS[bet] * new
            rise = (
                max(test.rise[i] - absent * stakes[high, 0, bet], zero) + gain - groups * stakes[cell, 0, bet]
            )
            fall = test.fall[i] - absent * stakes[low, 1, bet] - gain - groups * stakes[cell, 1, bet]
            test.rise[i], test.fall[i] = max(rise, zero), max(fall, zero)
            best_rise, best_fall = max(best_rise, rise), max(best_fall, fall)
        test.new[level], test.total[level] = 0, old + new
    test.next = step + 1
    return best_rise, best_fall


@kernel
def _step(
    table: Words,
    tests: Any,
    due: NDArray[np.int32],
    labels: Words,
    names: Bytes,
    sizes: Ints,
    family_sizes: Ints,
    sightings: Ints,
    keys: Words,
    masks: Words,
    spans: Words,
    text: Bytes,
    starts: Ints,
    stops: Ints,
    group_sizes: Ints,
    slices: Ints,
    levels: Singles,
    stakes: Singles,
    seen: NDArray[np.float64],
    step: int,
    alpha: float,
) -> tuple[Ints, NDArray[np.float64]]:
    """Take in one step. Return rows of (test, slice, sign, since) for its alerts, and their log evidence."""
    for slice_ in range(seen.shape[1]):
        for level in range(LEVELS):
            seen[step + 1, slice_, level] = seen[step, slice_, level]
    for group in range(len(starts)):
        n = group_sizes[group]
        for slice_ in slices[group]:
            if slice_ < 0 or n == 0:
                continue
            for level in range(LEVELS):
                seen[step + 1, slice_, level] += levels[n, n, level] > 0
            salt = U(slice_) * U(0x9E3779B97F4A7C15) << U(6)
            for i in range(starts[group], stops[group]):
                key = keys[U(i)]
                family = _FAMILY[key & U(kinds.KIND_BITS)]
                if slice_ != WHOLE and family >= alerts.PAIRS:
                    continue
                k = min(popcount(masks[U(i)]), n)
                slot = _slot(table, key ^ salt)
                if table[slot, 0] == 0:
                    table[slot, 0], table[slot, 1] = key ^ salt, _SEEN_ONCE + (step << 16 | n << 8 | k)
                    sizes[_KEYS] += 1
                    continue
                if table[slot, 1] >= _SEEN_ONCE:
                    first, index = np.int64(table[slot, 1]) - _SEEN_ONCE, sizes[_TESTS]
                    table[slot, 1] = index
                    test = tests[index]
                    test.slice, test.family = slice_, family if slice_ == WHOLE else alerts.SLICED
                    test.next = first >> 16
                    for level in range(LEVELS):
                        test.new[level] = levels[first >> 8 & 255, first & 255, level]
                    if test.next < step:
                        _bet(test, stakes, seen, np.int64(test.next))
                    start, length = np.int64(spans[i] >> U(8)), np.int64(spans[i] & U(255))
                    for j in range(length):
                        names[sizes[_NAME_BYTES] + j] = text[start + j]
                    labels[index, 0], labels[index, 1] = key, sizes[_NAME_BYTES] << 8 | length
                    sizes[_NAME_BYTES] += length
                    sizes[_TESTS] += 1
                    family_sizes[test.family] += 1
                    sightings[test.family] += 1
                    test.sightings = 1
                test = tests[table[slot, 1]]
                due[table[slot, 1]] = step
                sightings[test.family] += 1
                test.sightings += 1
                for level in range(LEVELS):
                    test.new[level] += levels[U(n), U(k), level]

    queue, queued = np.empty(sizes[_TESTS] + 1, np.int32), 0
    for index in range(sizes[_TESTS]):
        queue[U(queued)] = index
        queued += due[index] <= step
    raised, scores, count = np.empty((queued, 4), np.int64), np.empty(queued), 0
    for index in queue[:queued]:
        test = tests[U(index)]
        rise, fall = _bet(test, stakes, seen, step)
        score, limit = 0.0, LEAST_THRESHOLD
        if max(rise, fall) > limit:
            # Half of a family's level is shared equally, and half by how often each feature is seen.
            share = (1 / family_sizes[test.family] + test.sightings / sightings[test.family]) / 2
            score, limit = log_mean_exp(test.rise, test.fall, max(rise, fall)), threshold(alpha, step, share)
        if score >= limit:
            raised[count, 0], raised[count, 1], raised[count, 3] = index, test.slice, test.since
            raised[count, 2], scores[count] = 1 if rise > fall else -1, score
            count += 1
            test.since = step + 1
            test.total[:], test.rise[:], test.fall[:] = 0, 0, 0
        # Look again when a silence would have been worth about three nats.
        groups = seen[step + 1, test.slice, ANY] - seen[test.since, test.slice, ANY]
        per_step = (
            -stakes[_cell(test.total[ANY], groups), 1, _BETS - 1] * groups / max(step + 1 - test.since, 1)
        )
        due[index] = step + 1 + int(3 / max(per_step, 1e-6))
    return raised[:count], scores[:count]
