"""Train the Commander and the Soldiers through the curriculum."""

import os
import shlex
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from msgspec import Struct

from gapwatch.autoscale.cluster import load_cluster, read_settings
from gapwatch.autoscale.learning.checkpoint import About
from gapwatch.autoscale.learning.curriculum import Curriculum, StageResult
from gapwatch.autoscale.learning.plan import Plan
from gapwatch.autoscale.learning.workshop import Workshop
from gapwatch.errors import InputError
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
) -> Training:
    """Run the six stages in simulation, as far as their gates allow. Run it again to resume.

    Args:
        out: The training folder. Stages in it whose inputs have not changed are kept.
        cluster: A cluster file. By default, the built-in cluster.
        plan: A TOML file that sets how long each stage trains and is tested.
        gates: A folder of gate files named for their stages, to take the place of the built-in ones.
        seed: Seeds the networks and the training episodes.
    """
    if seed < 0:
        raise InputError(f"The seed is {seed}. Give a whole number from 0 up.")
    described, sizes = load_cluster(cluster), read_settings(Path(plan), Plan) if plan else Plan()
    options = {"--cluster": cluster, "--plan": plan, "--gates": gates}
    given = [word for flag, path in options.items() if path for word in (flag, Path(path).name)]
    about = About(
        tiers=[domain.tier for domain in described.domains],
        top=sizes.top,
        rule=described.rule,
        seed=seed,
        command=shlex.join(["gapwatch", "autoscale", "train", *given, "--seed", str(seed)]),
    )
    workshop = Workshop(Path(out), Path(gates) if gates else None)
    final, threads = workshop.folder / "checkpoint.safetensors", torch.get_num_threads()
    try:
        with FileLock(workshop.folder / ".lock", blocking=False):
            final.unlink(missing_ok=True)  # it is remade from the stages, if they all still pass
            torch.set_num_threads(1)  # the networks are too small to gain from more
            stages = list(Curriculum(workshop, described, sizes, about).stages())
    except Timeout:
        raise InputError(f"{out} is in use by another training run. Wait, or choose another --out.") from None
    finally:
        torch.set_num_threads(threads)
    return Training(
        verdict=stages[-1].verdict, stages=stages, checkpoint=str(final) if final.exists() else None
    )
