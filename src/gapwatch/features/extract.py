"""From a batch of rows to the rows that carry each feature."""

from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np
import polars as pl

from gapwatch.arrays import Bytes, Floats, Ints, Words
from gapwatch.features import kinds, lexer
from gapwatch.features.custom import CustomFeature
from gapwatch.features.lexer import lex
from gapwatch.jit import inline, kernel
from gapwatch.layout import Layout
from gapwatch.run import OWN_TEXT, has_text, whole_text

U = np.uint64
_MODES = dict(zip(OWN_TEXT, (lexer.ANSWER, lexer.THOUGHT, lexer.TOOLS), strict=True))


class Postings(NamedTuple):
    """The features of each block of rows. Block b owns the entries ends[b]:ends[b + 1]."""

    ends: Ints
    keys: Words
    masks: Words  # bit i is set if the block's row i carries the feature
    spans: Words  # one place in `text` where the feature is spelled out
    text: Bytes


def extract(batch: pl.DataFrame, layout: Layout, custom: Sequence[CustomFeature]) -> tuple[Postings, Floats]:
    """Return the postings, and for each row the share of its word pairs that repeat an earlier one."""
    texts = {mode: batch[name] for name, mode in _MODES.items() if batch[name].null_count() < len(batch)}
    if custom:
        written = batch.select(pl.when(has_text()).then(whole_text())).to_series()
        held = ("" if t is None else "\n".join(f.name for f in custom if f.holds(t)) for t in written)
        texts[lexer.LABELS] = pl.Series(held)
    prompts = batch["prompt"].gather(layout.row_of_block[:-1])
    pieces = pl.concat([*texts.values(), prompts]).fill_null("")
    offsets = np.zeros(len(pieces) + 1, np.int64)
    np.cumsum(pieces.str.len_bytes().to_numpy(), out=offsets[1:])
    text = np.frombuffer(pieces.str.join().cast(pl.Binary).item(), np.uint8)
    repetition = np.full(len(batch), np.nan)
    modes = np.array(list(texts), np.int64)
    tokens = np.empty((lexer.TOKENS_PER_BYTE * np.diff(offsets).max() + 1, 2), U)
    room = np.empty((3, min(len(text) // 2, 1 << 23)), U)  # pages that stay untouched cost no memory
    ends, found = _post(text, offsets, modes, layout.row_of_block, tokens, room, repetition)
    keys, masks, spans = found[:, : ends[-1]]
    return Postings(ends, keys, masks, spans, text), repetition


def tokens_of(text: bytes, mode: int) -> Words:
    """Rows of key and span for one text."""
    tokens = np.empty((lexer.TOKENS_PER_BYTE * len(text) + 1, 2), U)
    return tokens[: lex(np.frombuffer(text, np.uint8), 0, len(text), mode, tokens)]


def key_of(custom: str) -> int:
    """The key of the user's feature with this name."""
    return int(tokens_of(custom.encode(), lexer.LABELS)[0, 0])


def names_in(row: dict[str, str | None], keys: Words, custom: Sequence[CustomFeature]) -> dict[int, str]:
    """The names of those features with these keys that are the user's, or stand in a row's texts."""
    texts = {mode: row[name] for name, mode in (_MODES | {"prompt": lexer.PROMPT}).items()}
    names = {}
    for mode, text in (texts | {lexer.LABELS: "\n".join(feature.name for feature in custom)}).items():
        tokens = tokens_of(raw := (text or "").encode(), mode)
        for key, span in tokens[np.isin(tokens[:, 0], keys)].tolist():
            names[key] = kinds.name(key, raw[span >> 8 : (span >> 8) + (span & 255)])
    return names


def marks(row: dict[str, str | None], keys: Set[int]) -> tuple[str, list[tuple[int, int]]]:
    """A row's whole text, and the ranges of characters where the features with these keys stand."""
    whole = ""
    found: list[tuple[int, int]] = []
    for name in ("reasoning", "response", "tools"):
        if part := row[name]:
            whole += "\n\n" if whole else ""
            raw = part.encode()
            tokens = tokens_of(raw if keys else b"", _MODES[name])
            spans = np.array([span for key, span in tokens.tolist() if key in keys], np.int64)
            starts_character = np.frombuffer(raw, np.uint8) & 0xC0 != 0x80
            character = len(whole) + np.concatenate([[0], np.cumsum(starts_character)])
            starts, stops = character[spans >> 8], character[(spans >> 8) + (spans & 255)]
            found += zip(starts.tolist(), stops.tolist(), strict=True)
            whole += part
    return whole, found


@inline
def _slot(table: Ints, size: int, found: Words, key: np.uint64) -> np.uint64:
    """Where `key` is, or belongs, in a hash table of indexes into `found`."""
    slot = (key >> U(32)) & U(size - 1)
    while table[slot] >= 0 and found[0, U(table[slot])] != key:
        slot = (slot + U(1)) & U(size - 1)
    return slot


@inline
def _merge(
    tokens: Words, bit: np.uint64, table: Ints, size: int, found: Words, count: int
) -> tuple[int, int, int]:
    """Add one text's tokens to a block's features. Return the new count, the word pairs and their repeats."""
    pairs = repeats = 0
    for i in range(len(tokens)):
        key = tokens[i, 0]
        pair = key & U(kinds.KIND_BITS) == kinds.PHRASE
        pairs += pair
        slot = _slot(table, size, found, key)
        if table[slot] < 0:
            table[slot] = count
            found[0, U(count)], found[1, U(count)], found[2, U(count)] = key, bit, tokens[i, 1]
            count += 1
        else:
            repeats += pair & (found[1, U(table[slot])] & bit != 0)
            found[1, U(table[slot])] |= bit
    return count, pairs, repeats


@kernel
def _longer(found: Words, used: int, length: int) -> Words:
    longer = np.empty((len(found), length), U)
    for line in range(len(found)):
        for i in range(used):
            longer[line, i] = found[line, i]
    return longer


@kernel
def _post(
    text: Bytes,
    offsets: Ints,
    modes: Ints,
    row_of_block: Ints,
    tokens: Words,
    found: Words,
    repetition: Floats,
) -> tuple[Ints, Words]:
    """`offsets` has one piece for each mode and row, then one prompt for each block.

    Return the blocks' ends, and rows of keys, masks and spans: `found`, or a longer array if that fills up.
    """
    rows, blocks = row_of_block[-1], len(row_of_block) - 1
    ends, count = np.zeros(blocks + 1, np.int64), 0
    table = np.empty(1 << 13, np.int64)
    for block in range(blocks):
        first, length = row_of_block[block], row_of_block[block + 1] - row_of_block[block]
        size = 0
        for i in range(length + 1):
            is_prompt = i == length
            pairs = repeats = 0
            for m in range(1 if is_prompt else len(modes)):
                piece = len(modes) * rows + block if is_prompt else m * rows + first + i
                mode = lexer.PROMPT if is_prompt else modes[m]
                n = lex(text, offsets[piece], offsets[piece + 1], mode, tokens)
                if count + n > found.shape[1]:
                    found = _longer(found, count, 2 * (count + n))
                if 2 * (count - ends[block] + n) >= size:
                    size = max(size, 64)
                    while size < 8 * (count - ends[block]) + 4 * n:
                        size *= 2
                    table = table if size <= len(table) else np.empty(size, np.int64)
                    table[:size] = -1
                    for known in range(ends[block], count):
                        table[_slot(table, size, found, found[0, known])] = known
                bit = ~U(0) >> U(64 - length) if is_prompt else U(1) << U(i)
                count, more_pairs, more_repeats = _merge(tokens[:n], bit, table, size, found, count)
                pairs, repeats = pairs + more_pairs, repeats + more_repeats
            if pairs:
                repetition[first + i] = repeats / pairs
        ends[block + 1] = count
    return ends, found
