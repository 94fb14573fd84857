"""The control loop, for a fleet that changes and whose applications may be small or padded."""

from collections.abc import Collection

import numpy as np

from gapwatch.arrays import Ints
from gapwatch.autoscale.control.allocate import EMERGENCY, Wants
from gapwatch.autoscale.control.loop import Controller, Decision, Loop, Outlook
from gapwatch.autoscale.plant import Plant, Telemetry

_ROUNDING = 1.2  # the pods by which a ceiling can lie above its exact value
_MOST_OVER_CPU = 3.0  # an idle application's CPU, over its few requests, is no guide to a busy one's


class LiveLoop(Loop):
    """`ballast` says whether the nodes that it asks to keep are really kept."""

    def __init__(
        self,
        plant: Plant,
        controller: Controller,
        outlook: Outlook,
        canary: Collection[str] | None = None,
        *,
        ballast: bool = False,
    ) -> None:
        super().__init__(plant, controller, outlook, canary)
        self._ballast, self.picture.most_over_cpu = ballast, _MOST_OVER_CPU

    def _count_nodes(self, seen: Telemetry) -> float:
        """A count too low for the pods that run is wrong, as when some nodes are larger than described.

        With no ballast only Pending pods bring nodes, so budgets must not wait for them.
        """
        return max(super()._count_nodes(seen), self._filled_nodes(seen), 0 if self._ballast else self._nodes)

    def act(self, wants: Wants) -> Decision:
        """Budgets follow demand, so they are widened by what no controller chose.

        That is any minReplicas above need, and the rounding to whole pods. Otherwise a domain's busiest
        applications would pay for both, with ceilings below their demand.
        """
        fleet, orders, pool = self.fleet, self.orders, self.fleet.cluster.pool_cores
        assert orders is not None
        # A real application may be faster than its peers by nature, with no cores to spare.
        tight_A = self.picture.demand_A * (1 + fleet.cluster.rule.tight_headroom)
        wants = Wants(np.fmax(wants.cores_A, tight_A), wants.room_A)
        wanted_A = np.clip(np.nan_to_num(wants.cores_A), 0, fleet.most_A * fleet.request_A)
        padding_D = fleet.total_D(np.maximum(fleet.least_A * fleet.request_A - wanted_A, 0))
        rounding_D = fleet.total_D(_ROUNDING * fleet.request_A)
        room_D = np.maximum(orders.share_D * pool * (1 + EMERGENCY) - fleet.total_D(wanted_A), 1e-9)
        self.orders = orders._replace(
            share_D=orders.share_D + (padding_D + rounding_D) / (1 + EMERGENCY) / pool,
            urgency_D=orders.urgency_D * room_D / (room_D + rounding_D),  # which leaves the room as it was
        )
        try:
            return super().act(wants)._replace(orders=orders)
        finally:
            self.orders = orders

    def inherit(self, old: Loop, new_N: Ints, old_N: Ints) -> None:
        """Go on from the loop of an earlier fleet, whose applications `old_N` are `new_N` of this one.

        Without this, each deployment that touched an HPA would lift a guardrail's revert, and make the rule
        forget a spike and the pool it was holding.
        """
        self.guardrail, self.orders, self.forecast_D4 = old.guardrail, old.orders, old.forecast_D4
        self._waited, self._nodes = old._waited, old._nodes
        rules = [getattr(loop.controller, "rule", loop.controller) for loop in (self, old)]
        for heir, giver in ((self.picture, old.picture), rules):
            for name, value in vars(giver).items():
                if name.endswith("_A"):
                    values_A = np.array(getattr(heir, name))
                    values_A[new_N] = value[old_N]
                    setattr(heir, name, values_A)
                elif name != "fleet":
                    setattr(heir, name, value)
        self.picture.demand_D = self.fleet.total_D(self.picture.demand_A)
