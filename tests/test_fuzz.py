"""Seeded fuzzing of the two parsers that read what a model wrote: the lexer, and the sandbox's replies."""

import json
import random
import socket
from collections import Counter

import numpy as np
import pytest

from gapwatch.features import lexer
from gapwatch.features.extract import tokens_of
from gapwatch.sandbox.inside.remote import Session, Stop

PIECES = [
    *["def ", "class ", "import ", "from ", "f(", "a.py", "```", "//", "\\n", "<think>", "</think>", "</"],
    *".,: \n\t#\\<>'{",
]
PIECES += [*"aZ1éя中あก한😀𠀀\u2028\0", "x" * 254]


@pytest.mark.parametrize("mode", range(5))
def test_the_lexer_stays_within_its_arrays(mode):
    """Compiled code checks no bounds, so the same source is also run as Python, which does."""
    rng = random.Random(mode)
    for _ in range(300):
        raw = "".join(rng.choices(PIECES, k=rng.choice([1, 2, 3, 12]))).encode()
        tokens = np.empty((lexer.TOKENS_PER_BYTE * len(raw) + 1, 2), np.uint64)
        with np.errstate(over="ignore"):
            count = lexer.lex.py_func(raw, 0, len(raw), mode, tokens)
        assert tokens[:count].tolist() == tokens_of(raw, mode).tolist()


ATOMS = [None, True, 0, -1, 10**30, float("nan"), "", "1/0", "\ud800", "\0", "ValueError", "SystemExit", {}]
TAGS = ["row", "handle", "type", "tuple", "frozenset", "int", "str", "bytes", "range", "fraction", "date"]


def part(rng, depth=3):
    if not depth or rng.random() < 0.4:
        return rng.choice(ATOMS)
    inner = [part(rng, depth - 1) for _ in range(rng.randrange(3))]
    return [rng.choice(TAGS), rng.choice([inner, inner, rng.choice(ATOMS)])]


def reply(rng):
    if rng.random() < 0.3:
        status = rng.choice(["raised", "import", "refused", "unsupported", "large", None])
        message = [status, rng.choice([part(rng), ["ValueError", part(rng)]])]
    else:
        kind, parts = rng.choice(["list", "dict", "set", "object"]), [part(rng), part(rng)]
        message = ["ok", [[part(rng)], [[kind, rng.choice(["Node", *ATOMS]), parts]]]]
    body = json.dumps(message).encode()
    data = bytearray(len(body).to_bytes(4) + body)
    if rng.random() < 0.2:
        data[rng.randrange(len(data))] = rng.randrange(256)
    return data


def test_any_reply_gives_a_value_the_solutions_own_error_or_an_outcome():
    rng, seen = random.Random(0), Counter()
    for _ in range(3000):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            theirs.sendall(reply(rng))
            theirs.shutdown(socket.SHUT_WR)
            session = Session(ours.fileno(), {"__name__": "task"}, functions=rng.random() < 0.5)
            try:
                session.ask("call", 1, [1, 2])
                seen["value"] += 1
            except Stop as stop:
                seen[stop.args[0]] += 1
            except Exception as error:
                assert session.raised and session.raised[0] is error
                seen["raised"] += 1
    assert seen.keys() == {"value", "raised", "fail", "unknown", "died", "import"}
