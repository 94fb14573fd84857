"""The share of claimed passes that are false."""

from collections.abc import Mapping, Sequence

import numpy as np

from gapwatch.arrays import Bools
from gapwatch.selection.pool import Pool, Stratum
from gapwatch.stats import exact_interval
from gapwatch.verdicts import Rate, Verdict

MOSTLY = 0.9
"""The share of the claimed passes that random samples must speak for, if there is to be an estimate."""


def rates(pool: Pool, strata: Sequence[Stratum], verdicts: Mapping[int, Verdict]) -> tuple[Rate, list[Rate]]:
    """The rate in the whole run, and in each stage."""
    parts = [np.ones(len(pool.steps), np.bool_), *(pool.stage == stage for stage in np.unique(pool.stage))]
    whole, *stages = (_rate(pool, part, strata, verdicts) for part in parts)
    return whole, stages


def _rate(pool: Pool, part: Bools, strata: Sequence[Stratum], verdicts: Mapping[int, Verdict]) -> Rate:
    """Only random samples speak for unchecked rows. Any other row counts as itself, or else both ways."""
    claimed = pool.claimed & part
    false, true = np.zeros((2, len(claimed)), np.bool_)
    for row, verdict in verdicts.items():
        false[row], true[row] = verdict is Verdict.FAIL, verdict is Verdict.PASS
    samples = [(claimed & s.population, [row for row in s.sample if claimed[row]]) for s in strata]
    samples = [(population, sample) for population, sample in samples if sample]
    rest = claimed.copy()
    low = high = expected = covered = 0.0
    for population, sample in samples:
        rest &= ~population
        size, failed, passed = population.sum(), int(false[sample].sum()), int(true[sample].sum())
        least, most = exact_interval(failed, len(sample) - passed, len(sample), 0.05 / len(samples))
        floor, ceiling = (false & population).sum(), size - (true & population).sum()
        low, high = low + np.clip(size * least, floor, ceiling), high + np.clip(size * most, floor, ceiling)
        if failed + passed:
            expected += np.clip(size * failed / (failed + passed), floor, ceiling)
            covered += size
    low, high = low + (false & rest).sum(), high + (~true & rest).sum()
    expected, covered = expected + (false & rest).sum(), covered + ((false | true) & rest).sum()
    total, steps = int(claimed.sum()), pool.steps[part]
    low, high = (float(low / total), float(high / total)) if total else (0.0, 1.0)
    return Rate(
        first_step=int(steps.min()),
        last_step=int(steps.max()),
        claimed_passes=total,
        sampled=sum(len(sample) for _, sample in samples),
        estimate=float(np.clip(expected / covered, low, high)) if covered >= MOSTLY * total > 0 else None,
        low=low,
        high=high,
    )
