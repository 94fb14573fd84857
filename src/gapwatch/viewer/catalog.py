"""An audit, opened for browsing. It holds every row's numbers, and leaves the text on disk."""

from functools import cached_property, lru_cache, partial
from hashlib import sha256
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from gapwatch.arrays import Bools, Floats, Ints
from gapwatch.audit import folder as audit_folder
from gapwatch.audit.text import matching, read_text
from gapwatch.errors import InputError
from gapwatch.events.history import History
from gapwatch.events.payoff import Payoffs
from gapwatch.findings import Event
from gapwatch.run import METRIC, SLICE
from gapwatch.selection.claims import claims
from gapwatch.selection.pool import Pool
from gapwatch.slices import Slicer
from gapwatch.verdicts import Case, Verification
from gapwatch.viewer.search import Search, pieces_of

SEARCHES_KEPT = 32


def stamp(*paths: Path) -> list[tuple[int, int, int] | None]:
    """A value that changes when one of the files does."""
    stats = (path.stat() if path.exists() else None for path in paths)
    return [stat and (stat.st_ino, stat.st_mtime_ns, stat.st_size) for stat in stats]


class Catalog:
    def __init__(self, folder: Path, passing: float | None) -> None:
        self.folder, self._passing = folder, passing
        self._stamp = self._stamp_now()
        self.audit = audit_folder.load(folder)
        self.rows = rows = audit_folder.read_table(folder, "rows")
        self.history = History(rows, Slicer())
        try:
            claimed = claims(rows, self.audit.source, passing)
        except InputError:
            claimed = pl.repeat(None, len(rows), dtype=pl.Boolean, eager=True), ""
        members = audit_folder.read_table(folder, "members").unique(
            "event", keep="first", maintain_order=True
        )
        self.pool = Pool(
            self.audit, self.history, members, *claimed, partial(matching, folder / "text", len(rows))
        )
        self.behaviors: list[Event] = [self.audit.events[rank - 1] for rank in members["event"]]
        self.length = self.history.length if METRIC + "length" in rows else np.full(len(rows), np.nan)
        self._pieces = pieces_of(folder / "text", self.length)
        self.search = lru_cache(SEARCHES_KEPT)(self._search)
        self.order = lru_cache(self._order)

    def _stamp_now(self) -> list[tuple[int, int, int] | None]:
        return stamp(self.folder / audit_folder.INDEX, self.folder / "verification.json")

    def current(self) -> "Catalog":
        """This catalog, or a new one if `scan`, `watch` or `verify` has changed the folder."""
        return self if self._stamp_now() == self._stamp else Catalog(self.folder, self._passing)

    def texts(self, rows: list[int]) -> dict[int, dict[str, str | None]]:
        return read_text(self.folder / "text", rows)

    def fingerprint(self) -> str:
        """Tells this run from another with the same ids, and stays the same as the run grows."""
        first = list(range(min(self.history.layout.row_of_step[1], 64)))
        facts = self.rows.select("step", "reward")[first].rows(), list(self.texts(first).values())
        return sha256(msgspec.json.encode(facts)).hexdigest()[:6]

    def row_of(self, id_: str) -> int:
        row = self.rows["id"].index_of(id_)
        if row is None:
            raise InputError(f"This audit has no rollout with the id {id_!r}.")
        return row

    def rows_of(self, ids: list[str]) -> list[int]:
        """In the order given, without the ids that the audit lacks."""
        wanted = pl.DataFrame({"id": ids}, {"id": pl.String})
        return wanted.join(self.rows.select("id", "row"), "id", maintain_order="left")["row"].to_list()

    def behavior(self, feature: str) -> Event:
        """Events go by their leading feature, because ranks change as a run grows."""
        for event in self.behaviors:
            if event.features[0] == feature:
                return event
        raise InputError(f"No event of this audit is led by the feature {feature!r}.")

    def carriers(self, feature: str) -> Bools:
        return self.pool.carriers(self.behaviors.index(self.behavior(feature)))

    def carried_by(self, row: int) -> list[Event]:
        sets = self._carrier_sets
        return [
            event for event, bits in zip(self.behaviors, sets, strict=True) if bits[row // 8] >> row % 8 & 1
        ]

    @cached_property
    def _carrier_sets(self) -> list[bytes]:
        return self.pool.members["carriers"].to_list()

    @cached_property
    def cases(self) -> dict[int, Case]:
        """What the last `verify` found, by row."""
        checked = audit_folder.read_part(self.folder, "verification", Verification)
        by_id = {case.id: case for case in checked.cases} if checked else {}
        return {row: by_id[self.rows["id"][row]] for row in self.rows_of(list(by_id))}

    @cached_property
    def verdicts(self) -> dict[str, list[int]]:
        """The checked rows by their verdict. A false pass is also a fail."""
        found: dict[str, list[int]] = {"false_pass": [], "fail": [], "pass": [], "unknown": []}
        for row, case in self.cases.items():
            found[case.verified.value].append(row)
            if case.false_pass:
                found["false_pass"].append(row)
        return found

    @cached_property
    def slices(self) -> dict[str, list[str]]:
        axes = (column for column in self.rows if column.name.startswith(SLICE))
        return {axis.name.removeprefix(SLICE): axis.drop_nulls().unique().sort().to_list() for axis in axes}

    @cached_property
    def advantage(self) -> Floats:
        """Each reward less the mean of its prompt group."""
        return self.history.reward - self.history.group_reward[self.history.layout.group_holding_row]

    @cached_property
    def reward_range(self) -> tuple[float, float]:
        return float(np.fmin.reduce(self.history.reward)), float(np.fmax.reduce(self.history.reward))

    @cached_property
    def payoffs(self) -> Payoffs:
        return Payoffs(self.history)

    def _search(self, pattern: str, columns: tuple[str, ...]) -> Search:
        return Search(pattern, columns, self._pieces, len(self.rows))

    def _order(self, sort: str) -> Ints:
        """Every row, by a key that a minus sign reverses. Missing values come last either way."""
        if sort == "random":
            return np.random.default_rng(0).permutation(len(self.rows))
        keys = {"reward": self.history.reward, "advantage": self.advantage, "length": self.length}
        key = keys.get(sort.lstrip("-"), self.pool.steps)
        return np.argsort(-key if sort.startswith("-") else key, kind="stable")
