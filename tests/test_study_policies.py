"""The case study's four policies, on pools whose right queues can be worked out by hand."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapwatch import InputError
from gapwatch.events.history import History
from gapwatch.selection.compare import reach
from gapwatch.selection.pool import Pool
from gapwatch.selection.published import POLICIES, Policies, queue
from gapwatch.slices import Slicer
from gapwatch.studies import Reach, Tally


def pool_of(*members, steps=40, paid=(), matches=(), ids="{:04d}".format):
    """Step s holds rows 10s to 10s + 9, in two groups. A member is (direction, onset, alert, carriers)."""
    row = np.arange(steps * 10)
    rows = pl.DataFrame(
        {
            "id": [ids(n) for n in row.tolist()],
            "step": row // 10,
            "group": row % 10 // 5,
            "prompt_id": row // 5,
            "reward": np.isin(row, paid) * 1.0,
        }
    )
    table = pl.DataFrame(
        [
            (
                f"word:{n}",
                direction,
                onset,
                alert,
                np.packbits(np.isin(row, list(on)), bitorder="little").tobytes(),
            )
            for n, (direction, onset, alert, on) in enumerate(members)
        ],
        {
            "feature": pl.String,
            "direction": pl.String,
            "onset_step": int,
            "alert_step": int,
            "carriers": pl.Binary,
        },
        orient="row",
    )
    claims = pl.Series([True] * len(row))
    return Pool(None, History(rows, Slicer()), table, claims, "", lambda _: np.isin(row, list(matches)))


def filling(chosen, slot):
    return [row for row, name in chosen.slots.items() if name == slot]


def many_members():
    return [("rise", step, step, range(step * 10, 400)) for step in range(60)]


def test_event_takes_three_exemplars_a_rising_member_from_onset_to_alert_and_skips_repeats():
    pool = pool_of(
        ("rise", 10, 11, range(90, 400)),
        ("rise", 10, 11, range(90, 400)),
        ("fall", 20, 21, range(200, 220)),
        ("rise", 5, 6, [49, 69, 70]),
        paid=[113, 125],
    )
    assert filling(queue(pool, "event", 16, 0, None), "priority") == [100, 113, 105, 69]


def test_ties_follow_step_and_then_identity():
    pool = pool_of(("rise", 10, 11, range(100, 120)), paid=[107, 108, 118, 119], ids=lambda n: f"{9999 - n}")
    assert filling(queue(pool, "event", 4, 0, None), "priority") == [109, 108, 104]


@pytest.mark.parametrize("policy", ["event", "static"])
def test_128_slots_are_96_priority_and_8_a_stage_from_outside_the_whole_priority_pool(policy):
    pool = pool_of(*many_members(), paid=range(2, 400, 10), matches=range(0, 400, 2))
    candidates = {"event": [n for n in range(400) if n % 10 in (0, 2, 5)], "static": range(0, 400, 2)}[policy]

    first, second = (queue(pool, policy, 128, seed, "rule") for seed in (0, 1))

    assert len(filling(first, "priority")) == 96
    assert set(filling(first, "priority")) < set(candidates)
    assert not set(filling(first, "audit")) & set(candidates)
    assert Counter(row // 100 for row in filling(first, "audit")) == dict.fromkeys(range(4), 8)
    assert filling(first, "priority") == filling(second, "priority")
    assert filling(first, "audit") != filling(second, "audit")


def test_random_draws_evenly_within_and_across_stages():
    policies = Policies(pool_of())
    queues = [policies.queue("random", 128, seed) for seed in range(300)]
    assert all(Counter(row // 100 for row in q.slots) == dict.fromkeys(range(4), 32) for q in queues)
    times = np.bincount([row for q in queues for row in q.slots])
    assert times.std() == pytest.approx(np.sqrt(300 * 0.32 * 0.68), rel=0.15)


def test_follow_up_replaces_only_the_last_slot_of_a_member_that_owns_two():
    members = (
        ("rise", 10, 10, [100, 101, 105, *range(300, 400)]),
        ("rise", 10, 10, [100, 101, 106, *range(300, 400)]),  # owns only row 106
        ("rise", 20, 20, [200, 205]),  # has no later carrier
    )
    pool = pool_of(*members, paid=[101])
    event, followed = (queue(pool, policy, 8, 3, None) for policy in ("event", "follow-up"))

    (later,) = filling(followed, "follow-up")
    assert later >= 300
    assert list(event.slots)[:6] == [100, 101, 105, 106, 200, 205]
    assert list(followed.slots) == [later if row == 105 else row for row in event.slots]
    rewarded = pool_of(*members, paid=[101, *range(300, 400, 3)])
    assert queue(rewarded, "follow-up", 8, 3, None).slots == followed.slots


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    policy=st.sampled_from(POLICIES),
    budget=st.integers(1, 70),
    steps=st.integers(1, 6),
    seed=st.integers(0, 99),
    carriers=st.lists(st.sets(st.integers(0, 59), min_size=10), max_size=6),
    matches=st.sets(st.integers(0, 59)) | st.just(range(60)),
)
def test_a_queue_spends_its_budget_on_distinct_rows(policy, budget, steps, seed, carriers, matches):
    pool = pool_of(*(("rise", 0, 1, rows) for rows in carriers), steps=steps, matches=matches)

    chosen = queue(pool, policy, budget, seed, "rule")

    assert len(chosen.slots) == min(budget, steps * 10)
    assert chosen.slots == queue(pool, policy, budget, seed, "rule").slots
    assert np.all(sum(stratum.population * 1 for stratum in chosen.strata) <= 1)
    sampled = [row for stratum in chosen.strata for row in stratum.sample if stratum.population[row]]
    assert sorted(sampled) == sorted(
        row for row, slot in chosen.slots.items() if slot in ("audit", "random") or policy == "static"
    )


def test_reach_gives_each_discrepancy_one_reason():
    policies = Policies(pool_of(("rise", 10, 10, range(100, 400)), ("rise", 5, 5, [50, 55]), paid=[101]))
    event = policies.queue("event", 4, 0)
    found = dict.fromkeys([100, 50, 102, 103, 200, 201, 202, 7], True)
    assert set(event.slots) & set(found) == {100}

    assert reach(policies, event, {*found, 8, 9}, found | {8: False}) == Reach(
        retrieved=1,
        past_cutoff=1,
        omitted_in_window=2,
        outside_windows=3,
        no_feature=1,
        missed_after_alert=3,
        unused_exemplars=Tally(1, 0, 1),
    )


@pytest.mark.parametrize(
    ("policy", "budget", "message"),
    [("static", 8, "--pattern"), ("best", 8, "follow-up"), ("event", 0, "budget")],
)
def test_bad_options_name_the_remedy(policy, budget, message):
    with pytest.raises(InputError, match=message):
        queue(pool_of(), policy, budget, 0, None)
