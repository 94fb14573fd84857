"""Restore the owners' bounds when the controller's Lease lapses. This loads none of the controller."""

import os
import threading
import time
from collections.abc import Sequence

from gapwatch.autoscale.kube.api import GONE, Api, ApiError
from gapwatch.autoscale.kube.ballast import Ballast
from gapwatch.autoscale.kube.handback import Handback, hand_back
from gapwatch.autoscale.kube.hpas import Hpas
from gapwatch.autoscale.kube.lease import DEFAULT_LEASE, Lease
from gapwatch.autoscale.kube.notices import Notices, log
from gapwatch.errors import InputError

_LOOKS_A_SWEEP = 15  # while the Lease stays lapsed. A dying controller's last patch may land late


def watchdog(
    *,
    context: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
    in_cluster: bool = False,
    namespaces: Sequence[str] = (),
    lease: str = DEFAULT_LEASE,
    every_s: float = 2,
    once: bool = False,
    stop: threading.Event | None = None,
) -> Handback:
    """Watch the Lease until interrupted, and hand the cluster back to plain HPA whenever it has lapsed.

    Args:
        context, kubeconfig, in_cluster, namespaces, lease: As given to `run`.
        every_s: The time between looks at the Lease.
        once: Stop after restoring, or on seeing the Lease renewed.
        stop: Stop when this is set.
    """
    if not 0.05 <= every_s <= 600:
        raise InputError(f"The watchdog cannot look every {every_s} s. Give 0.05 to 600.")
    api = Api(context, kubeconfig, in_cluster, writable=True)
    watched, hpas, notices = Lease(api, lease), Hpas(api, namespaces, lease), Notices()
    hpas.survey()  # a watchdog that could not do its job must say so now, and not when it is needed
    try:
        watched.lapsed()
    except ApiError as error:
        if error.status != GONE:
            raise
    log.info("Watching the Lease %s at %s.", lease, api.host)
    first, stop, due_s = watched.renewed, stop or threading.Event(), 0.0
    restored: set[str] = set()
    problems: list[str] = []
    try:
        while not stop.is_set():
            lapsed = _lapsed(watched, notices)
            if not lapsed:
                due_s = 0
            elif time.monotonic() >= due_s:
                if not due_s and watched.holder:
                    log.warning(
                        "%r has stopped renewing the Lease. Restoring the owners' bounds.", watched.holder
                    )
                result = hand_back(hpas, Ballast(api, watched))
                restored, problems = restored | set(result.restored), result.problems
                if problems:
                    notices.warn("Restoring", " ".join(problems))
                else:
                    notices.clear("Restoring")
                due_s = time.monotonic() + every_s * (1 if problems else _LOOKS_A_SWEEP)
            if once and (lapsed or watched.renewed != first):
                if not lapsed:
                    log.info("%r is alive, so its bounds stay.", watched.holder)
                break
            stop.wait(every_s)
    except KeyboardInterrupt:
        log.info("Stopping.")
    return Handback(restored=sorted(restored), problems=problems)


def _lapsed(lease: Lease, notices: Notices) -> bool:
    """A Lease that was deleted cannot be renewed, so it has lapsed too."""
    try:
        lapsed = lease.lapsed()
    except ApiError as error:
        notices.warn("Lease", error)
        return error.status == GONE
    notices.clear("Lease")
    return lapsed
