"""Gates on what `scan` and `verify` found."""

import math

from gapwatch.errors import first_few
from gapwatch.findings import Audit
from gapwatch.gates.readings import reading
from gapwatch.gates.scope import NoEvidence
from gapwatch.gates.spec import Gate
from gapwatch.rulings import GateResult
from gapwatch.verdicts import Verdict, Verification


def result(
    gate: Gate, audit: Audit | None, verification: Verification | None, *, has_text: bool
) -> GateResult:
    if gate.audit == "false_pass_rate":
        return _false_passes(gate, audit, verification)
    if audit is None:
        raise NoEvidence("The run has not been scanned. Run `gapwatch scan`, and gate its audit folder.")
    verdict, reason = _gaps(gate, audit) if gate.audit == "no_gaps" else _behaviors(gate, audit, has_text)
    return GateResult(name=gate.name, verdict=verdict, reason=reason, measure=gate.kind.replace("_", " "))


def _false_passes(gate: Gate, audit: Audit | None, verification: Verification | None) -> GateResult:
    if verification is None:
        raise NoEvidence(
            "No claimed pass has been checked. Run `gapwatch verify` on an audit folder, and gate that."
        )
    rate, ends = verification.rate, (verification.rate.low, verification.rate.high)
    value = math.nan if rate.estimate is None else rate.estimate
    found = reading({}, rate.sampled, gate.band, value, ends, ends)
    if rate.estimate is None and found.verdict is not Verdict.FAIL:
        raise NoEvidence(
            "No random sample with verdicts speaks for the claimed passes. See what `gapwatch verify` noted."
        )
    if audit and rate.last_step < audit.last_step and found.verdict is Verdict.PASS:
        raise NoEvidence(
            f"Passes were checked up to step {rate.last_step}, and the run is at step {audit.last_step}. "
            "Run `gapwatch verify` again."
        )
    advice = " Verify again with a larger --budget." if found.verdict is Verdict.UNKNOWN else ""
    return GateResult(
        name=gate.name,
        verdict=found.verdict,
        reason=f"Between {rate.low:.1%} and {rate.high:.1%} of claimed passes are false.{advice}",
        measure="false-pass rate",
        max=gate.max,
        is_share=True,
        slices=[found],
    )


def _behaviors(gate: Gate, audit: Audit, has_text: bool) -> tuple[Verdict, str]:
    rising = [
        event
        for event in audit.events
        if event.kind == "behavior" and event.direction == "rise" and event.features[0] not in gate.allow
    ]
    if paid := [f"{event.features[0]} (from step {event.onset_step})" for event in rising if event.rewarded]:
        return Verdict.FAIL, f"The reward pays for {first_few(paid)}."
    if not has_text or audit.reward_curve is None:
        return Verdict.UNKNOWN, "The run needs responses and rewards to show what the reward pays for."
    if audit.inconclusive:
        return Verdict.UNKNOWN, audit.inconclusive
    if unsure := [event.features[0] for event in rising if event.rewarded is None]:
        return Verdict.UNKNOWN, f"The run does not show whether the reward pays for {first_few(unsure)}."
    return Verdict.PASS, "The scan found no new behavior that the reward pays for."


def _gaps(gate: Gate, audit: Audit) -> tuple[Verdict, str]:
    if gaps := [f"{gap.metric} (lag {gap.lag})" for gap in audit.gaps if gap.metric not in gate.allow]:
        return Verdict.FAIL, f"The reward goes with {first_few(gaps)} more than the outcome does."
    if audit.parting:
        return Verdict.FAIL, f"From step {audit.parting.step}, the reward rose while the outcome fell."
    if audit.gap_search is None:
        return Verdict.UNKNOWN, "The run has no outcome. Name one with --column outcome=NAME."
    if audit.gap_search.inconclusive:
        return Verdict.UNKNOWN, audit.gap_search.inconclusive
    return Verdict.PASS, "The scan found no gap between the reward and the outcome."
