"""A tick on a real cluster: look at the HPAs, renew the Lease, and run the control loop."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import numpy as np

from gapwatch.autoscale.cluster import Cluster, Fleet
from gapwatch.autoscale.control.guardrail import Rung
from gapwatch.autoscale.control.loop import Controller, Loop
from gapwatch.autoscale.control.sentry import Sentry
from gapwatch.autoscale.kube import rows
from gapwatch.autoscale.kube.api import ApiError
from gapwatch.autoscale.kube.ballast import Ballast
from gapwatch.autoscale.kube.feeds import Feeds
from gapwatch.autoscale.kube.handback import Handback, hand_back
from gapwatch.autoscale.kube.hpas import DOMAIN_LABEL, Hpa, Hpas, Pair
from gapwatch.autoscale.kube.journal import Journal
from gapwatch.autoscale.kube.lease import Lease
from gapwatch.autoscale.kube.loop import LiveLoop
from gapwatch.autoscale.kube.notices import Notices, log
from gapwatch.autoscale.kube.outlook import Forecasts
from gapwatch.autoscale.kube.plant import KubePlant
from gapwatch.autoscale.kube.roster import Roster, enrol
from gapwatch.errors import InputError, first_few

_MEANINGS = {
    Rung.CLEAR: "clear",
    Rung.ALERT: "alert: it is over its SLO or its error limit",
    Rung.FREEZE: "freeze: its bounds may rise and not fall",
    Rung.SILENT: "silent: the probe has nothing, so ceilings go back to the owners', and floors stay",
    Rung.REVERT: "revert: it goes back to plain HPA",
}


@dataclass(frozen=True)
class Parts:
    cluster: Cluster
    controller: Callable[[Fleet], Controller]
    hpas: Hpas
    lease: Lease | None  # None: shadow mode
    ballast: Ballast | None
    feeds: Feeds
    forecasts: Forecasts
    journal: Journal
    canary: Collection[str]


class Session:
    """Only `tick` renews the Lease, so a policy that hangs loses it, and the watchdog steps in."""

    def __init__(self, parts: Parts) -> None:
        self._parts, self._settings = parts, parts.feeds.settings
        self.ticks = self.changes = 0
        self.roster = Roster(parts.cluster, [], [], {})
        self._live: tuple[KubePlant, Loop] | None = None
        self._sentry = ExitStack()
        self._notices, self._skips = Notices(), Notices()
        self._owners: dict[str, Pair] = {}  # by uid
        self._yielded: dict[str, float] = {}  # by uid: until when an owner's edit stands untouched
        self._ceilings = rows.Ceilings(maxlen=60)
        self._rung_D = [Rung.CLEAR for _ in parts.cluster.domains]

    def tick(self) -> None:
        """Trouble with the cluster refuses the first tick. Later it is logged, and outlasted."""
        try:
            self._tick()
            self._notices.clear("Cluster")
        except ApiError as error:
            if not self.ticks:
                raise
            self._notices.warn("Cluster", error)
        self.ticks += 1

    def close(self) -> Handback:
        parts = self._parts
        self._stand_down()
        parts.forecasts.close()
        if not (parts.lease and parts.lease.was_ours):
            return Handback(restored=[], problems=[])
        with suppress(ApiError):  # then restoring is still the safe thing to try
            if not parts.lease.hold(self._settings.lease_s) and not parts.lease.was_ours:
                return Handback(restored=[], problems=[])
        result = hand_back(parts.hpas, parts.ballast)
        with suppress(ApiError):  # then it lapses
            parts.lease.release()
        return result

    def _tick(self) -> None:
        parts, before = self._parts, self.changes
        found = parts.hpas.survey()  # first, so that a controller that cannot see the HPAs loses the Lease
        if parts.lease and not parts.lease.hold(self._settings.lease_s):
            self._notices.warn("Lease", f"{parts.lease.holder!r} holds {parts.lease.key}. Standing by.")
            self._stand_down()
            return
        self._notices.clear("Lease")
        self._heed_owners(found)
        found = self._release(found, [hpa for hpa in found if hpa.edited], "owner's edit")
        parts.feeds.size({hpa.workload for hpa in found if hpa.domain})
        self.roster = self._enrol(found)
        self._follow(self.roster)
        managed = {hpa.uid for hpa in self.roster.hpas} if self._live else set()
        self._release(found, [hpa for hpa in found if hpa.uid not in managed], "no longer managed")
        if self._live:
            plant, loop = self._live
            loop.adopt(plant.standing, np.array([hpa.uid in self._yielded for hpa in plant.hpas]))
            decision, live = loop.tick(), (parts.canary or parts.cluster.names) if parts.lease else None
            shared = {
                "forecaster": parts.forecasts.model,
                "patches_per_s": (self.changes - before) / self._settings.tick_s,
            }
            domains = rows.domains(loop, plant, decision, live, self._ceilings)
            parts.journal.add("domains", [row | shared for row in domains])
        if parts.ballast and parts.lease and parts.lease.held():
            parts.ballast.scale(self._live[0].nodes if self._live else 0)

    def _heed_owners(self, found: list[Hpa]) -> None:
        now_s, yield_s = time.monotonic(), self._settings.yield_s
        self._yielded = {uid: until_s for uid, until_s in self._yielded.items() if until_s > now_s}
        for hpa in found:
            if hpa.edited or self._owners.get(hpa.uid, hpa.owners) != hpa.owners:
                if hpa.uid not in self._yielded:
                    log.warning("%s was edited. It keeps %d-%d for %g s.", hpa.key, *hpa.owners, yield_s)
                self._yielded[hpa.uid] = now_s + yield_s
        self._owners = {hpa.uid: hpa.owners for hpa in found}

    def _release(self, found: list[Hpa], which: list[Hpa], reason: str) -> list[Hpa]:
        """Hand some back, and return all as they then are."""
        if not (self._parts.lease and which):
            return found
        restored, errors = self._parts.hpas.restore(which, self._allowance())
        self._tell_errors(restored, errors)
        old, new = ({hpa.uid: hpa for hpa in hpas} for hpas in (which, restored))
        self._record([rows.change(old[uid], hpa, reason) for uid, hpa in new.items() if uid in old])
        return [new.get(hpa.uid, hpa) for hpa in found]

    def _enrol(self, found: list[Hpa]) -> Roster:
        parts = self._parts
        if not parts.lease:  # the bounds that would be standing
            imagined = {hpa.terms: hpa.bounds for hpa in self._live[0].hpas} if self._live else {}
            found = [replace(hpa, bounds=imagined.get(hpa.terms, hpa.owners)) for hpa in found]
        roster = enrol(found, parts.cluster, parts.feeds.requests, parts.hpas.lease)
        keys: dict[str, list[str]] = {}
        for key, why in roster.skipped.items():
            keys.setdefault(f"Left alone, because {why}", []).append(key)
        troubles = {why: f"{first_few(names, 5)}." for why, names in keys.items()}
        if not roster.hpas and not roster.skipped:
            troubles["Nothing to manage"] = f"no HPA has the label {DOMAIN_LABEL}."
        self._skips.keep_only(troubles)
        return roster

    def _follow(self, roster: Roster) -> None:
        """Build a new loop if the HPAs are no longer those of the present one."""
        parts, previous = self._parts, self._live
        if previous and previous[0].roster.terms == roster.terms:
            previous[0].hpas = list(roster.hpas)
            return
        self._stand_down()
        self._tell_turnover(previous[0].hpas if previous else [], roster.hpas)
        if not roster.hpas:
            return
        try:
            plant = KubePlant(roster, parts.feeds, self._write, self._on_write)
            controller = parts.controller(plant.fleet)
            loop = LiveLoop(plant, controller, parts.forecasts, parts.canary, ballast=bool(parts.ballast))
        except InputError as error:
            if not self.ticks:
                raise
            self._notices.warn("Fleet", f"{error} Until then, every HPA has its owner's bounds.")
            return
        self._notices.clear("Fleet")
        log.info(
            "Managing %s.", ", ".join(f"{len(apps)} in {name}" for name, apps in roster.workloads.items())
        )
        if previous:
            places = {hpa.workload: a for a, hpa in enumerate(previous[0].hpas)}
            pairs = [(a, places[hpa.workload]) for a, hpa in enumerate(roster.hpas) if hpa.workload in places]
            loop.inherit(previous[1], *np.array(pairs, np.int64).reshape(-1, 2).T)
            plant.nodes, plant.last_pulse = previous[0].nodes, previous[0].last_pulse
        self._live = plant, loop
        parts.forecasts.follow(roster.workloads)
        loop.adopt(plant.standing, np.array([hpa.uid in self._yielded for hpa in plant.hpas]))
        self._sentry.enter_context(Sentry(loop, self._settings.probe.every_s, self._on_rung, time.monotonic))

    def _stand_down(self) -> None:
        self._sentry.close()
        self._live = None

    def _allowance(self) -> Callable[[], bool]:
        """Writing may take half a tick. What is left over is decided afresh in the next."""
        lease, until_s = self._parts.lease, time.monotonic() + max(self._settings.tick_s / 2, 1)
        return lambda: lease is not None and lease.held() and time.monotonic() < until_s

    def _write(self, changes: Sequence[tuple[Hpa, Pair]]) -> list[Hpa | None]:
        if not self._parts.lease:
            return [replace(hpa, bounds=bounds) for hpa, bounds in changes]
        results = self._parts.hpas.write(changes, self._allowance())
        written = [result if isinstance(result, Hpa) else None for result in results]
        self._tell_errors(list(filter(None, written)), [r for r in results if isinstance(r, ApiError)])
        return written

    def _on_write(self, written: list[tuple[int, Hpa, Hpa]]) -> None:
        def left_out(hpa: Hpa) -> str | None:
            if self._parts.canary and hpa.domain not in self._parts.canary:
                return "not in the canary"
            return "owner's edit" if hpa.uid in self._yielded else None

        assert self._live is not None
        self._record([rows.decided_change(self._live[1], *one, left_out(one[1])) for one in written])

    def _record(self, changes: list[rows.Row]) -> None:
        self.changes += len(changes)
        self._parts.journal.add("changes", [row | {"applied": bool(self._parts.lease)} for row in changes])

    def _on_rung(self, now_s: float, rung_D: list[Rung]) -> None:
        for name, old, new in zip(self._parts.cluster.names, self._rung_D, rung_D, strict=True):
            if old != new:
                log.warning("Guardrail for %s: %s.", name, _MEANINGS[new])
        self._rung_D = rung_D

    def _tell_errors(self, written: list[Hpa], errors: list[ApiError]) -> None:
        if errors:
            self._notices.warn("Writing", f"{errors[0]} It will be tried again.")
        elif written:
            self._notices.clear("Writing")

    def _tell_turnover(self, old: list[Hpa], new: list[Hpa]) -> None:
        if gone := sorted({hpa.key for hpa in old} - {hpa.key for hpa in new}):
            log.info("No longer managed: %s.", first_few(gone, 5))
