"""How much of a lesson to keep. The reward is a proxy, so breaches and churn are checked beside it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from gapwatch.autoscale.learning.checkpoint import Checkpoint, Weights

SHARES = 1.0, 0.5, 0.25
"""How far the weights go from the old ones to the new, after Wortsman et al., "Robust fine-tuning of
zero-shot models"."""
MOST_CHURN = 1.07
"""Over the rule's. A learner buys nodes at every doubt, for gains that are small beside the churn."""


class Validation(NamedTuple):
    reward: float
    breaches: int
    churn: float  # in any unit


def keep(
    level: str, before: Checkpoint, learned: Weights, validate: Callable[[Checkpoint], Validation]
) -> tuple[Checkpoint, str]:
    """The largest share of a lesson that earns no less, breaches no more and churns little, and a note."""
    old = validate(before)
    rule = validate(replace(before, weights={})) if before.weights else old
    start = {key: tensor.numpy() for key, tensor in before.network(level).state_dict().items()}
    for share in SHARES:
        weights = {key: (1 - share) * start[key] + share * learned[key] for key in start}
        after = replace(before, weights={**before.weights, level: weights})
        new = validate(after)
        calm = new.churn <= max(MOST_CHURN * rule.churn, old.churn)
        if better := new.reward >= old.reward and new.breaches <= old.breaches and calm:
            break
    churn = f", at {new.churn / rule.churn:.2f} times the rule's churn" if rule.churn else ""
    note = (
        f"On validation episodes, {share:.0%} of the lesson for the {level} took the mean reward from "
        f"{old.reward:.4f} to {new.reward:.4f}, and breach ticks from {old.breaches} to {new.breaches}{churn}"
    )
    return (after, f"{note}.") if better else (before, f"{note}. No share of it passed, so it was undone.")
