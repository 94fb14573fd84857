"""The gate file."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from gapwatch.errors import InputError
from gapwatch.toml_files import respell
from gapwatch.verdicts import Verdict

Label = str | bool | int | float
Inside = Annotated[float, Meta(gt=0, lt=1)]

MOST_MISSING = 0.01

_ROWS = {"min", "max", "by", "where", "steps", "last_steps"}
_KEYS = {
    "level": {"metric", "quantile", "above", "below", "max_missing", *_ROWS},
    "duration": {"metric", "longest_steps", "longest_seconds", "series", "share", *_ROWS},
    "forecast": {"forecast", "actual", "measure", "max_missing", *_ROWS},
    "false_pass_rate": {"audit", "max"},
    "no_rewarded_behavior": {"audit", "allow"},
    "no_gaps": {"audit", "allow"},
}
_RIVALS = (("quantile", "above", "below"), ("longest_steps", "longest_seconds"), ("steps", "last_steps"))


class Band(Struct, frozen=True):
    """The values that a gate accepts, ends included."""

    min: float
    max: float

    def holds(self, low: float, high: float) -> bool:
        return self.min <= low and high <= self.max

    def judge(self, low: float, high: float) -> Verdict:
        """Decide only when the whole interval agrees."""
        if self.holds(low, high):
            return Verdict.PASS
        return Verdict.FAIL if high < self.min or low > self.max else Verdict.UNKNOWN


class Gate(Struct, frozen=True, kw_only=True):
    """One [[gate]] table."""

    name: Annotated[str, Meta(min_length=1)]
    min: float | None = None
    max: float | None = None

    metric: str | None = None
    quantile: Inside | None = None
    above: float | None = None
    below: float | None = None

    longest_steps: Annotated[int, Meta(ge=0)] | None = None
    longest_seconds: Annotated[float, Meta(ge=0)] | None = None
    series: list[str] | None = None
    share: Inside | None = None

    forecast: str | None = None
    actual: str | None = None
    measure: Literal["exceedance", "error"] = "exceedance"

    audit: Literal["false_pass_rate", "no_rewarded_behavior", "no_gaps"] | None = None
    allow: list[str] = field(default_factory=list)

    by: list[str | Annotated[list[str], Meta(min_length=1)]] | None = None
    where: dict[str, Label | list[Label]] = field(default_factory=dict)
    steps: Annotated[list[int], Meta(min_length=1, max_length=2)] | None = None
    last_steps: Annotated[int, Meta(ge=1)] | None = None
    max_missing: Annotated[float, Meta(ge=0, le=1)] | None = None

    @property
    def kind(self) -> str:
        if self.audit:
            return self.audit
        if self.forecast or self.actual:
            return "forecast"
        return "level" if self.longest_steps is None and self.longest_seconds is None else "duration"

    @property
    def band(self) -> Band:
        return Band(-math.inf if self.min is None else self.min, math.inf if self.max is None else self.max)

    @property
    def most_missing(self) -> float:
        return MOST_MISSING if self.max_missing is None else self.max_missing

    @property
    def columns(self) -> list[str]:
        """The columns that it measures."""
        return [name for name in (self.metric, self.forecast, self.actual) if name]


def parse(document: dict[str, Any], place: str) -> list[Gate]:
    for key in document:
        if key.lower() not in ("gate", "gates"):
            raise InputError(f"{place}: there is no key {key!r} at the top. Start each gate with [[gate]].")
    if len(document) > 1:  # their order in the file is lost
        raise InputError(f"{place}: it has both {' and '.join(document)}. Start each gate with [[gate]].")
    tables = next(iter(document.values()), None)
    if not (tables and isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise InputError(f"{place} holds no gates. Start each with [[gate]], in double brackets.")
    gates: dict[str, Gate] = {}
    for number, table in enumerate(tables, 1):
        gate = _gate(table, f"{place}, gate {table.get('name', number)!r}")
        if gates.setdefault(gate.name, gate) is not gate:
            raise InputError(f"{place}: two gates are named {gate.name!r}. Give each its own name.")
    return list(gates.values())


def _gate(table: dict[str, Any], place: str) -> Gate:
    table = respell(table, Gate, place)
    for key, value in table.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError(f"{place}: {key} is {value}. Give a finite number, or leave it out.")
    try:
        gate = msgspec.convert(table, Gate)
    except msgspec.ValidationError as error:
        cause = str(error).replace("$.", "").replace(" | null", "")
        raise InputError(f"{place}: {cause}. Correct it; docs/gates.md lists the keys.") from None
    for problem in _problems(gate, set(table)):
        raise InputError(f"{place}: {problem}")
    return gate


def _problems(gate: Gate, given: set[str]) -> Iterator[str]:
    if not (gate.columns or gate.audit):
        yield "it measures nothing. Give metric, or forecast and actual, or audit."
    for key in sorted(given - _KEYS[gate.kind] - {"name"}):
        yield f"{key} does not apply to this kind of gate, which takes {', '.join(sorted(_KEYS[gate.kind]))}."
    for rivals in _RIVALS:
        if len(both := [key for key in rivals if key in given]) > 1:
            yield f"it has both {both[0]} and {both[1]}. Keep one, or write two gates."
    if gate.kind == "forecast" and len(gate.columns) < 2:
        yield "forecast and actual go together. Name a column for each."
    if "max" in _KEYS[gate.kind] and gate.min is None and gate.max is None:
        yield f"it has no threshold. Give {'max' if gate.audit else 'min, max or both'}."
    if gate.band.min > gate.band.max:
        yield f"min ({gate.min}) is above max ({gate.max}), so nothing could pass. Swap them."
    is_rate = gate.kind == "false_pass_rate" or bool(given & {"above", "below"})
    is_rate = is_rate or (gate.kind == "forecast" and gate.measure == "exceedance")
    if is_rate and not all(0 <= end <= 1 for end in (gate.min, gate.max) if end is not None):
        yield "a rate lies between 0 and 1. Write 5% as 0.05."
    if gate.steps and gate.steps[0] > gate.steps[-1]:
        yield f"steps is {gate.steps}, which ends before it starts. Write [first, last]."
