"""What a control loop has learned outlives the fleet that it was built for."""

import numpy as np

from gapwatch.arrays import Ints
from gapwatch.autoscale.control.loop import Loop


def inherit(new: Loop, old: Loop, new_N: Ints, old_N: Ints) -> None:
    """The applications `new_N` of the new fleet are `old_N` of the old one.

    Without this, each deployment that touched an HPA would lift a guardrail's revert, and make the rule
    forget a spike and the pool it was holding.
    """
    new.succeed(old)
    rules = [getattr(loop.controller, "rule", loop.controller) for loop in (new, old)]
    for heir, giver in ((new.picture, old.picture), rules):
        for name, value in vars(giver).items():
            if name.endswith("_A"):
                values_A = np.array(getattr(heir, name))
                values_A[new_N] = value[old_N]
                setattr(heir, name, values_A)
            elif name != "fleet":
                setattr(heir, name, value)
    new.picture.demand_D = new.fleet.total_D(new.picture.demand_A)
