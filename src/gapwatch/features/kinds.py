"""The kinds of feature. A feature's key is a 64-bit hash whose lowest bits hold its kind."""

import re

# From the most telling to the least: of two features that mark the same rollouts, the first names the event.
CUSTOM, TOOL, FILE, DEF, CLASS, CALL, IMPORT, TAG, UNCLOSED = range(9)
PHRASE, CODE_PAIR, WORD, CODE, MARK, PROMPT = range(9, 15)

KIND_BITS = 15
REASONING = 16
"""Set in the key of a feature that stands in the policy's reasoning rather than its answer."""

_PREFIX = "custom tool file def class call import tag mark phrase code word code mark prompt".split()  # noqa: SIM905


def kind(key: int) -> int:
    return key & KIND_BITS


def name(key: int, spelling: bytes) -> str:
    r"""Name a feature, given the text in which the lexer found it.

    >>> name(PHRASE | REASONING, b"Of  Course"), name(CODE_PAIR, b"except:\n    pass")
    ('reasoning:phrase:of course', 'code:except pass')
    """
    if kind(key) == UNCLOSED:
        spelling = b"unclosed code fence"
    elif kind(key) == CODE_PAIR:
        spelling = re.sub(rb"(\\[nt]|[\s:])+", b" ", spelling)
    elif kind(key) in (PHRASE, WORD, PROMPT):
        spelling = b" ".join(spelling.lower().split())
    place = "reasoning:" if key & REASONING else ""
    return f"{place}{_PREFIX[kind(key)]}:{spelling.decode(errors='ignore')}"
