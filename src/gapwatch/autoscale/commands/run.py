"""Run the autoscaler on a real cluster."""

import os
import threading
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import Struct

from gapwatch.autoscale import controllers
from gapwatch.autoscale.cluster import Cluster, Fleet, load_cluster, read_settings
from gapwatch.autoscale.control.loop import COMMANDER_TICKS
from gapwatch.autoscale.kube.api import Api
from gapwatch.autoscale.kube.ballast import Ballast
from gapwatch.autoscale.kube.feeds import Feeds
from gapwatch.autoscale.kube.hpas import Hpas
from gapwatch.autoscale.kube.journal import Journal
from gapwatch.autoscale.kube.lease import DEFAULT_LEASE, Lease
from gapwatch.autoscale.kube.notices import log
from gapwatch.autoscale.kube.outlook import Forecasts, read_forecaster
from gapwatch.autoscale.kube.session import Parts, Session
from gapwatch.autoscale.kube.settings import Settings
from gapwatch.errors import InputError

Place = str | os.PathLike[str]


class Run(Struct, frozen=True, kw_only=True):
    applied: bool  # False: shadow mode, in which nothing was written
    ticks: int
    managed: list[str]  # at the end, as namespace/name
    skipped: dict[str, str]  # labelled HPAs that were left alone, and why
    changes: int  # of bounds, made or proposed
    forecaster: str
    restored: list[str]
    problems: list[str]  # empty when nothing of ours is left in the cluster
    out: str


def run(
    cluster: Place,
    *,
    prometheus: str,
    context: str | None = None,
    kubeconfig: Place | None = None,
    in_cluster: bool = False,
    namespaces: Sequence[str] = (),
    apply: bool = False,
    canary: Sequence[str] = (),
    lease: str = DEFAULT_LEASE,
    ballast: bool = False,
    settings: Place | None = None,
    controller: str | None = None,
    checkpoint: Place | None = None,
    forecaster: Place | None = None,
    out: Place = "gapwatch-autoscale",
    ticks: int | None = None,
    stop: threading.Event | None = None,
) -> Run:
    """Steer the labelled HPAs until interrupted, and then give them their owners' bounds back.

    Args:
        cluster: The cluster file, with the node pool and the domains.
        prometheus: Its address.
        context: The kubeconfig context. Either this or `in_cluster` is needed.
        kubeconfig: By default, where kubectl looks.
        in_cluster: Use the pod's service account.
        namespaces: By default, all.
        apply: Write bounds. Otherwise they are only logged.
        canary: Write only to these domains.
        lease: NAMESPACE/NAME of the Lease, which the watchdog must be given too.
        ballast: Keep nodes warm by scaling the Deployment that is named for the Lease, with "-ballast".
        settings: A TOML file of queries, timing and announced events.
        controller: "rule" or "learned".
        checkpoint: For "learned", in place of the one that ships.
        forecaster: One that an earlier run saved. By default one is fitted to Prometheus's history each day.
        out: The folder for logs.
        ticks: Stop after this many.
        stop: Stop when this is set.
    """
    if isinstance(namespaces, str) or isinstance(canary, str):
        raise InputError("`namespaces` and `canary` are lists of names. Put the name in brackets.")
    if ticks is not None and ticks < 1:
        raise InputError(f"There cannot be {ticks} ticks. Give 1 or more.")
    api = Api(context, kubeconfig, in_cluster, writable=apply)
    described, chosen = (
        load_cluster(cluster),
        read_settings(Path(settings), Settings) if settings else Settings(),
    )
    for name in (*canary, *(event.domain for event in chosen.events)):
        if name not in described.names:
            raise InputError(f"{cluster} has no domain {name!r}. Choose from {', '.join(described.names)}.")
    kind = controller or ("learned" if checkpoint else controllers.DEFAULT)
    make = partial(controllers.make_controller, kind, checkpoint=checkpoint)
    make(_sample(described))  # refuses a checkpoint for another cluster before anything is touched
    held, feeds = Lease(api, lease), Feeds(prometheus, chosen)
    hpas, given = Hpas(api, namespaces, lease), read_forecaster(forecaster) if forecaster else None
    feeds.check()
    warm = Ballast(api, held) if ballast and apply else None
    if warm:
        warm.replicas()  # refuses one that is missing
    folder = Path(out)
    forecasts = Forecasts(feeds.prometheus, chosen, described.names, given, folder / "forecaster.bin")
    session = Session(
        Parts(described, make, hpas, held if apply else None, warm, feeds, forecasts, Journal(folder), canary)
    )
    mode = f"Writing to {', '.join(canary) or 'every domain'}" if apply else "Shadow mode: writing nothing"
    log.info("%s at %s, with the controller `%s`. Logs go to %s.", mode, api.host, kind, folder)
    try:
        _keep_time(session, chosen.tick_s, ticks, stop or threading.Event())
    except KeyboardInterrupt:
        log.info("Stopping.")
    finally:
        handback = session.close()
    return Run(
        applied=apply,
        ticks=session.ticks,
        managed=[hpa.key for hpa in session.roster.hpas],
        skipped=session.roster.skipped,
        changes=session.changes,
        forecaster=forecasts.model,
        restored=handback.restored,
        problems=handback.problems,
        out=str(folder),
    )


def _keep_time(session: Session, tick_s: float, ticks: int | None, stop: threading.Event) -> None:
    due_s = time.monotonic()
    while session.ticks != ticks and not stop.wait(max(due_s - time.monotonic(), 0)):
        due_s = time.monotonic() + tick_s
        session.tick()
        if session.ticks % (10 * COMMANDER_TICKS) == 1:
            log.info(
                "Tick %d: %d HPAs, %d changes so far.",
                session.ticks,
                len(session.roster.hpas),
                session.changes,
            )


def _sample(cluster: Cluster) -> Fleet:
    """One tiny application in each domain."""
    ones_A = np.ones(len(cluster.domains), np.int64)
    return Fleet(cluster, np.arange(len(ones_A)), 0 * ones_A, np.full(len(ones_A), 1e-9), ones_A, ones_A)
