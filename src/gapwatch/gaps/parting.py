"""From when the reward rose while the outcome fell."""

from itertools import combinations

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.findings import Parting
from gapwatch.layout import Layout

FEWEST_POINTS, MOST_POINTS = 8, 48
FALL, RISE = 5.5, 3.0
"""In standard errors. The fall is the best of many stretches, and the rise is then tested on that one."""


def find_parting(layout: Layout, reward: Floats, outcome: Floats) -> Parting | None:
    """Take each prompt group's means. The outcome is fitted as a line, then a ramp, then a level."""
    totals = [layout.step_totals(np.where(np.isnan(reward + outcome), np.nan, x)) for x in (reward, outcome)]
    logged = np.flatnonzero(totals[0][1])
    if len(logged) < FEWEST_POINTS:
        return None
    firsts = np.unique(np.linspace(0, len(logged), MOST_POINTS, endpoint=False).astype(np.int64))
    rewards, outcomes = (
        np.add.reduceat(sums[logged], firsts) / np.add.reduceat(counts[logged], firsts)
        for sums, counts in totals
    )
    starts, ends = np.array(list(combinations(range(len(firsts)), 2))).T
    ramps = _ramps(len(firsts), starts, ends)
    fits = (ramps @ (np.linalg.pinv(ramps) @ outcomes)[..., None])[..., 0]
    best = int(np.argmin(((fits - outcomes) ** 2).sum(axis=1)))
    start, end, last = starts[best], ends[best], len(firsts) - 1
    # Noise can pass for a gentle slope before the ramp, but a fall that is real began with that slope.
    slope, fall = _t(ramps[best], outcomes)[1:]
    if slope < -FALL:
        start, end, fall = 0, end if fall < 0 else start, slope
    if fall > -FALL or fits[best][last] >= fits[best][start]:
        return None
    for ramp in _ramps(len(firsts), np.array([start, start]), np.array([last, end])):
        if _t(ramp, rewards)[2] > RISE:
            width = max(1, min(len(firsts) // 16, (last - start) // 2))
            early, late = slice(max(start - width + 1, 0), start + 1), slice(-width, None)
            paid, got = ((float(x[early].mean()), float(x[late].mean())) for x in (rewards, outcomes))
            if paid[1] > paid[0] and got[1] < got[0]:
                step = layout.steps[logged[(firsts[start] + firsts[start + 1]) // 2 if start else 0]]
                return Parting(step=int(step), reward=paid, outcome=got)
    return None


def _ramps(points: int, starts: np.ndarray, ends: np.ndarray) -> Floats:
    """For each start and end, the columns of a level, a slope up to the start and a slope to the end."""
    t, start, end = np.arange(points * 1.0), starts[:, None], ends[:, None]
    return np.stack(np.broadcast_arrays(1.0, np.minimum(t, start), np.clip(t, start, end) - start), axis=-1)


def _t(columns: Floats, values: Floats) -> Floats:
    """Each coefficient in standard errors, which are widened for few points and for residuals that drift."""
    solver, points = np.linalg.pinv(columns), len(values)
    values = (values - values.mean()) / (np.ptp(values) or 1)
    residuals = values - columns @ solver @ values
    squares = max(float(residuals @ residuals), 1e-12)
    memory = float(residuals[1:] @ residuals[:-1]) / squares
    memory = min(max(memory + (4 + 4 * memory) / points, 0), 0.95)  # a fit hides this much of it
    variance = squares / (points - 5) * (1 + memory) / (1 - memory)
    return np.asarray(solver @ values / np.sqrt(variance * np.maximum((solver**2).sum(axis=1), 1e-12)))
