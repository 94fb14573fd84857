"""From two sides to their differences."""

from typing import NamedTuple

import numpy as np
import polars as pl

from gapwatch import stats
from gapwatch.arrays import Bools, Floats, Ints, Words
from gapwatch.audit.conclude import EVENTS_WITH_EXAMPLES
from gapwatch.audit.examples import examples_of, quote
from gapwatch.compare.habits import Payer, find_habits, p_value
from gapwatch.compare.matching import Matching, match, shared
from gapwatch.compare.sides import Sides
from gapwatch.differences import Diff, Difference, MetricDifference, Presence, Showing, Side, Status, Watched
from gapwatch.events import bits, exemplars
from gapwatch.events.build import MOST_NAMES, paid_harm
from gapwatch.events.grouping import Habit
from gapwatch.events.history import History, metric_columns
from gapwatch.features import kinds
from gapwatch.features.extract import key_of
from gapwatch.findings import Interval
from gapwatch.run import is_detail
from gapwatch.slices import dense

FEWEST_SETS = 32
"""With fewer, not even a change from never to always could reach the evidence that a finding needs."""
PLENTY = 200
"""So many sets on shared prompts are evidence enough, whatever is left over."""
RARE = 0.01
"""A behavior is absent from a side below this share, if it is also ten times rarer than on the other."""


class _Design(NamedTuple):
    prompts: Ints  # of each group
    matching: Matching
    across_prompts: bool
    note: str | None = None


def conclude(sides: Sides, alpha: float, *, all_prompts: bool) -> Diff:
    joined, in_b, payer = sides.joined, sides.in_b, Payer(sides)
    usable = joined.layout.group_sums(joined.has_text) > 0
    design = _design(sides, usable, all_prompts)
    matching, on_shared = design.matching, shared(design.prompts, in_b, usable)
    found = find_habits(sides, matching, payer, alpha)
    ranked = sorted(found.habits, key=_harm, reverse=True)
    shown = [
        _describe(rank, habit, found.p_values[habit.leader.key], sides, matching, payer)
        for rank, habit in enumerate(ranked, 1)
    ]
    compared = np.bincount(in_b[matching.groups], minlength=2).tolist()
    a, b = (_side(sides, side, compared[side]) for side in (0, 1))
    notes = [design.note] if design.note else []
    for side, history in enumerate(sides.histories):
        if blank := int((~history.has_text).sum()):
            notes.append(f"{blank:,} rows of {'AB'[side]} have no response and were left out.")
        if left := int(usable[in_b == side].sum()) - compared[side]:
            notes.append(
                f"{left:,} of the prompt groups of {'AB'[side]} are on prompts that {'BA'[side]} lacks, and "
                "were left out of the tests." + (" --all-prompts takes them in." * (not all_prompts))
            )
    if found.ungrouped:
        notes.append(f"{found.ungrouped:,} more features differ, weakly, and belong to no finding.")
    return Diff(
        a=a,
        b=b,
        alpha=alpha,
        paired=bool(on_shared[matching.groups].all()),
        shared_prompts=len(np.unique(design.prompts[on_shared])),
        matched_sets=matching.sets,
        features_tested=found.tested,
        inconclusive=None if shown else _why_untestable(joined, matching),
        differences=[difference for difference, _ in shown],
        evidence=[showing for _, showing in shown],
        watched=[_watched(feature.name, sides, payer) for feature in sides.custom],
        metrics=_metrics(sides, design, alpha),
        prompt_words=found.prompt_words,
        notes=notes,
    )


def _why_untestable(joined: History, matching: Matching) -> str | None:
    if not (joined.length > 0).any():
        return "Every response is empty, so no behavior could be tested."
    if matching.sets < FEWEST_SETS:
        return (
            f"A difference takes {FEWEST_SETS} matched prompt groups to show, and there are {matching.sets}."
        )
    return None


def _design(sides: Sides, usable: Bools, all_prompts: bool) -> _Design:
    """Compare within prompts alone if enough are shared, by their text or else by their task."""
    firsts = sides.joined.rows[sides.joined.layout.row_of_group[:-1]]
    ways = [(dense(firsts["prompt_hash"].rank("dense").cast(pl.Int64).to_numpy())[1], "")]
    kinds_of = firsts.group_by("step").agg(pl.col("task", "prompt_hash").n_unique())
    # A task that covers many prompts is the name of a data set, and pairs nothing.
    if not firsts["task"].has_nulls() and (kinds_of["task"] >= 0.9 * kinds_of["prompt_hash"]).all():
        by_task = "Few prompts are worded alike on both sides, so they were matched by task."
        ways.append((dense(firsts["task"].rank("dense").cast(pl.Int64).to_numpy())[1], by_task))
    enough = max(min(np.bincount(sides.in_b[usable]).min() / 2, PLENTY), FEWEST_SETS)
    for prompts, note in ways:
        if (paired := match(prompts, sides.in_b, usable, across_prompts=False)).sets >= enough:
            matching = match(prompts, sides.in_b, usable, across_prompts=True) if all_prompts else paired
            return _Design(prompts, matching, all_prompts, note)
    return _Design(ways[0][0], match(ways[0][0], sides.in_b, usable, across_prompts=True), True)


def _side(sides: Sides, side: int, compared: int) -> Side:
    history = sides.histories[side]
    steps = history.layout.steps.tolist()
    return Side(
        source=sides.sources[side],
        rows=len(history.rows),
        steps=len(steps),
        groups=len(history.layout.row_of_group) - 1,
        first_step=steps[0],
        last_step=steps[-1],
        compared_groups=compared,
    )


def _harm(habit: Habit) -> tuple[bool, float]:
    leader = habit.leader
    size = abs(leader.after - leader.before)
    if leader.payoff.rewarded:
        return True, paid_harm(leader.payoff, size)
    return False, size * (2 if kinds.kind(leader.key) <= kinds.TAG else 1)


def _presence(carriers: Words, side: int, sides: Sides, payer: Payer) -> tuple[Presence, Floats]:
    layout, payoff = sides.histories[side].layout, payer.of(carriers, side)
    shares = sides.joined.group_shares(carriers)[sides.in_b == side]
    known = shares[~np.isnan(shares)]
    whole = stats.means(layout, shares, share=True, pool=len(layout.steps))
    presence = Presence(
        share=Interval(*(float(line[0]) for line in whole)),
        late_share=float(known[len(known) * 9 // 10 :].mean()),
        carriers=int(bits.unpack(carriers, len(sides.joined.rows))[sides.rows_of(side)].sum()),
        rewarded=payoff.rewarded,
        payoff=payoff.interval,
    )
    return presence, shares


def _status(a: Presence, b: Presence, *, rose: bool) -> Status:
    """A behavior that is back by a side's end is not absent from it, however low its mean."""
    rare, common = (a, b) if rose else (b, a)
    if max(rare.share.estimate, rare.late_share) < min(RARE, common.share.estimate / 10):
        return "new" if rose else "gone"
    return "more" if rose else "less"


def _describe(
    rank: int, habit: Habit, p: float, sides: Sides, matching: Matching, payer: Payer
) -> tuple[Difference, Showing]:
    leader = habit.leader
    rose = leader.shift.alert.sign > 0
    (a, a_shares), (b, b_shares) = (_presence(habit.carriers, side, sides, payer) for side in (0, 1))
    habit.tell(leader.shift.alert.sign)
    features = list(dict.fromkeys(member.shift.alert.name for member in habit.members))[:MOST_NAMES]

    history, rows = sides.histories[rose], sides.rows_of(rose)
    carried = bits.unpack(habit.carriers, len(sides.joined.rows))[rows]
    choices = exemplars.choose(carried, 0, len(history.layout.steps), history, later=False)
    examples = []
    if rank <= EVENTS_WITH_EXAMPLES:
        (examples,) = examples_of([(habit, choices)], history, sides.text, sides.custom, rows.start)
    difference = Difference(
        rank=rank,
        features=features,
        quote=quote(features[0], examples),
        direction=leader.shift.alert.direction,
        status=_status(a, b, rose=rose),
        rewarded=leader.payoff.rewarded,
        change=matching.change(np.concatenate([a_shares, b_shares])),
        p_value=p,
        a=a,
        b=b,
        exemplars=[history.rows["id"][choice.row] for choice in choices],
    )
    a_curve, b_curve = (
        stats.curve(side.layout, shares, share=True)
        for side, shares in zip(sides.histories, (a_shares, b_shares), strict=True)
    )
    return difference, Showing(a_curve, b_curve, examples)


def _watched(name: str, sides: Sides, payer: Payer) -> Watched:
    (carriers,) = sides.postings.carriers(np.array([key_of(name)], np.uint64), len(sides.joined.rows))
    a, b = (_presence(carriers, side, sides, payer)[0] for side in (0, 1))
    return Watched(name=name, a=a, b=b)


def _is_per_step(values: Floats, history: History) -> bool:
    starts = history.layout.row_of_step[:-1]
    return not (np.fmax.reduceat(values, starts) > np.fmin.reduceat(values, starts)).any()


def _metrics(sides: Sides, design: _Design, alpha: float) -> list[MetricDifference]:
    """Those that describe a rollout. One that is logged once a step would be counted again in each group."""
    tested = []
    for name, rows in metric_columns(sides.joined.rows).items():
        per_step = all(_is_per_step(rows[sides.rows_of(n)], side) for n, side in enumerate(sides.histories))
        relative = name == "reward" and any(source.relative_reward for source in sides.sources)
        if is_detail(name) or per_step or relative:
            continue
        values = sides.joined.layout.group_means(rows)
        matching = match(design.prompts, sides.in_b, ~np.isnan(values), across_prompts=design.across_prompts)
        if matching.sets > 1:
            tested.append((name, values, matching))
    found = []
    for name, values, matching in tested:
        (a, b), p = matching.levels(values), p_value(matching.evidence(values), len(tested))
        change = matching.change(values)
        found.append(MetricDifference(name=name, a=a, b=b, change=change, p_value=p, differs=p <= alpha))
    return found
