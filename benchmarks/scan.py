"""Time `gapwatch scan`, report included, beside another tool on the same runs.

python benchmarks/scan.py run.parquet --baseline 'python rollout_diff.py'
"""

import argparse
import shlex
import sys
import tempfile
from pathlib import Path

from timing import timed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("runs", nargs="+")
parser.add_argument("--baseline", type=shlex.split, help="a command that is given each run's path")
args = parser.parse_args()

gapwatch = [sys.executable, "-m", "gapwatch"]
print(f"--help: {timed([*gapwatch, '--help'], 5)[0]:.2f} s")
for run in args.runs:
    with tempfile.TemporaryDirectory() as folder:
        scan = [*gapwatch, "scan", run, "--out", Path(folder, "audit")]
        timed(scan)  # compiles, if this is the first run on the machine
        seconds, megabytes = timed(scan, 5)
    print(f"{run}: {seconds:.2f} s, {megabytes:.0f} MB")
    if args.baseline:
        theirs, their_megabytes = timed([*args.baseline, run])
        print(f"  baseline: {theirs:.1f} s, {their_megabytes:.0f} MB, {theirs / seconds:.1f}x as long")
