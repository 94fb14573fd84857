"""Time `Monitor.update` on each step of a run, given as a training loop would give it: a list of dicts.

python benchmarks/live.py run.parquet
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import gapwatch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", help="a Parquet file with a `step` column")
parser.add_argument("--gates", help="a gate file to judge as well")
args = parser.parse_args()

steps = pl.read_parquet(args.run).partition_by("step")
gapwatch.scan(args.run)  # loads the kernels
timings = []
with tempfile.TemporaryDirectory() as folder:
    with gapwatch.Monitor(Path(folder, "audit"), gates=args.gates, on_alert=lambda _: None) as monitor:
        for step in steps:
            rows, before = step.to_dicts(), monitor.audit
            wall, cpu = time.perf_counter(), time.process_time()
            monitor.update(rows)
            timings.append(
                (time.perf_counter() - wall, time.process_time() - cpu, monitor.audit is not before)
            )
        start = time.perf_counter()
    closing_s = time.perf_counter() - start

wall_ms, cpu_ms, refreshed = np.array(timings).T * [[1000], [1000], [1]]
alone = wall_ms[refreshed == 0]
print(f"{len(steps)} steps of {len(steps[0])} rows")
print(f"a step alone: median {np.median(alone):.1f} ms, 99th percentile {np.percentile(alone, 99):.1f} ms")
print(f"with {refreshed.sum():.0f} refreshes: mean {wall_ms.mean():.1f} ms, {cpu_ms.mean():.1f} ms of CPU")
print(f"the last refresh: {closing_s:.2f} s")
