"""Detect changes in how common each feature is, in the whole run and in each slice."""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapwatch.arrays import Bools, Bytes, Floats, Ints, Words
from gapwatch.detect import alerts
from gapwatch.detect.alerts import FAMILY, LEAST_THRESHOLD, Alert, log_mean_exp, threshold
from gapwatch.detect.bets import TEST, Singles, patience, restart, settle, stake_table
from gapwatch.detect.levels import LEVELS, level_table
from gapwatch.features import kinds
from gapwatch.features.extract import Postings
from gapwatch.features.lexer import LONGEST_SPAN
from gapwatch.jit import inline, popcount, prefetch, tight_kernel
from gapwatch.layout import Layout
from gapwatch.slices import WHOLE

U = np.uint64

_TESTS, _KEYS, _NAME_BYTES = range(3)
_SEEN_ONCE = 1 << 62
_NEVER = 2**31 - 1
_TEST_BYTES = TEST.itemsize
_AHEAD = 12  # how far ahead of its use memory is asked for


class _State(NamedTuple):
    """A test is one feature in one slice. It is set up when the feature is seen for the second time."""

    table: Words  # rows of a hashed (key, slice) and its test, or else _SEEN_ONCE + its first sighting
    tests: NDArray[Any]
    due: NDArray[np.int32]  # the step at which to look at a test even if its feature stays away
    soonest: NDArray[np.int32]  # for each 64 tests, a step before which none is due
    sighted: Words  # for each 64 tests, a bit for those whose feature is in this step
    labels: Words  # for each test, the feature's key and the span of its name in `names`
    names: Bytes
    queue: Ints  # scratch
    raised: Floats  # the last step's alerts, as rows of (test, sign, since, log evidence)
    sizes: Ints
    families: Ints  # for each family, its tests and their sightings
    seen: Floats  # [step, slice, level]: the groups before that step
    levels: Singles
    stakes: Singles


class PrevalenceDetector:
    def __init__(self, alpha: float) -> None:
        self._alpha = alpha
        self._next = 0
        self._state = _State(
            table=np.zeros((1 << 12, 2), U),
            tests=np.zeros(0, TEST),
            due=np.zeros(0, np.int32),
            soonest=np.zeros(0, np.int32),
            sighted=np.zeros(0, U),
            labels=np.zeros((0, 2), U),
            names=np.zeros(0, np.uint8),
            queue=np.zeros(0, np.int64),
            raised=np.zeros((0, 4)),
            sizes=np.zeros(3, np.int64),
            families=np.zeros((alerts.FAMILIES, 2), np.int64),
            seen=np.zeros((1, 1, LEVELS)),
            levels=np.zeros((0, 0, LEVELS), np.float32),
            stakes=stake_table(),
        )

    @property
    def features(self) -> int:
        return int(self._state.sizes[_TESTS] - self._state.families[alerts.SLICED, 0])

    def update(
        self, first: int, layout: Layout, postings: Postings, has_text: Bools, slices: Ints
    ) -> list[Alert]:
        """Take in whole steps, from the logged step `first` on. A group is judged by its first block."""
        block = layout.block_of_group[:-1]
        sizes = np.add.reduceat(has_text.astype(np.int64), layout.row_of_block[:-1])[block]
        groups = np.stack([postings.ends[block], postings.ends[block + 1], sizes], axis=1)
        seen = _grown(self._state.seen, (first + len(layout.steps) + 1, slices.max() + 1, LEVELS))
        seen[self._next + 1 : first + 1] = seen[self._next]  # steps without text
        self._next, self._state = first + len(layout.steps), self._state._replace(seen=seen)
        found: list[Alert] = []
        for step, (a, b) in enumerate(pairwise(layout.group_of_step.tolist()), first):
            if not len(self._state.levels) and sizes[a:b].any():
                usual = int(np.median(sizes[a:b][sizes[a:b] > 0]))
                self._state = self._state._replace(levels=level_table(usual))
            self._reserve(int(groups[b - 1, 1] - groups[a, 0]) * slices.shape[1])
            count = _step(self._state, postings, groups[a:b], slices[a:b], step, self._alpha)
            found += map(partial(self._alert, step), self._state.raised[:count].tolist())
        return found

    def _alert(self, step: int, raised: list[float]) -> Alert:
        test, sign, since = map(int, raised[:3])
        key, span = self._state.labels[test].tolist()
        name = kinds.name(key, self._state.names[span >> 8 : (span >> 8) + (span & 255)].tobytes())
        return Alert(name, key, int(self._state.tests["slice"][test]), sign, since, step, raised[3])

    def _reserve(self, more: int) -> None:
        """Make room for the worst case. Pages that stay untouched cost no memory."""
        state = self._state
        tests, keys, name_bytes = state.sizes.tolist()
        if keys + more > 0.7 * len(state.table):
            table = np.zeros((1 << (2 * (keys + more)).bit_length(), 2), U)
            _rehash(state.table, table)
            state = state._replace(table=table)
        if tests + more + _AHEAD >= len(state.tests):
            room = 2 * (tests + more + _AHEAD)
            state = state._replace(
                tests=_grown(state.tests, (room,), tests),
                due=_grown(state.due, (room,), tests),
                soonest=_grown(state.soonest, (room // 64 + 1,)),
                sighted=_grown(state.sighted, (room // 64 + 1,)),
                labels=_grown(state.labels, (room, 2), tests),
                queue=np.zeros(2 * room, np.int64),
                raised=np.zeros((2 * room, 4)),
            )
        if (needed := name_bytes + LONGEST_SPAN * more) > len(state.names):
            state = state._replace(names=_grown(state.names, (needed,), name_bytes))
        self._state = state


def _grown(array: NDArray[Any], least: tuple[int, ...], used: int | None = None) -> NDArray[Any]:
    if all(need <= have for need, have in zip(least, array.shape, strict=True)):
        return array
    length = len(array) if least[0] <= len(array) else 2 * least[0]
    bigger = np.zeros((length, *map(max, least[1:], array.shape[1:])), array.dtype)
    bigger[tuple(slice(n) for n in array[:used].shape)] = array[:used]
    return bigger


@inline
def _home(table: Words, key: np.uint64) -> np.uint64:
    return (key >> U(24)) & U(len(table) - 1)


@inline
def _slot(table: Words, key: np.uint64) -> np.uint64:
    slot = _home(table, key)
    while table[slot, 0] != key and table[slot, 0] != 0:
        slot = (slot + U(1)) & U(len(table) - 1)
    return slot


@tight_kernel
def _rehash(table: Words, bigger: Words) -> None:
    for i in range(len(table)):
        if table[i, 0]:
            slot = _slot(bigger, table[i, 0])
            bigger[slot, 0], bigger[slot, 1] = table[i, 0], table[i, 1]


@inline
def _sight(state: _State, index: int, sighting: int) -> None:
    """Count a group in which a test's feature was seen. `sighting` packs its step, size and carriers."""
    test = state.tests[U(index)]
    state.sighted[U(index >> 6)] |= U(1) << U(index & 63)
    state.families[U(test.family), 1] += 1
    test.sightings += 1
    for level in range(LEVELS):
        test.new[level] += state.levels[U(sighting >> 8 & 255), U(sighting & 255), level]


@inline
def _admit(state: _State, postings: Postings, i: int, slice_: int, first: int, step: int) -> int:
    """Set up a test for posting i's feature, and replay its `first` sighting."""
    index, used = state.sizes[_TESTS], state.sizes[_NAME_BYTES]
    test, key = state.tests[index], postings.keys[i]
    test.slice, test.next = slice_, first >> 16
    test.family = FAMILY[key & U(kinds.KIND_BITS)] if slice_ == WHOLE else alerts.SLICED
    _sight(state, index, first)
    if test.next < step:
        settle(test, state.stakes, state.seen, first >> 16)
    start, length = np.int64(postings.spans[i] >> U(8)), np.int64(postings.spans[i] & U(255))
    for j in range(length):
        state.names[used + j] = postings.text[start + j]
    state.labels[index, 0], state.labels[index, 1] = key, used << 8 | length
    state.sizes[_TESTS], state.sizes[_NAME_BYTES] = index + 1, used + length
    state.families[test.family, 0] += 1
    return int(index)


@inline
def _take_group(
    state: _State, postings: Postings, start: int, stop: int, n: int, slice_: int, step: int
) -> None:
    table, queue, keys, queued = state.table, state.queue, postings.keys, 0
    salt = U(slice_) * U(0x9E3779B97F4A7C15) << U(6)
    # Three passes, so that each can ask for the next one's memory.
    for i in range(start, stop):
        queue[U(queued)] = i
        queued += (slice_ == WHOLE) | (FAMILY[keys[U(i)] & U(kinds.KIND_BITS)] < alerts.PAIRS)
    for q in range(min(queued, _AHEAD)):
        prefetch(table, 16 * _home(table, keys[queue[q]] ^ salt))
    known = 0
    for q in range(queued):
        if q + _AHEAD < queued:
            prefetch(table, 16 * _home(table, keys[U(queue[U(q + _AHEAD)])] ^ salt))
        i = queue[U(q)]
        sighting = n << 8 | min(popcount(postings.masks[U(i)]), n)
        slot = _slot(table, keys[U(i)] ^ salt)
        index: Any = np.int64(table[slot, 1])
        if table[slot, 0] == 0:
            table[slot, 0], table[slot, 1] = keys[U(i)] ^ salt, _SEEN_ONCE + (step << 16 | sighting)
            state.sizes[_KEYS] += 1
            continue
        if index >= _SEEN_ONCE:
            index = table[slot, 1] = _admit(state, postings, i, slice_, index - _SEEN_ONCE, step)
        prefetch(state.tests, index * _TEST_BYTES + 16)
        queue[U(known)] = index << 16 | sighting
        known += 1
    for q in range(known):
        _sight(state, queue[U(q)] >> 16, step << 16 | queue[U(q)] & 0xFFFF)


@inline
def _queue_due(state: _State, step: int) -> int:
    """Queue the tests that were sighted or are due. In a long run most are neither, and are not visited."""
    tests, queued = state.sizes[_TESTS], 0
    for word in range((tests + 63) >> 6):
        chosen, state.sighted[U(word)] = state.sighted[U(word)], 0
        if state.soonest[U(word)] <= step:
            soonest = _NEVER
            for bit in range(min(64, tests - 64 * word)):
                due = state.due[U(64 * word + bit)]
                chosen |= U(due <= step) << U(bit)
                soonest = min(soonest, due if due > step else _NEVER)
            state.soonest[U(word)] = soonest
        while chosen:
            state.queue[U(queued)] = 64 * word + popcount(~chosen & (chosen - U(1)))
            chosen &= chosen - U(1)
            queued += 1
    return queued


@tight_kernel
def _step(state: _State, postings: Postings, groups: Ints, slices: Ints, step: int, alpha: float) -> int:
    """Take in one step, whose groups are rows of (first posting, end, size). Return its number of alerts."""
    seen, queue, raised = state.seen, state.queue, state.raised
    for slice_ in range(seen.shape[1]):
        for level in range(LEVELS):
            seen[step + 1, slice_, level] = seen[step, slice_, level]
    for group in range(len(groups)):
        n = groups[group, 2]
        for axis in range(slices.shape[1]):
            slice_ = slices[group, axis]
            if slice_ >= 0 and n:
                for level in range(LEVELS):
                    seen[step + 1, slice_, level] += state.levels[n, n, level] > 0
                _take_group(state, postings, groups[group, 0], groups[group, 1], n, slice_, step)

    queued, count = _queue_due(state, step), 0
    for q in range(queued):
        for offset in range(0, _TEST_BYTES + 63, 64):
            prefetch(state.tests, queue[U(min(q + _AHEAD // 2, queued - 1))] * _TEST_BYTES + offset)
        index = queue[U(q)]
        test = state.tests[U(index)]
        rise, fall = settle(test, state.stakes, seen, step)
        if max(rise, fall) > LEAST_THRESHOLD:
            # Half of a family's level is shared equally, and half by how often each feature is seen.
            share = (1 / state.families[test.family, 0] + test.sightings / state.families[test.family, 1]) / 2
            score = log_mean_exp(test.rise, test.fall, max(rise, fall))
            if score >= threshold(alpha, step, share):
                raised[count, 0], raised[count, 1] = index, 1 if rise > fall else -1
                raised[count, 2], raised[count, 3] = test.since, score
                count += 1
                restart(test, step + 1)
        state.due[U(index)] = step + 1 + patience(test, state.stakes, seen, step)
        state.soonest[U(index >> 6)] = min(state.soonest[U(index >> 6)], state.due[U(index)])
    return count
