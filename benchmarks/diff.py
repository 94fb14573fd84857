"""How often `diff` finds something where nothing differs, and how rare a planted behavior it finds.

python benchmarks/diff.py unchanging-run.parquet

The run must be of a policy that does not change. Its steps are dealt at random to two sides.
"""

import argparse

import numpy as np
import polars as pl

import gapwatch
from gapwatch.readers import read

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run")
parser.add_argument("--trials", type=int, default=10)
args = parser.parse_args()

rows = pl.concat(read(args.run).batches).select("step", "prompt", "response", "reward")
steps, rng = rows["step"].unique().to_numpy(), np.random.default_rng(0)


def sides(a_steps, b_steps):
    dealt = rng.permutation(steps)[: a_steps + b_steps]
    return [rows.filter(pl.col("step").is_in(some.tolist())) for some in np.split(dealt, [a_steps])]


for shape in ((10, 10), (50, 5), (50, 50)):
    results = [gapwatch.diff(*sides(*shape)) for _ in range(args.trials)]
    false = sum(bool(r.differences or r.prompt_words or any(m.differs for m in r.metrics)) for r in results)
    print(f"{shape[0]} steps against {shape[1]}: a false finding in {false} of {args.trials}")

for share in (0.002, 0.005):
    found = 0
    for _ in range(args.trials):
        a, b = sides(50, 50)
        added = pl.Series(np.where(rng.random(len(b)) < share, "\ndef planted_here(): ...", ""))
        result = gapwatch.diff(a, b.with_columns(pl.col("response") + added))
        found += any("def:planted_here" in difference.features for difference in result.differences)
    print(f"50 steps against 50, planted in {share:.1%} of responses: found in {found} of {args.trials}")
