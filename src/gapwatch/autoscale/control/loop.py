"""Observe, decide, project onto the budget, guard, write and record."""

import math
import threading
from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

import numpy as np

from gapwatch.arrays import Bools, Floats
from gapwatch.autoscale.control.allocate import Bounds, Wants, allocate
from gapwatch.autoscale.control.guardrail import Guardrail, Rung
from gapwatch.autoscale.control.orders import DEAD_ZONE, Orders, settle
from gapwatch.autoscale.control.picture import Picture
from gapwatch.autoscale.plant import Plant, Pulse, Telemetry

COMMANDER_TICKS = 6

Outlook = Callable[[float], Floats]
"""For a Unix time, each domain's p80 request rate in 5, 15 and 30 minutes, and the forecast's spread."""


class Controller(Protocol):
    def command(self, picture: Picture, forecast_D4: Floats, previous: Orders | None) -> Orders: ...

    def deploy(self, picture: Picture, orders: Orders) -> Wants: ...


class Decision(NamedTuple):
    """The record of one tick."""

    now_s: float
    orders: Orders
    forecast_D4: Floats
    rung_D: list[Rung]
    blind_A: Bools
    bounds: Bounds  # as they stand in the cluster
    patches: int


class Loop:
    """Call `tick` every ten seconds. Call `guard` from a timer of its own, which a hung tick cannot stop.

    With a `canary`, only the domains that it names leave their owners' bounds.
    """

    def __init__(
        self, plant: Plant, controller: Controller, outlook: Outlook, canary: Collection[str] | None = None
    ) -> None:
        self.plant, self.controller, self.outlook = plant, controller, outlook
        self.fleet = fleet = plant.fleet
        self.picture, self.guardrail = Picture(fleet), Guardrail(fleet.cluster)
        self.orders: Orders | None = None
        self.forecast_D4 = np.full((len(fleet.cluster.domains), 4), np.nan)
        self._waited, self._nodes = 2 * COMMANDER_TICKS, 0
        self.written = self._allocated = Bounds(fleet.least_A, fleet.most_A)
        self._weight_A = np.array([domain.weight for domain in fleet.cluster.domains])[fleet.domain_A]
        left_out_D = np.array([name not in (canary or [name]) for name in fleet.cluster.names])
        self._left_out_A = self._not_canary_A = left_out_D[fleet.domain_A]
        self._writing = threading.Lock()
        self._owed = False  # whether the guardrail still has bounds to write

    def adopt(self, standing: Bounds, left_out_A: Bools) -> None:
        """Go on from the bounds that really stand, which others can change. Leave out these too."""
        with self._writing:
            self.written = self._allocated = standing
            self._left_out_A = self._not_canary_A | left_out_A

    def tick(self) -> Decision:
        if self.sense():
            self.command(self.controller.command(self.picture, self.forecast_D4, self.orders))
        assert self.orders is not None
        return self.act(self.controller.deploy(self.picture, self.orders))

    def sense(self) -> bool:
        """Observe, and say whether the Commander is due. It keeps step with the request feed."""
        before_s = self.picture.measured_s
        seen = self.plant.observe()
        self.picture.update(seen._replace(nodes=self._count_nodes(seen)))
        # Budgets that were set without some of the demand must not be imposed on it.
        self._waited += COMMANDER_TICKS if self.picture.revealed > DEAD_ZONE else 1
        if due := self._waited >= COMMANDER_TICKS * (1 if self.picture.measured_s > before_s else 2):
            self._waited = 0
            # Against no known traffic, any forecast would pass for a spike, and the others would pay for it.
            self.forecast_D4 = np.where(self.picture.rate_D[:, None] > 0, self.outlook(seen.now_s), np.nan)
        return due

    def _count_nodes(self, seen: Telemetry) -> float:
        """Budgets share these, so too low a count would squeeze every domain."""
        if math.isfinite(seen.nodes):
            return seen.nodes
        return max(self.picture.nodes, self._nodes, self._filled_nodes(seen))

    def _filled_nodes(self, seen: Telemetry) -> float:
        """The fewest that could hold the pods that run."""
        counted_A = np.isfinite(seen.replicas_A) & np.isfinite(seen.pending_A)
        running = seen.replicas_A[counted_A] - seen.pending_A[counted_A]
        return float(running @ self.fleet.request_A[counted_A]) / self.fleet.cluster.nodes.cores

    def command(self, proposed: Orders) -> None:
        self.orders = settle(proposed, self.orders, self.fleet.floor_D)

    def act(self, wants: Wants) -> Decision:
        assert self.orders is not None
        self._allocated = allocate(self.fleet, wants, self.orders, self._allocated)
        rung_D, blind_A = self.guardrail.rung_D, self.picture.blind_A
        nodes = math.ceil(self.orders.kept * self.fleet.cluster.nodes.most - 1e-6)
        if max(rung_D) >= Rung.FREEZE or blind_A.mean() > 0.05:
            nodes = max(nodes, self._nodes)
        patches = self._write()
        if nodes != self._nodes:
            self.plant.keep_nodes(nodes)
        self._nodes = nodes
        return Decision(
            self.picture.now_s, self.orders, self.forecast_D4, rung_D, blind_A, self.written, patches
        )

    def guard(self, now_s: float) -> bool:
        """Read the fast feed, act at once on a change of rung, and say whether there was one.

        A feed that raises counts as silent, and a write that fails is tried again at the next call.
        """
        pulse = Pulse(*np.full((2, len(self.guardrail.rung_D)), np.nan))
        try:
            pulse = self.plant.pulse()
        finally:
            changed = self.guardrail.check(now_s, pulse)
            self._owed |= changed
            if self._owed:
                self._write()
                self._owed = not all(map(np.array_equal, self._guarded(), self.written))
        return changed

    def _guarded(self) -> Bounds:
        (low_A, high_A), fleet, blind_A = self._allocated, self.fleet, self.picture.blind_A
        rung_D = self.guardrail.rung_D
        if max(rung_D) < Rung.FREEZE and not (blind_A | self._left_out_A).any():
            return self._allocated
        rung_A = np.array(rung_D)[fleet.domain_A]
        frozen_A, unseen_A = rung_A == Rung.FREEZE, blind_A | (rung_A == Rung.SILENT)
        low_A = np.where(frozen_A, np.maximum(low_A, self.written.low_A), low_A)
        high_A = np.where(frozen_A, np.maximum(high_A, self.written.high_A), high_A)
        plain_A = self._left_out_A | (rung_A == Rung.REVERT)
        return Bounds(
            np.where(plain_A, fleet.least_A, np.where(unseen_A, self.written.low_A, low_A)),
            np.where(plain_A | unseen_A, fleet.most_A, high_A),
        )

    def _write(self) -> int:
        """Write the bounds that changed, the most urgent first."""
        with self._writing:
            (low_A, high_A), old = self._guarded(), self.written
            apps = np.flatnonzero((low_A != old.low_A) | (high_A != old.high_A))
            if not len(apps):
                return 0
            moved = np.abs(low_A - old.low_A)[apps] + np.abs(high_A - old.high_A)[apps]
            urgency_D = (
                np.array(self.guardrail.rung_D) * 100 + 1 + (self.orders.urgency_D if self.orders else 0)
            )
            priority = moved * (self.fleet.request_A * self._weight_A * urgency_D[self.fleet.domain_A])[apps]
            apps = self.plant.write(apps[np.argsort(-priority)], low_A, high_A)
            new = Bounds(old.low_A.copy(), old.high_A.copy())
            new.low_A[apps], new.high_A[apps] = low_A[apps], high_A[apps]
            self.written = new
            return len(apps)
