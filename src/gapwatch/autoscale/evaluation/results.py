"""The result of an evaluation. docs/autoscale-simulator.md defines its figures."""

from collections.abc import Sequence
from statistics import fmean, median

import numpy as np
from msgspec import Struct

from gapwatch.arrays import Floats
from gapwatch.autoscale.cluster import Tier
from gapwatch.autoscale.evaluation.matches import BASELINES, Score
from gapwatch.autoscale.measure import OVERPROVISIONING_LIMITS
from gapwatch.stats import t95

COMPARED = ("breach_ticks", "node_churn", "cascades", "node_hours", "final_nodes")
LONGEST_STAY_S = 30


class Change(Struct, frozen=True):
    """Against `hpa` on the same episodes: -0.8 is 80% less. The ends are of a 95% interval over seeds."""

    estimate: float
    low: float | None = None
    high: float | None = None


class Standing(Struct, frozen=True, kw_only=True):
    """One controller's means for an episode."""

    breach_ticks: float
    node_churn: float
    cascades: float
    node_hours: float
    final_nodes: float
    stampede_ticks: float
    inversion_ticks: float
    overprovisioning: dict[Tier, float]
    over_limit: list[Tier]
    steady_share: float  # of episodes in which no domain stayed above 1.2 times its SLO for over 30 s
    guardrail_interventions: float | None  # the baselines have no guardrail
    times_real_time: float  # the median, on one core
    changes: dict[str, Change | None]  # None where `hpa` had none to compare with


class Evaluation(Struct, frozen=True, kw_only=True):
    simulated: bool = True
    controllers: dict[str, Standing]
    scenarios: dict[str, dict[str, Standing]]
    overprovisioning_limits: dict[Tier, float]
    seeds: list[int]
    cluster: str | None
    traffic: str | None
    forecaster: str | None
    notes: list[str]
    folder: str | None


def change(ours_S: Floats, theirs_S: Floats) -> Change | None:
    """The ratio of paired totals by seed (axis S), less one.

    Its t interval is taken on the cube root, where rare counts such as cascades are nearly normal.
    One seed, or a count that is zero in all of them, tells nothing of the spread, and gets no interval.

    >>> change(np.array([0.0, 0.0]), np.array([3.0, 5.0]))
    Change(estimate=-1.0, low=None, high=None)
    """
    if not theirs_S.any():
        return None
    ratio, seeds = float(ours_S.sum() / theirs_S.sum()), len(ours_S)
    if seeds < 2 or not ratio:
        return Change(ratio - 1)
    error = (ours_S / ours_S.mean() - theirs_S / theirs_S.mean()).std(ddof=1) / np.sqrt(seeds)
    half = float(t95(np.array(seeds - 1.0)) * error / 3)
    return Change(ratio - 1, ratio * max(1 - half, 0) ** 3 - 1, ratio * (1 + half) ** 3 - 1)


def standings(scores: Sequence[Score]) -> dict[str, Standing]:
    names = dict.fromkeys(score.controller for score in scores)
    of = {name: [score for score in scores if score.controller == name] for name in names}
    return {name: _standing(name, of[name], of["hpa"]) for name in names}


def _by_seed(scores: Sequence[Score], figure: str) -> Floats:
    _, place = np.unique([score.seed for score in scores], return_inverse=True)
    return np.bincount(place, [getattr(score.figures, figure) for score in scores]).astype(np.float64)


def _standing(name: str, scores: Sequence[Score], baseline: Sequence[Score]) -> Standing:
    figures = [score.figures for score in scores]
    waste = {
        tier: fmean(one.overprovisioning[tier] for one in figures) for tier in figures[0].overprovisioning
    }
    return Standing(
        **{
            figure: fmean(getattr(one, figure) for one in figures)
            for figure in (*COMPARED, "stampede_ticks", "inversion_ticks")
        },
        overprovisioning=waste,
        over_limit=[tier for tier, share in waste.items() if share > OVERPROVISIONING_LIMITS[tier]],
        steady_share=fmean(one.longest_degraded_s <= LONGEST_STAY_S for one in figures),
        guardrail_interventions=None if name in BASELINES else fmean(one.interventions for one in scores),
        times_real_time=median(score.times_real_time for score in scores),
        changes={
            figure: change(_by_seed(scores, figure), _by_seed(baseline, figure))
            for figure in (COMPARED if name != "hpa" else ())
        },
    )
