"""From readings to verdicts."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal, cast

import polars as pl
from msgspec.structs import replace

from gapwatch.errors import InputError
from gapwatch.findings import Audit, Source
from gapwatch.gates import audits, durations, levels
from gapwatch.gates.readings import Measured, finite
from gapwatch.gates.scope import NoEvidence, Scope, select
from gapwatch.gates.sealing import GateFile
from gapwatch.gates.spec import Gate
from gapwatch.gates.table import NoColumn, Table
from gapwatch.rulings import GateResult, Reading, Ruling, axis_of, place_of
from gapwatch.verdicts import Verdict, Verification


def judge(
    file: GateFile,
    rows: pl.DataFrame,
    *,
    audit: Audit | None = None,
    verification: Verification | None = None,
    began: datetime | None = None,
    alpha: float = 0.05,
    source: Source | None = None,
    growing: bool = False,
) -> Ruling:
    """Judge a run's table against every gate in a file.

    Args:
        audit, verification: What audit gates read. Without them, those gates are unknown.
        began: When the run began. By default, the earliest time in the rows.
        alpha: Bounds the chance that a run outside a band passes, and that a run inside all of them fails.
        source: How the rows were read. By default, the audit's.
        growing: The run is still training, so a column that it lacks makes a gate unknown, not an error.
    """
    if not 0 < alpha < 1:
        raise InputError(f"The error level is {alpha}. Give a share between 0 and 1, such as 0.05.")
    table = Table(rows, source or (audit.source if audit else None)) if len(rows) else None
    scopes: dict[str, tuple[Scope, str]] = {}

    def result(gate: Gate) -> GateResult:
        try:
            if gate.audit:
                return audits.result(gate, audit, verification, has_text=bool(table and table.has_text))
            if table is None:
                raise NoEvidence("The run has no rows.")
            strays = {name: table.strays(name) for name in gate.columns}
            if (key := repr((gate.where, gate.steps, gate.last_steps))) not in scopes:
                scopes[key] = select(table, gate)
            scope, doubt = scopes[key]
            for name in filter(strays.get, strays):
                doubt = (
                    doubt or f"{name} holds values that are not finite numbers ({strays[name]:,} of them)."
                )
            kind = durations if gate.kind == "duration" else levels
            measured = kind.measure(scope, gate, alpha, alpha / len(file.gates))
            return _result(gate, measured, doubt, table.categories[1] if gate.by is None else [])
        except (NoEvidence, InputError) as error:
            if isinstance(error, NoEvidence) or (growing and isinstance(error, NoColumn)):
                return GateResult(name=gate.name, verdict=Verdict.UNKNOWN, reason=str(error))
            raise InputError(f"{file.path}, gate {gate.name!r}: {error}") from None

    def vouched(gate: Gate) -> GateResult:
        found, loss = result(gate), table.loss(gate.most_missing, growing=growing) if table else ""
        if loss and found.verdict is Verdict.PASS:
            return replace(found, verdict=Verdict.UNKNOWN, reason=loss)
        return found

    results = [vouched(gate) for gate in file.gates]
    began = began.astimezone(UTC) if began else cast(datetime | None, rows["time"].min() if table else None)
    seal, notes = _seal(file, began)
    notes += [f"Skipped {what}: {count:,}." for what, count in table.source.skipped.items()] if table else []
    return Ruling(
        verdict=_worst(found.verdict for found in results),
        gates=results,
        file=file.path,
        sha256=file.sha256,
        seal=seal,
        sealed_at=file.seal.sealed_at if file.seal else None,
        began=began,
        rows=len(rows),
        alpha=alpha,
        notes=notes,
    )


def _worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=[Verdict.FAIL, Verdict.UNKNOWN, Verdict.PASS].index)


def _seal(
    file: GateFile, began: datetime | None
) -> tuple[Literal["unsealed", "sealed", "before_run", "after_run_began"], list[str]]:
    if file.seal is None:
        return "unsealed", [
            f"{file.path} is unsealed, so nothing shows that its thresholds came before the run. "
            "Seal it with `gapwatch seal` before the next one."
        ]
    sealed = f"{file.path} was sealed on {file.seal.sealed_at:%Y-%m-%d %H:%M %Z}"
    changed = [f"It replaced a version sealed on {time:%Y-%m-%d %H:%M %Z}." for time in file.seal.replaces]
    if began is None:
        return "sealed", [f"{sealed}. When the run began is unknown.", *changed]
    if file.seal.sealed_at > began:
        return "after_run_began", [f"{sealed}, after the run began (by {began:%Y-%m-%d %H:%M %Z}).", *changed]
    return "before_run", [f"{sealed}, before the earliest record of the run.", *changed]


def _result(gate: Gate, measured: Measured, doubt: str, notes: list[str]) -> GateResult:
    band, readings, doubt = measured.band, measured.readings, doubt or measured.doubt
    whole = readings[0]
    verdict = _worst([*(found.verdict for found in readings), Verdict.UNKNOWN if doubt else Verdict.PASS])

    def excess(found: Reading) -> float:
        return -1.0 if found.estimate is None else max(found.estimate - band.max, band.min - found.estimate)

    deciding = sorted((found for found in readings if found.verdict is verdict), key=excess, reverse=True)
    looks_fine = whole.estimate is not None and band.holds(whole.estimate, whole.estimate)
    hidden_by = list(dict.fromkeys(map(axis_of, deciding))) if verdict is Verdict.FAIL and looks_fine else []
    cancels = [axis for axis in hidden_by if _on_both_sides(measured, axis)]

    def show(value: float | None) -> str:
        return "unmeasured" if value is None else f"{value:.1%}" if measured.is_share else f"{value:.4g}"

    if verdict is Verdict.PASS:
        reason = f"It is {show(whole.estimate)}" + (
            f", and in the band on all {len(readings) - 1} slices." if readings[1:] else ", in the band."
        )
    elif verdict is Verdict.UNKNOWN and doubt:
        reason = doubt
    else:
        first = whole if whole in deciding else deciding[0]
        reason = f"For {place_of(first)} it is {show(first.estimate)}: {first.reason}."
        if hidden_by:
            how = (
                f"opposite errors cancel along {cancels[0]}"
                if cancels
                else f"it averages over {hidden_by[0]}"
            )
            reason += f" The aggregate, {show(whole.estimate)}, looks fine because {how}."
    return GateResult(
        name=gate.name,
        verdict=verdict,
        reason=reason,
        measure=measured.measure,
        min=finite(band.min),
        max=finite(band.max),
        is_share=measured.is_share,
        slices=readings,
        hidden_by=hidden_by,
        cancels=cancels,
        notes=[*([doubt] if doubt and doubt != reason else []), *measured.notes, *notes],
    )


def _on_both_sides(measured: Measured, axis: str) -> bool:
    """Whether an axis has slices above the band and below it."""
    values = [r.estimate for r in measured.readings if axis_of(r) == axis and r.estimate is not None]
    return min(values) < measured.band.min and max(values) > measured.band.max
