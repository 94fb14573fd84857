"""The result of `verify`, for the terminal and the page."""

from markupsafe import Markup
from msgspec import Struct

from gapwatch.findings import Curve
from gapwatch.report import charts
from gapwatch.report.terminal import BOLD, DIM, TONES, join, wrap
from gapwatch.report.text import count, percent, shorten
from gapwatch.report.wording import Tone
from gapwatch.verdicts import Case, Rate, Verification

SHOWN, LISTED = 6, 200


class View(Struct, frozen=True):
    result: Verification
    tone: Tone
    headline: str
    rate: str
    chart: Markup
    stages: list[tuple[str, str, str]]
    failures: list[Case]  # shown at once
    more: list[Case]
    method: str


def _tone(result: Verification) -> Tone:
    return "alarm" if result.false_passes else "unknown" if result.unknown or not result.cases else "clear"


def _headline(result: Verification) -> str:
    checks, found = count(len(result.cases), "check"), result.false_passes
    if result.unknown == len(result.cases):
        return "Nothing could be checked."
    if not found:
        return f"No false pass in {checks}" + (
            f", of which {result.unknown:,} stayed unknown." if result.unknown else "."
        )
    passes = f"{found:,} false {'pass' if found == 1 else 'passes'}"
    return f"{checks} proved {passes}, on {count(result.tasks_with_false_pass, 'task')}."


def _interval(rate: Rate) -> str:
    return f"{percent(rate.low)} to {percent(rate.high)}"


def _rate(rate: Rate) -> str:
    claims = f"the run's {rate.claimed_passes:,} claimed passes"
    if rate.estimate is None:
        return f"Too few of {claims} were checked at random for an estimate; {_interval(rate)} are false."
    if rate.low == rate.high:
        return f"Exactly {percent(rate.estimate)} of {claims} are false."
    return f"An estimated {percent(rate.estimate)} of {claims} are false (95% interval {_interval(rate)})."


def _stages(result: Verification) -> list[tuple[str, str, str]]:
    return [
        (
            f"Steps {rate.first_step} to {rate.last_step}",
            "not estimated" if rate.estimate is None else percent(rate.estimate),
            f"{_interval(rate)}, from {rate.sampled:,} of {rate.claimed_passes:,}",
        )
        for rate in result.stages
    ]


def _method(result: Verification) -> str:
    reused = f" {count(result.reused, 'result')} came from earlier checks." if result.reused else ""
    return (
        f"A pass is claimed when {result.claim_rule}. Cases were chosen by the {result.policy} policy "
        f"(seed {result.seed}) and checked against {result.verifier}.{reused}"
    )


def _failures(result: Verification) -> list[Case]:
    """False passes, with a different task and a shown input first."""
    seen: set[str | None] = set()
    repeats = {}
    for case in sorted((c for c in result.cases if c.false_pass), key=lambda case: case.step):
        repeats[case] = case.task in seen, case.check.input is None
        seen.add(case.task)
    return sorted(repeats, key=repeats.__getitem__)[:LISTED]


def view(result: Verification, steps: charts.Axis) -> View:
    ends = [(step, rate) for rate in result.stages for step in (rate.first_step, rate.last_step)]
    curve = Curve(
        [step for step, _ in ends],
        *([getattr(rate, name) for _, rate in ends] for name in ("estimate", "low", "high")),
    )
    axis = charts.value_axis(Curve(curve.steps, curve.high, curve.low, curve.high), share=True)
    chart = charts.chart(charts.plot(curve, steps, axis), "Share of claimed passes that are false, by stage")
    failures = _failures(result)
    texts = _tone(result), _headline(result), _rate(result.rate)
    return View(result, *texts, chart, _stages(result), failures[:SHOWN], failures[SHOWN:], _method(result))


def summary(result: Verification, *, color: bool = False, width: int = 100) -> str:
    width = max(width, 40)
    verdict = wrap(_headline(result), width, TONES[_tone(result)]) + wrap(_rate(result.rate), width, BOLD)
    stages = [
        line
        for stage in _stages(result)
        for line in wrap("{:<22}{:>5}  ({})".format(*stage), width, "", "  ")
    ]
    examples = []
    for case in _failures(result)[:3]:
        check = case.check
        shown = (
            f"{name} {shorten(text, 60)}"
            for name in ("input", "expected", "got")
            if (text := getattr(check, name))
        )
        examples += wrap(
            f"{case.id} at step {case.step}: {', '.join([check.reason, *shown])}", width, "", "  - "
        )
    reading = wrap(_method(result), width, DIM) + [
        line for note in result.notes for line in wrap(note, width)
    ]
    return join([verdict, stages, examples, reading], result.folder, color=color)
