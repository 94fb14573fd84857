"""Forecasts beside what then happened."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from gapwatch.autoscale.forecasting.forecaster import Forecaster
from gapwatch.autoscale.forecasting.inputs import later
from gapwatch.autoscale.forecasting.outputs import HORIZONS, NAMES
from gapwatch.autoscale.series import DAY, Series

GATES = Path(__file__).with_name("gates.toml")
"""The forecaster's gate: `gapwatch.gate(backtest(forecaster, history), GATES)`."""


def backtest(
    forecaster: Forecaster,
    history: Mapping[str, Series],
    *,
    first: int = DAY,
    every: int = 1,
    rolling: bool = False,
) -> pl.DataFrame:
    """Forecast at every `every`th index from `first`, on traffic that the forecaster was not fitted to.

    The columns are `time` (when the forecast was made), `domain`, `last_value`, `actual` (15 minutes later),
    `actual_5`, `actual_30` and the quantiles, such as `p80_15`. A minute without a last value or an actual
    has no row. With `rolling`, calibration follows the errors as they become known.
    """
    frames = []
    for domain, series in history.items():
        at_N = np.arange(first, len(series.values), every)
        at_N = at_N[~np.isnan(later(series, at_N, np.array([0, HORIZONS[1]]))).any(axis=1)]
        quantiles_NQ = forecaster.quantiles(domain, series, at_N, rolling_from=first if rolling else None)
        seen_NX = later(series, at_N, np.array([0, *HORIZONS]))
        names = ["last_value", "actual_5", "actual", "actual_30", *NAMES]
        frames.append(
            pl.DataFrame(np.hstack([seen_NX, quantiles_NQ]), names, orient="row").select(
                pl.Series("time", (series.start + at_N) * 60_000_000).cast(pl.Datetime("us", "UTC")),
                pl.Series("domain", [domain] * len(at_N), pl.String),
                pl.all().fill_nan(None),
            )
        )
    return pl.concat(frames).sort("time", maintain_order=True)
