"""The rows that a gate covers, cut into slices and into units of independent evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from unicodedata import normalize

import numpy as np

from gapwatch import slices
from gapwatch.arrays import Bools, Floats, Ints
from gapwatch.errors import InputError
from gapwatch.gates.spec import Gate, Label
from gapwatch.gates.table import Table
from gapwatch.readers.columns import listing
from gapwatch.readers.tables import ROW_ORDER

MOST_SLICES = 2000
STRETCHES = 16
"""A series is cut into this many stretches, long enough to be nearly independent where rows are not."""


class NoEvidence(Exception):
    """Why a gate cannot be measured at all."""


@dataclass(frozen=True)
class Cut:
    """Rows sorted into cells, each the part of one unit that lies in one slice."""

    places: list[dict[str, str]]
    codes: Ints  # each row's slice
    cell: Ints  # each row's cell
    cell_of_slice: Ints  # slice i has the cells cell_of_slice[i]:cell_of_slice[i + 1]

    @cached_property
    def sizes(self) -> Floats:
        return np.bincount(self.cell).astype(float)

    @cached_property
    def members(self) -> list[Ints]:
        """Each slice's rows."""
        return _members(self.codes)

    def sums(self, values: Floats | Bools) -> Floats:
        return np.asarray(np.bincount(self.cell, values), dtype=float)

    def __iter__(self) -> Iterator[tuple[dict[str, str], slice]]:
        return zip(self.places, map(slice, self.cell_of_slice[:-1], self.cell_of_slice[1:]), strict=True)


class Scope:
    """Some rows of a table. Gates on the same rows share its cuts."""

    def __init__(self, table: Table, picked: Ints | slice) -> None:
        self.table, self.picked = table, picked
        self.step = table.step[picked]
        self._cuts: dict[tuple[str, ...], Cut] = {}
        episode = None if table.episode is None else table.episode[picked]
        self.unit, self.units = "row", None  # None: the rows are one series
        if episode is not None and episode.min() < episode.max():
            self.unit, self.units = "episode", episode
        elif table.has_groups:
            self.unit, self.units = "prompt group", table.layout.group_holding_row[picked]
        elif table.prompt_column:
            self.unit, self.units = "prompt group", slices.axis(table.rows[table.prompt_column][picked]).codes

    def within(self, keep: Bools) -> "Scope":
        return Scope(self.table, np.arange(len(self.table.step))[self.picked][keep])

    def cuts(self, gate: Gate) -> list[Cut]:
        """All the rows together, then each of the gate's axes."""
        own = {self.table.find(name) for name in gate.columns}
        if gate.by is None:
            names = [name for name in self.table.axes if self.table.find(name, axis=True) not in own]
            return [self.cut(()), *(cut for name in names if len((cut := self.cut((name,))).places) > 1)]
        axes = dict.fromkeys((entry,) if isinstance(entry, str) else tuple(entry) for entry in gate.by)
        for name in (name for axis in axes for name in axis):
            if self.table.find(name, axis=True) in own:
                raise InputError(f"it measures {name!r}, so it cannot be sliced by it. Take it out of `by`.")
        return [self.cut(names) for names in ((), *axes)]

    def cut(self, names: tuple[str, ...]) -> Cut:
        if names not in self._cuts:
            self._cuts[names] = self._cut(names)
        return self._cuts[names]

    def crossed(self, names: Sequence[str]) -> tuple[Ints, list[dict[str, str]]]:
        """Each row's slice along several axes at once, and the slices that have rows."""
        codes = np.zeros(len(self.step), np.int64)
        places: list[dict[str, str]] = [{}]
        for name in names:
            axis = self.table.axis(name, self.picked)
            width = len(axis.labels)
            found, codes = slices.dense(codes * width + axis.codes)
            if len(found) > MOST_SLICES:
                raise InputError(
                    f"{' and '.join(names)} would make over {MOST_SLICES:,} slices. Name a coarser column."
                )
            places = [places[k // width] | {name: axis.labels[k % width]} for k in found.tolist()]
        return codes, places

    def _cut(self, names: tuple[str, ...]) -> Cut:
        codes, places = self.crossed(names)
        if self.units is None:
            units = np.empty_like(codes)
            for rows in _members(codes):
                units[rows] = np.arange(len(rows)) * STRETCHES // len(rows)
        else:
            units = self.units
        width = int(units.max()) + 1
        found, cell = slices.dense(codes * width + units)
        return Cut(places, codes, cell, np.searchsorted(found, np.arange(len(places) + 1) * width))


def _members(codes: Ints) -> list[Ints]:
    order = np.argsort(codes.astype(np.int16), kind="stable")  # NumPy sorts short integers by radix
    return np.split(order, np.bincount(codes).cumsum()[:-1])


def select(table: Table, gate: Gate) -> tuple[Scope, str]:
    """The rows under `where` and the step range, and why they fall short of what was asked, if they do."""
    keep, doubts = np.ones(len(table.step), bool), []
    for name, wanted in gate.where.items():
        axis = table.axis(name, slice(None))
        texts = np.array([_text(label) for label in axis.labels])
        asked = [_text(value) for value in (wanted if isinstance(wanted, list) else [wanted])]
        keep &= np.isin(texts, asked)[axis.codes]
        doubts += [
            f"No row has {name} = {value!r}. Its values are {listing(axis.labels, 10)}."
            for value in asked
            if value not in texts
        ]
    logged = table.layout.steps
    first, last, stride = int(logged[0]), int(logged[-1]), usual_gap(logged)
    end = last
    if gate.steps or gate.last_steps:
        start = gate.steps[0] if gate.steps else last - (gate.last_steps or 0) + 1
        end = gate.steps[1] if gate.steps and len(gate.steps) == 2 else max(start, last)
        keep &= (start <= table.step) & (table.step <= end)
        if first - stride > start or last + stride <= end or last < start:
            span = f"{start} to {end}" if gate.steps else f"{gate.last_steps} steps"
            doubts.append(f"The run has steps {first} to {last}, which do not cover {span}.")
        else:
            marks = np.array([start, *logged[(start <= logged) & (logged <= end)], end])
            hole = int(np.diff(marks).argmax())
            if marks[hole + 1] - marks[hole] > max(2 * stride, (end - start) / slices.STAGES):
                doubts.append(f"The run has no rows between steps {marks[hole]} and {marks[hole + 1]}.")
    if not keep.any():
        raise NoEvidence(doubts[0] if doubts else "No row meets all of the gate's conditions.")
    if gate.where and table.episode is None and table.source.columns.get("step") != ROW_ORDER:
        seen, end = slices.dense(table.step[keep])[0], min(end, last)
        if end - seen[-1] > max(2 * np.diff(seen).max(initial=0), (end - seen[0]) / 10):
            doubts.append(f"These rows are stale: they end at step {seen[-1]}, not at {end}.")
    return Scope(table, slice(None) if keep.all() else np.flatnonzero(keep)), "".join(doubts[:1])


def _text(value: Label) -> str:
    """One spelling for a label. The reader takes true and false for 1 and 0."""
    text = normalize("NFC", str(value)).strip().casefold().removesuffix(".0")
    return {"true": "1", "false": "0"}.get(text, text)


def usual_gap(rising: Ints) -> int:
    """The commonest distance between neighbours.

    >>> usual_gap(np.array([1, 10, 20, 30, 35]))
    10
    """
    gaps, counts = np.unique(np.diff(rising), return_counts=True)
    return int(gaps[counts.argmax()]) if len(gaps) else 1


def logged(scope: Scope, known: Bools, name: str, most_missing: float) -> tuple[Bools | None, str]:
    """The rows where a value is due, or None for all, and why the logging cannot be trusted, if so.

    A column that is logged at a regular interval, as evaluations are, is not missing in between.
    """
    if known.all():
        return None, ""
    if not known.any():
        raise NoEvidence(f"{name} has no values in these rows.")
    steps, place = slices.dense(scope.step)
    present = np.bincount(place, known) > 0
    at = np.flatnonzero(present)
    every, doubt = usual_gap(at), ""
    if len(steps) - 1 - at[-1] > max(every, len(steps) // 100):
        doubt = f"{name} is stale: its last value is at step {steps[at[-1]]}, and the run is at {steps[-1]}."
    elif every > 1 and len(at) < (1 - most_missing) * (due := len(steps) // every):
        doubt = f"{name} was logged at only {len(at):,} of the {due:,} steps where it was due."
    return (present[place] if every > 1 else None), doubt
