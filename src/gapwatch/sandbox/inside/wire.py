"""JSON messages over a stream, each after its length."""

import json
import os
from typing import Any

MESSAGE_BYTES = 64 << 20
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_decode = json.JSONDecoder().raw_decode


class TooLarge(ValueError):
    """A message over MESSAGE_BYTES."""


def send(fd: int, message: Any) -> None:
    body = _encode(message).encode()
    if len(body) > MESSAGE_BYTES:
        raise TooLarge
    data = memoryview(len(body).to_bytes(4) + body)
    while data:
        data = data[os.write(fd, data) :]


def receive(fd: int) -> Any:
    """The next message. Raises EOFError at the stream's end, and ValueError for anything malformed."""
    data = os.read(fd, 4096)  # the two sides take turns, so this cannot reach into a later message
    if len(data) < 4:
        data += _read(fd, 4 - len(data))
    size = int.from_bytes(data[:4])
    if not len(data) - 4 <= size <= MESSAGE_BYTES:
        raise ValueError("not a message")
    if missing := size + 4 - len(data):
        data += _read(fd, missing)
    return _decode(data[4:].decode())[0]


def _read(fd: int, size: int) -> bytes:
    parts = []
    while size:
        if not (part := os.read(fd, min(size, 1 << 18))):
            raise EOFError
        parts.append(part)
        size -= len(part)
    return b"".join(parts)
