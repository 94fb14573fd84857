"""The guardrail's ladder. It reads its own fast feed, on its own timer, and knows nothing of the policy."""

import math
from enum import IntEnum

from gapwatch.autoscale.cluster import Cluster, Tier
from gapwatch.autoscale.plant import Pulse


class Rung(IntEnum):
    CLEAR = 0
    ALERT = 1  # logged, and nothing more
    FREEZE = 2  # the policy may raise the domain's bounds, and not lower them
    SILENT = 3  # nothing is known: floors stay, and ceilings go back to the owners'
    REVERT = 4  # plain HPA


# A rung is reached when the worse of latency over its SLO and errors over their limit holds at a level.
LADDERS: dict[Tier, tuple[tuple[Rung, float, float], ...]] = {
    "P0": ((Rung.ALERT, 1.2, 15), (Rung.FREEZE, 1.5, 15), (Rung.REVERT, 2.0, 15)),
    "P1": ((Rung.ALERT, 1.3, 30),),
    "P2": ((Rung.ALERT, 1.5, 45),),
    "P3": ((Rung.ALERT, 1.5, 45),),
}
SILENCE_S = 15
CALM_S = 300
"""How long a domain must be heard to meet its SLO before the policy has it back."""


class Guardrail:
    def __init__(self, cluster: Cluster) -> None:
        self._domains = cluster.domains
        self.rung_D = [Rung.CLEAR for _ in cluster.domains]
        self._since_s: list[dict[Rung, float]] = [{} for _ in cluster.domains]
        self._troubled_s = [-math.inf for _ in cluster.domains]

    def check(self, now_s: float, pulse: Pulse) -> bool:
        """Take one reading, and say whether any domain changed its rung."""
        before = self.rung_D
        readings = zip(self._domains, pulse.latency_D.tolist(), pulse.errors_D.tolist(), strict=True)
        self.rung_D = [
            self._climb(d, now_s, latency, errors / domain.error_limit)
            for d, (domain, latency, errors) in enumerate(readings)
        ]
        return self.rung_D != before

    def _climb(self, d: int, now_s: float, latency: float, errors: float) -> Rung:
        since_s, rung = self._since_s[d], self.rung_D[d]
        if 0 <= latency <= 1 and 0 <= errors <= 1:
            since_s.clear()
            return Rung.CLEAR if now_s - self._troubled_s[d] >= CALM_S else rung
        if not (latency >= 0 and errors >= 0):
            if now_s - since_s.setdefault(Rung.SILENT, now_s) >= SILENCE_S:
                rung = max(rung, Rung.SILENT)
        else:
            since_s.pop(Rung.SILENT, None)
        self._troubled_s[d] = now_s
        for step, level, held_s in LADDERS[self._domains[d].tier]:
            if latency >= level or errors >= level:
                if now_s - since_s.setdefault(step, now_s) >= held_s:
                    rung = max(rung, step)
            elif Rung.SILENT not in since_s:  # a dropped reading does not restart the clock
                since_s.pop(step, None)
        return rung
