"""Lay a run's numbers along one line, so that a lag is a shift and never crosses into another episode."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gapwatch.arrays import Floats, Ints
from gapwatch.jit import kernel
from gapwatch.layout import Layout

MOST_LAG = 64
MOST_CLUSTERS = 500
ENOUGH_STEPS = 100
"""With this many, stretches of steps make enough clusters to allow for shocks that episodes share."""

Singles = NDArray[np.float32]
Tick = Literal["tick", "step", "episode", "sibling"]


@dataclass(frozen=True)
class Panel:
    """Series S, each standardised, at places P. The rows R have places, and all other places are NaN."""

    tick: Tick
    most_lag: int
    names: list[str]
    scale_S: Floats
    values_SP: Singles
    filled_SP: Singles  # the same, with the last value standing in for a missing one
    place_R: Ints  # in order of episode, then of time
    episode_R: Ints  # a prompt group counts as an episode
    cluster_R: Ints  # rows of different clusters are taken to be independent


def arrange(rows: pl.DataFrame, layout: Layout, columns: dict[str, Floats]) -> Panel:
    """Compare at the finest level at which the outcome varies: siblings, ticks, episodes or steps."""
    step, outcome = rows["step"].to_numpy(), columns["outcome"]
    by_step = np.repeat(np.arange(len(layout.steps)), np.diff(layout.row_of_step))
    if len(rows) >= 1.5 * (len(layout.row_of_group) - 1):
        group = layout.group_holding_row
        if varies_within(outcome, group):
            # A log may list siblings by reward, and neighbours would then differ too little.
            order = np.argsort(group + np.random.default_rng(0).random(len(rows)) / 2)
            return _panel("sibling", columns, order, group, step, None)
    if len(rows) > len(layout.steps) and not varies_within(outcome, by_step):
        known = np.bincount(by_step[~np.isnan(outcome)])
        if known.max() > 1:
            return _pooled("step", columns, by_step, layout.steps)

    episode = np.zeros(len(rows), np.int64)
    if rows["episode"].count():
        firsts = rows.with_row_index().select(pl.col("index").first().over("episode"))["index"].to_numpy()
        numbered = np.cumsum(firsts == np.arange(len(rows)))[firsts] - 1
        if len(rows) >= 2 * (numbered.max() + 1):
            episode = numbered
    order = np.argsort(episode, kind="stable")
    if episode.any() and not varies_within(outcome[order], episode[order]):
        return _pooled("episode", columns, episode, np.arange(episode.max() + 1))
    side_by_side = len(rows) >= 1.5 * len(layout.steps) and varies_within(episode, by_step)
    if side_by_side and len(layout.steps) >= ENOUGH_STEPS:
        return _panel("tick", columns, order, episode, step, by_step)
    if side_by_side and len(rows) >= 8 * len(layout.steps) and (np.diff(by_step[order]) != 0).mean() > 0.5:
        columns = {name: x - _means(x, by_step)[by_step] for name, x in columns.items()}  # shared shocks go
    return _panel("tick", columns, order, episode, step, None)


def varies_within(values: Floats | Ints, unit: Ints) -> bool:
    """Whether two known values of one unit differ. The rows of a unit are adjacent."""
    known = ~np.isnan(values)
    values, unit = values[known], unit[known]
    return bool(((values[1:] != values[:-1]) & (unit[1:] == unit[:-1])).any())


def _means(values: Floats, unit: Ints) -> Floats:
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.bincount(unit, np.where(known, values, 0)) / np.bincount(unit, known)


def _pooled(tick: Tick, columns: dict[str, Floats], unit: Ints, steps: Ints) -> Panel:
    means = {name: _means(values, unit) for name, values in columns.items()}
    return _panel(tick, means, np.arange(len(steps)), np.zeros(len(steps), np.int64), steps, None)


def _panel(
    tick: Tick, columns: dict[str, Floats], order: Ints, episode: Ints, step: Ints, shared: Ints | None
) -> Panel:
    """`shared` is each row's logged step, where episodes run side by side and may share shocks."""
    episode = episode[order]
    opens = np.diff(episode, prepend=-1) != 0
    most_lag = 0 if tick == "sibling" else min(MOST_LAG, len(order) // int(opens.sum()) // 3)
    place = np.cumsum(np.where(opens, most_lag + 1, _strides(step[order], opens))) - 1
    values = np.full((len(columns), place[-1] + most_lag + 1), np.nan, np.float32)
    scale = np.array([_lay(x, order, place, line) for x, line in zip(columns.values(), values, strict=True)])
    filled = values
    if any(np.isnan(x).any() for x in columns.values()):
        filled = values.copy()
        _fill(filled, place, opens)

    clock = episode if tick == "sibling" else np.arange(len(order)) if shared is None else shared[order]
    ticks = int(clock.max()) + 1
    width = max(1 if tick == "sibling" else int(ticks ** (1 / 3) / 2), 1, -(-ticks // MOST_CLUSTERS))
    return Panel(tick, most_lag, list(columns), scale, values, filled, place, episode, clock // width)


def _strides(step: Ints, opens: NDArray[np.bool_]) -> Ints:
    """How many ticks lie between each row and the one before: one, but for holes in a regular log."""
    gaps = np.diff(step, prepend=step[0])
    inner = gaps[~opens]
    if len(inner) and (usual := inner.min()) > 0 and (inner == usual).mean() > 0.5:
        strides = np.clip(gaps // usual, 1, MOST_LAG + 1)
        if strides[~opens].mean() < 3:
            return np.asarray(strides)
    return np.ones(len(step), np.int64)


@kernel
def _lay(values: Floats, order: Ints, place: Ints, line: Singles) -> float:
    """Write the values, standardised, at their places. Return their scale, which is 0 for a constant."""
    origin, total, squares, count = np.nan, 0.0, 0.0, 0
    for value in values:
        if value == value:
            origin = origin if count else value
            total, squares, count = total + (value - origin), squares + (value - origin) ** 2, count + 1
    mean = total / max(count, 1)
    scale = np.sqrt(max(squares / max(count, 1) - mean * mean, 0.0))
    factor = 1 / scale if scale > 0 else 0.0
    for row in range(len(order)):
        line[place[row]] = (values[order[row]] - origin - mean) * factor
    return float(scale)


@kernel
def _fill(values: Singles, place: Ints, opens: NDArray[np.bool_]) -> None:
    for line in values:
        for row in range(len(place)):
            if not opens[row] and np.isnan(line[place[row]]):
                line[place[row]] = line[place[row - 1]]
