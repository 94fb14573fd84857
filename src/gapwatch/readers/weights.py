"""Recover the weights of reward components from the advantages that they produced.

GRPO's advantage is the total reward less its group's mean, times a positive factor. So in every group the
centered components, weighted, are parallel to the advantages: a linear condition on the weights.
"""

from dataclasses import dataclass
from math import gcd

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_TRL_EPSILON = 1e-4  # what TRL adds to the standard deviation
_TOLERANCE = 1e-3  # the logs hold float32


@dataclass(frozen=True)
class Weights:
    values: Floats  # NaN for a component that never varies within a group, and so leaves no trace
    scaled: bool  # False if only the ratios are known; the largest is then 1


def group_size(advantages: Floats, batch_rows: list[int]) -> int | None:
    """The shortest run of rows whose advantages always sum to zero, given the length of each logged batch."""
    common = gcd(*batch_rows)
    every = np.nan_to_num(advantages)
    for size in (size for size in range(2, common + 1) if common % size == 0):
        blocks = every.reshape(-1, size)
        spread = np.abs(blocks).sum(axis=1)
        live = spread > 0.01
        if live.any() and np.mean(np.abs(blocks.sum(axis=1))[live] < 0.01 * spread[live]) >= 0.95:
            return size
    return None


def recover(components_GRC: Floats, advantages_GR: Floats) -> Weights | None:
    """Weights that reproduce the advantages, or None. Axes: group, row, component; NaN is not scored."""
    usable = (np.isfinite(components_GRC).sum(axis=2) > 0).all(axis=1) & np.isfinite(advantages_GR).all(
        axis=1
    )
    x = np.nan_to_num(components_GRC[usable], posinf=0, neginf=0)
    x, a = x - x.mean(axis=1, keepdims=True), advantages_GR[usable]
    norm = np.sqrt((x**2).sum(axis=(0, 1)))
    varies = norm > 1e-6
    live = np.abs(a).max(axis=1, initial=0) > 0.01
    if not varies.any() or not live.any():
        return None
    x, norm = x[:, :, varies], norm[varies]

    direction = np.where(live[:, None], a, 0) / np.maximum(np.linalg.norm(a, axis=1, keepdims=True), 1e-12)
    along = np.einsum("gr,grc->gc", direction, x)
    across = ((x - direction[:, :, None] * along[:, None, :]) / norm).reshape(-1, len(norm))
    squares, axes = np.linalg.eigh(across.T @ across)
    free = axes[:, squares < _TOLERANCE**2]
    if not free.size:
        return None
    if np.linalg.norm(across @ norm) < _TOLERANCE * np.linalg.norm(x.sum(axis=2)) / 10:
        weights = np.ones(len(norm))  # the default, which also settles components that move together
    elif free.shape[1] == 1:
        weights = np.where(np.abs(free[:, 0]) < 1e-5, 0, free[:, 0]) / norm
    else:
        return None
    weights *= np.sign((along @ weights).sum()) / np.abs(weights).max()
    if not np.mean(along[live] @ weights > 0) > 0.99:
        return None

    scale = _scale(x[live] @ weights, a[live])
    found = np.full(len(varies), np.nan)
    found[varies] = [_round(weight * (scale or 1)) for weight in weights]
    return Weights(found, scale is not None)


def _scale(totals_GR: Floats, advantages_GR: Floats) -> float | None:
    """What to multiply the totals by, where the advantages show it."""
    spread, seen = totals_GR.std(axis=1, ddof=1), advantages_GR.std(axis=1, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Divided by the group's deviation s, advantages have deviation s / (s + epsilon), which gives s.
        if np.mean((seen > 0.9) & (seen < 1 + 1e-5)) > 0.9:
            estimates, tolerance = _TRL_EPSILON * seen / (1 - seen) / spread, 0.02
        else:
            estimates, tolerance = seen / spread, _TOLERANCE
        middle = float(np.median(estimates))
        if not middle > 0 or np.mean(np.abs(estimates / middle - 1) < tolerance) < 0.75:
            return None
    return _round(middle, 0.003)


def _round(value: float, tolerance: float = 2e-4) -> float:
    """The shortest decimal within a relative tolerance, since people choose round weights."""
    shortest = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return next(short for short in shortest if abs(short - value) <= tolerance * abs(value)) + 0.0
