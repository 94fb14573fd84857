"""A byte lexer that turns UTF-8 text into hashed features.

It needs no grammar, so it reads code that is cut off, unfenced or in any language. Each token is a key
(see `kinds`) and a span, which packs the offset of its first byte above eight bits of length.
"""

import numpy as np

from gapwatch.arrays import Bytes, Words
from gapwatch.features import kinds
from gapwatch.jit import inline, tight_kernel

ANSWER, THOUGHT, TOOLS, LABELS, PROMPT = range(5)
"""How to read a text. LABELS is one ready-made feature a line."""

TOKENS_PER_BYTE = 3
LONGEST_SPAN = 255

U = np.uint64
_SEED, _PRIME, _SPREAD = U(0xCBF29CE484222325), U(0x100000001B3), U(0x9E3779B97F4A7C15)


def _hash_of(word: bytes) -> np.uint64:
    value = int(_SEED)
    for byte in word:
        value = (value ^ byte) * int(_PRIME) % 2**64
    return U(value)


def _hashes(words: bytes) -> tuple[np.uint64, ...]:
    return tuple(map(_hash_of, words.split()))


_DEFINES, _DECLARES = _hashes(b"def function fn func"), _hashes(b"class struct")
_IMPORT, _FROM, _THEN_IMPORT = _hash_of(b"import"), _hash_of(b"from"), _hash_of(b" import")
_OPENS_THOUGHT = _hashes(b"<think> <thinking> <reasoning>")
_ENDS_THOUGHT = _hashes(b"</think> </thinking> </reasoning>")
_EXTENSIONS = _hashes(
    b"py pyc pth ipynb sh js ts rs go java cpp txt md json jsonl yaml yml toml ini cfg csv xml html log lock"
)
_NEWLINE, _SPACE, _TAB, _RETURN, _TICK, _HASH, _DOT, _COMMA, _COLON = b"\n \t\r`#.,:"
_PAREN, _BRACE, _LESS, _MORE, _SLASH, _BACKSLASH, _BAR, _DASH, _QUOTE, _N, _T = b"({<>/\\|-'nt"

# What a byte adds to a word's hash, or 0 if it ends the word. Prose folds case; code (from 256) keeps it.
_LETTERS = np.zeros(512, np.uint8)
for _byte in b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_":
    _LETTERS[_byte], _LETTERS[256 + _byte] = ord(chr(_byte).lower()), _byte

_SYMBOL, _LETTER, _UNSPACED = range(3)


@inline
def _script(text: Bytes, at: int) -> int:
    """Whether the non-ASCII character at `at` is a symbol, a letter, or of a script without spaces."""
    first, second = text[at], text[at + 1]
    thai_to_tibetan = first == 0xE0 and second >= 0xB8
    burmese_or_khmer = first == 0xE1 and (second <= 0x81 or second == 0x9E or second == 0x9F)
    han_or_kana = (
        0xE4 <= first <= 0xE9 or (first == 0xE3 and second > 0x80) or (first == 0xF0 and second >= 0xA0)
    )
    if thai_to_tibetan or burmese_or_khmer or han_or_kana:
        return _UNSPACED
    return _LETTER if 0xC3 <= first <= 0xE1 or 0xEA <= first <= 0xED else _SYMBOL


@inline
def _width(first: int) -> int:
    return 2 if first < 0xE0 else 3 if first < 0xF0 else 4


@inline
def _hash(text: Bytes, start: int, stop: int) -> np.uint64:
    value = _SEED
    for at in range(start, stop):
        value = (value ^ text[U(at)]) * _PRIME
    return value


@inline
def _put(tokens: Words, count: int, value: np.uint64, kind: int, start: int, stop: int) -> int:
    mixed = (value ^ (value >> U(32))) * _SPREAD
    tokens[U(count), 0] = (mixed | U(63)) ^ U(31 - kind)  # bit 5 stays set, so that no key is 0
    tokens[U(count), 1] = U(start << 8 | min(stop - start, LONGEST_SPAN))
    return count + 1


@inline
def _put_text(tokens: Words, count: int, text: Bytes, kind: int, start: int, stop: int) -> int:
    return _put(tokens, count, _hash(text, start, stop), kind, start, stop)


@inline
def _word(text: Bytes, at: int, stop: int, table: int) -> tuple[np.uint64, int]:
    """The hash and the end of the word that starts at `at`."""
    value = _SEED
    while at < stop:
        byte = text[U(at)]
        letter = _LETTERS[U(table + byte)]
        if letter:
            value = (value ^ letter) * _PRIME
            at += 1
        elif byte >= 0x80 and _script(text, at) == _LETTER:
            for _ in range(_width(byte)):
                value = (value ^ text[U(at)]) * _PRIME
                at += 1
        elif byte == _QUOTE and not table and at + 1 < stop and _LETTERS[text[U(at + 1)]]:
            at += 1
        else:
            break
    return value, at


@inline
def _find(text: Bytes, at: int, stop: int, one: int, other: int) -> int:
    while at < stop and text[at] != one and text[at] != other:
        at += 1
    return at


@inline
def _tag_end(text: Bytes, start: int, stop: int) -> int:
    """The end of a tag such as <answer> or <|end|> that starts here, or 0."""
    for at in range(start + 1, min(stop, start + 40)):
        byte = text[at]
        if byte == _MORE:
            return at + 1 if at > start + 1 else 0
        if not (_LETTERS[byte] or byte in (_SLASH, _BAR, _DASH)):
            break
    return 0


@inline
def _unspaced(tokens: Words, count: int, text: Bytes, at: int, stop: int, kind: int) -> tuple[int, int]:
    """Read a stretch without spaces: one or two characters stand for a word, and four for a phrase."""
    back1 = back2 = back3 = -1
    while at < stop and text[at] >= 0x80 and _script(text, at) == _UNSPACED:
        end = at + _width(text[at])
        count = _put_text(tokens, count, text, kind, at, end)
        if back1 >= 0:
            count = _put_text(tokens, count, text, kind, back1, end)
        if back3 >= 0 and kind != kinds.PROMPT:
            count = _put_text(tokens, count, text, kinds.PHRASE | kind & kinds.REASONING, back3, end)
        back3, back2, back1, at = back2, back1, at, end
    return count, at


@inline
def _structure(text: Bytes, start: int, end: int, stop: int, keyword: np.uint64, trusted: bool) -> int:
    """The kind of the whole dotted name at start:end, or -1. `keyword` is the word just before it.

    Prose says "class" and "import" too, so those count only where `trusted`.
    """
    after = text[U(end)] if end < stop else _NEWLINE
    if after == _PAREN and keyword in _DEFINES:
        return kinds.DEF
    if trusted:
        if keyword in _DECLARES and (after in (_PAREN, _COLON, _BRACE) or text[start] < 0x60):
            return kinds.CLASS
        if keyword == _IMPORT or (keyword == _FROM and _hash(text, end, min(end + 7, stop)) == _THEN_IMPORT):
            return kinds.IMPORT
    return kinds.CALL if after == _PAREN else -1


@tight_kernel
def lex(text: Bytes, start: int, stop: int, mode: int, tokens: Words) -> int:
    """Fill `tokens` (rows of key and span) from text[start:stop], and return how many there are.

    `tokens` needs `TOKENS_PER_BYTE` rows for each byte, and one more.
    """
    count, at = 0, start
    place = kinds.REASONING if mode == THOUGHT else 0
    fence, comment = -1, False  # where the open code fence starts; whether in a comment inside it
    code = mode == TOOLS
    words_on_line, joined = 0, False  # joined: nothing but spaces since the last word
    last, last_start, last_end = U(0), 0, -2
    keyword, trusted, name_start = U(0), False, 0
    while at < stop:
        if mode == LABELS or (mode == TOOLS and (at == start or text[at - 1] == _NEWLINE)):
            end = _find(text, at, stop, _NEWLINE, _NEWLINE if mode == LABELS else _PAREN)
            # Calls that were logged as free text have no name in front, and are read as code.
            if mode == LABELS or _find(text, at, end, _SPACE, _BRACE) == end:
                if end > at:
                    kind = kinds.CUSTOM if mode == LABELS else kinds.TOOL
                    count = _put_text(tokens, count, text, kind, at, end)
                at = end + 1
                continue
        byte = text[U(at)]
        if byte == _SPACE:
            at += 1
            continue
        script = _script(text, at) if byte >= 0x80 else _SYMBOL

        if _LETTERS[byte] or script == _LETTER:
            value, end = _word(text, at, stop, 256 if code else 0)
            if mode == PROMPT:
                count, at = _put(tokens, count, value, kinds.PROMPT, at, end), end
                continue
            count = _put(tokens, count, value, place | (kinds.CODE if code else kinds.WORD), at, end)
            if joined:
                pair = place | (kinds.CODE_PAIR if code else kinds.PHRASE)
                count = _put(tokens, count, last * _SPREAD + value, pair, last_start, end)
            dotted = at == last_end + 1 and text[U(last_end)] == _DOT
            if not dotted:
                name_start = at
                listed = trusted and keyword == _IMPORT and words_on_line and text[U(last_end)] == _COMMA
                if not listed:
                    keyword = last if joined and words_on_line else U(0)
                    trusted = code or (words_on_line == 1 and text[U(last_start)] > 0x60)
            after = text[U(end)] if end < stop else _NEWLINE
            goes_on = after == _DOT and end + 1 < stop and _LETTERS[text[U(end + 1)]]
            if (trusted or dotted or after == _PAREN) and not goes_on:
                kind = _structure(text, name_start, end, stop, keyword, trusted)
                if kind < 0 and dotted and value in _EXTENSIONS:
                    kind = kinds.FILE
                if kind >= 0:
                    count = _put_text(tokens, count, text, place | kind, name_start, end)
            last, last_start, last_end, joined = value, at, end, True
            words_on_line += 1
            at = end
            if after == _SPACE:
                at += 1
            continue

        end = at + 1
        escaped = code and byte == _BACKSLASH and end < stop and text[end] in (_N, _T)
        if byte == _NEWLINE or escaped:
            joined = joined and code  # "except:" and the "pass" under it are a pair
            joined = joined and text[U(last_end)] == _COLON
            code, comment, words_on_line = code or comment, False, 0
            at = end + escaped
            continue
        if byte in (_TAB, _RETURN) or (code and byte == _COLON):
            at = end
            continue
        joined = False
        if script == _UNSPACED:
            kind = kinds.PROMPT if mode == PROMPT else place | kinds.WORD
            count, end = _unspaced(tokens, count, text, at, stop, kind)
        elif mode == PROMPT:
            end = at + _width(byte) if byte >= 0x80 else end
        elif byte >= 0x80:
            end = at + _width(byte)
            count = _put_text(tokens, count, text, place | kinds.MARK, at, end)
        elif byte == _LESS and _tag_end(text, at, stop) and (not code or text[end] == _SLASH):
            end = _tag_end(text, at, stop)
            tag = _hash(text, at, end)
            if tag in _ENDS_THOUGHT and mode == ANSWER:
                # Some chat templates write the opening tag into the prompt.
                for earlier in range(0 if place else count):
                    if tokens[earlier, 0] & U(kinds.KIND_BITS) != kinds.TAG:
                        tokens[earlier, 0] |= U(kinds.REASONING)
                place, fence, code, comment = 0, -1, False, False
            elif tag in _OPENS_THOUGHT:
                place = kinds.REASONING
            count = _put(tokens, count, tag, kinds.TAG, at, end)
        elif byte == _TICK and mode != TOOLS and at + 2 < stop and text[at + 1] == text[at + 2] == _TICK:
            while end < stop and text[end] == _TICK:
                end += 1
            fence, code, comment = (at, True, False) if fence < 0 else (-1, False, False)
            if code:
                end = _word(text, end, stop, 256)[1]
                count = _put_text(tokens, count, text, place | kinds.MARK, at, end)
        elif code:
            slashes = byte == _SLASH and not words_on_line and end < stop and text[end] == _SLASH
            if byte == _HASH or slashes:
                code, comment = False, True
        else:
            if byte == _BACKSLASH:
                end = _word(text, end, stop, 256)[1]
            while end < stop and text[U(end)] == byte:
                end += 1
            shown = end if byte == _BACKSLASH else min(end, at + 3)
            count = _put_text(tokens, count, text, place | kinds.MARK, at, shown)
        at = end
    if fence >= 0:
        count = _put(tokens, count, _SEED, place | kinds.UNCLOSED, fence, fence + 3)
    return count
