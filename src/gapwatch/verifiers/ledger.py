"""Results saved as they arrive, so that an interrupted run resumes and nothing is checked twice."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from gapwatch.parallel import result_of
from gapwatch.progress import progress_bar
from gapwatch.verdicts import Check, Verdict
from gapwatch.verifiers.base import Rollout, Verifier

FORMAT = 1
CHUNK = 512  # rollouts whose text is held at once


class _Entry(msgspec.Struct):
    """A line of the ledger. Its key is of content, so it still holds after the run is scanned again."""

    key: str
    id: str
    check: Check
    format: int = FORMAT


class Ledger:
    def __init__(
        self, path: Path, verifier: Verifier, rollouts: Callable[[Sequence[int]], list[Rollout]]
    ) -> None:
        self.verifier, self.rollouts = verifier, rollouts
        self.reused: set[int] = set()
        self._path = path
        self._by_row: dict[int, Check] = {}
        self._by_key: dict[str, Check] = {}
        for line in path.read_bytes().split(b"\n") if path.exists() else ():
            with suppress(msgspec.DecodeError):  # a line that a kill cut short is checked again
                entry = msgspec.json.decode(line, type=_Entry)
                if entry.format == FORMAT:
                    self._by_key[entry.key] = entry.check
        self._earlier = set(self._by_key)

    def saved(self, rows: Sequence[int]) -> dict[int, Check]:
        """The results that need no new check."""
        for chunk in self._chunks(rows):
            self._look_up(chunk)
        return {row: self._by_row[row] for row in rows if row in self._by_row}

    def check(self, rows: Sequence[int]) -> list[Check]:
        todo = [row for row in rows if row not in self._by_row]
        for _ in progress_bar(
            (n for chunk in self._chunks(todo) for n in self._settle(chunk)), len(todo), "checks"
        ):
            pass
        return [self._by_row[row] for row in rows]

    def _chunks(self, rows: Sequence[int]) -> Iterator[Sequence[int]]:
        return (rows[start : start + CHUNK] for start in range(0, len(rows), CHUNK))

    def _look_up(self, rows: Sequence[int]) -> dict[str | int, list[tuple[int, Rollout]]]:
        """Take what is known, and return the other rows by their key, or by row where they have none."""
        missing: dict[str | int, list[tuple[int, Rollout]]] = {}
        for row, rollout in zip(rows, self.rollouts(rows), strict=True):
            facts = self.verifier.key(rollout)
            key = None if facts is None else sha256(msgspec.json.encode(facts)).hexdigest()
            if key in self._earlier:
                self.reused.add(row)
            if key in self._by_key:
                self._by_row[row] = self._by_key[key]
            else:
                missing.setdefault(key or row, []).append((row, rollout))
        return missing

    def _settle(self, rows: Sequence[int]) -> Iterator[int]:
        missing = self._look_up(rows)
        yield len(rows) - sum(map(len, missing.values()))

        def settle(key: str | int) -> int:
            rollout = missing[key][0][1]
            check = self.verifier.check(rollout)
            self._by_row.update((row, check) for row, _ in missing[key])
            # An unknown is no result: its cause, such as a missing module, may be mended before the next run.
            if isinstance(key, str) and check.verdict is not Verdict.UNKNOWN:
                self._by_key[key] = check
                with self._path.open("ab", buffering=0) as file:
                    file.write(b"\n" + msgspec.json.encode(_Entry(key, rollout["id"], check)))
            return len(missing[key])

        if self.verifier.threads == 1:
            yield from map(settle, missing)
            return
        pool = ThreadPoolExecutor(self.verifier.threads)
        try:
            for future in [pool.submit(settle, key) for key in missing]:
                yield result_of(future)
        finally:
            # An interrupt must not wait for an endless loop. Closing the verifier ends the checks under way.
            pool.shutdown(wait=False, cancel_futures=True)
