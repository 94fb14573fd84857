"""What an audit holds that has not been said yet."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from gapwatch.findings import Audit, Direction, Event, FaultKind
from gapwatch.report import gaps, wording
from gapwatch.report.text import one_line
from gapwatch.rulings import GateResult, Ruling
from gapwatch.verdicts import Verdict

NAMING_FEATURES = 5


class Announcement(Struct, frozen=True, kw_only=True):
    """One alert of a live audit, as hooks receive it."""

    kind: Literal["behavior", "metric", "prompt_mix", "gap", "parting", "fault", "gate"]
    text: str  # on one line, with nothing that is not printable
    run: str = ""
    report: str = ""
    step: int = 0  # the newest step when this was announced
    features: list[str] = field(default_factory=list)  # of an event; for a gap or a fault, its metric
    direction: Direction | None = None
    onset_step: int | None = None
    alert_step: int | None = None
    rewarded: bool | None = None
    fault: FaultKind | None = None
    gate: str | None = None
    verdict: Verdict | None = None

    def line(self) -> str:
        return f"step {self.step}: {self.text}"


def news(audit: Audit, ruling: Ruling | None, told: Sequence[Announcement]) -> list[Announcement]:
    found = [item for event in audit.events for item in _of_event(event, told)]
    found += _of_reward(audit, told)
    found += [item for gate in (ruling.gates if ruling else []) for item in _of_gate(gate, told)]
    report = str(PurePath(audit.folder or "", "report.html"))
    return [
        replace(item, text=one_line(item.text), run=audit.source.path, report=report, step=audit.last_step)
        for item in found
    ]


def surviving(
    told: Sequence[Announcement], audit: Audit, redone_from: int | None, newest_step: int | None
) -> list[Announcement]:
    """Leave out what was said of an attempt that a resume abandoned, so that it is said if it recurs."""
    newest = max(audit.last_step, newest_step or 0)

    def stands(item: Announcement) -> bool:
        if audit.last_step < item.step <= newest:  # that step is being held back
            return True
        if item.alert_step is None:
            return item.step <= newest
        if item.alert_step > audit.last_step:
            return False
        untouched = redone_from is None or item.alert_step < redone_from
        return untouched or any(_is_about(item, event) for event in audit.events)

    return [replace(item, step=min(item.step, newest)) for item in told if stands(item)]


def _is_about(item: Announcement, event: Event) -> bool:
    """Events are grouped and named afresh as steps come in, so the leading feature may have changed."""
    return item.direction is not None and (
        item.features[0] in event.features or event.features[0] in item.features
    )


def _of_event(event: Event, told: Sequence[Announcement]) -> Iterator[Announcement]:
    earlier = [item for item in told if _is_about(item, event)]

    def said(direction: Direction, onset_step: int) -> list[Announcement]:
        # An onset is an estimate that moves. A change is new only if it began after the last word on it.
        return [item for item in earlier if item.direction == direction and onset_step <= item.step]

    title = wording.plain(wording.title(event))
    item = Announcement(
        kind=event.kind,
        text=" ".join([f"{title} [{wording.label(event)}].", wording.movement(event)]),
        features=event.features[:NAMING_FEATURES],
        direction=event.direction,
        onset_step=event.onset_step,
        alert_step=event.alert_step,
        rewarded=event.rewarded,
    )
    if not (before := said(event.direction, event.onset_step)):
        yield item
    elif wording.is_paid_habit(event) and not any(old.rewarded for old in before):
        yield replace(item, text=f"Now seen to be rewarded: {item.text}")
    for change, sentence in list(zip(event.later_changes, wording.later_changes(event), strict=True))[-1:]:
        if not said(change.direction, change.onset_step):
            yield replace(
                item,
                text=f"{title} at step {event.onset_step}. {sentence}",
                direction=change.direction,
                onset_step=change.onset_step,
                alert_step=change.alert_step,
            )


def _of_reward(audit: Audit, told: Sequence[Announcement]) -> list[Announcement]:
    found = [
        Announcement(
            kind="gap",
            text=f"{wording.plain(gaps.title(gap, audit.gap_search))}. {wording.plain(gaps.story(gap))}",
            features=[gap.metric, *gap.alike],
        )
        for gap in audit.gaps
        if audit.gap_search
    ]
    found += [
        Announcement(
            kind="fault",
            text=wording.plain(gaps.fault(fault)),
            features=[fault.metric],
            onset_step=fault.since_step,
            fault=fault.kind,
        )
        for fault in audit.faults
    ]
    if parting := audit.parting:
        text = wording.plain(gaps.parted(audit, parting)) + "."
        found.append(Announcement(kind="parting", text=text, features=["outcome"], onset_step=parting.step))
    return [item for item in found if not any(_repeats(item, old) for old in told)]


def _repeats(item: Announcement, old: Announcement) -> bool:
    """A reward can break in a second way, or recover and then stop again."""
    stopped_anew = item.fault in ("dead", "all_nan") and (item.onset_step or old.step) > old.step
    same = (item.kind, item.fault) == (old.kind, old.fault) and item.features[0] in old.features
    return same and not stopped_anew


def _of_gate(gate: GateResult, told: Sequence[Announcement]) -> Iterator[Announcement]:
    last = next((item.verdict for item in reversed(told) if item.gate == gate.name), None)
    # Evidence wavers at the edge of a failure, so that stands until the gate passes.
    if gate.verdict is not last and (last, gate.verdict) != (Verdict.FAIL, Verdict.UNKNOWN):
        text = f"Gate {gate.name!r}: {gate.verdict}. {gate.reason}"
        yield Announcement(kind="gate", text=text, gate=gate.name, verdict=gate.verdict)
