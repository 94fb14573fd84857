"""Gradient-boosted quantiles from LightGBM, on top of a linear median."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import lightgbm
import msgspec
import numpy as np

from gapwatch.arrays import Floats, Ints
from gapwatch.autoscale.forecasting.features import LEVELS, YESTERDAY, features_NF
from gapwatch.autoscale.forecasting.inputs import Inputs
from gapwatch.autoscale.forecasting.outputs import HORIZON_Q, LEVEL_Q
from gapwatch.autoscale.series import Series
from gapwatch.progress import progress_bar

TREES = 60
_SETTINGS = {
    "objective": "quantile",
    "learning_rate": 0.12,
    "num_leaves": 20,
    "min_data_in_leaf": 80,
    "max_bin": 63,
    "feature_fraction": 0.6,
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,  # more are many times slower on busy cores
    "verbose": -1,
}
_STATISTICS = re.compile(r"(?m)^(tree_sizes|split_gain|leaf_weight|leaf_count|internal_\w+)=.*\n")


@dataclass(frozen=True)
class Boosted:
    domains: list[str]
    linear_FH: Floats
    trees_Q: list[lightgbm.Booster]

    def change_NQ(self, domain: str, inputs: Inputs) -> Floats:
        x_NF = features_NF(inputs, self.domains.index(domain) if domain in self.domains else np.nan)
        trees_NQ = np.column_stack([trees.predict(x_NF, num_threads=1) for trees in self.trees_Q])
        return np.asarray((_levels(x_NF) @ self.linear_FH)[:, HORIZON_Q] + trees_NQ)

    def dump(self) -> bytes:
        texts = [_STATISTICS.sub("", trees.model_to_string()) for trees in self.trees_Q]
        return msgspec.msgpack.encode((self.domains, self.linear_FH.tolist(), texts))


def load(data: bytes) -> Boosted:
    domains, linear, texts = msgspec.msgpack.decode(data, type=tuple[list[str], list[list[float]], list[str]])
    return Boosted(domains, np.array(linear), [lightgbm.Booster(model_str=text) for text in texts])


def train(history: Mapping[str, Series], moments: Mapping[str, Ints]) -> Boosted:
    inputs = {domain: Inputs.of(history[domain], at_N) for domain, at_N in moments.items()}
    x_NF = np.concatenate([features_NF(one, number) for number, one in enumerate(inputs.values())])
    y_NH = np.concatenate([one.target_NH(history[domain]) for domain, one in inputs.items()])
    x_NF[::20, YESTERDAY] = np.nan  # so that it can forecast a series that is under a day old
    linear_FH = np.column_stack([_median_fit(_levels(x_NF), y_N) for y_N in y_NH.T])
    rest_NH = y_NH - _levels(x_NF) @ linear_FH
    data = lightgbm.Dataset(x_NF, rest_NH[:, 0], params=_SETTINGS).construct()
    trees_Q = []
    for _, horizon, level in zip(
        progress_bar([1] * len(LEVEL_Q), len(LEVEL_Q), "quantiles"), HORIZON_Q, LEVEL_Q, strict=True
    ):
        data.set_label(np.ascontiguousarray(rest_NH[:, horizon]))
        trees_Q.append(lightgbm.train(_SETTINGS | {"alpha": level}, data, TREES))
    return Boosted(list(inputs), linear_FH, trees_Q)


def _levels(x_NF: Floats) -> Floats:
    return np.nan_to_num(x_NF[:, :LEVELS])


def _median_fit(x_NF: Floats, y_N: Floats) -> Floats:
    """Least absolute deviations, by reweighted least squares. Trees are poor at weighted sums."""
    weight_N, least = np.ones(len(y_N)), 0.05 * np.abs(y_N).mean() + 1e-9
    # `einsum` stays on one thread. The threads behind `@` are many times slower on busy cores.
    for _ in range(6):
        weighted_NF = x_NF * weight_N[:, None]
        gram_FF = np.einsum("nf,ng->fg", weighted_NF, x_NF)
        ridge_FF = np.diag(1e-3 * np.diag(gram_FF) + 1e-9)
        linear_F = np.linalg.solve(gram_FF + ridge_FF, np.einsum("nf,n->f", weighted_NF, y_N))
        weight_N = 1 / np.maximum(np.abs(y_N - np.einsum("nf,f->n", x_NF, linear_F)), least)
    return np.asarray(linear_F, dtype=np.float64)
