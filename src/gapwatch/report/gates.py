"""A ruling, on the page and in the terminal."""

from collections import Counter
from itertools import groupby

from markupsafe import Markup
from msgspec import Struct

from gapwatch.report import terminal
from gapwatch.report.charts import Axis
from gapwatch.report.text import count, number
from gapwatch.rulings import GateResult, Reading, Ruling, axis_of, place_of
from gapwatch.verdicts import Verdict

TONES = {Verdict.PASS: "clear", Verdict.FAIL: "alarm", Verdict.UNKNOWN: "unknown"}
SHOWN = 6  # slices of a gate in the terminal
DRAWN = 24  # slices of an axis on the page


class Row(Struct, frozen=True):
    label: str
    tone: str
    drawing: Markup
    figures: str
    status: str


class Group(Struct, frozen=True):
    """The slices along one axis."""

    title: str
    remark: str
    rows: list[Row]
    left_out: int
    is_open: bool


class Card(Struct, frozen=True):
    result: GateResult
    tone: str
    rule: str
    whole: Row | None
    groups: list[Group]


class View(Struct, frozen=True):
    tone: str
    headline: str
    notes: list[str]
    level: str
    cards: list[Card]


def headline(ruling: Ruling) -> str:
    tally, total = Counter(gate.verdict for gate in ruling.gates), len(ruling.gates)
    told = {Verdict.FAIL: "failed", Verdict.UNKNOWN: "could not be settled", Verdict.PASS: "passed"}
    if total == 1:
        return f"The gate {told[ruling.verdict]}."
    parts = (f"{tally[verdict]} {words}" for verdict, words in told.items() if tally[verdict])
    return f"Of {count(total, 'gate')}, {', '.join(parts)}."


def _value(gate: GateResult, value: float) -> str:
    return f"{value:.1%}" if gate.is_share else number(value, 4)


def _rule(gate: GateResult) -> str:
    ends = (("at least", gate.min), ("at most", gate.max))
    band = " and ".join(
        f"{words} " + (f"{end * 100:g}%" if gate.is_share else f"{end:g}")
        for words, end in ends
        if end is not None
    )
    return f"{gate.measure}: {band}" if band else gate.measure


def _figures(gate: GateResult, found: Reading) -> str:
    if found.estimate is None:
        return "no value"
    if found.low == found.high:
        return _value(gate, found.estimate)
    low, high = ("?" if end is None else _value(gate, end) for end in (found.low, found.high))
    return f"{_value(gate, found.estimate)} ({low} to {high})"


def _urgency(found: Reading) -> int:
    return [Verdict.FAIL, Verdict.UNKNOWN, Verdict.PASS].index(found.verdict)


def view(ruling: Ruling) -> View:
    cards = [_card(gate) for gate in ruling.gates]
    return View(
        TONES[ruling.verdict], headline(ruling), ruling.notes, f"{(1 - ruling.alpha) * 100:g}%", cards
    )


def _card(gate: GateResult) -> Card:
    scale = _scale(gate)

    def row(found: Reading) -> Row:
        label = ", ".join(found.where.values()) or "All rows"
        status = f"{found.verdict}: {found.reason}" if found.reason else found.verdict
        return Row(label, TONES[found.verdict], _draw(gate, found, scale), _figures(gate, found), status)

    groups = []
    for axis, members in groupby(gate.slices[1:], axis_of):
        readings = list(members)
        tally = Counter(found.verdict for found in readings)
        remark = ", ".join(f"{tally[verdict]} {verdict}" for verdict in Verdict if tally[verdict])
        if axis in gate.hidden_by:
            remark += (
                " · opposite errors cancel here" if axis in gate.cancels else " · hidden in the aggregate"
            )
        drawn = readings if len(readings) <= DRAWN else sorted(readings, key=_urgency)[:DRAWN]
        decides = gate.verdict is not Verdict.PASS and tally[gate.verdict] > 0
        groups.append(
            Group(axis, remark, [row(found) for found in drawn], len(readings) - len(drawn), decides)
        )
    groups.sort(key=lambda group: not group.is_open)
    return Card(gate, TONES[gate.verdict], _rule(gate), row(gate.slices[0]) if gate.slices else None, groups)


def _scale(gate: GateResult) -> Axis:
    """Wide enough for the band and every estimate. A very wide interval is cut."""
    core = [x for x in (gate.min, gate.max, *(found.estimate for found in gate.slices)) if x is not None] or [
        0
    ]
    ends = [x for found in gate.slices for x in (found.low, found.high) if x is not None] + core
    room = (max(core) - min(core)) or abs(core[0]) or 1
    low, high = max(min(ends), min(core) - room), min(max(ends), max(core) + room)
    return Axis(low - room * 0.08, high + room * 0.08)


def _draw(gate: GateResult, found: Reading, scale: Axis) -> Markup:
    def span(low: float | None, high: float | None) -> tuple[float, float]:
        return 0 if low is None else scale.place(low), 1 if high is None else scale.place(high)

    left, right = span(gate.min, gate.max)
    parts = [f'<rect x="{left:.2%}" width="{max(right - left, 0.002):.2%}" height="100%"/>']
    if found.estimate is not None:
        left, right = span(found.low, found.high)
        parts.append(f'<line x1="{left:.2%}" x2="{right:.2%}" y1="50%" y2="50%"/>')
        parts.append(f'<circle cx="{scale.place(found.estimate):.2%}" cy="50%" r="4"/>')
    return Markup(f'<svg aria-hidden="true">{"".join(parts)}</svg>')


def summary(ruling: Ruling, *, color: bool = False, width: int = 100) -> str:
    """Each gate's verdict, with the slices that decided it."""
    width, indent = max(width, 40), " " * 9
    blocks = [terminal.wrap(headline(ruling), width, terminal.TONES[TONES[ruling.verdict]])]
    for gate in ruling.gates:
        lines = terminal.wrap(
            gate.name, width, terminal.TONES[TONES[gate.verdict]], f"{gate.verdict.upper():<9}"
        )
        lines += terminal.wrap(_rule(gate), width, terminal.DIM, indent)
        lines += terminal.wrap(gate.reason, width, "", indent)
        troubled = sorted((found for found in gate.slices if found.verdict is not Verdict.PASS), key=_urgency)
        for found in troubled[:SHOWN]:
            text = f"{place_of(found)}: {_figures(gate, found)}, {count(found.rows, 'row')}"
            lines += terminal.wrap(text, width, "", f"{indent}{found.verdict:<9}")
        more = [f"and {count(len(troubled) - SHOWN, 'more slice')}"] if troubled[SHOWN:] else []
        blocks.append(
            lines
            + [line for x in more + gate.notes for line in terminal.wrap(x, width, terminal.DIM, indent)]
        )
    style = terminal.DIM if ruling.seal == "before_run" else terminal.TONES["notice"]
    blocks.append([line for note in ruling.notes for line in terminal.wrap(note, width, style)])
    return terminal.join(blocks, ruling.folder, color=color)
