"""Search the settings of the `rule` and `hpa_tuned` baselines on training episodes, by CMA-ES.

python benchmarks/tune_autoscale.py rule >> cluster.toml
python benchmarks/tune_autoscale.py hpa_tuned --cluster cluster.toml
"""

import argparse
import sys

import msgspec
import numpy as np
from cmaes import CMA
from msgspec.structs import asdict, replace
from scipy.special import expit

from gapwatch.autoscale import forecasting
from gapwatch.autoscale.cluster import load_cluster
from gapwatch.autoscale.control.rule import Rule
from gapwatch.autoscale.measure import OVERPROVISIONING_LIMITS, measure
from gapwatch.autoscale.sim.play import forecasts_MD4, play
from gapwatch.autoscale.sim.scenarios import ADVERSARIAL, episode, history
from gapwatch.autoscale.sim.simulator import SETTLING_TICKS, Simulator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("baseline", choices=["rule", "hpa_tuned"])
parser.add_argument("--cluster")
parser.add_argument("--generations", type=int, default=25)
parser.add_argument("--spread", type=float, default=0.1, help="of the first draws, as a share of each range")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

cluster = load_cluster(args.cluster)
start = getattr(cluster, args.baseline)
low, high = np.array([(f.type.ge, f.type.le) for f in msgspec.inspect.type_info(type(start)).fields]).T
forecaster = forecasting.fit(history(cluster, 60)) if args.baseline == "rule" else None

# Failures come from the few largest spikes. So each generation draws many episodes of each scenario, ranks
# them by size, and plays one from each of these ranges, weighted by the range's width.
STRATA = (0, 1), (1, 3), (3, 7), (7, 16)
WEIGHTS = [last - first for _ in ADVERSARIAL for first, last in STRATA]


def sample(rng):
    for scenario in ADVERSARIAL:
        seeds = rng.integers(2**31, size=STRATA[-1][1]).tolist()
        ranked = [episode(cluster, scenario, seed, held_out=False) for seed in seeds]
        ranked.sort(key=lambda drawn: drawn.spike)
        yield from (ranked[-1 - rng.integers(*stratum)] for stratum in STRATA)


def settings(point):
    return type(start)(
        **dict(zip(asdict(start), (low + point * (high - low)).round(3).tolist(), strict=True))
    )


def outcome(simulator):
    """Breaches, churn, node-hours, smooth stand-ins for a cascade and a long stay, and waste by tier."""
    while not simulator.done:
        simulator.step()
    figures, latency_TD = measure(simulator), simulator.domain_log["latency"][SETTLING_TICKS:]
    second_worst = np.sort(latency_TD, axis=1)[:, -2:][:, 0].max()
    held = np.lib.stride_tricks.sliding_window_view(latency_TD, 4, axis=0).min(axis=2).max()
    waste = [share - OVERPROVISIONING_LIMITS[tier] for tier, share in figures.overprovisioning.items()]
    near_misses = expit(np.log(second_worst) / 0.08), expit(np.log(held / 1.2) / 0.1)
    return [figures.breach_ticks, figures.node_churn, figures.node_hours, *near_misses, *waste]


def loss(point, episodes, default):
    changed, outcomes = replace(cluster, **{args.baseline: settings(point)}), []
    for drawn, forecast_MD4 in episodes:
        simulator = Simulator(changed if forecaster else changed.with_tuned_hpa(), drawn)
        if forecaster:
            play(simulator, Rule(simulator.fleet), forecast_MD4)
        outcomes.append(outcome(simulator))
    mean = np.average(outcomes, axis=0, weights=WEIGHTS)
    breaches, churn, hours = mean[:3] / default[:3]
    cascades, stays, waste = mean[3], mean[4], mean[5:]
    # The tuned HPA is held to the node-hours alone, which can only make it stronger on the other figures.
    over = max(hours - 1.04, 0) + (np.maximum(waste + 0.005, 0).sum() if forecaster else 0)
    churned = 0.3 * churn + (3 * max(churn - 0.25, 0) if forecaster else 0)
    value = 2 * breaches + churned + 1.5 * cascades + 1.5 * stays + 2 * hours + 10 * over
    return value, (breaches, churn, hours, cascades, stays)


search = CMA(
    (np.array(list(asdict(start).values())) - low) / (high - low),
    args.spread,
    bounds=np.tile([0.0, 1.0], (len(low), 1)),
    seed=args.seed,
    population_size=10,
)
for generation in range(args.generations):
    drawn = list(sample(np.random.default_rng([args.seed, generation])))
    episodes = [(one, forecaster and forecasts_MD4(Simulator(cluster, one), forecaster)) for one in drawn]
    default = np.average([outcome(Simulator(cluster, one)) for one in drawn], axis=0, weights=WEIGHTS)
    points = [search.ask() for _ in range(search.population_size)]
    results = [loss(point, episodes, default) for point in points]
    search.tell([(point, value) for point, (value, _) in zip(points, results, strict=True)])
    print(
        generation, np.round(min(results)[1], 3), asdict(settings(search.mean)), file=sys.stderr, flush=True
    )
print(f"\n[{args.baseline}]", *(f"{k} = {v}" for k, v in asdict(settings(search.mean)).items()), sep="\n")
