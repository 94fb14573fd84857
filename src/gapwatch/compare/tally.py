"""Hoeffding's evidence for every feature at once, in one pass over the postings."""

from typing import NamedTuple

import numpy as np

from gapwatch.arrays import Floats, Ints, Words
from gapwatch.audit.spool import PostingsSpool
from gapwatch.compare.matching import Matching
from gapwatch.events.history import History
from gapwatch.jit import inline, popcount, tight_kernel
from gapwatch.layout import owners

U = np.uint64
_SET, _OPEN, _TOTAL, _SQUARES, _SETS = range(5)


class Tally(NamedTuple):
    keys: Words
    sets: Floats  # in how many a feature was seen
    evidence: Floats  # no less than `Matching.evidence`


def tally(postings: PostingsSpool, matching: Matching, history: History) -> Tally:
    layout = history.layout
    set_of_group, weights = np.full(len(layout.row_of_group) - 1, -1), np.zeros(len(layout.row_of_group) - 1)
    set_of_group[matching.groups] = matching.set_of_group
    weights[matching.groups] = matching.group_weights / layout.group_sums(history.has_text)[matching.groups]
    group = owners(layout.block_of_group)
    written = np.add.reduceat(history.has_text.astype(np.int64), layout.row_of_block[:-1])
    blocks = np.flatnonzero((set_of_group[group] >= 0) & (written > 0))
    blocks = blocks[np.argsort(set_of_group[group[blocks]], kind="stable")]

    table, keys, sums, count = np.zeros(0, np.int64), np.zeros(0, U), np.zeros((0, 5)), 0
    read = postings.blocks(layout.row_of_block[blocks])
    for number, weight, (found, masks) in zip(
        set_of_group[group[blocks]].tolist(), weights[group[blocks]].tolist(), read, strict=True
    ):
        if count + len(found) > len(keys):
            room = 1 << (count + len(found)).bit_length()
            keys, sums = np.pad(keys, (0, room - len(keys))), np.pad(sums, ((0, room - len(sums)), (0, 0)))
            table = np.full(2 * room, -1)
            _index(table, keys, count)
        count = _add(table, keys, sums, count, found, masks, number + 1, weight)
    total, squares = sums[:count, _TOTAL], sums[:count, _SQUARES] + sums[:count, _OPEN] ** 2
    return Tally(keys[:count], sums[:count, _SETS], total**2 / (2 * squares + 1e-18))


@inline
def _slot(table: Ints, keys: Words, key: np.uint64) -> np.uint64:
    slot = (key >> U(24)) & U(len(table) - 1)
    while table[slot] >= 0 and keys[U(table[slot])] != key:
        slot = (slot + U(1)) & U(len(table) - 1)
    return slot


@tight_kernel
def _index(table: Ints, keys: Words, count: int) -> None:
    for i in range(count):
        table[_slot(table, keys, keys[i])] = i


@tight_kernel
def _add(
    table: Ints, keys: Words, sums: Floats, count: int, found: Words, masks: Words, number: int, weight: float
) -> int:
    """Add one block of the set `number`. A feature's sum over a set stays open until its next set comes."""
    for i in range(len(found)):
        slot = _slot(table, keys, found[i])
        if table[slot] < 0:
            table[slot], keys[count] = count, found[i]
            count += 1
        at = U(table[slot])
        if sums[at, _SET] != number:
            sums[at, _SQUARES] += sums[at, _OPEN] ** 2
            sums[at, _SET], sums[at, _OPEN] = number, 0
            sums[at, _SETS] += 1
        value = weight * popcount(masks[i])
        sums[at, _OPEN] += value
        sums[at, _TOTAL] += value
    return count
