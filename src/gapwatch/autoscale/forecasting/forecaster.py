"""A model with its calibration, and its stored form."""

import logging
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Protocol

import msgspec
import numpy as np

from gapwatch.arrays import Floats, Ints
from gapwatch.autoscale.forecasting import calibration
from gapwatch.autoscale.forecasting.inputs import Inputs
from gapwatch.autoscale.forecasting.outputs import HORIZON_Q, HORIZONS, NAMES, P10, P50, P90, uncrossed
from gapwatch.autoscale.forecasting.smoothed import Smoothed
from gapwatch.autoscale.series import Series
from gapwatch.errors import InputError

FORMAT = 1
MOST_BYTES = 64_000_000
_MAGIC = b"gapwatch forecaster "
_MODELS = {"boosted": ("boosted", "autoscale"), "tft": ("tft", "tft"), "smoothing": ("smoothed", "autoscale")}


class Model(Protocol):
    def change_NQ(self, domain: str, inputs: Inputs) -> Floats:
        """Quantiles of `inputs.target_NH`."""

    def dump(self) -> bytes: ...


class Unavailable(Exception):
    """Why a model cannot be used."""


class _Stored(msgspec.Struct):
    name: str
    reason: str
    model: bytes
    offsets: dict[str, list[list[float]]]
    head_starts: dict[str, list[int]]


@dataclass(frozen=True)
class Forecaster:
    name: str  # "boosted", "tft" or "smoothing"
    model: Model
    offsets: Mapping[str, Floats] = field(default_factory=dict)  # by domain, on axes S and Q
    head_starts: Mapping[str, list[int]] = field(default_factory=dict)  # of each domain's past events
    reason: str = ""  # why this is not the model that was asked for

    def predict(self, domain: str, series: Series, at: Ints, *, rolling_from: int | None = None) -> Floats:
        """A row for each index: p80 at 5, 15 and 30 minutes ahead, and (p90 - p10) / p50 at 15.

        A row uses only the values up to its index, and what is announced for the next LOOKAHEAD minutes. It
        is NaN if no value of the last hour is known. With `rolling_from`, calibration also follows the errors
        from that index on, at the cost of a forecast for each minute since.
        """
        quantiles_NQ = self.quantiles(domain, series, at, rolling_from=rolling_from)
        low_N, middle_N, high_N = quantiles_NQ[:, [P10, P50, P90]].T
        spread_N = (high_N - low_N) / np.maximum(middle_N, 0.01 * high_N + 1e-100)
        return np.column_stack([quantiles_NQ[:, : len(HORIZONS)], spread_N])

    def quantiles(self, domain: str, series: Series, at: Ints, *, rolling_from: int | None = None) -> Floats:
        """As `predict`, with the columns p80 at 5, 15 and 30 minutes, then p10, p50 and p90 at 15."""
        at_N = np.asarray(at, dtype=np.int64)
        if not len(at_N):
            return np.empty((0, len(NAMES)))
        if at_N.min() < 0 or at_N.max() >= len(series.values):
            raise InputError(f"Forecasts are made at indices 0 to {len(series.values) - 1} of this series.")
        if rolling_from is not None and not 0 <= rolling_from <= at_N.min():
            raise InputError(f"rolling_from must lie between 0 and the first index, {at_N.min()}.")
        inputs = Inputs.of(series, at_N if rolling_from is None else np.arange(rolling_from, at_N.max() + 1))
        quantiles_NQ = uncrossed(inputs.traffic(self.model.change_NQ(domain, inputs), HORIZON_Q))
        width_N1 = calibration.width_N1(quantiles_NQ)
        if domain in self.offsets:
            quantiles_NQ += self.offsets[domain][calibration.slice_of(inputs.start + inputs.at_N)] * width_N1
        full_N1 = (inputs.ordinary_M[inputs.at_N] * np.exp(inputs.events.top_M[inputs.at_N]))[:, None]
        hedge_NQ = inputs.events.hedge_NQ(inputs.at_N, self.head_starts.get(domain, []))
        quantiles_NQ += hedge_NQ * np.maximum(full_N1 - quantiles_NQ, 0)
        if rolling_from is not None:
            values_N, start = inputs.values_M[inputs.at_N], series.start + rolling_from
            quantiles_NQ = calibration.follow(quantiles_NQ, width_N1, values_N, start)[at_N - rolling_from]
        return uncrossed(quantiles_NQ)

    def to_bytes(self) -> bytes:
        offsets = {domain: found.tolist() for domain, found in self.offsets.items()}
        stored = _Stored(self.name, self.reason, self.model.dump(), offsets, dict(self.head_starts))
        return b"%s%d\n%s" % (_MAGIC, FORMAT, zlib.compress(msgspec.msgpack.encode(stored)))

    @staticmethod
    def from_bytes(data: bytes) -> "Forecaster":
        """Read what `to_bytes` wrote. If its model's library is missing, fall back to smoothing."""
        header, _, body = data.partition(b"\n")
        if not header.startswith(_MAGIC):
            raise InputError("This is not a saved forecaster. Give what `Forecaster.to_bytes` returned.")
        if header != b"%s%d" % (_MAGIC, FORMAT):
            raise InputError("This forecaster was saved by another version of gapwatch. Upgrade or refit.")
        try:
            stream = zlib.decompressobj()
            stored = msgspec.msgpack.decode(stream.decompress(body, MOST_BYTES), type=_Stored)
            if not stream.eof:
                raise zlib.error("it is cut short")
            model = model_module(stored.name).load(stored.model)
        except (zlib.error, msgspec.DecodeError) as error:
            raise InputError(f"The saved forecaster is damaged ({error}). Copy or fit it again.") from None
        except Unavailable as error:
            return fall_back(str(error))
        offsets = {domain: np.array(found) for domain, found in stored.offsets.items()}
        return Forecaster(stored.name, model, offsets, stored.head_starts, stored.reason)


from_bytes = Forecaster.from_bytes


def smoothing() -> Forecaster:
    """Exponential smoothing. It needs no history, and heeds announced events."""
    return Forecaster("smoothing", Smoothed())


def fall_back(reason: str) -> Forecaster:
    logging.getLogger("gapwatch").warning("Forecasting by exponential smoothing. %s", reason)
    return Forecaster("smoothing", Smoothed(), reason=reason)


def model_module(name: str) -> ModuleType:
    """The module with a model's `load` and, if it learns, its `train`."""
    if name not in _MODELS:
        raise InputError(f"There is no model {name!r}. Choose from {', '.join(_MODELS)}.")
    module, extra = _MODELS[name]
    try:
        return import_module(f"{__package__}.{module}")
    except (ImportError, OSError) as error:  # OSError: a shared library, such as OpenMP, is missing
        raise Unavailable(
            f"The {name} model cannot be loaded ({error}). Install it with: pip install 'gapwatch[{extra}]'"
        ) from None
