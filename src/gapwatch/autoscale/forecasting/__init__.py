"""Quantile forecasts of each domain's traffic.

events, inputs            a series -> its ordinary level, what announced events add, and scale-free features
boosted, tft, smoothed    the models
calibration               offsets by time of day, fixed at fitting or following past errors
forecaster, fitting       a model with its calibration, and how one is made
backtesting               held-out rows, and the gate that judges them
"""

from gapwatch.autoscale.forecasting.backtesting import GATES, backtest
from gapwatch.autoscale.forecasting.fitting import fit
from gapwatch.autoscale.forecasting.forecaster import Forecaster, from_bytes, smoothing
from gapwatch.autoscale.forecasting.outputs import HORIZONS

__all__ = ["GATES", "HORIZONS", "Forecaster", "backtest", "fit", "from_bytes", "smoothing"]
