"""The picture above the list: how common the chosen rollouts are over training, or one prompt's visits."""

import numpy as np
from markupsafe import Markup
from msgspec import Struct

from gapwatch import stats
from gapwatch.arrays import Bools, Ints
from gapwatch.events import bits
from gapwatch.findings import Curve, Interval
from gapwatch.report import charts
from gapwatch.report.text import number, percent
from gapwatch.viewer.catalog import Catalog
from gapwatch.viewer.query import Query, Selection

MOST_CELLS, MOST_VISITS = 64, 100
SHADES = 5


class Trend(Struct, frozen=True):
    share: Markup | None
    reward: Markup | None
    readings: list[tuple[int, str]]  # a step, and what to say when the pointer is on it
    payoff: Interval | None


class Cell(Struct, frozen=True):
    id: str
    reward: float | None
    shade: int | None  # where the reward lies in the run's range, from 0
    matches: bool


class Visit(Struct, frozen=True):
    """One prompt group."""

    step: int
    mean: float | None
    cells: list[Cell]
    more: int  # rollouts that have no cell


def known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def trend(catalog: Catalog, query: Query, chosen: Selection) -> Trend:
    audit, history, layout = catalog.audit, catalog.history, catalog.history.layout
    steps = charts.step_axis(audit.first_step, audit.last_step)
    readings: dict[int, list[str]] = {}
    share = reward = payoff = None

    def draw(curve: Curve, axis: charts.Axis, label: str, *, last: bool) -> Markup:
        onsets = [charts.Rule(catalog.behavior(query.event).onset_step, "onset")] if query.event else []
        drawn = charts.plot(curve, steps, axis)
        return charts.chart(drawn, label, rules=onsets, band=not query.hand_picked, x_ticks=last)

    rewards = layout.group_means(np.where(chosen.scope, history.reward, np.nan))
    scored = not (np.isnan(rewards).all() or audit.source.relative_reward)
    if query.about_text or query.about_grades:
        with np.errstate(invalid="ignore"):
            shares = layout.group_sums(chosen.matches) / layout.group_sums(chosen.scope)
        curve = stats.curve(layout, shares, share=True)
        axis = charts.value_axis(curve, share=True, parts=3)
        share = draw(curve, axis, "Share of rollouts that match, by step", last=not scored)
        for step, value in zip(curve.steps, curve.mean, strict=True):
            readings[step] = [] if value is None else [f"{percent(value)} match"]
    if scored:
        curve = stats.curve(layout, rewards, share=False)
        reward = draw(
            curve, charts.value_axis(curve, parts=2 if share else 4), "Mean reward by step", last=True
        )
        for step, value in zip(curve.steps, curve.mean, strict=True):
            readings.setdefault(step, []).extend([] if value is None else [f"reward {number(value)}"])
    # Rollouts that were picked by their grade out-earn their siblings by construction.
    if query.about_text and not query.about_grades:
        payoff = catalog.payoffs.of(bits.pack(chosen.shown)).interval
    told = [(step, " · ".join([f"Step {step}", *parts])) for step, parts in readings.items()]
    return Trend(share, reward, told, payoff)


def groups_of_prompt(catalog: Catalog, row: int) -> Ints:
    return np.flatnonzero(catalog.history.prompt_of_group == catalog.history.prompt_of_row[row])


def visit(catalog: Catalog, group: int, matches: Bools | None, around: int = 0) -> Visit:
    """A group's rollouts as cells. Of a large group, those near the row `around`."""
    history = catalog.history
    first, end = history.layout.row_of_group[group : group + 2].tolist()
    start = max(first, min(around - MOST_CELLS // 2, end - MOST_CELLS))
    rows = range(start, min(start + MOST_CELLS, end))
    low, high = catalog.reward_range
    cells = [
        Cell(
            id_,
            reward,
            None if reward is None else round((SHADES - 1) * ((reward - low) / (high - low or 1))),
            matches is not None and bool(matches[row]),
        )
        for row, (id_, reward) in zip(
            rows, catalog.rows["id", "reward"][start : rows.stop].rows(), strict=True
        )
    ]
    step = int(catalog.pool.steps[first])
    return Visit(step, known(history.group_reward[group]), cells, end - first - len(rows))


def visits(catalog: Catalog, query: Query, chosen: Selection) -> tuple[list[Visit], int]:
    """The followed prompt's groups within the chosen steps, evenly thinned if many, and their number."""
    groups = groups_of_prompt(catalog, catalog.row_of(query.prompt))
    groups = groups[chosen.in_steps[catalog.history.layout.row_of_group[groups]]]
    kept = np.linspace(0, len(groups) - 1, min(len(groups), MOST_VISITS)).round().astype(int)
    matches = chosen.matches if query.about_text or query.about_grades else None
    return [visit(catalog, group, matches) for group in groups[kept].tolist()], len(groups)
