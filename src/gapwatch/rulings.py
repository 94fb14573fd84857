"""What `seal` and `gate` return and save."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from gapwatch.verdicts import Verdict


class Seal(Struct, frozen=True, kw_only=True):
    """What a gate file said, and when. It is stored beside the file."""

    gapwatch_seal_format: int
    sha256: str
    sealed_at: datetime
    replaces: list[datetime] = field(default_factory=list)  # when earlier versions were sealed


class Reading(Struct, frozen=True, kw_only=True):
    """A gate's value on one slice. None is "not measured", and for an end of the interval "unbounded"."""

    where: dict[str, str] = field(default_factory=dict)  # empty for all rows together
    verdict: Verdict
    reason: str = ""  # why it did not pass
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    rows: int = 0  # that have a value


class GateResult(Struct, frozen=True, kw_only=True):
    name: str
    verdict: Verdict
    reason: str
    measure: str = ""  # what was measured, such as "mean of reward"
    min: float | None = None  # the band that readings are held to
    max: float | None = None
    is_share: bool = False
    slices: list[Reading] = field(default_factory=list)  # all rows together come first
    hidden_by: list[str] = field(default_factory=list)  # axes that fail while the aggregate is in the band
    cancels: list[str] = field(default_factory=list)  # of those, the ones with errors on both sides
    notes: list[str] = field(default_factory=list)


class Ruling(Struct, frozen=True, kw_only=True):
    """The result of `gate`. It fails if any gate fails, and passes only if all pass."""

    verdict: Verdict
    gates: list[GateResult]
    file: str
    sha256: str
    seal: Literal["unsealed", "sealed", "before_run", "after_run_began"]  # "sealed": the start is unknown
    sealed_at: datetime | None
    began: datetime | None  # the run began no later than this
    rows: int
    alpha: float
    notes: list[str] = field(default_factory=list)
    folder: str | None = None  # where report.html is


def axis_of(reading: Reading) -> str:
    return " and ".join(reading.where)


def place_of(reading: Reading) -> str:
    return ", ".join(f"{column} = {value}" for column, value in reading.where.items()) or "all rows"
