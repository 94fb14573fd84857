"""Shared-identity bounds, against the case study's tables and against brute force."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapwatch.selection.bounds import difference, is_discrepancy, tally
from gapwatch.studies import Tally
from gapwatch.verdicts import Verdict

# Which of the event, static and random queues hold a case -> discrepancies, non-discrepancies, unknown.
# The study gives only the margins. These overlaps are one way to meet all of them.
OVERLAPS = {
    "esr": (0, 12, 3),
    "er": (6, 9, 2),
    "sr": (0, 5, 0),
    "e": (7, 70, 19),
    "s": (47, 31, 30),
    "r": (19, 52, 20),
}


def test_counts_consistent_with_table_1_give_table_2():
    cases = [
        (holders, outcome)
        for holders, counts in OVERLAPS.items()
        for outcome, n in zip((True, False, None), counts, strict=True)
        for _ in range(n)
    ]
    outcomes = {row: outcome for row, (_, outcome) in enumerate(cases) if outcome is not None}
    event, static, random = ([row for row, case in enumerate(cases) if key in case[0]] for key in "esr")
    assert tally(event, outcomes) == Tally(13, 91, 24)
    assert tally(static, outcomes) == Tally(47, 48, 33)
    assert tally(random, outcomes) == Tally(25, 78, 25)
    assert tally(range(len(cases)), outcomes) == Tally(79, 179, 74)

    table = [difference([a], [b], outcomes) for a, b in ((static, event), (static, random), (event, random))]

    assert [(b.low, b.observed, b.high) for b in table] == [(13, 34, 64), (0, 22, 52), (-32, -12, 7)]
    assert [b.decision for b in table] == ["supported", "inconclusive", "inconclusive"]


ROWS = st.sets(st.integers(0, 6))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.tuples(ROWS, ROWS), min_size=1, max_size=4), st.dictionaries(st.integers(0, 6), st.booleans())
)
def test_bounds_are_the_extremes_over_every_resolution(schedules, outcomes):
    means = []
    for guess in product((False, True), repeat=7):
        world = dict(enumerate(guess)) | outcomes
        excess = sum(sum(map(world.get, a)) - sum(map(world.get, b)) for a, b in schedules)
        means.append(excess / len(schedules))

    bounds = difference(*zip(*schedules, strict=True), outcomes)

    assert (bounds.low, bounds.high) == (min(means), max(means))
    assert (bounds.decision == "supported") == all(mean > 0 for mean in means)
    assert (bounds.decision == "ruled_out") == all(mean <= 0 for mean in means)


@pytest.mark.parametrize(
    ("claimed", "answers"),
    [("pass", [False, True, None]), ("fail", [False, False, False]), ("unknown", [False, None, None])],
)
def test_a_discrepancy_needs_a_claimed_pass_and_a_determinate_failure(claimed, answers):
    assert [is_discrepancy(Verdict(claimed), verified) for verified in Verdict] == answers
