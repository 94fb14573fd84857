"""Which rollouts the grader claimed as passes."""

import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Source

COMMON = 0.02
"""The share of rollouts that must earn the top reward for it to mean a pass."""


def claims(rows: pl.DataFrame, source: Source, passing: float | None) -> tuple[pl.Series, str]:
    """For each row true, false or null, and the rule in words."""
    reward = rows["reward"]
    if passing is None and rows["claim"].count():
        return rows["claim"], f"the column {source.columns.get('claim', 'claim')} is true"
    remedy = "Give the least passing reward with --passing, or scan again with --column claim=NAME."
    if not reward.count():
        raise InputError(f"{source.path} has no claim and no reward. Scan it again with --column claim=NAME.")
    if passing is not None:
        return reward >= passing, f"the reward is at least {passing:g}"
    if source.relative_reward:
        raise InputError(f"{source.path} has advantages but no reward, so a pass cannot be told. {remedy}")
    levels = reward.drop_nulls().unique().sort().to_numpy()
    span = float(levels[-1] - levels[0])
    top = reward >= levels[-1] - 1e-6 * span
    if span and top.sum() >= COMMON * reward.count():
        return top, f"the reward is at its highest, {levels[-1]:g}"
    gaps = levels[1:] - levels[:-1]
    if span and gaps.max() >= span / 3 and (upper := reward >= levels[gaps.argmax() + 1]).sum() > 1:
        return upper, f"the reward is in its upper cluster, from {levels[gaps.argmax() + 1]:g}"
    raise InputError(f"The rewards in {source.path} do not fall into passes and failures. {remedy}")
