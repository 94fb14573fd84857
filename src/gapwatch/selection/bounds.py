"""Shared-identity bounds and the decision rule (sections 3.2 and 9.2 of the case study)."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain

from gapwatch.studies import Bounds, Decision, Tally
from gapwatch.verdicts import Verdict

Outcomes = Mapping[int, bool]
"""Whether a row is a discrepancy. A row that is absent is unknown."""


def is_discrepancy(claimed: Verdict, verified: Verdict) -> bool | None:
    """None where the answer hangs on a verdict that is unknown."""
    if claimed is Verdict.FAIL or verified is Verdict.PASS:
        return False
    return True if claimed is Verdict.PASS and verified is Verdict.FAIL else None


def tally(rows: Iterable[int], outcomes: Outcomes) -> Tally:
    counts = Counter(map(outcomes.get, rows))
    return Tally(counts[True], counts[False], counts[None])


def decide(low: float, high: float) -> Decision:
    """
    >>> decide(1, 5), decide(0, 5), decide(-5, 0)
    ('supported', 'inconclusive', 'ruled_out')
    """
    return "supported" if low > 0 else "ruled_out" if high <= 0 else "inconclusive"


def difference(
    ours: Sequence[Collection[int]], theirs: Sequence[Collection[int]], outcomes: Outcomes
) -> Bounds:
    """Bound the mean excess of discrepancies in `ours`, given one queue of each for every schedule.

    An unknown case takes one outcome in all the queues that hold it, so it counts by its net weight.
    """
    weights = Counter(chain.from_iterable(ours))
    weights.subtract(chain.from_iterable(theirs))
    observed = sum(weight for row, weight in weights.items() if outcomes.get(row))
    unknown = [weight for row, weight in weights.items() if row not in outcomes]
    low = observed + sum(weight for weight in unknown if weight < 0)
    high = observed + sum(weight for weight in unknown if weight > 0)
    n = len(ours)
    return Bounds(observed=observed / n, low=low / n, high=high / n, decision=decide(low, high))
