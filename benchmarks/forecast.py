"""Compare forecasters on held-out traffic, simulated and recorded, on one thread.

python benchmarks/forecast.py [--models boosted,smoothing,tft] [CSV ...]
"""

import argparse
import os
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

from gapwatch import autoscale
from gapwatch.autoscale.cluster import load_cluster
from gapwatch.autoscale.forecasting import backtest, fit
from gapwatch.autoscale.sim import scenarios

parser = argparse.ArgumentParser()
parser.add_argument("files", nargs="*", type=Path)
parser.add_argument("--models", default="boosted,smoothing,tft")
args = parser.parse_args()


def cpu(work, *arguments, repeats=1):
    """The result of some work, and its CPU seconds."""
    start = time.process_time()
    results = [work(*arguments) for _ in range(repeats)]
    return results[0], (time.process_time() - start) / repeats


def predict_all(forecaster, traffic, at):
    return [forecaster.predict(domain, series, at) for domain, series in traffic.items()]


cluster = load_cluster()
sale, at = scenarios.episode(cluster, "sale", 0).traffic.series(), scenarios.HISTORY + np.arange(170)
top = cluster.names[0]
for model in args.models.split(","):
    forecaster, fitting = cpu(fit, scenarios.history(cluster, 60), model)
    assert forecaster.name == model, forecaster.reason
    _, one = cpu(forecaster.predict, top, sale[top], at[:1], repeats=20)
    _, batch = cpu(predict_all, forecaster, sale, at, repeats=5)
    rows = backtest(forecaster, scenarios.history(cluster, 30, held_out=True), every=7)
    excess = (rows["actual"] - rows["p80_15"]).to_numpy()
    print(
        f"{model}: fit {fitting:.1f} s, one forecast {one * 1e3:.1f} ms, an episode's {batch * 1e3:.0f} ms, "
        f"{len(forecaster.to_bytes()) / 1e3:.0f} KB\n"
        f"  simulated: pinball {np.maximum(0.8 * excess, -0.2 * excess).sum() / rows['actual'].sum():.3%}"
    )
    for file in args.files:
        found = autoscale.forecast(file, model=model)
        print(
            f"  {file.stem}: pinball {found.pinball:.3%}, WAPE {found.wape:.2%} "
            f"(last value {found.last_value_wape:.2%}), p80 exceeded {min(found.exceedance.values()):.1%} "
            f"to {max(found.exceedance.values()):.1%}, gates {[str(g.verdict) for g in found.gate.gates]}",
            flush=True,
        )
