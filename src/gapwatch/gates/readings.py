"""What every kind of gate hands to the judge."""

import math
from dataclasses import dataclass, field

from gapwatch.gates.spec import Band
from gapwatch.rulings import Reading
from gapwatch.verdicts import Verdict


@dataclass(frozen=True)
class Measured:
    measure: str
    band: Band
    is_share: bool
    readings: list[Reading]  # all rows together come first
    doubt: str = ""  # a reason not to pass, whatever the readings say
    notes: list[str] = field(default_factory=list)


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def unmeasured(where: dict[str, str], rows: int, reason: str, value: float = math.nan) -> Reading:
    return Reading(where=where, verdict=Verdict.UNKNOWN, reason=reason, rows=rows, estimate=finite(value))


def reading(
    where: dict[str, str],
    rows: int,
    band: Band,
    value: float,
    interval: tuple[float, float],
    strict: tuple[float, float],
    doubt: str = "",
) -> Reading:
    """Pass if `interval` is inside the band. Fail if `strict`, wide enough for all slices, is outside."""
    if band.judge(*strict) is Verdict.FAIL:
        verdict, reason = Verdict.FAIL, "above the band" if strict[0] > band.max else "below the band"
    elif doubt or not band.holds(*interval):
        verdict, reason = Verdict.UNKNOWN, doubt or "too close to call on this much data"
    else:
        verdict, reason = Verdict.PASS, ""
    low, high = map(finite, interval)
    return Reading(
        where=where, verdict=verdict, reason=reason, estimate=finite(value), low=low, high=high, rows=rows
    )
