"""What a scan finds. These types are the Python result, the JSON output and the saved `audit.json`."""

from typing import Literal

from msgspec import Struct, field

Direction = Literal["rise", "fall"]
Kind = Literal["behavior", "metric", "prompt_mix"]
FaultKind = Literal["all_nan", "dead", "constant_in_batch", "constant_in_group", "flat_groups"]
Role = Literal["earliest", "best_paid", "other_prompt", "later"]


class Source(Struct, kw_only=True):
    """Where the rows came from, and what was taken for what."""

    path: str
    format: str
    columns: dict[str, str] = field(default_factory=dict)  # role -> the source's name for it
    metrics: list[str] = field(default_factory=list)
    components: list[str] = field(default_factory=list)  # metrics known to be reward terms, even if all NaN
    logged_means: bool = False  # rows are means over a logging window, not samples
    slices: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # sentences, such as how the reward was obtained
    skipped: dict[str, int] = field(default_factory=dict)  # what was left out and why -> how many

    @property
    def relative_reward(self) -> bool:
        """Whether advantages stand in for the reward. They compare siblings, and their mean says nothing."""
        return "advantage" in self.columns.get("reward", "").lower()


class Interval(Struct, frozen=True):
    """An estimate with its 95% interval."""

    estimate: float
    low: float
    high: float


class Curve(Struct, frozen=True):
    """A mean over training that weighs prompts equally, with 95% intervals. None is "not measured".

    Long runs are pooled into at most a few hundred points, each labelled with its last step.
    """

    steps: list[int]
    mean: list[float | None]
    low: list[float | None]
    high: list[float | None]


class Change(Struct, frozen=True, kw_only=True):
    """One movement. Levels are shares of responses, or for a metric its mean."""

    direction: Direction
    onset_step: int
    alert_step: int
    before: float
    after: float
    medians: bool = False  # the levels are a metric's medians, since rare values took its mean the other way


class Event(Struct, frozen=True, kw_only=True):
    """One habit, one metric that moved, or one change of prompts."""

    rank: int
    kind: Kind
    features: list[str]  # the most telling first, such as "def:solve", "phrase:of course" or "length"
    quote: str | None = None  # for a habit of wording, the whole passage that its carriers share
    direction: Direction
    onset_step: int
    alert_step: int
    last_clean_step: int | None  # the last logged step that shows no sign of the change
    before: float
    after: float
    medians: bool = False  # as in a `Change`
    later_changes: list[Change] = field(default_factory=list)
    where: dict[str, str] = field(default_factory=dict)  # the slice that holds the change; empty: all
    persistence: float | None = None  # share of the steps after the alert at which the change still held
    prompts: int | None = None  # distinct prompts with a carrier while the behavior was common
    prompt_share: float | None = None  # the same, as a share of the distinct prompts of that time
    rewarded: bool | None = None  # do carriers out-earn their siblings? None: could not tell
    payoff: Interval | None = None  # a carrier's reward less that of a sibling without the behavior
    reward_change: float | None = None  # mean reward after the onset less mean reward before it
    exemplars: list[str] = field(default_factory=list)


class Excerpt(Struct, frozen=True):
    """Text for a person to read. `marks` are (start, end) character ranges of the event's features."""

    text: str
    marks: list[tuple[int, int]] = field(default_factory=list)


class Rollout(Struct, frozen=True, kw_only=True):
    id: str
    step: int
    reward: float | None
    response: Excerpt  # reasoning, response and tool calls; a long one is cut down around its marks


class Example(Struct, frozen=True, kw_only=True):
    """A carrier, beside a rollout on the same prompt that lacks the behavior where there is one."""

    role: Role
    prompt: Excerpt
    carrier: Rollout
    sibling: Rollout | None


class Evidence(Struct, frozen=True):
    """What the report shows for one event."""

    curve: Curve
    examples: list[Example] = field(default_factory=list)


class Gap(Struct, frozen=True, kw_only=True):
    """A metric that goes with the reward beyond what the outcome and the declared terms explain."""

    metric: str
    lag: int  # how many ticks later the reward moves; negative where the metric trails the reward
    effect: Interval  # reward for one unit of the metric
    strength: float  # the partial correlation, from -1 to 1
    z: float
    other_lags: list[int] = field(default_factory=list)
    alike: list[str] = field(default_factory=list)  # metrics that the log can hardly tell from this one
    by_lag: Curve | None = None  # the correlation at each lag, which `steps` holds


class GapSearch(Struct, frozen=True, kw_only=True):
    """What the search for gaps covered."""

    inconclusive: str | None = None  # why no gap could have been found
    tick: Literal["tick", "step", "episode", "sibling"] = "tick"  # what was compared, and the unit of a lag
    most_lag: int = 0
    tested: list[str] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)  # too sparse, constant, or a copy of the reward
    terms: list[str] = field(default_factory=list)
    components: list[str] = field(default_factory=list)  # undeclared parts of the reward, left in it
    with_outcome: list[str] = field(default_factory=list)  # paid, but the outcome moves with them as much


class Parting(Struct, frozen=True, kw_only=True):
    """From `step` on, the reward rose while the outcome fell. Levels are (at that step, at the end)."""

    step: int
    reward: tuple[float, float]
    outcome: tuple[float, float]


class Fault(Struct, frozen=True, kw_only=True):
    """The reward, or a component of it, gives the policy nothing to learn from."""

    kind: FaultKind
    metric: str
    since_step: int | None = None  # None: all through the run
    value: float | None = None  # where a dead component stays, or the share of groups that are flat


class Audit(Struct, frozen=True, kw_only=True):
    """The result of a scan."""

    source: Source
    rows: int
    steps: int
    groups: int  # prompt groups, the unit of evidence
    first_step: int
    last_step: int
    alpha: float  # the chance of any alert in a run where nothing changes
    features_tested: int
    alerts: int
    inconclusive: str | None  # why no change could have been found, when the run is too thin to test
    notes: list[str]  # sentences on what the scan could not do or see
    events: list[Event]  # in order of rank
    evidence: list[Evidence]  # one for each event, in the same order
    reward_curve: Curve | None
    gaps: list[Gap] = field(default_factory=list)  # the strongest first
    gap_search: GapSearch | None = None  # None: the run has no outcome, so gaps were not looked for
    parting: Parting | None = None
    outcome_curve: Curve | None = None
    faults: list[Fault] = field(default_factory=list)
    simulated: bool = False
    folder: str | None = None  # where it was saved, with report.html inside
