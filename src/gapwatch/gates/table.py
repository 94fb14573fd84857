"""A run's columns, under the names that a gate file uses."""

import re
from functools import cached_property

import polars as pl

from gapwatch import slices
from gapwatch.arrays import Floats, Ints
from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.layout import Layout
from gapwatch.readers import columns, values
from gapwatch.run import METRIC, OWN_TEXT, SLICE

MOST_VALUES = 50
"""A column with more values is sliced along only when `by` names it."""

_ROLES = ("reward", "outcome", "claim", "step", "task", "episode")
_CODED = re.compile(r"tier|priority|difficulty|level|domain|scenario|region|zone|shard|hour|weekday|category")
_RESULT = re.compile(
    r"(.*_)?(status|result|outcome|verdict|grade|error|(finish|stop|end|termination)_reason)"
)
_RESULT_WORD = re.compile(
    r"pass(ed)?|fail(ed|ure)?|success|ok|error|timeout|(in)?correct|wrong|breach(ed)?|met"
)
_DAMAGE = re.compile(r"damaged|cannot be read|not JSON objects|not a batch|not have the shape|for a step")
"""In the readers' words for what they skipped, the mark of data that is lost and not merely left over."""


class NoColumn(InputError):
    """A column that a growing run may yet bring."""


class Table:
    def __init__(self, rows: pl.DataFrame, source: Source | None) -> None:
        self.rows = rows
        self.source = source or Source(path="", format="")
        self.step: Ints = rows["step"].to_numpy()
        self._names = {role: role for role in _ROLES if self._has(role)}
        self._names |= {name: role for role, name in self.source.columns.items() if role in _ROLES}
        for prefix in (SLICE, METRIC):
            self._names |= {n.removeprefix(prefix): n for n in rows.columns if n.startswith(prefix)}
        for name in list(self._names):  # a scan renames a source's `length`, to keep it apart from its own
            self._names.setdefault(name.removeprefix("logged_"), self._names[name])
        self._derived = [slices.STAGE, *(slices.CLOCKS if self._has("time") else ())]

    def _has(self, column: str) -> bool:
        return column in self.rows and self.rows[column].count() > 0

    def find(self, name: str, *, axis: bool = False) -> str:
        """The column of `rows` that a name means, or with `axis`, also one of the derived axes."""
        known = dict(zip(self._derived, self._derived, strict=True)) | self._names if axis else self._names
        if (found := columns.find(name, known)) is None:
            raise NoColumn(
                f"the run has no values in a column {name!r}.{columns.suggest(name, known)} "
                f"The columns are {columns.listing(list(known))}."
            )
        return known[found]

    def numbers(self, name: str) -> Floats:
        """NaN where a value is missing."""
        column = self.rows[self.find(name)]
        if column.dtype == pl.String:
            column, strays = values.numbers(column)
            if strays:
                raise InputError(f"{name!r} holds text, not numbers. Name it under `by` or `where` instead.")
        return column.cast(pl.Float64).to_numpy()

    def strays(self, name: str) -> int:
        """How many of a column's values the reader could not take for numbers."""
        found = self.find(name)
        own = self.source.columns.get(found, found.removeprefix(METRIC))
        return sum(n for what, n in self.source.skipped.items() if what.startswith(f"values of {own!r} that"))

    def loss(self, most_missing: float, *, growing: bool) -> str:
        """Why too much of the run could not be read to vouch for it, if so."""
        for what, count in self.source.skipped.items():
            # A file may hold any number of rows, and one odd line may be a header.
            heavy = (
                not growing if "files" in what else count > max(1, most_missing * (count + len(self.rows)))
            )
            if heavy and _DAMAGE.search(what):
                return f"Part of the run could not be read: {what} ({count:,}). Mend or remove them."
        return ""

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.rows)

    @cached_property
    def has_text(self) -> bool:
        return any(map(self._has, OWN_TEXT)) or ("has_text" in self.rows and self.rows["has_text"].any())

    @cached_property
    def has_groups(self) -> bool:
        """Whether rows answer prompts, rather than following one another in a series."""
        return self.has_text or len(self.layout.row_of_group) - 1 < len(self.rows)

    @cached_property
    def prompt_column(self) -> str | None:
        """In a table without text, the column that says which rows answer one prompt."""
        named = [
            SLICE + name for name in self._names if columns.plain(name) in ("group", *columns.NAMES["group"])
        ]
        named += [] if SLICE + "task" in self.rows else ["task"]
        return next(filter(self._has, named), None)

    @cached_property
    def episode(self) -> Ints | None:
        return slices.axis(self.rows["episode"]).codes if self._has("episode") else None

    @cached_property
    def categories(self) -> tuple[list[str], list[str]]:
        """The columns that sort rows into kinds, and a sentence on each that was left out."""
        kept, notes = [], []
        for name, column in self._names.items():
            coded = column.startswith(METRIC) and _CODED.fullmatch(columns.plain(name))
            if not (column.startswith(SLICE) or coded) or column == self.prompt_column:
                continue
            found = self.rows[column].drop_nulls().unique()
            if len(found) > MOST_VALUES:
                notes += [] if coded else [f"Not sliced by {name}, which has {len(found):,} values."]
            elif self._is_result(name, self.rows[column], found):
                notes.append(f"Not sliced by {name}, which looks like a result and not a condition.")
            else:
                kept.append(name)
        return kept, notes

    @property
    def axes(self) -> list[str]:
        """Every axis that is tried by default."""
        return list(dict.fromkeys([*self.categories[0], *self._derived]))

    def _is_result(self, name: str, column: pl.Series, found: pl.Series) -> bool:
        """Slicing by a result would fail any gate: the rollouts that failed have a pass rate of zero."""
        words = sum(bool(_RESULT_WORD.fullmatch(str(value).lower())) for value in found)
        if _RESULT.fullmatch(columns.plain(name)) or 2 * words >= max(len(found), 2):
            return True
        if not self.has_groups:
            return False
        return column.ne_missing(column.gather(self.layout.row_of_group[self.layout.group_holding_row])).any()

    def axis(self, name: str, picked: Ints | slice) -> slices.Axis:
        """Some rows, sorted along one axis. Stages divide the steps of those rows."""
        column = self.find(name, axis=True)
        if column == slices.STAGE:
            return slices.stage_axis(self.step[picked])
        if column in slices.CLOCKS:
            return slices.clock_axis(column, self.rows["time"][picked])
        return slices.axis(self.rows[column][picked])
