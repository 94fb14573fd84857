"""From a run's alerts to its ranked events."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import dropwhile

import numpy as np
from msgspec.structs import replace

from gapwatch.arrays import Floats, Words
from gapwatch.detect.alerts import Alert
from gapwatch.events import bits, exemplars, prompts
from gapwatch.events.grouping import Candidate, Habit, group
from gapwatch.events.history import History, metric_columns
from gapwatch.events.measure import Track, borne_out, describe
from gapwatch.events.payoff import SURE, Payoff, Payoffs
from gapwatch.events.shifts import place
from gapwatch.features import kinds
from gapwatch.findings import Event
from gapwatch.parallel import cores, ordered_map
from gapwatch.slices import WHOLE

MOST_FEATURES = 4000
"""How many alerted features are grouped. Past this, those that the reward does not pay for give way."""
MOST_NAMES = 50
WELL_PAID = 1.0
"""In standard deviations of the reward within a prompt group."""

CarriersOf = Callable[[Words, int], Words]
"""Given sorted keys and the number of rows, the set of rows that carry each."""


@dataclass(frozen=True)
class Finding:
    """An event, with what it takes to show it."""

    event: Event
    values: Floats  # for each prompt group
    harm: tuple[float, ...]
    habit: Habit | None = None
    choices: list[exemplars.Choice] = field(default_factory=list)


def find_events(alerts: list[Alert], history: History, carriers_of: CarriersOf) -> tuple[list[Finding], int]:
    """Return the findings in order of rank, and the number of alerts that belong to none."""
    payoffs = Payoffs(history)
    by_key: dict[int, list[Alert]] = defaultdict(list)
    for alert in alerts:
        if alert.key is not None:
            by_key[alert.key].append(alert)
    features = _load(by_key, lambda keys: carriers_of(keys, len(history.rows)), payoffs)
    candidates = [
        c for key, found in features.items() for c in _candidates(key, by_key[key], *found, history)
    ]

    words = [(c.shift, c.carriers) for c in candidates if kinds.kind(c.key) == kinds.PROMPT]
    changes = prompts.find_changes(words, history)
    explainer = prompts.Explainer(changes, history)

    def is_the_policys(candidate: Candidate) -> bool:
        shift = candidate.shift
        if kinds.kind(candidate.key) == kinds.PROMPT:
            return False
        if not explainer.spanned(shift) or _new_and_well_paid(candidate):
            return True
        return not explainer.claim(shift, history.group_shares(candidate.carriers, shift.alert.slice))

    habits, left = group(list(filter(is_the_policys, candidates)), history)
    findings = [_behavior(habit, payoffs, history) for habit in habits]
    moved, void = _metrics([alert for alert in alerts if alert.key is None], explainer, history)
    findings += moved + [_prompt_mix(change, history) for change in changes]
    findings.sort(key=lambda f: ([-x for x in f.harm], f.event.alert_step, f.event.features))
    return findings, len(left) + void + sum(len(by_key[key]) for key in by_key.keys() - features.keys())


def _new_and_well_paid(candidate: Candidate) -> bool:
    """New prompts can bring a new way to cheat, so they never explain away a feature like this."""
    new = candidate.before < candidate.after / 10
    return new and candidate.payoff.size >= WELL_PAID and candidate.payoff.z >= 2 * SURE


def _load(
    by_key: dict[int, list[Alert]], carriers_of: Callable[[Words], Words], payoffs: Payoffs
) -> dict[int, tuple[Words, Payoff]]:
    def precedence(key: int) -> tuple[bool, bool, float]:
        paid = any(kept[key][1].drives(alert.sign) for alert in by_key[key])
        return kinds.kind(key) == kinds.PROMPT or paid, kinds.kind(key) <= kinds.TAG, -by_key[key][0].at

    keys = np.array(sorted(by_key), np.uint64)
    kept: dict[int, tuple[Words, Payoff]] = {}
    for start in range(0, len(keys), MOST_FEATURES):
        some = keys[start : start + MOST_FEATURES]
        for key, rows in zip(some.tolist(), carriers_of(some), strict=True):
            kept[key] = rows if len(keys) <= MOST_FEATURES else rows.copy(), payoffs.of(rows)
        kept = {key: kept[key] for key in sorted(kept, key=precedence, reverse=True)[:MOST_FEATURES]}
    return kept


def _candidates(
    key: int, alerts: list[Alert], carriers: Words, payoff: Payoff, history: History
) -> Iterable[Candidate]:
    sums: dict[int, Floats] = {}
    for alert in alerts:
        scope, counts = history.scope(alert.slice)
        if alert.slice not in sums:
            sums[alert.slice] = history.running_shares(carriers, scope)
        shift = place(alert, sums[alert.slice], counts)
        yield Candidate(shift, key, carriers, *shift.levels(sums[alert.slice], counts), payoff)


def _names(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))[:MOST_NAMES]


def _behavior(habit: Habit, payoffs: Payoffs, history: History) -> Finding:
    leader, layout = habit.leader, history.layout
    moves = [m for m in habit.members if m.key == leader.key and m.shift.alert.slice == habit.slice]
    moves = sorted(moves or [leader], key=lambda member: member.shift.alert.at)
    own = [member.shift.alert for member in moves]
    if leader.shift.alert.sign > 0 and leader.after > 1.5 * moves[0].before:
        own = list(dropwhile(lambda alert: alert.sign < 0, own))  # a rise past the old level is the news
    track = Track.of(history.group_shares(habit.carriers, habit.slice), history, share=True)
    shift = track.place(own[0])
    habit.tell(own[0].sign)
    event = describe("behavior", _names(m.shift.alert.name for m in habit.members), track, own, history)
    # Another of the habit's features may have been the first to alert.
    early = [m.shift.alert.at for m in habit.members if m.explained.get(habit, 0) >= 0.75]
    alert_at = min([shift.alert.at, *(at for at in early if at >= shift.onset)])

    carried = bits.unpack(habit.carriers, len(history.rows))
    rose, since = shift.alert.sign > 0, shift.alert.since
    common = history.groups(shift.onset, len(layout.steps)) if rose else history.groups(since, shift.onset)
    asked, shares = history.prompt_of_group[common], track.values[common]
    carrying, all_prompts = (int(np.count_nonzero(np.bincount(asked[x]))) for x in (shares > 0, shares >= 0))
    window = (
        (shift.onset, alert_at + 1) if rose else (max(since, 2 * shift.onset - alert_at - 2), shift.onset)
    )
    payoff = payoffs.of(habit.carriers)
    event = replace(
        event,
        alert_step=int(layout.steps[alert_at]),
        where=history.slicer.where(habit.slice),
        prompts=carrying,
        prompt_share=carrying / max(all_prompts, 1),
        rewarded=payoff.rewarded,
        payoff=payoff.interval,
    )
    choices = exemplars.choose(carried, *window, history, later=rose)
    return Finding(event, track.values, _harm(event, payoff, leader.key, history), habit, choices)


def paid_harm(payoff: Payoff, size: float) -> float:
    """The least that the reward plausibly pays for a behavior, tempered by how far its share moved."""
    return float(abs(payoff.size) * (1 - 1.96 / abs(payoff.z)) * size**0.25)


def _harm(event: Event, payoff: Payoff, key: int, history: History) -> tuple[float, ...]:
    """Behaviors that the reward pays for come first, by how much it pays. The rest go by size.

    Size counts for more where the reward may be pushing, where the reward rose, and for code, tools and
    markup, which do things that wording does not.
    """
    sign, size = (1 if event.direction == "rise" else -1), abs(event.after - event.before)
    if payoff.rewarded:
        return 4, paid_harm(payoff, size)
    spread = np.nanstd(history.group_reward) if event.reward_change else 0
    followed = (
        min(max((event.reward_change or 0) / spread, 0), 2) if spread and payoff.rewarded is None else 0
    )
    hint = min(max(sign * payoff.z / SURE, 0), 1)
    return 3, size * (1 + followed + hint) * (2 if kinds.kind(key) <= kinds.TAG else 1)


def _metrics(
    alerts: list[Alert], explainer: prompts.Explainer, history: History
) -> tuple[list[Finding], int]:
    """One event for each metric, in the whole run or else in a slice. Metrics that move as one share it.

    With the findings comes the number of alerts that the metrics' levels do not bear out.
    """
    series: dict[tuple[int, str], list[Alert]] = defaultdict(list)
    for alert in alerts:
        series[alert.slice, alert.name].append(alert)
    columns, firsts = metric_columns(history.rows), history.layout.row_of_group[:-1]
    order = {name: place for place, name in enumerate(columns)}
    findings: list[Finding] = []
    told: set[tuple[str, int]] = set()
    untold = []
    for (number, name), own in sorted(
        series.items(), key=lambda item: (item[0][0] != WHOLE, order[item[0][1]])
    ):
        if own := [alert for alert in own if number == WHOLE or (name, alert.sign) not in told]:
            told |= {(name, alert.sign) for alert in own}
            untold.append(own)

    def track_of(own: list[Alert]) -> tuple[Track, list[Alert]]:
        values = history.layout.group_means(columns[own[0].name])
        if own[0].slice != WHOLE:
            values = np.where(history.in_slice(own[0].slice)[firsts], values, np.nan)
        track = Track.of(values, history, share=False)
        return track, borne_out(own, track, history)

    samples: list[Floats] = []
    void = 0
    for raised, (track, own) in zip(untold, ordered_map(track_of, untold, cores()), strict=True):
        name, number, values = raised[0].name, raised[0].slice, track.values
        void += len(raised) - len(own)
        while own and explainer.claim(track.place(own[0]), values):
            own = own[1:]
        if not own:
            continue
        sample = _standardised_sample(values)
        twin = next((f for f, other in zip(findings, samples, strict=True) if _alike(sample, other)), None)
        if twin:
            twin.event.features.append(name)
            continue
        event = replace(describe("metric", [name], track, own, history), where=history.slicer.where(number))
        size = abs(event.after - event.before) / np.nanstd(values)
        samples.append(sample)
        findings.append(Finding(event, values, (1, size)))
    return findings, void


def _standardised_sample(values: Floats) -> Floats:
    """Some of the values, centred and of length 1, so that a dot product is a correlation."""
    x = values[:: 1 + len(values) // 4096]
    known = x[~np.isnan(x)]
    return (x - known.mean()) / (known.std() * len(known) ** 0.5 or 1) if len(known) else x


def _alike(x: Floats, y: Floats) -> bool:
    return bool((np.isnan(x) == np.isnan(y)).all() and np.nansum(x * y) > 0.97)


def _prompt_mix(change: prompts.PromptChange, history: History) -> Finding:
    (shift, rows), *_ = change.words
    slices = [f"slice:{'='.join(history.slicer.slices[n])}" for n in prompts.moved_slices(change, history)]
    words = _names(word.alert.name for word, _ in change.words)
    explained = [s.alert.name for s in sorted(change.explains, key=lambda s: -s.strength)]
    track = Track.of(history.group_shares(rows), history, share=True)
    event = describe(
        "prompt_mix", _names([*words[:8], *slices[:3], *explained]), track, [shift.alert], history
    )
    return Finding(event, track.values, (2, shift.strength))
