"""Cluster Autoscaler, and a provisioner that boots only so many nodes at once."""

import math

from gapwatch.autoscale.sim.state import Record, Records
from gapwatch.jit import inline


@inline
def scale(pool: Record, log: Records, tick: int, wanted_cores: float, boot_ticks: int) -> None:
    """One scan, when pods that run or are Pending request `wanted_cores`."""
    now = log[tick]
    pool.booting -= now.arriving
    pool.nodes += now.arriving
    now.added = now.arriving
    needed = min(max(math.ceil(wanted_cores * (1 + pool.spare) / pool.cores), pool.kept), pool.most)
    # An order is never taken back, so a stampede's nodes keep coming after it has passed.
    short = needed - pool.nodes - pool.booting - pool.queued
    if short > 0:
        pool.queued += short
        pool.last_add = tick
    begun = min(pool.queued, pool.booting_at_once - pool.booting)
    pool.queued -= begun
    pool.booting += begun
    log[min(tick + boot_ticks, len(log) - 1)].arriving += begun
    now.surplus = max(pool.nodes - needed, 0)
    if tick - pool.last_add >= pool.pause_ticks and tick >= pool.unneeded_ticks:
        # Only as many nodes as were surplus all through the window, less those removed since.
        removable, gone = pool.removed_at_once, 0
        for past in range(tick, tick - pool.unneeded_ticks - 1, -1):
            gone += log[past].removed
            removable = min(removable, log[past].surplus - gone)
        now.removed = max(removable, 0)
        pool.nodes -= now.removed
    now.nodes, now.queued = pool.nodes, pool.queued
