"""Train a model on every other day, and calibrate it on the days between."""

from collections.abc import Mapping

import numpy as np

from gapwatch.arrays import Ints
from gapwatch.autoscale.forecasting import calibration
from gapwatch.autoscale.forecasting.forecaster import (
    Forecaster,
    Unavailable,
    fall_back,
    model_module,
    smoothing,
)
from gapwatch.autoscale.forecasting.inputs import Inputs, later
from gapwatch.autoscale.forecasting.outputs import AHEAD_Q, HORIZONS
from gapwatch.autoscale.series import DAY, Series

FEWEST_DAYS = 3
MOST_TRAINING, MOST_CALIBRATION = 60_000, 30_000
"""Moments in all, and for each domain. Neighbouring minutes are so alike that more add little."""


def fit(history: Mapping[str, Series], model: str = "boosted") -> Forecaster:
    """Fit one model to all the domains, and calibrate it for each domain and time of day.

    `model` is "boosted", "tft" or "smoothing". If its library is missing, or no domain has FEWEST_DAYS days
    of values, the result is smoothing: a warning is logged, and the forecaster's `reason` says why.
    """
    try:
        module = model_module(model)
    except Unavailable as error:
        return fall_back(str(error))
    moments = {domain: at_N for domain, series in history.items() if len(at_N := _moments(series))}
    if model == "smoothing":
        return _calibrated(smoothing(), history, moments)
    most = max(map(len, moments.values()), default=0) + HORIZONS[-1]
    parts = [
        {domain: part for domain, at_N in moments.items() if len(part := at_N[at_N // DAY % 2 == parity])}
        for parity in (0, 1)
    ]
    if most < FEWEST_DAYS * DAY or not all(parts):
        return fall_back(
            f"The {model} model needs {FEWEST_DAYS} days of history to train on, and has {most / DAY:.1f} "
            "that are clear of gaps."
        )
    training, between = parts
    first = Forecaster(model, module.train(history, _thinned(training, MOST_TRAINING)))
    found = _calibrated(first, history, between)
    if sum(map(len, training.values())) >= MOST_TRAINING:
        return found
    # Half of a short history is too little to settle for, so the offsets go to a model of all of it.
    final = module.train(history, _thinned(moments, MOST_TRAINING))
    return Forecaster(model, final, found.offsets, found.head_starts)


def _moments(series: Series) -> Ints:
    """The indices with a value, and one at each horizon."""
    at_N = np.arange(len(series.values))
    return at_N[~np.isnan(later(series, at_N, np.array([0, *HORIZONS]))).any(axis=1)]


def _thinned(moments: Mapping[str, Ints], most: int) -> dict[str, Ints]:
    rng, share = np.random.default_rng(0), min(1, most / sum(map(len, moments.values())))
    return {
        domain: np.sort(rng.choice(at_N, int(np.ceil(len(at_N) * share)), replace=False))
        for domain, at_N in moments.items()
    }


def _calibrated(raw: Forecaster, history: Mapping[str, Series], moments: Mapping[str, Ints]) -> Forecaster:
    offsets, head_starts = {}, {}
    for domain, at_N in moments.items():
        series = history[domain]
        at_N = at_N[:: max(3, len(at_N) // MOST_CALIBRATION)]
        actual_NQ = later(series, at_N, AHEAD_Q)
        offsets[domain] = calibration.offsets_SQ(
            raw.quantiles(domain, series, at_N), actual_NQ, series.start + at_N
        )
        head_starts[domain] = Inputs.of(series, np.array([0, len(series.values) - 1])).events.head_starts()
    return Forecaster(raw.name, raw.model, offsets, head_starts)
