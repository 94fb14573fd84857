"""A real cluster, as the control loop sees it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gapwatch.arrays import Ints
from gapwatch.autoscale.cluster import TICK_S
from gapwatch.autoscale.control.allocate import Bounds
from gapwatch.autoscale.kube.feeds import Feeds
from gapwatch.autoscale.kube.hpas import Hpa, Pair
from gapwatch.autoscale.kube.roster import Roster
from gapwatch.autoscale.plant import Pulse, Telemetry

Pen = Callable[[Sequence[tuple[Hpa, Pair]]], list[Hpa | None]]
"""Sets bounds, or in shadow mode pretends to. It gives each HPA as it then is, or None if it was not set."""


class KubePlant:
    """It lasts as long as its roster's terms do. `on_write` gets each application, old and new."""

    def __init__(
        self,
        roster: Roster,
        feeds: Feeds,
        pen: Pen,
        on_write: Callable[[list[tuple[int, Hpa, Hpa]]], None],
    ) -> None:
        self.roster, self.fleet = roster, roster.fleet()
        self.hpas = list(roster.hpas)  # as last seen
        self.last_pulse = Pulse(*np.full((2, len(roster.cluster.domains)), np.nan))
        self.nodes = 0
        self._feeds, self._pen, self._on_write = feeds, pen, on_write

    @property
    def standing(self) -> Bounds:
        return Bounds(*np.array([hpa.bounds for hpa in self.hpas], np.int64).T.copy())

    def observe(self) -> Telemetry:
        return self._feeds.observe(self.roster)

    def pulse(self) -> Pulse:
        self.last_pulse = self._feeds.pulse(self.roster)
        return self.last_pulse

    def write(self, apps: Ints, low_A: Ints, high_A: Ints) -> Ints:
        first = apps[: math.ceil(self.fleet.cluster.hpa.patches_per_s * TICK_S)].tolist()
        results = self._pen([(self.hpas[a], (int(low_A[a]), int(high_A[a]))) for a in first])
        written = [(a, self.hpas[a], new) for a, new in zip(first, results, strict=True) if new]
        for a, _, new in written:
            self.hpas[a] = new
        self._on_write(written)
        return np.array([a for a, _, _ in written], np.int64)

    def keep_nodes(self, nodes: int) -> None:
        """The session scales the ballast to this at each tick, since the watchdog may have released it."""
        self.nodes = nodes
