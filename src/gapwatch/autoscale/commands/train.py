"""Train the Commander and the Soldiers through the curriculum."""

import os
import shlex
from pathlib import Path

from msgspec import Struct

from gapwatch.autoscale.cluster import load_cluster, read_settings
from gapwatch.autoscale.learning.checkpoint import About
from gapwatch.autoscale.learning.curriculum import Curriculum, StageResult
from gapwatch.autoscale.learning.plan import Plan
from gapwatch.autoscale.learning.workshop import STAGES, opened
from gapwatch.autoscale.sim.scenarios import SCENARIOS
from gapwatch.autoscale.threads import one_thread
from gapwatch.errors import InputError
from gapwatch.parallel import cores
from gapwatch.verdicts import Verdict

Place = str | os.PathLike[str]


class Training(Struct, frozen=True, kw_only=True):
    verdict: Verdict  # of the last stage that was reached
    stages: list[StageResult]
    checkpoint: str | None  # given only when every stage passed


def train(
    out: Place = "gapwatch-training",
    *,
    cluster: Place | None = None,
    plan: Place | None = None,
    gates: Place | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> Training:
    """Run the six stages in simulation, as far as their gates allow. Run it again to resume.

    Args:
        out: The training folder. Stages in it whose inputs have not changed are kept.
        cluster: A cluster file. By default, the built-in cluster.
        plan: A TOML file that changes how long stages train and are tested.
        gates: A folder of gate files named for their stages, to take the place of the built-in ones.
        seed: Seeds the networks and the training episodes.
        workers: The most processes for judging. By default, one for each core. Results do not depend on it.
    """
    if not 0 <= seed < 2**32:
        raise InputError(f"The seed is {seed}. Give a whole number from 0 to {2**32 - 1:,}.")
    if workers is not None and workers < 1:
        raise InputError(f"The number of workers is {workers}. Give 1 or more.")
    described, sizes = load_cluster(cluster), _read_plan(Path(plan)) if plan else Plan()
    options = {"--cluster": cluster, "--plan": plan, "--gates": gates}
    given = [word for flag, path in options.items() if path for word in (flag, Path(path).name)]
    about = About(
        tiers=[domain.tier for domain in described.domains],
        top=sizes.top,
        rule=described.rule,
        seed=seed,
        command=shlex.join(["gapwatch", "autoscale", "train", *given, "--seed", str(seed)]),
    )
    with opened(Path(out), Path(gates) if gates else None) as workshop, one_thread():
        final = workshop.folder / "checkpoint.safetensors"
        if final.exists():  # it is remade from the stages, if they all still pass
            final.replace(final.with_stem("previous"))
        stages = list(Curriculum(workshop, described, sizes, about, workers or cores()).stages())
        return Training(
            verdict=stages[-1].verdict, stages=stages, checkpoint=str(final) if final.exists() else None
        )


def _read_plan(path: Path) -> Plan:
    plan = read_settings(path, Plan, Plan())
    for name in STAGES[1:]:
        stage = getattr(plan, name)
        if strangers := {*stage.scenarios, *stage.also_trained_on} - set(SCENARIOS):
            raise InputError(
                f"{path}: [{name}] names the scenario {min(strangers)!r}. Choose from {', '.join(SCENARIOS)}."
            )
    return plan
