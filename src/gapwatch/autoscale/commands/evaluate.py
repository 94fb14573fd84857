"""Compare the controllers with HPA in simulation."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from gapwatch.autoscale import forecasting, recordings
from gapwatch.autoscale.cluster import Cluster, TunedHpa, load_cluster
from gapwatch.autoscale.controllers import NAMES
from gapwatch.autoscale.evaluation import folder, page
from gapwatch.autoscale.evaluation.matches import BASELINES, Match, Played, play_match
from gapwatch.autoscale.evaluation.results import Evaluation, standings
from gapwatch.autoscale.learning.checkpoint import Checkpoint, load
from gapwatch.autoscale.learning.plan import Forecasting
from gapwatch.autoscale.measure import OVERPROVISIONING_LIMITS
from gapwatch.autoscale.series import Series
from gapwatch.autoscale.sim.play import forecasts_MD4
from gapwatch.autoscale.sim.scenarios import ADVERSARIAL, SCENARIOS, episode, history
from gapwatch.autoscale.sim.simulator import Simulator
from gapwatch.autoscale.threads import in_processes
from gapwatch.errors import InputError
from gapwatch.parallel import cores
from gapwatch.progress import progress_bar

Place = str | os.PathLike[str]
CONTROLLERS = (*BASELINES, *NAMES)
MOST_SEEDS = 1000
_WORTH_A_WORKER = 8  # matches. Fewer are over before a process has started


def evaluate(
    out: Place | None = None,
    *,
    cluster: Place | None = None,
    traffic: Place | None = None,
    checkpoint: Place | None = None,
    controllers: Sequence[str] | None = None,
    scenarios: Sequence[str] | None = None,
    seed: int = 0,
    seeds: int = 10,
    workers: int | None = None,
) -> Evaluation:
    """Play the same held-out episodes under each controller, and compare them with default HPA.

    Args:
        out: Where to save the report and the logs. Without it, nothing is saved.
        cluster: A cluster file. By default, the built-in cluster.
        traffic: Recorded traffic. The forecaster is fitted on its first three quarters, and episodes are
            drawn from the last.
        checkpoint: What `train` wrote, for `learned`. By default, the one that ships.
        controllers: Any of "hpa_tuned", "rule" and "learned", beside "hpa". By default, all that can run.
        scenarios: By default, the adversarial set.
        seed: The first seed.
        seeds: How many seeds, each of which is an episode of every scenario.
        workers: The most processes to use. By default, one for each core. The results do not depend on it.
    """
    scenarios = ADVERSARIAL if scenarios is None else scenarios
    _check(controllers, scenarios, seed, seeds, workers, checkpoint)
    described, stored = load_cluster(cluster), None if checkpoint is None else Path(checkpoint)
    recorded = None if traffic is None else recordings.read(traffic, described.names)
    scenarios, numbers = list(dict.fromkeys(scenarios)), range(seed, seed + seeds)
    try:  # so that a short recording is refused before any long work
        episode(described, scenarios[0], seed, recorded=recorded)
    except InputError as error:
        raise InputError(f"{traffic}: {error}") from None
    names = [name for name in CONTROLLERS if controllers is None or name in ("hpa", *controllers)]
    notes, trained = [], None
    if "learned" in names:
        try:
            trained = load(stored, described)
        except InputError as error:
            if controllers is not None or stored:
                raise
            names.remove("learned")
            notes.append(f"`learned` was left out. {error}")
    if cluster is not None and "hpa_tuned" in names and described.hpa_tuned == TunedHpa():
        notes.append(
            "`hpa_tuned` has the settings searched for the default cluster. Set yours in [hpa_tuned]."
        )

    with nullcontext() if out is None else folder.drafting(Path(out)) as draft:
        forecaster = _forecaster(described, recorded, trained) if set(names) & set(NAMES) else None
        if forecaster and forecaster.reason:
            notes.append(f"Forecasts are by exponential smoothing. {forecaster.reason}")

        def matches() -> Iterator[Match]:
            for scenario in scenarios:
                for number in numbers:
                    drawn = episode(described, scenario, number, recorded=recorded)
                    forecast_MD4 = (
                        forecasts_MD4(Simulator(described, drawn), forecaster) if forecaster else None
                    )
                    for name in names:
                        yield Match(
                            name, described, drawn, forecast_MD4, stored if name == "learned" else None
                        )

        scores, shown = [], defaultdict[str, dict[str, Played]](dict)
        for played in _play(matches(), len(scenarios) * seeds * len(names), workers or cores()):
            scores.append(score := played.score)
            if score.seed == seed:
                shown[score.scenario][score.controller] = played
            if draft:
                draft.add(played)
        result = Evaluation(
            controllers=standings(scores),
            scenarios={
                name: standings([one for one in scores if one.scenario == name]) for name in scenarios
            },
            overprovisioning_limits={
                tier: OVERPROVISIONING_LIMITS[tier] for tier in scores[0].figures.overprovisioning
            },
            seeds=list(numbers),
            cluster=None if cluster is None else os.fspath(cluster),
            traffic=None if traffic is None else os.fspath(traffic),
            forecaster=forecaster.name if forecaster else None,
            notes=notes,
            folder=None if out is None else os.fspath(out),
        )
        if draft:
            draft.save(result, page.render(result, described, shown))
    return result


def _check(
    controllers: Sequence[str] | None,
    scenarios: Sequence[str],
    seed: int,
    seeds: int,
    workers: int | None,
    checkpoint: Place | None,
) -> None:
    if isinstance(controllers, str) or isinstance(scenarios, str) or not scenarios:
        raise InputError(
            "Give the controllers and the scenarios as lists of names, with at least one scenario."
        )
    for kind, given, known in (("controller", controllers, CONTROLLERS), ("scenario", scenarios, SCENARIOS)):
        if strangers := set(given or ()) - set(known):
            raise InputError(f"There is no {kind} {min(strangers)!r}. Choose from {', '.join(known)}.")
    if checkpoint is not None and controllers is not None and "learned" not in controllers:
        raise InputError(
            "Only `learned` reads a checkpoint. Add it to the controllers, or give no checkpoint."
        )
    if not 0 <= seed < 2**32:
        raise InputError(f"The seed is {seed}. Give a whole number from 0 to {2**32 - 1:,}.")
    if not 1 <= seeds <= MOST_SEEDS:
        raise InputError(f"The number of seeds is {seeds:,}. Give 1 to {MOST_SEEDS:,}.")
    if workers is not None and workers < 1:
        raise InputError(f"The number of workers is {workers}. Give 1 or more.")


def _forecaster(
    cluster: Cluster, recorded: Mapping[str, Series] | None, trained: Checkpoint | None
) -> forecasting.Forecaster:
    """One for all the controllers. A checkpoint's saves fitting one, if it knows this traffic."""
    if trained and not recorded and set(cluster.names) <= set(trained.forecaster.offsets):
        return trained.forecaster
    logging.getLogger("gapwatch").info("Fitting the forecaster.")
    return forecasting.fit(history(cluster, Forecasting().days, recorded=recorded))


def _play(matches: Iterator[Match], total: int, workers: int) -> Iterator[Played]:
    results = in_processes(play_match, matches, min(workers, total // _WORTH_A_WORKER))
    done = progress_bar([1] * total, total, "episodes")
    for number, (played, _) in enumerate(zip(results, done, strict=True), 1):
        if number * 10 // total > (number - 1) * 10 // total and total >= 40:
            logging.getLogger("gapwatch").info("Played %d of %d episodes.", number, total)
        yield played
