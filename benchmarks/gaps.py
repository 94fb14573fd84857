"""Time `gapwatch scan` with the search for gaps, report included, on a wide table of scalars.

python benchmarks/gaps.py --rows 1000000 --metrics 30
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from timing import timed

import gapwatch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=1_000_000)
parser.add_argument("--metrics", type=int, default=30)
parser.add_argument("--ticks", type=int, default=500, help="of an episode")
parser.add_argument("--keep", type=Path, help="write the table here, and keep it")
args = parser.parse_args()

rng, step = np.random.default_rng(0), np.arange(args.rows)
metrics = {
    f"m{i}": pl.Series(rng.normal(size=args.rows)).ewm_mean(alpha=0.2).to_numpy() * 3
    + (i % 3) * step / args.rows
    for i in range(args.metrics)
}
outcome = -metrics["m0"] + 0.3 * rng.normal(size=args.rows)
reward = outcome - 0.4 * metrics["m1"] + 0.3 * rng.normal(size=args.rows) + 2 * step / args.rows
reward += 0.2 * metrics["m2"] + 0.2 * np.roll(metrics["m3"], 7)
table = pl.DataFrame(
    {"episode": step // args.ticks, "step": step, "reward": reward, "outcome": outcome} | metrics
)

with tempfile.TemporaryDirectory() as folder:
    path, out = args.keep or Path(folder, "log.parquet"), Path(folder, "audit")
    table.write_parquet(path)
    del table, metrics
    scan = [sys.executable, "-m", "gapwatch", "scan", path, "--terms", "m1", "--out", out]
    timed(scan)  # compiles, if this is the first run on the machine
    seconds, megabytes = timed(scan, 3)
    found = {gap.metric: gap.lag for gap in gapwatch.load(out).gaps}
print(f"{args.rows:,} rows of {args.metrics} metrics: {seconds:.2f} s, {megabytes:.0f} MB, found {found}")
