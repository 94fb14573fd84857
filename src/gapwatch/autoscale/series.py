"""One domain's traffic, as forecasters read it."""

from dataclasses import dataclass

from gapwatch.arrays import Floats

DAY = 1440
LOOKAHEAD = 60
"""How many minutes ahead events are announced."""


@dataclass(frozen=True)
class Series:
    start: int  # minutes since the Unix epoch
    values: Floats  # one a minute; NaN where unknown
    # The factor by which announced events, such as a sale, should raise each minute's traffic. It runs
    # LOOKAHEAD minutes past the values. None: nothing is announced.
    planned: Floats | None = None
