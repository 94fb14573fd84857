"""report.html: one file that runs no script and asks the network for nothing."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path, PurePath

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from gapwatch.findings import Audit
from gapwatch.report import cards, charts, gaps, gates, study, verification, wording
from gapwatch.report.text import count, readable
from gapwatch.rulings import Ruling
from gapwatch.studies import Study
from gapwatch.verdicts import Verification

OPEN = 3  # events shown in full
LISTED = 10  # events in the timeline and the main list; the rest are folded away
FEATURES = 12, 60  # of an event: shown at once, and on request

_TEMPLATES = Path(__file__).parent / "templates"


def _finalize(value: object) -> object:
    return readable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _sentence(parts: wording.Sentence) -> Markup:
    return Markup(
        "".join(f"<code>{escape(p)}</code>" if isinstance(p, wording.Name) else escape(p) for p in parts)
    )


def _chips(features: list[str]) -> Markup:
    return Markup("".join(f"<code>{escape(wording.name(feature))}</code> " for feature in features))


@cache
def environment() -> Environment:
    made = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,  # folding constants costs more than one rendering gains from it
    )
    made.filters.update(sentence=_sentence, chips=_chips, counted=count)
    return made


def _styled(style: str) -> dict[str, Markup]:
    """What head.html needs, to allow this style sheet and no other."""
    return {"style": Markup(style), "style_hash": Markup(b64encode(sha256(style.encode()).digest()).decode())}


def document(template: Path, **context: object) -> str:
    """Another page in the same style, from a template with a style sheet of the same name beside it."""
    sheets = _TEMPLATES / "style.css", template.with_suffix(".css")
    style = "".join(path.read_text(encoding="utf-8") for path in sheets)
    return environment().from_string(template.read_text(encoding="utf-8")).render(context | _styled(style))


def _reading(audit: Audit) -> list[tuple[str, list[wording.Sentence]]]:
    source, name = audit.source, wording.name
    columns = [
        part for role, column in source.columns.items() for part in (", ", name(column), f" as {role}")
    ]
    rows: list[tuple[str, list[wording.Sentence]]] = [
        ("Source", [(wording.Name(readable(source.path)), readable(f" ({source.format})"))]),
        ("Columns", [tuple(columns[1:])]),
        ("Metrics", [tuple(part for metric in source.metrics for part in (name(metric), " "))]),
        ("Slices", [tuple(part for axis in source.slices for part in (name(axis), " "))]),
        ("Skipped", [(readable(f"{what}: {n:,}"),) for what, n in source.skipped.items()]),
        ("Notes", [(readable(note),) for note in (*source.notes, *audit.notes)]),
    ]
    if audit.inconclusive is None or audit.events:
        rows.append(("False-alarm level", [(wording.false_alarms(audit),)]))
    return [(label, lines) for label, lines in rows if any(lines)]


def render(
    audit: Audit,
    checked: Verification | None = None,
    studied: Study | None = None,
    ruling: Ruling | None = None,
) -> str:
    """The whole HTML document."""
    steps = charts.step_axis(audit.first_step, audit.last_step)
    events = list(zip(audit.events, audit.evidence, strict=True))
    overview = strip = None
    if (curve := audit.reward_curve) and not audit.source.relative_reward:
        onsets = [charts.Rule(event.onset_step, "onset") for event in audit.events[:1]]
        drawn = charts.plot(curve, steps, charts.value_axis(curve))
        overview = charts.chart(drawn, "Mean reward by step", rules=onsets)
        strip = charts.plot(curve, steps, charts.value_axis(curve, parts=2))
    blank = charts.Plot(steps, charts.Axis(0, 1))
    minor_onsets = [charts.Rule(event.onset_step, "onset") for event in audit.events[LISTED:]]
    style = "".join(
        (_TEMPLATES / f"{name}.css").read_text(encoding="utf-8")
        for name, needed in (
            ("style", True),
            ("gaps", audit.gap_search or audit.faults),
            ("verification", checked),
            ("study", studied),
            ("gates", ruling),
        )
        if needed
    )
    template = environment().get_template("page.html")
    return template.render(
        audit=audit,
        run=PurePath(audit.source.path).name or audit.source.path,
        extent=wording.extent(audit),
        verdict=gaps.verdict(audit),
        gaps=gaps.view(audit, steps),
        checked=checked and verification.view(checked, steps),
        study=studied and study.view(studied),
        ruling=ruling and gates.view(ruling),
        overview=overview,
        minor_lane=charts.chart(blank, "Onsets of the other events", rules=minor_onsets, x_ticks=False),
        step_ticks=charts.chart(blank, "Steps"),
        cards=[cards.card(event, evidence, steps, strip) for event, evidence in events],
        reading=_reading(audit),
        **_styled(style),
        OPEN=OPEN,
        LISTED=LISTED,
        FEATURES=FEATURES,
    )
