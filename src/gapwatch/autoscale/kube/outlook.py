"""Forecasts from Prometheus's history, made on a thread of their own so that no tick waits for them."""

import os
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gapwatch.arrays import Floats
from gapwatch.audit.folder import write_file
from gapwatch.autoscale.control.loop import COMMANDER_TICKS
from gapwatch.autoscale.forecasting import Forecaster, fit
from gapwatch.autoscale.forecasting.forecaster import MOST_BYTES
from gapwatch.autoscale.forecasting.inputs import MEMORY
from gapwatch.autoscale.kube.notices import Notices, log
from gapwatch.autoscale.kube.prometheus import Prometheus, Unanswered, spread
from gapwatch.autoscale.kube.settings import Settings
from gapwatch.autoscale.series import DAY, LOOKAHEAD, Series
from gapwatch.errors import InputError

_CHUNK = 360  # minutes in one query
_REREAD = 3  # the latest minutes, whose samples may have arrived late
_GOOD_S = 180


def read_forecaster(path: str | os.PathLike[str]) -> Forecaster:
    try:
        with Path(path).open("rb") as file:
            return Forecaster.from_bytes(file.read(MOST_BYTES))
    except (OSError, InputError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', error)}") from None


class Forecasts:
    """An `Outlook`. Unless it is given a forecaster, it fits one each day and saves it to `saved`."""

    def __init__(
        self,
        prometheus: Prometheus,
        settings: Settings,
        names: Sequence[str],
        given: Forecaster | None,
        saved: Path,
    ) -> None:
        self._prometheus, self._settings, self._names, self._saved = prometheus, settings, names, saved
        self._given = self._forecaster = given
        self._minutes = MEMORY if given else max(round(settings.history_days * DAY), _REREAD)
        self._workloads: Mapping[str, list[str]] = {}
        self._traffic_DM, self._end = np.empty((len(names), 0)), 0
        self._basis: object = None
        self._unknown_D4 = np.full((len(names), 4), np.nan)
        self._latest = -np.inf, self._unknown_D4
        self._notices, self._stopped = Notices(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="gapwatch-forecasts", daemon=True)

    def __call__(self, now_s: float) -> Floats:
        made_s, forecast_D4 = self._latest
        return forecast_D4 if now_s - made_s < _GOOD_S else self._unknown_D4

    @property
    def model(self) -> str:
        return self._forecaster.name if self._forecaster else "none"

    def follow(self, workloads: Mapping[str, list[str]]) -> None:
        self._workloads = workloads
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        self._stopped.set()

    def _work(self) -> None:
        while not self._stopped.is_set():
            try:
                self._refresh()
                self._notices.clear("Forecasts")
            except Exception as error:
                why = error if isinstance(error, Unanswered) else repr(error)
                self._notices.warn("Forecasts", f"{why} Until that ends, budgets follow present demand.")
            self._stopped.wait(self._settings.tick_s * COMMANDER_TICKS / 2)

    def _refresh(self) -> None:
        workloads, end = self._workloads, int(time.time() // 60) + 1
        query = self._settings.expand("$domain_requests", workloads)
        if anew := (basis := (end // DAY, list(workloads))) != self._basis:
            self._traffic_DM, self._end = np.empty((len(self._names), 0)), end - self._minutes
        self._extend(query, end)
        if self._stopped.is_set():
            return
        start = end - self._traffic_DM.shape[1]
        history = {
            name: Series(start, values_M, self._planned(name, start, end))
            for name, values_M in zip(self._names, self._traffic_DM, strict=True)
            if name in workloads
        }
        if anew:
            self._forecaster, self._basis = self._given or fit(history), basis
            if self._forecaster.name != "smoothing" and not self._given:
                log.info("Fitted a forecaster on %.1f days of traffic.", (end - start) / DAY)
                write_file(self._saved, self._forecaster.to_bytes())
        assert self._forecaster is not None
        forecast_D4, last = self._unknown_D4.copy(), np.array([end - start - 1])
        for name, series in history.items():
            forecast_D4[self._names.index(name)] = self._forecaster.predict(name, series, last)[0]
        self._latest = time.time(), forecast_D4

    def _extend(self, query: str, end: int) -> None:
        dropped = min(max(_REREAD, self._end - end + 1), self._traffic_DM.shape[1])
        parts = [self._traffic_DM[:, : self._traffic_DM.shape[1] - dropped]]
        for first in range(self._end - dropped, end, _CHUNK):
            if self._stopped.is_set():
                return
            parts.append(self._prometheus.history(query, self._names, first, min(first + _CHUNK, end)))
        self._traffic_DM, self._end = np.hstack(parts)[:, -self._minutes :], end
        # The present is up to a minute fresher than the start of its minute.
        present = self._prometheus.ask({"requests": (query, "domain")})["requests"]
        self._traffic_DM[:, -1] = spread(present, self._names)

    def _planned(self, domain: str, start: int, end: int) -> Floats:
        time_M = np.arange(start, end + LOOKAHEAD) * 60
        planned_M = np.ones(len(time_M))
        for event in self._settings.events:
            if event.domain == domain:
                planned_M[(event.start.timestamp() <= time_M) & (time_M < event.end.timestamp())] *= (
                    event.factor
                )
        return planned_M
