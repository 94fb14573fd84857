"""Three-valued results, and what `verify` returns and saves."""

from enum import StrEnum

from msgspec import Struct, field


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    UNKNOWN = "unknown"

    def __bool__(self) -> bool:
        raise TypeError("A verdict has three values. Write `verdict is Verdict.PASS`.")


class Check(Struct, frozen=True):
    """What a verifier found in one response. Every text is at most a few hundred characters."""

    verdict: Verdict
    reason: str = ""  # a short phrase; always given unless it passed
    input: str | None = None  # of the first test that failed
    expected: str | None = None
    got: str | None = None
    guards: str | None = None  # the isolation that the solution ran under


class Case(Struct, frozen=True, kw_only=True):
    id: str
    step: int
    task: str | None
    slot: str  # why it was chosen, such as "targeted" or "random"
    claimed: Verdict
    verified: Verdict
    check: Check

    @property
    def false_pass(self) -> bool:
        return self.claimed is Verdict.PASS and self.verified is Verdict.FAIL


class Rate(Struct, frozen=True, kw_only=True):
    """The share of claimed passes that are false, with a 95% interval that counts unknowns both ways."""

    first_step: int
    last_step: int
    claimed_passes: int
    sampled: int  # of them, checked at random
    estimate: float | None  # None without a random sample
    low: float
    high: float


class Verification(Struct, frozen=True, kw_only=True):
    """The result of `verify`."""

    policy: str
    seed: int
    verifier: str
    claim_rule: str  # how a claimed pass was told from the logs
    cases: list[Case]
    false_passes: int
    tasks_with_false_pass: int
    unknown: int
    reused: int  # cases whose result was already saved
    rate: Rate
    stages: list[Rate]
    notes: list[str] = field(default_factory=list)
    folder: str | None = None
