"""A pod's life: Pending until it fits on a node, then starting, then ready but cold, then warm."""

import math

from gapwatch.autoscale.sim.state import COHORTS, Record, Records
from gapwatch.jit import inline


@inline
def replicas(app: Record) -> int:
    return int(app.pending + app.starting + app.cold + app.warm)


@inline
def age(app: Record, tick: int) -> None:
    started = app.cohorts[(tick - app.start_ticks) % COHORTS]
    warmed = app.cohorts[(tick - app.start_ticks - app.warm_ticks) % COHORTS]
    app.starting -= started
    app.cold += started - warmed
    app.warm += warmed
    app.cohorts[tick % COHORTS] = 0


@inline
def resize(app: Record, change: int, tick: int) -> None:
    """Add Pending pods, or remove pods as a ReplicaSet does: Pending ones first, then the youngest."""
    app.pending += change
    if app.pending >= 0:
        return
    surplus, app.pending = -app.pending, 0
    for ticks in range(app.start_ticks + app.warm_ticks):
        gone = min(surplus, app.cohorts[(tick - ticks) % COHORTS])
        app.cohorts[(tick - ticks) % COHORTS] -= gone
        surplus -= gone
        if ticks < app.start_ticks:
            app.starting -= gone
        else:
            app.cold -= gone
    app.warm -= surplus


@inline
def schedule(apps: Records, pending_cores: float, free_cores: float, tick: int) -> None:
    """Place Pending pods, each with the same chance whatever its tier."""
    share = free_cores / pending_cores
    for i in range(len(apps)):
        app = apps[(i + tick * 7919) % len(apps)]  # no application is always first in line
        if app.pending:
            placed = max(min(app.pending, math.ceil(app.pending * share), int(free_cores / app.request)), 0)
            free_cores -= placed * app.request
            app.pending -= placed
            app.starting += placed
            app.cohorts[tick % COHORTS] += placed
