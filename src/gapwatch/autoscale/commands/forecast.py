"""Measure the forecaster on a user's traffic."""

import os

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from gapwatch import slices
from gapwatch.autoscale import recordings
from gapwatch.autoscale.forecasting import GATES, backtest, fit
from gapwatch.autoscale.series import DAY, Series
from gapwatch.autoscale.sim.scenarios import TRAINING_SHARE
from gapwatch.commands.gate import gate
from gapwatch.errors import InputError
from gapwatch.rulings import Ruling
from gapwatch.verdicts import Verdict

FEWEST_FORECASTS = 60


class Errors(Struct, frozen=True, kw_only=True):
    """At 15 minutes ahead, as shares of all the traffic."""

    wape: float  # of the median
    last_value_wape: float
    pinball: float  # of p80


class Forecast(Errors, frozen=True, kw_only=True):
    """The result of `forecast`, on the last quarter of the traffic."""

    exceedance: dict[str, float]  # how often traffic was above p80, by time of day and, if several, domain
    verdict: Verdict
    model: str
    fallback_reason: str | None
    rolling: bool
    forecasts: int
    domains: dict[str, Errors]
    gate: Ruling


def forecast(traffic: str | os.PathLike[str], *, model: str = "boosted", rolling: bool = True) -> Forecast:
    """Fit on the first three quarters of a traffic file, and judge the forecasts for the last.

    Args:
        traffic: A table with a time column and a column of traffic for each domain.
        model: "boosted", "tft" or "smoothing".
        rolling: Keep recalibrating on errors as they become known. The model itself stays frozen.
    """
    recorded = recordings.read(traffic)
    minutes = len(next(iter(recorded.values())).values)
    if minutes < DAY:
        raise InputError(
            f"{traffic}: too little history. It spans {minutes:,} minutes, and measuring a forecast takes "
            "at least a day. Two weeks or more is best."
        )
    cut = int(minutes * TRAINING_SHARE)
    forecaster = fit({name: Series(one.start, one.values[:cut]) for name, one in recorded.items()}, model)
    rows = backtest(forecaster, recorded, first=cut, rolling=rolling)
    parts = {name: rows.filter(pl.col("domain") == name) for name in recorded}
    for name, part in parts.items():
        if len(part) < FEWEST_FORECASTS or not part["actual"].sum():
            raise InputError(
                f"{traffic}: the last quarter of {name!r} is all or nearly all gaps and zeros, so no "
                "forecast can be measured on it. Cut off the empty end, or leave that column out."
            )
    whole, ruling = _errors(rows), gate(rows, GATES)
    return Forecast(
        wape=whole.wape,
        last_value_wape=whole.last_value_wape,
        pinball=whole.pinball,
        exceedance={
            f"{name} {hours}" if len(parts) > 1 else hours: share
            for name, part in parts.items()
            for hours, share in _exceedance(part).items()
        },
        verdict=ruling.verdict,
        model=forecaster.name,
        fallback_reason=forecaster.reason or None,
        rolling=rolling,
        forecasts=len(rows),
        domains={name: _errors(part) for name, part in parts.items()},
        gate=replace(ruling, notes=[]),  # they ask for a seal, and the file is not the user's
    )


def _errors(rows: pl.DataFrame) -> Errors:
    actual = pl.col("actual")
    excess = actual - pl.col("p80_15")
    losses = rows.select(
        wape=(actual - pl.col("p50_15")).abs(),
        last_value_wape=(actual - pl.col("last_value")).abs(),
        pinball=pl.max_horizontal(0.8 * excess, -0.2 * excess),
    )
    return Errors(**(losses.sum() / float(rows["actual"].sum())).row(0, named=True))


def _exceedance(rows: pl.DataFrame) -> dict[str, float]:
    axis, above = slices.clock_axis("time_of_day", rows["time"]), (rows["actual"] > rows["p80_15"]).to_numpy()
    return {axis.labels[code]: float(above[axis.codes == code].mean()) for code in sorted(set(axis.codes))}
