"""How many times faster than real time the full-size cluster is simulated, on one core.

python benchmarks/simulator.py [--checkpoint FILE]
"""

import argparse

from gapwatch.autoscale import evaluate

TARGET = 20_000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--checkpoint")
parser.add_argument("--seeds", type=int, default=3, help="of each adversarial scenario")
args = parser.parse_args()

result = evaluate(controllers=["rule", "learned"], checkpoint=args.checkpoint, seeds=args.seeds, workers=1)
for name, standing in result.controllers.items():
    print(f"{name:<8} {standing.times_real_time:>8,.0f} times real time")
if result.controllers["hpa"].times_real_time < TARGET:
    raise SystemExit(f"Under hpa, that is short of {TARGET:,}.")
