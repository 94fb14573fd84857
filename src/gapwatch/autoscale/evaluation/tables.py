"""An evaluation in words and tables. The terminal gets them as Markdown, ready to paste."""

from typing import NamedTuple

from gapwatch.autoscale.evaluation.results import COMPARED, Change, Evaluation, Standing
from gapwatch.report import terminal
from gapwatch.report.text import count, number, percent

LABELS = dict(
    zip(COMPARED, ("Breach ticks", "Node churn", "Cascades", "Node-hours", "Final nodes"), strict=True)
)
CHANGE = "change (95%)"


class Table(NamedTuple):
    head: list[str]
    rows: list[list[str]]
    labels: int = 1  # how many of the columns hold words


def _signed(share: float) -> str:
    """
    >>> [_signed(share) for share in (-1, -0.999, -0.804, 0.0312, 0)]
    ['-100%', '-99.9%', '-80%', '+3.1%', '+0.0%']
    """
    return f"{share:+.1%}" if abs(share) < 0.1 or -0.9995 < share < -0.99 else f"{share:+,.0%}"


def _change(found: Change | None) -> str:
    if found is None:
        return "none in hpa"
    if found.low is None or found.high is None:
        return _signed(found.estimate)
    return f"{_signed(found.estimate)} ({_signed(found.low)[:-1]} to {_signed(found.high)[:-1]})"


def extent(result: Evaluation) -> str:
    first, last = result.seeds[0], result.seeds[-1]
    seeds = f"seed {first}" if first == last else f"seeds {first} to {last}"
    episodes = count(len(result.seeds) * len(result.scenarios), "held-out episode")
    return f"{episodes}: {', '.join(result.scenarios)}, {seeds}"


def findings(result: Evaluation) -> list[str]:
    """A sentence for each controller but `hpa`."""
    sentences = []
    for name, standing in result.controllers.items():
        if changes := [
            f"{LABELS[figure].lower()} {_signed(found.estimate)}"
            for figure, found in standing.changes.items()
            if found
        ]:
            over = f" Over-provisioned in {', '.join(standing.over_limit)}." if standing.over_limit else ""
            sentences.append(f"{name} against hpa: {', '.join(changes)}.{over}")
    return sentences


def overall(result: Evaluation) -> Table:
    standings, rows = result.controllers.values(), []
    for figure, label in LABELS.items():
        rows.append([label, *(number(getattr(one, figure)) for one in standings)])
        if len(standings) > 1:
            rows.append([CHANGE, *(_change(one.changes[figure]) if one.changes else "" for one in standings)])
    for tier, limit in result.overprovisioning_limits.items():
        cells = (f"{'OVER ' * (tier in one.over_limit)}{one.overprovisioning[tier]:.1%}" for one in standings)
        rows.append([f"Over-provisioning {tier} (limit {limit:.0%})", *cells])
    interventions = [one.guardrail_interventions for one in standings]
    rows += [
        ["Stampede ticks", *(number(one.stampede_ticks) for one in standings)],
        ["Inversion ticks", *(number(one.inversion_ticks) for one in standings)],
        ["Steady episodes", *(percent(one.steady_share) for one in standings)],
        ["Guardrail interventions", *("n/a" if mean is None else number(mean) for mean in interventions)],
        ["Times real time", *(f"{float(f'{one.times_real_time:.2g}'):,.0f}" for one in standings)],
    ]
    return Table(["Mean of an episode", *result.controllers], rows)


def by_scenario(result: Evaluation) -> Table:
    def cells(one: Standing) -> list[str]:
        return [*(number(getattr(one, figure)) for figure in LABELS), " ".join(one.over_limit)]

    rows = [
        [scenario, name, *cells(one)]
        for scenario, standings in result.scenarios.items()
        for name, one in standings.items()
    ]
    return Table(["Scenario", "Controller", *LABELS.values(), "Over limit"], rows, labels=2)


def _markdown(table: Table) -> list[terminal.Line]:
    widths = [max(3, *map(len, column)) for column in zip(table.head, *table.rows, strict=True)]
    rule = ["-" * (width - 1) + ("-" if i < table.labels else ":") for i, width in enumerate(widths)]

    def line(row: list[str]) -> str:
        cells = (f"{cell:{'<' if i < table.labels else '>'}{widths[i]}}" for i, cell in enumerate(row))
        return f"| {' | '.join(cells)} |"

    return [
        (line(table.head), terminal.BOLD),
        (line(rule), terminal.DIM),
        *((line(row), terminal.DIM if row[0] == CHANGE else "") for row in table.rows),
    ]


def summary(result: Evaluation, *, color: bool = False, width: int = 100) -> str:
    width = max(width, 40)
    blocks = [
        terminal.wrap(f"Simulation, not a real cluster. {extent(result)}.", width, terminal.TONES["notice"]),
        [line for text in findings(result) for line in terminal.wrap(text, width, terminal.BOLD)],
        _markdown(overall(result)),
        _markdown(by_scenario(result)) if len(result.scenarios) > 1 else [],
        [line for note in result.notes for line in terminal.wrap(note, width, "", "Note     ")],
    ]
    return terminal.join(blocks, result.folder, color=color)
