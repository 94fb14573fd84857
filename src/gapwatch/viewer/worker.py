"""The process in which patterns run. It answers one job at a time, and ends when its input closes.

Polars' regular expressions never backtrack, but some still cost microseconds a byte, and a call cannot be
interrupted. A process can.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import msgspec
import polars as pl

Part = tuple[str, int, int]
"""A file of text, and the offset and number of some of its rows."""


class Find(msgspec.Struct, tag=True):
    """Asks for the rows in which any of the columns matches."""

    pattern: str
    columns: tuple[str, ...]
    parts: list[Part]

    def run(self) -> list[int]:
        matches = pl.any_horizontal(pl.col(self.columns).str.contains(self.pattern))
        reads = [
            pl.scan_parquet(file, glob=False).slice(offset, rows).select(pl.col("row").filter(matches))
            for file, offset, rows in self.parts
        ]
        return pl.concat(pl.collect_all(reads))["row"].to_list()


class Split(msgspec.Struct, tag=True):
    r"""Asks for each text in pieces, of which every second one is a match.

    >>> Split("(?i)b+", ["aBbcb", "c"], most=1).run()
    [['a', 'Bb', 'cb'], ['c']]
    """

    pattern: str
    texts: list[str]
    most: int

    def run(self) -> list[list[str]]:
        texts = pl.Series(self.texts, dtype=pl.String).str.replace_all("\0", r"\x00", literal=True)
        replace = texts.str.replace if self.most == 1 else texts.str.replace_all
        split = (text.split("\0", 2 * self.most) for text in replace(self.pattern, "\0${0}\0"))
        return [[*pieces[:-1], pieces[-1].replace("\0", "")] for pieces in split]


def send(stream: IO[bytes], message: object) -> None:
    data = msgspec.msgpack.encode(message)
    stream.write(len(data).to_bytes(8) + data)
    stream.flush()


def receive(stream: IO[bytes], kind: Any = Any) -> Any:
    size = int.from_bytes(stream.read(8))
    if not size or len(data := stream.read(size)) < size:
        raise EOFError
    return msgspec.msgpack.decode(data, type=kind)


def _answer(job: Find | Split) -> None:
    """Send the result, or else the cause of the failure as a string."""
    try:
        send(sys.stdout.buffer, job.run())
    except (Exception, pl.exceptions.PanicException) as error:
        send(sys.stdout.buffer, str(error))


if __name__ == "__main__":
    # Jobs run in a thread, so that this one sees the server go even in the middle of a slow job.
    pool = ThreadPoolExecutor(1)
    try:
        while True:
            pool.submit(_answer, receive(sys.stdin.buffer, Find | Split))
    except EOFError:
        os._exit(0)
