"""Time `gapwatch gate` on 1,000,000 rows of 30 metrics, with a gate on each, along five axes.

python benchmarks/gates.py
"""

import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from timing import timed

ROWS, METRICS, REPEATS = 1_000_000, 30, 3

rng, row = np.random.default_rng(0), np.arange(ROWS)
table = pl.DataFrame(
    {
        "step": row // 5,
        "time": (1_700_000_000_000 + row // 5 * 10_000).astype("datetime64[ms]"),
        "domain": np.array(list("abcde"))[row % 5],
        "region": rng.choice(["east", "west", "north"], ROWS),
        **{f"m{i}": rng.normal(size=ROWS).round(4) for i in range(METRICS)},
    }
)
kinds = ["min = -0.1\nmax = 0.1", "above = 1\nmax = 0.2"] * 13 + ["quantile = 0.99\nmax = 3"] * 3
kinds.append("max = 4\nlongest_steps = 3")

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    gates = folder / "gates.toml"
    gates.write_text("".join(f'[[gate]]\nname = "g{i}"\nmetric = "m{i}"\n{k}\n' for i, k in enumerate(kinds)))
    table.write_parquet(folder / "series.parquet")
    table.with_columns(episode=row // 1000).write_parquet(folder / "episodes.parquet")
    table.write_csv(folder / "series.csv")
    for run in ("series.parquet", "episodes.parquet", "series.csv"):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        seconds, megabytes = timed(
            [sys.executable, "-m", "gapwatch", "gate", folder / run, "--gates", gates], REPEATS, (0, 3)
        )
        cpu = (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / REPEATS
        print(f"{run}: {seconds:.2f} s ({cpu:.2f} s of CPU), {megabytes:.0f} MB")
