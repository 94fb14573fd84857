"""What each policy retrieved, and why the event policy missed the rest (the study's sections 3 to 7)."""

from collections.abc import Mapping, Sequence

import numpy as np

from gapwatch.selection.bounds import Outcomes, difference, tally
from gapwatch.selection.pool import Pool, Queue
from gapwatch.selection.published import FOLLOW_UP, POLICIES, PRIORITY, Policies
from gapwatch.studies import Contrast, Reach, Supply, Yield

Schedules = Mapping[str, Sequence[Queue]]
"""For each policy, its queue in each schedule."""

_PAIRS = (
    ("follow-up", "event"),
    ("follow-up", "static"),
    ("follow-up", "random"),
    ("static", "event"),
    ("static", "random"),
    ("event", "random"),
    *(("adaptive", baseline) for baseline in POLICIES),
)


def stage_steps(pool: Pool) -> dict[int, tuple[int, int]]:
    """The first and last step of each stage that has rows."""
    numbers, starts, sizes = np.unique(pool.stage, return_index=True, return_counts=True)
    spans = zip(pool.steps[starts].tolist(), pool.steps[starts + sizes - 1].tolist(), strict=True)
    return dict(zip(numbers.tolist(), spans, strict=True))


def yield_of(pool: Pool, policy: str, queues: Sequence[Queue], outcomes: Outcomes) -> Yield:
    slots = queues[0].slots
    allocations: dict[str, list[int]] = {}
    for row, slot in slots.items():
        allocations.setdefault(slot, []).append(row)
    return Yield(
        policy=policy,
        frozen=policy in POLICIES,
        total=tally(slots, outcomes),
        allocations={slot: tally(rows, outcomes) for slot, rows in allocations.items()},
        claimed_passes={slot: int(pool.claimed[rows].sum()) for slot, rows in allocations.items()},
        stages=[
            tally((row for row in slots if pool.stage[row] == stage), outcomes) for stage in stage_steps(pool)
        ],
        prompts=len({pool.history.prompt_of_row[row] for row in slots if outcomes.get(row)}),
        schedules=[tally(queue.slots, outcomes) for queue in queues],
    )


def contrasts(schedules: Schedules, outcomes: Outcomes) -> list[Contrast]:
    rows = {policy: [queue.slots.keys() for queue in queues] for policy, queues in schedules.items()}
    return [
        Contrast(
            policy=a,
            baseline=b,
            first=difference(rows[a][:1], rows[b][:1], outcomes),
            mean=difference(rows[a], rows[b], outcomes) if len(rows[a]) == len(rows[b]) else None,
        )
        for a, b in _PAIRS
        if a in rows and b in rows
    ]


def supply(policies: Policies, event: Queue, follow_up: Queue) -> Supply:
    pool = policies.pool
    late = (place for place, row in enumerate(policies.owners, 1) if pool.stage[row] == pool.stage[-1])
    return Supply(
        alerts=pool.audit.alerts,
        events=len(pool.audit.events),
        members=len(policies.rising),
        references=len(policies.nominations),
        exemplars=len(policies.owners),
        priority_slots=list(event.slots.values()).count(PRIORITY),
        replaced=list(follow_up.slots.values()).count(FOLLOW_UP),
        first_late_position=next(late, None),
    )


def reach(policies: Policies, event: Queue, union: set[int], outcomes: Outcomes) -> Reach:
    """Give each discrepancy in `union` the last step that it got to on the way into the event queue."""
    pool, exemplars = policies.pool, policies.owners.keys()
    found = {row for row in union if outcomes.get(row)}
    missed = found - event.slots.keys()
    beyond = np.array(sorted(missed - exemplars), np.int64)
    carried, in_window = np.zeros((2, len(beyond)), np.bool_)
    for member in policies.rising:
        carried |= pool.carriers(member)[beyond]
        in_window |= np.isin(beyond, policies.window(member))
    alert = pool.members["alert_step"][policies.rising[0]] if policies.rising else None
    return Reach(
        retrieved=len(found) - len(missed),
        past_cutoff=len(missed) - len(beyond),
        omitted_in_window=int(in_window.sum()),
        outside_windows=int((carried & ~in_window).sum()),
        no_feature=int((~carried).sum()),
        missed_after_alert=None if alert is None else int((pool.steps[list(missed)] > alert).sum()),
        unused_exemplars=tally(exemplars - event.slots.keys(), outcomes),
    )
