"""Measure how often a series that does not change raises an alert, and how soon a true shift does.

python benchmarks/series.py --runs 200
"""

import argparse

import numpy as np

from gapwatch.detect.series import SeriesTest

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=200, help="for each figure")
parser.add_argument("--steps", type=int, default=1000, help="of a run that does not change")
args = parser.parse_args()

rng, MEMORIES, SETTLING = np.random.default_rng(0), (0, 0.5, 0.8, 0.95, 0.99), 500


def drifting(rho, steps, draw=rng.normal, count=args.runs):
    """AR(1) series, one a row, whose variance is that of `draw`."""
    x = draw(size=(SETTLING + steps, count))
    for t in range(1, len(x)):
        x[t] = rho * x[t - 1] + (1 - rho**2) ** 0.5 * x[t]
    return x[SETTLING:].T.copy()


def alerts(values, metrics):
    steps = np.arange(len(values))
    return [a.at for a in SeriesTest("x", 0).update(values, 0 * steps, steps, 0 * steps + metrics, 0.05)]


UNCHANGED = {
    "normal shocks": lambda rho: drifting(rho, args.steps),
    "Student's t(3) shocks": lambda rho: drifting(rho, args.steps, lambda size: rng.standard_t(3, size)),
    "log-normal": lambda rho: np.exp(drifting(rho, args.steps)),
    "under equal noise": lambda rho: drifting(rho, args.steps) + drifting(0, args.steps),
    "cut into 0 and 1": lambda rho: 1.0 * (drifting(rho, args.steps) > 1),
}
print(f"Runs of one metric with any alert, at correlations of {MEMORIES}")
for name, make in UNCHANGED.items():
    print(f"{name:24}", *(f"{np.mean([bool(alerts(x, 1)) for x in make(rho)]):6.1%}" for rho in MEMORIES))

for rho in MEMORIES[-2:]:
    wide = [any(alerts(x, 30) for x in drifting(rho, 300, count=30)) for _ in range(args.runs // 2)]
    print(f"Runs of 30 metrics and 300 steps with any alert, at {rho}: {np.mean(wide):.1%}")

print("A shift at step 400 of 600, in one of 10 metrics")
for rho, size in ((0, 1), (0, 3), (0.5, 2), (0.8, 3), (0.9, 4), (0.95, 5), (0.99, 10)):
    shifted = drifting(rho, 600) + size * (np.arange(600) >= 400)
    delays = [next((at - 400 for at in alerts(x, 10) if at >= 400), np.inf) for x in shifted]
    print(
        f"rho {rho}, {size} deviations: found {np.isfinite(delays).mean():.0%}, delay {np.median(delays):.0f}"
    )
