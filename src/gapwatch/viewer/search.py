"""Search an audit's text a piece at a time, so that a search shows progress and can be abandoned."""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.errors import InputError
from gapwatch.viewer.worker import Find, Part, Split, receive, send

PIECE_CHARACTERS = 24_000_000
PIECE_SECONDS = 5.0
"""A usual pattern needs about a hundredth of this for one piece."""
TURN_SECONDS = 0.5
"""How long one request works on a search before it reports progress."""
_ROW_COST, _FILE_COST = 1000, 200_000  # in characters; the first stands for the prompt


class Matcher:
    """Runs patterns in the worker process, and replaces it when one takes too long."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._start()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "gapwatch.viewer.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the server
        )
        self._input, self._output = cast(tuple[IO[bytes], ...], (self._process.stdin, self._process.stdout))
        self._ready = False

    def _stop(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:
            pass

    def close(self) -> None:
        self._closed = True
        self._process.kill()
        with self._lock:
            self._stop()

    def run(self, job: Find | Split) -> Any:
        with self._lock:
            if self._closed:
                raise InputError("The viewer has been closed.")
            if self._process.poll() is not None:
                self._stop()
                self._start()
            limit = threading.Timer(PIECE_SECONDS, self._process.kill)
            try:
                if not self._ready:  # the time that it takes to start is not the pattern's
                    self._ready = bool(self._ask(Split("x", [""], 1)))
                limit.start()
                answer = self._ask(job)
            except (EOFError, OSError):
                self._stop()
                raise InputError(
                    f"The search was stopped, because a part of it did not end in {PIECE_SECONDS:g} seconds. "
                    "Wide repeats such as .{200} are the usual cause: shorten them, or add a word to the "
                    "pattern."
                ) from None
            finally:
                limit.cancel()
        if isinstance(answer, str):
            causes = [line for line in answer.splitlines() if line.startswith("error: ")] or [answer]
            cause = causes[0].removeprefix("error: ").partition("\n")[0].rstrip(".")
            raise InputError(f"The search cannot run: {cause}.")
        return answer

    def _ask(self, job: Find | Split) -> Any:
        send(self._input, job)
        return receive(self._output)

    def split(self, pattern: str | None, texts: list[str], most: int) -> list[list[str]]:
        """Texts in pieces, of which every second one is a match. They come whole if the pattern fails."""
        if pattern and texts:
            with suppress(InputError):
                return cast(list[list[str]], self.run(Split(pattern, texts, most)))
        return [[text] for text in texts]


def pieces_of(folder: Path, lengths: Floats) -> list[list[Part]]:
    """Cut a folder of text into pieces of about equal work, given the length of each row."""
    files = sorted(folder.glob("*.parquet"))
    firsts = [int(file.stem) for file in files]
    work = np.nan_to_num(lengths) + _ROW_COST
    work[firsts] += _FILE_COST
    piece_of_row = np.cumsum(work) // PIECE_CHARACTERS
    pieces: dict[float, list[Part]] = {}
    for file, (first, end) in zip(files, pairwise([*firsts, len(lengths)]), strict=True):
        cuts = np.flatnonzero(np.diff(piece_of_row[first:end])) + 1
        for start, stop in pairwise([0, *cuts.tolist(), end - first]):
            pieces.setdefault(piece_of_row[first + start], []).append((str(file), start, stop - start))
    return list(pieces.values())


class Search:
    """One pattern's way through the text. `found` is complete once `progress` is 1."""

    def __init__(self, pattern: str, columns: tuple[str, ...], pieces: list[list[Part]], rows: int) -> None:
        self.found = np.zeros(rows, np.bool_)
        self._jobs = [Find(pattern, columns, parts) for parts in pieces]
        self._done = 0
        self._lock = threading.Lock()

    @property
    def progress(self) -> float:
        return self._done / len(self._jobs) if self._jobs else 1.0

    def advance(self, matcher: Matcher) -> None:
        with self._lock:
            deadline = time.monotonic() + TURN_SECONDS
            while self.progress < 1:
                self.found[matcher.run(self._jobs[self._done])] = True
                self._done += 1
                if time.monotonic() > deadline:
                    break
