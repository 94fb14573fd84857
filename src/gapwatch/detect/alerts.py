"""Alerts, and how the false-alarm level is shared out among everything that could raise one."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapwatch.features import kinds
from gapwatch.findings import Direction
from gapwatch.jit import inline

STRUCTURE, WORDS, PAIRS, PROMPTS, SLICED, METRICS = range(6)
FAMILIES = 6
"""Each family has an equal share, so that a million word pairs do not drown a thousand function names."""

FAMILY = np.full(kinds.KIND_BITS + 1, STRUCTURE)  # of each kind of feature
FAMILY[[kinds.WORD, kinds.CODE]] = WORDS
FAMILY[[kinds.PHRASE, kinds.CODE_PAIR]] = PAIRS
FAMILY[kinds.PROMPT] = PROMPTS

HALF_SPENT_AT = 100
"""A live run has no known length. Half of the level goes to this many steps, and half to all later ones."""

LEAST_THRESHOLD = math.log(FAMILIES * HALF_SPENT_AT)
"""No level and no step asks for less log evidence than this."""


class Alert(NamedTuple):
    """Evidence that a feature or metric changed. `since` and `at` count logged steps from 0."""

    name: str
    key: int | None  # of a feature; None for a metric
    slice: int
    sign: int  # +1 for a rise, -1 for a fall
    since: int  # the first step of the stretch that was tested
    at: int
    log_evidence: float
    earliest: int = 0  # the change began no sooner, where the test can tell

    @property
    def direction(self) -> Direction:
        return "rise" if self.sign > 0 else "fall"


@inline
def threshold(alpha: float, step: int, share: float) -> float:
    """The log evidence that a test with this share of its family's level needs at this logged step."""
    now = HALF_SPENT_AT / ((step + HALF_SPENT_AT) * (step + HALF_SPENT_AT + 1.0))
    return math.log(FAMILIES / (alpha * now * share))


@inline
def log_mean_exp(rises: NDArray[np.float32], falls: NDArray[np.float32], top: float) -> float:
    """Pool the evidence of several bets, whose largest is `top`. An average of e-values is an e-value."""
    total = 0.0
    for i in range(len(rises)):
        total += math.exp(rises[i] - top) + math.exp(falls[i] - top)
    return top + math.log(total / (2 * len(rises)))
