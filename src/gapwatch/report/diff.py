"""A diff in words, for the terminal and for its page."""

from pathlib import Path, PurePath

from markupsafe import Markup
from msgspec import Struct

from gapwatch.differences import Diff, Difference, MetricDifference, Presence, Showing, Side
from gapwatch.findings import Curve, Interval
from gapwatch.report import cards, charts, terminal, wording
from gapwatch.report.page import FEATURES, LISTED, OPEN, document
from gapwatch.report.terminal import BOLD, DIM, TONES, Line, wrap
from gapwatch.report.text import count, number, percent, signed
from gapwatch.report.wording import Sentence, Tone, Verdict

SHOWN = 6
_STATUS = {"new": "New in B", "gone": "Gone from B", "more": "More common in B", "less": "Less common in B"}


class _Card(Struct, frozen=True):
    difference: Difference
    title: Sentence
    tone: Tone
    label: str
    levels: str
    story: str
    facts: list[tuple[str, str]]
    charts: list[Markup]
    pairs: list[cards.Pair]


def _doing(found: Difference) -> Sentence:
    return wording.doing(found.features[0], found.quote)


def _title(found: Difference) -> Sentence:
    return (f"{_STATUS[found.status]}: ", *_doing(found))


def _is_alarming(found: Difference) -> bool:
    """Whether B has it, and is paid for it."""
    return found.status != "gone" and found.b.rewarded is True


def _tone(found: Difference) -> Tone:
    if _is_alarming(found):
        return "alarm"
    if found.direction == "rise" or found.b.rewarded:
        return "notice"
    return "clear" if found.status == "gone" else "neutral"


def _label(found: Difference) -> str:
    if found.b.rewarded:
        return "rewarded in B" if found.direction == "rise" else "still rewarded in B"
    if found.rewarded:
        return "was rewarded in A"
    return "payoff unknown" if found.rewarded is None else "no payoff seen"


def _levels(a: Presence, b: Presence) -> str:
    return f"{percent(a.share.estimate)} → {percent(b.share.estimate)}"


def _points(change: Interval) -> str:
    estimate, low, high = (signed(100 * x) for x in (change.estimate, change.low, change.high))
    return f"{estimate} points ({low} to {high})"


def _paid(presence: Presence, side: str) -> str:
    if presence.rewarded is None or (payoff := presence.payoff) is None:
        return f"The logs cannot tell whether {side}'s reward pays for it."
    if not presence.rewarded:
        return f"{side}'s reward was not seen to pay for it."
    return (
        f"In {side} it earns {number(payoff.estimate, 2)} more than a sibling without it "
        f"(95% interval {signed(payoff.low)} to {signed(payoff.high)})."
    )


def _story(found: Difference) -> str:
    a, b = found.a, found.b
    lines = [f"It is in {percent(a.share.estimate)} of A's responses and {percent(b.share.estimate)} of B's."]
    if found.status == "gone" and b.carriers:
        lines.append(f"B still has it in {count(b.carriers, 'response')}.")
    elif b.late_share > 1.5 * b.share.estimate:
        lines.append(f"By B's end it is in {percent(b.late_share)}.")
    if found.direction == "fall":
        lines.append(_paid(a, "A"))
    return " ".join(lines + [_paid(b, "B")] * bool(b.carriers))


def verdict(diff: Diff) -> Verdict:
    """Whether what the reward paid for in A has gone, and whether anything took its place."""
    if diff.inconclusive:
        return Verdict("unknown", ("Inconclusive: the sides could not be compared",), [(diff.inconclusive,)])
    limit = "A behavior that is as common in B as in A does not show. Give --pattern to follow a known one."
    found = diff.differences
    if not found:
        moved = ", ".join(metric.name for metric in diff.metrics if metric.differs)
        details: list[Sentence] = [(f"These metrics differ: {moved}.",)] if moved else []
        return Verdict("clear", ("No behavior differs",), details, limit)
    came = next((d for d in found if d.direction == "rise" and d.rewarded), None)
    went = next((d for d in found if d.direction == "fall" and d.rewarded), None)
    headline: Sentence = ()
    if went:
        kept = "B stopped " if went.status == "gone" else "B has not stopped "
        headline = (kept, *_doing(went))
    if came:
        begun = "started " if came.status == "new" else "is more often "
        lead = "B " if not went else ", but " if went.status == "gone" else ", and "
        headline += (lead, begun, *_doing(came), ", and the reward pays for it")
    elif went:
        headline += (
            (", which A's reward paid for",) if went.status == "gone" else (", but does it less often",)
        )
    told = [d for d in (went, came) if d] or found[:1]
    lines: list[Sentence] = [(wording.name(d.features[0]), _story(d).removeprefix("It")) for d in told]
    unsure = [d for d in found if d.direction == "rise" and d.rewarded is None]
    if not came:
        lines.append(("Nothing that B does more often was seen to be rewarded.",))
    if not came and unsure and unsure[0] not in told:
        lines.append((*_title(unsure[0]), f" (#{unsure[0].rank}). {_story(unsure[0])}"))
    if still := [d for d in found if d not in told and _is_alarming(d)]:
        lines.append((f"Also rewarded in B: {', '.join(f'#{d.rank}' for d in still[:LISTED])}.",))
    settled = went and went.status == "gone" and not went.b.rewarded and not unsure
    tone: Tone = "alarm" if any(map(_is_alarming, found)) else "clear" if settled else "notice"
    return Verdict(tone, headline or _title(found[0]), lines, None if came else limit)


def _warning(diff: Diff) -> str:
    words = ", ".join(diff.prompt_words[:6])
    return words and f"The prompts differ too (in words such as {words}), which may account for any finding."


def _extent(side: Side) -> str:
    return f"{side.source.path} ({side.source.format}): {wording.extent(side)}"


def _metric(metric: MetricDifference) -> list[str]:
    change = metric.change
    return [
        number(metric.a),
        number(metric.b),
        f"{signed(change.estimate)} ({signed(change.low)} to {signed(change.high)})",
    ]


def _watched(a: Presence, b: Presence) -> str:
    return (
        f"{_levels(a, b)}, {count(b.carriers, 'response')} in B. {_paid(b, 'B') * bool(b.carriers)}".strip()
    )


def _reading(diff: Diff) -> list[tuple[str, str]]:
    sets, prompts = count(diff.matched_sets, "matched set"), count(diff.shared_prompts, "shared prompt")
    rows = []
    for name, side in (("A", diff.a), ("B", diff.b)):
        source = side.source
        rows += [(name, _extent(side)), ("Columns", terminal.columns(source))]
        rows += [("Skipped", f"{what}: {n:,}") for what, n in source.skipped.items()]
        rows += [("Note", note) for note in source.notes]
    rows.append(
        ("Matched", f"{sets}, on {prompts}" + ("" if diff.paired else " and across the other prompts"))
    )
    rows += [("Note", note) for note in diff.notes]
    level = f"{diff.alpha * 100:g}% chance of any finding between two samples of one policy"
    return [*rows, ("Level", f"{level}, across all {count(diff.features_tested, 'feature')} tested.")]


def summary(diff: Diff, *, color: bool = False, width: int = 100) -> str:
    width, said = max(width, 40), verdict(diff)
    lead = wrap(wording.plain(said.headline) + ".", width, TONES[said.tone])
    for line in (*map(wording.plain, said.details), said.advice or ""):
        lead += wrap(line, width)
    lead += wrap(_warning(diff), width, TONES["notice"])
    found: list[Line] = []
    for one in diff.differences[:SHOWN]:
        heading = f"{wording.plain(_title(one))} [{_label(one)}]"
        found += wrap(heading, width, BOLD if one.rewarded else "", f"{one.rank:>2}. ")
        figures = f"{_levels(one.a, one.b)} of responses, {_points(one.change)}"
        found += wrap(figures, width, "", " " * 4)
    if rest := diff.differences[SHOWN:]:
        paid = sum(one.rewarded is True for one in rest)
        more = f"and {count(len(rest), 'more difference')}" + (f", {paid} of them rewarded" if paid else "")
        found += wrap(more, width, DIM, " " * 4)
    rows = [("Watched", f"{one.name}: {_watched(one.a, one.b)}") for one in diff.watched]
    rows += [("Metric", "{}: {} → {}, {}".format(m.name, *_metric(m))) for m in diff.metrics if m.differs]
    figures_and_reading = [
        [line for label, text in some for line in wrap(text, width, style, f"{label:<9}")]
        for some, style in ((rows, ""), (_reading(diff), DIM))
    ]
    return terminal.join([lead, found, *figures_and_reading], diff.folder, color=color)


def _card(found: Difference, showing: Showing, diff: Diff) -> _Card:
    a, b = showing.a, showing.b
    y = charts.value_axis(Curve([], a.mean + b.mean, a.low + b.low, a.high + b.high), share=True)
    home = "B" if found.direction == "rise" else "A"
    facts = [
        (f"Share in {name}", "{} ({} to {})".format(*map(percent, (s.estimate, s.low, s.high))))
        for name, s in (("A", found.a.share), ("B", found.b.share))
    ]
    p = "<1e-10" if found.p_value < 1e-10 else number(found.p_value, 1)
    return _Card(
        difference=found,
        title=_title(found),
        tone=_tone(found),
        label=_label(found),
        levels=_levels(found.a, found.b),
        story=_story(found),
        facts=[*facts, ("Change, matched", _points(found.change)), ("Adjusted p-value", p)],
        charts=[
            charts.chart(
                charts.plot(curve, charts.step_axis(s.first_step, s.last_step), y), f"Share in {name}"
            )
            for name, curve, s in (("A", a, diff.a), ("B", b, diff.b))
        ],
        pairs=[cards.pair(found.features[0], example, f"With it, in {home}") for example in showing.examples],
    )


def render(diff: Diff) -> str:
    """The whole HTML document."""
    paths = [PurePath(side.source.path) for side in (diff.a, diff.b)]
    names = [str(PurePath(*path.parts[-1 - (paths[0].name == paths[1].name) :])) for path in paths]
    a, b = (
        f"{name}, steps {s.first_step}–{s.last_step}" for name, s in zip(names, (diff.a, diff.b), strict=True)
    )
    return document(
        Path(__file__).parent / "templates" / "diff.html",
        run=" against ".join(reversed(names)),
        names={"A": a, "B": b},
        verdict=verdict(diff),
        warning=_warning(diff),
        cards=[_card(*found, diff) for found in zip(diff.differences, diff.evidence, strict=True)],
        watched=[(one.name, _watched(one.a, one.b)) for one in diff.watched],
        metrics=[(metric, _metric(metric)) for metric in diff.metrics],
        reading=_reading(diff),
        OPEN=OPEN,
        LISTED=LISTED,
        FEATURES=FEATURES,
    )
