"""Kernels over sets of rows. A set is an array of words with one bit for each row, and a spare word."""

import numpy as np

from gapwatch.arrays import Bools, Floats, Ints, Words
from gapwatch.jit import inline, kernel, popcount

U = np.uint64
AGREE, LINKED = 2.5, 3.0
"""Standard errors within which two slopes agree, and beyond which a slope is real."""


def words_for(rows: int) -> int:
    return rows // 64 + 2


def pack(member: Bools) -> Words:
    packed = np.zeros(8 * words_for(len(member)), np.uint8)
    packed[: -(-len(member) // 8)] = np.packbits(member, bitorder="little")
    return packed.view(U)


def unpack(rows: Words, length: int) -> Bools:
    return np.unpackbits(rows.view(np.uint8), count=length, bitorder="little").view(np.bool_)


def count(rows: Words) -> int:
    return int(np.bitwise_count(rows).sum())


@inline
def _part(rows: Words, start: int, stop: int) -> np.uint64:
    """The bits of 1 to 64 adjacent rows."""
    word, shift = U(start >> 6), U(start & 63)
    joined: np.uint64 = rows[word] >> shift | (rows[word + U(1)] << U(1)) << (U(63) - shift)
    return joined & ~U(0) >> U(64 - (stop - start))


@kernel
def collect(wanted: Words, sets: Words, starts: Ints, ends: Ints, keys: Words, masks: Words) -> None:
    """Add postings to `sets`, which has a row for each of the sorted `wanted` keys."""
    maybe = np.zeros(1 << 17, np.bool_)
    for key in wanted:
        maybe[key >> U(47)] = True
    for block in range(len(ends) - 1):
        word, shift = starts[block] >> 6, U(starts[block] & 63)
        for i in range(ends[block], ends[block + 1]):
            key = keys[U(i)]
            if not maybe[key >> U(47)]:
                continue
            at, span = 0, len(wanted)
            while span > 1:
                at += span // 2 * (wanted[U(at + span // 2)] <= key)
                span -= span // 2
            if wanted[at] == key:
                sets[at, word] |= masks[i] << shift
                sets[at, word + 1] |= (masks[i] >> U(1)) >> (U(63) - shift)


@kernel
def running_shares(carriers: Words, scope: Words, row_of_block: Ints, block_of_step: Ints) -> Floats:
    """Sums over the blocks before each step, within `scope`: [share of carriers, any carries, all carry]."""
    running, shares, some, every = np.zeros((3, len(block_of_step))), 0.0, 0, 0
    for step in range(len(block_of_step) - 1):
        for block in range(block_of_step[step], block_of_step[step + 1]):
            start, stop = row_of_block[U(block)], row_of_block[U(block + 1)]
            within = _part(scope, start, stop)
            carrying = _part(carriers, start, stop) & within
            shares += popcount(carrying) / max(popcount(within), 1)
            some += carrying != 0
            every += (carrying != 0) & (carrying == within)
        running[0, step + 1], running[1, step + 1], running[2, step + 1] = shares, some, every
    return running


@kernel
def association(one: Words, other: Words, scope: Words, strata: Ints) -> tuple[float, float]:
    """The slope of `other` on `one`, and their correlation.

    Two habits that spread at the same time are correlated over the run but not among siblings. So the
    figures come from within strata, unless those differ too seldom to contradict the whole.
    """
    all_n = all_a = all_b = all_ab = aa = bb = ab = 0.0
    for i in range(len(strata) - 1):
        start, stop = strata[i], strata[i + 1]
        within = _part(scope, start, stop)
        x, y = _part(one, start, stop) & within, _part(other, start, stop) & within
        n, a, b, both = popcount(within), popcount(x), popcount(y), popcount(x & y)
        all_n, all_a, all_b, all_ab = all_n + n, all_a + a, all_b + b, all_ab + both
        each = 1 / max(n, 1)
        aa, bb, ab = aa + a - a * a * each, bb + b - b * b * each, ab + both - a * b * each
    each = 1 / max(all_n, 1)
    all_aa, all_bb = all_a * (1 - all_a * each), all_b * (1 - all_b * each)
    all_ab -= all_a * all_b * each
    if all_aa <= 0 or all_bb <= 0:
        return 0.0, 0.0
    noise = np.sqrt(max(aa, 0) * all_bb * each)
    if abs(ab - all_ab / all_aa * aa) <= AGREE * noise + 1e-6:
        return all_ab / all_aa, all_ab / np.sqrt(all_aa * all_bb)
    return (ab / aa, ab / np.sqrt(aa * bb)) if abs(ab) > LINKED * noise else (0.0, 0.0)


@kernel
def contrasts(carriers: Words, scope: Words, row_of_block: Ints, excess: Floats, variance: Floats) -> Floats:
    """Sums for the regression of a value on a feature within blocks.

    `excess` is each row's value less its block's mean, and `variance` the block's. With u the carriers'
    excess and w = k(n - k)/n, return the sums of 1, u, w, uu, uw, ww and w * variance over mixed blocks.
    """
    sums = np.zeros(7)
    for block in range(len(row_of_block) - 1):
        start, stop = row_of_block[block], row_of_block[block + 1]
        within = _part(scope, start, stop)
        left = _part(carriers, start, stop) & within
        if left == 0 or left == within:
            continue
        k, u = popcount(left), 0.0
        while left:
            u += excess[U(start + popcount(~left & (left - U(1))))]
            left &= left - U(1)
        w = k - k * k / popcount(within)
        for i, term in enumerate((1.0, u, w, u * u, u * w, w * w, w * variance[block])):
            sums[i] += term
    return sums
