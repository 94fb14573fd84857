"""How much better a series is explained by a change than by its own memory.

Likelihoods are Gaussian, with the level and the scale integrated out. That is fair to a long memory,
which a fitted level would make look shorter than it is.
"""

import math

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.jit import inline, kernel

VALUES_OVER_RANKS = 5.0
"""Values show a large jump sooner than ranks do, but long tails fool them. Then they add at most this."""

FEWEST_FOR_TAILS = 40
"""A shorter series may have long tails that have not shown yet."""

OUTLIER_COST = 8.0
"""The log likelihood that it costs to call one huge shock luck, when the other shocks look normal."""

LONGEST_WARM_UP = 0.88
"""A series may start far from its level, as a running mean does, if it forgets that start this quickly."""

ROUNDING = 1e-11
"""Values this close, for their size, are equal. Sums of one constant differ with the order of adding."""

_MEMORIES = np.array([0.0, 0.2, 0.4, 0.55, 0.7, 0.8, 0.88, 0.94, 0.98, 0.995])
"""Correlations between one value and the next."""

_NOISY = np.array([[memory, noise] for memory in (0.7, 0.9) for noise in (0.5, 2.0, 6.0)])
"""Memories that are seen through noise, with its variance over that of the series' own shocks."""

_CHOICES = math.log(3 * len(_MEMORIES))  # a change pays for picking its shape and its memory


@kernel
def change_evidence(values: Floats, memory: bool, needed: float) -> tuple[float, int, int]:
    """The log evidence for a jump or a ramp, its sign, and the first value after a jump, or 0 for a ramp.

    Without `memory`, the values are taken to be independent. Evidence short of `needed` may be overstated,
    but stays short of it.
    """
    n, order = len(values), np.argsort(values)
    if n < 4 or _equal(values[order[0]], values[order[-1]]):
        return 0.0, 0, 0
    ranks, start = np.empty(n), 0
    for stop in range(1, n + 1):
        if stop == n or not _equal(values[order[start]], values[order[stop]]):
            for i in range(start, stop):
                ranks[order[i]] = start + stop
            start = stop
    by_rank, rank_sign, rank_jump, _ = _ratio(ranks, memory, needed - VALUES_OVER_RANKS)
    by_value, sign, jump, long_tails = _ratio(values, memory, needed)
    if by_value < by_rank:
        return by_rank, rank_sign, rank_jump
    return min(by_value, by_rank + VALUES_OVER_RANKS) if long_tails else by_value, sign, jump


@inline
def _equal(low: float, high: float) -> bool:
    return high - low <= ROUNDING * abs(high)


@kernel
def _centred(values: Floats) -> Floats:
    """The values about their mean, scaled so that the furthest is 1 away."""
    total, least, most = 0.0, values[0], values[0]
    for value in values:
        total, least, most = total + value, min(least, value), max(most, value)
    mean, series = total / len(values), np.empty(len(values))
    for t in range(len(values)):
        series[t] = (values[t] - mean) / max(most - mean, mean - least)
    return series


@kernel
def _ratio(values: Floats, memory: bool, needed: float) -> tuple[float, int, int, bool]:
    """As `change_evidence`, and whether the series' moves may have long tails."""
    n, series = len(values), _centred(values)
    backwards, shocks = series[::-1].copy(), np.empty(n)
    memories = _MEMORIES[: len(_MEMORIES) if memory else 1]
    unchanged = changed = -np.inf
    sign = jump = 0
    for rho in memories:
        fit, squares, level_norm = _whiten(series, rho, shocks)
        unchanged = max(unchanged, fit)
        ahead, way, length = _best_change(shocks, rho, level_norm)
        _whiten(backwards, rho, shocks)  # a ramp that levels off is one that sets out, read backwards
        behind, way_back, length_back = _best_change(shocks, rho, level_norm)
        if (fit := fit + _gain(max(ahead, behind) / squares, n)) > changed:
            changed = fit
            sign, jump = (way, (n - length) % n) if ahead >= behind else (-way_back, length_back)
    if changed - unchanged - _CHOICES < needed:  # the other explanations could only take from it
        return changed - unchanged - _CHOICES, sign, jump, True
    tails = 0.0  # ends as that of the longest memory, whose shocks are the series' moves
    for rho in memories:
        fit, squares, level_norm = _whiten(series, rho, shocks)
        gain, tails = _outlier_gain(shocks, squares, (1 - rho) ** 2 / level_norm)
        unchanged = max(unchanged, fit + gain)
        if rho <= LONGEST_WARM_UP:
            astray = shocks[0] ** 2 / (1 - (1 - rho * rho) / level_norm) / squares
            unchanged = max(unchanged, fit + _gain(astray, n) - math.log(n) / 2)
    for i in range(len(_NOISY) * memory):
        unchanged = max(unchanged, _noisy_fit(series, _NOISY[i, 0], _NOISY[i, 1]) - math.log(len(_NOISY)))
    return changed - unchanged - _CHOICES, sign, jump, tails > 1 or n < FEWEST_FOR_TAILS


@inline
def _gain(explained: float, n: int) -> float:
    """What the log likelihood gains by a term that explains this share of the squares, less its cost."""
    odds = explained / max(1 - explained, 1e-9)
    return (n - 1) / 2 * math.log1p(odds) - math.log1p((n - 1) * odds) / 2


@inline
def _outlier_gain(shocks: Floats, squares: float, leverage: float) -> tuple[float, float]:
    """The gain from calling the largest shock luck, and the excess kurtosis of the others.

    One huge shock, slow to fade, looks like a jump. Among long tails it is no surprise, and costs little.
    """
    n, largest = len(shocks), 1
    for t in range(2, n):
        largest = t if abs(shocks[t]) > abs(shocks[largest]) else largest
    second = fourth = 1e-30
    for t in range(n):
        square = (shocks[t] + shocks[largest] * leverage / (1 - leverage)) ** 2 * (t != largest)
        second, fourth = second + square, fourth + square * square
    tails = max((n - 1) * fourth / second**2 - 3, 0.0)
    deviations = abs(shocks[largest]) / math.sqrt(second / (n - 1))
    cost = max((OUTLIER_COST + 4 * math.log(max(deviations / 6, 1))) * (1 - tails), math.log(n) / 2)
    return _gain(shocks[largest] ** 2 / (1 - leverage) / squares, n) - cost, tails


@inline
def _whiten(series: Floats, rho: float, shocks: Floats) -> tuple[float, float, float]:
    """Write the shocks about the best level. Return the log likelihood, their squares and the level's."""
    n, opening = len(series), math.sqrt(1 - rho * rho)
    shocks[0], total = opening * series[0], 0.0
    for t in range(1, n):
        shocks[t] = series[t] - rho * series[t - 1]
        total += shocks[t]
    level_norm = opening**2 + (n - 1) * (1 - rho) ** 2
    level = (opening * shocks[0] + (1 - rho) * total) / level_norm
    shocks[0] -= opening * level
    squares = shocks[0] ** 2
    for t in range(1, n):
        shocks[t] -= (1 - rho) * level
        squares += shocks[t] ** 2
    return math.log(opening) - math.log(level_norm) / 2 - (n - 1) / 2 * math.log(squares), squares, level_norm


@inline
def _best_change(shocks: Floats, rho: float, level_norm: float) -> tuple[float, int, int]:
    """The most of the shocks' squares that one jump, or one ramp that lasts to the end, explains.

    With it come the change's sign and how many values a jump lifts, which is 0 for a ramp.
    """
    fade, best, dot, length = 1 - rho, 0.0, 0.0, 0
    shared = fade * fade / level_norm
    later = ramp_dot = ramp_sum = ramp_squares = 0.0
    for after, shock in enumerate(shocks[:0:-1]):
        jump_dot, jump_sum = shock + fade * later, 1 + fade * after
        later, ramp_dot = later + shock, ramp_dot + jump_dot
        ramp_sum, ramp_squares = ramp_sum + jump_sum, ramp_squares + jump_sum**2
        jump_norm = 1 + fade * fade * after - shared * jump_sum**2
        ramp_norm = ramp_squares - shared * ramp_sum**2
        if jump_dot**2 > best * jump_norm:
            best, dot, length = jump_dot**2 / jump_norm, jump_dot, after + 1
        if ramp_dot**2 > best * ramp_norm:
            best, dot, length = ramp_dot**2 / ramp_norm, ramp_dot, 0
    return best, 1 if dot > 0 else -1, length


@inline
def _noisy_fit(series: Floats, rho: float, noise: float) -> float:
    """The log likelihood of a memory seen through noise, by Kalman's filter."""
    variance, spread = 1 / (1 - rho * rho), 1.0
    expected = expected_level = squares = products = level_norm = 0.0
    for value in series:
        error, level, weight = value - expected, 1 - expected_level, 1 / (variance + noise)
        squares, products = squares + weight * error**2, products + weight * error * level
        level_norm, spread = level_norm + weight * level**2, spread * weight
        expected = rho * (expected + variance * weight * error)
        expected_level = rho * (expected_level + variance * weight * level)
        variance = rho * rho * variance * noise * weight + 1
    squares -= products**2 / level_norm
    return (math.log(spread) - math.log(level_norm) - (len(series) - 1) * math.log(squares)) / 2
