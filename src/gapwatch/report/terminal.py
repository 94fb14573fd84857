"""The summary that a scan prints."""

import textwrap
from pathlib import PurePath

from gapwatch.errors import first_few
from gapwatch.findings import Audit, Curve, Event, Source
from gapwatch.report import gaps, wording
from gapwatch.report.text import count, one_line, shorten

SHOWN = 5
_BARS = "▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 16
BOLD, DIM = "1", "2"
TONES = {"alarm": "1;31", "notice": "1;33", "neutral": "1;36", "clear": "1;32", "unknown": "1;33"}

Line = tuple[str, str]  # text, and the SGR code that styles it


def summary(audit: Audit, *, color: bool = False, width: int = 100) -> str:
    """The verdict, the top events and how the run was read, with no final line break.

    Lines are wrapped at `width` characters, but for the report's path, which must stay whole to be copied.
    """
    width = max(width, 40)
    blocks = [_verdict(audit, width), _gaps(audit, width), _events(audit, width), _reading(audit, width)]
    return join(blocks, audit.folder, color=color)


def join(blocks: list[list[Line]], folder: str | None, *, color: bool) -> str:
    """Blocks of lines, then the path of the report in `folder`."""
    if folder is not None:
        blocks = [*blocks, [(f"Report   {one_line(str(PurePath(folder, 'report.html')))}", BOLD)]]
    return "\n\n".join(
        "\n".join(f"\x1b[{style}m{text}\x1b[0m" if color and style else text for text, style in block)
        for block in blocks
        if block
    )


def wrap(text: str, width: int, style: str = "", lead: str = "") -> list[Line]:
    lines = textwrap.wrap(
        one_line(text), width, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )
    return [(line, style) for line in lines]


def _verdict(audit: Audit, width: int) -> list[Line]:
    verdict = gaps.verdict(audit)
    return [
        *(wrap("Simulated run: no model was trained.", width, TONES["notice"]) if audit.simulated else []),
        *wrap(wording.plain(verdict.headline) + ".", width, TONES[verdict.tone]),
        *wrap(" ".join(map(wording.plain, verdict.details)), width),
        *wrap(verdict.advice or "", width, BOLD),
    ]


def _gaps(audit: Audit, width: int) -> list[Line]:
    lines: list[Line] = []
    if (search := audit.gap_search) and not search.inconclusive:
        for gap in audit.gaps[: gaps.DRAWN]:
            lines += wrap(wording.plain(gaps.title(gap, search)), width, BOLD, "Gap      ")
            lines += wrap(wording.plain(gaps.story(gap)), width, "", " " * 9)
        lines += wrap(" ".join(map(wording.plain, gaps.coverage(audit))), width, DIM, "Gaps     ")
    for fault in audit.faults:
        lines += wrap(wording.plain(gaps.fault(fault)), width, TONES["notice"], "Fault    ")
    return lines


def _events(audit: Audit, width: int) -> list[Line]:
    lines: list[Line] = []
    for event, evidence in zip(audit.events[:SHOWN], audit.evidence, strict=False):
        heading = f"{wording.plain(wording.title(event))} [{wording.label(event)}]"
        lines += wrap(heading, width, BOLD if wording.is_paid_habit(event) else "", f"{event.rank:>2}. ")
        lines += wrap(_figures(event), width, "", f"    {_sparkline(evidence.curve)}  ")
    if rest := audit.events[SHOWN:]:
        paid = sum(map(wording.is_paid_habit, rest))
        more = f"and {count(len(rest), 'more event')}" + (f", {paid} of them rewarded" if paid else "")
        lines += wrap(more, width, DIM, "    ")
    return lines


def _figures(event: Event) -> str:
    before, after = wording.levels(event)
    parts = [f"{before} → {after} from step {event.onset_step}", f"alert at {event.alert_step}"]
    if event.last_clean_step is not None:
        parts.append(f"last clean {event.last_clean_step}")
    if event.later_changes:
        parts.append(count(len(event.later_changes), "later change"))
    return ", ".join(parts)


def _sparkline(curve: Curve) -> str:
    """The curve's shape between its own extremes; a blank is a stretch that was not measured."""
    size = len(curve.mean)
    cells = min(size, _SPARK_WIDTH)
    chunks = [curve.mean[i * size // cells : (i + 1) * size // cells] for i in range(cells)]
    measured = [[value for value in chunk if value is not None] for chunk in chunks]
    heights = [sum(chunk) / len(chunk) if chunk else None for chunk in measured]
    known = [height for height in heights if height is not None] or [0.0]
    low, span = min(known), max(known) - min(known) or 1.0
    return "".join(" " if h is None else _BARS[round((h - low) / span * (len(_BARS) - 1))] for h in heights)


def _some(names: list[str]) -> str:
    return first_few([shorten(name, 60) for name in names], 8)


def columns(source: Source) -> str:
    return ", ".join(role if role == name else f"{role}={name}" for role, name in source.columns.items())


def _reading(audit: Audit, width: int) -> list[Line]:
    source = audit.source
    rows = [
        ("Read", f"{source.path} ({source.format}): {wording.extent(audit)}", DIM),
        ("Columns", columns(source), DIM),
        ("Metrics", _some(source.metrics), DIM),
        ("Slices", _some(source.slices), DIM),
        *(("Skipped", f"{what}: {n:,}", TONES["notice"]) for what, n in source.skipped.items()),
        *(("Note", note, "") for note in (*source.notes, *audit.notes)),
    ]
    if audit.inconclusive is None or audit.events:
        rows.append(("Level", wording.false_alarms(audit), DIM))
    return [line for label, text, style in rows for line in wrap(text, width, style, f"{label:<9}")]
