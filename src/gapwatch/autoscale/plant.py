"""What the control loop asks of a cluster, simulated or real."""

from typing import NamedTuple, Protocol

from gapwatch.arrays import Floats, Ints
from gapwatch.autoscale.cluster import Fleet


class Telemetry(NamedTuple):
    """What controllers see, all of it stale. NaN is missing. The arrays hold until the next tick."""

    now_s: float  # Unix time
    requests_at_s: float  # when `rate_A` and the latencies were measured
    rate_A: Floats  # requests a second
    latency_A: Floats  # p99 over the SLO
    latency_D: Floats
    cpu_A: Floats  # cores in use
    replicas_A: Floats
    pending_A: Floats
    nodes: float


class Pulse(NamedTuple):
    """The guardrail's own fast feed. NaN is silence."""

    latency_D: Floats  # p99 over the SLO
    errors_D: Floats  # share of requests


class Plant(Protocol):
    @property
    def fleet(self) -> Fleet: ...

    def observe(self) -> Telemetry: ...

    def pulse(self) -> Pulse: ...

    def write(self, apps: Ints, low_A: Ints, high_A: Ints) -> Ints:
        """Set minReplicas and maxReplicas of `apps`, in that order, and return those that were written."""

    def keep_nodes(self, nodes: int) -> None:
        """Keep at least this many nodes, whether or not pods need them."""


class Shadow:
    """A plant that is watched and never written to."""

    def __init__(self, plant: Plant) -> None:
        self.fleet, self.observe, self.pulse = plant.fleet, plant.observe, plant.pulse

    def write(self, apps: Ints, low_A: Ints, high_A: Ints) -> Ints:
        return apps

    def keep_nodes(self, nodes: int) -> None:
        pass
