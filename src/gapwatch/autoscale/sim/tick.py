"""Ten seconds of the whole cluster."""

import math

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.autoscale.cluster import TICK_S
from gapwatch.autoscale.sim import hpa, latency, nodes, pods
from gapwatch.autoscale.sim.state import CPU, LATENCY, PENDING, RATE, READY, REPLICAS, Records
from gapwatch.jit import inline, kernel

COLD_SPEED = 0.5
NOISE_MEMORY = math.exp(-TICK_S / 300)
# The columns of a tick's drive, for each domain. Its groups' own wobble follows.
LEVEL, SURGE, SLOWED, GROUPS = range(4)


@kernel
def advance(
    tick: int,
    apps: Records,
    pools: Records,
    windows: Records,
    samples: Floats,
    drive: Floats,
    shocks_A: Floats,
    boot_ticks: int,
    calls_DD: Floats,
    retry_D: Floats,
    domain_log: Records,
    node_log: Records,
) -> None:
    pool = pools[0]
    placed_cores, pending_cores = _autoscale(tick, apps, pools, windows, samples, domain_log[tick])
    nodes.scale(pool, node_log, tick, placed_cores + pending_cores, boot_ticks)
    if pending_cores:
        pods.schedule(apps, pending_cores, pool.nodes * pool.cores - placed_cores, tick)
    before, now, sample = domain_log[max(tick - 1, 0)], domain_log[tick], samples[tick % len(samples)]
    domains = len(now)
    own_D, waiting_D, bins = np.ones(domains), drive[:, SLOWED].copy(), np.zeros((domains, latency.BINS, 2))
    for caller in range(domains):
        for callee in range(domains):
            own_D[caller] -= calls_DD[caller, callee]
            waiting_D[caller] += calls_DD[caller, callee] * before[callee].latency
    for a in range(len(apps)):
        app = apps[a]
        d, log = app.domain, now[app.domain]
        app.noise = NOISE_MEMORY * app.noise + shocks_A[a]
        level = drive[d, LEVEL] * drive[d, GROUPS + app.group] * (1 + app.sensitivity * drive[d, SURGE])
        fresh = app.size * level * max(1 + app.noise, 0.1)
        offered = fresh + app.retried
        ready = app.cold + app.warm
        capacity = (app.warm + COLD_SPEED * app.cold) * app.request
        utilization = min(offered / max(capacity, 1e-9), 1)
        failed = max(offered - capacity, 0)
        app.retried = failed * retry_D[d]
        p99 = own_D[d] * latency.own_latency(utilization, app.steepness) + waiting_D[d]
        latency.tally(bins[d], p99, fresh)
        least = math.ceil(fresh / (app.knee * app.request))
        sample[RATE, a], sample[LATENCY, a] = offered / app.cost, p99
        sample[CPU, a], sample[READY, a] = utilization * ready * app.request, ready
        sample[REPLICAS, a], sample[PENDING, a] = pods.replicas(app), app.pending
        log.demand += fresh
        log.errors += failed - app.retried
        log.used += sample[CPU, a]
        log.requested += (ready + app.starting) * app.request
        log.excess += max(ready + app.starting - least, 0) * app.request
        log.pending += app.pending * app.request
        log.cold += (app.starting + app.cold) * app.request
    for d in range(domains):
        now[d].latency = latency.pooled_p99(bins[d])
        now[d].errors = min(now[d].errors / now[d].demand, 1)


@inline
def _autoscale(
    tick: int, apps: Records, pools: Records, windows: Records, samples: Floats, log: Records
) -> tuple[float, float]:
    """Run the HPAs that are due, and return the cores that placed and Pending pods request."""
    pool, slot = pools[0], tick % windows.shape[1]
    sample = samples[(tick - pool.metric_ticks) % len(samples)]
    placed_cores = pending_cores = 0.0
    for a in range(len(apps)):
        app = apps[a]
        pods.age(app, tick)
        windows[a, slot] = hpa.NONE
        if app.sync_due_s < (tick + 1) * TICK_S:
            app.sync_due_s += pool.sync_s
            current, ready = pods.replicas(app), min(int(sample[READY, a]), app.cold + app.warm)
            utilization = sample[CPU, a] / max(sample[READY, a], 1) / app.request
            wanted = hpa.sync(
                current, app.low, app.high, ready, utilization, app.target, pool.behavior, windows[a], slot
            )
            if wanted != current:
                pods.resize(app, wanted - current, tick)
                log[app.domain].moved += abs(wanted - current) * app.request
        placed_cores += (app.starting + app.cold + app.warm) * app.request
        pending_cores += app.pending * app.request
    return placed_cores, pending_cores
