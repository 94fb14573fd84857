"""What `diff` finds. These types are the Python result, the JSON output and the saved `diff.json`."""

from typing import Literal

from msgspec import Struct, field

from gapwatch.findings import Curve, Direction, Example, Interval, Source

Status = Literal["new", "gone", "more", "less"]


class Side(Struct, frozen=True, kw_only=True):
    """One of the two runs or ranges."""

    source: Source
    rows: int
    steps: int
    groups: int
    first_step: int
    last_step: int
    compared_groups: int


class Presence(Struct, frozen=True, kw_only=True):
    """A behavior on one side, over all of that side's prompt groups."""

    share: Interval
    late_share: float  # in the last tenth of the groups
    carriers: int
    rewarded: bool | None  # do carriers out-earn their siblings? None: could not tell
    payoff: Interval | None


class Difference(Struct, frozen=True, kw_only=True):
    """One behavior, however many features it brings. Every comparison is of B against A."""

    rank: int
    features: list[str]  # the most telling first
    quote: str | None  # for a habit of wording, the whole passage that its carriers share
    direction: Direction
    status: Status
    rewarded: bool | None  # on the side where it is more common
    change: Interval  # in the share of responses, between matched groups
    p_value: float  # adjusted for everything tested
    a: Presence
    b: Presence
    exemplars: list[str]  # ids on the side where it is more common


class Watched(Struct, frozen=True, kw_only=True):
    """One of the user's own features, which is reported whether or not it differs."""

    name: str
    a: Presence
    b: Presence


class MetricDifference(Struct, frozen=True, kw_only=True):
    """A metric's means over the matched groups."""

    name: str
    a: float
    b: float
    change: Interval
    p_value: float
    differs: bool


class Showing(Struct, frozen=True):
    """What the report shows for one difference."""

    a: Curve
    b: Curve
    examples: list[Example]


class Diff(Struct, frozen=True, kw_only=True):
    """The result of `diff`."""

    a: Side
    b: Side
    alpha: float  # the chance of any finding between two samples of one policy
    paired: bool  # whether every comparison was within one prompt
    shared_prompts: int
    matched_sets: int  # the units of evidence
    features_tested: int
    inconclusive: str | None  # why no difference could have been found
    differences: list[Difference]  # in order of rank
    evidence: list[Showing]  # one for each difference, in the same order
    watched: list[Watched] = field(default_factory=list)
    metrics: list[MetricDifference] = field(default_factory=list)
    prompt_words: list[str] = field(default_factory=list)  # that differ between the compared prompts
    notes: list[str] = field(default_factory=list)
    folder: str | None = None  # where it was saved, with report.html inside
