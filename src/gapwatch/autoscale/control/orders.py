"""From what a Commander proposes to budgets that keep every rule."""

from typing import NamedTuple

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.autoscale.cluster import WARM_POINTS

DEAD_ZONE = 0.02
MOST_HEADROOM = 4.0


class Orders(NamedTuple):
    """What a Commander decides. Shares are of the pool, and what the domains leave is the reserve."""

    share_D: Floats
    urgency_D: Floats  # 0 to 1: how much of the way from its floors to its cap a domain's HPAs may go
    headroom_D: Floats  # cores to run beyond demand, as a share of demand
    kept: float  # the share to keep nodes for: all the budgets, and the warm part of the reserve

    @property
    def reserve(self) -> float:
        return 1 - float(self.share_D.sum())


def _within(values_D: Floats, most: float, otherwise_D: Floats | float) -> Floats:
    return np.where(np.isnan(values_D), otherwise_D, values_D.clip(0, most))


def _fit(base_D: Floats, share_D: Floats) -> Floats:
    """Scale back what exceeds `base_D`, until the warm reserve has room."""
    extra_D = np.maximum(share_D - base_D, 0)
    over = share_D.sum() - (1 - WARM_POINTS[0])
    return share_D - extra_D * min(over / extra_D.sum(), 1) if over > 0 and extra_D.any() else share_D


def settle(proposed: Orders, previous: Orders | None, floor_D: Floats) -> Orders:
    """Hold any proposal, however wild, to the simplex, the floors, the dead zone and the warm reserve."""
    before_D = floor_D if previous is None else previous.share_D
    share_D = _fit(floor_D, np.maximum(_within(proposed.share_D, 1, before_D), floor_D))
    if previous is not None:
        share_D = _fit(
            before_D, np.where(np.abs(share_D - before_D) < DEAD_ZONE * before_D, before_D, share_D)
        )
    spent = float(share_D.sum())
    warm = min(max(WARM_POINTS[0], proposed.kept - spent), WARM_POINTS[1])
    return Orders(
        share_D,
        _within(proposed.urgency_D, 1, 1.0),
        _within(proposed.headroom_D, MOST_HEADROOM, 0.5),
        min(spent + warm, 1.0),
    )
