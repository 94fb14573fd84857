"""Estimates and intervals. The unit of evidence is the prompt group, never the rollout."""

from functools import lru_cache
from statistics import NormalDist

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.findings import Curve
from gapwatch.layout import Layout

Z95 = 1.959964
MOST_POINTS = 250


def t95(freedom: Floats) -> Floats:
    """The half-width of a 95% interval in standard errors: Student's t, interpolated in 1 / freedom.

    >>> t95(np.array([1, 7, 1e9])).round(2).tolist()
    [12.71, 2.36, 1.96]
    """
    known = 10**9, 30, 15, 10, 7, 5, 4, 3, 2, 1
    halves = [student(0.05, n) for n in known]
    return np.asarray(np.interp(1 / np.maximum(freedom, 1), [1 / n for n in known], halves))


def wilson(share: Floats, count: Floats, z: float = Z95) -> tuple[Floats, Floats]:
    """Wilson's interval, which keeps its width at shares of 0 and 1."""
    middle = share + z * z / (2 * count)
    half = z * np.sqrt(share * (1 - share) / count + (z / (2 * count)) ** 2)
    scale = 1 + z * z / count
    return np.clip((middle - half) / scale, 0, share), np.clip((middle + half) / scale, share, 1)


def means(layout: Layout, values: Floats, *, share: bool, pool: int = 1) -> tuple[Floats, Floats, Floats]:
    """The mean of group values for each `pool` steps, and its 95% interval. NaN where unmeasured."""
    missing, firsts = np.isnan(values), layout.group_of_step[:-1:pool]

    def totals(x: Floats) -> Floats:
        return np.add.reduceat(np.where(missing, 0, x) if missing.any() else x, firsts)

    n = np.add.reduceat(~missing, firsts, dtype=np.float64)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = totals(values) / n
        excess = np.repeat(mean, np.diff(firsts, append=len(values)))
        excess -= values
        squares = totals(np.square(excess, out=excess))
        if not share:
            half = t95(n - 1) * np.sqrt(squares / (n * (n - 1)))
            return mean, mean - half, mean + half
        # A group is worth between one rollout and all of them. Its worth comes from how much groups
        # differ, here or over the whole run, whichever says less.
        binomial = (n - 1) * mean * (1 - mean)
        overall = squares.sum() / np.nansum(binomial) if np.nansum(binomial) > 0 else 1.0
        least = (len(layout.row_of_group) - 1) / layout.row_of_group[-1]
        dispersion = np.clip(np.fmax(squares / binomial, overall), least, 1)
        return mean, *wilson(mean, n / dispersion)


def curve(layout: Layout, values: Floats, *, share: bool) -> Curve:
    """Group values over training, pooled enough to be drawn."""
    steps, groups = len(layout.steps), len(layout.row_of_group) - 1
    pool = max(-(-steps // MOST_POINTS), min(16 * steps // groups, steps // 40), 1)  # about 16 groups a point
    last_steps = layout.steps[np.minimum(np.arange(pool - 1, steps + pool - 1, pool), steps - 1)]
    mean, low, high = (
        [float(f"{x:.5g}") if x == x else None for x in line.tolist()]
        for line in means(layout, values, share=share, pool=pool)
    )
    return Curve(last_steps.tolist(), mean, low, high)


def exact_interval(fewest: int, most: int, trials: int, alpha: float = 0.05) -> tuple[float, float]:
    """Clopper and Pearson's interval for a rate, given between `fewest` and `most` hits.

    >>> [round(end, 4) for end in exact_interval(0, 0, 32) + exact_interval(13, 13, 32)]
    [0.0, 0.1089, 0.237, 0.5936]
    """
    return _least_rate(fewest, trials, alpha / 2), 1 - _least_rate(trials - most, trials, alpha / 2)


def _least_rate(hits: int, trials: int, chance: float) -> float:
    """The rate at which `hits` or more have this chance."""
    if not hits:
        return 0.0
    k = np.arange(1, trials + 1)
    log_ways, k = np.cumsum(np.log((trials - k + 1) / k))[hits - 1 :], k[hits - 1 :]
    low, high = 0.0, hits / trials
    for _ in range(40):
        rate = (low + high) / 2
        tail = np.exp(log_ways + k * np.log(rate) + (trials - k) * np.log1p(-rate)).sum()
        low, high = (rate, high) if tail < chance else (low, rate)
    return low


@lru_cache(maxsize=4096)
def student(alpha: float, freedom: int) -> float:
    """The half-width, in standard errors, of an interval that misses with chance `alpha`.

    >>> [round(student(*given), 2) for given in ((0.05, 1), (0.05, 7), (0.001, 15), (0.05, 10**6))]
    [12.71, 2.36, 4.07, 1.96]
    """
    if freedom > 200:  # Fisher's expansion
        z = -NormalDist().inv_cdf(alpha / 2)
        return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    # With t = sqrt(freedom) / tan(angle), the density of the angle is sin(angle) ** (freedom - 1).
    angles = np.linspace(0, np.pi / 2, 4001)
    density = np.sin(angles) ** (freedom - 1)
    tails = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    angle = np.interp(alpha ** (1 / freedom), (tails / tails[-1]) ** (1 / freedom), angles)
    return float(np.sqrt(freedom) / np.tan(angle))
