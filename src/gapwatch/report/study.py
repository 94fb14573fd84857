"""A study as a section of the page, and as the summary that the command prints."""

from collections.abc import Iterable

from markupsafe import Markup, escape

from gapwatch.report.charts import Axis
from gapwatch.report.terminal import BOLD, DIM, Line, join, wrap
from gapwatch.report.text import count
from gapwatch.studies import Bounds, Contrast, Reach, Study, Tally, Yield

_DECISIONS = {"supported": "finds more", "ruled_out": "finds no more", "inconclusive": "inconclusive"}
_TONES = {"supported": "clear", "ruled_out": "reward", "inconclusive": "notice"}


def _name(found: Yield) -> str:
    return found.policy if found.frozen else f"{found.policy} (not frozen)"


def _signed(value: float) -> str:
    """
    >>> [_signed(value) for value in (13.0, 0.0, -8.1, 72.654, 0.001)]
    ['+13', '0', '-8.1', '+72.65', '+0.001']
    """
    return f"{round(value, 2) or value:+,g}" if value else "0"


def _span(bounds: Bounds) -> str:
    return _signed(bounds.low) + ("" if bounds.low == bounds.high else f" to {_signed(bounds.high)}")


def _pair(contrast: Contrast) -> str:
    return f"{contrast.policy} − {contrast.baseline}"


def _headline(study: Study) -> str:
    ranked = sorted(study.yields, key=lambda found: -found.total.discrepancies)
    counts = ", ".join(f"{found.policy} {found.total.discrepancies:,}" for found in ranked)
    return study.inconclusive or f"False passes found with a budget of {study.budget:,}: {counts}."


def _follow_up(study: Study) -> str:
    """The decision rule's answer to the question that the case study left open."""
    pair = next(c for c in study.contrasts if (c.policy, c.baseline) == ("follow-up", "event"))
    bounds = pair.mean or pair.first
    answer = {
        "supported": "The follow-up rule improves on the event policy",
        "ruled_out": "The follow-up rule does not improve on the event policy",
        "inconclusive": "Unknown cases leave it open whether the follow-up rule improves on the event policy",
    }[bounds.decision]
    mean = f"{_span(bounds)} a queue over {count(study.schedules, 'schedule')}"
    return f"{answer}: {mean}" + (f", and {_span(pair.first)} in the first." if study.schedules > 1 else ".")


def _reach(reach: Reach) -> list[tuple[str, int]]:
    return [
        ("Retrieved by the event queue", reach.retrieved),
        ("An exemplar, ranked past the budget", reach.past_cutoff),
        ("In an onset-to-alert window, but not an exemplar", reach.omitted_in_window),
        ("Outside the window of every feature it carries", reach.outside_windows),
        ("Carries no feature that rose", reach.no_feature),
    ]


def _supply(study: Study) -> list[tuple[str, int]]:
    supply = study.supply
    return [
        ("Alerts", supply.alerts),
        ("Events", supply.events),
        ("Rising features", supply.members),
        ("Exemplar references", supply.references),
        ("Distinct exemplars", supply.exemplars),
        ("Priority slots", supply.priority_slots),
        ("Replaced by follow-up", supply.replaced),
    ]


def _svg(label: str, shapes: Iterable[str]) -> Markup:
    return Markup(f'<svg class="chart" role="img" aria-label="{escape(label)}">{"".join(shapes)}</svg>')


def _bar(tally: Tally, full: int) -> Markup:
    """Outcomes side by side, on a scale where `full` cases take the whole width."""
    parts = {"false": tally.discrepancies, "open": tally.unknown, "sound": tally.non_discrepancies}
    shapes, left = [], 0.0
    for kind, cases in parts.items():
        width = cases / max(full, 1)
        shapes.append(f'<rect class="{kind}" x="{left:.2%}" width="{width:.2%}" height="100%"/>')
        left += width
    return _svg(f"{tally.discrepancies} false and {tally.unknown} unknown of {tally.selected}", shapes)


def _interval(bounds: Bounds, axis: Axis) -> Markup:
    zero, low, seen, high = (f"{axis.place(v):.2%}" for v in (0, bounds.low, bounds.observed, bounds.high))
    shapes = [
        f'<line class="zero" x1="{zero}" x2="{zero}" y2="100%"/>',
        f'<line class="span" x1="{low}" x2="{high}" y1="50%" y2="50%"/>',
        f'<circle cx="{seen}" cy="50%" r="4"/>',
    ]
    return _svg(f"{_span(bounds)}, observed {_signed(bounds.observed)}", shapes)


def view(study: Study) -> dict[str, object]:
    """The context of templates/study.html."""
    every = [bounds for c in study.contrasts for bounds in (c.first, c.mean) if bounds]
    axis = Axis(min(0, *(b.low for b in every)), max(0, *(b.high for b in every)))

    def cell(bounds: Bounds) -> dict[str, object]:
        words = {"span": _span(bounds), "decision": _DECISIONS[bounds.decision]}
        return {"chart": _interval(bounds, axis), "tone": _TONES[bounds.decision], **words}

    return {
        "result": study,
        "headline": _headline(study),
        "follow_up": None if study.inconclusive else _follow_up(study),
        "bar": _bar,
        "widest": max(found.total.selected for found in study.yields),
        "widest_stage": max(stage.selected for found in study.yields for stage in found.stages),
        "contrasts": [(_pair(c), cell(c.first), cell(c.mean) if c.mean else None) for c in study.contrasts],
        "reach": [
            (label, n, _bar(Tally(n, 0, 0), study.union.discrepancies)) for label, n in _reach(study.reach)
        ],
        "supply": _supply(study),
    }


def _table(rows: list[list[str]]) -> list[Line]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    ]
    return [(line, "" if n else DIM) for n, line in enumerate(lines)]


def _yield_rows(study: Study) -> list[list[str]]:
    rows = [["Policy", "False", "Not false", "Unknown", "Prompts", "False by stage"]]
    for found in study.yields:
        total = found.total
        figures = (total.discrepancies, total.non_discrepancies, total.unknown, found.prompts)
        stages = " ".join(f"{stage.discrepancies:>3}" for stage in found.stages)
        rows.append([_name(found), *(f"{n:,}" for n in figures), stages])
    return rows


def _contrast_rows(study: Study) -> list[list[str]]:
    rows = [["Difference", "First", "", f"Mean of {study.schedules}", ""]]
    for contrast in study.contrasts:
        pairs = [
            (_span(b), _DECISIONS[b.decision]) if b else ("", "") for b in (contrast.first, contrast.mean)
        ]
        rows.append([_pair(contrast), *pairs[0], *pairs[1]])
    return rows


def summary(study: Study, *, color: bool = False, width: int = 100) -> str:
    """The yields, the bounds and the case reach, with no final line break."""
    width = max(width, 40)
    reach = [[label, f"{n:,}"] for label, n in _reach(study.reach)]
    facts = [
        ("Claim", study.claim_rule),
        ("Queues", f"sha256 {study.queues_sha256}"),
        *(("Note", note) for note in study.notes),
    ]
    blocks = [
        wrap(_headline(study), width, BOLD) + wrap("" if study.inconclusive else _follow_up(study), width),
        _table(_yield_rows(study)),
        _table(_contrast_rows(study)),
        _table([["False passes in the frozen queues", f"{study.union.discrepancies:,}"], *reach]),
        [line for label, text in facts for line in wrap(text, width, "", f"{label:<9}")],
    ]
    return join(blocks, study.folder, color=color)
