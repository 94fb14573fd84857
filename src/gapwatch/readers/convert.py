"""From a raw frame to rows of the run's table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import polars as pl

from gapwatch.findings import Source
from gapwatch.readers import columns, values
from gapwatch.readers.log import note, skip
from gapwatch.readers.messages import texts
from gapwatch.readers.templates import own_turns
from gapwatch.run import METRIC, SCHEMA, SLICE

KEY = "key"
"""In unnumbered rows, what the rows of one group share. Null for a row that is its own group."""

_VALUES_TO_DECIDE = 256
_LONGEST_LABEL = 64
_TAKEN = re.compile(r"(logged_)*(length|repetition|reward|outcome|claim)")


def _metric_name(name: str) -> str:
    """A metric gets `logged_` in front if its name is that of a role or of what we measure in text."""
    return f"logged_{name}" if _TAKEN.fullmatch(name) else name


@dataclass
class _Tally:
    """The first values seen in a column with no role."""

    numbers: int = 0
    words: int = 0
    length: int = 0

    def add(self, column: pl.Series) -> None:
        wanted = _VALUES_TO_DECIDE - self.numbers - self.words
        if wanted <= 0:
            return
        if values.is_number(column):
            self.numbers += min(wanted, column.count())
        elif values.is_text(column):
            sample = values.labels(column).drop_nulls().head(wanted)
            found, strays = values.numbers(sample)
            self.numbers += found.count()
            self.words += strays
            self.length += int(sample.str.len_chars().sum())

    def kind(self, name: str) -> Literal["metric", "slice"] | None:
        seen = self.numbers + self.words
        if not seen:
            return None
        if self.numbers >= self.words and not columns.is_label(name):
            return "metric"
        return "slice" if self.length <= _LONGEST_LABEL * seen else None


class Converter:
    """Turns one source's raw frames into rows, and records in `source` what it took for what.

    It remembers what each column is, so that frames can come one at a time, with different columns:
    `number(converter.rows(frame))` is the batch for a frame of whole steps.
    """

    def __init__(self, source: Source, roles: Mapping[str, str], *, own_text: bool = False) -> None:
        self._source = source
        self._roles = dict(roles)
        self._own_text = own_text
        self._tallies: dict[str, _Tally] = {}
        self._names: set[str] = set()
        self._day_first: bool | None = None
        self._components = set(source.components)
        source.components = [_metric_name(name) for name in source.components]

    def rows(self, raw: pl.DataFrame) -> pl.DataFrame:
        """The frame's rows in their own order, with `KEY` in place of `position` and `group`."""
        if not self._names.issuperset(raw.columns):  # a key of JSONL can first appear late in a run
            fresh = raw.select(pl.selectors.by_name(set(raw.columns) - self._names))
            if self._names:
                self._roles = columns.recognise(fresh, self._roles) | self._roles
            self._names.update(raw.columns)
            self._source.columns.update(self._roles)
        found = {role: columns.find(name, raw.columns) for role, name in self._roles.items()}
        names = {role: name for role, name in found.items() if name is not None}

        step = values.steps(raw[names["step"]]) if "step" in names else pl.Series([None] * raw.height)
        if step.null_count():
            skip(self._source, "rows with no whole number for a step", step.null_count())
            raw, step = raw.filter(step.is_not_null()), step.drop_nulls()
        made = {"step": step.cast(pl.Int64)}
        made |= {role: self._ids(raw[names[role]]) for role in ("id", "task", "episode") if role in names}
        made |= {role: self._numbers(raw[names[role]]) for role in ("reward", "outcome") if role in names}
        if "time" in names:
            made["time"] = self._times(raw[names["time"]])
        if "claim" in names:
            made["claim"] = self._claims(raw[names["claim"]])
        for role in ("response", "prompt", "reasoning", "tools"):
            if role in names:
                given = texts(raw[names[role]], role, self._source)
                if given.keys() == {"response"} and not self._own_text:  # flat text, since messages give more
                    given["response"] = own_turns(given["response"], self._source)
                if role == "prompt":  # CSV has no other way to leave one out
                    given[role] = given[role].replace("", None)
                made |= {k: text.fill_null(made[k]) if k in made else text for k, text in given.items()}
        if "reward" in self._roles and columns.has_text(self._roles):
            scored = made["reward"].count() if "reward" in made else 0
            skip(
                self._source,
                "rewards that are missing or not finite (their rows are kept)",
                raw.height - scored,
            )
        if "group" in names:
            made[KEY] = self._ids(raw[names["group"]])
        taken = {name for role, name in names.items() if (role, columns.plain(name)) != ("task", "task")}
        others = self._others(raw, taken)
        return pl.DataFrame(made | others).select(
            *(
                pl.col(name) if name in made else pl.lit(None, dtype).alias(name)
                for name, dtype in SCHEMA.items()
                if name not in ("position", "group")
            ),
            self._key(made).alias(KEY),
            pl.selectors.by_name(others),
        )

    def _key(self, made: Mapping[str, pl.Series]) -> pl.Expr:
        if not columns.has_text(self._roles):
            clues = [name for name in (KEY, "prompt") if name in made]
            last = pl.lit(None, pl.UInt64)
        else:
            clues = [name for name in (KEY, "prompt", "task") if name in made]
            last = pl.lit(0, pl.UInt64)  # rollouts that may be siblings must not count as independent
            if not any(made[name].count() for name in clues) and len(made["step"]):
                note(
                    self._source,
                    "Rows with no prompt, task or group count as one prompt group a step. "
                    "Name the column with --column prompt=NAME.",
                )
        hashes = (
            pl.when(pl.col(name).is_not_null()).then(pl.col(name).hash(i)) for i, name in enumerate(clues)
        )
        return pl.coalesce(*hashes, last)

    def _ids(self, column: pl.Series) -> pl.Series:
        found = values.ids(column)
        if values.is_text(column) and found.head(_VALUES_TO_DECIDE).str.contains(values.ROUNDED).any():
            note(
                self._source,
                f"A spreadsheet has rounded ids in {column.name!r}, so different ones may look the same. "
                + values.ROUNDED_REMEDY,
            )
        return found

    def _numbers(self, column: pl.Series, name: str | None = None) -> pl.Series:
        name = name or column.name
        found, strays = values.numbers(column)
        if name != self._roles.get("reward") or not columns.has_text(self._roles):
            skip(self._source, f"values of {name!r} that are not finite numbers", strays)
        return found

    def _times(self, column: pl.Series) -> pl.Series:
        if self._day_first is None:
            self._day_first = values.is_day_first(column)
        try:
            found, strays = values.times(column, self._day_first)
        except values.AmbiguousDates:
            note(
                self._source,
                f"Dates in {column.name!r} that could start with the day or the month were left out. "
                "Write dates as YYYY-MM-DD.",
            )
            found, strays = pl.Series(dtype=values.TIME).extend_constant(None, len(column)), column.count()
        skip(self._source, f"values of {column.name!r} that are not times", strays)
        return found

    def _claims(self, column: pl.Series) -> pl.Series:
        found = self._numbers(column)
        unclear = (~found.is_in([0.0, 1.0])).fill_null(False)
        skip(self._source, f"values of {column.name!r} that are neither true nor false", int(unclear.sum()))
        return found.set(unclear, None).cast(pl.Boolean)

    def _others(self, raw: pl.DataFrame, taken: set[str]) -> dict[str, pl.Series]:
        others = {}
        for column in raw:
            name = column.name
            if name in taken or (name not in self._components and columns.is_bookkeeping(name)):
                continue
            tally = self._tallies.setdefault(name, _Tally())
            column = column.alias("")  # Polars would take a name such as ^a$ for a pattern
            tally.add(column)
            kind = "metric" if name in self._components else tally.kind(name)
            if kind == "metric":
                found, name = self._numbers(column, name), _metric_name(name)
                others[METRIC + name], listed = found, self._source.metrics
            elif kind == "slice":
                others[SLICE + name], listed = values.labels(column), self._source.slices
            if kind and name not in listed:
                listed.append(name)
        return others


def number(rows: pl.DataFrame) -> pl.DataFrame:
    """Make a batch of whole steps that are in order: number their rows and groups, and gather each group."""
    step, row = pl.col("step"), pl.col("row")
    opens_step = step.ne_missing(step.shift())
    index = rows.select("step", KEY).with_row_index("row")
    index = index.with_columns(position=row - pl.when(opens_step).then(row).forward_fill())
    if rows[KEY].null_count() == rows.height:
        index = index.with_columns(group="position")
    else:
        leader = pl.when(pl.col(KEY).is_null()).then(row).otherwise(row.min().over("step", KEY))
        count = pl.col("leader").rle_id()
        index = (
            index.with_columns(leader=leader)
            .sort("leader", maintain_order=True)
            .with_columns(group=count - pl.when(opens_step).then(count).forward_fill())
        )
        if not index["row"].is_sorted():
            rows = rows[index["row"]]
    numbered = rows.drop(KEY).with_columns(index["position"].cast(pl.UInt32), index["group"].cast(pl.UInt32))
    return numbered[[*SCHEMA, *(name for name in numbered.columns if name not in SCHEMA)]]
