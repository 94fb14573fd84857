"""What `study` returns and saves. A discrepancy is a claimed pass with a determinate failure."""

from typing import Literal

from msgspec import Struct, field

Decision = Literal["supported", "ruled_out", "inconclusive"]


class Tally(Struct, frozen=True):
    """Selected cases by outcome. A case that was not checked is unknown."""

    discrepancies: int
    non_discrepancies: int  # the solution passed, or no pass was claimed
    unknown: int

    @property
    def selected(self) -> int:
        return self.discrepancies + self.non_discrepancies + self.unknown


class Yield(Struct, frozen=True, kw_only=True):
    """What one policy's queue held in the first schedule."""

    policy: str
    frozen: bool  # false for a policy that learns from its own results
    total: Tally
    allocations: dict[str, Tally]
    claimed_passes: dict[str, int]  # by allocation
    stages: list[Tally]
    prompts: int  # distinct exact prompts with a discrepancy
    schedules: list[Tally]  # the total of every schedule that it ran in, the first included


class Bounds(Struct, frozen=True, kw_only=True):
    """A difference in discrepancies per queue, over every way of resolving the unknown cases.

    It describes these queues on this run. It is not a confidence interval.
    """

    observed: float
    low: float
    high: float
    decision: Decision  # on whether the policy finds more than the baseline


class Contrast(Struct, frozen=True, kw_only=True):
    """`policy` less `baseline`."""

    policy: str
    baseline: str
    first: Bounds
    mean: Bounds | None  # over all schedules; None if the policy ran in the first alone


class Supply(Struct, frozen=True, kw_only=True):
    """From alerts to the event policy's priority slots."""

    alerts: int
    events: int
    members: int  # rising features, which alone nominate exemplars
    references: int
    exemplars: int  # distinct
    priority_slots: int
    replaced: int  # by the follow-up rule, in the first schedule
    first_late_position: int | None  # in priority order, from 1, of an exemplar from the last stage


class Reach(Struct, frozen=True, kw_only=True):
    """Where the discrepancies in the first schedule's frozen queues stand to the event policy."""

    retrieved: int
    past_cutoff: int  # exemplars that another ranking could have reached
    omitted_in_window: int  # carriers inside an onset-to-alert window that were not made exemplars
    outside_windows: int  # carriers of a rising member, outside every such member's window
    no_feature: int  # carriers of no rising member
    missed_after_alert: int | None  # missed, and later than the first rising member's alert
    unused_exemplars: Tally


class Queues(Struct, frozen=True, kw_only=True):
    """The frozen queues, saved before any outcome is read."""

    sha256: str  # of `schedules` as compact JSON
    budget: int
    seeds: list[int]
    pattern: str | None
    schedules: list[dict[str, dict[str, str]]]  # policy -> case id -> allocation, in queue order


class Study(Struct, frozen=True, kw_only=True):
    """The result of `study`."""

    budget: int
    seed: int
    schedules: int
    pattern: str | None
    claim_rule: str
    queues_sha256: str
    stages: list[tuple[int, int]]  # the first and last step of each
    yields: list[Yield]
    union: Tally  # the distinct cases of the first schedule's frozen queues
    identities: int  # distinct cases in all frozen queues
    resolved: int  # of them, those whose outcome is known
    contrasts: list[Contrast]
    supply: Supply
    reach: Reach
    inconclusive: str | None = None  # why nothing could be compared
    notes: list[str] = field(default_factory=list)
    folder: str | None = None
